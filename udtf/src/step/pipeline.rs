//! What the operators of one plan share: its tables, its clock, its memory and its list of states.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use datafusion::execution::runtime_env::RuntimeEnv;
use parking_lot::Mutex;

use super::chunk::{ChunkExec, StepInput};
use super::step_clock::StepTime;
use crate::source::SourceRecovery;
use crate::state::{Disk, MemoryBudget, StateSignature, StatefulOperator, WatermarkHold};
use crate::stream::Stream;
use crate::time::{Watermark, WatermarkCell};

/// A table or an operator, as something that has state in a checkpoint.
#[derive(Clone)]
pub(crate) struct StateNode {
    /// Its name in a physical plan, such as `ChunkExec`.
    pub(crate) kind: &'static str,
    pub(crate) signature: StateSignature,
    /// The [lineage](Stream::lineage) of its inputs.
    pub(crate) inputs: Vec<usize>,
    /// Whether a job may go on without its saved state, or with state that it no longer needs.
    pub(crate) is_optional: bool,
    pub(crate) state: NodeState,
}

#[derive(Clone)]
pub(crate) enum NodeState {
    Table(Arc<StepInput>),
    Operator(Arc<dyn StatefulOperator>),
}

/// Tables whose watermarks one operator waits for, so that the one that is furthest behind is read.
#[derive(Clone)]
pub(crate) struct AlignmentGroup<T = Arc<StepInput>> {
    pub(crate) tables: Vec<T>,
    /// Whether a table that is ahead is read too while the others have no rows. It is if the
    /// operator can give results for those rows at once.
    pub(crate) reads_ahead: bool,
}

/// The tables and stateful operators of one plan, and its clock. Planning fills it from the leaves
/// up, and from left to right.
pub(crate) struct Pipeline {
    threads: usize,
    runtime: Arc<RuntimeEnv>,
    nodes: Mutex<Vec<StateNode>>,
    tables: Mutex<Vec<Arc<StepInput>>>,
    alignment_groups: Mutex<Vec<AlignmentGroup>>,
    /// Whether the last chunk had all the rows that its table had ready.
    is_caught_up: AtomicBool,
    /// The processing time of the current step. `clock` has it as a watermark, which the last step
    /// sets to [`Watermark::END`].
    now_ms: AtomicI64,
    clock: WatermarkCell,
    timer_ms: AtomicI64,
    follows_clock: AtomicBool,
    /// The watermarks of the rows that operators in processing time take.
    beneath_clock: Mutex<Vec<WatermarkCell>>,
}

impl Pipeline {
    pub(crate) fn new(threads: usize, runtime: &Arc<RuntimeEnv>) -> Arc<Self> {
        Arc::new(Self {
            threads,
            runtime: Arc::clone(runtime),
            nodes: Mutex::default(),
            tables: Mutex::default(),
            alignment_groups: Mutex::default(),
            is_caught_up: AtomicBool::new(false),
            now_ms: AtomicI64::new(i64::MIN),
            clock: WatermarkCell::new(Watermark::START),
            timer_ms: AtomicI64::new(i64::MIN),
            follows_clock: AtomicBool::new(false),
            beneath_clock: Mutex::default(),
        })
    }

    pub(crate) fn add_table(&self, leaf: ChunkExec) -> Stream {
        let (table, layout) = (Arc::clone(&leaf.input), leaf.layout);
        self.tables.lock().push(Arc::clone(&table));
        let (watermark, signature) = (table.watermark.clone(), StateSignature::default());
        let state = NodeState::Table(table);
        let node = StateNode {
            kind: "ChunkExec",
            signature,
            inputs: Vec::new(),
            is_optional: false,
            state,
        };
        Stream { plan: Arc::new(leaf), layout, watermark, lineage: vec![self.add_node(node)] }
    }

    pub(crate) fn tables(&self) -> Vec<Arc<StepInput>> {
        self.tables.lock().clone()
    }

    /// Makes an [`AlignmentGroup`] of the tables from the position `first` on.
    pub(crate) fn align_tables(&self, first: usize, reads_ahead: bool) {
        let tables = self.tables().into_iter().skip(first).filter(|table| table.is_timed).collect();
        self.alignment_groups.lock().push(AlignmentGroup { tables, reads_ahead });
    }

    /// Has the tables at the positions `first` read to their ends before any of those at `then`.
    pub(crate) fn read_in_turn(&self, first: Range<usize>, then: Range<usize>) {
        let tables = self.tables();
        for later in &tables[then] {
            later
                .comes_after
                .lock()
                .extend(tables[first.clone()].iter().map(|it| it.watermark.clone()));
        }
    }

