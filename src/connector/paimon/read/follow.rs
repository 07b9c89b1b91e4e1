//! Following a table, snapshot by snapshot.
//!
//! The table is one partition, and each snapshot one record of it. A snapshot's rows come file by
//! file and not in the order of their times, so the watermark moves only at its end, and no further
//! than those of the table's [writers](super::writers).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::error::Result as DataFusionResult;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use paimon::spec::Snapshot;
use tokio::sync::watch;
use uuid::Uuid;
use windrow_udtf::{Piece, Scan, Split, SplitEnumerator, SplitPosition, Writer};

use super::overwrites::PassedOverwrites;
use super::pin::{ConsumerPins, check_handover};
use super::records::{RecordReader, RecordSettings};
use super::writers::Writers;
use crate::connector::OwnWriter;
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::log::{Consumer, own_consumer};
use crate::error::{Error, Result};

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
    pub(super) records: RecordSettings,
    /// Whether a snapshot's changes may need the files that it has removed.
    pub(super) needs_previous: bool,
    /// Set if the same job writes the table.
    pub(super) own_writer: Option<OwnWriter>,
}

/// A record: all the rows of a snapshot, or what it has changed.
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
    records: RecordReader,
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
    pins: ConsumerPins,
    passed: PassedOverwrites,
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
            pins: ConsumerPins::default(),
            passed: PassedOverwrites::default(),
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
    /// A `'consumer-id'` is where a job with no checkpoint begins, also in another engine. So the
    /// snapshot before that place is kept by a second consumer.
    async fn pin_at(&self, position: &SplitPosition) -> Result<()> {
        let FollowSettings { consumer: named, needs_previous, .. } = &self.settings;
        let own = own_consumer(named.as_deref().unwrap_or(job_in(&position.note)));
        if position.is_finished && named.is_none() {
            return self.pins.remove(&self.handle, &own).await;
        }
        let Place { snapshot, is_whole } = Place::at(position.offset);
        let at = |id| Consumer { next_snapshot: id, reads_whole: is_whole, ..Consumer::default() };
        let first_needed = (snapshot - i64::from(*needs_previous && !is_whole)).max(1);
        let own = (named.is_none() || *needs_previous).then(|| (own, at(first_needed)));
        let pins = own.into_iter().chain(named.clone().map(|id| (id, at(snapshot))));
        self.pins.put(&self.handle, pins.collect()).await
    }

    async fn first_place(&self) -> Result<Place> {
        let handle = &self.handle;
        if let Some(id) = &self.settings.consumer
            && let Some(consumer) = handle.consumer(id).await?
        {
            check_handover(handle, (id, consumer.next_snapshot), self.settings.records.on_loss)
                .await?;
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

    /// The pieces of the next record.
    async fn next_pieces(self: &Arc<Self>, reading: &mut Reading) -> Result<Option<Vec<Piece>>> {
        let (places, parts, writers) = match self.find_next(reading).await? {
            None => return Ok(None),
            Some(Found::Watermarks(writers)) => ([reading.place; 2], Vec::new(), writers),
            Some(Found::Record(place, snapshot)) => {
                let mut after = Vec::new();
                if let Some(writers) = &mut reading.writers {
                    after = writers.after_record(&self.handle, &snapshot, place.is_whole).await?;
                    self.awaited.send_replace(writers.awaited());
                }
                reading.place = place.next();
                let parts = match place.is_whole {
                    true => reading.records.rows(*snapshot).await?,
                    false => reading.records.changes(*snapshot).await?,
                };
                ([place, place.next()], parts, after)
            }
        };
        let pieces = reading.records.pieces(places.map(Place::offset), parts, writers);
        let pieces = pieces.into_iter().map(|batches| {
            let shared = self.clone();
            batches.map_err(move |error| shared.failed(error)).err_into().boxed()
        });
        Ok(Some(pieces.collect()))
    }

    /// Waits for the next record that has not expired, or for news of the writers.
    async fn find_next(&self, reading: &mut Reading) -> Result<Option<Found>> {
        let Reading { place, last, writers, .. } = reading;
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
                let way_on = format!("go on with snapshot {earliest}");
                self.settings.records.on_loss.meet(loss, way_on)?;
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
            self.pins.renew(&self.handle).await?;
            let _ = tokio::time::timeout(self.settings.interval, is_finishing.changed()).await;
        }
    }

    fn failed(&self, error: Error) -> Error {
        error.context(format!("cannot follow `{}`", self.name))
    }
}

#[derive(Debug)]
struct Snapshots {
    shared: Arc<Shared>,
    start: Place,
    /// When the table was created, with a space after it. This is the first word of a note.
    created: String,
    /// What names the job's consumer. This is the last word of a note.
    job: String,
}

fn job_in(note: &str) -> &str {
    note.split(' ').next_back().unwrap_or_default()
}

impl Snapshots {
    async fn open(shared: Arc<Shared>, position: Option<SplitPosition>) -> Result<Self> {
        let created = format!("{} ", shared.handle.created_ms().await?);
        let Some(SplitPosition { offset, note, .. }) = position else {
            let (start, job) = (shared.first_place().await?, Uuid::new_v4().to_string());
            return Ok(Self { shared, start, created, job });
        };
        if !note.starts_with(&created) {
            let message = "it is not the table that the job's last checkpoint knows";
            return Err(Error::data(message).with_start_over());
        }
        shared.passed.restore(&note);
        Ok(Self { shared, start: Place::at(offset), created, job: job_in(&note).to_owned() })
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
            let pieces = shared.next_pieces(&mut reading).await.map_err(|it| shared.failed(it))?;
            let pieces = pieces.map(|pieces| stream::iter(pieces).map(Result::<_>::Ok));
            Result::<_>::Ok(pieces.map(|pieces| (pieces, (shared, reading))))
        };
        let Shared { handle, scan, settings, passed, .. } = self.shared.as_ref();
        let records = RecordReader::new(handle, scan, settings.records, passed.clone());
        let reading =
            Reading { place: self.start, last: None, writers: Writers::new(scan), records };
        stream::try_unfold((self.shared.clone(), reading), next).try_flatten().err_into().boxed()
    }

    fn start_offset(&self) -> i64 {
        self.start.offset()
    }

    fn note(&self, offset: i64) -> String {
        let passed = self.shared.passed.save(Place::at(offset).snapshot);
        format!("{}{passed}{}", self.created, self.job)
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
