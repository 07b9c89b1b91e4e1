//! Timestamps as Flink stores them in Parquet, unless `parquet.utc-timezone` is true.
//!
//! Flink takes every value for a local time, and stores the instant at which its zone shows that
//! time. It does so for a `TIMESTAMP_LTZ` too, whose value is its time in UTC. What it stores for
//! one is therefore not its instant, although in the files of every other writer it is.
//!
//! ```text
//! in Shanghai      TIMESTAMP 10:00    TIMESTAMP_LTZ 10:00, which is 02:00 UTC
//! Flink stores     02:00 UTC          18:00 UTC on the day before
//! ```

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Fields, Schema};

use crate::error::Result;
use crate::format::convert::{Converter, Misfit};
use crate::format::zone::relabeled;
use crate::types::UTC;
use crate::types::zone::Zone;

/// What Flink calls the schema of a file. It tells that the file's timestamps are stored this way.
pub(in crate::connector::filesystem) const SCHEMA_NAME: &str = "flink_schema";

/// The columns as they are stored: every timestamp is an instant.
pub(in crate::connector::filesystem) fn stored_fields(fields: &Fields) -> Fields {
    relabeled(fields, &|_| Some(UTC))
}

/// The columns as [`decode`] gives them: every timestamp is a local time.
pub(super) fn decoded_fields(fields: &Fields) -> Fields {
    relabeled(fields, &|_| None)
}

/// The rows as a Flink in `zone` would store them.
pub(in crate::connector::filesystem) fn encode(
    rows: &RecordBatch,
    zone: Zone,
) -> Result<RecordBatch> {
    let fields = rows.schema_ref().fields();
    convert(&convert(rows, decoded_fields(fields), Zone::UTC)?, stored_fields(fields), zone)
}

/// The values that a Flink in `zone` had. That of a `TIMESTAMP_LTZ` is its time in UTC.
pub(in crate::connector::filesystem) fn decode(
    stored: &RecordBatch,
    zone: Zone,
) -> Result<RecordBatch> {
    convert(stored, decoded_fields(stored.schema_ref().fields()), zone)
}

fn convert(rows: &RecordBatch, fields: Fields, zone: Zone) -> Result<RecordBatch> {
    let columns = Converter::in_zone(zone).columns(rows.columns(), &fields);
    Ok(RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        columns.map_err(Misfit::into_error)?,
        &RecordBatchOptions::new().with_row_count(Some(rows.num_rows())),
    )?)
}
