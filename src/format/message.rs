//! What a format must provide to read and write messages, such as Kafka's.
//!
//! ```text
//! 'format' = 'name' ──▶ FormatFactory ──▶ Format ──▶ MessageDecoder
//!                       one a session     one a table  one a scan
//! ```

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::datatypes::Fields;
use async_trait::async_trait;

use super::decoded::{DecodedBlock, Fault};
use crate::error::Result;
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

    /// Whether a message that cannot be read is [rejected](DecodedBlock::reject), and the job goes on.
    fn ignores_parse_errors(&self) -> bool {
        false
    }

    /// A decoder for one scan. `declared` is all the columns of a message, and `wanted` those that
    /// the scan reads, which may be none.
    fn decoder(&self, declared: &Fields, wanted: &Fields) -> Box<dyn MessageDecoder>;

    /// A message for each row.
    ///
    /// # Errors
    /// If a value cannot be written.
    async fn encode(&self, rows: &RecordBatch) -> Result<BinaryArray>;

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
