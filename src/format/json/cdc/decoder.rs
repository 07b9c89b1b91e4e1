//! Decoding CDC messages: by the fast path if it takes them all, and else by the general reader.

use std::ops::Range;

use arrow::datatypes::Fields;

use super::general;
use super::options::CdcFormat;
use super::plan::ReadPlan;
use super::scanned::Scanner;
use crate::format::{DecodedBlock, Fault, filled_lines};

impl CdcFormat {
    /// A decoder of the `wanted` columns, and then of some `metadata`, by position among all keys.
    pub(crate) fn cdc_decoder(&self, wanted: &Fields, metadata: &[usize]) -> CdcDecoder {
        let metadata = metadata.iter().map(|at| &self.envelope.metadata[*at]).collect();
        let plan = ReadPlan { format: self.clone(), wanted: wanted.clone(), metadata };
        CdcDecoder { scanner: Scanner::new(&plan), plan }
    }
}

#[derive(Debug)]
pub(crate) struct CdcDecoder {
    pub(super) plan: ReadPlan,
    pub(super) scanner: Option<Scanner>,
}

impl CdcDecoder {
    pub(in crate::format) fn decode_lines(&self, block: &[u8]) -> Result<DecodedBlock, Fault> {
        let lines = filled_lines(block).map(|(offset, line)| {
            let start = block.len() - block[offset..].trim_ascii_start().len();
            (offset, start..start + line.len())
        });
        self.decode_records(block, lines)
    }

    /// Each message comes with its offset, and with where it is in `block`.
    pub(crate) fn decode_records(
        &self,
        block: &[u8],
        records: impl Iterator<Item = (usize, Range<usize>)>,
    ) -> Result<DecodedBlock, Fault> {
        // Kafka's console consumer prints a tombstone as `null`.
        let is_tombstone =
            |at: &Range<usize>| matches!(block[at.clone()].trim_ascii(), b"" | b"null");
        let messages = Vec::from_iter(records.filter(|(_, at)| !is_tombstone(at)));
        match self.scanner.as_ref().and_then(|it| it.read(&self.plan, block, &messages)) {
            Some(rows) => Ok(rows),
            None => {
                let messages = messages.into_iter();
                general::read(
                    &self.plan,
                    messages.map(|(offset, at)| (offset, block[at].trim_ascii())),
                )
            }
        }
    }
}
