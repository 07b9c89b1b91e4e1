//! Changes as CDC messages, byte for byte as Flink writes them.
//!
//! A message has one image, so an update is a delete and then an insert.

use std::fmt::Write;

use arrow::array::{Int8Array, RecordBatch, StringArray};
use windrow_udtf::Change;

use super::options::CdcFormat;
use crate::error::Result;
use crate::format::text;

impl CdcFormat {
    /// A message for each row. With no `changes`, all are inserts.
    pub(in crate::format) fn messages(
        &self,
        rows: &RecordBatch,
        changes: Option<&Int8Array>,
    ) -> Result<StringArray> {
        let [added, removed] = [self.envelope.added, self.envelope.removed].map(|parts| {
            parts.map(|part| match self.json.omit_null_fields {
                true => part.replace(r#""before":null,"#, "").replace(r#""after":null,"#, ""),
                false => part.to_owned(),
            })
        });
        let images = self.json.objects_as_flink(rows)?;
        text::each(&images, |row, out| {
            let [start, end] =
                if Change::at(changes, row).is_retraction() { &removed } else { &added };
            [start, images.value(row), end].into_iter().try_for_each(|part| out.write_str(part))
        })
    }
}
