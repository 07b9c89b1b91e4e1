//! Writing the rows of one bucket.
//!
//! A file stays open for as long as the keys ascend, so that rows which come in order, such as
//! windows, give one file for each commit. Rows that come only nearly in order do so too, since the
//! last of them wait for the next rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use paimon::CommitMessage;

use super::buffer::align_kinds;
use super::router::BucketRows;
use super::sorted::{KeyOrder, Layer};
use crate::connector::background::blocking;
use crate::connector::paimon::data_file::{DataFileWriter, FileFormat};
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::options;
use crate::connector::paimon::policy::Compaction;
use crate::connector::paimon::rows::Records;
use crate::error::Result;

/// What the writers of a table's buckets share.
pub(super) struct BucketFormat {
    data: Arc<FileFormat>,
    /// Set if every row also goes to a changelog file.
    changelog: Option<Arc<FileFormat>>,
    /// Set if the table has a primary key.
    order: Option<KeyOrder>,
}

impl BucketFormat {
    pub(super) fn new(handle: &Handle, overwrites: bool) -> Result<Arc<Self>> {
        let (schema, target_bytes) =
            (handle.schema(), Compaction::of(handle.schema()).target_bytes);
        let data = FileFormat::of_data(handle, target_bytes)?;
        let has_changelog =
            handle.is_keyed() && !overwrites && options::is(schema, "changelog-producer", "input");
        Ok(Arc::new(Self {
            changelog: has_changelog
                .then(|| FileFormat::of_changelog(handle, target_bytes))
                .transpose()?,
            order: (handle
                .is_keyed()
                .then(|| KeyOrder::new(schema, &schema.trimmed_primary_keys())))
            .transpose()?,
            data,
        }))
    }
}

/// Whether more rows are expected before the next commit, so that a file may stay open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Then {
    KeepOpen,
    Close,
}

pub(super) struct BucketWriter {
    format: Arc<BucketFormat>,
    data: DataFileWriter,
    changelog: Option<DataFileWriter>,
    next_sequence_number: i64,
    /// The greatest key that was written last.
    last_key: Vec<u8>,
    /// Rows that wait for the next ones, no two with one key.
    unsettled: Option<RecordBatch>,
    pub(super) is_open: bool,
}

/// What a bucket's new rows add to its files.
struct NewRecords {
    data: Vec<Layer>,
    next_sequence_number: i64,
    changelog: Option<Records>,
    unsettled: Option<RecordBatch>,
}

impl BucketWriter {
    pub(super) fn new(format: &Arc<BucketFormat>, folder: &str, next_sequence_number: i64) -> Self {
        let writer = |format| DataFileWriter::new(format, folder.to_owned());
        Self {
            format: Arc::clone(format),
            data: writer(&format.data),
            changelog: format.changelog.as_ref().map(writer),
            next_sequence_number,
            last_key: Vec::new(),
            unsettled: None,
            is_open: false,
        }
    }

    /// `rows` may be none.
    pub(super) async fn write(&mut self, rows: BucketRows, then: Then) -> Result<()> {
        let rows = self.after_unsettled(rows)?;
        if !rows.picks.is_empty() {
            match self.format.order {
                Some(_) => self.write_records(rows, then).await?,
                None => self.append(rows).await?,
            }
        }
        self.is_open = then == Then::KeepOpen;
        if self.is_open { self.data.end_row_group().await } else { self.data.end_file().await }
    }

    /// Whether its next rows are likely to begin another sorted run, since its last were in no order.
    pub(super) fn is_unordered(&self) -> bool {
        self.is_open && self.format.order.is_some() && self.unsettled.is_none()
    }

    /// Puts the unsettled rows first.
    fn after_unsettled(&mut self, mut rows: BucketRows) -> Result<BucketRows> {
        if let Some(unsettled) = self.unsettled.take() {
            let batch = rows.batches.len();
            rows.picks.splice(..0, (0..unsettled.num_rows()).map(|row| (batch, row)));
            rows.batches.push(unsettled);
        }
        align_kinds(&mut rows.batches)?;
        Ok(rows)
    }

    async fn append(&mut self, BucketRows { batches, picks }: BucketRows) -> Result<()> {
        let gather = move || Ok(interleave_record_batch(&Vec::from_iter(&batches), &picks)?);
        self.data.write(&blocking(gather).await?).await
    }

    async fn write_records(&mut self, rows: BucketRows, then: Then) -> Result<()> {
        let (format, first_number) = (Arc::clone(&self.format), self.next_sequence_number);
        let new = blocking(move || new_records(&format, rows, first_number, then)).await?;
        (self.next_sequence_number, self.unsettled) = (new.next_sequence_number, new.unsettled);
        for Layer { records, keys: [first_key, last_key] } in new.data {
            if first_key <= std::mem::replace(&mut self.last_key, last_key) {
                self.data.end_file().await?;
            }
            self.data.write_records(&records).await?;
        }
        if let Some((writer, records)) = self.changelog.as_mut().zip(new.changelog) {
            writer.write_records(&records).await?;
            writer.end_file().await?;
        }
        Ok(())
    }

    /// Adds the files that have ended to `message`.
    pub(super) fn hand_over(&mut self, message: &mut CommitMessage) {
        message.new_files.extend(self.data.take_files());
        message
            .new_changelog_files
            .extend(self.changelog.iter_mut().flat_map(|it| it.take_files()));
    }

    /// Deletes all that it has not handed over.
    pub(super) async fn abort(&mut self) {
        for writer in self.changelog.iter_mut().chain([&mut self.data]) {
            writer.abort().await;
        }
    }
}

/// Unsettled rows get their numbers with the next rows, so each file's are above the last one's.
fn new_records(
    format: &BucketFormat,
    rows: BucketRows,
    first_number: i64,
    then: Then,
) -> Result<NewRecords> {
    let order = format.order.as_ref().expect("the table has a primary key");
    let mut sorted = order.sort(rows)?;
    let (changelog, unsettled) = match (&format.changelog, then) {
        (Some(_), _) => (Some(sorted.all(first_number)?), None),
        (None, Then::KeepOpen) => (None, sorted.take_unsettled()?),
        (None, Then::Close) => (None, None),
    };
    let (data, next_sequence_number) = sorted.merged(first_number)?;
    Ok(NewRecords { data, next_sequence_number, changelog, unsettled })
}
