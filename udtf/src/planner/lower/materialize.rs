//! Making the retractions after a non-deterministic operator equal the rows that they take back.

use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::LogicalPlan;

use super::lowering::{KeyedNode, Lowering};
use super::signature::typed_columns;
use crate::operator::{KeySelector, KeyedPlan, Materialize};
use crate::planner::properties::properties;
use crate::state::StateSignature;
use crate::stream::{RowOrder, Stream};

/// The columns of `plan` by which a retraction finds its row: an upsert key, or else all of them.
pub(super) fn retraction_key(plan: &LogicalPlan) -> Vec<usize> {
    let key = properties(plan).upsert_keys.into_iter().next();
    key.map_or_else(|| (0..plan.schema().fields().len()).collect(), |key| key.columns)
}

/// The rows of a non-deterministic operator, as it has computed them.
pub(super) struct ComputedRows<'a> {
    /// The operator, and the input whose changes it takes.
    pub(super) plan: &'a LogicalPlan,
    pub(super) input: &'a LogicalPlan,
    /// The operator's output, which begins with the columns of `plan`.
    pub(super) stream: Stream,
    /// The positions in `stream` of the [`retraction_key`] of `input`, and of any column of
    /// derivations.
    pub(super) key: Vec<usize>,
    pub(super) derivations: Option<usize>,
}

impl Lowering<'_> {
    pub(super) fn materialize(self, rows: ComputedRows, order: RowOrder) -> Result<Stream> {
        let ComputedRows { plan, input, stream, key, derivations } = rows;
        let Some(kinds) = stream.layout.kinds() else {
            return internal_err!("only changes are materialized");
        };
        let input_names = typed_columns(input);
        let key_names =
            Vec::from_iter(retraction_key(input).into_iter().map(|at| input_names[at].clone()));
        let (keys, shown): (Vec<_>, Vec<_>) = key.into_iter().map(|at| stream.column(at)).unzip();
        let selector = KeySelector::new(stream.plan.schema(), keys, Vec::new())?;
        let operator = Materialize {
            columns: plan.schema().fields().len(),
            derivations,
            kinds,
            ttl_ms: self.ttl_ms(),
        };
        let signature = StateSignature::default()
            .identity("keys", key_names.clone())
            .identity("columns", typed_columns(plan));
        let about = (format!("keys=[{}]", shown.join(", ")), signature);
        let node = KeyedNode::new(operator, about, vec![(plan, stream, selector)], plan, order);
        let plan = self.keyed_plan(KeyedNode { has_kinds: true, ..node.with_key_names(key_names) });
        // Its state is optional on restore. Without it, retractions pass on as they are computed.
        self.across_boundaries(KeyedPlan { is_optional: true, ..plan })
    }
}
