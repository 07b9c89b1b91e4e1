//! How far a scan has come, in terms that still hold after its table has changed.

use std::collections::VecDeque;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use windrow_udtf::SplitPosition;

use super::cell::Row;
use crate::error::{Error, Result};

/// The offset of a table's first row. Release 0.1.0 stored the offset 0, and only counted rows.
const FIRST_OFFSET: i64 = 1;

/// The place before a row. Checkpoints store it, so new variants go last.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::connector) enum Position {
    Start,
    /// The key of the row before. A scan goes on after it.
    AfterKey(Row),
    /// The sum of the hashes of all the rows before. A scan reads them again, and must get the same.
    Checksum(u64),
}

impl Position {
    /// The checksum after one more row.
    pub(in crate::connector) fn with_row(&self, row: &Row) -> Self {
        let mut hash = Md5::new();
        for value in row {
            hash.update(value.as_ref().map_or(u64::MAX, |it| it.len() as u64).to_le_bytes());
            hash.update(value.as_deref().unwrap_or_default());
        }
        let before = if let Self::Checksum(sum) = self { *sum } else { 0 };
        Self::Checksum(before.wrapping_add(u128::from_le_bytes(hash.finalize().into()) as u64))
    }
}

/// The positions of the rows that a scan has read ahead, since a checkpoint can fall before any.
#[derive(Debug)]
pub(super) struct Positions {
    /// Names the table and the key that they are positions in.
    pub(super) basis: String,
    /// The offset of the row that the first position is before.
    pub(super) offset: i64,
    /// It is never empty.
    pub(super) ahead: VecDeque<Position>,
}

impl Positions {
    /// `None` if the bookmark is of a job that only counts its rows.
    pub(super) fn at(position: Option<&SplitPosition>) -> Result<Option<Self>> {
        let (offset, (basis, position)) = match position {
            None => (FIRST_OFFSET, (String::new(), Position::Start)),
            Some(position) if position.offset < FIRST_OFFSET => return Ok(None),
            Some(SplitPosition { offset, note, .. }) => {
                let bytes = BASE64_STANDARD.decode(note).map_err(Error::internal)?;
                (*offset, postcard::from_bytes(&bytes).map_err(Error::internal)?)
            }
        };
        Ok(Some(Self { basis, offset, ahead: VecDeque::from([position]) }))
    }

    /// The note of a bookmark at `offset`.
    pub(super) fn note(&self, offset: i64) -> Option<String> {
        let position = self.ahead.get(usize::try_from(offset - self.offset).ok()?)?;
        Some(BASE64_STANDARD.encode(postcard::to_stdvec(&(&self.basis, position)).ok()?))
    }

    pub(super) fn forget_before(&mut self, offset: i64) {
        let count = (offset - self.offset).clamp(0, self.ahead.len() as i64 - 1);
        self.ahead.drain(..count as usize);
        self.offset += count;
    }
}
