//! A Paimon table as the destination of a job.

use arrow::array::{Int8Array, RecordBatch};
use async_trait::async_trait;
use paimon::spec::Snapshot;
use uuid::Uuid;
use windrow_udtf::{Partitioner, Watermarks};

use super::commit::{Committer, Overwrite};
use super::files::Written;
use super::followers::Followers;
use super::kinds::RowKinds;
use super::partitioner::partitioner;
use super::prepared::{Prepared, bucket_of};
use super::recovery::{self, Pin};
use super::writer::Writer;
use crate::connector::paimon::handle::{Bucket, Handle};
use crate::connector::paimon::log::{Failure, Ledger, StoredWatermarks};
use crate::connector::paimon::options;
use crate::connector::paimon::partitions::{PartitionFilter, PartitionValues};
use crate::connector::paimon::store::{Access, Lock};
use crate::connector::paimon::upkeep::{ForcedCompactions, Upkeep};
use crate::connector::paimon::writable::check_writable;
use crate::connector::{Home, OwnWriter, Owner, PendingCommit, Sink, SinkMemory, SinkMode};
use crate::error::{Error, Result};
use crate::options::Options;

pub(crate) struct PaimonSink {
    handle: Handle,
    /// The table as it was defined when its lock was last taken.
    latest: Handle,
    kinds: RowKinds,
    /// See [`Home::has_rows`].
    had_rows: bool,
    /// Tells this sink's snapshots from those of other writers.
    user: String,
    /// Until the commit that does it.
    overwrite: Option<Overwrite>,
    /// Held while any file is written and not committed.
    lock: Option<Lock>,
    writer: Writer,
    memory: SinkMemory,
    /// What sinks in other processes have prepared for its next commit.
    adopted: Vec<Prepared>,
    ledger: Ledger,
    watermarks: StoredWatermarks,
    followers: Followers,
    /// What `prepare` gave out and `commit` has not published.
    uncommitted: Vec<PendingCommit>,
    /// The last commit, until it is confirmed that no other engine has replaced its snapshot.
    unconfirmed: Option<Unconfirmed>,
    /// If checkpoints name those: what keeps them, and whether the job ends by itself.
    checkpoints: Option<(Pin, bool)>,
    forced: ForcedCompactions,
    upkeep: Upkeep,
}

struct Unconfirmed {
    pending: PendingCommit,
    snapshot: Snapshot,
    /// Whether the snapshot has other files than `pending`, which are needed only to commit again.
    was_rewritten: bool,
}

impl PaimonSink {
    /// Writes nothing and locks nothing before its first row. `overwrite` has the values of the
    /// `PARTITION` clause of an INSERT OVERWRITE.
    pub(crate) async fn open(handle: Handle, overwrite: Option<&PartitionValues>) -> Result<Self> {
        let schema = handle.schema();
        check_writable(schema, &Options::default()).map_err(|error| failed(&handle, error))?;
        let overwrite = overwrite.map(|values| scope(&handle, values)).transpose()?;
        let had_rows = overwrite.is_none()
            && handle.latest().await?.is_some_and(|it| it.total_record_count() != Some(0));
        let (user, memory) = (Uuid::new_v4().to_string(), SinkMemory::default());
        Ok(Self {
            writer: Writer::new(&handle, &user, overwrite.is_some(), &memory)?,
            memory,
            upkeep: Upkeep::new(&handle),
            followers: Followers::new(&handle),
            forced: ForcedCompactions::new(),
            kinds: RowKinds::of(schema)?,
            latest: handle.clone(),
            handle,
            had_rows,
            user,
            overwrite,
            lock: None,
            adopted: Vec::new(),
            ledger: Ledger::default(),
            watermarks: StoredWatermarks::default(),
            uncommitted: Vec::new(),
            unconfirmed: None,
            checkpoints: None,
        })
    }

    async fn lock(&mut self) -> Result<()> {
        if self.lock.is_none() {
            let lock = self.handle.lock(Access::Shared).await?;
            self.latest = self.handle.refreshed().await?;
            check_writable(self.latest.schema(), &Options::default())?;
            self.lock = Some(lock);
        }
        Ok(())
    }

    /// Whether a commit makes a snapshot.
    fn has_effect(&self, prepared: &Prepared) -> bool {
        !prepared.messages.is_empty() || matches!(self.overwrite, Some(Overwrite::Chosen(_)))
    }

    async fn write_rows(&mut self, rows: RecordBatch, changes: Option<Int8Array>) -> Result<()> {
        let (rows, changes) = self.kinds.apply(rows, changes)?;
        if rows.num_rows() > 0 && self.writer.hold(&rows, changes)? {
            self.lock().await?;
            self.writer.flush().await?;
        }
        Ok(())
    }

