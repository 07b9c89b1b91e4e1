//! An INSERT that ends, in a script in which another INSERT writes the same table and never ends.
//!
//! Such a script is run again after every stop and every crash. The job that never ends then goes
//! on. If the backfill ran again, it would double its rows, or overwrite those of that job. So it
//! runs once.
//!
//! A backfill that stands before the other INSERT has ended by the time that one writes its
//! [entry](super::entry). One that stands after it leaves a file `ended/<checksum>` beside the
//! entries.

use super::entry::{Entries, Neighbours};
use super::location::Checkpointing;
use super::target::Target;
use crate::error::Result;
use crate::sql::ScriptInsert;

pub(super) struct Backfill {
    entries: Entries,
    /// The [checksum](ScriptInsert::checksum) of its INSERT.
    statement: String,
    /// Whether an earlier INSERT into the table may be running, and never end.
    is_beside_job: bool,
}

impl Backfill {
    /// `None` unless another INSERT of the script could be such a job. `has_endless_job` tells
    /// whether the session runs any job that never ends.
    pub(super) fn of(
        target: &Target,
        script: &[ScriptInsert],
        settings: &Checkpointing,
        has_endless_job: bool,
    ) -> Option<Self> {
        let found =
            Neighbours::of(target.span, script).filter(|it| it.readers().next().is_some())?;
        // Where entries cannot be kept, no job that never ends has run.
        let entries = settings.entries_of(target).ok().flatten()?;
        let is_beside_job = has_endless_job && found.earlier.iter().any(|it| it.reads_tables);
        Some(Self { entries, statement: found.own.checksum.clone(), is_beside_job })
    }

    /// Whether [`Self::is_done`] needs no connection.
    pub(super) fn is_on_disk(&self) -> bool {
        self.entries.folders().all(|folder| folder.local_path().is_some())
    }

    /// Whether an earlier run of the script has seen it to its end.
    pub(super) async fn is_done(&self) -> Result<bool> {
        let entries = self.entries.read().await?;
        Ok(entries.values().any(|job| job.earlier_statements.contains(&self.statement))
            || (!entries.is_empty() && self.entries.folder.read(&self.file()).await?.is_some()))
    }

    pub(super) async fn set_done(&self, is_done: bool) -> Result<()> {
        match is_done {
            _ if !self.is_beside_job => Ok(()),
            true => self.entries.folder.replace(&self.file(), "ended\n".into()).await,
            false => self.entries.folder.delete(vec![self.file()]).await,
        }
    }

    fn file(&self) -> String {
        format!("ended/{}", self.statement)
    }
}
