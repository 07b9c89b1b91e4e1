//! What a column can mean for event time.

use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::time::{Bound, Windows};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TimeRole {
    Plain,
    /// The column that a table's watermark is declared on.
    EventTime,
    /// `PROCTIME()`
    ProcessingTime,
    Bound(Bound, WindowOrigin),
    /// It had a role beneath the named operator.
    Lost(&'static str),
}

/// Where a window's bounds come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct WindowOrigin {
    pub(crate) windows: Windows,
    /// False until an aggregate has dropped the late rows.
    pub(crate) is_aggregated: bool,
}

impl TimeRole {
    pub(crate) fn is_time_attribute(self) -> bool {
        matches!(self, Self::EventTime | Self::ProcessingTime | Self::Bound(Bound::Time, _))
    }

    /// Whether it is a time attribute that follows the clock.
    pub(crate) fn is_processing_time(self) -> bool {
        match self {
            Self::Bound(Bound::Time, origin) => origin.windows.is_processing_time,
            other => other == Self::ProcessingTime,
        }
    }

    /// The role after an operator that gives each window's rows when the window closes.
    pub(crate) fn after_window(self) -> Self {
        match self {
            Self::Bound(bound, origin) => {
                Self::Bound(bound, WindowOrigin { is_aggregated: true, ..origin })
            }
            Self::ProcessingTime => self,
            _ => Self::Plain,
        }
    }

    /// The role after an operator that keeps a row's time, and knows nothing of windows.
    pub(crate) fn without_window(self) -> Self {
        match self {
            _ if self.is_processing_time() => Self::ProcessingTime,
            _ if self.is_time_attribute() => Self::EventTime,
            _ => Self::Plain,
        }
    }

    pub(crate) fn lost_in(self, operator: &'static str) -> Self {
        if matches!(self, Self::Plain | Self::ProcessingTime) { self } else { Self::Lost(operator) }
    }
}

/// The position of the input's column that `expr` passes on untouched.
pub(crate) fn passed_column(expr: &Expr, input: &LogicalPlan) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => passed_column(&alias.expr, input),
        Expr::Column(column) => input.schema().maybe_index_of_column(column),
        _ => None,
    }
}

/// The windows that keys with these roles group by, and which key is their end.
pub(crate) fn window_of(keys: &[TimeRole]) -> Option<(Windows, usize)> {
    keys.iter().find(|role| matches!(role, TimeRole::Bound(Bound::Start, _)))?;
    keys.iter().enumerate().find_map(|(key, role)| match role {
        TimeRole::Bound(Bound::End, origin) => Some((origin.windows, key)),
        _ => None,
    })
}
