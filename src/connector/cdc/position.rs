//! How far a job has read its tables. A checkpoint keeps this, as JSON.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::table::Table;
use crate::connector::jdbc::position::Position as RowPosition;

/// The place before a record. Every record has one, so it is cheap to clone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) log: LogPosition,
    pub(super) catalog: Arc<Catalog>,
    /// `None` once the snapshot is read.
    pub(super) cursor: Option<Cursor>,
    /// The snapshot's views, in order. They are forgotten once the log has passed them all.
    pub(super) spans: Arc<Vec<Span>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct LogPosition {
    /// Where the next transaction is: the LSN of its commit, or the number of a binlog file in the
    /// high 32 bits and a position in the low ones. It is zero if no log is read.
    pub(super) at: u64,
    /// How many of that transaction's changes to the tables have been read.
    pub(super) passed: u64,
}

/// What holds at a [`LogPosition`], and is needed to read on from there.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Catalog {
    /// Tells the server from others, in whose logs the position would mean nothing.
    pub(super) server_id: String,
    /// The name of the binlog files without their number, or that of PostgreSQL's publication.
    pub(super) log_name: String,
    /// The declared names of each table's `columns`.
    pub(super) declared: Vec<String>,
    /// The tables that are in use. The snapshot reads them in this order.
    pub(super) tables: Vec<Arc<Table>>,
    /// By database and table, the columns that a row in the binlog has.
    pub(super) layouts: BTreeMap<String, BTreeMap<String, Arc<Layout>>>,
    /// The number of a binlog file, and when it was made. After a reset, numbers are used again.
    pub(super) file_created_s: Option<(u32, u32)>,
    /// Changes are passed over until one has this time.
    pub(super) not_before_ms: Option<i64>,
}

/// The names of all the columns of a MySQL table, which its binlog does not usually have.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Layout {
    pub(super) names: Vec<String>,
    /// The names already show the statements before this place in the log.
    pub(super) as_of: u64,
}

/// A place in the snapshot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// A position in [`Catalog::tables`].
    pub(super) table: usize,
    pub(super) row: RowPosition,
    /// How many rows a checksum in `row` covers.
    pub(super) rows: u64,
}

/// A view, through which the snapshot was read from `start` to the start of the next span.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Span {
    pub(super) start: Cursor,
    pub(super) view: View,
}

/// Which transactions a read-only transaction sees.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct View {
    /// It sees none from this place in the log on. In MySQL it sees all before.
    pub(super) until: u64,
    /// In PostgreSQL it also sees none from this id on, and none of the `running` ones.
    pub(super) next_id: Option<u32>,
    pub(super) running: Vec<u32>,
}

/// A committed transaction in the log.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Transaction {
    /// As [`LogPosition::at`].
    pub(super) at: u64,
    /// PostgreSQL's id of it.
    pub(super) id: u32,
}

impl Position {
    /// Whether rows may still come that are older than the ones before them, just because of the
    /// snapshot's order.
    pub(super) fn is_in_snapshot(&self) -> bool {
        self.cursor.is_some() || !self.spans.is_empty()
    }
}

impl LogPosition {
    /// The place before the transaction `at`.
    pub(super) fn before(at: u64) -> Self {
        Self { at, passed: 0 }
    }
}

impl Catalog {
    pub(super) fn table(&self, schema: &str, name: &str) -> Option<&Arc<Table>> {
        self.tables.iter().find(|it| it.is(schema, name))
    }

    /// Adds `table`, or gives its columns to the one that has its name.
    pub(super) fn put(&mut self, table: Table) -> Arc<Table> {
        let at = self.tables.iter().position(|it| it.is(&table.schema, &table.name));
        match at {
            Some(at) => Arc::make_mut(&mut self.tables[at]).columns = table.columns,
            None => self.tables.push(Arc::new(table)),
        }
        Arc::clone(&self.tables[at.unwrap_or(self.tables.len() - 1)])
    }

    /// After the snapshot, a key that the query does not read is no longer in use.
    pub(super) fn forget_keys(&mut self) {
        for table in self.tables.iter_mut().filter(|it| !it.key.is_empty()) {
            Arc::make_mut(table).key.clear();
        }
    }
}

impl Cursor {
    pub(super) fn at_start_of(table: usize) -> Self {
        Self { table, row: RowPosition::Start, rows: 0 }
    }
}

impl View {
    pub(super) fn sees(&self, Transaction { at, id }: Transaction) -> bool {
        // Ids wrap around, and those that matter lie within half of their range.
        let is_earlier = |next: u32| id.wrapping_sub(next).cast_signed() < 0;
        at < self.until && self.next_id.is_none_or(is_earlier) && !self.running.contains(&id)
    }
}

/// The position at each offset that the job has yet to pass, since a checkpoint can fall on any.
#[derive(Debug)]
pub(super) struct Positions {
    first_offset: i64,
    /// It is never empty.
    ahead: VecDeque<Position>,
}

impl Positions {
    pub(super) fn new(offset: i64, position: Position) -> Self {
        Self { first_offset: offset, ahead: VecDeque::from([position]) }
    }

    pub(super) fn at(&self, offset: i64) -> Option<&Position> {
        self.ahead.get(usize::try_from(offset - self.first_offset).ok()?)
    }

    /// Adds the positions of the next offsets.
    pub(super) fn extend(&mut self, positions: impl IntoIterator<Item = Position>) {
        self.ahead.extend(positions);
    }

    pub(super) fn forget_before(&mut self, offset: i64) {
        let count = (offset - self.first_offset).clamp(0, self.ahead.len() as i64 - 1);
        self.ahead.drain(..count as usize);
        self.first_offset += count;
    }
}
