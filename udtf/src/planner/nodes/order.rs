//! `PartialOrd` for our logical nodes. DataFusion requires it, although they have no order.

use std::cmp::Ordering;

use super::aggregate::{GroupAggregate, WindowAggregate};
use super::assign::WindowAssign;
use super::steps::Once;
use super::temporal::TemporalJoin;
use super::top_n::TopN;

macro_rules! unordered {
    ($($node:ty),*) => {$(
        impl PartialOrd for $node {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                (self == other).then_some(Ordering::Equal)
            }
        }
    )*};
}

unordered!(WindowAssign, WindowAggregate, GroupAggregate, TopN, TemporalJoin, Once);
