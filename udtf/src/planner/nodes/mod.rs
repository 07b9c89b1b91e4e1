//! Our logical nodes.

mod aggregate;
mod assign;
mod extension;
mod order;
mod steps;
mod temporal;
mod top_n;
mod ttl;

pub(crate) use self::aggregate::{GroupAggregate, WindowAggregate};
pub(crate) use self::assign::{Form, WindowAssign};
pub(crate) use self::extension::{node_of, plan_of, schema_of};
pub(crate) use self::steps::{InSteps, Once};
pub(crate) use self::temporal::TemporalJoin;
pub(crate) use self::top_n::{RankStrategy, Ranking, TopN};
pub(crate) use self::ttl::StateTtl;
