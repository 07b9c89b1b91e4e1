//! What one commit has done to the rows of one bucket.

use std::sync::Arc;

use arrow::array::Int64Array;
use futures::stream::TryChunksError;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::files::{MaskedFile, SortedReader};
use super::probe::{LISTED_KEYS, Probe};
use crate::connector::paimon::rows::{Batches, Records, Updates, changes_between};
use crate::connector::paimon::stats;
use crate::error::Result;

/// A commit's keys are looked for a batch at a time, if the files to search have so many times its
/// rows and it has at most so many batches. Otherwise most pages are read anyway.
const SPARSE: i64 = 16;

/// How many batches of keys are otherwise looked for at once.
const DENSE_BATCHES: usize = 32;

#[derive(Debug, Clone, Default)]
pub(super) struct BucketCommit {
    pub(super) before: Vec<MaskedFile>,
    pub(super) after: Vec<MaskedFile>,
    /// The files that it has added, removed or masked anew. No other key can have changed.
    pub(super) touched: Vec<MaskedFile>,
    /// Whether it has only added files.
    pub(super) only_adds: bool,
}

impl BucketCommit {
    /// Leaves out the files whose keys lie apart from those of all the touched ones.
    pub(super) fn narrow(&mut self, reader: &SortedReader) -> Result<()> {
        for files in [&mut self.before, &mut self.after] {
            let all = self.touched.iter().chain(files.iter()).map(MaskedFile::meta);
            let ranges = stats::key_ranges(all, reader.table.schema())?;
            let (touched, own) = ranges.split_at(self.touched.len());
            let mut own = own.iter();
            files.retain(|_| {
                own.next()
                    .is_some_and(|own| touched.iter().any(|it| it.0 <= own.1 && own.0 <= it.1))
            });
        }
        Ok(())
    }

    /// Whether it has only added records, each with a higher sequence number than any before it.
    pub(super) fn is_newest(&self) -> bool {
        let newest = self.before.iter().map(|file| file.meta().max_sequence_number).max();
        self.only_adds && self.touched.iter().all(|it| Some(it.meta().min_sequence_number) > newest)
    }

    /// Whether one of the touched files may have a retraction.
    pub(super) fn has_retractions(&self) -> bool {
        self.touched.iter().any(|file| file.meta().delete_row_count != Some(0))
    }

    /// The changes of the touched keys. If the commit `replaces` rows, its records are the new rows.
    /// With `Updates::Written`, each of these keys that had a row and has one gives an update.
    pub(super) fn changes(
        self,
        reader: &SortedReader,
        replaces: bool,
        updates: Updates,
    ) -> Batches<Records> {
        let key = Vec::from_iter(0..stats::key_fields(reader.table.schema()).len());
        if self.is_whole() {
            let (before, after) = (reader.rows(self.before, None), reader.rows(self.after, None));
            return changes_between(before, renumbered(after), key, updates);
        }
        let rows_in =
            |files: &[MaskedFile]| files.iter().map(|it| it.meta().row_count).sum::<i64>();
        let count = rows_in(&self.touched);
        let is_sparse =
            count * SPARSE <= rows_in(&self.before) && count <= SPARSE * LISTED_KEYS as i64;
        let mut of_touched = reader.clone();
        of_touched.fields.truncate(if replaces { usize::MAX } else { key.len() });
        let chunks = of_touched.records(self.touched.clone());
        let chunks = chunks.try_filter(|records| future::ready(records.rows.num_rows() > 0));
        let chunks = chunks.try_chunks(if is_sparse { 1 } else { DENSE_BATCHES });
        let (reader, commit) = (reader.clone(), Arc::new(self));
        let changes = chunks.map(move |chunk| {
            let written = Records::concat(&chunk.map_err(|TryChunksError(_, error)| error)?)?;
            let probe = Probe::new(&written.rows, reader.table.schema())?;
            let before = probe.rows(&reader, &commit.before)?;
            let after = match replaces {
                true => stream::iter(slices(&written)).map(Ok).boxed(),
                false => probe.rows(&reader, &commit.after)?,
            };
            Result::<_>::Ok(changes_between(
                before,
                renumbered(after),
                key.clone(),
                updates.clone(),
            ))
        });
        changes.try_flatten().boxed()
    }

    /// Whether every key in its files is touched, so that there are none to pick out.
    fn is_whole(&self) -> bool {
        let is_touched = |file: &MaskedFile| {
            self.touched.iter().any(|it| it.entry.identity() == file.entry.identity())
        };
        self.before.iter().chain(&self.after).all(is_touched)
    }
}

/// Marks the rows after a commit as written, by another sequence number than those before it have.
fn renumbered(after: Batches<Records>) -> Batches<Records> {
    let renumber = |records: Records| Records {
        sequence_numbers: Int64Array::from_value(1, records.rows.num_rows()),
        ..records
    };
    after.map_ok(renumber).boxed()
}

fn slices(records: &Records) -> Vec<Records> {
    let count = records.rows.num_rows();
    let slice = |start: usize| records.slice(start..count.min(start + LISTED_KEYS));
    (0..count).step_by(LISTED_KEYS).map(slice).collect()
}
