//! The operators that keep the rows of a changelog: to complete upserts, to retract what a
//! non-deterministic operator gave, and to give only the final rows.

use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::LogicalPlan;

use super::lowering::{KeyedNode, Lowering};
use super::needs::Needs;
use super::signature::{column_text, typed_columns};
use crate::operator::{KeepRows, KeySelector, KeyedPlan, Purpose};
use crate::planner::properties::properties;
use crate::report::{TAKES_CHANGES, unsupported};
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

/// The positions in a stream of the columns that it is kept by, and their names in saved state.
type NamedKey = (Vec<usize>, Vec<String>);

impl<'a> Lowering<'a> {
    pub(super) fn materialize(self, rows: ComputedRows, order: RowOrder) -> Result<Stream> {
        let ComputedRows { plan, input, stream, key, derivations } = rows;
        let input_names = typed_columns(input);
        let names = retraction_key(input).into_iter().map(|at| input_names[at].clone()).collect();
        let kept = self.keep_rows(
            Purpose::Materialize { derivations },
            (plan, stream),
            (key, names),
            order,
        )?;
        // Its state is optional on restore. Without it, retractions pass on as they are computed.
        self.across_boundaries(KeyedPlan { is_optional: true, ..kept })
    }

    /// The complete changelog of the scan `plan`, whose `upserts` have their `key` at these positions.
    pub(super) fn normalize(
        self,
        plan: &LogicalPlan,
        upserts: Stream,
        key: Vec<usize>,
        order: RowOrder,
    ) -> Result<Stream> {
        let names = key.iter().map(|at| upserts.column(*at).1).collect();
        self.across_boundaries(self.keep_rows(
            Purpose::Normalize,
            (plan, upserts),
            (key, names),
            order,
        )?)
    }

    /// The rows of `plan`, with none that it would take back.
    pub(super) async fn final_rows(self, plan: &'a LogicalPlan, needs: Needs) -> Result<Stream> {
        let (changes, key) = (properties(plan), retraction_key(plan));
        if !changes.gives_changes {
            return self.lower(plan, needs).await;
        }
        if !changes.is_bounded {
            let message =
                "rows that update and never end have no final rows, so this is not supported here";
            return Err(unsupported(message, None, TAKES_CHANGES));
        }
        let stream =
            self.lower(plan, Needs { retracted: key.iter().copied().collect(), ..needs }).await?;
        let names = key.iter().map(|at| column_text(*at, plan)).collect();
        self.across_boundaries(self.keep_rows(
            Purpose::FinalRows,
            (plan, stream),
            (key, names),
            needs.order,
        )?)
    }

    /// `changes` begin with the columns of `plan`.
    fn keep_rows(
        self,
        purpose: Purpose,
        (plan, changes): (&LogicalPlan, Stream),
        (key, key_names): NamedKey,
        order: RowOrder,
    ) -> Result<KeyedPlan> {
        let Some(kinds) = changes.layout.kinds() else {
            return internal_err!("only the rows of a changelog are kept");
        };
        let (keys, shown): (Vec<_>, Vec<_>) = key.into_iter().map(|at| changes.column(at)).unzip();
        let selector = KeySelector::new(changes.plan.schema(), keys, Vec::new())?;
        let has_kinds = purpose != Purpose::FinalRows;
        let arrivals = changes.layout.arrivals().filter(|_| has_kinds);
        let ttl_ms = has_kinds.then(|| self.ttl_ms()).flatten();
        let operator =
            KeepRows { purpose, columns: plan.schema().fields().len(), kinds, arrivals, ttl_ms };
        let signature = StateSignature::default()
            .identity("keys", key_names.clone())
            .identity("columns", typed_columns(plan));
        let about = (format!("keys=[{}]", shown.join(", ")), signature);
        let node = KeyedNode::new(operator, about, vec![(plan, changes, selector)], plan, order);
        Ok(self.keyed_plan(KeyedNode {
            has_kinds,
            has_arrivals: arrivals.is_some(),
            ..node.with_key_names(key_names)
        }))
    }
}
