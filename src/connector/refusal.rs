//! What a sink does with a row that its topic or database will never take.

use crate::error::{Error, Result};
use crate::options::Options;

const KEY: &str = "windrow.on-refused-row";

/// A row that a destination refused because of its content, such as its size or a constraint.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RefusedRow {
    /// The destination's reason.
    pub reason: String,
    /// The row as a JSON object, or the text of its message.
    pub record: String,
}

/// The rows that one sink has set aside, until its job takes them.
#[derive(Debug, Default)]
pub(super) struct RefusedRows {
    are_rejected: bool,
    rows: Vec<RefusedRow>,
}

impl RefusedRows {
    pub(super) fn from_options(options: &mut Options) -> Result<Self> {
        let choice = options.take_choice(KEY, &[("fail", false), ("reject", true)])?;
        Ok(Self { are_rejected: choice == Some(true), rows: Vec::new() })
    }

    /// Whether the job goes on past such rows.
    pub(super) fn are_rejected(&self) -> bool {
        self.are_rejected
    }

    /// Sets the row aside if the table's options allow that. Otherwise it fails with `cause`.
    pub(super) fn add(&mut self, cause: Error, record: String) -> Result<()> {
        if !self.are_rejected {
            return Err(cause.with_help(format!(
                "to go on, and count such rows as rejected, give the table '{KEY}' = 'reject'"
            )));
        }
        self.rows.push(RefusedRow { reason: cause.to_string(), record });
        Ok(())
    }

    pub(super) fn take(&mut self) -> Vec<RefusedRow> {
        std::mem::take(&mut self.rows)
    }
}
