//! Members that an inferred type lacks, because they first come after the sample.
//!
//! They are no concern of a query that picks what it reads. One that selects whole rows or objects
//! would show them without those members, so it stops instead.

use arrow::datatypes::{DataType, Fields};
use serde_json::value::RawValue;

use super::repair;
use crate::error::{Error, Result};
use crate::format::excerpt;
use crate::format::parse::INFERRED_HELP;

/// What a query selects whole.
#[derive(Debug)]
pub(super) struct Selected {
    is_all: bool,
    /// Columns, or fields within them.
    names: Vec<String>,
    /// All of the table's, with those of its folders, which a file may repeat.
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

    /// A line that is no JSON is for others to report.
    pub(super) fn check(&self, line: &[u8]) -> Result<()> {
        let line = repair::without_half_pairs(line);
        let objects = repair::objects(repair::first_value(&line).0).unwrap_or_default();
        let mut members = objects.into_iter().flat_map(repair::members);
        members.try_for_each(|(key, it)| self.member(&key, it, &self.columns, self.is_all))
    }

    fn member(&self, key: &str, value: &str, fields: &Fields, is_whole: bool) -> Result<()> {
        match fields.find(key) {
            Some((_, field)) => self.value(value, field.data_type(), is_whole || self.has(key)),
            None if !is_whole || value == "null" => Ok(()),
            None => {
                let key = excerpt(key.as_bytes());
                Err(Error::data(format!("the key {key} is new, and the result would lack it"))
                    .with_help(INFERRED_HELP))
            }
        }
    }

    fn value(&self, value: &str, of: &DataType, is_whole: bool) -> Result<()> {
        match (of, element_of(of)) {
            (DataType::Struct(fields), _) => repair::members(value)
                .try_for_each(|(key, it)| self.member(&key, it, fields, is_whole)),
            (DataType::Map(..), Some(element)) if element.is_nested() => {
                repair::members(value).try_for_each(|(_, it)| self.value(it, element, is_whole))
            }
            (_, Some(element)) if element.is_nested() => {
                let items = serde_json::from_str::<Vec<&RawValue>>(value).unwrap_or_default();
                items.iter().try_for_each(|it| self.value(it.get(), element, is_whole))
            }
            _ => Ok(()),
        }
    }
}

/// That of a list's elements, or of a map's values.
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
