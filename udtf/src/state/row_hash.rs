//! The hash by which a retraction finds its row among those of a key.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};

use super::row_format::RowFormat;

/// A hash of each of this many `rows`. No checkpoint holds it, so it may change with any release.
pub(crate) fn row_hashes(
    columns: impl IntoIterator<Item = ArrayRef>,
    rows: usize,
) -> Result<Vec<u64>> {
    let (mut parts, mut hashes) = (Vec::<ArrayRef>::new(), vec![0; rows]);
    // DataFusion's hash skips a NULL, and so could not tell (1, NULL) from (NULL, 1).
    for column in columns {
        if column.data_type().is_nested() {
            parts.push(Arc::new(
                RowFormat::of(column.data_type())?.encode(&[column])?.try_into_binary()?,
            ));
        } else {
            parts.extend([Arc::new(arrow::compute::is_null(&column)?), column]);
        }
    }
    create_hashes(&parts, &RandomState::with_seed(0x7261_6e6b), &mut hashes)?;
    Ok(hashes)
}
