//! The places at which a plan is cut, so that its parts can run on several machines.
//!
//! ```text
//!   table ─▶ filter ─▶ deal ┄┄▶ inbox ─▶ operator ─▶ project ─▶ deal ┄┄▶ inbox ─▶ …
//! ```
//!
//! A cut lies beneath each operator that keeps state by key, and above the last.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::{Inbox, InboxExec, RowOrder, StepPlan};

/// What becomes of the rows on their way across a cut.
pub(crate) trait Dealer: Send + Sync {
    /// Whether the rows can go to more than one task.
    fn has_keys(&self) -> bool;

    /// Whether it sends the rows as they are.
    fn sends_rows(&self) -> bool {
        true
    }

    /// The columns to send for some rows in a row, with the hash that picks each row's task.
    fn prepare(&self, rows: Vec<RecordBatch>) -> Result<Vec<(Vec<ArrayRef>, Vec<u32>)>>;
}

pub(crate) struct Cut {
    pub(crate) rows: StepPlan,
    /// `None` above the last operator, where the query's caller deals the rows.
    pub(crate) dealer: Option<Arc<dyn Dealer>>,
    pub(crate) inbox: Arc<Inbox>,
}

/// Those of one query, from the leaves up. They refer back to it, so they must be taken.
#[derive(Default)]
pub(crate) struct Cuts(Mutex<Vec<Cut>>);

impl Cuts {
    /// The plan that stands for `rows` beyond the cut. `order` is what is asked of their taker.
    pub(super) fn beneath(
        &self,
        rows: StepPlan,
        dealer: Arc<dyn Dealer>,
        order: RowOrder,
    ) -> StepPlan {
        let schema = dealer.sends_rows().then(|| rows.step.schema());
        let inbox = Arc::new(Inbox::new(schema, order, &rows.pipeline));
        let (pipeline, watermark) = (Arc::clone(&rows.pipeline), inbox.watermark.clone());
        let step = Arc::new(InboxExec::new(Arc::clone(&inbox), false));
        self.0.lock().push(Cut { rows, dealer: Some(dealer), inbox });
        StepPlan { step, pipeline, watermark }
    }

    /// The leading columns of `rows` as `schema`, beyond a cut and in one stream.
    pub(crate) fn above(&self, rows: StepPlan, schema: SchemaRef) -> Arc<dyn ExecutionPlan> {
        let inbox = Arc::new(Inbox::new(Some(schema), RowOrder::Any, &rows.pipeline));
        self.0.lock().push(Cut { rows, dealer: None, inbox: Arc::clone(&inbox) });
        Arc::new(InboxExec::new(inbox, true))
    }

    pub(crate) fn take(&self) -> Vec<Cut> {
        std::mem::take(&mut self.0.lock())
    }
}

impl fmt::Debug for Cuts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cuts").finish_non_exhaustive()
    }
}
