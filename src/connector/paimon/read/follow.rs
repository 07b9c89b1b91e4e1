//! Following an append table, snapshot by snapshot.
//!
//! The table is one partition, and each snapshot one record of it. A snapshot's rows come file by
//! file and not in the order of their times, so the watermark moves only at its end, and no further
//! than those of the table's [writers](super::writers).

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::error::Result as DataFusionResult;
use futures::stream::{self, BoxStream, Peekable};
use futures::{StreamExt, TryStreamExt};
use paimon::spec::{CommitKind, Snapshot};
use tokio::sync::{Mutex, watch};
use uuid::Uuid;
use windrow_udtf::{DecodedBatch, Piece, Scan, Split, SplitEnumerator, SplitPosition, Writer};

use super::writers::Writers;
use crate::connector::OwnWriter;
use crate::connector::loss::OnLoss;
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::log::{Consumer, Entry, Ledger, own_consumer};
use crate::connector::paimon::types;
use crate::error::{Error, Result};

/// How often a job that waits writes its consumer again, lest that expire.
const CONSUMER_RENEWAL: Duration = Duration::from_secs(60);

type Batches = Pin<Box<Peekable<BoxStream<'static, Result<RecordBatch>>>>>;

/// Where a job with no checkpoint begins. `None` stands for now.
#[derive(Debug, Clone, Copy)]
pub(super) enum Start {
    Whole(Option<i64>),
    Changes(Option<i64>),
    Since { time_ms: i64 },
}

#[derive(Debug, Clone)]
pub(super) struct FollowSettings {
    pub(super) start: Start,
    pub(super) interval: Duration,
    pub(super) consumer: Option<String>,
    pub(super) on_loss: OnLoss,
    /// Set if the same job writes the table.
    pub(super) own_writer: Option<OwnWriter>,
}

/// A record: all the rows of a snapshot, or those that it added.
#[derive(Debug, Clone, Copy)]
struct Place {
    snapshot: i64,
    is_whole: bool,
}

impl Place {
    fn changes_of(snapshot: i64) -> Self {
        Self { snapshot, is_whole: false }
    }

    fn at(offset: i64) -> Self {
        Self { snapshot: offset / 2, is_whole: offset % 2 == 0 }
    }

    fn offset(self) -> i64 {
        self.snapshot * 2 + i64::from(!self.is_whole)
    }

    fn next(self) -> Self {
        Self::changes_of(self.snapshot + 1)
    }
}

/// What a reader of the table finds next.
enum Found {
    Record(Place, Box<Snapshot>),
    /// The writers have moved their watermarks, with no new snapshot.
    Watermarks(Vec<Writer>),
}

/// How far the partition has been read.
struct Reading {
    place: Place,
    /// The snapshot with which the table ends, once it is told to.
    last: Option<i64>,
    /// `None` if the table has no watermark.
    writers: Option<Writers>,
}

/// What the follower and its partition share.
#[derive(Debug)]
struct Shared {
    handle: Handle,
    name: String,
    scan: Scan,
    settings: FollowSettings,
    is_finishing: watch::Sender<bool>,
    is_caught_up: AtomicBool,
    /// What the watermark waits for, in words for a log.
    awaited: watch::Sender<Option<String>>,
    /// The consumer as it was last written, and when.
    pin: Mutex<Option<(String, Consumer, Instant)>>,
}

#[derive(Debug)]
pub(super) struct SnapshotFollower(Arc<Shared>);

impl SnapshotFollower {
    pub(super) fn new(handle: Handle, scan: Scan, settings: FollowSettings) -> Self {
        Self(Arc::new(Shared {
            name: handle.name().to_string(),
            handle,
            scan,
            settings,
            is_finishing: watch::Sender::new(false),
            is_caught_up: AtomicBool::new(false),
            awaited: watch::Sender::new(None),
            pin: Mutex::default(),
        }))
    }
}

#[async_trait]
impl SplitEnumerator for SnapshotFollower {
    fn splits(
        &self,
        positions: Option<Vec<SplitPosition>>,
    ) -> BoxStream<'static, DataFusionResult<Vec<Arc<dyn Split>>>> {
        let (shared, position) = (self.0.clone(), positions.into_iter().flatten().next());
        let open = async move {
            if position.as_ref().is_some_and(|position| position.is_finished) {
                return Ok(Vec::new());
            }
            let opened = Snapshots::open(shared.clone(), position).await;
            Ok(vec![Arc::new(opened.map_err(|error| shared.failed(error))?) as _])
        };
        stream::once(open).boxed()
    }

    fn finish(&self) {
        self.0.is_finishing.send_replace(true);
    }

    async fn acknowledge(&self, positions: Vec<SplitPosition>) {
        for position in positions {
            if let Err(error) = self.0.pin_at(&position).await {
                tracing::warn!(
                    "snapshots of `{}` may expire before they are read: {error}",
                    self.0.name
                );
            }
        }
    }
}

