//! The checkpoints of one job: a whole state, and the changes after it.
//!
//! Ids have no gaps, and a checkpoint is only ever created, never replaced. So of two copies of a
//! job, one fails to write the next id and stops before it commits. A copy that starts writes a
//! checkpoint at once, which makes it the one that stays.

use std::fmt;
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use futures::{StreamExt, stream};
use uuid::Uuid;
use windrow_udtf::{CheckpointKind, Recovery, StepSet};

use super::file::{self, Checkpoint, Header, HeldRows, Manifest, unresumable};
use super::journal;
use super::store::Store;
use crate::connector::PendingCommit;
use crate::error::{Error, ErrorKind, Result};
use crate::job::CheckpointStatus;
use crate::storage::Lock;

const PREFIX: &str = "checkpoint-";
const PART_PREFIX: &str = "part-";

/// The most checkpoints that a restart has to read.
const MAX_LENGTH: u64 = 1000;

const READS_AT_ONCE: usize = 8;

pub(in crate::job) struct Chain {
    store: Store,
    _lock: Lock,
    run: String,
    /// The id of the newest checkpoint, or zero if there is none.
    last: u64,
    base: u64,
    base_bytes: usize,
    changed_bytes: usize,
}

/// What the last checkpoint and those before it add up to.
pub(in crate::job) struct Restored {
    pub(in crate::job) place: String,
    pub(in crate::job) manifest: Manifest,
    state: Recovery,
    commits: Vec<Option<PendingCommit>>,
}

impl Chain {
    pub(in crate::job) async fn open(store: Store) -> Result<Self> {
        let _lock = store.lock().await?;
        let last = store.newest_id().await?.unwrap_or(0);
        let run = Uuid::new_v4().to_string();
        Ok(Self { store, _lock, run, last, base: 0, base_bytes: 0, changed_bytes: 0 })
    }

    /// Reads the newest whole state and the changes after it. `None` if the job has no checkpoint.
    pub(in crate::job) async fn restore(
        &mut self,
        steps: &mut StepSet,
    ) -> Result<Option<Restored>> {
        loop {
            let restored = if self.last == 0 {
                Ok(None)
            } else {
                self.read_all(steps.recovery()).await.map(Some)
            };
            // Where nothing is locked, a copy that still runs may have removed what was to be read.
            match self.store.newest_id().await?.unwrap_or(0) {
                last if last == self.last => return restored,
                last => self.last = last,
            }
        }
    }

    async fn read_all(&self, mut state: Recovery) -> Result<Restored> {
        let last = self.read(self.last).await?;
        let earlier = stream::iter(last.header.base..self.last);
        let mut earlier = earlier.map(|id| self.read(id)).buffered(READS_AT_ONCE).enumerate();
        while let Some((number, checkpoint)) = earlier.next().await {
            self.recover(last.header.base + number as u64, &checkpoint?, &mut state).await?;
        }
        self.recover(self.last, &last, &mut state).await?;
        Ok(Restored {
            place: self.to_string(),
            state,
            manifest: last.header.job,
            commits: last.commits,
        })
    }

    async fn read(&self, id: u64) -> Result<Checkpoint> {
        let bytes = self.store.get_sealed(&name(id)).await?;
        file::decode(&bytes).map_err(|error| self.unrestorable(id, error))
    }

    async fn recover(&self, id: u64, checkpoint: &Checkpoint, to: &mut Recovery) -> Result<()> {
        let mut add = |part: &[u8]| to.add(part).map_err(|it| self.unrestorable(id, it.into()));
        for number in 0..checkpoint.header.parts {
            let part = format!("{}{number}", parts_of(id, &checkpoint.header.run));
            add(&self.store.get_sealed(&part).await?)?;
        }
        add(&checkpoint.state)
    }

    fn unrestorable(&self, id: u64, error: Error) -> Error {
        let error = error.context(format!("cannot restore {}/{}", self.store, name(id)));
        if error.kind() == ErrorKind::Io { error } else { error.with_start_over() }
    }

    pub(in crate::job) fn next_id(&self) -> u64 {
        self.last + 1
    }

