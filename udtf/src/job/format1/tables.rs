//! Turning the tables of a keyed operator from format 1 into format 2.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, UInt64Type};
use datafusion::common::{Result, internal_err};
use hashbrown::HashMap;

use super::percentiles::convert_percentiles;
use crate::aggregate::state_column;
use crate::job::saved::missing_part;
use crate::operator::{
    FIRST_ROWS_TABLE, Grouping, INTERVAL_SIDE_TABLES, Interleave, IntervalJoin, KEYS_TABLE, Over,
    OverFunction, RESULTS_TABLE, ROWS_TABLE, SavedJoinRow, Sessions, ShardFactory, WAITING_TABLE,
    WINDOW_SIDE_TABLES, WindowJoin, input_table,
};
use crate::state::{
    RANK_COLUMNS, StateDelta, StateTables, entries_of, key_hashes, pack_all, unpack, unpack_at,
};
use crate::time::Watermark;

/// Collects the tables of format 2.
struct Converter<'a> {
    factory: &'a ShardFactory,
    /// The key hash of each entry that is a slot.
    hashes: HashMap<u64, u32>,
    tables: StateTables,
}

/// The tables of `saved`, for the operator of `factory`.
pub(super) fn convert_tables(saved: &StateDelta, factory: &ShardFactory) -> Result<StateTables> {
    let mut converter =
        Converter { factory, hashes: HashMap::new(), tables: StateTables::default() };
    let batches = |table| {
        saved.tables.get(table).iter().map(|it| (entries_of(it.columns()), &it.columns()[1..]))
    };
    batches(KEYS_TABLE).try_for_each(|(entries, columns)| converter.add_keys(entries, columns))?;
    batches(ROWS_TABLE)
        .try_for_each(|(entries, columns)| converter.add_rows(entries, columns, saved))?;
    batches(FIRST_ROWS_TABLE)
        .try_for_each(|(entries, columns)| converter.add_sorted(entries, columns))?;
    for (entries, columns) in batches(WAITING_TABLE) {
        // A waiting row of OVER ends with the entry of its slot, its origin and its rank.
        let slots = columns[columns.len() - RANK_COLUMNS - 2].as_primitive::<UInt64Type>();
        converter.add(WAITING_TABLE, entries, converter.hashes_of(slots.values())?, columns)?;
    }
    for (entries, columns) in batches(RESULTS_TABLE) {
        let mut columns = columns.to_vec();
        if converter.operator::<Interleave>().is_some() {
            // The number of the input stood before the rank, as well as in it.
            columns.remove(columns.len() - RANK_COLUMNS - 1);
        }
        converter.add(RESULTS_TABLE, entries, vec![0; entries.len()], &columns)?;
    }
    Ok(converter.tables)
}

impl<'a> Converter<'a> {
    fn operator<T: 'static>(&self) -> Option<&'a T> {
        (self.factory.operator.as_ref() as &dyn Any).downcast_ref()
    }

    fn add(
        &mut self,
        table: &str,
        entries: &[u64],
        hashes: Vec<u32>,
        columns: &[ArrayRef],
    ) -> Result<()> {
        self.tables.add(
            table,
            self.factory.schema.rows(table, entries.to_vec(), hashes, columns.to_vec())?,
        );
        Ok(())
    }

    fn hashes_of(&self, entries: &[u64]) -> Result<Vec<u32>> {
        entries
            .iter()
            .map(|entry| self.hashes.get(entry).copied().ok_or_else(missing_part))
            .collect()
    }

    fn add_keys(&mut self, entries: &[u64], columns: &[ArrayRef]) -> Result<()> {
        let (values_from, mut columns) = (1 + self.factory.key_types.len(), columns.to_vec());
        let hashes = key_hashes(&columns[1..values_from], entries.len())?;
        self.hashes.extend(entries.iter().copied().zip(hashes.iter().copied()));
        if columns.len() == values_from {
            // In format 1, an interval join did not save the times of the rows that it had evicted.
            columns.push(pack_all(entries.iter().map(|_| [None::<i64>; 2]))?);
        }
        let of_groups =
            self.operator::<Grouping>().into_iter().flat_map(|it| it.calls.iter().map(Some));
        let of_over = self.operator::<Over>().into_iter().flat_map(|it| &it.functions).map(
            |(it, _)| match it {
                OverFunction::Aggregate(call) => Some(call),
                _ => None,
            },
        );
        for (call, states) in of_groups.chain(of_over).zip(&mut columns[values_from + 1..]) {
            if let Some(call) = call.filter(|call| call.is_percentile()) {
                *states = convert_percentiles(states, call.distinct.is_some())?;
            }
        }
        self.add(KEYS_TABLE, entries, hashes, &columns)
    }

    fn add_rows(
        &mut self,
        entries: &[u64],
        columns: &[ArrayRef],
        saved: &StateDelta,
    ) -> Result<()> {
        let hashes = self.hashes_of(entries)?;
        if let Some(join) = self.operator::<IntervalJoin>() {
            return self.add_held_rows(entries, hashes, columns, join.pairing.widths);
        }
        if self.operator::<Sessions>().is_none_or(Sessions::keeps_rows) {
            return self.add(ROWS_TABLE, entries, hashes, columns);
        }
        // The states of a session's calls stood side by side. Each shard that had any saved their
        // widths.
        let widths = saved.summaries[1..].iter().map(|summary| unpack::<Vec<usize>>(summary));
        let (mut states, mut rest) = (Vec::new(), columns);
        for width in widths.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or_default() {
            states.push(state_column(rest[..width].to_vec(), entries.len())?);
            rest = &rest[width..];
        }
        self.add(ROWS_TABLE, entries, hashes, &[&states, rest].concat())
    }

