//! Change data capture: `debezium-json`, `canal-json` and `maxwell-json`.
//!
//! Each message is an *envelope* around the *images* of a row: the row before a change, and after it.
//! The three formats differ only in what [`envelope`] says of them.
//!
//! ```text
//! {"before": {"id": 1, "n": 5}, "after": {"id": 1, "n": 6}, "op": "u"}   ──▶   -U (1, 5)
//!                                                                              +U (1, 6)
//! ```
//!
//! As for plain JSON, there is a fast path ([`scanned`]) and a general reader ([`general`]). Both choose
//! the images first and parse values afterwards, so a message that gives no row cannot have a bad value.

mod decoder;
mod envelope;
mod general;
mod options;
mod plan;
mod scanned;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use self::decoder::CdcDecoder;
pub(in crate::format) use self::envelope::ENVELOPES;
pub(crate) use self::options::CdcFormat;
