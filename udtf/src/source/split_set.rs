//! A table's splits: which there are, which are idle or finished, and their joint watermark.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use arrow::array::{Array, AsArray, Int64Array, UInt64Array};
use arrow::datatypes::Int64Type;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_err};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::cursor::{SplitCursor, SplitState};
use super::enumerator::{SplitEnumerator, SplitPosition};
use super::finished::FinishedSplits;
use super::scan_context::ScanContext;
use super::split::Split;
use crate::metrics::Activity;
use crate::state::{CheckpointKind, StateDelta, named, pack_all, unpack_at};
use crate::time::Watermark;
use crate::watermark::WatermarkStrategy;

/// With more new splits than this, each is opened only when the watermark comes near it.
const OPEN_ALL_PARTITIONS: usize = 8;

/// The table of a delta that has a [`SplitState`] for each split.
const SPLITS_TABLE: &str = "partitions";

type Partitions = Vec<Arc<dyn Split>>;

pub(crate) struct SplitSet {
    context: Arc<ScanContext>,
    pub(crate) enumerator: Option<Arc<dyn SplitEnumerator>>,
    /// The enumerator's stream of new splits, until it ends.
    discovered: Option<BoxStream<'static, Result<Partitions>>>,
    pub(crate) cursors: Vec<SplitCursor>,
    /// The splits that hold the watermark, in the order in which their next rows arrive.
    pub(crate) queue: BTreeSet<(Watermark, usize)>,
    idle: BTreeSet<usize>,
    finished: FinishedSplits,
    /// How many of `cursors` have moved their state to `finished`, and are of no more use.
    retired: usize,
    /// The latest event time among the retired cursors.
    retired_latest_ms: Option<i64>,
    /// The table's watermark so far, and the highest of a split that has left the queue.
    floor: Watermark,
    highest: Watermark,
    /// Whether all the splits are like files, which are never waited for long.
    pub(crate) is_replayable: bool,
    pub(crate) must_peek: bool,
}

impl SplitSet {
    pub(crate) fn new(
        context: Arc<ScanContext>,
        enumerator: Option<Arc<dyn SplitEnumerator>>,
    ) -> Self {
        Self {
            context,
            enumerator,
            discovered: None,
            cursors: Vec::new(),
            queue: BTreeSet::new(),
            idle: BTreeSet::new(),
            finished: FinishedSplits::default(),
            retired: 0,
            retired_latest_ms: None,
            floor: Watermark::START,
            highest: Watermark::START,
            is_replayable: true,
            must_peek: false,
        }
    }

    /// Adds the splits that are `listed` and those that the enumerator has, each at its position in
    /// `saved`. It may be cancelled, and called again.
    pub(crate) async fn start(
        &mut self,
        listed: &Partitions,
        saved: Option<(Watermark, &StateDelta)>,
        now_ms: i64,
    ) -> Result<()> {
        let mut states = HashMap::new();
        for rows in saved.iter().flat_map(|(_, delta)| delta.tables.get(SPLITS_TABLE)) {
            let deferred = rows.columns().get(2).map(|it| it.as_primitive::<Int64Type>());
            for row in 0..rows.num_rows() {
                let mut state: SplitState = unpack_at(rows.column(1), row as u32)?;
                state.deferred_ms = deferred.filter(|it| it.is_valid(row)).map(|it| it.value(row));
                states.insert(state.position.name.clone(), state);
            }
        }
        let mut partitions = listed.clone();
        if let Some(enumerator) = &self.enumerator {
            let positions = states.values().map(|state| state.position.clone());
            let mut discovered = enumerator.splits(saved.map(|_| positions.collect()));
            partitions.extend(discovered.try_next().await?.unwrap_or_default());
            self.discovered = Some(discovered);
        } else {
            check_unchanged(listed, &states)?;
        }
        self.floor = saved.map_or(Watermark::START, |(watermark, _)| watermark);
        self.add(partitions, &mut states, now_ms);
        for state in states.into_values().filter(|state| state.position.is_finished) {
            self.highest = self.highest.max(state.watermark());
            self.finished.restore(state);
        }
        self.forget_removed();
        Ok(())
    }

    fn forget_removed(&mut self) {
        let removed = self.enumerator.as_ref().map(|enumerator| enumerator.removed());
        self.finished.forget(removed.unwrap_or_default(), &self.context.monitor);
    }

