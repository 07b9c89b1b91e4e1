//! Which of DataFusion's window operators are OVER on a stream, and what their frames are.

use datafusion::common::{DataFusionError, Result, ScalarValue, Span, internal_err};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, Window, WindowFrame, WindowFrameBound, WindowFrameUnits};

use super::properties::{TimeRole, functions, is_ranking, passed_column, properties};
use crate::operator::{Frame, Unit};
use crate::report::{BATCH_MODE, KEEPS_TIME, TAKES_CHANGES, TIME_ATTRIBUTE, refusal, unsupported};
use crate::time::{MAX_TIME_MS, interval_millis};

fn span_in(expr: &Expr) -> Option<Span> {
    expr.column_refs()
        .into_iter()
        .filter_map(|column| column.spans().first())
        .min_by_key(|s| s.start)
}

/// Checks a window operator that reads a table with a watermark, and follows no time attribute.
/// As in Flink, only a running total may do so.
pub(super) fn check_unordered(window: &Window) -> Result<()> {
    for function in functions(window) {
        let WindowFunction { params, fun } = function;
        let span = params.order_by.first().and_then(|order| span_in(&order.expr));
        if is_ranking(function) {
            let message = format!(
                "{} in this order, on a stream, is only supported as a Top-N",
                fun.name().to_uppercase()
            );
            let help = format!(
                "make ROW_NUMBER the only OVER of its SELECT, and bound it by a constant: \
                 WHERE rn <= 10; or {BATCH_MODE}"
            );
            return Err(unsupported(message, span, help));
        }
        let [order] = params.order_by.as_slice() else {
            let message = "OVER on a stream needs ORDER BY one time attribute";
            return Err(refusal(message, span, BATCH_MODE));
        };
        let role =
            passed_column(&order.expr, &window.input).map(|c| properties(&window.input).roles[c]);
        if let Some(TimeRole::Lost(operator)) = role {
            let message = format!("OVER after {operator} of a stream is not supported");
            return Err(unsupported(message, span, KEEPS_TIME));
        }
        if properties(&window.input).must_retract {
            return Err(over_changes(span));
        }
        if !order.asc {
            let message = "OVER on a stream needs its time attribute in ascending order";
            return Err(refusal(message, span, BATCH_MODE));
        }
        let frame = &params.window_frame;
        if !frame.start_bound.is_unbounded() || frame.end_bound != WindowFrameBound::CurrentRow {
            let name = order.expr.try_as_col().map_or("an expression", |column| &column.name);
            let message = format!(
                "a bounded frame on a stream needs ORDER BY a time attribute, and `{name}` is none"
            );
            let help = format!("order by {TIME_ATTRIBUTE}; or {BATCH_MODE}");
            return Err(refusal(message, span, help));
        }
    }
    Ok(())
}

pub(super) fn over_changes(span: Option<Span>) -> DataFusionError {
    let message = "OVER on a stream whose rows update is not supported";
    unsupported(message, span, format!("{TAKES_CHANGES}; or {BATCH_MODE}"))
}

pub(super) fn frame_of(function: &WindowFunction, is_processing_time: bool) -> Result<Frame> {
    if is_ranking(function) {
        return Ok(Frame::neighbour(0));
    }
    let WindowFrame { units, start_bound, end_bound, .. } = &function.params.window_frame;
    let span = function.params.order_by.first().and_then(|order| span_in(&order.expr));
    let length = |length: &ScalarValue| match (units, length) {
        (_, unbounded) if unbounded.is_null() => Ok(None),
        (WindowFrameUnits::Rows, ScalarValue::UInt64(Some(rows))) => {
            Ok(Some(MAX_TIME_MS.min(i64::try_from(*rows).unwrap_or(i64::MAX))))
        }
        (WindowFrameUnits::Rows, other) => internal_err!("a frame of {other} rows"),
        (_, interval) if let Some(length_ms @ 0..=MAX_TIME_MS) = interval_millis(interval) => {
            Ok(Some(length_ms))
        }
        _ => Err(refusal(
            "a RANGE on a stream needs an INTERVAL of fixed length that is not negative",
            span,
            "use days, hours, minutes, seconds or milliseconds: INTERVAL '15' MINUTE PRECEDING",
        )),
    };
    let distance = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::Preceding(back) => length(back).map(|back| back.map(|back| -back)),
        WindowFrameBound::CurrentRow => Ok(Some(0)),
        WindowFrameBound::Following(ahead) => length(ahead),
    };
    let (start, end) = (distance(start_bound)?, distance(end_bound)?);
    let unit = match units {
        WindowFrameUnits::Rows => Unit::Rows,
        // As in Flink, a running total in processing time does not wait for peers.
        WindowFrameUnits::Range if is_processing_time && (start, end) == (None, Some(0)) => {
            Unit::Rows
        }
        WindowFrameUnits::Range => Unit::Milliseconds,
        WindowFrameUnits::Groups => {
            return Err(unsupported("a GROUPS frame is not supported", span, "use ROWS or RANGE"));
        }
    };
    Ok(Frame { unit, start, end })
}
