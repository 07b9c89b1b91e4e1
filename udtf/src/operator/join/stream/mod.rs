//! The regular join of streams: each side keeps its rows by key, and each change of one side meets
//! the rows that the other has.
//!
//! ```text
//!   left      +I a                          -D a
//!   right               +I x      +I y
//!   LEFT      +I a ∅    -U a ∅    +I a y    -D a x
//!   JOIN                +U a x              -D a y
//! ```
//!
//! After every change the results so far are SQL's join of the inputs so far. So the final rows do
//! not depend on which side was read first. A change costs in proportion to the rows that the other
//! side has under its key.
//!
//! | Job | File |
//! | --- | --- |
//! | what is joined | [`spec`] |
//! | the rows of both sides | [`held`] |
//! | what one change does to the results | [`change`] |
//! | taking both inputs in their order, a limited number of results at a time | [`shard`] |

mod change;
mod held;
mod shard;
mod spec;

pub(crate) use self::spec::{StreamJoin, StreamJoinSide};
