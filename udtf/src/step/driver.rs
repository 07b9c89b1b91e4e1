//! One table's side of the step loop: it hands each chunk to all the plans that read the table.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{Result, exec_datafusion_err};

use super::chunk::StepInput;
use super::pipeline::Pipeline;
use super::source_reader::{ReadOrder, SourceReader};
use crate::source::{SourceRecovery, SplitEnumerator, SplitPosition};
use crate::state::{CheckpointKind, StateDelta};
use crate::time::{Interval, Timestamp, Watermark};

/// How long a split holds windows back before the log says so. Each report doubles it.
const FIRST_REPORT_MS: i64 = 10_000;
const MAX_REPORT_GAP_MS: i64 = 600_000;

/// How often a job that waits looks for a stall.
const WATCH: Duration = Duration::from_secs(1);

pub(crate) type Acknowledgement = (Arc<dyn SplitEnumerator>, Vec<SplitPosition>);

pub(crate) struct SourceDriver {
    reader: SourceReader,
    step_inputs: Vec<Arc<StepInput>>,
    /// The plans that read this table, with their numbers.
    plans_reading: Vec<(usize, Arc<Pipeline>)>,
    /// The silence that was last reported, by its beginning, and how long it had lasted.
    reported: (i64, i64),
    /// A watermark that waits for a writer, and since when it has, by the monotonic clock.
    held: Option<(Watermark, i64)>,
    /// Whether it has given a chunk in this run.
    has_begun: bool,
}

impl SourceDriver {
    /// Takes the [`SourcePlan`](super::source_reader::SourcePlan) of `table`, and makes one reader
    /// for all the `plans` that share it.
    pub(crate) fn new(
        table: &StepInput,
        plans: &[(usize, Arc<Pipeline>)],
        (is_aligned, has_companions): (bool, bool),
    ) -> Result<Self> {
        let inputs_of = |plan: &Pipeline| {
            plan.tables().into_iter().filter(|other| other.shares_reader(table)).collect::<Vec<_>>()
        };
        let mut readers = plans.to_vec();
        readers.retain(|(_, plan)| !inputs_of(plan).is_empty());
        let step_inputs = readers.iter().flat_map(|(_, plan)| inputs_of(plan)).collect();
        let plan = table.source_plan.lock().take();
        let mut plan =
            plan.ok_or_else(|| exec_datafusion_err!("a streaming plan runs only once"))?;
        plan.is_aligned = is_aligned || (has_companions && plan.read_order == ReadOrder::Ready);
        Ok(Self {
            reader: SourceReader::new(plan),
            step_inputs,
            plans_reading: readers,
            reported: (i64::MIN, 0),
            held: None,
            has_begun: false,
        })
    }

    pub(crate) fn readers(&self) -> impl Iterator<Item = usize> {
        self.plans_reading.iter().map(|(number, _)| *number)
    }

    pub(crate) fn reads(&self, table: &StepInput) -> bool {
        self.step_inputs[0].shares_reader(table)
    }

    pub(crate) fn watermark(&self) -> Watermark {
        self.reader.watermark
    }

    /// Whether the other tables of its alignment group need not wait for it.
    pub(crate) fn is_idle(&self) -> bool {
        self.reader.is_idle
    }

    pub(crate) fn reads_as_ready(&self) -> bool {
        self.reader.reads_as_ready()
    }

    /// Whether it may not be read before another table has ended.
    pub(crate) fn awaits_its_turn(&self) -> bool {
        let waits = |it: &Arc<StepInput>| {
            it.comes_after.lock().iter().any(|other| other.get() < Watermark::END)
        };
        self.step_inputs.iter().any(waits)
    }

    pub(crate) fn is_caught_up(&self) -> bool {
        self.reader.is_caught_up()
    }

    /// Whether it is in the middle of a table that cannot be read from there again.
    pub(crate) fn must_finish(&self) -> bool {
        self.has_begun
            && !self.has_ended()
            && self.step_inputs[0].is_bounded
            && self.step_inputs[0].recovery == SourceRecovery::FromStartOrEnd
    }

    /// Raises its watermark with the next chunk.
    pub(crate) fn advance_idle_watermark(&mut self, watermark: Watermark) {
        self.reader.splits.advance_idle_watermark(watermark);
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.reader.has_ended()
    }

    /// Finds the splits, and puts them where `saved` left them.
    pub(crate) async fn start(&mut self, saved: Option<&StateDelta>) -> Result<()> {
        self.reader.start(saved).await?;
        // A step of another table needs it before this one has had a step.
        self.step_inputs
            .iter()
            .for_each(|step_input| step_input.watermark.set(self.reader.watermark));
        Ok(())
    }

