//! Where a job's rows go.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow::array::{Int8Array, RecordBatch};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use windrow_udtf::{Partitioner, Watermarks};

use super::{Journal, RefusedRow, SinkMemory};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::Folder;

/// The number of the one commit of a job that takes no checkpoints. Paimon's batch writers use it.
pub(crate) const ONLY_COMMIT: u64 = i64::MAX as u64;

/// A destination that publishes in two phases, so that a checkpoint can be stored between them.
///
/// ```text
/// (resume) ──▶ write, … ──▶ prepare ──▶ write, … ──▶ commit ──▶ write, … ──▶ prepare …
///                 └────────────┴────────────┴──▶ abort
/// ```
#[async_trait]
pub trait Sink: Send {
    /// What becomes of a row.
    fn mode(&self) -> SinkMode;

    /// Whether a sink that upserts also keeps its changes, and so needs both rows of an update.
    #[doc(hidden)]
    fn keeps_changes(&self) -> bool {
        false
    }

    /// Why a sink that merges rows cannot take one back, and what would let it.
    #[doc(hidden)]
    fn objection_to_retractions(&self) -> Option<String> {
        None
    }

    /// Tells, as soon as it is open, what memory it may take and where it may spill.
    #[doc(hidden)]
    fn keep_within(&mut self, _memory: SinkMemory) {}

    /// Where its table is, if several names can stand for one table.
    fn place(&self) -> Option<&str> {
        None
    }

    /// Set if its table is a folder, in which a job can keep files of its own.
    #[doc(hidden)]
    fn home(&self) -> Option<Home> {
        None
    }

    /// Set if another query of its job can follow its table.
    #[doc(hidden)]
    fn own_writer(&self) -> Option<OwnWriter> {
        None
    }

    /// Whether its topic or its table in a database has rows, as far as its user may see.
    async fn server_has_rows(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Tells, before anything else, that the job never ends, and that the query may delete rows or
    /// depends on the clock. A replay of it need not pass through the same rows, so one that shows
    /// ahead of its checkpoint could stay.
    fn expect_deletes(&mut self) {}

    /// False if readers may see a row as soon as it is written.
    fn waits_for_commit(&self) -> bool {
        true
    }

    /// The longest that its rows should wait for a checkpoint. It is asked after [`Self::resume`].
    fn checkpoint_interval(&self) -> Option<Duration> {
        None
    }

    /// Whether it holds as much as it should until the next [`Self::prepare`].
    fn is_full(&self) -> bool {
        false
    }

    /// Whether it has work that waits for later commits, so that they must come even with no rows.
    fn needs_commits(&self) -> bool {
        false
    }

    /// Whether its destination shows commits that may be those of an earlier run, such as ones under
    /// its transactional id. A job with no checkpoint asks, so that it repeats no rows. It
    /// gives its [`Owner::pipeline_name`].
    async fn has_earlier_commits(&mut self, _pipeline_name: Option<&str>) -> Result<bool> {
        Ok(false)
    }

    /// Gives it the journal of a job that takes checkpoints, just before [`Self::resume`].
    fn keep_journal(&mut self, _journal: Arc<dyn Journal>) {}

    /// Joins a job that takes checkpoints, before any row is written. `last` is what the restored
    /// checkpoint has for this sink: it is committed, unless an earlier run did that. It fails if
    /// `last` was prepared for another destination.
    async fn resume(&mut self, _owner: &Owner, _last: Option<PendingCommit>) -> Result<()> {
        Ok(())
    }

    /// Takes rows in the table's [`schema`](super::TableSpec::schema), with no NULL where the
    /// table allows none.
    async fn write(&mut self, rows: RecordBatch) -> Result<()>;

    /// As [`Self::write`], with the [`Change`](windrow_udtf::Change) that each row is. A job calls
    /// only one of the two, and never this one on a sink that appends.
    async fn write_changes(&mut self, _rows: RecordBatch, _changes: Int8Array) -> Result<()> {
        Err(Error::new(ErrorKind::Internal, "changes reached a table that only appends"))
    }

    /// Set if sinks in other processes can write parts of one commit. It takes rows as
    /// [`Self::write`] does, and those with equal hashes must have one writer.
    fn partitioner(&self) -> Option<Partitioner> {
        None
    }

    /// Adds what such a sink has prepared to its own next commit.
    async fn adopt(&mut self, _pending: PendingCommit) -> Result<()> {
        Err(Error::new(
            ErrorKind::Internal,
            "another process wrote for a table that has one writer",
        ))
    }

    /// Tells how far the rows so far are complete, by the table's columns. It is called before
    /// [`Self::resume`], and before each [`Self::prepare`].
    fn note_watermarks(&mut self, _watermarks: &Watermarks) {}

    /// Makes the rows written since the last call durable, or puts them in what it gives. The
    /// `number` of the commit rises from call to call, and from run to run of one [`Owner`].
    async fn prepare(&mut self, _number: u64) -> Result<PendingCommit> {
        Ok(PendingCommit::default())
    }

    /// Makes prepared rows visible.
    async fn commit(&mut self, _pending: PendingCommit) -> Result<()> {
        Ok(())
    }

    /// Makes sure that its last commit has lasted, before a job that ends forgets it.
    async fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes the rows that the destination has refused since the last call. Those that a
    /// [`Self::commit`] found are found again by a [`Self::resume`] with the same pending commit,
    /// because the job keeps them only from its next checkpoint.
    fn take_refused_rows(&mut self) -> Vec<RefusedRow> {
        Vec::new()
    }

    /// Tidies up after a job's last commit. It may be cancelled, and no row depends on it.
    async fn finish(&mut self) {}

    /// Removes what was written and not committed, as far as it can. After [`Self::resume`] it
    /// spares what was prepared, which a checkpoint may name.
    async fn abort(&mut self) {}
}

/// A job that takes checkpoints, over all its runs.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Owner {
    /// Tells its commits from all others.
    pub user: String,
    /// What people know it by: the name of its folder of checkpoints.
    pub name: String,
    /// The name that the user has given it, if any.
    pub pipeline_name: Option<String>,
    /// Whether the job ends by itself. It then commits once, at its end.
    pub is_bounded: bool,
    /// The time between two checkpoints.
    pub interval: Duration,
    /// The users of the earlier jobs whose place it took, when it was told to start over.
    pub replaces: Vec<String>,
    /// Whether it goes on from a checkpoint that the first release wrote.
    pub(crate) is_from_first_release: bool,
}