    /// The whole state is due once the changes outweigh it, so it at most doubles what is written.
    pub(in crate::job) fn next_kind(&self) -> CheckpointKind {
        let is_due = self.changed_bytes > self.base_bytes || self.last - self.base >= MAX_LENGTH;
        if is_due { CheckpointKind::Full } else { CheckpointKind::Incremental }
    }

    /// Counts stored bytes that have become useless as changes, so that a state that has shrunk is
    /// soon written whole.
    pub(in crate::job) fn discount(&mut self, obsolete_bytes: usize) {
        self.changed_bytes += obsolete_bytes;
    }

    /// Writes the next checkpoint, and removes those that it makes useless. Gives its size.
    pub(in crate::job) async fn append(
        &mut self,
        manifest: &Manifest,
        checkpoint_kind: CheckpointKind,
        commits: &[Option<PendingCommit>],
        mut parts: impl Iterator<Item = datafusion::common::Result<Vec<u8>>>,
    ) -> Result<usize> {
        let id = self.next_id();
        let base = if checkpoint_kind == CheckpointKind::Full { id } else { self.base };
        let mut header = Header { base, run: self.run.clone(), parts: 0, job: manifest.clone() };
        let (mut state, mut size_bytes) = (parts.next().transpose()?.unwrap_or_default(), 0);
        for next in parts {
            let part = std::mem::replace(&mut state, next?);
            size_bytes += part.len();
            let name = format!("{}{}", parts_of(id, &self.run), header.parts);
            self.store.create_sealed(&name, part).await?;
            header.parts += 1;
        }
        let bytes = file::encode(&header, commits, &state)?;
        drop(state);
        size_bytes += bytes.len();
        if !self.store.create_sealed(&name(id), bytes).await? {
            return Err(self.taken_over());
        }
        // The id may have been free only because another copy has long gone past it.
        let names = self.store.list().await?;
        let has_predecessor = self.last == 0 || names.contains(&name(self.last));
        if !has_predecessor || ids(&names).max() != Some(id) {
            if ids(&names).eq([id]) {
                // The other copy has finished, and a later run must not go on from here.
                self.store.remove(vec![name(id)]).await?;
            }
            return Err(self.taken_over());
        }
        (self.last, self.base) = (id, base);
        if checkpoint_kind == CheckpointKind::Incremental {
            self.changed_bytes += size_bytes;
            return Ok(size_bytes);
        }
        (self.base_bytes, self.changed_bytes) = (size_bytes, 0);
        let mut useless: Vec<_> = ids(&names).filter(|old| *old < id).map(name).collect();
        // A copy that is about to take over may be writing the parts of the next.
        let kept = [parts_of(id, &self.run), format!("{PART_PREFIX}{:06}-", id + 1)];
        let is_kept = |name: &String| kept.iter().any(|prefix| name.starts_with(prefix));
        useless.extend(names.into_iter().filter(|it| it.starts_with(PART_PREFIX) && !is_kept(it)));
        self.store.remove(useless).await.map(|()| size_bytes)
    }

    /// Describes the checkpoint that has just been written. It was begun at `began`.
    pub(in crate::job) fn status(&self, size_bytes: usize, began: Instant) -> CheckpointStatus {
        let (id, took) = (self.last, began.elapsed());
        tracing::debug!("wrote {self}, of {size_bytes} bytes, in {took:.1?}");
        CheckpointStatus { id, size_bytes: size_bytes as u64, took, finished: SystemTime::now() }
    }

    /// Lets a job that has nothing to write notice that another copy has taken over.
    pub(in crate::job) async fn check_ownership(&self) -> Result<()> {
        let is_last = self.store.newest_id().await? == Some(self.last);
        if is_last { Ok(()) } else { Err(self.taken_over()) }
    }

    /// Removes the rows that `manifest` does not hold.
    pub(in crate::job) async fn remove_unused(&self, manifest: &Manifest) -> Result<()> {
        let mut names = self.store.list().await?;
        names.retain(|name| {
            name.starts_with(HeldRows::PREFIX) && manifest.held.iter().all(|it| it.object != *name)
        });
        self.store.remove(names).await
    }

