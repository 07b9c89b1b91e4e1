//! How the columns of a query become those of a table.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionImplementation, ScalarUDF, Volatility,
    create_udf, lit,
};
use windrow_udtf::Watermarks;

use super::summary::count;
use crate::connector::{StoredColumn, TableSpec};
use crate::error::{Error, Result};
use crate::sql::expr::Assignment;
use crate::sql::{self, Name};

/// For each column of the table, the position of the query's column that fills it.
///
/// `insert` names only columns that the table has.
pub(super) fn positions(
    insert: &sql::Insert,
    table: &TableSpec,
    query: &Schema,
) -> Result<Vec<Option<usize>>> {
    let filled: Vec<&str> = if insert.columns.is_empty() {
        let open = table.columns.iter().filter(|column| constant(insert, column).is_none());
        open.map(|column| column.name.as_str()).collect()
    } else {
        insert.columns.iter().map(|column| column.text.as_str()).collect()
    };
    if filled.len() != query.fields().len() {
        let given: Vec<_> = query.fields().iter().map(|field| field.name().as_str()).collect();
        let (takes, gives) = (count(filled.len() as u64, "column"), given.len());
        return Err(Error::script(format!(
            "`{}` takes {takes}, but the query has {gives}",
            table.name
        ))
        .with_help(format!("the table takes: {}", filled.join(", ")))
        .with_help(format!("the query gives: {}", given.join(", "))));
    }
    let position = |column: &StoredColumn| filled.iter().position(|name| *name == column.name);
    Ok(table.columns.iter().map(position).collect())
}

/// The value that `PARTITION (…)` gives a column.
fn constant<'a>(insert: &'a sql::Insert, column: &StoredColumn) -> Option<&'a Name> {
    insert.partition.iter().find(|(name, _)| name.text == column.name).map(|(_, value)| value)
}

/// Turns a query's batches into a table's.
pub(super) struct Columns {
    schema: SchemaRef,
    fills: Vec<Fill>,
    /// The columns that allow no NULL, each with the error for one.
    required: Vec<(usize, Error)>,
}

enum Fill {
    Column(usize, Assignment),
    /// One value, which may be NULL.
    Constant(ArrayRef),
}

impl Columns {
    pub(super) fn new(
        insert: &sql::Insert,
        table: &TableSpec,
        query: &Schema,
        positions: &[Option<usize>],
        zone: &str,
    ) -> Result<Self> {
        let (mut fills, mut required) = (Vec::new(), Vec::new());
        for (at, (column, position)) in table.columns.iter().zip(positions).enumerate() {
            let (name, to) = (&column.name, column.sql_type.to_arrow());
            let rule = match table.primary_key.contains(name) {
                true => format!("`{name}` is in the primary key of `{}`", table.name),
                false => format!("`{name}` is NOT NULL in `{}`", table.name),
            };
            fills.push(match (position, constant(insert, column)) {
                (Some(from), _) => {
                    let assignment = Assignment::new(query.field(*from).data_type(), name, &to)?;
                    Fill::Column(*from, assignment.in_zone(zone)?)
                }
                (None, Some(value)) => Fill::Constant(parse(value, name, &to, zone)?),
                (None, None) if column.nullable => Fill::Constant(new_null_array(&to, 1)),
                (None, None) => {
                    return Err(Error::script(format!("{rule}, but the INSERT leaves it out")));
                }
            });
            if !column.nullable {
                let error = Error::data(format!("{rule}, but a row has NULL for it"));
                let help = "leave such rows out with WHERE, or give them a value with COALESCE";
                required.push((at, error.with_help(help)));
            }
        }
        Ok(Self { schema: table.schema(), fills, required })
    }

    /// The table's columns.
    pub(super) fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The same conversion as an expression over `query` for each of the table's columns.
    pub(super) fn into_exprs(self, query: &LogicalPlan) -> Result<Vec<Expr>> {
        let expr = |(fill, to): (Fill, &FieldRef)| {
            let value = match fill {
                Fill::Column(from, assignment) => {
                    let (table, from) = query.schema().qualified_field(from);
                    let assign = assign_udf(assignment, from.data_type(), to.data_type());
                    assign.call(vec![Expr::from((table, from))])
                }
                Fill::Constant(value) => lit(ScalarValue::try_from_array(&value, 0)?),
            };
            Ok(value.alias(to.name()))
        };
        self.fills.into_iter().zip(self.schema.fields()).map(expr).collect()
    }

    pub(super) fn convert(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let fill = |fill: &Fill| match fill {
            Fill::Column(from, assignment) => assignment.apply(rows.column(*from)),
            Fill::Constant(value) => {
                Ok(take(value, &UInt32Array::from_value(0, rows.num_rows()), None)?)
            }
        };
        let columns = self.fills.iter().map(fill).collect::<Result<Vec<_>>>()?;
        match self.required.iter().find(|(at, _)| columns[*at].null_count() > 0) {
            Some((_, error)) => Err(error.clone()),
            None => Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?),
        }
    }

    /// Turns the watermarks of the columns of a `query` into those of the table's.
    pub(super) fn convert_watermarks(
        &self,
        mut watermarks: Watermarks,
        query: &Schema,
    ) -> Watermarks {
        let convert = |fill: &Fill| {
            let Fill::Column(from, assignment) = fill else { return None };
            let of = query.field(*from).data_type();
            watermarks.columns[*from]?.through(of, |times| assignment.apply(&times).ok())
        };
        watermarks.columns = self.fills.iter().map(convert).collect();
        watermarks
    }
}

/// `assignment` as a function for a plan.
pub(super) fn assign_udf(assignment: Assignment, from: &DataType, to: &DataType) -> ScalarUDF {
    let assign: ScalarFunctionImplementation = Arc::new(move |values| {
        Ok(assignment.apply(&ColumnarValue::values_to_arrays(values)?[0])?.into())
    });
    create_udf("assign", vec![from.clone()], to.clone(), Volatility::Immutable, assign)
}

fn parse(value: &Name, column: &str, to: &DataType, zone: &str) -> Result<ArrayRef> {
    sql::read_constant(&value.text, to, zone).ok_or_else(|| {
        let to = crate::types::type_name(to);
        Error::script(format!("'{value}' is not a value of `{column}`, which is {to}"))
            .at(value.span)
    })
}
