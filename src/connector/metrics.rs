//! The metrics that connectors report through DataFusion.

/// The metric in which a scan that is no `Source` counts its rows, for the job's summary.
pub(crate) const ROWS_READ: &str = "rows_read";