    /// A split starts from the table's watermark, unless its saved watermark is higher.
    fn add(
        &mut self,
        partitions: Partitions,
        states: &mut HashMap<String, SplitState>,
        now_ms: i64,
    ) {
        let floor = self.watermark();
        self.is_replayable &= partitions.iter().all(|split| split.is_replayable());
        self.must_peek |= self.is_replayable
            && self.context.columns.watermark.is_some()
            && partitions.len() > OPEN_ALL_PARTITIONS;
        let has_several = self.is_replayable || self.cursors.len() + partitions.len() > 1;
        self.context.has_several.store(has_several, Ordering::Relaxed);
        for split in partitions {
            let mut cursor = SplitCursor::new(split, &self.context, now_ms);
            cursor.is_removable = self.enumerator.is_some()
                && cursor.split.is_replayable()
                && cursor.split.is_bounded();
            states.remove(cursor.split.name()).inspect(|state| cursor.resume(state));
            cursor.watermark = cursor.watermark.max(floor);
            if cursor.is_finished {
                self.highest = self.highest.max(cursor.watermark);
            } else {
                self.queue.insert((cursor.watermark, self.cursors.len()));
            }
            self.cursors.push(cursor);
            self.publish(self.cursors.len() - 1);
            self.retire(self.cursors.len() - 1);
        }
    }

    pub(crate) fn publish(&self, index: usize) {
        let cursor = &self.cursors[index];
        let running = if self.idle.contains(&index) { Activity::Idle } else { Activity::Active };
        cursor
            .publish(if cursor.is_finished { Activity::Finished } else { running }, &self.context);
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.queue.is_empty() && self.idle.is_empty() && self.discovered.is_none()
    }

    /// The table's watermark: the lowest among the splits that are neither idle nor finished. If
    /// there are none, it is the highest among the others.
    pub(crate) fn watermark(&mut self) -> Watermark {
        let lowest = self.queue.first().map_or(self.highest, |(lowest, _)| *lowest);
        // Only the end of the input may fire everything.
        self.floor = self.floor.max(lowest).min(Watermark(Watermark::END.0 - 1));
        self.floor
    }

    /// Moves a table whose splits are all idle or finished up to `watermark`.
    pub(crate) fn advance_idle_watermark(&mut self, watermark: Watermark) {
        if self.queue.is_empty() {
            self.floor = self.floor.max(watermark);
        }
    }

    /// Takes in the splits that are new, or no longer idle.
    pub(crate) fn poll_arrivals(&mut self, now_ms: i64, cx: &mut Context<'_>) -> Result<()> {
        while let Some(discovered) = &mut self.discovered
            && let Poll::Ready(found) = discovered.poll_next_unpin(cx)
        {
            match found {
                Some(partitions) => {
                    let partitions = partitions?;
                    self.forget_removed();
                    partitions.iter().try_for_each(|it| self.finished.check_new(it.name()))?;
                    self.add(partitions, &mut HashMap::new(), now_ms);
                }
                None => self.discovered = None,
            }
        }
        let floor = self.watermark();
        for index in self.idle.clone() {
            let cursor = &mut self.cursors[index];
            cursor.watermark = cursor.watermark.max(floor);
            if cursor.poll_load(&self.context, cx)?.is_ready() || !cursor.split.is_caught_up() {
                cursor.silent_since_ms = now_ms;
                self.idle.remove(&index);
                self.queue.insert((cursor.watermark, index));
                self.publish(index);
            }
        }
        Ok(())
    }

    /// Moves a split that is in the queue to the watermark that it has loaded.
    pub(crate) fn take_watermark(&mut self, index: usize) {
        let cursor = &mut self.cursors[index];
        self.queue.remove(&(cursor.watermark, index));
        cursor.take_watermark();
        self.queue.insert((cursor.watermark, index));
    }

    /// The latest event time of a table that has ended. If this run has read no row that it trusts,
    /// the watermarks of the earlier runs tell.
    pub(crate) fn latest_time(&self) -> Watermark {
        let latest_ms = self.cursors.iter().filter_map(|cursor| cursor.latest_ms).max();
        latest_ms.max(self.retired_latest_ms).map(Watermark).unwrap_or(
            match self.context.columns.watermark {
                Some((_, WatermarkStrategy::Delay { delay_ms }))
                    if self.highest > Watermark::START =>
                {
                    self.highest.less(-delay_ms)
                }
                _ => self.highest,
            },
        )
    }

    /// Stops waiting for a split until it has rows again.
    pub(crate) fn rest(&mut self, index: usize) {
        self.leave_queue(index);
        self.idle.insert(index);
        self.publish(index);
    }

    pub(crate) fn finish(&mut self, index: usize) {
        self.leave_queue(index);
        self.cursors[index].is_finished = true;
        self.retire(index);
    }

    /// Moves the state of a removable file to `finished`, if the file has been read to its end.
    fn retire(&mut self, index: usize) {
        let cursor = &self.cursors[index];
        if cursor.is_retired() {
            let (was_saved, monitor) = (cursor.saved.is_some(), &self.context.monitor);
            self.finished.insert(cursor.state(), cursor.number, was_saved, monitor);
            self.retired += 1;
            self.retired_latest_ms = self.retired_latest_ms.max(cursor.latest_ms);
        }
    }

