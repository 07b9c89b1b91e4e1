//! Converting the states of PERCENTILE in OVER and in changelogs. Format 1 may have the rows of a
//! group, where format 2 has a count of each value.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray};
use datafusion::common::{Result, exec_datafusion_err};
use serde::Deserialize;
use serde_bytes::ByteBuf;

use crate::aggregate::{decode_weighted, weighted};
use crate::state::{pack, unpack_columns};

#[derive(Deserialize)]
enum Format1Percentiles {
    /// Each row, in Arrow's row format.
    Rows(Vec<Vec<u8>>),
    /// A packed column with one array of values, and the rows that came after those.
    Gathered(ByteBuf, Vec<Vec<u8>>),
    Counted(Vec<(f64, i128)>),
}

impl Format1Percentiles {
    /// The values, each with its frequency.
    fn values(self) -> Result<Vec<(f64, i128)>> {
        let (mut values, rows) = match self {
            Self::Counted(values) => return Ok(values),
            Self::Rows(rows) => (Vec::new(), rows),
            Self::Gathered(packed, rows) => {
                let mut values = Vec::new();
                for column in unpack_columns(&packed)? {
                    let arrays = column.as_list_opt::<i32>().into_iter().flat_map(|it| it.iter());
                    arrays.flatten().for_each(|it| values.extend(weighted(&it, 0..it.len())));
                }
                (values, rows)
            }
        };
        values.extend(rows.iter().filter_map(|row| decode_weighted(row)));
        Ok(values)
    }
}

/// Converts a column of packed states. The bytes before and after the values are the same in both
/// formats.
pub(super) fn convert_percentiles(states: &ArrayRef, is_distinct: bool) -> Result<ArrayRef> {
    let unreadable = |error| exec_datafusion_err!("saved state is unreadable: {error}");
    let convert = |packed: &[u8]| {
        let state = match is_distinct {
            true => postcard::take_from_bytes::<Vec<(Vec<u8>, u64)>>(packed).map_err(unreadable)?.1,
            false => packed,
        };
        let (values, frame) =
            postcard::take_from_bytes::<Format1Percentiles>(state).map_err(unreadable)?;
        Ok([&packed[..packed.len() - state.len()], &pack(&values.values()?)?, frame].concat())
    };
    let converted = states.as_binary::<i64>().iter().flatten().map(convert);
    Ok(Arc::new(LargeBinaryArray::from_iter_values(converted.collect::<Result<Vec<_>>>()?)))
}
