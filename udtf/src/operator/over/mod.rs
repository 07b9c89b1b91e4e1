//! OVER on a stream: functions of each row's neighbours in time, among the rows of its key.
//!
//! Rows wait until the watermark reaches them, and then pass their key's frames in time order.
//! A frame only ever moves forward, so each row enters it once and leaves it once, and the cost of
//! a row does not depend on the length of the frame. A step takes its rows key by key, so a key's
//! state is fetched once for all of them.
//!
//! ```text
//!   a key's rows   ·  ·  · [  ·  ·  ·  ]  ·  ·
//!                            the frame    queued
//! ```
//!
//! All the functions of one PARTITION BY share the pass, whatever their frames.

mod ahead;
mod by_key;
mod due_rows;
mod frame;
mod shard;
mod sorted;
mod spec;

pub(crate) use self::frame::{Frame, Unit};
pub(crate) use self::shard::WAITING_TABLE;
pub(crate) use self::sorted::{SortedOver, Sorting};
pub(crate) use self::spec::{Over, OverFunction};
