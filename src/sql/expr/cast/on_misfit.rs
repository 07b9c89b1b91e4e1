//! The difference between CAST and TRY_CAST.

/// What becomes of a value that the new type cannot hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::sql::expr) enum OnMisfit {
    Fail,
    Null,
}
