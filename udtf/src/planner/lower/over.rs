//! OVER, on a stream or on sorted rows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaBuilder};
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

use super::lowering::{KeyedNode, Lowering};
use super::needs::{LateRows, Needs};
use super::signature::{column_text, frame_texts, typed, typed_columns};
use crate::aggregate::Ranking;
use crate::operator::{ColumnNames, Frame, Over, OverFunction, SortedOver, Sorting, Unit};
use crate::planner::groups::list;
use crate::planner::over::frame_of;
use crate::planner::properties::{columns_read, followed_time, functions, is_ranking};
use crate::report::unsupported;
use crate::state::StateSignature;
use crate::stream::{RowOrder, Stream};
use crate::time::MAX_TIME_MS;

impl<'a> Lowering<'a> {
    /// `read` has the columns of the results that are read, if they are known.
    pub(super) async fn over(
        self,
        plan: &'a LogicalPlan,
        window: &'a Window,
        read: Option<&[usize]>,
        needs: Needs,
    ) -> Result<Stream> {
        let (Some((position, role)), Some(first)) =
            (followed_time(window), functions(window).next())
        else {
            return internal_err!("OVER follows no time attribute");
        };
        let (input, is_processing_time) = (window.input.as_ref(), role.is_processing_time());
        let frames = functions(window).map(|function| frame_for(function, is_processing_time));
        let frames = frames.collect::<Result<Vec<_>>>()?;
        // Where the watermark expires a key, it must do so at an exact row of the input.
        let forgets = frames.iter().all(|frame| frame.reach_ms().is_some());
        let late = if forgets { LateRows::Exact } else { self.marked() };
        let (mut beneath, time) =
            self.timed(input, position, is_processing_time, Needs::in_order(late)).await?;
        if is_processing_time && frames.iter().all(|frame| frame.unit == Unit::Rows) {
            beneath.watermark = self.pipeline.follow_clock();
        }
        let ttl_ms = if forgets { None } else { self.ttl_ms() };

        let keys = &first.params.partition_by;
        let names: Vec<_> = functions(window).map(|function| function.fun.name()).collect();
        let description =
            format!("time={}, keys=[{}], functions=[{}]", time.name, list(keys), names.join(", "));
        let passes_time = needs.late != LateRows::Ignored;
        let (calls, frame_names) = (typed(&window.window_expr, input), frame_texts(&frames));
        let signature = StateSignature::default()
            .identity("time", [column_text(position, input)])
            .identity("keys", typed(keys, input))
            .contents("functions", calls.clone())
            .contents("frames", frame_names.clone())
            .contents("columns", typed_columns(input));
        let calls =
            calls.iter().zip(frame_names).map(|(call, frame)| format!("{call} {frame}")).collect();
        let names = ColumnNames { keys: typed(keys, input), calls, ..ColumnNames::default() };
        // Results that wait are state, which must not depend on what is read of them.
        let may_wait = needs.order == RowOrder::Defined || frames.iter().any(|it| it.looks_ahead());
        let unread = read.filter(|_| !may_wait).map_or_else(Vec::new, |it| unread(window, it));
        let lowered = functions(window).zip(frames);
        let lowered = lowered.map(|(function, frame)| {
            let mut function = self.function(function, input, &beneath.plan.schema())?;
            // The rows of a step have one processing time, but do not tie: they rank by arrival.
            if let (OverFunction::Rank { ranking, .. }, true) = (&mut function, is_processing_time)
            {
                *ranking = Ranking::RowNumber;
            }
            Ok((function, frame))
        });
        let over = Over {
            time,
            query_columns: input.schema().fields().len(),
            unread: unread.clone(),
            functions: lowered.collect::<Result<_>>()?,
            is_processing_time,
            passes_time,
            is_ranked: needs.order == RowOrder::Defined,
            ttl_ms,
            monitor: self.settings.monitor.clone(),
        };
        let (has_arrivals, inputs) =
            (over.gives_arrivals(), vec![self.keyed_input(input, beneath, keys)?]);
        let node = KeyedNode::new(over, (description, signature), inputs, plan, needs.order);
        let mut keyed = self.keyed_plan(KeyedNode { names, has_arrivals, ..node });
        let mut schema = SchemaBuilder::from(keyed.schema.as_ref());
        for at in unread {
            *schema.field_mut(at) =
                Field::new(schema.field(at).name(), DataType::Null, true).into();
        }
        keyed.schema = Arc::new(schema.finish());
        self.across_boundaries(keyed)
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
    ) -> Result<OverFunction> {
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
            return self
                .call(&Expr::AggregateFunction(call), input, rows)
                .map(OverFunction::Aggregate);
        }
        if let Some((ranking, order)) = Ranking::named(fun.name()).zip(params.order_by.first()) {
            return Ok(OverFunction::Rank { ranking, time: self.expr(&order.expr, input)? });
        }
        let Some(value) = params.args.first() else { return internal_err!("{fun} of nothing") };
        let otherwise = params.args.get(2).map_or(Ok(ScalarValue::Null), constant)?;
        Ok(OverFunction::Edge {
            value: self.expr(value, input)?,
            is_first: fun.name() == "first_value",
            skips_nulls: params.null_treatment == Some(NullTreatment::IgnoreNulls),
            otherwise: otherwise.cast_to(&value.get_type(input.schema())?)?,
        })
    }
}

/// The input columns of `window` that are neither `read` after it nor needed by its functions.
fn unread(window: &Window, read: &[usize]) -> Vec<usize> {
    let needed = functions(window).flat_map(|WindowFunction { fun, params }| {
        let order = params.order_by.iter().filter(|_| Ranking::named(fun.name()).is_some());
        params.args.iter().chain(params.filter.as_deref()).chain(order.map(|key| &key.expr))
    });
    let needed = columns_read(needed, &window.input);
    let columns = 0..window.input.schema().fields().len();
    columns.filter(|at| !read.contains(at) && !needed.contains(at)).collect()
}

fn frame_for(function: &WindowFunction, is_processing_time: bool) -> Result<Frame> {
    neighbour(function)?
        .map_or_else(|| frame_of(function, is_processing_time), |d| Ok(Frame::neighbour(d)))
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
