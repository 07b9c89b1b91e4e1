//! Whether an INT96 column has nanoseconds, which its type does not tell.
//!
//! Spark writes microseconds, and years that nanoseconds cannot count. Hive, Impala and Flink may
//! write nanoseconds.

use parquet::basic::Type as PhysicalType;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{Int96, Int96Type};
use parquet::errors::Result;
use parquet::schema::types::SchemaDescriptor;

use super::group::Fetched;

/// How many rows are decoded at once.
const BATCH_ROWS: usize = 8192;

pub(super) fn is_int96(schema: &SchemaDescriptor, leaf: usize) -> bool {
    schema.column(leaf).physical_type() == PhysicalType::INT96
}

/// The first of the fetched columns that has a value between two microseconds.
pub(in crate::connector::filesystem) fn leaf_with_nanos(
    fetched: &Fetched,
) -> Result<Option<usize>> {
    let has_nanos = |value: &Int96| {
        let nanos_of_day = i64::from(value.data()[1]) << 32 | i64::from(value.data()[0]);
        nanos_of_day % 1000 != 0
    };
    let schema = fetched.group.schema_descr();
    for &leaf in fetched.leaves.iter().filter(|leaf| is_int96(schema, **leaf)) {
        let mut reader =
            ColumnReaderImpl::<Int96Type>::new(schema.column(leaf), fetched.pages(leaf)?);
        loop {
            let (mut values, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
            let (defined, repeated) = (Some(&mut defined), Some(&mut repeated));
            if reader.read_records(BATCH_ROWS, defined, repeated, &mut values)?.0 == 0 {
                break;
            }
            if values.iter().any(has_nanos) {
                return Ok(Some(leaf));
            }
        }
    }
    Ok(None)
}
