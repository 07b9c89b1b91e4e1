//! Errors that say where, what, and how to mend it.

use std::fmt::Display;

use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Diagnostic, Span};

pub(crate) const BATCH_MODE: &str = "a bounded input can run in batch mode, where no row is late: SET 'execution.runtime-mode' = 'batch'";

pub(crate) const KEEPS_TIME: &str = "event time passes through UNION ALL, Top-N, deduplication, and \
    window, interval, temporal and lookup joins; a bounded input can also run in batch mode: \
    SET 'execution.runtime-mode' = 'batch'";

pub(crate) const TAKES_CHANGES: &str = "changes can be selected, filtered, grouped, ranked by ROW_NUMBER, joined, united, or put in windows";

pub(crate) const TIME_ATTRIBUTE: &str = "the column that the WATERMARK is for, unchanged";

/// The error for a query that is wrong.
pub(crate) fn refusal(
    message: impl Display,
    span: Option<Span>,
    help: impl Display,
) -> DataFusionError {
    explained(DataFusionError::Plan, message, span, help)
}

/// The error for a query that may be valid, but for which Windrow cannot give Flink's answer.
pub(crate) fn unsupported(
    message: impl Display,
    span: Option<Span>,
    help: impl Display,
) -> DataFusionError {
    explained(DataFusionError::NotImplemented, message, span, help)
}

fn explained(
    kind: fn(String) -> DataFusionError,
    message: impl Display,
    span: Option<Span>,
    help: impl Display,
) -> DataFusionError {
    let diagnostic =
        Diagnostic::new_error(message.to_string(), span).with_help(help.to_string(), None);
    kind(message.to_string()).with_diagnostic(diagnostic)
}

/// The error for a time column that is not a timestamp. `user` is what needs the column: a window
/// function, or WATERMARK.
pub(crate) fn not_a_timestamp(
    user: &str,
    column: &str,
    found: &DataType,
    span: Option<Span>,
) -> DataFusionError {
    let conversion = match found {
        number if number.is_numeric() => format!("TO_TIMESTAMP_LTZ({column}, 3)"),
        text if text.is_string() => format!("TO_TIMESTAMP({column})"),
        _ => format!("CAST({column} AS TIMESTAMP(3))"),
    };
    let message = format!("{user} needs a TIMESTAMP column, but `{column}` is {}", sql_name(found));
    refusal(message, span, format!("add a computed column: ts AS {conversion}"))
}

/// What SQL calls a simple type.
pub(crate) fn sql_name(data_type: &DataType) -> String {
    match data_type {
        text if text.is_string() => "STRING".into(),
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Int8 => "TINYINT".into(),
        DataType::Int16 => "SMALLINT".into(),
        DataType::Int32 => "INT".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::Float32 => "FLOAT".into(),
        DataType::Float64 => "DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
        DataType::Date32 => "DATE".into(),
        DataType::Time32(_) | DataType::Time64(_) => "TIME".into(),
        other => other.to_string(),
    }
}
