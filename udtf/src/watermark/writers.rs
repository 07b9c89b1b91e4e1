//! The watermark of a split that other jobs write, such as a table of a warehouse.
//!
//! Such a split mixes the rows of all its writers, and so of all their inputs. Its newest row
//! therefore tells only how far the fastest of those has come. So each writer is treated like a
//! split of its own, and the watermark is that of the slowest.

use std::collections::HashMap;

use super::event_times::WatermarkStrategy;
use crate::expr::TimeExpr;
use crate::time::Watermark;

/// How a table's event time is made of its stored columns.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct EventTime {
    /// Set if it is one stored timestamp, or is computed from one.
    pub expr: Option<TimeExpr>,
    /// Whether it is an instant, and not a reading of the wall clock.
    pub is_zoned: bool,
    /// Whether the rows propose no watermark, so that only those of the writers move it.
    pub has_source_watermark: bool,
}

/// A job that may still add rows to a split.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Writer {
    /// Distinguishes this writer from the others.
    pub id: String,
    /// What it has promised about the event times of the rows that it may still add.
    pub watermark: WriterWatermark,
    /// Whether it wrote the record that has just ended.
    pub is_author: bool,
}

/// What a [`Writer`] has promised.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriterWatermark {
    /// A watermark of the event time itself. It moves that of the split even if no row comes.
    Exact(Watermark),
    /// A watermark of some time that is related to it. It only holds that of the split back.
    Limit(Watermark),
    /// No promise. The writer's watermark is the highest that its own rows propose.
    Absent,
}

/// The watermarks that the unordered records of one split have proposed.
pub(crate) struct WriterProgress {
    /// The highest proposal of the record that is being read, and of all the records before it.
    record: Watermark,
    highest: Watermark,
    by_writer: HashMap<String, Watermark>,
}

impl WriterProgress {
    pub(crate) fn new() -> Self {
        Self { record: Watermark::START, highest: Watermark::START, by_writer: HashMap::new() }
    }

    /// The highest proposal of the records that have ended. A writer may still be holding it back.
    pub(crate) fn highest(&self) -> Watermark {
        self.highest
    }

    /// As it was when a checkpoint kept [`Self::highest`].
    pub(crate) fn resumed(highest: Watermark) -> Self {
        Self { highest, ..Self::new() }
    }

    pub(crate) fn add(&mut self, proposed: Watermark) {
        self.record = self.record.max(proposed);
    }

    /// Gives the watermark of the split after the record.
    pub(crate) fn end_record(
        &mut self,
        writers: &[Writer],
        proposal: &WatermarkStrategy,
    ) -> Watermark {
        let record = std::mem::replace(&mut self.record, Watermark::START);
        self.highest = self.highest.max(record);
        self.by_writer.retain(|id, _| writers.iter().any(|writer| writer.id == *id));
        for Writer { id, .. } in writers.iter().filter(|writer| writer.is_author) {
            let highest = self.by_writer.entry(id.clone()).or_insert(record);
            *highest = record.max(*highest);
        }
        let watermark = |writer: &Writer| match (writer.watermark, proposal) {
            (WriterWatermark::Absent, _) => {
                self.by_writer.get(&writer.id).copied().unwrap_or(Watermark::START)
            }
            (
                WriterWatermark::Exact(own) | WriterWatermark::Limit(own),
                WatermarkStrategy::Source,
            ) => own,
            // Event time has reached the writer's watermark, as if a row with that time had come.
            (WriterWatermark::Exact(own), WatermarkStrategy::Delay { delay_ms }) => {
                own.min(self.highest.max(own.less(*delay_ms)))
            }
            (WriterWatermark::Exact(own) | WriterWatermark::Limit(own), _) => own.min(self.highest),
        };
        writers.iter().map(watermark).min().unwrap_or(self.highest)
    }
}
