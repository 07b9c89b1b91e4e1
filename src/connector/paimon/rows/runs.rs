//! Reading a bucket's files side by side, in the order of their keys.
//!
//! Files whose keys do not overlap form a *run*, and are read one after another. Each run holds a
//! batch. A *chunk* takes from all of them the records up to the lowest of their last keys, and so
//! has all the records of each of its keys.
//!
//! ```text
//! run 1    a  c  d │ g  h
//! run 2    b  c  d │
//! run 3    c       │ e
//! ```

use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, future, stream};
use paimon::DataSplit;

use super::file::FileReader;
use super::merge::{Merger, Slice};
use super::records::{Batches, Records};
use crate::connector::background::blocking;
use crate::connector::paimon::stats;
use crate::error::Result;

/// One record for each key in the files of `split`: what the merge engine makes of its records.
/// A key whose row is deleted, or that has only a retraction, keeps that record.
pub(super) fn merged(
    reader: FileReader,
    split: DataSplit,
    merger: Arc<Merger>,
) -> Result<Batches<Records>> {
    let merge = {
        let merger = Arc::clone(&merger);
        move |slices: Vec<Slice>| {
            let merger = Arc::clone(&merger);
            blocking(move || merger.merge(&slices))
        }
    };
    Ok(chunks(reader, split, merger)?.and_then(merge).boxed())
}

pub(super) fn chunks(
    reader: FileReader,
    split: DataSplit,
    merger: Arc<Merger>,
) -> Result<Batches<Vec<Slice>>> {
    let ranges = stats::key_ranges(split.data_files().iter(), &merger.engine.table)?;
    let (split, runs) = (Arc::new(split), pack(&ranges));
    let reader = if runs.len() > 1 { reader.side_by_side() } else { reader };
    let run = |files: Vec<usize>| {
        let (reader, split, merger) = (reader.clone(), Arc::clone(&split), Arc::clone(&merger));
        let read = {
            let merger = Arc::clone(&merger);
            move |at| read_slices(reader.clone(), Arc::clone(&split), at, Arc::clone(&merger))
        };
        let slices = stream::iter(files).then(read).try_flatten().fuse().boxed();
        Run { slices, merger, current: None, ahead: None }
    };
    let runs = Vec::from_iter(runs.into_iter().map(run));
    Ok(stream::try_unfold(runs, next_chunk).boxed())
}

/// Divides files, which are given by the ranks of their least and greatest keys, into few runs.
fn pack(ranges: &[(usize, usize)]) -> Vec<Vec<usize>> {
    let (mut files, mut runs) = (Vec::from_iter(0..ranges.len()), Vec::<Vec<usize>>::new());
    files.sort_by_key(|at| ranges[*at]);
    for at in files {
        match runs.iter_mut().find(|run| ranges[run[run.len() - 1]].1 < ranges[at].0) {
            Some(run) => run.push(at),
            None => runs.push(vec![at]),
        }
    }
    runs
}

async fn read_slices(
    reader: FileReader,
    split: Arc<DataSplit>,
    at: usize,
    merger: Arc<Merger>,
) -> Result<Batches<Slice>> {
    let level = split.data_files()[at].level;
    let records = reader.records(&split, at, merger.engine.fields()).await?;
    let records = records.try_filter(|records| future::ready(records.rows.num_rows() > 0));
    Ok(records.map(move |records| merger.slice(records?, level)).boxed())
}

struct Run {
    slices: Batches<Slice>,
    merger: Arc<Merger>,
    /// What is left of its batch, and the batch after that.
    current: Option<Slice>,
    ahead: Option<Slice>,
}

impl Run {
    /// Gives it a batch with records left, unless it has ended.
    async fn refill(&mut self) -> Result<()> {
        if self.current.as_ref().is_some_and(|slice| !slice.rows.is_empty()) {
            return Ok(());
        }
        self.current = match self.ahead.take() {
            None => self.slices.try_next().await?,
            ahead => ahead,
        };
        // Some writers put a key in a file more than once. Its records must be in one batch.
        while let Some(current) = &mut self.current
            && let Some(next) = self.slices.try_next().await?
        {
            if next.key(0) != last_key(current) {
                self.ahead = Some(next);
                break;
            }
            let both = Records::concat(&[current.records.clone(), next.records])?;
            *current = self.merger.slice(both, current.level)?;
        }
        Ok(())
    }
}

fn last_key(slice: &Slice) -> &[u8] {
    slice.key(slice.rows.end - 1)
}

async fn next_chunk(mut runs: Vec<Run>) -> Result<Option<(Vec<Slice>, Vec<Run>)>> {
    try_join_all(Vec::from_iter(runs.iter_mut().map(Run::refill))).await?;
    runs.retain(|run| run.current.is_some());
    let bound = runs.iter().flat_map(|run| &run.current).map(last_key).min();
    let Some(bound) = bound.map(<[u8]>::to_vec) else { return Ok(None) };
    let mut chunk = Vec::new();
    for slice in runs.iter_mut().flat_map(|run| &mut run.current) {
        let end = match last_key(slice) == bound {
            true => slice.rows.end,
            false => slice.partition_point(|key| key <= &bound[..]),
        };
        let mut taken = slice.clone();
        (taken.rows.end, slice.rows.start) = (end, end);
        chunk.extend((!taken.rows.is_empty()).then_some(taken));
    }
    Ok(Some((chunk, runs)))
}
