//! The nodes of a job: all that has state in its checkpoints.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::identity::{JobLayout, NodeLayout, QueryLayout, TableIdentity};
use super::query::Query;
use crate::planner::change_signature;
use crate::state::StatefulOperator;
use crate::step::{NodeState, SourceDrivers, StateNode};

/// The position of a query in its job, and of a node in that query.
pub(super) type NodePosition = (usize, usize);

pub(super) struct JobNodes {
    pub(super) layout: JobLayout,
    pub(super) operators: Vec<(NodePosition, Arc<dyn StatefulOperator>)>,
    /// For each of the job's [`SourceDrivers`], the first node that reads its table.
    pub(super) tables: Vec<NodePosition>,
}

impl JobNodes {
    pub(super) fn new(queries: &[Query], drivers: &SourceDrivers) -> Self {
        let name = |query: usize| queries[query].saved_as.clone().unwrap_or_default();
        let (mut layouts, mut operators, mut tables) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (at, query) in queries.iter().enumerate() {
            let mut nodes = Vec::new();
            for node in query.step_plan.iter().flat_map(|step_plan| step_plan.pipeline.nodes()) {
                let StateNode { kind, mut signature, inputs, is_optional, state } = node;
                let (position, mut table) = ((at, nodes.len()), None);
                match state {
                    NodeState::Operator(operator) => operators.push((position, operator)),
                    NodeState::Table(input) => {
                        let driver = drivers.all.iter().position(|driver| driver.reads(&input));
                        let (first_reader, _) = *tables.entry(driver).or_insert(position);
                        signature =
                            signature.contents("first reader of the table", [name(first_reader)]);
                        table = Some(TableIdentity {
                            name: input.name.clone(),
                            identity: input.identity.clone(),
                        });
                    }
                }
                nodes.push(NodeLayout {
                    kind: kind.to_owned(),
                    table,
                    signature,
                    inputs,
                    is_optional,
                });
            }
            let changes = query
                .step_plan
                .as_ref()
                .map(|_| change_signature(query.logical_plan(), &query.key));
            layouts.push(QueryLayout {
                name: name(at),
                nodes,
                changes: changes.unwrap_or_default(),
            });
        }
        Self { layout: JobLayout(layouts), operators, tables: tables.into_values().collect() }
    }
}
