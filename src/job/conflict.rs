//! `ON CONFLICT DO ERROR` and `DO NOTHING`: the keys of a table for which its query has several rows.
//!
//! Both have one plan, which gives each key's first row and its number of rows. So a job that has
//! failed with the one can go on from its checkpoint with the other.
//!
//! A conflict may pass. When two rows swap their keys, the first update gives both the same one. So
//! `DO ERROR` fails only if a conflict is still there when it is to commit.

use std::collections::BTreeMap;

use arrow::array::{AsArray, BooleanArray, Int8Array, RecordBatch};
use arrow::datatypes::Int64Type;
use windrow_udtf::Change;

use crate::error::{Error, Result};
use crate::format::text::render;

pub(super) struct Conflicts {
    /// The query's column that counts the rows of each key.
    count_column: usize,
    /// The table's key.
    key: Vec<usize>,
    /// Whether the query can take back a row, and so end a conflict.
    may_pass: bool,
    /// Whether the query unites several INSERTs, of which an earlier one may give its row later.
    has_parts: bool,
    are_errors: bool,
    /// The number of rows of each key that has several. No checkpoint needs them, since each commit
    /// finds this empty.
    open: BTreeMap<Vec<String>, i64>,
}

impl Conflicts {
    pub(super) fn new(
        count_column: usize,
        key: Vec<usize>,
        (may_pass, has_parts): (bool, bool),
        are_errors: bool,
    ) -> Self {
        Self { count_column, key, may_pass, has_parts, are_errors, open: BTreeMap::new() }
    }

    /// Follows some rows, as the query has `given` them and as they are `converted` for the table.
    pub(super) fn note(
        &mut self,
        (given, converted): (&RecordBatch, &RecordBatch),
        changes: Option<&Int8Array>,
    ) -> Result<()> {
        if !self.are_errors {
            return Ok(());
        }
        let counts = given.column(self.count_column).as_primitive::<Int64Type>().values();
        for (row, count) in counts.iter().enumerate().filter(|(_, count)| **count > 1) {
            let part = |at: &usize| {
                let value = render(&converted.column(*at).slice(row, 1))?;
                let name = converted.schema_ref().field(*at).name();
                Ok(format!("{name} = {}", value.value(0)))
            };
            let key = self.key.iter().map(part).collect::<Result<_>>()?;
            match Change::at(changes, row).is_retraction() {
                true => self.open.remove(&key),
                false => self.open.insert(key, *count),
            };
            if !self.may_pass {
                self.check()?;
            }
        }
        Ok(())
    }

    /// Which of `changes` the table needs, if it needs only some. Where one INSERT only appends, an
    /// update changes nothing but a count.
    pub(super) fn needed_changes(&self, changes: &Int8Array) -> Option<BooleanArray> {
        (!self.may_pass && !self.has_parts)
            .then(|| BooleanArray::from_unary(changes, |it| it == Change::Insert as i8))
    }

    pub(super) fn check(&self) -> Result<()> {
        let Some((key, count)) = self.open.first_key_value() else { return Ok(()) };
        let key = key.join(", ");
        Err(Error::data(format!(
            "ON CONFLICT DO ERROR: the query has {count} rows for the primary key ({key})"
        ))
        .with_help("DO NOTHING keeps the first of them, and DO DEDUPLICATE the newest"))
    }
}
