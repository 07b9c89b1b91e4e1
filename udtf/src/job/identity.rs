//! The ids under which a checkpoint keeps each piece of state, and whether it is compatible with a
//! job.
//!
//! A job has a *node* for each table that a query reads, and for each stateful operator. The id of
//! a table comes from what the table is, such as its folder or topic. The id of an operator comes
//! from what it groups, ranks or joins by, and from the ids of its inputs. Neither depends on a
//! position in the plan. So a restore can tell which nodes are the same, which are new and which
//! are gone.

use datafusion::common::{Result, plan_err};
use serde::{Deserialize, Serialize};

use crate::state::{PartRole, StateSignature, pack, stable_hash};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct NodeId(u64);

/// A table, as a checkpoint knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TableIdentity {
    /// What the query calls it.
    pub(super) name: String,
    /// See [`StreamTable::with_identity`](crate::StreamTable::with_identity).
    pub(super) identity: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct NodeLayout {
    pub(super) kind: String,
    pub(super) table: Option<TableIdentity>,
    pub(super) signature: StateSignature,
    /// The positions of its inputs among the nodes of its query. They come before it.
    pub(super) inputs: Vec<usize>,
    pub(super) is_optional: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct QueryLayout {
    pub(super) name: String,
    /// The query's tables and stateful operators. There are none if the query runs once.
    pub(super) nodes: Vec<NodeLayout>,
    /// The conditions and the key that route its changes. See `planner::change_signature`.
    pub(super) changes: StateSignature,
}

impl QueryLayout {
    /// The id of each node.
    pub(super) fn ids(&self) -> Result<Vec<NodeId>> {
        let (mut ids, mut lineages) = (Vec::new(), Vec::<Vec<NodeId>>::new());
        for node in &self.nodes {
            let inputs = Vec::from_iter(node.inputs.iter().flat_map(|at| lineages[*at].clone()));
            let aspects = node.signature.0.iter().filter(|it| it.role == PartRole::Identity);
            let table = node.table.as_ref().map(|it| it.identity.as_ref().unwrap_or(&it.name));
            let text = pack(&(&self.name, &node.kind, table, Vec::from_iter(aspects), &inputs))?;
            // Nodes with equal hashes get consecutive ids, in the order of the plan.
            let mut id = NodeId(stable_hash(&text));
            while ids.contains(&id) {
                id.0 = id.0.wrapping_add(1);
            }
            ids.push(id);
            lineages.push(if node.is_optional { inputs } else { vec![id] });
        }
        Ok(ids)
    }

    /// This layout, with each table's identity as it is in `saved`. The caller may allow a table to
    /// move, and such a table is matched by its name.
    fn with_identities_of(&self, saved: &Self) -> Self {
        let (mut layout, known) =
            (self.clone(), || saved.nodes.iter().filter_map(|it| it.table.as_ref()));
        for table in layout.nodes.iter_mut().filter_map(|node| node.table.as_mut()) {
            if table.identity.is_none() || known().all(|it| it.identity != table.identity) {
                known()
                    .find(|it| it.name == table.name)
                    .inspect(|it| table.identity.clone_from(&it.identity));
            }
        }
        layout
    }

    /// For each node, the id of its state in `saved`, if it has any. The inner error says what has
    /// changed.
    fn match_nodes(&self, saved: &Self) -> Result<Result<Vec<Option<NodeId>>, String>> {
        let (ids, saved_ids) = (self.with_identities_of(saved).ids()?, saved.ids()?);
        let unmatched = |layout: &'_ Self, own: &[NodeId], others: &[NodeId]| -> Vec<NodeLayout> {
            let nodes = layout.nodes.iter().zip(own);
            nodes
                .filter(|(it, id)| !it.is_optional && !others.contains(id))
                .map(|(it, _)| it.clone())
                .collect()
        };
        let (gone, new) = (unmatched(saved, &saved_ids, &ids), unmatched(self, &ids, &saved_ids));
        if !(gone.is_empty() && new.is_empty()) {
            return Ok(Err(replacement(saved, self, &gone, &new)));
        }
        let mut matches = Vec::new();
        for (node, id) in self.nodes.iter().zip(ids) {
            let was = saved_ids.iter().position(|it| *it == id).map(|at| &saved.nodes[at]);
            if let Some(difference) =
                was.and_then(|was| difference(&was.signature, &node.signature))
            {
                return Ok(Err(difference));
            }
            matches.push(was.map(|_| id));
        }
        Ok(difference(&saved.changes, &self.changes).map_or(Ok(matches), Err))
    }

    pub(super) fn operators(&self) -> impl Iterator<Item = &NodeLayout> {
        self.nodes.iter().filter(|node| node.table.is_none() && !node.is_optional)
    }
}

