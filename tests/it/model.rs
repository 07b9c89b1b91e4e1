//! What a job must answer, worked out one row at a time.
//!
//! This is the oracle of the property tests. It shares no code with the engine and takes no short
//! cuts: a window, a session or a frame keeps its rows, and each result is computed from all of them.

mod aggregate;
mod changes;
mod expr;
mod group;
mod over;
mod recorded;
mod session;
mod stream;
mod window;

pub use aggregate::{Aggregate, Function};
pub use changes::{Condition, RETRACTS, any_meets, final_rows, is_retraction, join, temporal_join};
pub use expr::{Expr, Row, Value};
pub use group::Grouping;
pub use over::{Call, Frame, Over, Unit};
pub use session::Sessions;
pub use stream::{Answer, Arrival, Stream, Table};
pub use window::{Window, Windowed, Windows};
