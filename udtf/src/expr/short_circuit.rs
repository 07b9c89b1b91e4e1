//! AND and OR that fail only for a row whose answer depends on the operand that fails.
//!
//! DataFusion may compute `cents / qty` for every row of a batch, although `qty <> 0` stands before
//! it. Here an operand sees only the rows that the others have left undecided. The optimizer
//! reorders operands freely, so their order cannot be trusted: one that fails is tried again after
//! the others, and its error counts only if no other decides that row.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_binary_owned;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, when,
};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

/// What the value of an expression is used for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Usage {
    Value,
    /// As in WHERE, where NULL is as good as FALSE.
    Condition,
}

/// Whether there may be a row for which `expr` gives an error.
pub(crate) fn may_fail(expr: &Expr) -> bool {
    let is_risky = |node: &Expr| match node {
        Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
        _ => matches!(node, Expr::ScalarFunction(_) | Expr::Cast(_) | Expr::Negative(_)),
    };
    expr.exists(|node| Ok(is_risky(node))).unwrap_or(true)
}

/// `expr`, computed only for the rows for which `condition` holds, and NULL for the others.
pub(crate) fn only_where(condition: &Expr, expr: Expr) -> Result<Expr> {
    if may_fail(&expr) { when(condition.clone(), expr).end() } else { Ok(expr) }
}

/// Plans a condition whose types are coerced. NULL may become FALSE, and an operand of AND or OR
/// fails only for a row that no other operand decides.
///
/// # Errors
/// If `condition` does not fit `schema`.
pub fn physical_condition(
    condition: &Expr,
    schema: &DFSchema,
    props: &ExecutionProps,
) -> Result<Arc<dyn PhysicalExpr>> {
    physical_expr(condition, Usage::Condition, schema, props)
}

pub(crate) fn physical_expr(
    expr: &Expr,
    usage: Usage,
    schema: &DFSchema,
    props: &ExecutionProps,
) -> Result<Arc<dyn PhysicalExpr>> {
    create_physical_expr(&short_circuit(expr.clone(), usage, schema, props)?, schema, props)
}

/// Makes `expr`, which is over `schema`, ready for DataFusion to evaluate. No optimizer may see the
/// result, since it hides the operands of AND and OR.
pub(crate) fn short_circuit(
    expr: Expr,
    usage: Usage,
    schema: &DFSchema,
    props: &ExecutionProps,
) -> Result<Expr> {
    let rewrite = |expr, usage| short_circuit(expr, usage, schema, props);
    let children = |expr: Expr| {
        Ok(expr.map_children(|child| rewrite(child, Usage::Value).map(Transformed::yes))?.data)
    };
    match expr {
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. })
            if may_fail(&expr) && !has_subquery(&expr) =>
        {
            let operands = split_binary_owned(expr, op).into_iter();
            let operands = operands.map(|operand| rewrite(operand, usage));
            Connective::call(op, usage, operands.collect::<Result<_>>()?, schema, props)
        }
        // DataFusion takes some items that read the row for constants.
        Expr::InList(InList { expr: value, list, negated })
            if list.iter().any(|item| item.as_literal().is_none()) =>
        {
            let (literals, others): (Vec<_>, Vec<_>) =
                list.into_iter().partition(|item| item.as_literal().is_some());
            let listed = (!literals.is_empty()).then(|| value.clone().in_list(literals, false));
            let equal = others.into_iter().map(|item| Expr::clone(&value).eq(item));
            let any = any_of(listed.into_iter().chain(equal).collect());
            if negated { Ok(!rewrite(any, Usage::Value)?) } else { rewrite(any, usage) }
        }
        Expr::Case(mut case) if case.expr.is_none() => {
            for (condition, result) in &mut case.when_then_expr {
                **condition = rewrite(std::mem::take(condition), Usage::Condition)?;
                **result = rewrite(std::mem::take(result), Usage::Value)?;
            }
            let otherwise = case.else_expr.map(|it| rewrite(*it, Usage::Value)).transpose()?;
            case.else_expr = otherwise.map(Box::new);
            Ok(Expr::Case(case))
        }
        Expr::AggregateFunction(mut call) => {
            if let Some(filter) = &call.params.filter {
                let arguments = call.params.args.drain(..).map(|it| only_where(filter, it));
                call.params.args = arguments.collect::<Result<_>>()?;
            }
            children(Expr::AggregateFunction(call))
        }
        other => children(other),
    }
}

