//! OVER, on a stream or on sorted rows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Window, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition,
};
use datafusion::physical_expr::create_physical_sort_exprs;
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_planner::create_window_expr;

use super::{Late, Lowering, Needs, traits, with_hidden};
use crate::aggregate::Ranking;
use crate::operator::{Exchange, Frame, Function, KeyedExec, Over, SortedOver, Sorting, Unit};
use crate::planner::groups::list;
use crate::planner::over::{followed_time, frame_of, is_ranking};
use crate::planner::roles::functions;
use crate::report::unsupported;
use crate::step::{RowOrder, StepPlan};
use crate::time::MAX_TIME_MS;

impl<'a> Lowering<'a> {
    pub(super) async fn over(
        self,
        plan: &LogicalPlan,
        window: &'a Window,
        needs: Needs,
    ) -> Result<StepPlan> {
        let (Some((position, role)), Some(first)) =
            (followed_time(window), functions(window).next())
        else {
            return internal_err!("OVER follows no time attribute");
        };
        let (input, is_by_clock) = (window.input.as_ref(), role.is_by_clock());
        let frames = functions(window).map(|function| frame_for(function, is_by_clock));
        let frames = frames.collect::<Result<Vec<_>>>()?;
        // A key that is forgotten by the watermark is so at an exact row.
        let forgets = frames.iter().all(|frame| frame.reach_ms().is_some());
        let late = if forgets { Late::Exact } else { self.marked() };
        let (mut beneath, time) =
            self.timed(input, position, is_by_clock, Needs::in_order(late)).await?;
        if is_by_clock && frames.iter().all(|frame| frame.unit == Unit::Rows) {
            beneath.watermark = beneath.pipeline.follow_clock();
        }
        let ttl_ms = if forgets { None } else { self.ttl_ms() };

        let keys = &first.params.partition_by;
        let names: Vec<_> = functions(window).map(|function| function.fun.name()).collect();
        let description =
            format!("time={}, keys=[{}], functions=[{}]", time.name, list(keys), names.join(", "));
        let passes_time = needs.late != Late::Ignored;
        let traits = vec![
            ("time", traits::column(position, input)),
            ("keys", traits::typed(keys, input)),
            ("functions", traits::typed(&window.window_expr, input)),
            ("frames", traits::frames(&frames)),
            traits::row_trait(input),
        ];
        let lowered = functions(window).zip(frames);
        let lowered = lowered.map(|(function, frame)| {
            let mut function = self.function(function, input, &beneath.step.schema())?;
            // The rows of a step have one processing time, but do not tie: they rank by arrival.
            if let (Function::Rank { ranking, .. }, true) = (&mut function, is_by_clock) {
                *ranking = Ranking::RowNumber;
            }
            Ok((function, frame))
        });
        let over = Over {
            time,
            visible_columns: input.schema().fields().len(),
            functions: lowered.collect::<Result<_>>()?,
            is_by_clock,
            passes_time,
            is_ranked: needs.order == RowOrder::Defined,
            ttl_ms,
            monitor: self.settings.monitor.clone(),
        };
        let schema = with_hidden(plan, over.gives_marks().then(|| self.marks_field()));
        let exchange = Exchange::new(beneath.step.schema(), self.exprs(keys, input)?, Vec::new())?;
        KeyedExec::plan(over, (description, traits), beneath, exchange, schema, needs.order)
    }

