//! What a table must provide to be read step by step.
//!
//! ```text
//! Source ──▶ Split ──▶ Piece ──▶ DecodedBatch
//! a table    a file    a row     a batch
//!                      group
//! ```
//!
//! The rows of a split have an order, and a watermark of their own. Its pieces come in that
//! order but decode independently, which is how one file is read on all cores.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::physical_plan::PhysicalExpr;

use super::enumerator::SplitEnumerator;
use super::slices::TimeSlices;
use super::split::Split;
use crate::stream::ChangelogMode;
use crate::watermark::EventTime;

/// The rows of a table, as splits.
#[async_trait]
pub trait Source: Debug + Send + Sync {
    /// The stored columns.
    fn schema(&self) -> SchemaRef;

    /// Whether every split ends.
    fn is_bounded(&self) -> bool;

    /// Whether its rows change earlier ones. If so, its batches have
    /// [`DecodedBatch::changes`](crate::DecodedBatch::changes).
    fn changelog_mode(&self) -> ChangelogMode {
        ChangelogMode::InsertOnly
    }

    /// Whether the source can give `Utf8` columns as `Dictionary(Int32, Utf8)` at no extra cost.
    /// If so, a [`Scan`] asks for that type where a column is only grouped by.
    fn has_dictionaries(&self) -> bool {
        false
    }

    /// Lists the splits without reading their rows. Among splits with equal watermarks,
    /// the rows of the earlier one arrive first, so the order must be the same on every run.
    /// A source that always has an [enumerator](Self::enumerator) lists none.
    async fn splits(&self, _scan: &Scan, _session: &dyn Session) -> Result<Vec<Arc<dyn Split>>> {
        Ok(Vec::new())
    }

    /// The enumerator that finds splits while the job runs. If there is one, [`Self::splits`] is
    /// not called.
    fn enumerator(
        &self,
        _scan: &Scan,
        _session: &dyn Session,
    ) -> Result<Option<Arc<dyn SplitEnumerator>>> {
        Ok(None)
    }

    /// Whether a row with no event time counts as rejected, rather than fail the job.
    fn rejects_untimed_rows(&self) -> bool {
        false
    }
}

/// What a query reads of a [`Source`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Scan {
    /// Positions in [`Source::schema`], ascending. Empty when only the number of rows matters.
    pub columns: Vec<usize>,
    /// The schema of every batch: a field for each of `columns`.
    pub schema: SchemaRef,
    /// The preferred number of rows in a batch. Larger batches are split by the reader.
    pub batch_rows: usize,
    /// Whether [`DecodedBatch::places`](crate::DecodedBatch::places) will be needed.
    pub wants_places: bool,
    /// Set if the table has a watermark.
    pub event_time: Option<EventTime>,
    /// After how long a silent split, or a silent [`Writer`](crate::Writer), stops holding the
    /// watermark back.
    pub idle_timeout: Option<Duration>,
    /// The query's filter, over [`Source::schema`], with DataFusion's own ANDs and ORs. The query
    /// still tests each row itself. A split in which every row fails the filter may give no rows.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    /// Whether a split in which every row fails `filter` may be left unlisted. It may not if a
    /// checkpoint could hold its position.
    pub may_skip_splits: bool,
    /// Whether the source may leave out single rows that fail `filter`. It may not if a watermark
    /// or a checkpoint depends on them.
    pub may_skip_rows: bool,
    /// Whether the job takes checkpoints, and so may go on from a [`Split::note`] in a later run.
    pub is_saved: bool,
    /// Set if a column of times is read only to find their windows.
    pub slices: Option<TimeSlices>,
}

impl Scan {
    /// A scan of `columns`, which are delivered as `schema`.
    pub fn new(columns: Vec<usize>, schema: SchemaRef, batch_rows: usize) -> Self {
        Self {
            columns,
            schema,
            batch_rows,
            wants_places: false,
            event_time: None,
            idle_timeout: None,
            filter: None,
            may_skip_splits: false,
            may_skip_rows: false,
            is_saved: false,
            slices: None,
        }
    }
}
