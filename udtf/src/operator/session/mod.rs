//! SESSION: windows that grow, and merge, until a key has been quiet for a gap.
//!
//! ```text
//!   rows        ●   ● ●          ●        ●
//!   proposals   [-----)          [-----)  [-----)
//!                   [-[---)-)
//!   sessions    [-----------)    [-----)  [-----)
//! ```
//!
//! A row only decides which session it is in. What the rows of a step add to their sessions is
//! then aggregated in one vectorized pass, and kept as a piece of each. Sessions that merge just
//! join their lists of pieces.

mod open;
mod shard;
mod spec;
mod timers;

pub(crate) use self::spec::{SessionContent, Sessions};
