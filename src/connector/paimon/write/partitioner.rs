//! Which of several writers gets a row, so that no bucket has two.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::error::Result as DataFusionResult;
use paimon::arrow::build_target_arrow_schema;
use paimon::spec::BucketFunctionType;
use windrow_udtf::Partitioner;

use super::key_hash::key_hashes;
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::{layout, options, types};
use crate::error::Result;

/// It takes rows as the table's sink does.
pub(super) fn partitioner(handle: &Handle) -> Partitioner {
    let handle = handle.clone();
    Arc::new(move |rows| -> DataFusionResult<_> { Ok(hashes(&handle, rows)?) })
}

/// By partition and bucket. Where only a writer can tell the bucket, it gets a whole partition, or
/// the whole table if keys move between partitions.
pub(super) fn hashes(handle: &Handle, rows: &RecordBatch) -> Result<Vec<u32>> {
    let (schema, mut hashes) = (handle.schema(), vec![0_u32; rows.num_rows()]);
    if options::moves_between_partitions(schema) {
        return Ok(hashes);
    }
    let rows = types::convert(rows, &build_target_arrow_schema(schema.fields())?)?;
    let hash_by =
        |key: &[String]| key_hashes(&rows, &layout::positions(schema, key), schema.fields());
    if !schema.partition_keys().is_empty() {
        hashes = hash_by(schema.partition_keys())?.into_iter().map(|it| it as u32 >> 1).collect();
    }
    let (options, buckets) = (schema.core_options(), schema.core_options().bucket());
    if buckets > 1 && matches!(options.bucket_function_type()?, BucketFunctionType::Default) {
        for (hash, key) in hashes.iter_mut().zip(hash_by(&schema.bucket_keys())?) {
            *hash += (key % buckets).unsigned_abs();
        }
    }
    Ok(hashes)
}
