//! From SQL to a plan of steps.
//!
//! | When | Module | Does |
//! | --- | --- | --- |
//! | parsing | [`syntax`] | `TABLE t` becomes a subquery, and a group window [`markers`] |
//! | planning SQL | [`relation`], [`table_function`] | a window function becomes a `WindowAssign` |
//! | before the optimizer | [`attach`] | a group window becomes a `WindowAssign` too |
//! | | [`conditions`], [`top_n`] | a WHERE moves into its joins, or makes a `TopN` |
//! | | [`as_of`] | `FOR SYSTEM_TIME AS OF` makes a lookup or a `TemporalJoin` |
//! | | [`changelog`], [`not_in`], [`ttl_hints`] | the nodes that give changes are chosen |
//! | | [`claim`] | a GROUP BY on windows becomes a `WindowAggregate` |
//! | optimizing | [`optimizer`] | DataFusion's rules run, apart from those that give wrong rows |
//! | after the optimizer | [`fuse`] | a `WindowAggregate` absorbs its `WindowAssign`, if it can |
//! | | [`split`], [`over`] | what runs in steps is set apart from what runs once |
//! | | [`lags`] | each time column of the result gets a watermark of its own |
//! | | [`nondeterministic`] | non-deterministic calls over changes move into a projection |
//! | physical planning | [`lower`] | nodes become operators, with the system columns |
//!
//! All of them ask [`mod@properties`] what a node's rows are like.

mod as_of;
mod attach;
mod changelog;
mod claim;
mod conditions;
mod fuse;
mod groups;
mod lags;
mod lower;
mod markers;
mod nodes;
mod nondeterministic;
mod not_in;
mod optimizer;
mod over;
mod physical_optimizer;
mod properties;
mod register;
mod relation;
mod shape;
mod sources;
mod split;
mod stable;
mod syntax;
mod table_function;
mod tables;
mod top_n;
mod ttl_hints;

pub use self::attach::tables_as_of_event_time;
pub(crate) use self::fuse::fuse_windows;
pub(crate) use self::lags::{ColumnLag, Lag, LagInputs, Lags};
pub(crate) use self::lower::{PROCESSING_TIME, change_signature, plan_job, shared_scans};
pub(crate) use self::nodes::{GroupAggregate, node_of};
pub(crate) use self::nondeterministic::project_nondeterministic_calls;
pub use self::optimizer::optimizer_rules;
pub use self::properties::UpsertKey;
pub(crate) use self::properties::properties;
pub use self::register::register;
pub use self::shape::{ResultShape, result_shape};
pub(crate) use self::sources::source_identities;
pub(crate) use self::split::first_to_run_once;
pub use self::syntax::{GroupWindowRewriter, parse_table_argument};
