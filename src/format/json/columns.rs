//! Gathering the values of a [tape](super::tape) into columns of the declared shape, in which every
//! scalar is text.
//!
//! An object or an array where a scalar is declared becomes its JSON text, as in Flink.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, NullBufferBuilder, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::options::JsonFormat;
use super::tape::{JsonKind, JsonValue};
use super::write::write_string;
use crate::error::{Error, Result};
use crate::format::convert::Misfit;
use crate::format::{excerpt, text};
use crate::types::type_name;

/// The rules by which one line is gathered, and what it has been found to hold.
pub(super) struct LineState<'a> {
    pub(super) format: &'a JsonFormat,
    /// Whether a value had another shape than its declared one.
    pub(super) has_other_shape: bool,
    /// The values that `ignore-parse-errors` has turned to NULL.
    pub(super) nulled: u64,
}

/// Builds a column for each field of a table or a ROW.
pub(super) struct RowBuilder {
    columns: Vec<ColumnBuilder>,
    /// The name and the position of each field, sorted by [`name_order`].
    by_name: Vec<(String, usize)>,
    /// For each field, the offset of its value within the current object.
    found: Vec<Option<usize>>,
}

/// Most names differ in length, which is quicker to compare than their bytes.
fn name_order(name: &str) -> (usize, &str) {
    (name.len(), name)
}

impl RowBuilder {
    pub(super) fn new(fields: &Fields) -> Self {
        let mut by_name = Vec::from_iter(fields.iter().map(|field| field.name().clone()).zip(0..));
        by_name.sort_by(|a, b| name_order(&a.0).cmp(&name_order(&b.0)));
        let columns = fields.iter().map(ColumnBuilder::new).collect();
        Self { columns, by_name, found: vec![None; fields.len()] }
    }

    /// Appends a row. Of two members with one name, the later counts. After an error the columns
    /// may differ in length, until they are truncated.
    pub(super) fn append(
        &mut self,
        object: JsonValue,
        state: &mut LineState,
    ) -> Result<(), Misfit> {
        self.append_members(object, object.members(), state)
    }

    /// As [`Self::append`], for `members` that lie anywhere within `object`.
    pub(super) fn append_members<'a>(
        &mut self,
        object: JsonValue<'a>,
        members: impl Iterator<Item = (JsonValue<'a>, JsonValue<'a>)>,
        state: &mut LineState,
    ) -> Result<(), Misfit> {
        self.found.fill(None);
        for (key, value) in members {
            let key = key.text();
            let order = |(name, _): &(String, usize)| name_order(name).cmp(&name_order(&key));
            if let Ok(at) = self.by_name.binary_search_by(order) {
                self.found[self.by_name[at].1] = Some(object.offset_of(value));
            }
        }
        let values = self.found.iter().map(|found| found.map(|offset| object.within(offset)));
        append_each(&mut self.columns, values, state)
    }

    /// As [`Self::append`], with the value of each field in turn.
    pub(super) fn append_values<'a>(
        &mut self,
        values: impl Iterator<Item = Option<JsonValue<'a>>>,
        state: &mut LineState,
    ) -> Result<(), Misfit> {
        append_each(&mut self.columns, values, state)
    }

    /// Forgets all but the first `rows`.
    pub(super) fn truncate(&mut self, rows: usize) {
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
    }

    pub(super) fn finish(self) -> Result<Vec<ArrayRef>> {
        self.columns.into_iter().map(|column| Ok(column.finish()?.1)).collect()
    }
}

fn append_each<'a>(
    columns: &mut [ColumnBuilder],
    values: impl Iterator<Item = Option<JsonValue<'a>>>,
    state: &mut LineState,
) -> Result<(), Misfit> {
    for (column, value) in columns.iter_mut().zip(values) {
        let appended = match value {
            Some(value) => column.append(value, state),
            None if state.format.fail_on_missing_field => {
                let missing = "it is missing, and 'json.fail-on-missing-field' is set";
                Err(Misfit::new(None, Error::data(missing)))
            }
            None => {
                column.append_null();
                Ok(())
            }
        };
        appended.map_err(|misfit| misfit.within(column.field.name()))?;
    }
    Ok(())
}

struct ColumnBuilder {
    /// The column as it is declared.
    field: FieldRef,
    nulls: NullBufferBuilder,
    /// Where each value begins among the bytes, elements or entries, and where the last one ends.
    offsets: Vec<usize>,
    parts: Parts,
}

/// What the values of a column are made of.
enum Parts {
    Text(String),
    List(Box<ColumnBuilder>),
    Map { entry: FieldRef, keys: Box<ColumnBuilder>, values: Box<ColumnBuilder> },
    Row(RowBuilder),
}

