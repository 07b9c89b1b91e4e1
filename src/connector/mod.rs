#![doc = include_str!("../../docs/connectors.md")]

mod background;
mod blackhole;
mod buffer;
mod builtin;
mod cdc;
mod confinement;
mod contract;
mod datagen;
mod deferred;
mod dry_run;
pub(crate) mod filesystem;
mod guard;
mod identity;
pub(crate) mod input;
mod jdbc;
mod journal;
mod kafka;
mod lookup;
mod loss;
mod metadata;
mod metrics;
pub(crate) mod paimon;
mod print;
mod refusal;
mod registry;
mod sink;
mod spec;
mod watermark;

pub use async_trait::async_trait;
pub use windrow_udtf::{
    Change, ChangelogMode, DecodedBatch, Partitioner, Piece, Rejection, Scan, Source, Split,
    SplitEnumerator, SplitPosition, Watermarks,
};

pub(crate) use self::buffer::SinkMemory;
#[cfg(feature = "ballista")]
pub(crate) use self::confinement::Confinement;
pub use self::contract::{Connector, ConnectorContext};
pub(crate) use self::deferred::DeferredRows;
pub(crate) use self::identity::Identity;
pub use self::journal::Journal;
pub(crate) use self::metrics::ROWS_READ;
pub(crate) use self::print::Console;
pub use self::refusal::RefusedRow;
pub(crate) use self::registry::{Connectors, Destination};
pub(crate) use self::sink::{Home, ONLY_COMMIT, OwnWriter};
pub use self::sink::{Owner, PendingCommit, Sink, SinkMode};
pub use self::spec::TableSpec;
pub(crate) use self::spec::{MetadataColumn, PAIMON, StoredColumn};
pub use crate::format::{DecodedBlock, Fault, Format, MessageDecoder};
pub use crate::options::Options;
