//! Our logical nodes.

mod aggregate;
mod assign;
mod extension;
mod order;
mod steps;
mod top_n;

pub(crate) use self::aggregate::{GroupAggregate, WindowAggregate};
pub(crate) use self::assign::{Form, WindowAssign};
pub(crate) use self::extension::{node_of, plan_of};
pub(crate) use self::steps::{InSteps, Once};
pub(crate) use self::top_n::{RankStrategy, Ranking, TopN};
