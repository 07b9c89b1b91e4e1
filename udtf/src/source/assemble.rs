//! Joining runs of rows from several splits into batches.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use datafusion::common::Result;

use super::cursor::SplitRows;

/// Batches with the rows of `runs` in their order. Long runs are passed on without a copy.
pub(crate) fn assemble(runs: &[SplitRows], batch_rows: usize) -> Result<Vec<RecordBatch>> {
    let is_short =
        |run: &SplitRows| run.rows.len() < batch_rows / 64 && run.batch.num_columns() > 0;
    let mut batches = Vec::new();
    for alike in runs.chunk_by(|a, b| is_short(a) && is_short(b)) {
        if let [run] = alike {
            batches.push(run.batch.slice(run.rows.start, run.rows.len()));
            continue;
        }
        let mut numbers = hashbrown::HashMap::new();
        let (mut sources, mut picks) = (Vec::new(), Vec::new());
        for (position, run) in alike.iter().enumerate() {
            let number = *numbers.entry(Arc::as_ptr(&run.batch)).or_insert_with(|| {
                sources.push(run.batch.as_ref());
                sources.len() - 1
            });
            picks.extend(run.rows.clone().map(|row| (number, row)));
            if position + 1 == alike.len() || picks.len() + batch_rows / 64 > batch_rows {
                batches.push(interleave_record_batch(&sources, &picks)?);
                numbers.clear();
                sources.clear();
                picks.clear();
            }
        }
    }
    Ok(batches)
}
