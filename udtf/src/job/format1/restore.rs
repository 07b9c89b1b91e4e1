//! Handing the state of format 1 to the operators and tables of a job.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use datafusion::common::{Result, internal_err};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::layout::{Format1Layout, check_format1, had_interleave};
use super::tables::{convert_input, convert_tables, convert_wide_input};
use crate::job::nodes::JobNodes;
use crate::job::saved::{RecordChain, ReplayedState, missing_part};
use crate::operator::{
    Aggregation, GROUP_KEYS_FROM, KeyedState, OperatorTime, PARTIALS_TABLE, RESULTS_TABLE,
    SharedKeyedState,
};
use crate::state::{
    Disk, RANK_COLUMNS, Sorter, StateDelta, StateTables, hashes_of, key_hashes, unnamed, unpack,
    unpack_columns,
};
use crate::time::Watermark;

pub(crate) const FORMAT_1: u8 = 1;

/// The records of format 1. Its deltas are numbered: first the operators', and then the tables'.
pub(crate) type Format1Chain = RecordChain<Format1Layout, usize>;

/// The hashes from the first number up to the second.
#[derive(Clone, Copy, Deserialize)]
struct HashRange(u64, u64);

impl HashRange {
    const ALL: Self = Self(0, 1 << 32);

    fn contains(self, hash: u32) -> bool {
        (self.0..self.1).contains(&hash.into())
    }

    /// The rows of `tables` whose keys have one of the hashes.
    fn select(self, tables: StateTables) -> Result<StateTables> {
        let mut selected = StateTables::default();
        for (name, batches) in tables.into_tables() {
            for rows in batches {
                let is_own = hashes_of(rows.columns()).iter().map(|hash| self.contains(*hash));
                selected.add(&name, filter_record_batch(&rows, &Vec::from_iter(is_own).into())?);
            }
        }
        Ok(selected)
    }
}

/// Some keys on disk: their hashes, the pages of a delta, the pages of deferred rows, and two
/// sizes. Several shares may have the same pages.
#[derive(Deserialize)]
#[expect(dead_code, reason = "the sizes must be read to reach the next share")]
struct KeyShare(HashRange, Vec<u64>, Vec<(u64, OperatorTime)>, Option<usize>, usize);

/// Some keys of a window aggregate on disk, in *lanes* that each have all their groups, but only
/// the values of COUNT(DISTINCT) with some hashes.
type WindowShare = (HashRange, Vec<(HashRange, Vec<WindowPage>)>);

/// A page of groups, the first and the last of their windows that have yet to fire, and two sizes.
type WindowPage = (u64, (i64, i64), usize, usize);

/// Restores the operators of `job`, and gives the state of each of its tables.
pub(crate) fn restore_format1(
    saved: ReplayedState<Format1Layout, usize>,
    job: &JobNodes,
    disk: &Disk,
) -> Result<Vec<StateDelta>> {
    check_format1(&saved.layout, &job.layout)?;
    let mut deltas = saved.deltas.into_values();
    for ((query, node), operator) in &job.operators {
        let node = &job.layout.0[*query].nodes[*node];
        if node.is_optional {
            continue;
        }
        let Some(state) = (operator.as_ref() as &dyn Any).downcast_ref::<SharedKeyedState>() else {
            return internal_err!("an operator is not keyed");
        };
        let (state, mut next) =
            (&mut *state.between_steps()?, || deltas.next().ok_or_else(missing_part));
        let (interleaved, factory) =
            (had_interleave(node).then(&mut next).transpose()?, Arc::clone(&state.factory));
        match (factory.operator.as_ref() as &dyn Any).downcast_ref() {
            Some(aggregation) => restore_windows(next()?, aggregation, state)?,
            None => restore_keyed(next()?, state, disk)?,
        }
        interleaved.map(|it| defer_interleaved(&it, state)).transpose()?;
    }
    deltas.map(with_timer_time).collect()
}

/// The first release counted timers in processing time, and so saved no time of their own.
fn with_timer_time(mut table: StateDelta) -> Result<StateDelta> {
    if let [only] = &table.summaries[..] {
        let (_watermark_ms, processing_ms): (i64, i64) = unpack(only)?;
        table.summarize(&(processing_ms, processing_ms))?;
    }
    Ok(table)
}

fn first_summary<T: DeserializeOwned>(saved: &StateDelta) -> Result<T> {
    unpack(saved.summaries.first().ok_or_else(missing_part)?)
}