    /// Drops the retired cursors once they are the majority. The others keep their order but not
    /// their indexes, so this also renumbers the indexes in `active`.
    pub(crate) fn drop_retired(&mut self, active: &mut BTreeSet<usize>) {
        if 2 * self.retired <= self.cursors.len() {
            return;
        }
        let cursors = std::mem::take(&mut self.cursors).into_iter().enumerate();
        let kept: Vec<_>;
        (kept, self.cursors) = cursors.filter(|(_, cursor)| !cursor.is_retired()).unzip();
        let moved = |index: &usize| kept.partition_point(|before| before < index);
        self.queue = self.queue.iter().map(|(watermark, at)| (*watermark, moved(at))).collect();
        self.idle = self.idle.iter().map(moved).collect();
        *active = active.iter().map(moved).collect();
        self.retired = 0;
    }

    fn leave_queue(&mut self, index: usize) {
        let watermark = self.cursors[index].watermark;
        self.queue.remove(&(watermark, index));
        self.highest = self.highest.max(watermark);
    }

    /// Brings a table that would never end to an end.
    pub(crate) fn drain(&mut self) {
        match &self.enumerator {
            Some(enumerator) => enumerator.finish(),
            None => {
                self.cursors
                    .iter_mut()
                    .filter(|c| !c.split.is_bounded())
                    .for_each(SplitCursor::cut);
            }
        }
    }

    pub(crate) async fn peek_all(&mut self, at_once: usize) -> Result<()> {
        self.must_peek = false;
        let context = Arc::clone(&self.context);
        let peek = move |cursor: SplitCursor| {
            let context = Arc::clone(&context);
            async move {
                match cursor.is_untouched() {
                    true => SpawnedTask::spawn(cursor.peek(context)).await,
                    false => Ok(cursor),
                }
            }
        };
        let peeks = stream::iter(std::mem::take(&mut self.cursors)).map(peek).buffered(at_once);
        self.cursors =
            peeks.try_collect().await.map_err(|e| DataFusionError::ExecutionJoin(Box::new(e)))?;
        Ok(())
    }

    /// Adds the split states that have changed to `delta`. Gives the positions of the splits that
    /// are not replayable, for the enumerator to acknowledge.
    pub(crate) fn save(
        &mut self,
        checkpoint_kind: CheckpointKind,
        delta: &mut StateDelta,
    ) -> Result<Vec<SplitPosition>> {
        let is_whole = checkpoint_kind == CheckpointKind::Full;
        let (mut states, mut positions) = (self.finished.save(checkpoint_kind, delta), Vec::new());
        for cursor in self.cursors.iter_mut().filter(|cursor| !cursor.is_retired()) {
            let is_done = cursor.saved.as_ref().is_some_and(|state| state.position.is_finished);
            if is_whole || !is_done {
                let state = cursor.state();
                if is_whole || cursor.saved.as_ref() != Some(&state) {
                    states.push((cursor.number as u64, state.clone()));
                }
                cursor.saved = Some(state);
            }
            let live = cursor.saved.iter().filter(|_| !cursor.split.is_replayable());
            positions.extend(live.map(|state| state.position.clone()));
        }
        let (entries, states): (Vec<_>, Vec<_>) = states.into_iter().unzip();
        delta.replaced.extend(&entries);
        let deferred = Arc::new(Int64Array::from_iter(states.iter().map(|it| it.deferred_ms)));
        let columns =
            [Arc::new(UInt64Array::from(entries)) as _, pack_all(states.iter())?, deferred];
        let names = ["entry", "split", "deferred"].map(Into::into);
        delta.tables.add(SPLITS_TABLE, named(&names, columns)?);
        Ok(positions)
    }
}

/// Fails if a split has changed or gone since the checkpoint, which would lose or repeat rows.
fn check_unchanged(listed: &Partitions, states: &HashMap<String, SplitState>) -> Result<()> {
    let listed: HashMap<_, _> = listed.iter().map(|listed| (listed.name(), listed)).collect();
    let mut positions: Vec<_> = states.values().map(|state| &state.position).collect();
    positions.sort_by_key(|position| &position.name);
    for SplitPosition { name, offset, note, is_finished } in positions {
        match listed.get(name.as_str()).map(|split| split.note(*offset)) {
            Some(now) if now != *note => {
                return exec_err!(
                    "{name} has changed since it was read: it had {note}, and has {now}"
                );
            }
            None if !is_finished => {
                return exec_err!("{name} is gone, and was not read to its end");
            }
            _ => {}
        }
    }
    Ok(())
}