impl ColumnBuilder {
    fn new(field: &FieldRef) -> Self {
        let part = |field| Box::new(Self::new(field));
        let parts = match field.data_type() {
            DataType::List(element) => Parts::List(part(element)),
            DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
                Parts::Map { entry: entry.clone(), keys: part(&pair[0]), values: part(&pair[1]) }
            }
            DataType::Struct(fields) => Parts::Row(RowBuilder::new(fields)),
            _ => Parts::Text(String::new()),
        };
        Self { field: field.clone(), nulls: NullBufferBuilder::new(0), offsets: vec![0], parts }
    }

    fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    fn append(&mut self, value: JsonValue, state: &mut LineState) -> Result<(), Misfit> {
        match (value.kind(), &mut self.parts) {
            (JsonKind::Null, _) => {
                self.append_null();
                return Ok(());
            }
            (JsonKind::Bare | JsonKind::String, Parts::Text(out)) => out.push_str(&value.text()),
            (JsonKind::Object | JsonKind::Array, Parts::Text(out)) => {
                state.has_other_shape = true;
                write_compactly(value, out);
            }
            (JsonKind::Array, Parts::List(elements)) => {
                value.elements().try_for_each(|element| elements.append(element, state))?;
            }
            (JsonKind::Object, Parts::Map { keys, values, .. }) => {
                for (key, member) in value.members() {
                    keys.append(key, state)?;
                    values.append(member, state)?;
                }
            }
            (JsonKind::Object, Parts::Row(fields)) => fields.append(value, state)?,
            _ => return self.append_misfit(value, state),
        }
        self.end_value(true);
        Ok(())
    }

    /// Deals with a value that is not the array or the object that is declared.
    #[cold]
    fn append_misfit(&mut self, value: JsonValue, state: &mut LineState) -> Result<(), Misfit> {
        state.has_other_shape = true;
        if !state.format.ignore_parse_errors {
            let (value, of) = (excerpt(value.json().as_bytes()), type_name(self.field.data_type()));
            return Err(Misfit::new(None, Error::data(format!("{value} cannot be read as {of}"))));
        }
        state.nulled += 1;
        self.append_null();
        Ok(())
    }

    fn append_null(&mut self) {
        if let Parts::Row(fields) = &mut self.parts {
            fields.columns.iter_mut().for_each(Self::append_null);
        }
        self.end_value(false);
    }

    #[inline]
    fn end_value(&mut self, is_valid: bool) {
        self.nulls.append(is_valid);
        self.offsets.push(match &self.parts {
            Parts::Text(text) => text.len(),
            Parts::List(parts) | Parts::Map { keys: parts, .. } => parts.len(),
            Parts::Row(_) => self.len() + 1,
        });
    }

    /// Forgets all but the first `len` values, and the parts of one that was never ended.
    fn truncate(&mut self, len: usize) {
        self.nulls.truncate(len);
        self.offsets.truncate(len + 1);
        let end = self.offsets[len];
        match &mut self.parts {
            Parts::Text(text) => text.truncate(end),
            Parts::List(elements) => elements.truncate(end),
            Parts::Map { keys, values, .. } => {
                keys.truncate(end);
                values.truncate(end);
            }
            Parts::Row(fields) => fields.truncate(end),
        }
    }

    /// The column, and its field with the type that it has been gathered in.
    fn finish(mut self) -> Result<(Field, ArrayRef)> {
        let (len, nulls) = (self.len(), self.nulls.finish());
        if i32::try_from(self.offsets[len]).is_err() {
            let name = self.field.name();
            return Err(Error::data(format!("the values of `{name}` in one block exceed 2 GiB")));
        }
        let offsets = OffsetBuffer::new(self.offsets.iter().map(|at| *at as i32).collect());
        let values: ArrayRef = match self.parts {
            Parts::Text(text) => {
                Arc::new(StringArray::try_new(offsets, text.into_bytes().into(), nulls)?)
            }
            Parts::List(elements) => {
                let (element, elements) = elements.finish()?;
                Arc::new(ListArray::try_new(element.into(), offsets, elements, nulls)?)
            }
            Parts::Map { entry, keys, values } => {
                let count = keys.len();
                let entries = finish_struct(vec![*keys, *values], None, count)?;
                let entry = retyped(&entry, DataType::Struct(entries.fields().clone()));
                Arc::new(MapArray::try_new(entry.into(), offsets, entries, nulls, false)?)
            }
            Parts::Row(fields) => Arc::new(finish_struct(fields.columns, nulls, len)?),
        };
        Ok((retyped(&self.field, values.data_type().clone()), values))
    }
}

fn retyped(field: &Field, of: DataType) -> Field {
    field.clone().with_data_type(of)
}

fn finish_struct(
    columns: Vec<ColumnBuilder>,
    nulls: Option<NullBuffer>,
    len: usize,
) -> Result<StructArray> {
    let (fields, columns): (Vec<_>, Vec<_>) =
        columns.into_iter().map(ColumnBuilder::finish).collect::<Result<_>>()?;
    Ok(StructArray::try_new_with_length(fields.into(), columns, nulls, len)?)
}

/// Writes a value as Flink spells it in a STRING: with no spaces, and floats in Java's form.
fn write_compactly(value: JsonValue, out: &mut String) {
    let json = value.json();
    match value.kind() {
        kind @ (JsonKind::Object | JsonKind::Array) => {
            out.push_str(&json[..1]);
            for (at, element) in value.elements().enumerate() {
                let follows_key = kind == JsonKind::Object && at % 2 == 1;
                out.extend((at > 0).then_some(if follows_key { ':' } else { ',' }));
                write_compactly(element, out);
            }
            out.push_str(&json[json.len() - 1..]);
        }
        JsonKind::String if json.contains('\\') => write_string(&value.text(), out),
        JsonKind::Bare
            if json.contains(['.', 'e', 'E'])
                && let Some(float) = json.parse::<f64>().ok().filter(|it| it.is_finite()) =>
        {
            // Writing to a `String` cannot fail.
            let _ = text::write_float(float, out);
        }
        _ => out.push_str(json),
    }
}
