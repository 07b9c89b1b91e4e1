//! The changes that a sink has collected, by key.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cell::{Cell, group_by};
use super::settings::JdbcSettings;
use crate::error::Result;
use crate::types::SqlType;

/// Checkpoints store it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Flush {
    /// The changes of each key, newest first. Only the newest that the server takes is written. In
    /// a table with no key, each row stands alone.
    pub(super) histories: Vec<Vec<RowChange>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct RowChange {
    pub(super) is_delete: bool,
    /// The key of a row that is deleted, or else the whole row.
    pub(super) values: Vec<Cell>,
}

impl Flush {
    /// `removes` tells whether each of `rows` is taken back. A key's older changes are kept only if
    /// `may_be_rejected` tells that they could be needed in place of the newest.
    pub(super) fn new(
        settings: &JdbcSettings,
        rows: &RecordBatch,
        removes: &[bool],
        may_be_rejected: bool,
    ) -> Result<Self> {
        let mut groups = group_by(rows.project(&settings.key)?.columns(), rows.num_rows())?;
        if !may_be_rejected {
            groups.iter_mut().for_each(|group| group.truncate(1));
        }
        let kept = take_arrays(rows.columns(), &UInt32Array::from(groups.concat()), None)?;
        let mut cells = Cell::rows(&kept)?.into_iter();
        let change = |(row, values): (&u32, Vec<Cell>)| match removes[*row as usize] {
            true => RowChange {
                is_delete: true,
                values: settings.key.iter().map(|at| values[*at].clone()).collect(),
            },
            false => RowChange { is_delete: false, values },
        };
        let history = |group: &Vec<u32>| group.iter().zip(&mut cells).map(change).collect();
        Ok(Self { histories: groups.iter().map(history).collect() })
    }
}

impl RowChange {
    /// Its values as a JSON object.
    pub(super) fn record(&self, settings: &JdbcSettings) -> String {
        let member = |(position, cell): (usize, &Cell)| {
            let column =
                &settings.columns[if self.is_delete { settings.key[position] } else { position }];
            format!("{}:{}", json!(column.name), to_json(cell, &column.sql_type))
        };
        format!("{{{}}}", Vec::from_iter(self.values.iter().enumerate().map(member)).join(","))
    }
}

fn to_json(cell: &Cell, of: &SqlType) -> String {
    match cell {
        Cell::Null => "null".to_owned(),
        Cell::Boolean(value) => value.to_string(),
        Cell::Integer(value) => value.to_string(),
        Cell::Float(value) if value.is_finite() => format!("{value:?}"),
        Cell::Double(value) if value.is_finite() => format!("{value:?}"),
        Cell::Float(value) => json!(value.to_string().replace("inf", "Infinity")).to_string(),
        Cell::Double(value) => json!(value.to_string().replace("inf", "Infinity")).to_string(),
        Cell::Text(digits) if matches!(of, SqlType::Decimal { .. }) => digits.clone(),
        Cell::Text(text) => json!(text).to_string(),
        Cell::Bytes(bytes) => json!(BASE64_STANDARD.encode(bytes)).to_string(),
    }
}
