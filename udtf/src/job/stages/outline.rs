//! How many tasks each stage has, and what each of them reads.
//!
//! A task reads a run of one table's partitions, or one share of an inbox. Where the order of a
//! stage's rows matters, that must be found again beyond the cut:
//!
//! | The rows | Are merged |
//! | --- | --- |
//! | come from tables, each with its watermark on arrival | by that, and then task by task |
//! | come from one table with no watermark | task by task |
//! | are any others | not at all: the stage has a single task |

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use crate::step::{ChunkExec, Cut, InboxExec, Marks, RowOrder, StepInput};

/// Tasks that can run at once.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stage {
    /// The earlier stages whose packets it takes. No other stage takes those.
    pub inputs: Vec<usize>,
    /// There is at least one.
    pub tasks: Vec<Task>,
    /// Its packets are for shares from zero up to this.
    pub shares: usize,
}

/// The work of one process. It gives the same rows each time that it is run.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// The packets that it must receive, each set as a position in [`Stage::inputs`] and a share.
    pub inputs: Vec<(usize, usize)>,
    pub(super) stage: usize,
    pub(super) number: usize,
    /// For each of the stage's tables, the names of the partitions that it reads.
    pub(super) partitions: Vec<Vec<String>>,
}

pub(super) struct Layout(pub(super) Vec<Part>);

/// A stage, in terms of this process's plan.
pub(super) struct Part {
    leaves: Vec<Leaf>,
    /// The most tasks for each leaf, or `None` if a single task has them all.
    width: Option<usize>,
    pub(super) shares: usize,
    /// The position of the hidden column, if the rows are merged by it.
    pub(super) marks: Option<usize>,
}

enum Leaf {
    Table(Arc<StepInput>),
    /// The number of a cut, which is that of the stage before it.
    Inbox(usize),
}

impl Layout {
    pub(super) fn new(
        cuts: &[Cut],
        root: &Arc<dyn ExecutionPlan>,
        tasks: usize,
        is_routed: bool,
    ) -> Self {
        let mut parts: Vec<_> = cuts.iter().map(|cut| Part::before(cut, cuts, tasks)).collect();
        let mut leaves = leaves_of(root, cuts);
        // What runs once reads its tables by itself.
        leaves.retain(|leaf| matches!(leaf, Leaf::Inbox(_)));
        let width = (is_routed && root.is::<InboxExec>()).then_some(tasks);
        parts.push(Part { leaves, width, shares: 1, marks: None });
        for taker in 0..parts.len() {
            for cut in Vec::from_iter(parts[taker].inputs()) {
                let has_keys = cuts[cut].dealer.as_ref().is_none_or(|dealer| dealer.has_keys());
                parts[cut].shares = parts[taker].width.filter(|_| has_keys).unwrap_or(1);
            }
        }
        Self(parts)
    }

    pub(super) fn outline(&self) -> Vec<Stage> {
        let stage = |(at, part): (usize, &Part)| Stage {
            inputs: part.inputs().collect(),
            tasks: self.tasks(at),
            shares: part.shares,
        };
        self.0.iter().enumerate().map(stage).collect()
    }

    /// In the order of the leaves, and for a table in that of its partitions.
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
                Leaf::Table(_) => {
                    let (all, count) = (&names[table], names[table].len().clamp(1, width));
                    for run in 0..count {
                        let mut partitions = nothing.clone();
                        let [from, to] = [run, run + 1].map(|run| run * all.len() / count);
                        partitions[table] = all[from..to].to_vec();
                        add(Vec::new(), partitions);
                    }
                    table += 1;
                }
                Leaf::Inbox(cut) => {
                    (0..self.0[*cut].shares).for_each(|it| add(vec![(input, it)], nothing.clone()));
                    input += 1;
                }
            }
        }
        tasks
    }
}

impl Part {
    fn before(cut: &Cut, cuts: &[Cut], tasks: usize) -> Self {
        let leaves = leaves_of(&cut.rows.step, cuts);
        let is_ordered = leaves.iter().any(|leaf| match leaf {
            Leaf::Table(table) => table.order == RowOrder::Defined,
            Leaf::Inbox(cut) => cuts[*cut].inbox.order == RowOrder::Defined,
        });
        let is_exact = leaves.iter().all(|it| matches!(it, Leaf::Table(table) if table.is_exact));
        let sends_rows = cut.dealer.as_ref().is_none_or(|dealer| dealer.sends_rows());
        let marks = Marks::position(&cut.rows.step.schema());
        let marks = marks.filter(|_| is_ordered && is_exact && sends_rows);
        let is_untimed = matches!(&leaves[..], [Leaf::Table(table)] if !table.has_watermark);
        let width = (!is_ordered || marks.is_some() || is_untimed).then_some(tasks);
        Self { leaves, width, shares: 1, marks }
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &Arc<StepInput>> {
        self.leaves.iter().filter_map(|leaf| match leaf {
            Leaf::Table(table) => Some(table),
            Leaf::Inbox(_) => None,
        })
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = usize> {
        self.leaves.iter().filter_map(|leaf| match leaf {
            Leaf::Table(_) => None,
            Leaf::Inbox(cut) => Some(*cut),
        })
    }
}

/// From left to right.
fn leaves_of(plan: &Arc<dyn ExecutionPlan>, cuts: &[Cut]) -> Vec<Leaf> {
    if let Some(table) = plan.downcast_ref::<ChunkExec>() {
        return vec![Leaf::Table(Arc::clone(&table.input))];
    }
    if let Some(leaf) = plan.downcast_ref::<InboxExec>() {
        let cut = cuts.iter().position(|cut| Arc::ptr_eq(&cut.inbox, &leaf.inbox));
        return Vec::from_iter(cut.map(Leaf::Inbox));
    }
    plan.children().into_iter().flat_map(|child| leaves_of(child, cuts)).collect()
}
