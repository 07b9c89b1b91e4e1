//! The property pass: what is known of the rows of each node of a logical plan.
//!
//! [`properties`] derives a node's [`Properties`](node::Properties) from those of its inputs.
//! Planning decisions and refusals read those.

mod changes;
mod derive;
mod expressions;
mod join_keys;
mod join_kind;
mod node;
mod node_kind;
mod role;
mod time_attributes;
mod upsert_keys;
mod window_function;

pub(crate) use self::derive::{
    followed_time, is_regular_despite_times, is_streaming_join, join_kind, key_roles, properties,
    roles_of,
};
pub(crate) use self::expressions::{
    columns_read, functions, is_deterministic, is_nondeterministic_call, is_ranking, without_alias,
};
pub(crate) use self::join_keys::{JoinKeys, comparison, exact_column, is_of_side, may_be_equal};
pub(crate) use self::join_kind::{JoinKind, is_supported_join, sides};
pub(crate) use self::node::Updating;
pub use self::node::UpsertKey;
pub(crate) use self::node_kind::{has_subquery, is_row_wise};
pub(crate) use self::role::{TimeRole, passed_column, window_of};
pub(crate) use self::window_function::{assign_beneath, traced};
