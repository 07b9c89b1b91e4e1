//! Finding the parts of a join's condition by which an index can find candidates.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, Operator};

use super::lowering::Lowering;
use crate::expr::only_where;
use crate::operator::{JoinPredicate, JoinSpec};
use crate::planner::properties::{JoinKeys, comparison, is_of_side, may_be_equal, sides};

/// The keys of one side. One that may fail is computed only for the rows that meet the parts of the
/// condition which read that side alone: no other row has a partner.
pub(super) fn guarded_keys(join: &Join, side: usize, keys: Vec<Expr>) -> Result<Vec<Expr>> {
    let own = parts(join).filter(|part| is_of_side(part, join, side)).cloned();
    let Some(guard) = conjunction(own) else { return Ok(keys) };
    keys.into_iter().map(|key| only_where(&guard, key)).collect()
}

fn parts(join: &Join) -> impl Iterator<Item = &Expr> {
    join.filter.iter().flat_map(split_conjunction).filter(|part| !part.is_volatile())
}

impl Lowering<'_> {
    /// Plans how an index finds the candidates for `join`. The keys begin with those in `join.on`.
    pub(super) fn matching(self, join: &Join) -> Result<Arc<JoinSpec>> {
        let keys = JoinKeys::of(join);
        let pairing =
            JoinPredicate { nulls_match: keys.nulls_match.clone(), ..self.pairing(join)? };
        let mut at_most = [Vec::new(), Vec::new()];
        for (values, op) in parts(join).filter_map(|part| comparison(part, join)) {
            match op {
                Operator::Lt | Operator::LtEq => at_most[0].push(values),
                Operator::Gt | Operator::GtEq => at_most[1].push(values),
                _ => {}
            }
        }
        // Two bounds on one value leave the fewest candidates.
        let band = at_most[0].iter().find_map(|a| {
            let on_same =
                |b: &&[&Expr; 2]| (0..2).any(|it| a[it].column_refs() == b[it].column_refs());
            Some([Some(*a), Some(*at_most[1].iter().find(on_same)?)])
        });
        let may_equal = parts(join).find_map(|part| may_be_equal(part, join));
        let bounds = may_equal.map(|values| [Some(values); 2]).or(band);
        let bounds = bounds.unwrap_or([0, 1].map(|side| at_most[side].first().copied()));

        let bound = |lesser: usize| -> Result<_> {
            let Some(values) = bounds[lesser] else { return Ok(None) };
            let plan = |side: usize| self.expr(values[side], sides(join)[side]);
            Ok(Some([plan(lesser)?, plan(1 - lesser)?]))
        };
        let keys = |side: usize| {
            self.exprs(&guarded_keys(join, side, keys.of_side(side))?, sides(join)[side])
        };
        Ok(Arc::new(JoinSpec {
            pairing,
            keys: [keys(0)?, keys(1)?],
            at_most: [bound(0)?, bound(1)?],
            nulls_pass: may_equal.is_some(),
        }))
    }
}
