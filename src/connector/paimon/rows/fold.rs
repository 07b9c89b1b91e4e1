//! Making one record of several, for the merge engines that merge columns.
//!
//! The caller says what becomes of each record, key by key. That gives each sequence group, and the
//! columns in none, a list of [`Steps`]. Then one column after another is folded by its list.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_null, take};
use arrow::row::{RowConverter, Rows, SortField};
use windrow_udtf::Change;

use super::engine::{Column, EngineKind, MergeEngine, Rule, SequenceGroup};
use super::functions::Function;
use super::other_functions;
use super::records::{Records, is_retraction};
use super::steps::{Step, Steps};
use crate::error::{Error, Result};

pub(crate) struct Fold<'a> {
    engine: &'a MergeEngine,
    records: &'a Records,
    ungrouped: Steps,
    groups: Vec<Group>,
    /// For each result: the record that gives it its key and sequence number, and its kind.
    last_rows: Vec<u32>,
    changes: Vec<i8>,
}

struct Group {
    /// Each record's sequence, as bytes that compare as it does, and whether it is all NULL.
    sequences: Rows,
    is_absent: Vec<bool>,
    steps: Steps,
    /// The newest record of the result so far, and whether its values count.
    newest: Option<(u32, bool)>,
    /// The same for each result before.
    results: Vec<Option<(u32, bool)>>,
}

impl Group {
    fn new(group: &SequenceGroup, rows: &RecordBatch) -> Result<Self> {
        let columns = rows.project(&group.sequence)?.columns().to_vec();
        let fields = columns.iter().map(|it| SortField::new(it.data_type().clone()));
        let is_absent = |row| columns.iter().all(|it| it.is_null(row));
        Ok(Self {
            sequences: RowConverter::new(fields.collect())?.convert_columns(&columns)?,
            is_absent: (0..rows.num_rows()).map(is_absent).collect(),
            steps: Steps::default(),
            newest: None,
            results: Vec::new(),
        })
    }

    /// Whether `row` has a sequence, and none that is lower than that of `newest`.
    fn takes(&self, row: usize, newest: Option<u32>) -> bool {
        let is_lower = |it: u32| self.sequences.row(row) < self.sequences.row(it as usize);
        !self.is_absent[row] && !newest.is_some_and(is_lower)
    }

    fn apply(&mut self, row: usize, step: Step) {
        if self.takes(row, self.newest.map(|it| it.0)) {
            self.newest = Some((row as u32, step == Step::Add));
            self.steps.push(row, step);
        } else if !self.is_absent[row] {
            self.steps.push(row, if step == Step::Add { Step::AddOlder } else { step });
        }
    }
}

impl<'a> Fold<'a> {
    pub(crate) fn new(engine: &'a MergeEngine, records: &'a Records) -> Result<Self> {
        let groups = engine.groups.iter().map(|group| Group::new(group, &records.rows));
        Ok(Self {
            engine,
            records,
            ungrouped: Steps::default(),
            groups: groups.collect::<Result<_>>()?,
            last_rows: Vec::new(),
            changes: Vec::new(),
        })
    }

    /// Gives every column the value of `row`.
    pub(crate) fn reset(&mut self, row: usize) {
        self.ungrouped.push(row, Step::Reset);
        for group in &mut self.groups {
            group.newest = Some((row as u32, true));
            group.steps.push(row, Step::Reset);
        }
    }

    /// Adds or retracts `row`, as its kind says.
    pub(crate) fn merge(&mut self, row: usize) {
        let is_retraction = is_retraction(self.records.changes.value(row));
        self.apply(row, if is_retraction { Step::Retract } else { Step::Add });
    }

    /// Makes `row` part of a retraction that does what several do, `with_sums` or without.
    pub(crate) fn collect(&mut self, row: usize, with_sums: bool) {
        self.apply(row, if with_sums { Step::Collect } else { Step::CollectUnlessSummed });
    }

    fn apply(&mut self, row: usize, step: Step) {
        if step == Step::Add || self.engine.kind == EngineKind::Aggregation {
            self.ungrouped.push(row, step);
        }
        self.groups.iter_mut().for_each(|group| group.apply(row, step));
    }

    /// Takes of the delete at `row` only what it needs to remove a row: its sequences.
    pub(crate) fn keep_removing_sequences(&mut self, row: usize) {
        for (group, of) in self.groups.iter_mut().zip(&self.engine.groups) {
            group.newest = of.removes_row.then_some((row as u32, false));
        }
    }