impl Shared {
    async fn pin_at(&self, position: &SplitPosition) -> Result<()> {
        let own = || own_consumer(position.note.split(' ').next_back().unwrap_or_default());
        let id = self.settings.consumer.clone().unwrap_or_else(own);
        let mut pin = self.pin.lock().await;
        if position.is_finished && self.settings.consumer.is_none() {
            *pin = None;
            return self.handle.remove_consumer(&id).await;
        }
        let Place { snapshot, is_whole } = Place::at(position.offset);
        let consumer =
            Consumer { next_snapshot: snapshot, reads_whole: is_whole, ..Consumer::default() };
        if pin.as_ref().is_none_or(|(_, known, _)| *known != consumer) {
            self.handle.put_consumer(&id, &consumer).await?;
            *pin = Some((id, consumer, Instant::now()));
        }
        Ok(())
    }

    async fn renew_pin(&self) -> Result<()> {
        if let Some((id, consumer, written)) = &mut *self.pin.lock().await
            && written.elapsed() >= CONSUMER_RENEWAL
        {
            self.handle.put_consumer(id, consumer).await?;
            *written = Instant::now();
        }
        Ok(())
    }

    async fn first_place(&self) -> Result<Place> {
        let handle = &self.handle;
        if let Some(id) = &self.settings.consumer
            && let Some(consumer) = handle.consumer(id).await?
        {
            return Ok(Place { snapshot: consumer.next_snapshot, is_whole: consumer.reads_whole });
        }
        let latest = handle.latest_id().await?;
        Ok(match self.settings.start {
            Start::Whole(id) => Place {
                snapshot: id.unwrap_or(latest.max(1)),
                is_whole: id.is_some() || latest > 0,
            },
            Start::Changes(id) => Place::changes_of(id.unwrap_or(latest + 1)),
            Start::Since { time_ms } => {
                let first =
                    handle.table.snapshot_manager().later_or_equal_time_millis(time_ms).await?;
                Place::changes_of(first.map_or(latest + 1, |snapshot| snapshot.id()))
            }
        })
    }

    async fn next_piece(self: &Arc<Self>, reading: &mut Reading) -> Result<Option<Piece>> {
        let (place, snapshot) = match self.find_next(reading).await? {
            None => return Ok(None),
            Some(Found::Record(place, snapshot)) => (place, *snapshot),
            Some(Found::Watermarks(writers)) => {
                let place = reading.place;
                return Ok(Some(self.clone().piece([place, place], Vec::new(), writers)));
            }
        };
        let mut after = Vec::new();
        if let Some(writers) = &mut reading.writers {
            after = writers.after_record(&self.handle, &snapshot, place.is_whole).await?;
            self.awaited.send_replace(writers.awaited());
        }
        reading.place = place.next();
        let files = self.files_of(place, snapshot).await?;
        Ok(Some(self.clone().piece([place, place.next()], files, after)))
    }

    /// Waits for the next record that has not expired, or for news of the writers.
    async fn find_next(&self, reading: &mut Reading) -> Result<Option<Found>> {
        let Reading { place, last, writers } = reading;
        let mut is_finishing = self.is_finishing.subscribe();
        loop {
            if *is_finishing.borrow_and_update()
                && last.is_none()
                && self.settings.own_writer.as_ref().is_none_or(OwnWriter::has_ended)
            {
                *last = Some(self.handle.latest_id().await?);
            }
            if last.is_some_and(|last| place.snapshot > last) {
                return Ok(None);
            }
            let latest = self.handle.latest_id().await?;
            if let Some(snapshot) = self.handle.lasting_snapshot(place.snapshot).await? {
                self.is_caught_up.store(false, Ordering::Release);
                return Ok(Some(Found::Record(*place, snapshot.into())));
            }
            self.handle.refreshed().await?;
            if place.snapshot <= latest {
                let earliest = self.handle.earliest_id().await?.max(place.snapshot + 1);
                let loss = format!("snapshot {} has expired before it was read", place.snapshot);
                self.settings.on_loss.meet(loss, format!("go on with snapshot {earliest}"))?;
                *place = Place::changes_of(earliest);
                continue;
            }
            if let Some(writers) = writers {
                let news = writers.news(&self.handle, place.snapshot - 1).await?;
                self.awaited.send_replace(writers.awaited());
                if let Some(news) = news {
                    return Ok(Some(Found::Watermarks(news)));
                }
            }
            self.is_caught_up.store(true, Ordering::Release);
            self.renew_pin().await?;
            let _ = tokio::time::timeout(self.settings.interval, is_finishing.changed()).await;
        }
    }

