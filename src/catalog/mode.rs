//! Whether a query runs as a stream or as a batch.

/// `execution.runtime-mode`. In batch mode tables have no watermark, so no row is late.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum RuntimeMode {
    #[default]
    Streaming,
    Batch,
}