/// A sink, as the queries of its own job see it that follow its table. A drain ends those only after
/// the sink's last commit.
#[derive(Debug, Clone)]
pub struct OwnWriter {
    /// As [`Sink::place`].
    pub(crate) place: String,
    has_ended: Arc<AtomicBool>,
}

impl OwnWriter {
    pub(super) fn new(place: &str) -> Self {
        Self { place: place.to_owned(), has_ended: Arc::default() }
    }

    /// Tells that the table has all the rows of the sink's query.
    pub(super) fn end(&self) {
        self.has_ended.store(true, Ordering::Release);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Acquire)
    }
}

/// Where a table that is a folder lies.
#[derive(Debug, Clone)]
pub struct Home {
    pub(crate) table: Folder,
    /// Its warehouse, or the table itself if it is in none.
    pub(crate) root: Folder,
    /// Whether the table had rows when the sink was opened, and the job does not overwrite them.
    pub(crate) has_rows: bool,
}

impl Home {
    /// The folder in which each job that writes the table has a file, named after its user.
    pub(crate) fn jobs(&self) -> Folder {
        self.table.join(".windrow/jobs")
    }
}

/// What a sink does with a row. It decides which queries the sink takes, and in what order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SinkMode {
    /// Rows are only added.
    Append,
    /// A row replaces the earlier one with its key.
    Upsert {
        /// The columns of the key.
        key: Vec<usize>,
    },
    /// A row is combined with the earlier one of its key, and cannot be taken back.
    Merge,
    /// Rows are shown, changes included.
    Show,
    /// Rows are thrown away.
    Discard,
    /// Every change is stored as it comes, with both rows of an update.
    Retract,
    /// A row is combined with the earlier one of its key, and so is the new row of an update.
    MergeUpdates {
        /// The columns of the key.
        key: Vec<usize>,
        /// Whether a row can be deleted.
        takes_deletes: bool,
    },
    /// Every change is combined with the row of its key, both rows of an update included.
    MergeChanges,
}

/// What [`Sink::commit`] needs, in the sink's own encoding: bytes that a checkpoint can hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PendingCommit(pub Vec<u8>);
