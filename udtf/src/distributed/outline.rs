//! How many tasks each stage has, and what each of them reads.
//!
//! A task reads a run of one table's splits, or one output partition of a shuffle. Where the order
//! of a stage's rows matters, that must be restored beyond the stage boundary:
//!
//! | The rows | Are merged |
//! | --- | --- |
//! | come from tables, each with its watermark on arrival | by that, and then task by task |
//! | come from one table with no watermark | task by task |
//! | are any others | not at all: the stage has a single task |

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use super::boundary::{Boundary, Routing};
use super::shuffle_read::ShuffleReadExec;
use crate::operator::KeyedExec;
use crate::step::{ChunkExec, StepInput};
use crate::stream::RowOrder;

/// Tasks that can run at once.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stage {
    /// The earlier stages whose packets it takes. No other stage takes those.
    pub inputs: Vec<usize>,
    /// There is at least one.
    pub tasks: Vec<Task>,
    /// The number of tasks that its packets go to.
    pub outputs: usize,
}

/// The work of one process. It gives the same rows each time that it is run.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// The packets that it must receive, each set as a position in [`Stage::inputs`] and an output
    /// of that stage.
    pub inputs: Vec<(usize, usize)>,
    pub(super) stage: usize,
    pub(super) number: usize,
    /// For each of the stage's tables, the names of the splits that it reads.
    pub(super) partitions: Vec<Vec<String>>,
}

pub(super) struct StageGraph(pub(super) Vec<StagePlan>);

/// A stage, in terms of this process's plan.
pub(super) struct StagePlan {
    leaves: Vec<StageLeaf>,
    /// The most tasks for each leaf, or `None` if a single task has them all.
    width: Option<usize>,
    pub(super) outputs: usize,
    /// The position of the arrival column, if the rows are merged by it.
    pub(super) arrivals: Option<usize>,
}

enum StageLeaf {
    Table(Arc<StepInput>),
    /// The boundaries beneath one keyed operator. Each has the number of the stage before it. A
    /// task reads the same keys from all of them.
    Shuffled(Vec<usize>),
}

impl StageGraph {
    pub(super) fn new(
        boundaries: &[Boundary],
        root: &Arc<dyn ExecutionPlan>,
        tasks: usize,
        is_routed: bool,
    ) -> Self {
        let mut parts: Vec<_> = boundaries
            .iter()
            .map(|boundary| StagePlan::before(boundary, boundaries, tasks))
            .collect();
        let mut leaves = leaves_of(root, boundaries);
        // What runs once reads its tables by itself.
        leaves.retain(|leaf| matches!(leaf, StageLeaf::Shuffled(_)));
        let width = (is_routed && root.is::<ShuffleReadExec>()).then_some(tasks);
        parts.push(StagePlan { leaves, width, outputs: 1, arrivals: None });
        for taker in 0..parts.len() {
            for boundary in Vec::from_iter(parts[taker].inputs()) {
                let has_keys = !matches!(boundaries[boundary].routing, Routing::ToOneTask);
                parts[boundary].outputs = parts[taker].width.filter(|_| has_keys).unwrap_or(1);
            }
        }
        Self(parts)
    }

    pub(super) fn outline(&self) -> Vec<Stage> {
        let stage = |(at, part): (usize, &StagePlan)| Stage {
            inputs: part.inputs().collect(),
            tasks: self.tasks(at),
            outputs: part.outputs,
        };
        self.0.iter().enumerate().map(stage).collect()
    }

