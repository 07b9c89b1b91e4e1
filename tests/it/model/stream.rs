//! A table's rows in arrival order, as operators take them and hand them on.

use std::collections::BTreeMap;

use super::{Expr, Row, Value};

/// A watermark that has yet to move.
pub(super) const NO_WATERMARK: i64 = i64::MIN;
const END_OF_INPUT: i64 = i64::MAX;

/// The rows of a table, each partition's in their stored order.
#[derive(Debug, Clone)]
pub struct Table {
    pub partitions: Vec<Vec<Row>>,
    /// None in batch mode, and for a table that declares none.
    pub watermark: Option<Expr>,
    /// Whether it is declared as a table whose rows can be retracted.
    pub has_changes: bool,
}

/// A row as it reaches an operator.
#[derive(Debug, Clone, Copy)]
pub struct Arrival<'a> {
    pub row: &'a Row,
    pub time: i64,
    /// The table's watermark as the rows before this one left it.
    pub watermark: i64,
}

impl Table {
    /// The arrival order: always take the next row from the unfinished partition whose watermark
    /// is lowest, and on a tie from the first.
    pub fn arrivals(&self) -> Vec<Arrival<'_>> {
        let mut watermarks = vec![NO_WATERMARK; self.partitions.len()];
        let mut offsets = vec![0; self.partitions.len()];
        let mut arrivals = Vec::new();
        loop {
            let unfinished =
                (0..self.partitions.len()).filter(|&p| offsets[p] < self.partitions[p].len());
            let Some((watermark, partition)) = unfinished.map(|p| (watermarks[p], p)).min() else {
                return arrivals;
            };
            let row = &self.partitions[partition][offsets[partition]];
            offsets[partition] += 1;

            arrivals.push(Arrival { row, time: time_of(row), watermark });
            if let Some(Value::Time(proposed)) = self.watermark.as_ref().map(|e| e.eval(row, None))
            {
                watermarks[partition] = watermark.max(proposed);
            }
        }
    }

    /// The rows in arrival order, and between them each rise of the watermark.
    pub fn stream(&self) -> Stream {
        let (mut events, mut watermark) = (Vec::new(), NO_WATERMARK);
        for arrival in self.arrivals() {
            if arrival.watermark > watermark {
                watermark = arrival.watermark;
                events.push(Event::Watermark(watermark));
            }
            events.push(Event::Row(arrival.row.clone()));
        }
        events.push(Event::Watermark(END_OF_INPUT));
        Stream { events, late_rows: 0, is_batch: self.watermark.is_none(), is_derived: false }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Event {
    Row(Row),
    /// Always higher than the one before.
    Watermark(i64),
}

/// What one operator hands to the next.
#[derive(Debug, Clone)]
pub struct Stream {
    pub(super) events: Vec<Event>,
    /// The rows that were dropped on the way here.
    pub(super) late_rows: u64,
    pub(super) is_batch: bool,
    /// Whether the rows have waited in an operator, or come straight from a table.
    pub(super) is_derived: bool,
}

impl Stream {
    /// `WHERE condition`, which every watermark passes.
    pub fn filter(&self, condition: Option<&Expr>) -> Self {
        let passes = |event: &&Event| match event {
            Event::Row(row) => condition.is_none_or(|condition| condition.holds(row, None)),
            Event::Watermark(_) => true,
        };
        Self { events: self.events.iter().filter(passes).cloned().collect(), ..*self }
    }

    /// `SELECT columns`
    pub fn select(&self, columns: &[&'static str]) -> Answer {
        let values = |row: &Row| columns.iter().map(|column| row[column].clone()).collect();
        Answer { rows: self.rows().map(values).collect(), late_rows: self.late_rows }
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.events.iter().filter_map(|event| match event {
            Event::Row(row) => Some(row),
            Event::Watermark(_) => None,
        })
    }
}

/// The event time, which is always in the column `ts`.
pub(super) fn time_of(row: &Row) -> i64 {
    let Value::Time(time) = row["ts"] else { panic!("no event time: {row:?}") };
    time
}

/// A job's rows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Answer {
    pub rows: Vec<Vec<Value>>,
    /// Rows that an operator dropped, from every window that they had.
    pub late_rows: u64,
}

impl Answer {
    /// The last row for each key, which is in the first `key_width` columns.
    pub fn latest(self, key_width: usize) -> Self {
        let by_key: BTreeMap<_, _> =
            self.rows.into_iter().map(|row| (row[..key_width].to_vec(), row)).collect();
        Self { rows: by_key.into_values().collect(), ..self }
    }

    /// The rows under these column names, as the input of a query that reads no time.
    pub fn into_stream(self, columns: &[&'static str]) -> Stream {
        let row = |values| Event::Row(columns.iter().copied().zip(values).collect());
        Stream {
            events: self.rows.into_iter().map(row).collect(),
            late_rows: self.late_rows,
            is_batch: true,
            is_derived: true,
        }
    }
}