    /// Whether the record at `row` removes the result so far.
    pub(super) fn removes(&self, row: usize) -> bool {
        self.removes_after(row, |at| self.groups[at].newest.map(|it| it.0))
    }

    /// The last of `rows` that removes what those before it make.
    pub(crate) fn last_removal(&self, rows: Range<usize>) -> Option<usize> {
        let (mut newest, mut removal) = (vec![None; self.groups.len()], None);
        for row in rows {
            removal = self.removes_after(row, |at| newest[at]).then_some(row).or(removal);
            for (group, newest) in self.groups.iter().zip(&mut newest) {
                *newest = group.takes(row, *newest).then_some(row as u32).or(*newest);
            }
        }
        removal
    }

    fn removes_after(&self, row: usize, newest: impl Fn(usize) -> Option<u32>) -> bool {
        let removes = |at: usize| {
            self.engine.groups[at].removes_row && self.groups[at].takes(row, newest(at))
        };
        self.records.changes.value(row) == Change::Delete as i8
            && (self.engine.removes_on_delete || (0..self.groups.len()).any(removes))
    }

    /// Whether the record at `row` counts for a column of this sequence group.
    pub(crate) fn reaches(&self, row: usize, group: Option<usize>) -> bool {
        group.is_none_or(|at| !self.groups[at].is_absent[row])
    }

    /// Ends a result, which has the key and the sequence number of `last_row`.
    pub(crate) fn end(&mut self, last_row: usize, change: i8) {
        self.last_rows.push(last_row as u32);
        self.changes.push(change);
        self.ungrouped.end_key();
        for group in &mut self.groups {
            group.results.push(group.newest.take());
            group.steps.end_key();
        }
    }

    /// The number of results so far.
    pub(crate) fn results(&self) -> usize {
        self.changes.len()
    }

    /// The results. It may block.
    pub(crate) fn finish(mut self) -> Result<Records> {
        let last_rows = UInt32Array::from(std::mem::take(&mut self.last_rows));
        let column = |(column, values): (&Column, &ArrayRef)| {
            let context = |it: Error| it.context(format!("column `{}`", column.field.name()));
            self.column(column, values, &last_rows).map_err(context)
        };
        let columns = self.engine.columns.iter().zip(self.records.rows.columns()).map(column);
        let columns = columns.collect::<Result<_>>()?;
        let numbers = take(&self.records.sequence_numbers, &last_rows, None)?;
        Ok(Records {
            rows: RecordBatch::try_new(self.records.rows.schema(), columns)?,
            sequence_numbers: numbers.as_primitive().clone(),
            changes: self.changes.into(),
        })
    }

    fn column(&self, of: &Column, values: &ArrayRef, last_rows: &UInt32Array) -> Result<ArrayRef> {
        let group = of.group.map(|at| &self.groups[at]);
        let steps = group.map_or(&self.ungrouped, |group| &group.steps);
        let folded = match (&of.rule, group) {
            (Rule::Aggregate(it), _) if it.function == Function::Other => {
                other_functions::fold(&self.engine.table, &of.field, &it.name, values, steps)?
            }
            (Rule::Aggregate(it), _) => it.fold(&of.field, values, steps)?,
            (Rule::Sequence | Rule::Newest, Some(group)) => {
                let counts = |it: &(u32, bool)| it.1 || matches!(of.rule, Rule::Sequence);
                let rows = group.results.iter().map(|it| it.filter(counts).map(|it| it.0));
                take(values, &UInt32Array::from_iter(rows), None)?
            }
            _ => take(values, last_rows, None)?,
        };
        if of.field.data_type().is_nullable() || folded.null_count() == 0 {
            return Ok(folded);
        }
        let counts = |row: usize| {
            !is_retraction(self.changes[row]) && group.is_none_or(|it| it.results[row].is_some())
        };
        if (0..folded.len()).any(|row| folded.is_null(row) && counts(row)) {
            return Err(Error::data("it is NOT NULL, but merging a key's rows makes it NULL"));
        }
        // A retraction needs some value there, and so does a group that has had no sequence.
        Ok(zip(&is_null(&folded)?, &take(values, last_rows, None)?, &folded)?)
    }
}
