//! What a format must provide to read and write messages, such as Kafka's.
//!
//! ```text
//! 'format' = 'name' ──▶ FormatFactory ──▶ Format ──▶ MessageDecoder
//!                       one a session     one a table  one a scan
//! ```

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{BinaryArray, Int8Array, RecordBatch};
use arrow::datatypes::Fields;
use async_trait::async_trait;
use windrow_udtf::ChangelogMode;

use super::decoded::{DecodedBlock, Fault};
use crate::error::{Error, Result};
use crate::options::Options;

/// Makes a [`Format`] from a table's options. It takes those options that it understands.
pub(crate) type FormatFactory = Arc<dyn Fn(&mut Options) -> Result<Arc<dyn Format>> + Send + Sync>;

/// How rows become messages, and messages rows.
#[async_trait]
pub trait Format: Debug + Send + Sync {
    /// Checks a table's columns, before anything is read or written.
    ///
    /// # Errors
    /// If the format cannot hold one of them.
    fn check(&self, _columns: &Fields) -> Result<()> {
        Ok(())
    }

    /// Checks that a table with its options can be written, and not only read.
    ///
    /// # Errors
    /// If it cannot.
    fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    /// Whether its messages change earlier rows. If so, its decoders set [`DecodedBlock::changes`],
    /// and a query that updates is written with [`Self::encode_changes`].
    fn changelog_mode(&self) -> ChangelogMode {
        ChangelogMode::InsertOnly
    }

    /// What a message tells beside its rows. A `METADATA` column names one of these fields after
    /// `value.`.
    fn metadata(&self) -> Fields {
        Fields::empty()
    }

    /// Whether a message that cannot be read is [rejected](DecodedBlock::reject), and the job goes on.
    fn ignores_parse_errors(&self) -> bool {
        false
    }

    /// A decoder for one scan. `declared` is all the columns of a message, and `wanted` those that
    /// the scan reads, which may be none.
    fn decoder(&self, declared: &Fields, wanted: &Fields) -> Box<dyn MessageDecoder>;

    /// As [`Self::decoder`], for a scan that also reads some of [`Self::metadata`], given by position.
    /// Their columns follow the wanted ones. A format that has metadata must implement this.
    fn decoder_with_metadata(
        &self,
        declared: &Fields,
        wanted: &Fields,
        _metadata: &[usize],
    ) -> Box<dyn MessageDecoder> {
        self.decoder(declared, wanted)
    }

    /// A message for each row.
    ///
    /// # Errors
    /// If a value cannot be written.
    async fn encode(&self, rows: &RecordBatch) -> Result<BinaryArray>;

    /// As [`Self::encode`], with the [`Change`](windrow_udtf::Change) that each row is.
    ///
    /// # Errors
    /// As there. By default, always.
    async fn encode_changes(&self, _: &RecordBatch, _changes: &Int8Array) -> Result<BinaryArray> {
        Err(Error::unsupported("the format can read changes, but cannot write them"))
    }

    /// As [`Self::encode`], for the keys of messages. Equal keys must give equal bytes.
    ///
    /// # Errors
    /// As there.
    async fn encode_keys(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        self.encode(rows).await
    }
}

/// Turns batches of messages into columns. Several batches are decoded at once, on different threads.
#[async_trait]
pub trait MessageDecoder: Debug + Send + Sync {
    /// The wanted columns of the rows that `messages` hold. A message may give any number of rows.
    /// The offset of a row or a fault is the position of its message in `messages`.
    ///
    /// # Errors
    /// If a message cannot be read.
    async fn decode(&self, messages: &BinaryArray) -> Result<DecodedBlock, Fault>;

    /// As [`Self::decode`], for the keys of messages.
    ///
    /// # Errors
    /// As there.
    async fn decode_keys(&self, keys: &BinaryArray) -> Result<DecodedBlock, Fault> {
        self.decode(keys).await
    }
}
