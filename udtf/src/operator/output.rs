//! The columns of an aggregate's result.

use crate::time::Bound;

/// Where a column of an aggregate's result comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum Output {
    Bound(Bound),
    Key(usize),
    Call(usize),
}
