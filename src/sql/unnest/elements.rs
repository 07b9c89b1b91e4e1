//! The functions on either side of DataFusion's `Unnest`, which knows only plain lists.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, ListArray, RecordBatch, StructArray,
    UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{filter, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, UInt32Type};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// Turns an ARRAY or a MAP into the list of the rows that it joins, or NULL if there is none.
///
/// As in Flink, an element that is NULL gives a row, unless its type is a ROW.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Elements {
    fields: Fields,
    with_ordinality: bool,
    condition: Option<Condition>,
    signature: Signature,
}

/// Which elements to keep.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Condition {
    pub(super) expr: Expr,
    /// The function's arguments after the collection, and then the element's fields.
    pub(super) schema: DFSchemaRef,
}

impl Elements {
    pub(super) fn new(fields: Fields, with_ordinality: bool, condition: Option<Condition>) -> Self {
        // A condition may call RAND, or read the clock.
        let volatility = match condition.as_ref().is_some_and(|of| of.expr.is_volatile()) {
            true => Volatility::Volatile,
            false => Volatility::Stable,
        };
        Self { fields, with_ordinality, condition, signature: Signature::variadic_any(volatility) }
    }

    pub(super) fn call(self, args: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(args)
    }

    fn item(&self) -> FieldRef {
        Arc::new(Field::new_list_field(DataType::Struct(self.fields.clone()), true))
    }

    /// The elements of all the collections, end to end, and the row that each belongs to.
    fn flatten(&self, collections: &ArrayRef) -> Result<(ArrayRef, ArrayRef)> {
        let (offsets, items): (_, &dyn Array) = match collections.as_map_opt() {
            Some(maps) => (maps.offsets(), maps.entries()),
            None => (collections.as_list::<i32>().offsets(), collections.as_list::<i32>().values()),
        };
        let null_rows = items.as_struct_opt().and_then(Array::nulls);
        let (mut owners, mut taken, mut positions) = (Vec::new(), Vec::new(), Vec::new());
        for row in (0..collections.len()).filter(|row| collections.is_valid(*row)) {
            for (position, item) in (1..).zip(offsets[row]..offsets[row + 1]) {
                if null_rows.is_none_or(|nulls| nulls.is_valid(item as usize)) {
                    owners.push(row as u32);
                    taken.push(item);
                    positions.push(position);
                }
            }
        }
        let items = take(items, &Int32Array::from(taken), None)?;
        let mut columns = match items.as_struct_opt() {
            Some(rows) => rows.columns().to_vec(),
            None => vec![items],
        };
        if self.with_ordinality {
            columns.push(Arc::new(Int32Array::from(positions)));
        }
        let elements = StructArray::try_new(self.fields.clone(), columns, None)?;
        Ok((Arc::new(elements), Arc::new(UInt32Array::from(owners))))
    }
}

impl Condition {
    fn holds(&self, columns: Vec<ArrayRef>, call: &ScalarFunctionArgs) -> Result<BooleanArray> {
        let mut props = ExecutionProps::new();
        props.mark_start_execution(Arc::clone(&call.config_options));
        let rows = RecordBatch::try_new(Arc::clone(self.schema.inner()), columns)?;
        let holds =
            windrow_udtf::physical_condition(&self.expr, &self.schema, &props)?.evaluate(&rows)?;
        Ok(holds.into_array(rows.num_rows())?.as_boolean().clone())
    }
}

impl ScalarUDFImpl for Elements {
    fn name(&self) -> &str {
        "elements"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::List(self.item()))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (mut elements, mut owners) = self.flatten(&call.args[0].to_array(call.number_rows)?)?;
        if let Some(condition) = &self.condition {
            let mut columns = Vec::new();
            for arg in &call.args[1..] {
                columns.push(take(&arg.to_array(call.number_rows)?, &owners, None)?);
            }
            columns.extend_from_slice(elements.as_struct().columns());
            let kept = condition.holds(columns, &call)?;
            (elements, owners) = (filter(&elements, &kept)?, filter(&owners, &kept)?);
        }
        let mut lengths = vec![0; call.number_rows];
        owners
            .as_primitive::<UInt32Type>()
            .values()
            .iter()
            .for_each(|row| lengths[*row as usize] += 1);
        let nulls = lengths.iter().map(|length| *length > 0).collect();
        let offsets = OffsetBuffer::from_lengths(lengths);
        let lists = ListArray::try_new(self.item(), offsets, elements, Some(nulls))?;
        Ok(ColumnarValue::Array(Arc::new(lists)))
    }
}

/// The `field` at a position of an element.
pub(super) fn field_of(element: Expr, position: usize, field: &Field) -> Expr {
    let (returns, signature) =
        (field.data_type().clone(), Signature::any(1, Volatility::Immutable));
    let name = format!("field_{position}");
    ScalarUDF::from(FieldOf { name, position, returns, signature }).call(vec![element])
}

/// Unlike DataFusion's `get_field`, it stays where it is planned, and a NULL row has NULL fields.
#[derive(Debug, PartialEq, Eq, Hash)]
struct FieldOf {
    name: String,
    position: usize,
    returns: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for FieldOf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (_, mut columns) = call.args[0].to_array(call.number_rows)?.as_struct().flatten();
        Ok(ColumnarValue::Array(columns.swap_remove(self.position)))
    }
}