    /// The positions of the splits, and the table's enumerator with the positions to acknowledge.
    pub(crate) fn save(
        &mut self,
        checkpoint_kind: CheckpointKind,
    ) -> Result<(StateDelta, Option<Acknowledgement>)> {
        let (delta, positions) = self.reader.save(checkpoint_kind)?;
        Ok((delta, self.reader.splits.enumerator.clone().map(|enumerator| (enumerator, positions))))
    }

    pub(crate) fn drain(&mut self) {
        self.reader.splits.drain();
    }

    /// Waits until [`Self::advance`] would not. It may be cancelled.
    pub(crate) async fn ready(&mut self) -> Result<()> {
        if self.reader.is_stored {
            return self.reader.ready().await;
        }
        self.reader.start(None).await?;
        self.reader.follows_clock =
            self.plans_reading.iter().any(|(_, plan)| plan.follows_clock() || plan.has_backlog());
        loop {
            if let Some(stall) = self.stall() {
                tracing::warn!("{stall}");
            }
            if let Ok(ready) = tokio::time::timeout(WATCH, self.reader.ready()).await {
                return ready;
            }
        }
    }

    /// Puts the next chunk where the plans take it from. The table must be [ready](Self::ready).
    pub(crate) async fn advance(&mut self) -> Result<()> {
        let chunk = self.reader.next_chunk().await?;
        tokio::task::consume_budget().await;
        self.step_inputs.iter().try_for_each(|step_input| step_input.put(&chunk))?;
        if self.has_ended() {
            let latest = self.reader.splits.latest_time();
            self.step_inputs.iter().for_each(|step_input| step_input.latest_time.set(latest));
        }
        self.plans_reading.iter().for_each(|(_, plan)| plan.tick(chunk.time, chunk.is_last_ready));
        self.has_begun = true;
        Ok(())
    }

    /// A warning that names the split which holds the watermark back, if it is time to log one.
    fn stall(&mut self) -> Option<String> {
        let (laggard, now_ms) = (self.reader.laggard()?, self.reader.clock.monotonic_ms());
        let writer = laggard.split.awaited_writer();
        self.held.take_if(|(watermark, _)| *watermark != laggard.watermark);
        // Other writers may add rows all the while that one holds the watermark back.
        let since_ms = match writer {
            Some(_) => self.held.get_or_insert((laggard.watermark, now_ms)).1,
            None if laggard.has_rows() => return None,
            None => laggard.silent_since_ms,
        };
        let silent_ms = now_ms - since_ms;
        let before_ms = if self.reported.0 == since_ms { self.reported.1 } else { 0 };
        if silent_ms < before_ms + before_ms.clamp(FIRST_REPORT_MS, MAX_REPORT_GAP_MS) {
            return None;
        }
        let cursors = &self.reader.splits.cursors;
        let unread_ms = cursors.iter().filter_map(|cursor| cursor.next_time_ms()).min();
        // With one table, the first operator holds all that waits for it.
        let depth = if self.reader.is_aligned { usize::MAX } else { 1 };
        let first = self
            .plans_reading
            .iter()
            .flat_map(|(_, plan)| plan.operators().into_iter().take(depth));
        let waiter = first.filter_map(|operator| operator.describe_wait(unread_ms)).next()?;

        let watermark = match laggard.watermark {
            Watermark::START if writer.is_some() => "has no watermark".to_owned(),
            Watermark::START => "has had no row".to_owned(),
            Watermark(time_ms) => format!("has the watermark {}", Timestamp(time_ms)),
        };
        let is_alone = cursors.iter().all(|cursor| cursor.watermark <= laggard.watermark);
        let doing = if writer.is_some() { "stood still" } else { "been silent" };
        let advice = if let Some(writer) = &writer {
            writer
        } else if !laggard.split.is_caught_up() {
            "it cannot be read just now"
        } else if is_alone && unread_ms.is_none() && !self.reader.is_aligned {
            "only a later row can move the watermark"
        } else {
            "to go on without it, SET 'table.exec.source.idle-timeout' = '1 min'"
        };
        let stall = format!(
            "{waiter} waits for {}, which {watermark} and has {doing} since {} UTC ({}); {advice}",
            laggard.split.name(),
            Timestamp(self.reader.clock.time_of_day_at(since_ms)),
            Interval(silent_ms / 1000 * 1000),
        );
        self.reported = (since_ms, silent_ms);
        Some(stall)
    }
}
