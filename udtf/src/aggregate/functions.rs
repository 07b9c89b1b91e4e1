//! SUM and AVG as DataFusion functions, with Flink's result types.

use std::sync::Arc;

use arrow::array::ArrowPrimitiveType;
use arrow::datatypes::{
    DataType, Field, FieldRef, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
    Volatility,
};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::distinct::{DistinctSet, DistinctSets, Reduce};
use super::total::{
    Call, NARROW_DECIMAL_DIGITS, NarrowDecimal, Statistic, Summable, Totals, WideDecimal,
};

/// SUM and AVG as Flink defines them, to be registered in place of DataFusion's.
///
/// | Argument | SUM | AVG |
/// | --- | --- | --- |
/// | an integer | the same type | the same type, truncated toward zero |
/// | FLOAT, DOUBLE | the same type | the same type |
/// | DECIMAL(p, s) | DECIMAL(38, s) | DECIMAL(38, max(s, 6)), rounded half up |
///
/// A result that does not fit its type is an error. They are apart from
/// [`register`](crate::register) because they change every query of a session, with or without
/// windows.
pub fn flink_aggregates() -> Vec<Arc<AggregateUDF>> {
    let function = |statistic| {
        let signature = Signature::user_defined(Volatility::Immutable);
        Arc::new(AggregateUDF::from(TotalFunction { statistic, signature }))
    };
    vec![function(Statistic::Sum), function(Statistic::Avg)]
}

/// Evaluates `$body` with `$summable` as the [`Summable`] of a coerced argument type.
macro_rules! with_summable {
    ($argument:expr, $summable:ident => $body:expr) => {
        with_summable!(@match $argument, $summable, $body,
            DataType::Int8 => Int8Type,
            DataType::Int16 => Int16Type,
            DataType::Int32 => Int32Type,
            DataType::Int64 => Int64Type,
            DataType::Float32 => Float32Type,
            DataType::Float64 => Float64Type,
            DataType::Decimal128(..=NARROW_DECIMAL_DIGITS, _) => NarrowDecimal,
            DataType::Decimal128(..) => WideDecimal)
    };
    (@match $argument:expr, $summable:ident, $body:expr, $($pattern:pat => $of:ty),*) => {
        match $argument {
            $($pattern => {
                type $summable = $of;
                Ok($body)
            })*
            other => plan_err!("SUM and AVG take a number, not {other}"),
        }
    };
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TotalFunction {
    statistic: Statistic,
    signature: Signature,
}

impl TotalFunction {
    fn call(&self, args: &AccumulatorArgs) -> Call {
        Call {
            statistic: self.statistic,
            name: args.name.into(),
            argument: args.expr_fields[0].data_type().clone(),
            result: args.return_type().clone(),
        }
    }
}

/// What `function` computes, if it is our SUM or AVG.
pub(super) fn total_call(function: &AggregateFunctionExpr, argument: &DataType) -> Option<Call> {
    let TotalFunction { statistic, .. } = function.fun().inner().downcast_ref()?;
    let (name, result) = (function.name().into(), function.field().data_type().clone());
    Some(Call { statistic: *statistic, name, argument: argument.clone(), result })
}

fn totals(call: Call) -> Result<Box<dyn GroupsAccumulator>> {
    with_summable!(&call.argument, S => Box::new(Totals::<S>::new(call)))
}

impl AggregateUDFImpl for TotalFunction {
    fn name(&self) -> &str {
        match self.statistic {
            Statistic::Sum => "sum",
            Statistic::Avg => "avg",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let name = self.name().to_uppercase();
        let [argument] = arguments else { return plan_err!("{name} takes one argument") };
        Ok(vec![match argument {
            DataType::Dictionary(_, values) => return self.coerce_types(&[(**values).clone()]),
            DataType::UInt8 => DataType::Int16,
            DataType::UInt16 | DataType::Null => DataType::Int32,
            DataType::UInt32 => DataType::Int64,
            DataType::UInt64 => DataType::Decimal128(20, 0),
            DataType::Float16 => DataType::Float32,
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale) => DataType::Decimal128(*precision, *scale),
            number if number.is_signed_integer() || number.is_floating() => number.clone(),
            _ => return plan_err!("{name} takes a number; cast its argument to one"),
        }])
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match (self.statistic, &self.coerce_types(arguments)?[0]) {
            (Statistic::Sum, DataType::Decimal128(_, scale)) => DataType::Decimal128(38, *scale),
            (Statistic::Avg, DataType::Decimal128(_, scale)) => {
                DataType::Decimal128(38, 6.max(*scale))
            }
            (_, same) => same.clone(),
        })
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let argument = args.input_fields[0].data_type();
        let name = |part| format_state_name(args.name, part);
        if args.is_distinct {
            return Ok(vec![DistinctSets::state_field(&name("values"), argument)]);
        }
        let sum = with_summable!(argument, S => <S as Summable>::Sum::DATA_TYPE)?;
        let fields =
            [Field::new(name("sum"), sum, true), Field::new(name("count"), DataType::Int64, true)];
        Ok(fields.map(Arc::new).to_vec())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let call = self.call(&args);
        if args.is_distinct {
            let types = [call.argument.clone()];
            let sets =
                DistinctSets::new(&types, Reduce::With(Arc::new(move || totals(call.clone()))));
            return Ok(Box::new(DistinctSet(sets?.into())));
        }
        with_summable!(&call.argument, S => Box::new(Totals::<S>::new(call)))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        totals(self.call(&args))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}
