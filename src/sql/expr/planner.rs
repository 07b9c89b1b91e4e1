//! Takes calls back from DataFusion's planner, with their arguments typed, and binds them.

use datafusion::common::DFSchema;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::call::{Call, Typed};
use super::carrier::{ARGUMENTS, unbound};
use super::function::{self, Functions, Kind};
use super::resolve::typed;
use super::site::Site;
use super::size;
use crate::error::Result;

#[derive(Debug)]
pub(super) struct CallPlanner(pub(super) Functions);

impl ExprPlanner for CallPlanner {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>, DataFusionError> {
        match expr {
            RawBinaryExpr {
                op: BinaryOperator::Custom(name),
                left: Expr::ScalarFunction(carrier),
                right: Expr::Literal(site, _),
            } if carrier.name() == ARGUMENTS => {
                let site =
                    site.try_as_str().flatten().and_then(Site::decode).ok_or_else(unbound)?;
                Ok(PlannerResult::Planned(bind(&name, carrier.args, &site, schema, &self.0)?.expr))
            }
            other => Ok(PlannerResult::Original(other)),
        }
    }
}

type Binder<'a> = Box<dyn FnOnce(Call) -> Result<Typed> + 'a>;

fn bind(
    name: &str,
    mut args: Vec<Expr>,
    site: &Site,
    schema: &DFSchema,
    functions: &Functions,
) -> Result<Typed, DataFusionError> {
    let (name, kind, binder): (_, _, Binder) = match functions.find(name) {
        Some((name, function)) => (name, function.kind(), Box::new(|call| function.bind(call))),
        None => function::find(name)
            .map(|(kind, it)| (name, kind, Box::new(it) as _))
            .ok_or_else(unbound)?,
    };
    let mut clauses = None;
    if kind != Kind::Scalar {
        let (planned, arguments) = function::split_aggregate(args.pop().ok_or_else(unbound)?);
        (clauses, args) = (Some(planned), arguments);
    }
    let args = args.into_iter().map(|arg| typed(arg, schema)).collect::<Result<_, _>>()?;
    let bound = binder(Call { name, args, site, clauses })
        .and_then(|bound| size::check_copies(&bound.expr, 1).map(|()| bound));
    Ok(bound.map_err(|error| site.locate(error))?)
}