    /// The rows that an interval join held: some facts, and then the columns of both sides.
    fn add_held_rows(
        &mut self,
        entries: &[u64],
        hashes: Vec<u32>,
        columns: &[ArrayRef],
        widths: [usize; 2],
    ) -> Result<()> {
        let facts = (0..entries.len() as u32).map(|row| unpack_at(&columns[0], row));
        let facts: Vec<(u8, i64, i64, bool)> = facts.collect::<Result<_>>()?;
        let saved = facts.iter().map(|&(_, time_ms, number_in_side, is_matched)| {
            // These rows arrived before any row that the join has yet to take.
            SavedJoinRow {
                time_ms,
                arrival_ms: Watermark::START.0,
                number_in_side,
                is_matched,
                behind: None,
            }
        });
        let (saved, sides) =
            (pack_all(saved)?, Vec::from_iter(facts.iter().map(|it| i64::from(it.0))));
        for (side, table) in INTERVAL_SIDE_TABLES.into_iter().enumerate() {
            let own = side_columns(&columns[1..], widths, side).iter().chain([&saved]).cloned();
            let rows = self.factory.schema.rows(table, entries.to_vec(), hashes.clone(), own)?;
            self.tables.add(table, of_side(&rows, &sides, side)?);
        }
        Ok(())
    }

    /// Rows that wait, with their keys just before their ranks.
    fn add_sorted(&mut self, entries: &[u64], columns: &[ArrayRef]) -> Result<()> {
        let ranks_from = columns.len() - RANK_COLUMNS;
        let keys_from = ranks_from - self.factory.key_types.len();
        let hashes = key_hashes(&columns[keys_from..ranks_from], entries.len())?;
        let Some(join) = self.operator::<WindowJoin>() else {
            return self.add(FIRST_ROWS_TABLE, entries, hashes, columns);
        };
        // The middle of the rank was the side.
        let (sides, mut rest) =
            (columns[ranks_from + 1].as_primitive::<Int64Type>(), columns[keys_from..].to_vec());
        rest[ranks_from + 1 - keys_from] = Arc::new(Int64Array::from_value(0, entries.len()));
        for (side, table) in WINDOW_SIDE_TABLES.into_iter().enumerate() {
            let own = [side_columns(columns, join.pairing.widths, side), &rest].concat();
            let rows = self.factory.schema.rows(table, entries.to_vec(), hashes.clone(), own)?;
            self.tables.add(table, of_side(&rows, sides.values(), side)?);
        }
        Ok(())
    }
}

fn side_columns(wide: &[ArrayRef], widths: [usize; 2], side: usize) -> &[ArrayRef] {
    &wide[side * widths[0]..][..widths[side]]
}

fn of_side(rows: &RecordBatch, sides: &[i64], side: usize) -> Result<RecordBatch> {
    let is_own = Vec::from_iter(sides.iter().map(|it| *it == side as i64));
    Ok(filter_record_batch(rows, &is_own.into())?)
}

/// Converts deferred rows to an input table. They have the input's columns, then all its keys, and
/// then their numbers.
pub(super) fn convert_input(columns: Vec<ArrayRef>, factory: &ShardFactory) -> Result<StateTables> {
    let keys_from = columns.len() - 1 - factory.key_types.len();
    if factory.selectors.len() > 1 {
        return convert_wide_input(&columns, keys_from, factory);
    }
    let (keys, mut tables) = (&columns[keys_from..columns.len() - 1], StateTables::default());
    tables.add(
        &input_table(0),
        input_rows(0, columns[..keys_from].to_vec(), keys, &columns, factory)?,
    );
    Ok(tables)
}

/// As [`convert_input`], for a join. Its first `wide_columns` are the columns of both sides, the
/// keys, the time, the arrival and the side.
pub(super) fn convert_wide_input(
    columns: &[ArrayRef],
    wide_columns: usize,
    factory: &ShardFactory,
) -> Result<StateTables> {
    let (arrivals, sides) =
        (&columns[wide_columns - 2], columns[wide_columns - 1].as_primitive::<Int64Type>());
    let keys = &columns[wide_columns - 3 - factory.key_types.len()..wide_columns - 3];
    let operator = factory.operator.as_ref() as &dyn Any;
    let of_interval = operator.downcast_ref::<IntervalJoin>().map(|join| &join.pairing);
    let Some(pairing) = of_interval.or(operator.downcast_ref::<WindowJoin>().map(|it| &it.pairing))
    else {
        return internal_err!("only a join has wide rows");
    };
    let mut tables = StateTables::default();
    for (side, selector) in factory.selectors.iter().enumerate() {
        let mut own = side_columns(columns, pairing.widths, side).to_vec();
        own.resize(selector.input().fields().len(), Arc::clone(arrivals));
        let rows = input_rows(side, own, keys, columns, factory)?;
        tables.add(&input_table(side), of_side(&rows, sides.values(), side)?);
    }
    Ok(tables)
}

/// The rows of an input table: the `columns` of the `input`, and then those of its `keys` that are
/// computed. The last column of `all` has the rows' numbers.
fn input_rows(
    input: usize,
    mut columns: Vec<ArrayRef>,
    keys: &[ArrayRef],
    all: &[ArrayRef],
    factory: &ShardFactory,
) -> Result<RecordBatch> {
    let (width, numbers) = (columns.len(), all[all.len() - 1].as_primitive::<Int64Type>().values());
    let keyed = keys.iter().zip(factory.selectors[input].positions());
    columns.extend(keyed.filter(|(_, at)| **at >= width).map(|(key, _)| Arc::clone(key)));
    let entries = numbers.iter().map(|number| *number as u64).collect();
    factory.schema.rows(&input_table(input), entries, key_hashes(keys, numbers.len())?, columns)
}