    /// Removes all the files of a job that has ended. The last checkpoint is whole, and is removed
    /// after the held rows and before its parts. So a crash leaves a checkpoint that restores, or
    /// none.
    pub(in crate::job) async fn remove_all(self, manifest: &Manifest) -> Result<()> {
        self.remove_unused(manifest).await?;
        let mut parts = self.store.list().await?;
        parts.retain(|name| name.starts_with(PART_PREFIX) || name.starts_with(journal::PREFIX));
        self.store.remove(vec![name(self.last)]).await?;
        self.store.remove(parts).await?;
        self.store.remove_folder().await
    }

    /// Removes the checkpoints of a job that has committed nothing. The newest goes first, so a
    /// crash leaves an earlier one that restores, or none.
    pub(in crate::job) async fn discard(self) -> Result<()> {
        for id in (self.base..=self.last).rev() {
            self.store.remove(vec![name(id)]).await?;
        }
        self.store.remove(self.store.list().await?).await?;
        self.store.remove_folder().await
    }

    fn taken_over(&self) -> Error {
        let store = &self.store;
        Error::io(format!("another copy of this job has taken over {store}, or it was removed"))
            .with_help("this copy has stopped, and commits nothing more")
            .with_help("two different jobs need different names: SET 'pipeline.name' = '…'")
    }
}

impl Restored {
    /// Puts `steps` where the checkpoint left them, or says why they are not compatible with it.
    /// Gives its manifest, and a pending commit for each table.
    pub(in crate::job) async fn resume(
        self,
        steps: &mut StepSet,
    ) -> Result<(Manifest, Vec<Option<PendingCommit>>)> {
        steps.start(self.state).await.map_err(|error| unresumable(error.into(), &self.place))?;
        tracing::info!("going on from {}", self.place);
        Ok((self.manifest, self.commits))
    }
}

impl Store {
    pub(in crate::job) async fn has_checkpoint(&self) -> Result<bool> {
        Ok(self.newest_id().await?.is_some())
    }

    async fn newest_id(&self) -> Result<Option<u64>> {
        Ok(ids(&self.list().await?).max())
    }
}

/// The last checkpoint of a job, read with no lock while the job may be running.
pub(in crate::job) struct Latest {
    pub(in crate::job) place: String,
    pub(in crate::job) manifest: Manifest,
    /// The beginning of its state.
    first_part: Bytes,
}

impl Latest {
    pub(in crate::job) async fn read(store: &Store) -> Result<Option<Self>> {
        while let Some(id) = store.newest_id().await? {
            match Self::read_id(store, id).await {
                // The job has gone on, and has removed it.
                Err(_) if store.newest_id().await? != Some(id) => {}
                read => return read.map(Some),
            }
        }
        Ok(None)
    }

    async fn read_id(store: &Store, id: u64) -> Result<Self> {
        let (place, bytes) = (format!("{store}/{}", name(id)), store.get_sealed(&name(id)).await?);
        let Checkpoint { header, state, .. } =
            file::decode(&bytes).map_err(|it| it.context(&place))?;
        let first_part = match header.parts {
            0 => state.into(),
            _ => store.get_sealed(&format!("{}0", parts_of(id, &header.run))).await?,
        };
        Ok(Self { place, manifest: header.job, first_part })
    }

    /// Fails, with the difference, if its state is not that of `steps`.
    pub(in crate::job) fn check_compatible(&self, steps: &StepSet) -> Result<()> {
        steps
            .check_compatible(&self.first_part)
            .map_err(|error| unresumable(error.into(), &self.place))
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.store, name(self.last))
    }
}

fn name(id: u64) -> String {
    format!("{PREFIX}{id:06}")
}

/// What the names of a checkpoint's parts begin with.
fn parts_of(id: u64, run: &str) -> String {
    format!("{PART_PREFIX}{id:06}-{run}-")
}

fn ids(names: &[String]) -> impl Iterator<Item = u64> {
    names.iter().filter_map(|name| name.strip_prefix(PREFIX)?.parse().ok())
}
