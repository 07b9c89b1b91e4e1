//! A Kafka partition, as a job sees it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use datafusion::error::Result as DataFusionResult;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use windrow_udtf::{Piece, Split};

use super::connection::PartitionId;
use super::consumer::Bounds;
use super::fetch::{Fetcher, Reading, Trail, Witness};
use crate::error::Result;

/// What a checkpoint keeps beside a partition's offset, as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) witness: Option<Witness>,
    /// Where a bounded scan ends.
    pub(super) end: Option<i64>,
    /// The id of the partition's cluster. The first release kept none.
    pub(super) cluster: Option<String>,
    /// The topics that the table of a bounded scan names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) topics: Option<String>,
}

pub(super) struct KafkaPartition {
    reading: Reading,
    id: PartitionId,
    name: String,
    start: i64,
    /// Its note at `start`.
    note: Note,
    /// The offsets that it had when it was found.
    bounds: Bounds,
    trail: Arc<Trail>,
    /// Each piece that is still being decoded holds a copy.
    pieces: Arc<()>,
}

impl KafkaPartition {
    pub(super) fn new(
        reading: Reading,
        id: PartitionId,
        start: i64,
        note: Note,
        bounds: Bounds,
    ) -> Self {
        let trail = Arc::new(Trail::default());
        trail.witnesses.lock().extend(note.witness);
        let (name, pieces) = (id.to_string(), Arc::new(()));
        Self { reading, id, name, start, note, bounds, trail, pieces }
    }
}

#[async_trait]
impl Split for KafkaPartition {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_bounded(&self) -> bool {
        self.note.end.is_some()
    }

    fn read(&self) -> BoxStream<'static, DataFusionResult<Piece>> {
        let Reading { decoder, discovery, .. } = self.reading.clone();
        let (id, trail, bounds) = (self.id.clone(), Arc::clone(&self.trail), self.bounds);
        let range = (self.start, self.note.end);
        let fetcher = Fetcher::new(self.reading.clone(), id.clone(), trail, range, bounds.end);
        let pieces = Arc::downgrade(&self.pieces);
        let next = move |mut fetcher: Fetcher| {
            let (decoder, id, pieces) = (Arc::clone(&decoder), id.clone(), pieces.clone());
            let discovery = Arc::clone(&discovery);
            async move {
                let Some((messages, next)) = fetcher.next_batch().await? else {
                    return Result::<_>::Ok(None);
                };
                let written_by = fetcher.written_by();
                let decoded = stream::once(async move {
                    let decoded = decoder.decode(&id, messages, next).await?;
                    discovery.catch_up(written_by).await;
                    Ok(decoded)
                });
                let under_way = pieces.upgrade();
                let piece: Piece = decoded.inspect(move |_| drop(under_way.clone())).boxed();
                Ok(Some((piece, fetcher)))
            }
        };
        let open = async move {
            let mut fetcher = fetcher?;
            fetcher.seek(Some(bounds)).await?;
            Result::<_>::Ok(stream::try_unfold(fetcher, next))
        };
        stream::once(open).try_flatten().err_into().boxed()
    }

    fn start_offset(&self) -> i64 {
        self.start
    }

    fn note(&self, offset: i64) -> String {
        let witness = self.trail.witnesses.lock().iter().rfind(|it| it.0 < offset).copied();
        serde_json::to_string(&Note { witness, ..self.note.clone() }).unwrap_or_default()
    }

    fn is_caught_up(&self) -> bool {
        self.trail.is_at_end.load(Ordering::SeqCst) && Arc::strong_count(&self.pieces) == 1
    }

    async fn locate(&self, offset: u64) -> String {
        format!("{}, offset {offset}", self.name)
    }
}

impl fmt::Debug for KafkaPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KafkaPartition").field(&self.name).finish()
    }
}