    async fn files_of(&self, place: Place, snapshot: Snapshot) -> Result<Vec<Arc<Entry>>> {
        if place.is_whole {
            let mut files: Vec<_> =
                Ledger::at(&self.handle, snapshot).await?.files().cloned().collect();
            files
                .sort_by_cached_key(|entry| (entry.bucket.clone(), entry.file.min_sequence_number));
            return Ok(files);
        }
        if *snapshot.commit_kind() == CommitKind::OVERWRITE {
            let (id, name) = (snapshot.id(), &self.name);
            tracing::warn!("snapshot {id} of `{name}` overwrites rows, so the job passes over it");
        }
        if *snapshot.commit_kind() != CommitKind::APPEND {
            return Ok(Vec::new());
        }
        let mut files = self.handle.entries_of(snapshot.delta_manifest_list()).await?;
        files.retain(|entry| entry.is_added());
        Ok(files)
    }

    /// The batches of the record at `place`, which `next` follows. Each is held back until another
    /// tells whether it is the last. `writers` are those after the record.
    fn piece(
        self: Arc<Self>,
        [place, next]: [Place; 2],
        files: Vec<Arc<Entry>>,
        writers: Vec<Writer>,
    ) -> Piece {
        let shared = self.clone();
        let read = move |entry: Arc<Entry>| {
            let shared = shared.clone();
            async move {
                let columns: Vec<_> =
                    shared.scan.schema.fields().iter().map(|it| it.name().clone()).collect();
                shared.handle.read_file(&entry.bucket, &entry.file, Some(&columns)).await
            }
        };
        let batches = stream::iter(files).then(read).try_flatten();
        let batches = batches.try_filter(|rows| std::future::ready(rows.num_rows() > 0));
        let batches = Box::pin(batches.boxed().peekable());
        let decode = move |state: Option<(Batches, Arc<Self>, Vec<Writer>)>| async move {
            let Some((mut batches, shared, writers)) = state else { return Result::<_>::Ok(None) };
            let rows = batches.try_next().await.map_err(|error| shared.failed(error))?;
            let is_last = rows.is_none() || batches.as_mut().peek().await.is_none();
            let mut decoded = DecodedBatch::from(match rows {
                Some(rows) => types::convert(&rows, &shared.scan.schema)?,
                None => RecordBatch::new_empty(shared.scan.schema.clone()),
            });
            let mut offsets = vec![place.offset(); decoded.rows.num_rows()];
            offsets.push(if is_last { next } else { place }.offset());
            (decoded.offsets, decoded.is_unordered) = (Some(offsets.into()), true);
            if !is_last {
                return Ok(Some((decoded, Some((batches, shared, writers)))));
            }
            decoded.writers = writers;
            Ok(Some((decoded, None)))
        };
        stream::try_unfold(Some((batches, self, writers)), decode).err_into().boxed()
    }

    fn failed(&self, error: Error) -> Error {
        error.context(format!("cannot follow `{}`", self.name))
    }
}

#[derive(Debug)]
struct Snapshots {
    shared: Arc<Shared>,
    start: Place,
    /// When the table was created, and what names the job's consumer.
    note: String,
}

impl Snapshots {
    async fn open(shared: Arc<Shared>, position: Option<SplitPosition>) -> Result<Self> {
        let created = format!("{} ", shared.handle.created_ms().await?);
        let Some(SplitPosition { offset, note, .. }) = position else {
            let (start, note) =
                (shared.first_place().await?, format!("{created}{}", Uuid::new_v4()));
            return Ok(Self { shared, start, note });
        };
        if !note.starts_with(&created) {
            let message = "it is not the table that the job's last checkpoint knows";
            return Err(Error::data(message).with_start_over());
        }
        Ok(Self { shared, start: Place::at(offset), note })
    }
}

#[async_trait]
impl Split for Snapshots {
    fn name(&self) -> &str {
        &self.shared.name
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn read(&self) -> BoxStream<'static, DataFusionResult<Piece>> {
        let next = |(shared, mut reading): (Arc<Shared>, Reading)| async move {
            let piece = shared.next_piece(&mut reading).await.map_err(|it| shared.failed(it))?;
            Result::<_>::Ok(piece.map(|piece| (piece, (shared, reading))))
        };
        let writers = Writers::new(&self.shared.scan);
        let reading = Reading { place: self.start, last: None, writers };
        stream::try_unfold((self.shared.clone(), reading), next).err_into().boxed()
    }

    fn start_offset(&self) -> i64 {
        self.start.offset()
    }

    fn note(&self, _: i64) -> String {
        self.note.clone()
    }

    fn is_caught_up(&self) -> bool {
        self.shared.is_caught_up.load(Ordering::Acquire)
    }

    fn awaited_writer(&self) -> Option<String> {
        self.shared.awaited.borrow().clone()
    }

    async fn locate(&self, offset: u64) -> String {
        format!("`{}`, snapshot {}", self.shared.name, Place::at(offset as i64).snapshot)
    }
}