    /// The tasks of `stage`, in the order of its leaves. Those of a table are in the order of its
    /// splits.
    fn tasks(&self, stage: usize) -> Vec<Task> {
        let part = &self.0[stage];
        let names: Vec<_> = part.tables().map(|table| table.partition_names()).collect();
        let Some(width) = part.width else {
            let inputs = (0..part.inputs().count()).map(|input| (input, 0)).collect();
            return vec![Task { inputs, stage, number: 0, partitions: names }];
        };
        let (mut tasks, mut table, mut input) = (Vec::new(), 0, 0);
        let mut add = |inputs, partitions| {
            tasks.push(Task { inputs, stage, number: tasks.len(), partitions });
        };
        let nothing = vec![Vec::new(); names.len()];
        for leaf in &part.leaves {
            match leaf {
                StageLeaf::Table(_) => {
                    let (all, count) = (&names[table], names[table].len().clamp(1, width));
                    for run in 0..count {
                        let mut partitions = nothing.clone();
                        let [from, to] = [run, run + 1].map(|run| run * all.len() / count);
                        partitions[table] = all[from..to].to_vec();
                        add(Vec::new(), partitions);
                    }
                    table += 1;
                }
                StageLeaf::Shuffled(boundaries) => {
                    for output in 0..self.0[boundaries[0]].outputs {
                        add(
                            (input..input + boundaries.len()).map(|it| (it, output)).collect(),
                            nothing.clone(),
                        );
                    }
                    input += boundaries.len();
                }
            }
        }
        tasks
    }
}

impl StagePlan {
    fn before(boundary: &Boundary, boundaries: &[Boundary], tasks: usize) -> Self {
        let leaves = leaves_of(&boundary.sender.stream.plan, boundaries);
        let is_ordered = leaves.iter().any(|leaf| match leaf {
            StageLeaf::Table(table) => table.order == RowOrder::Defined,
            StageLeaf::Shuffled(inputs) => boundaries[inputs[0]].input.order == RowOrder::Defined,
        });
        let is_exact =
            leaves.iter().all(|it| matches!(it, StageLeaf::Table(table) if table.is_exact));
        let arrivals = boundary.sender.stream.layout.arrivals().filter(|_| is_ordered && is_exact);
        let is_untimed = matches!(&leaves[..], [StageLeaf::Table(table)] if !table.has_watermark);
        let width = (!is_ordered || arrivals.is_some() || is_untimed).then_some(tasks);
        Self { leaves, width, outputs: 1, arrivals }
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &Arc<StepInput>> {
        self.leaves.iter().filter_map(|leaf| match leaf {
            StageLeaf::Table(table) => Some(table),
            StageLeaf::Shuffled(_) => None,
        })
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = usize> {
        self.leaves.iter().flat_map(|leaf| match leaf {
            StageLeaf::Table(_) => Vec::new(),
            StageLeaf::Shuffled(boundaries) => boundaries.clone(),
        })
    }
}

/// The leaves of a stage's plan, from left to right.
fn leaves_of(plan: &Arc<dyn ExecutionPlan>, boundaries: &[Boundary]) -> Vec<StageLeaf> {
    if let Some(table) = plan.downcast_ref::<ChunkExec>() {
        return vec![StageLeaf::Table(Arc::clone(&table.input))];
    }
    let boundary_of = |plan: &Arc<dyn ExecutionPlan>| {
        let leaf = plan.downcast_ref::<ShuffleReadExec>()?;
        boundaries.iter().position(|boundary| Arc::ptr_eq(&boundary.input, &leaf.input))
    };
    let inputs = if plan.is::<KeyedExec>() { plan.children() } else { vec![plan] };
    match inputs.into_iter().map(boundary_of).collect() {
        Some(shuffled) => vec![StageLeaf::Shuffled(shuffled)],
        None => plan.children().into_iter().flat_map(|it| leaves_of(it, boundaries)).collect(),
    }
}

impl StepInput {
    /// The names of the table's splits. Call it before the job starts.
    pub(crate) fn partition_names(&self) -> Vec<String> {
        let plan = self.source_plan.lock();
        plan.iter().flat_map(|plan| &plan.partitions).map(|it| it.name().to_owned()).collect()
    }

    /// Restricts the job to the splits with these names.
    pub(crate) fn keep_partitions(&self, names: &[String]) -> Result<()> {
        let mut missing: BTreeSet<_> = names.iter().map(String::as_str).collect();
        if let Some(plan) = &mut *self.source_plan.lock() {
            plan.partitions.retain(|partition| missing.remove(partition.name()));
        }
        missing
            .first()
            .map_or(Ok(()), |name| exec_err!("{name} is gone, or cannot be seen from here"))
    }
}
