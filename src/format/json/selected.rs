//! Members that an inferred type lacks, because they first come after the sample.
//!
//! They are no concern of a query that picks what it reads. One that selects whole rows or objects
//! would show them without those members, so it stops instead.

use arrow::datatypes::{DataType, Fields};

use super::tape::{JsonKind, JsonValue};
use crate::error::{Error, Result};
use crate::format::excerpt;
use crate::format::parse::INFERRED_HELP;

/// What a query selects whole.
#[derive(Debug)]
pub(super) struct Selected {
    is_all: bool,
    /// Columns, or fields within them.
    names: Vec<String>,
    /// All the table's columns, with those of its folders, which a file may repeat.
    columns: Fields,
}

impl Selected {
    /// `None` if none of `names` is an object. The file has the columns `stored`, of which some are `wanted`.
    pub(super) fn new(names: &[String], [columns, stored, wanted]: [&Fields; 3]) -> Option<Self> {
        // A query above the one with the `*` may pick some columns.
        let is_all = names.iter().any(|it| it == "*")
            && stored.iter().all(|it| wanted.find(it.name()).is_some());
        let selected = Self { is_all, names: names.to_vec(), columns: columns.clone() };
        let has_object = selected.has_object(&DataType::Struct(wanted.clone()), is_all);
        has_object.then_some(selected)
    }

    fn has(&self, name: &str) -> bool {
        self.names.iter().any(|it| it == name)
    }

    fn has_object(&self, of: &DataType, is_whole: bool) -> bool {
        match of {
            DataType::Struct(fields) => {
                is_whole
                    || fields.iter().any(|it| self.has_object(it.data_type(), self.has(it.name())))
            }
            other => element_of(other).is_some_and(|it| self.has_object(it, is_whole)),
        }
    }

    /// Refuses a row that has a member which the query would show, and its type lacks.
    pub(super) fn check(&self, row: JsonValue) -> Result<()> {
        self.check_object(row, &self.columns, self.is_all)
    }

    fn check_object(&self, object: JsonValue, fields: &Fields, is_whole: bool) -> Result<()> {
        object.members().try_for_each(|(key, value)| {
            let key = key.text();
            match fields.find(&key) {
                Some((_, field)) => {
                    self.check_value(value, field.data_type(), is_whole || self.has(&key))
                }
                None if !is_whole || value.kind() == JsonKind::Null => Ok(()),
                None => {
                    let key = excerpt(key.as_bytes());
                    Err(Error::data(format!("the key {key} is new, and the result would lack it"))
                        .with_help(INFERRED_HELP))
                }
            }
        })
    }

    /// A value of another shape than its type is for the reader to report.
    fn check_value(&self, value: JsonValue, of: &DataType, is_whole: bool) -> Result<()> {
        match (value.kind(), of, element_of(of)) {
            (JsonKind::Object, DataType::Struct(fields), _) => {
                self.check_object(value, fields, is_whole)
            }
            (JsonKind::Object, DataType::Map(..), Some(element)) => {
                value.members().try_for_each(|(_, it)| self.check_value(it, element, is_whole))
            }
            (JsonKind::Array, DataType::List(_), Some(element)) => {
                value.elements().try_for_each(|it| self.check_value(it, element, is_whole))
            }
            _ => Ok(()),
        }
    }
}

/// The type of a list's elements, or of a map's values.
fn element_of(of: &DataType) -> Option<&DataType> {
    match of {
        DataType::List(element) => Some(element.data_type()),
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(entry) => Some(entry[1].data_type()),
            _ => None,
        },
        _ => None,
    }
}