    /// OVER on all the `rows` of the input. Only ranking needs DataFusion to sort them.
    pub(super) fn sorted_over(
        self,
        window: &Window,
        rows: Arc<dyn ExecutionPlan>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (input, props) = (window.input.as_ref(), self.state.execution_props());
        let Some(first) = functions(window).next() else { return Ok(rows) };
        let mut keys = self.exprs(&first.params.partition_by, input)?;
        let mut order = create_physical_sort_exprs(&first.params.order_by, input.schema(), props)?;
        let shared = Arc::new(Sorting::new(keys.clone(), &order));
        if !functions(window).any(is_ranking) {
            (keys, order) = (Vec::new(), Vec::new());
        }
        let fields = &window.schema.fields()[input.schema().fields().len()..];
        let mut exprs = Vec::new();
        for ((expr, function), field) in
            window.window_expr.iter().zip(functions(window)).zip(fields)
        {
            if is_ranking(function) {
                exprs.push(create_window_expr(expr, &window.schema, props)?);
                continue;
            }
            let params = &function.params;
            let sorting = match (&params.partition_by, &params.order_by) {
                own if own == (&first.params.partition_by, &first.params.order_by) => {
                    Arc::clone(&shared)
                }
                (own_keys, own_order) => Arc::new(Sorting::new(
                    self.exprs(own_keys, input)?,
                    &create_physical_sort_exprs(own_order, input.schema(), props)?,
                )),
            };
            let frame = Arc::new(match neighbour(function)? {
                Some(distance) => one_row_frame(distance),
                None => params.window_frame.clone(),
            });
            let over = SortedOver {
                function: Arc::new(self.function(function, input, &rows.schema())?),
                frame: Arc::clone(&frame),
                sorting,
                input: rows.schema(),
                field: Arc::clone(field),
            };
            exprs.push(Arc::new(StandardWindowExpr::new(Arc::new(over), &keys, &order, frame)));
        }
        Ok(Arc::new(WindowAggExec::try_new(exprs, rows, false)?))
    }

    fn function(
        self,
        function: &WindowFunction,
        input: &LogicalPlan,
        rows: &Schema,
    ) -> Result<Function> {
        let WindowFunction { fun, params } = function.clone();
        if let WindowFunctionDefinition::AggregateUDF(aggregate) = fun {
            let (distinct, nulls) = (params.distinct, params.null_treatment);
            let call = AggregateFunction::new_udf(
                aggregate,
                params.args,
                distinct,
                params.filter,
                vec![],
                nulls,
            );
            return self.call(&Expr::AggregateFunction(call), input, rows).map(Function::Aggregate);
        }
        if let Some((ranking, order)) = Ranking::named(fun.name()).zip(params.order_by.first()) {
            return Ok(Function::Rank { ranking, time: self.expr(&order.expr, input)? });
        }
        let Some(value) = params.args.first() else { return internal_err!("{fun} of nothing") };
        let otherwise = params.args.get(2).map_or(Ok(ScalarValue::Null), constant)?;
        Ok(Function::Edge {
            value: self.expr(value, input)?,
            is_first: fun.name() == "first_value",
            skips_nulls: params.null_treatment == Some(NullTreatment::IgnoreNulls),
            otherwise: otherwise.cast_to(&value.get_type(input.schema())?)?,
        })
    }
}

fn frame_for(function: &WindowFunction, is_by_clock: bool) -> Result<Frame> {
    neighbour(function)?
        .map_or_else(|| frame_of(function, is_by_clock), |d| Ok(Frame::neighbour(d)))
}

fn one_row_frame(distance: i64) -> WindowFrame {
    let rows = ScalarValue::from(distance.unsigned_abs());
    let bound = match distance < 0 {
        true => WindowFrameBound::Preceding(rows),
        false => WindowFrameBound::Following(rows),
    };
    WindowFrame::new_bounds(WindowFrameUnits::Rows, bound.clone(), bound)
}

/// How far after the current row LAG or LEAD reads.
fn neighbour(function: &WindowFunction) -> Result<Option<i64>> {
    let direction = match function.fun.name() {
        "lag" => -1,
        "lead" => 1,
        _ => return Ok(None),
    };
    let rows = function.params.args.get(1).map_or(Ok(ScalarValue::from(1_i64)), constant)?;
    match rows.cast_to(&DataType::Int64)? {
        ScalarValue::Int64(Some(rows))
            if function.params.null_treatment != Some(NullTreatment::IgnoreNulls) =>
        {
            Ok(Some(direction * rows.clamp(-MAX_TIME_MS, MAX_TIME_MS)))
        }
        _ => {
            let message = "LAG and LEAD take no NULL offset, and cannot IGNORE NULLS";
            Err(unsupported(message, None, "LAST_VALUE over the rows before can skip NULLs"))
        }
    }
}

fn constant(argument: &Expr) -> Result<ScalarValue> {
    crate::expr::constant(argument.clone().unalias()).ok_or_else(|| {
        let message = "the offset and the default of LAG and LEAD must be constants";
        unsupported(message, None, "use COALESCE for a default that depends on the row")
    })
}
