//! What a source must provide whose splits are found while its job runs, or can be read from
//! the middle.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use super::split::Split;

/// Where a checkpoint has left a split.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SplitPosition {
    /// Its [`Split::name`].
    pub name: String,
    /// The offset of the first record with a row that the job has not taken.
    pub offset: i64,
    /// Its [`Split::note`].
    pub note: String,
    /// Whether it was read to its end.
    pub is_finished: bool,
}

/// Finds the splits of one scan, and hears what becomes of them.
#[async_trait]
pub trait SplitEnumerator: Debug + Send + Sync {
    /// The splits as they are found. The first item has those that there are at once, even if
    /// that is none. The table ends when this stream and all its splits have.
    ///
    /// A job that resumes has `positions`. The stream must then give the splits that are unfinished
    /// or new. A split that has offsets must be read from the offset in its position. All the
    /// splits that were [`removed`](Self::removed) share one position, whose name is empty.
    fn splits(
        &self,
        positions: Option<Vec<SplitPosition>>,
    ) -> BoxStream<'static, Result<Vec<Arc<dyn Split>>>>;

    /// The names of the replayable splits that have ceased to exist since the last call. It is
    /// called after each item of [`Self::splits`]. Checkpoints then drop their positions, and a
    /// later split with such a name is a new one.
    fn removed(&self) -> Vec<String> {
        Vec::new()
    }

    /// False if a search for new splits is overdue, as after a time in which the table was not
    /// read. The table does not become idle until that search is done.
    fn is_caught_up(&self) -> bool {
        true
    }

    /// Ends the stream of splits, and each split after the rows that it has by now.
    fn finish(&self);

    /// Tells that a checkpoint with these positions is durable. Some checkpoints may be left out.
    async fn acknowledge(&self, _positions: Vec<SplitPosition>) {}
}