    async fn recover(&mut self, owner: &Owner, last: Option<PendingCommit>) -> Result<()> {
        self.user.clone_from(&owner.user);
        self.forced.interval = owner.interval;
        self.writer =
            Writer::new(&self.handle, &self.user, self.overwrite.is_some(), &self.memory)?;
        let mut pin = Pin::new(&self.user);
        let Some(last) = last else {
            self.checkpoints = Some((pin, owner.is_bounded));
            return self.followers.enlist(owner, &self.watermarks).await;
        };
        let prepared = Prepared::decode(&last)?;
        let has_effect = self.has_effect(&prepared);
        let was_made = recovery::was_made(&prepared, has_effect, &self.handle, &self.user).await?;
        if has_effect {
            pin.add(&self.handle, &prepared).await?;
        }
        self.checkpoints = Some((pin, owner.is_bounded));
        self.followers.enlist(owner, &self.watermarks).await?;
        match was_made {
            true => drop(self.follow_up(prepared).await?),
            false => self.publish(last).await?,
        }
        self.overwrite = None;
        Ok(())
    }

    /// Makes the last commit again if it was replaced. The next checkpoint will not hold it.
    async fn repeat_replaced_commit(&mut self) -> Result<()> {
        while let Some(Unconfirmed { pending, snapshot, was_rewritten }) = self.unconfirmed.take() {
            if !self.handle.confirm(&snapshot).await? {
                let (id, table) = (snapshot.id(), self.handle.name());
                tracing::warn!(
                    "another engine replaced snapshot {id} of `{table}`; committing again"
                );
                self.writer.files().await.forget_the_table();
                self.publish(pending).await?;
            } else if was_rewritten {
                self.handle.discard(&Prepared::decode(&pending)?.messages).await;
            }
        }
        Ok(())
    }

    /// Does what must follow a commit. Gives the buckets that are left to the upkeep.
    async fn follow_up(&mut self, commit: Prepared) -> Result<Vec<Bucket>> {
        self.followers.announce(&self.user, commit.watermarks).await?;
        let written = commit.messages.iter().map(bucket_of).collect();
        self.forced.follow(&self.latest, commit.number, written).await
    }

    /// Makes sure that all its rows are in the table, and show.
    async fn end(&mut self) -> Result<()> {
        self.repeat_replaced_commit().await?;
        self.forced.finish(&self.latest).await
    }

    async fn prepare_files(&mut self, number: u64) -> Result<PendingCommit> {
        self.repeat_replaced_commit().await?;
        if self.writer.has_rows() {
            self.lock().await?;
        }
        let Written { messages, base_snapshot, is_stale } = self.writer.prepare().await?;
        let mut prepared = Prepared {
            table_created_ms: self.handle.created_ms().await?,
            number: number as i64,
            base_snapshot,
            messages,
            is_stale,
            watermarks: Some(self.watermarks.clone()),
        };
        self.adopted.drain(..).try_for_each(|other| prepared.join(other))?;
        if self.overwrite.is_some()
            && let Err(error) = self.forced.raise(&self.latest, &mut prepared.messages).await
        {
            self.handle.discard(&prepared.messages).await;
            return Err(error);
        }
        let pending = prepared.encode()?;
        if self.has_effect(&prepared) {
            self.uncommitted.push(pending.clone());
            if let Some((pin, _)) = &mut self.checkpoints {
                pin.add(&self.handle, &prepared).await?;
            }
        }
        Ok(pending)
    }

