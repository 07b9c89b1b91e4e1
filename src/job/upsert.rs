//! Writing a result that updates to a table with a primary key.

use std::collections::HashMap;

use arrow::array::{BooleanArray, Int8Array, RecordBatch, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use datafusion::error::Result as DataFusionResult;
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::logical_expr::sort_properties::ExprProperties;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, lit, when,
};
use datafusion::prelude::ident;
use windrow_udtf::{Change, UpsertKey, keep_first_udaf};

use super::columns::assign_udf;
use crate::connector::TableSpec;
use crate::error::Result;
use crate::sql::expr::Assignment;

/// A column of the table's key, and the column of the query that fills it.
pub(super) struct KeyColumn {
    from: usize,
    from_type: DataType,
    name: String,
    to_type: DataType,
}

impl KeyColumn {
    /// The key columns that the query fills. `positions` has the query's column for each of the
    /// table's.
    pub(super) fn all(
        key: &[usize],
        table: &TableSpec,
        query: &LogicalPlan,
        positions: &[Option<usize>],
    ) -> Vec<Self> {
        let column = |to: &usize| {
            let (from, stored) = (positions[*to]?, &table.columns[*to]);
            let from_type = query.schema().field(from).data_type().clone();
            Some(Self {
                from,
                from_type,
                name: stored.name.clone(),
                to_type: stored.sql_type.to_arrow(),
            })
        };
        key.iter().filter_map(column).collect()
    }

    /// Whether different values are still different once they are assigned.
    fn is_exact(&self) -> bool {
        match (&self.from_type, &self.to_type) {
            (DataType::Timestamp(from, None), DataType::Timestamp(to, None)) => from <= to,
            (from, to) => from == to || (from.is_integer() && to.is_integer()),
        }
    }

    /// The value that the table gets.
    fn assigned(&self, query: &LogicalPlan, zone: &str) -> Result<Expr> {
        let value = Expr::from(query.schema().qualified_field(self.from));
        let assignment =
            Assignment::new(&self.from_type, &self.name, &self.to_type)?.in_zone(zone)?;
        let assign = assign_udf(assignment, &self.from_type, &self.to_type);
        let assign = if self.is_exact() { ScalarUDF::from(Exact(assign)) } else { assign };
        Ok(assign.call(vec![value]).alias(format!("${}", self.name)))
    }
}

/// An assignment that tells the planner that it keeps different values different.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Exact(ScalarUDF);

impl ScalarUDFImpl for Exact {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> DataFusionResult<DataType> {
        self.0.return_type(arguments)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        self.0.invoke_with_args(arguments)
    }

    fn preserves_lex_ordering(&self, _: &[ExprProperties]) -> DataFusionResult<bool> {
        Ok(true)
    }
}

/// Whether rows that differ in one of the query's `unique` keys differ in the table's `key` too.
pub(super) fn keeps_rows_apart(key: &[KeyColumn], unique: &[UpsertKey]) -> bool {
    let is_kept = |from: &usize| key.iter().any(|column| column.from == *from && column.is_exact());
    unique.iter().any(|unique| unique.columns.iter().all(is_kept))
}

/// Whether a row keeps the table's `key` through all its updates. If not, each deletes the old key.
pub(super) fn stays_put(key: &[KeyColumn], unique: &[UpsertKey]) -> bool {
    unique.iter().any(|unique| key.iter().all(|column| unique.fixed_columns.contains(&column.from)))
}

/// The last column of a union of several INSERTs. It numbers them.
pub(super) const PART: &str = "$part";

/// Which of the rows that have one key the table is to keep.
#[derive(Clone, Copy)]
pub(super) enum Winner<'a> {
    /// The newest that has not been taken back.
    Newest,
    /// The first, of rows that only append.
    First,
    /// The first that has not been deleted. The query's upsert key tells an update from a new row.
    /// With none, the row that comes just after the first was taken back counts as its update.
    FirstLive(Option<&'a UpsertKey>),
}

