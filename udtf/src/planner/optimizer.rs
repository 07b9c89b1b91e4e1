//! DataFusion's optimizer, without the rewrites that change a query's rows or make it fail.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, Limit, LogicalPlan, Operator, binary_expr, lit};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

use crate::expr::{keep_guarded, remove_barriers, separate_lists};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// The rules of DataFusion's optimizer, with those that give wrong rows mended or left out. Its
/// rules for subqueries are still among them, and lose NULLs and empty groups in some forms.
pub fn optimizer_rules() -> Vec<Rule> {
    let mended = |rule: Rule| -> Vec<Rule> {
        let remove = of_exprs("remove_barriers", remove_barriers);
        let null_safe = of_nodes("null_safe_keys_to_filter", null_safe_keys_to_filter);
        match rule.name() {
            "simplify_expressions" => {
                vec![of_exprs("separate_lists", separate_lists), rule, remove]
            }
            "common_sub_expression_eliminate" => {
                vec![of_exprs("keep_guarded", keep_guarded), rule, remove]
            }
            // Without its constant key, a GROUP BY gives a row even if it gets none.
            "eliminate_group_by_constant" => Vec::new(),
            // They give two columns one name, and serve only scans that read single fields of a
            // row.
            "extract_leaf_expressions" | "push_down_leaf_projections" => Vec::new(),
            "extract_equijoin_predicate" | "eliminate_cross_join" => vec![null_safe, rule],
            "push_down_filter" => vec![
                of_nodes("limit_totals", limit_total),
                rule,
                of_nodes("unlimit_totals", unlimit_total),
                Arc::new(ExtractEquijoinPredicate::new()),
            ],
            _ => vec![rule],
        }
    };
    Optimizer::new().rules.into_iter().flat_map(mended).collect()
}

fn of_nodes(
    name: &'static str,
    rewrite: impl Fn(LogicalPlan) -> Result<Transformed<LogicalPlan>> + Send + Sync + 'static,
) -> Rule {
    Arc::new(NodeRule { name, rewrite })
}

/// Rewrites every expression in a way that changes neither its name nor its type.
fn of_exprs(name: &'static str, rewrite: fn(Expr) -> Result<Transformed<Expr>>) -> Rule {
    of_nodes(name, move |plan| {
        // The name of a call spells out its FILTER.
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| match expr {
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
                let name = names.save(&expr);
                Ok(rewrite(expr)?.update_data(|it| name.restore(it)))
            }
            other => rewrite(other),
        })
    })
}

struct NodeRule<F> {
    name: &'static str,
    rewrite: F,
}

impl<F> fmt::Debug for NodeRule<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl<F: Fn(LogicalPlan) -> Result<Transformed<LogicalPlan>>> OptimizerRule for NodeRule<F> {
    fn name(&self) -> &str {
        self.name
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        (self.rewrite)(plan)
    }
}

/// Whether `plan` is an aggregate with no keys, which has a row even if its input has none.
fn is_total(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty())
}

/// Puts a LIMIT above an aggregate with no keys. Filter pushdown would move a condition that reads
/// no column beneath that aggregate, but moves none past a LIMIT.
fn limit_total(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !is_total(&plan) {
        return Ok(Transformed::no(plan));
    }
    let limit = Limit { skip: None, fetch: Some(Box::new(lit(1_i64))), input: Arc::new(plan) };
    Ok(Transformed::yes(LogicalPlan::Limit(limit)))
}

fn unlimit_total(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(match plan {
        LogicalPlan::Limit(Limit { skip: None, fetch: Some(fetch), input })
            if *fetch == lit(1_i64) && is_total(&input) =>
        {
            Transformed::yes(Arc::unwrap_or_clone(input))
        }
        other => Transformed::no(other),
    })
}

/// Writes the keys of an inner join as IS NOT DISTINCT FROM again, if they match NULL with NULL.
///
/// A join has one rule for NULL in all its keys. The rules that add keys to inner joins, or move
/// them from one to another, pay no heed to it.
fn null_safe_keys_to_filter(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(
        mut join @ Join {
            join_type: JoinType::Inner,
            null_equality: NullEquality::NullEqualsNull,
            ..
        },
    ) = plan
    else {
        return Ok(Transformed::no(plan));
    };
    let keys = join.on.drain(..).map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b));
    join.filter = conjunction(keys.chain(join.filter.take()));
    join.null_equality = NullEquality::NullEqualsNothing;
    Ok(Transformed::yes(LogicalPlan::Join(join)))
}
