//! SUM and AVG as DataFusion functions, with Flink's result types.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF,
    Signature, Volatility,
};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::distinct::{DistinctResult, DistinctSet, DistinctSets};
use super::grouped::Grouped;
use super::running_sum::{
    CompensatedSum, DECIMAL_SUM_DIGITS, DecimalSum, FloatSum, LongSum, WideSum,
};
use super::sum::{Statistic, Sum, SumCall};

/// SUM and AVG as Flink defines them, to be registered in place of DataFusion's.
///
/// | Argument | SUM | AVG |
/// | --- | --- | --- |
/// | an integer | the same type | the same type, truncated toward zero |
/// | FLOAT, DOUBLE | the same type | the same type |
/// | DECIMAL(p, s) | DECIMAL(38, s) | DECIMAL(38, max(s, 6)), rounded half up |
///
/// A result that does not fit its type is an error. These functions are separate from
/// [`register`](crate::register) because they change every query of a session, with or without
/// windows.
pub fn flink_aggregates() -> Vec<Arc<AggregateUDF>> {
    let function = |statistic| {
        let signature = Signature::user_defined(Volatility::Immutable);
        Arc::new(AggregateUDF::from(SumUdf { statistic, signature }))
    };
    vec![function(Statistic::Sum), function(Statistic::Avg)]
}

/// Evaluates `$body` with `$function` as the [`Sum`] of `$call`, for use with no retractions.
macro_rules! with_sum {
    ($call:expr, $function:ident => $body:expr) => {
        match $call.argument {
            DataType::Decimal128(..=DECIMAL_SUM_DIGITS, _) => {
                let $function = Sum::<DecimalSum>::new($call);
                $body
            }
            DataType::Decimal128(..) => {
                let $function = Sum::<WideSum>::new($call);
                $body
            }
            DataType::Float32 | DataType::Float64 => {
                let $function = Sum::<FloatSum>::new($call);
                $body
            }
            _ => {
                let $function = Sum::<LongSum<Int64Type>>::new($call);
                $body
            }
        }
    };
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SumUdf {
    statistic: Statistic,
    signature: Signature,
}

impl SumUdf {
    fn call(&self, args: &AccumulatorArgs) -> SumCall {
        SumCall {
            statistic: self.statistic,
            name: args.name.into(),
            argument: args.expr_fields[0].data_type().clone(),
            result: args.return_type().clone(),
        }
    }
}

/// What `function` computes, if it is our SUM or AVG.
pub(super) fn sum_call(function: &AggregateFunctionExpr, argument: &DataType) -> Option<SumCall> {
    let SumUdf { statistic, .. } = function.fun().inner().downcast_ref()?;
    let (name, result) = (function.name().into(), function.field().data_type().clone());
    Some(SumCall { statistic: *statistic, name, argument: argument.clone(), result })
}

fn groups_accumulator(call: SumCall) -> Box<dyn GroupsAccumulator> {
    with_sum!(call, function => Box::new(Grouped::new(function)))
}

/// The accumulator of a window or a session over changes.
pub(super) fn sum_of_changes(call: SumCall) -> Box<dyn GroupsAccumulator> {
    if call.argument.is_floating() {
        return Box::new(Grouped::of_changes(Sum::<CompensatedSum>::new(call)));
    }
    with_sum!(call, function => Box::new(Grouped::of_changes(function)))
}

impl AggregateUDFImpl for SumUdf {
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
        let (argument, result) = (argument.clone(), args.return_type().clone());
        let call = SumCall { statistic: self.statistic, name: args.name.into(), argument, result };
        let sum = groups_accumulator(call).state(EmitTo::All)?[0].data_type().clone();
        let fields =
            [Field::new(name("sum"), sum, true), Field::new(name("count"), DataType::Int64, true)];
        Ok(fields.map(Arc::new).to_vec())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let call = self.call(&args);
        if args.is_distinct {
            let types = [call.argument.clone()];
            let sets = DistinctSets::new(
                &types,
                DistinctResult::With(Arc::new(move || Ok(groups_accumulator(call.clone())))),
            );
            return Ok(Box::new(DistinctSet(sets?.into())));
        }
        Ok(with_sum!(call, function => Box::new(Grouped::new(function))))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(groups_accumulator(self.call(&args)))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}
