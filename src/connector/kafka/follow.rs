//! Finding a table's partitions, at the start and as they are added, and where each is read from.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result as DataFusionResult;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use windrow_udtf::{Split, SplitEnumerator, SplitPosition};

use super::cluster::Listing;
use super::connection::PartitionId;
use super::consumer::{Bounds, Consumer};
use super::decode::Decoder;
use super::discovery::{Discovery, Interval};
use super::fetch::{Ends, Reading};
use super::partition::{KafkaPartition, Note};
use super::settings::KafkaSettings;
use crate::error::{Error, Result};

/// How often to ask whether a transaction is open in a partition. No fetch tells that.
const ENDS_INTERVAL: Duration = Duration::from_millis(500);

type Partitions = Vec<Arc<dyn Split>>;

/// The partitions that were given out, by name.
type Known = Arc<Mutex<BTreeMap<String, PartitionId>>>;

pub(super) struct KafkaSplitEnumerator {
    settings: Arc<KafkaSettings>,
    decoder: Arc<Decoder>,
    is_finishing: watch::Sender<bool>,
    /// Made when the job starts, so that planning opens no connection.
    search: OnceLock<Result<Arc<Search>>>,
}

impl KafkaSplitEnumerator {
    pub(super) fn new(settings: Arc<KafkaSettings>, decoder: Decoder) -> Self {
        let is_finishing = watch::Sender::new(false);
        Self { settings, decoder: Arc::new(decoder), is_finishing, search: OnceLock::new() }
    }

    fn connect(&self) -> Result<Arc<Search>> {
        let settings = &self.settings;
        let (consumer, known) = (Consumer::connect(Arc::clone(settings))?, Known::default());
        let (news, ends) = watch::channel(Ends::new());
        let _watching = SpawnedTask::spawn(watch_ends(consumer.clone(), Arc::clone(&known), news));
        let is_bounded = settings.range.end.is_some();
        let interval = if is_bounded { Interval::Never } else { settings.discovery };
        let reading = Reading {
            consumer,
            decoder: Arc::clone(&self.decoder),
            discovery: Arc::new(Discovery::new(interval)),
            ends,
            is_finishing: self.is_finishing.subscribe(),
        };
        Ok(Arc::new(Search { reading, known, _watching }))
    }
}

#[async_trait]
impl SplitEnumerator for KafkaSplitEnumerator {
    fn splits(
        &self,
        positions: Option<Vec<SplitPosition>>,
    ) -> BoxStream<'static, DataFusionResult<Partitions>> {
        let search = match self.search.get_or_init(|| self.connect()) {
            Ok(search) => Arc::clone(search),
            Err(error) => return stream::iter([Err(error.clone().into())]).boxed(),
        };
        // The job asks for more only when it has taken the last partitions in.
        let later = stream::try_unfold((Arc::clone(&search), None), |(search, last)| async move {
            let discovery = &search.reading.discovery;
            last.into_iter().for_each(|began| discovery.finish_look(began));
            if discovery.is_over() {
                return Ok(None);
            }
            // On a task of its own, it goes on looking while the job is in a step.
            let found = SpawnedTask::spawn(Arc::clone(&search).discover()).await;
            let (partitions, began) = found.map_err(Error::internal)??;
            Ok(Some((partitions, (search, Some(began)))))
        });
        let first = async move {
            match positions {
                Some(positions) => search.resume(positions).await,
                None => search.begin().await,
            }
        };
        stream::once(first).chain(later).err_into().boxed()
    }

    fn finish(&self) {
        self.is_finishing.send_replace(true);
    }

    async fn acknowledge(&self, positions: Vec<SplitPosition>) {
        let Some(Ok(search)) = self.search.get() else { return };
        let offset =
            |it: &SplitPosition| Some((search.known.lock().get(&it.name)?.clone(), it.offset));
        let offsets: Vec<_> = positions.iter().filter_map(offset).collect();
        if !offsets.is_empty() {
            search.reading.consumer.commit(offsets).await;
        }
    }
}

impl std::fmt::Debug for KafkaSplitEnumerator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("TopicFollower").field(&self.settings).finish()
    }
}

/// Keeps telling the fetchers where their partitions end. It stops at an error that will not pass,
/// which they meet themselves.
async fn watch_ends(consumer: Consumer, known: Known, news: watch::Sender<Ends>) {
    while consumer.settings().reads_committed() {
        tokio::time::sleep(ENDS_INTERVAL).await;
        let ids: Vec<_> = known.lock().values().cloned().collect();
        let Ok(ends) = consumer.ends(&ids).await else { return };
        let ends: Ends = ids.into_iter().zip(ends).collect();
        if *news.borrow() != ends {
            news.send_replace(ends);
        }
    }
}

struct Search {
    reading: Reading,
    known: Known,
    _watching: SpawnedTask<()>,
}