/// The OR of some conditions, as a balanced tree: a list may be too long for a chain.
fn any_of(mut conditions: Vec<Expr>) -> Expr {
    if conditions.len() < 2 {
        return conditions.pop().unwrap_or(datafusion::prelude::lit(false));
    }
    let later = conditions.split_off(conditions.len() / 2);
    any_of(conditions).or(any_of(later))
}

fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|node| Ok(matches!(node, Expr::ScalarSubquery(_)))).unwrap_or(true)
}

/// An AND or an OR, as a function of the columns that its operands read.
struct Connective {
    op: Operator,
    /// Whether NULL decides a row, as FALSE does under AND.
    null_decides: bool,
    operands: Vec<Operand>,
    signature: Signature,
}

struct Operand {
    logical: Expr,
    physical: Arc<dyn PhysicalExpr>,
    /// The positions of the columns that it reads among the function's arguments.
    columns: Vec<usize>,
    may_fail: bool,
}

/// What is known of each row so far.
struct Verdicts {
    is_decided: BooleanBufferBuilder,
    /// Whether an operand was NULL.
    is_unknown: BooleanBufferBuilder,
}

impl Connective {
    fn call(
        op: Operator,
        usage: Usage,
        exprs: Vec<Expr>,
        schema: &DFSchema,
        props: &ExecutionProps,
    ) -> Result<Expr> {
        let (mut arguments, mut operands) = (Vec::<Column>::new(), Vec::new());
        let is_volatile = exprs.iter().any(Expr::is_volatile);
        for logical in exprs {
            let (mut fields, mut columns) = (Vec::new(), Vec::new());
            let mut read = Vec::from_iter(logical.column_refs());
            read.sort();
            for column in read {
                let (table, field) = schema.qualified_field_from_column(column)?;
                fields.push((table.cloned(), Arc::new(Field::clone(field).with_nullable(true))));
                let known = arguments.iter().position(|argument| argument == column);
                columns.push(known.unwrap_or(arguments.len()));
                arguments.extend(known.is_none().then(|| column.clone()));
            }
            let own = DFSchema::new_with_metadata(fields, Default::default())?;
            let physical = create_physical_expr(&logical, &own, props)?;
            operands.push(Operand { may_fail: may_fail(&logical), logical, physical, columns });
        }
        let volatility = if is_volatile { Volatility::Volatile } else { Volatility::Immutable };
        let null_decides = op == Operator::And && usage == Usage::Condition;
        let signature = Signature::user_defined(volatility);
        let function = ScalarUDF::from(Self { op, null_decides, operands, signature });
        Ok(function.call(arguments.into_iter().map(Expr::Column).collect()))
    }

    /// The rows that an operand's `values` decide, and those that they make unknown.
    fn judge(&self, values: &BooleanArray) -> (BooleanBuffer, BooleanBuffer) {
        let decisive = if self.op == Operator::Or { values.values() } else { &!values.values() };
        match values.nulls().map(NullBuffer::inner) {
            None => (decisive.clone(), BooleanBuffer::new_unset(values.len())),
            Some(is_valid) if self.null_decides => (decisive | &!is_valid, !is_valid),
            Some(is_valid) => (decisive & is_valid, !is_valid),
        }
    }

    fn evaluate(&self, columns: &[ArrayRef], count: usize) -> Result<BooleanArray> {
        let (risky, safe): (Vec<_>, Vec<_>) = self.operands.iter().partition(|it| it.may_fail);
        let mut is_decided = BooleanBuffer::new_unset(count);
        let mut is_unknown = is_decided.clone();
        for operand in safe {
            let (decided, unknown) = self.judge(&operand.evaluate(columns, count, None)?);
            (is_decided, is_unknown) = (&is_decided | &decided, &is_unknown | &unknown);
        }
        let builder = |bits: &BooleanBuffer| {
            let mut builder = BooleanBufferBuilder::new(count);
            builder.append_buffer(bits);
            builder
        };
        let mut verdicts =
            Verdicts { is_decided: builder(&is_decided), is_unknown: builder(&is_unknown) };
        let open = (!&is_decided).set_indices_u32().collect();
        self.decide(risky, (columns, count), open, &mut verdicts)?;

        let (is_decided, is_unknown) = (verdicts.is_decided.finish(), verdicts.is_unknown.finish());
        let nulls = Some(NullBuffer::new(&is_decided | &!&is_unknown));
        let values = if self.op == Operator::Or { is_decided } else { !&is_decided };
        Ok(BooleanArray::new(values, nulls.filter(|nulls| nulls.null_count() > 0)))
    }