/// `query` with one row for each value of `key`. If it `counts`, a last column has the number of rows
/// that share the key. Without this, taking back one of two such rows would delete both.
///
/// If `query` is the union of several `parts`, the rows of a later part count as newer than those of
/// an earlier one, whenever they come.
pub(super) fn one_by_key(
    query: LogicalPlan,
    key: &[KeyColumn],
    (winner, parts): (Winner, usize),
    counts: bool,
    zone: &str,
) -> Result<LogicalPlan> {
    const ROW: &str = "$row";
    const COUNT: &str = "$rows";

    let keys =
        key.iter().map(|column| column.assigned(&query, zone)).collect::<Result<Vec<_>>>()?;
    let mut columns = query.schema().columns();
    columns.truncate(columns.len() - usize::from(parts > 1));
    let struct_of = |positions: &[usize]| {
        let field = |at: &usize| [lit(&columns[*at].name), Expr::Column(columns[*at].clone())];
        named_struct(positions.iter().flat_map(field).collect())
    };
    let row = struct_of(&Vec::from_iter(0..columns.len()));
    let call = match winner {
        Winner::Newest => last_value_udaf().call(vec![row]),
        Winner::First => first_value_udaf().call(vec![row]),
        Winner::FirstLive(key) => {
            let key = key.filter(|key| !key.columns.is_empty()).map(|key| struct_of(&key.columns));
            keep_first_udaf().call(vec![row, key.unwrap_or(lit(true))])
        }
    };
    let (mut calls, mut chosen) = (vec![call.clone().alias(ROW)], ident(ROW));
    if parts > 1 {
        let name = |part: usize| format!("{ROW}{part}");
        let of_part = |part| {
            Ok(call.clone().filter(ident(PART).eq(lit(part as u32))).build()?.alias(name(part)))
        };
        calls = (0..parts).map(of_part).collect::<Result<_>>()?;
        let mut weakest_first = Vec::from_iter((0..parts).map(|part| ident(name(part))));
        if !matches!(winner, Winner::Newest) {
            weakest_first.reverse();
        }
        chosen = weakest_first.remove(0);
        for row in weakest_first {
            chosen = when(row.clone().is_not_null(), row).otherwise(chosen)?;
        }
    }
    calls.extend(counts.then(|| count(lit(1)).alias(COUNT)));
    let values =
        columns.iter().map(|it| get_field(chosen.clone(), it.name.as_str()).alias(&it.name));
    let values = values.chain(counts.then(|| ident(COUNT)));
    Ok(LogicalPlanBuilder::from(query).aggregate(keys, calls)?.project(values)?.build()?)
}

/// Which changes a table needs: all but an UPDATE_BEFORE whose row is replaced at once.
pub(super) fn needed_changes(
    rows: &RecordBatch,
    changes: &Int8Array,
    key: &[usize],
) -> Result<BooleanArray> {
    let comparator =
        |at: &usize| make_comparator(rows.column(*at), rows.column(*at), SortOptions::default());
    let comparators = key.iter().map(comparator).collect::<Result<Vec<_>, _>>()?;
    let update = [Change::UpdateBefore as i8, Change::UpdateAfter as i8];
    let is_replaced = |row: usize| {
        changes.values()[row..].starts_with(&update)
            && comparators.iter().all(|compare| compare(row, row + 1).is_eq())
    };
    Ok((0..changes.len()).map(|row| !is_replaced(row)).collect::<Vec<_>>().into())
}

/// Which changes a table needs that merges the new row of an update, and in which a delete loses more
/// than an insert brings back. An UPDATE_BEFORE is needed only if no new row of its key comes next in
/// the batch, and is then made a delete.
pub(super) fn as_new_rows_and_deletes(
    rows: &RecordBatch,
    changes: &mut Int8Array,
    key: &[usize],
    may_delete: bool,
) -> Result<BooleanArray> {
    const BEFORE: i8 = Change::UpdateBefore as i8;

    if !may_delete {
        return Ok(BooleanArray::from_unary(&*changes, |change| change != BEFORE));
    }
    let columns = rows.project(key)?.columns().to_vec();
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    let keys = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
    let (mut next_changes, mut needed) = (HashMap::new(), vec![true; changes.len()]);
    for (row, change) in changes.values().iter().enumerate().rev() {
        let next = next_changes.insert(keys.row(row), *change);
        needed[row] = *change != BEFORE || next != Some(Change::UpdateAfter as i8);
    }
    *changes = changes.unary(|change| if change == BEFORE { Change::Delete as i8 } else { change });
    Ok(needed.into())
}
