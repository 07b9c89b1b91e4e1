//! The `kafka` and `upsert-kafka` connectors, on librdkafka.
//!
//! ```text
//! source ──▶ follow ──▶ partition ──▶ fetch ──▶ decode      one queue for each partition
//! sink ──▶ encode ──▶ (transaction) ──▶ sender ──▶ producer
//! ```
//!
//! The source assigns itself every partition and joins no group. Where it goes on is in the job's
//! checkpoint; the offsets that it commits to the group are only for others to see.

mod changes;
mod client;
mod cluster;
mod connection;
mod consumer;
mod decode;
mod discovery;
mod encode;
mod fetch;
mod follow;
mod layout;
mod messages;
mod notes;
mod partition;
mod pending;
mod producer;
mod progress;
mod properties;
mod queue;
mod range;
mod released;
mod resolve;
mod sender;
mod settings;
mod sink;
mod source;
#[cfg(test)]
mod tests;
mod transaction;

pub(super) use self::layout::Flavor;
pub(super) use self::sink::sink;
pub(super) use self::source::source;
