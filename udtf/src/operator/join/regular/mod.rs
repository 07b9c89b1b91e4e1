//! The join of two bounded inputs, on all threads and beyond memory.
//!
//! The sizes of the inputs are unknown, so both inputs are read in turn until one ends. That one is
//! indexed, and the other streams past it. If the memory is full first, [both go to disk](spilled).
//!
//! Results come in the order of the longer input, and for each of its rows in that of the shorter.
//! The shorter one's rows that have no partner come last. A semi, anti or mark join always goes by
//! its left input, since it must be able to stop at a row's first partner.

mod exec;
mod join;
mod probe;
mod run;
mod spilled;

pub(crate) use self::exec::RegularJoinExec;
pub(crate) use self::join::RegularJoin;
