//! The temporal join: each left row meets the version of its key that was in force at its time.
//!
//! ```text
//!   versions   ●───── 1.10 ─────●───── 1.25 ─────✕ deleted
//!   left rows        ▲ 1.10          ▲ 1.25           ▲ nothing
//! ```
//!
//! A left row waits until both watermarks have passed its time. The two inputs are read at any
//! pace, and the answer must not depend on that. So the rules are put in terms of the rows alone:
//!
//! - A row sees only the versions whose watermarks on arrival were not beyond its time.
//! - A version is let go once the watermark has passed a newer one. A left row that came at such a
//!   watermark, and wants the older version, is late and finds none.
//! - If left rows can be retracted, no version is let go. A retraction then finds the version that
//!   its row found.

mod shard;
mod versions;

pub(crate) use self::shard::TemporalJoinOperator;
