//! What the general readers do with a line that they cannot read.

use super::strict::{first_value, without_half_pairs};
use crate::error::Result;
use crate::format::{DecodedBlock, Fault};

/// A general reader, at work on one block.
pub(super) trait LineReader {
    /// Adds all the rows of a line, or none.
    fn add_line(&mut self, offset: usize, line: &[u8]) -> Result<()>;

    /// All that is known of the block but its columns.
    fn rows(&mut self) -> &mut DecodedBlock;

    fn add_lines<'a>(
        &mut self,
        lines: impl Iterator<Item = (usize, &'a [u8])>,
        ignores_errors: bool,
    ) -> Result<(), Fault> {
        for (offset, line) in lines {
            if self.add_line(offset, line).is_err() {
                let added = self.add_bad_line(offset, line, ignores_errors);
                added.map_err(|error| Fault { offset, error })?;
            }
        }
        Ok(())
    }

    /// Saves what can be saved of a line that [`Self::add_line`] has refused, or says what is wrong.
    #[cold]
    fn add_bad_line(&mut self, offset: usize, line: &[u8], ignores_errors: bool) -> Result<()> {
        let whole = without_half_pairs(line);
        let (mut line, rest) = first_value(&whole);
        // Flink reads the first value, and passes over the rest without a word.
        match rest {
            [] | [b','] => {}
            _ if ignores_errors => {
                self.rows().reject(offset, "it follows the value on its line", rest)
            }
            _ => line = &whole,
        }
        match self.add_line(offset, line) {
            Err(error) if ignores_errors => self.rows().reject(offset, error, line),
            added => added?,
        }
        Ok(())
    }
}