    pub(crate) fn alignment_groups(&self) -> Vec<AlignmentGroup> {
        self.alignment_groups.lock().clone()
    }

    /// Adds a node, and gives its position.
    pub(crate) fn add_node(&self, node: StateNode) -> usize {
        let mut nodes = self.nodes.lock();
        nodes.push(node);
        nodes.len() - 1
    }

    pub(crate) fn nodes(&self) -> Vec<StateNode> {
        self.nodes.lock().clone()
    }

    pub(crate) fn operators(&self) -> Vec<Arc<dyn StatefulOperator>> {
        let operator = |node: &StateNode| match &node.state {
            NodeState::Operator(operator) => Some(Arc::clone(operator)),
            NodeState::Table(_) => None,
        };
        self.nodes.lock().iter().filter_map(operator).collect()
    }

    /// A watermark before the earliest item of this `kind` that any of the operators holds.
    pub(crate) fn hold_watermark(&self, kind: WatermarkHold) -> Watermark {
        self.operators()
            .iter()
            .map(|operator| operator.hold_watermark(kind))
            .min()
            .unwrap_or(Watermark::END)
    }

    pub(crate) fn add_watermark_beneath_clock(&self, watermark: WatermarkCell) {
        self.beneath_clock.lock().push(watermark);
    }

    pub(crate) fn watermark_beneath_clock(&self) -> Watermark {
        self.beneath_clock.lock().iter().map(WatermarkCell::get).min().unwrap_or(Watermark::START)
    }

    /// The latest event time of its tables, once they have ended.
    pub(crate) fn latest_time(&self) -> Watermark {
        self.tables.lock().iter().map(|it| it.latest_time.get()).max().unwrap_or(Watermark::START)
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    pub(crate) fn budget(&self, operator: &str) -> MemoryBudget {
        MemoryBudget::new(operator, &self.runtime.memory_pool)
    }

    pub(crate) fn disk(&self) -> Disk {
        Disk::new(&self.runtime.disk_manager)
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.operators().iter().any(|operator| operator.has_backlog())
    }

    /// Whether the current step has all the rows that its table had ready.
    pub(crate) fn is_caught_up(&self) -> bool {
        self.is_caught_up.load(Ordering::Acquire)
    }

    pub(crate) fn is_bounded(&self) -> bool {
        self.tables.lock().iter().all(|table| table.is_bounded)
    }

    /// Whether its state can be saved between steps.
    ///
    /// A table that cannot be read from the middle is read whole between two checkpoints. That
    /// only pays if the plan goes on after it, or shares a table with one of the `others`.
    pub(crate) fn can_be_saved<'a>(&self, others: impl Iterator<Item = &'a Arc<Self>>) -> bool {
        let tables = self.tables();
        let is_shared = |other: Arc<StepInput>| tables.iter().any(|it| it.shares_reader(&other));
        let must_step = !self.is_bounded() || others.flat_map(|it| it.tables()).any(is_shared);
        tables.iter().all(|table| match table.recovery {
            SourceRecovery::FromPosition => true,
            SourceRecovery::FromStartOrEnd => table.is_bounded && must_step,
            SourceRecovery::Impossible => false,
        })
    }

    /// The processing time of every row of the current step. It never goes back.
    pub(crate) fn now_ms(&self) -> i64 {
        self.now_ms.load(Ordering::Acquire)
    }

    /// The time of the current step for timers and TTL, which setting the clock does not change.
    pub(crate) fn timer_ms(&self) -> i64 {
        self.timer_ms.load(Ordering::Acquire)
    }

    /// [`Self::now_ms`] as a watermark. Once this is called, steps also run while no row comes.
    pub(crate) fn follow_clock(&self) -> WatermarkCell {
        self.follows_clock.store(true, Ordering::Release);
        self.clock.clone()
    }

    pub(crate) fn follows_clock(&self) -> bool {
        self.follows_clock.load(Ordering::Acquire)
    }

    /// Sets the time of a step whose chunk has been put.
    pub(crate) fn tick(&self, StepTime { processing_ms, timer_ms }: StepTime, is_caught_up: bool) {
        self.is_caught_up.store(is_caught_up, Ordering::Release);
        let now_ms = self.now_ms.fetch_max(processing_ms, Ordering::AcqRel).max(processing_ms);
        self.timer_ms.fetch_max(timer_ms, Ordering::AcqRel);
        let is_last = self.tables.lock().iter().all(|it| it.watermark.get() == Watermark::END);
        self.clock.set(if is_last { Watermark::END } else { Watermark(now_ms) });
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("tables", &self.tables()).finish_non_exhaustive()
    }
}