    /// Applies `operands` to the rows that are still `open`.
    fn decide(
        &self,
        operands: Vec<&Operand>,
        (columns, count): (&[ArrayRef], usize),
        mut open: Vec<u32>,
        verdicts: &mut Verdicts,
    ) -> Result<()> {
        let (mut failed, mut first_failure) = (Vec::new(), None);
        for operand in operands {
            if open.is_empty() {
                return Ok(());
            }
            let rows = Some(open.as_slice()).filter(|open| open.len() < count);
            match operand.evaluate(columns, count, rows) {
                Ok(values) => {
                    let (decided, unknown) = self.judge(&values);
                    let mark = |bits: &mut BooleanBufferBuilder, found: BooleanBuffer| {
                        found.set_indices().for_each(|at| bits.set_bit(open[at] as usize, true));
                    };
                    mark(&mut verdicts.is_decided, decided);
                    mark(&mut verdicts.is_unknown, unknown);
                    open.retain(|row| !verdicts.is_decided.get_bit(*row as usize));
                }
                Err(error) => {
                    failed.push(operand);
                    first_failure.get_or_insert((error, open.len()));
                }
            }
        }
        match first_failure {
            None => Ok(()),
            Some((_, tried)) if open.len() < tried => {
                self.decide(failed, (columns, count), open, verdicts)
            }
            // Each may fail only for rows that another decides.
            Some(_) if failed.len() > 1 && open.len() > 1 => {
                let later = open.split_off(open.len() / 2);
                self.decide(failed.clone(), (columns, count), open, verdicts)?;
                self.decide(failed, (columns, count), later, verdicts)
            }
            Some((error, _)) => Err(error),
        }
    }
}

impl Operand {
    /// Its values for some `rows` of `all` the arguments, or for each of their `count` rows.
    fn evaluate(
        &self,
        all: &[ArrayRef],
        count: usize,
        rows: Option<&[u32]>,
    ) -> Result<BooleanArray> {
        let rows = rows.map(|rows| UInt32Array::from(rows.to_vec()));
        let count = rows.as_ref().map_or(count, Array::len);
        let column = |at: &usize| match &rows {
            Some(rows) => take(&all[*at], rows, None),
            None => Ok(Arc::clone(&all[*at])),
        };
        let columns = self.columns.iter().map(column).collect::<Result<Vec<_>, _>>()?;
        let fields = columns.iter().map(|it| Field::new("", it.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(count));
        let rows = RecordBatch::try_new_with_options(schema, columns, &options)?;
        let values = cast(&self.physical.evaluate(&rows)?.into_array(count)?, &DataType::Boolean)?;
        Ok(as_boolean_array(&values)?.clone())
    }
}

impl ScalarUDFImpl for Connective {
    fn name(&self) -> &str {
        if self.op == Operator::Or { "any" } else { "all" }
    }

    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(format!("{self:?}"))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = call.args.into_iter().map(|column| column.into_array(call.number_rows));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        Ok(ColumnarValue::Array(Arc::new(self.evaluate(&columns, call.number_rows)?)))
    }
}

impl PartialEq for Connective {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.operands.iter().map(|it| &it.logical));
        (self.op, self.null_decides) == (other.op, other.null_decides) && ours.eq(theirs)
    }
}

impl Eq for Connective {}

impl Hash for Connective {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.operands.iter().for_each(|operand| operand.logical.hash(state));
    }
}

impl fmt::Debug for Connective {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let operands = self.operands.iter().map(|it| it.logical.schema_name().to_string());
        write!(f, "({})", operands.collect::<Vec<_>>().join(&format!(" {} ", self.op)))
    }
}
