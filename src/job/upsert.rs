//! Writing a result that updates to a table with a primary key.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, Int8Array, RecordBatch, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use datafusion::error::Result as DataFusionResult;
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::functions_aggregate::first_last::last_value_udaf;
use datafusion::logical_expr::sort_properties::ExprProperties;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs,
    ScalarFunctionImplementation, ScalarUDF, ScalarUDFImpl, Signature, Volatility, create_udf, lit,
};
use windrow_udtf::{Change, UpsertKey};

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
        let assign: ScalarFunctionImplementation = Arc::new(move |values| {
            Ok(assignment.apply(&ColumnarValue::values_to_arrays(values)?[0])?.into())
        });
        let (from, to) = (vec![self.from_type.clone()], self.to_type.clone());
        let assign = create_udf("assign", from, to, Volatility::Immutable, assign);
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

/// `query` with one row for each value of `key`: the newest that has not been taken back.
///
/// Without this, taking back one of two rows that share a key would delete both.
pub(super) fn newest_by_key(
    query: LogicalPlan,
    key: &[KeyColumn],
    zone: &str,
) -> Result<LogicalPlan> {
    const ROW: &str = "$row";

    let keys =
        key.iter().map(|column| column.assigned(&query, zone)).collect::<Result<Vec<_>>>()?;
    let columns = query.schema().columns();
    let fields =
        columns.iter().flat_map(|column| [lit(&column.name), Expr::Column(column.clone())]);
    let newest = last_value_udaf().call(vec![named_struct(fields.collect())]).alias(ROW);
    let values = columns.iter().map(|column| {
        get_field(datafusion::prelude::ident(ROW), column.name.as_str()).alias(&column.name)
    });
    Ok(LogicalPlanBuilder::from(query).aggregate(keys, [newest])?.project(values)?.build()?)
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
