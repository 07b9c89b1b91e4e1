//! Telling whether two sets of files have the same rows, however those are spread over buckets.

use std::hash::BuildHasher;

use datafusion::common::hash_utils::{RandomState, create_hashes};
use foldhash::quality::FixedState;
use futures::TryStreamExt;

use super::bucket::BucketCommit;
use super::files::{MaskedFile, SortedReader};
use crate::error::Result;

/// Whether the buckets of one partition have the same rows after a commit as before it.
pub(super) async fn keeps_rows(reader: &SortedReader, buckets: &[BucketCommit]) -> Result<bool> {
    let before = Vec::from_iter(buckets.iter().map(|it| it.before.clone()));
    let after = Vec::from_iter(buckets.iter().map(|it| it.after.clone()));
    if before.iter().all(Vec::is_empty) || after.iter().all(Vec::is_empty) {
        return Ok(false);
    }
    Ok(digest(reader, before).await? == digest(reader, after).await?)
}

/// The number of rows, and the sum of their hashes.
async fn digest(reader: &SortedReader, buckets: Vec<Vec<MaskedFile>>) -> Result<(usize, u64)> {
    let (mut count, mut sum, mixer) = (0, 0_u64, FixedState::default());
    for files in buckets {
        let mut batches = reader.rows(files, None);
        while let Some(records) = batches.try_next().await? {
            let mut rows = vec![0_u64; records.rows.num_rows()];
            // DataFusion's hash of a whole row does not tell in which column a NULL is.
            for column in records.rows.columns() {
                let mut values = vec![0; rows.len()];
                create_hashes([column], &RandomState::with_seed(0), &mut values)?;
                for (at, (row, value)) in rows.iter_mut().zip(values).enumerate() {
                    *row = mixer.hash_one((*row, value, column.is_null(at)));
                }
            }
            count += rows.len();
            sum = rows.into_iter().fold(sum, u64::wrapping_add);
        }
    }
    Ok((count, sum))
}