    async fn publish(&mut self, pending: PendingCommit) -> Result<()> {
        let prepared = Prepared::decode(&pending)?;
        let has_effect = self.has_effect(&prepared);
        if has_effect {
            self.lock().await?;
            // From here a snapshot may name the files, even if this future is dropped.
            self.uncommitted.retain(|other| *other != pending);
            let (handle, overwrite) = (&self.handle, self.overwrite.as_ref());
            let committer = Committer { handle, user: &self.user, overwrite, memory: &self.memory };
            let was_rewritten = match committer.commit(&prepared, &mut self.ledger).await {
                Ok(was_rewritten) => was_rewritten,
                Err(Failure::Unknown(error)) => return Err(error),
                Err(Failure::NotPublished(error)) => {
                    self.uncommitted.push(pending);
                    return Err(error);
                }
            };
            self.writer.files().await.committed(was_rewritten);
            let snapshot = self.ledger.snapshot().cloned();
            self.unconfirmed =
                snapshot.map(|snapshot| Unconfirmed { pending, snapshot, was_rewritten });
            if !self.writer.files().await.has_open_files() {
                self.lock = None;
            }
        }
        self.overwrite = None;
        let (number, buckets) = (prepared.number, self.follow_up(prepared).await?);
        if has_effect {
            self.upkeep.follow(buckets, &self.ledger).await;
        }
        match &mut self.checkpoints {
            Some((pin, false)) => pin.advance(&self.handle, number).await,
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Sink for PaimonSink {
    fn mode(&self) -> SinkMode {
        self.kinds.mode.clone()
    }

    fn keeps_changes(&self) -> bool {
        let schema = self.handle.schema();
        // Where keys move between partitions, the table takes no retraction.
        options::is(schema, "changelog-producer", "input")
            && !options::moves_between_partitions(schema)
    }

    fn objection_to_retractions(&self) -> Option<String> {
        self.kinds.objection.clone()
    }

    fn keep_within(&mut self, memory: SinkMemory) {
        self.writer.keep_within(memory.clone());
        self.forced.keep_within(memory.clone());
        self.memory = memory;
    }

    fn needs_commits(&self) -> bool {
        self.forced.has_unshown_rows(&self.latest)
    }

    fn place(&self) -> Option<&str> {
        Some(self.handle.table.location())
    }

    fn home(&self) -> Option<Home> {
        let Handle { store, table, .. } = &self.handle;
        let (table, root) = (store.folder(table.location()), store.folder(store.root()));
        Some(Home { table, root, has_rows: self.had_rows })
    }

    fn own_writer(&self) -> Option<OwnWriter> {
        Some(self.followers.own_writer.clone())
    }

    async fn has_earlier_commits(&mut self, _: Option<&str>) -> Result<bool> {
        let Some(home) = self.home() else { return Ok(false) };
        let found = recovery::has_job_of_first_release(&self.handle, &home.jobs()).await;
        found.map_err(|error| failed(&self.handle, error))
    }

    async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        self.write_rows(rows, None).await.map_err(|error| failed(&self.handle, error))
    }

    async fn write_changes(&mut self, rows: RecordBatch, changes: Int8Array) -> Result<()> {
        self.write_rows(rows, Some(changes)).await.map_err(|error| failed(&self.handle, error))
    }

    fn partitioner(&self) -> Option<Partitioner> {
        Some(partitioner(&self.handle))
    }

    async fn adopt(&mut self, pending: PendingCommit) -> Result<()> {
        self.adopted.push(Prepared::decode(&pending)?);
        self.lock().await.map_err(|error| failed(&self.handle, error))
    }

    fn note_watermarks(&mut self, watermarks: &Watermarks) {
        let mut watermarks = StoredWatermarks::new(watermarks, self.handle.schema());
        watermarks.keep_up_with(&self.watermarks);
        self.watermarks = watermarks;
    }

    async fn resume(&mut self, owner: &Owner, last: Option<PendingCommit>) -> Result<()> {
        self.recover(owner, last).await.map_err(|error| failed(&self.handle, error))
    }

    async fn prepare(&mut self, number: u64) -> Result<PendingCommit> {
        self.prepare_files(number).await.map_err(|error| failed(&self.handle, error))
    }

    async fn commit(&mut self, pending: PendingCommit) -> Result<()> {
        self.publish(pending).await.map_err(|error| failed(&self.handle, error))
    }

    async fn confirm(&mut self) -> Result<()> {
        self.end().await.map_err(|error| failed(&self.handle, error))
    }

    async fn finish(&mut self) {
        // A job that ends by itself has removed its checkpoints by now.
        if let Some((pin, true)) = &mut self.checkpoints
            && let Err(error) = pin.remove(&self.handle).await
        {
            tracing::warn!("{error}");
        }
        self.upkeep.settle().await;
    }

    async fn abort(&mut self) {
        let unnamed = self.uncommitted.drain(..).filter(|_| self.checkpoints.is_none());
        let unnamed = unnamed.flat_map(|pending| Prepared::decode(&pending));
        for prepared in Vec::from_iter(unnamed.chain(self.adopted.drain(..))) {
            self.handle.discard(&prepared.messages).await;
        }
        self.writer.abort().await;
        self.lock = None;
    }
}

fn scope(handle: &Handle, values: &PartitionValues) -> Result<Overwrite> {
    let schema = handle.schema();
    if options::moves_between_partitions(schema) {
        let message = "INSERT OVERWRITE needs a primary key that includes the partition keys";
        return Err(Error::unsupported(message));
    }
    let is_dynamic = options::effective(schema, "dynamic-partition-overwrite")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"));
    Ok(match is_dynamic && !schema.partition_keys().is_empty() {
        true => Overwrite::Written,
        false => Overwrite::Chosen(PartitionFilter::new(schema, values)?),
    })
}

fn failed(handle: &Handle, error: Error) -> Error {
    error.context(format!("cannot write to `{}`", handle.name()))
}