/// All that gives the state of a job its meaning.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct JobLayout(pub(super) Vec<QueryLayout>);

impl JobLayout {
    /// For each node of each query, the id of its state in `saved`, if it has any.
    ///
    /// # Errors
    /// `Plan`, with the first difference, if the state is that of other queries.
    pub(super) fn match_nodes(&self, saved: &Self) -> Result<Vec<Vec<Option<NodeId>>>> {
        self.check_names(saved.0.iter().map(|query| query.name.as_str()))?;
        let of_query = |(now, saved): (&QueryLayout, _)| match now.match_nodes(saved)? {
            Ok(ids) => Ok(ids),
            Err(difference) => plan_err!("the query for `{}` {difference}", now.name),
        };
        self.0.iter().zip(&saved.0).map(of_query).collect()
    }

    pub(super) fn check_names<'a>(&self, saved: impl Iterator<Item = &'a str>) -> Result<()> {
        let was = Vec::from_iter(saved).join("`, `");
        let is = Vec::from_iter(self.0.iter().map(|query| query.name.as_str())).join("`, `");
        if was == is { Ok(()) } else { plan_err!("the job was for `{was}`, and is now for `{is}`") }
    }
}

pub(super) const OTHER_OPERATOR: &str = "now has another kind of operator";

/// Says how the nodes that are `gone` differ from those that are `new`. The first of each is the
/// cause, since the ids of all that follow depend on it.
fn replacement(
    saved: &QueryLayout,
    now: &QueryLayout,
    gone: &[NodeLayout],
    new: &[NodeLayout],
) -> String {
    let table =
        |nodes: &[NodeLayout]| nodes.iter().find_map(|it| Some(it.table.as_ref()?.name.clone()));
    let counts = [saved, now].map(|query| query.operators().count().to_string());
    match (table(gone), table(new), gone.first().zip(new.first())) {
        (Some(was), Some(is), _) if was != is => describe_change("table", &was, &is),
        (None, None, _) if counts[0] != counts[1] => {
            describe_change("number of stateful operators", &counts[0], &counts[1])
        }
        (None, None, Some((was, is))) if was.kind == is.kind => {
            difference(&was.signature, &is.signature).unwrap_or(OTHER_OPERATOR.into())
        }
        _ => OTHER_OPERATOR.into(),
    }
}

fn difference(was: &StateSignature, is: &StateSignature) -> Option<String> {
    match was.0.iter().zip(&is.0).find(|(was, is)| !was.is_compatible_with(is)) {
        None if was.0.len() == is.0.len() => None,
        Some((was, is)) if was.subject == is.subject => {
            Some(describe_change(&was.subject, &was.text(), &is.text()))
        }
        _ => Some(OTHER_OPERATOR.into()),
    }
}

pub(super) fn describe_change(subject: &str, was: &str, is: &str) -> String {
    // Details are shown only if the difference lies in them.
    let plain = [was, is].map(without_details);
    let [was, is] = if plain[0] == plain[1] { [was, is] } else { [&*plain[0], &*plain[1]] };
    let shown = |text: &str| if text.is_empty() { "none".into() } else { format!("`{text}`") };
    format!("had as its {subject} {}, and now has {}", shown(was), shown(is))
}

/// `text` without the parts in braces.
pub(super) fn without_details(text: &str) -> String {
    let mut depth = 0_usize;
    let is_outside = |character: &char| {
        depth += usize::from(*character == '{');
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(*character == '}'));
        is_outside
    };
    text.chars().filter(is_outside).collect()
}