fn restore_keyed(saved: StateDelta, state: &mut KeyedState, disk: &Disk) -> Result<()> {
    let (rows_seen, shares): (u64, Option<Vec<KeyShare>>) = first_summary(&saved)?;
    let factory = Arc::clone(&state.factory);
    // Rows were counted before grouping sets copied them, and the rows of both inputs together.
    let copies = factory.selectors[0].copies();
    state.rows_seen.fill((rows_seen as usize * copies) as i64);
    state.add_tables(convert_tables(&saved, &factory)?, &saved.summaries[1..])?;
    // The rows that were deferred at one time are taken together, whichever shares they were for.
    let mut deferred = BTreeMap::<_, Vec<_>>::new();
    for KeyShare(hashes, pages, rows, ..) in shares.into_iter().flatten() {
        let mut share = StateDelta::default();
        for page in pages {
            share.take_item(unpack(&saved.page(page)?.read()?)?, disk)?;
        }
        let summaries = share.summaries.get(1..).unwrap_or_default();
        state.add_tables(hashes.select(convert_tables(&share, &factory)?)?, summaries)?;
        for (page, now) in rows {
            deferred.entry((now.watermark, now.now_ms)).or_default().push((hashes, page));
        }
    }
    for ((watermark, now_ms), pages) in deferred {
        let mut rows = StateTables::default();
        for (hashes, page) in pages {
            rows.append(
                hashes.select(convert_input(
                    unpack_columns(&saved.page(page)?.read()?)?,
                    &factory,
                )?)?,
            );
        }
        state.defer(rows, OperatorTime { watermark, now_ms })?;
    }
    Ok(())
}

/// Hands an interval join the wide rows that were waiting to be put in order.
fn defer_interleaved(saved: &StateDelta, state: &mut KeyedState) -> Result<()> {
    let (factory, mut sorter) = (Arc::clone(&state.factory), Sorter::default());
    let waiting =
        saved.tables.get(RESULTS_TABLE).iter().map(|rows| unnamed(rows.columns()[1..].to_vec()));
    for rows in sorter.advance(waiting.collect::<Result<_>>()?, Watermark::END)? {
        let (first, count) = (state.rows_seen[0], rows.num_rows() as i64);
        state.rows_seen.fill(first + count);
        let mut columns = rows.columns()[..rows.num_columns() - RANK_COLUMNS].to_vec();
        columns.push(Arc::new(Int64Array::from_iter_values(first..first + count)));
        let wide_columns = columns.len() - 1;
        state.defer(convert_wide_input(&columns, wide_columns, &factory)?, OperatorTime::START)?;
    }
    Ok(())
}

fn restore_windows(
    saved: StateDelta,
    aggregation: &Aggregation,
    state: &mut KeyedState,
) -> Result<()> {
    let (next_window, shares): (Option<i64>, Option<Vec<WindowShare>>) = first_summary(&saved)?;
    let factory = Arc::clone(&state.factory);
    let mut add = |mut columns: Vec<ArrayRef>, keys: HashRange, first_open: i64| {
        let firsts = columns[1].as_primitive::<Int64Type>();
        columns[1] = Arc::new(firsts.unary::<_, Int64Type>(|first| first.max(first_open)));
        // Slices that have lost windows may have become equal. Rows of different entries are
        // merged.
        let (count, keys_from) = (columns[0].len(), 1 + GROUP_KEYS_FROM);
        let hashes = key_hashes(&columns[keys_from..keys_from + factory.key_types.len()], count)?;
        let rows = factory.schema.rows(
            PARTIALS_TABLE,
            (0..count as u64).collect(),
            hashes,
            columns.drain(1..),
        );
        let mut tables = StateTables::default();
        tables.add(PARTIALS_TABLE, rows?);
        state.add_tables(keys.select(tables)?, &[])
    };
    for (keys, lanes) in shares.into_iter().flatten() {
        for (lane, (values, pages)) in lanes.into_iter().enumerate() {
            for (page, (first_open, _), ..) in pages {
                // The first lane keeps the other calls, and the others only their own values.
                let own_part = usize::from(lane > 0);
                let part_of = |hash| if values.contains(hash) { own_part } else { 1 - own_part };
                let columns = unpack_columns(&saved.page(page)?.read()?)?;
                add(
                    aggregation.split_values((&columns, 1), 2, part_of)?.swap_remove(own_part),
                    keys,
                    first_open,
                )?;
            }
        }
    }
    let mut partials = saved.tables.get(PARTIALS_TABLE).iter();
    partials.try_for_each(|rows| {
        add(rows.columns().to_vec(), HashRange::ALL, next_window.unwrap_or(i64::MIN))
    })
}
