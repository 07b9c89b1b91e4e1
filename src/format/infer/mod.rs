//! The columns of files that declare none.
//!
//! Each file gives a [`Shape`]: a text from its first block, and a file with types from its schema.
//! The shapes are merged by name, into types that hold every value that was seen. What was not seen is
//! [checked](super::exact) as it is read.

mod scalars;
mod shape;
mod stored;
mod wider;

use std::collections::HashMap;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Fields};

use self::scalars::{Scalars, Spelling};
pub(crate) use self::shape::{Fold, Shape};
use super::Fault;
use super::csv::CsvFormat;
use super::json::{self, JsonKind, JsonValue, Tape};

/// How deep the types of columns are nested. What lies deeper stays JSON text.
const MAX_DEPTH: usize = 32;

impl Shape {
    /// Of some JSON `records`, each with its offset. Bad ones are left for the reader to report,
    /// unless no other is good.
    pub(crate) fn of_json<'a>(
        records: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> Result<Self, Fault> {
        let (mut shape, mut first_fault, mut tape) = (Self::Unknown, None, Tape::default());
        for (offset, record) in records {
            let record = json::without_half_pairs(record);
            let (line, _) = json::first_value(&record);
            match json::check_strictly(line).and_then(|()| tape.parse(line)) {
                Ok(value) => value.rows().for_each(|object| shape.add_json(object, 0)),
                Err(error) => _ = first_fault.get_or_insert(Fault { offset, error }),
            }
        }
        first_fault.filter(|_| matches!(shape, Self::Unknown)).map_or(Ok(shape), Err)
    }

    fn add_json(&mut self, value: JsonValue, depth: usize) {
        match value.kind() {
            JsonKind::Null => {}
            JsonKind::Object | JsonKind::Array if depth == MAX_DEPTH => *self = Self::Mixed,
            JsonKind::Object => {
                let Some(row) = self.as_row() else { return };
                for (key, member) in value.members() {
                    row.member(&key.text()).add_json(member, depth + 1);
                }
            }
            JsonKind::Array => {
                let Some(element) = self.as_list() else { return };
                value.elements().for_each(|item| element.add_json(item, depth + 1));
            }
            // Only a column of the table itself is taken for a time.
            JsonKind::String if depth == 1 => self.add_text(&value.text(), Spelling::Quoted),
            JsonKind::String => *self = Self::Mixed,
            JsonKind::Bare => self.add_text(value.json(), Spelling::Bare),
        }
    }

    /// Of the CSV text that begins with `head`, which must have a header.
    pub(crate) fn of_csv(format: &CsvFormat, head: &[u8]) -> Result<Self, Fault> {
        let format = format.lenient().for_text(head);
        let Some(names) = format.header_names(head)? else {
            return Ok(Self::Unknown);
        };
        let field = |name: &String| Field::new(name, DataType::Utf8, true);
        // A name that is repeated is for the query to refuse, if it reads that column.
        let mut uses = HashMap::<_, usize>::new();
        names.iter().for_each(|name| *uses.entry(name).or_default() += 1);
        let fields: Fields = names.iter().map(field).collect();
        let wanted: Fields = names.iter().filter(|name| uses[name] == 1).map(field).collect();
        let (decoder, start) = format.decoder(head, &fields, &wanted)?;
        let after = |fault: Fault| Fault { offset: start + fault.offset, ..fault };
        let rows = decoder.decode(&head[start..]).map_err(after)?;
        let mut shape = Self::Unknown;
        if let Some(row) = shape.as_row() {
            names.iter().for_each(|name| _ = row.member(name));
            for (field, texts) in wanted.iter().zip(&rows.columns) {
                let column = row.member(field.name());
                let texts =
                    texts.as_string::<i32>().iter().flatten().filter(|it| !it.trim().is_empty());
                texts.for_each(|text| column.add_text(text, Spelling::Field));
            }
        }
        Ok(shape)
    }
}

/// The type of values that label rows, such as the names of folders: whole numbers, times or text.
pub(crate) fn type_of_labels(labels: Vec<Option<&str>>) -> DataType {
    let mut scalars = None;
    for label in labels.into_iter().flatten() {
        scalars.get_or_insert_with(Scalars::default).add(label, Spelling::Label);
    }
    scalars.map_or(DataType::Utf8, |scalars| scalars.data_type())
}