impl Search {
    async fn begin(&self) -> Result<Partitions> {
        let (consumer, settings) = (&self.reading.consumer, self.reading.consumer.settings());
        let Listing { ids, cluster_id, .. } = consumer.cluster.list().await?;
        consumer.cluster.check_topics(&ids).await?;
        if ids.is_empty() {
            tracing::warn!("no topic matches '{}' so far", settings.topics);
        }
        let bounds = consumer.bounds(&ids).await?;
        let starts = settings.range.start.resolve(consumer, &ids, &bounds).await?;
        let ends = match &settings.range.end {
            Some(end) => end.resolve(consumer, &ids, &bounds).await?,
            None => Vec::new(),
        };
        let mut partitions = Vec::new();
        for (at, id) in ids.into_iter().enumerate() {
            let (start, low, high) = (starts[at], bounds[at].low, bounds[at].end.high);
            if !(low..=high).contains(&start) {
                let message =
                    format!("{id} cannot be read from offset {start}: it has {low} to {high}");
                return Err(Error::script(message).with_help("choose another 'scan.startup.mode'"));
            }
            let note = Note { end: ends.get(at).copied(), ..self.note(&cluster_id) };
            partitions.push(self.partition(id, start, note, bounds[at]));
        }
        Ok(partitions)
    }

    async fn resume(&self, positions: Vec<SplitPosition>) -> Result<Partitions> {
        let (consumer, settings) = (&self.reading.consumer, self.reading.consumer.settings());
        let with_note = |position: SplitPosition| {
            let note: Note = serde_json::from_str(&position.note).map_err(Error::data)?;
            Ok((position.name.clone(), (position, note)))
        };
        let mut positions =
            positions.into_iter().map(with_note).collect::<Result<BTreeMap<_, _>>>()?;
        let Listing { ids, cluster_id, .. } = consumer.cluster.list().await?;
        let now = self.note(&cluster_id);
        // A finished partition may be left over from before a change that the user has accepted.
        if let Some((_, before)) = positions.values().min_by_key(|(it, _)| it.is_finished) {
            self.check_same_input(before, &now)?;
        }
        let bounds = consumer.bounds(&ids).await?;
        let mut partitions = Vec::new();
        for (id, bounds) in ids.into_iter().zip(bounds) {
            match positions.remove(&id.to_string()) {
                Some((SplitPosition { is_finished: true, .. }, _)) => {
                    drop(self.known.lock().insert(id.to_string(), id))
                }
                Some((SplitPosition { offset, .. }, Note { witness, end, .. })) => {
                    let note = Note { witness, end, ..now.clone() };
                    partitions.push(self.partition(id, offset, note, bounds));
                }
                None if settings.range.end.is_none() => {
                    partitions.push(self.newcomer(id, &cluster_id, bounds))
                }
                None => {}
            }
        }
        for (SplitPosition { name, .. }, _) in positions.values().filter(|(it, _)| !it.is_finished)
        {
            let loss =
                format!("the job was reading {name}, which is gone or no longer in the table");
            settings.on_loss.meet(loss, "go on without it")?;
        }
        Ok(partitions)
    }

    /// An offset means nothing in another cluster, and a scan that ends has chosen its partitions.
    fn check_same_input(&self, before: &Note, now: &Note) -> Result<()> {
        let settings = self.reading.consumer.settings();
        if let Some((before, now)) = before.cluster.as_ref().zip(now.cluster.as_ref())
            && before != now
        {
            let kafka = settings.kafka();
            let loss = format!("the job was reading the cluster {before}, but {kafka} is {now}");
            settings.on_loss.meet(loss, "go on from the same offsets where the messages agree")?;
        }
        if let Some((before, now)) = before.topics.as_ref().zip(now.topics.as_ref())
            && before != now
        {
            let loss = format!("the job was reading '{before}' to an end, and now names '{now}'");
            settings.on_loss.meet(loss, "read only the partitions that it began with")?;
        }
        Ok(())
    }

    /// Looks until there are new partitions, and tells when that look began. It tells `None` for the
    /// last look, after which the job drains.
    async fn discover(self: Arc<Self>) -> Result<(Partitions, Option<Instant>)> {
        let Reading { consumer, discovery, is_finishing, .. } = &self.reading;
        let (mut is_finishing, mut size) = (is_finishing.clone(), 0);
        loop {
            let began = tokio::select! {
                biased;
                _ = is_finishing.wait_for(|it| *it) => None,
                () = discovery.due(size) => Some(Instant::now()),
            };
            let mut listing = consumer.cluster.list().await?;
            listing.ids.retain(|id| !self.known.lock().contains_key(&id.to_string()));
            if listing.ids.is_empty() && began.is_some() {
                discovery.finish_look(began);
                size = listing.size;
                continue;
            }
            let bounds = consumer.bounds(&listing.ids).await?;
            let newcomer = |(id, bounds)| self.newcomer(id, &listing.cluster_id, bounds);
            return Ok((listing.ids.into_iter().zip(bounds).map(newcomer).collect(), began));
        }
    }

    /// The note of a partition of which nothing is read yet.
    fn note(&self, cluster_id: &Option<String>) -> Note {
        let settings = self.reading.consumer.settings();
        let topics = settings.range.end.is_some().then(|| settings.topics.identity());
        Note { witness: None, end: None, cluster: cluster_id.clone(), topics }
    }

    fn newcomer(
        &self,
        id: PartitionId,
        cluster_id: &Option<String>,
        bounds: Bounds,
    ) -> Arc<dyn Split> {
        tracing::info!("found {id}, and will read it from its earliest offset");
        self.partition(id, bounds.low, self.note(cluster_id), bounds)
    }

    fn partition(&self, id: PartitionId, start: i64, note: Note, bounds: Bounds) -> Arc<dyn Split> {
        self.known.lock().insert(id.to_string(), id.clone());
        Arc::new(KafkaPartition::new(self.reading.clone(), id, start, note, bounds))
    }
}
