//! Choosing the retractable accumulator of a call, by its function and by what may be retracted.

use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::common::{Result, ScalarValue};

use super::call::Call;
use super::count::{Count, Distinct};
use super::function::{AggregateFunction, Retraction};
use super::gather::Gather;
use super::general::GenericFunction;
use super::keep_first::{KEEP_FIRST, KeepFirst};
use super::percentile::Percentiles;
use super::pick::{AnyLeast, First, InOrder, Last, Least, Pick, SlidingLeast};
use super::rank::Ranking;
use super::retractable::{RetractableAccumulator, accumulator_for};
use super::running_sum::{CompensatedSum, LongSum, WideSum};
use super::sum::Sum;
use super::sum_udf::sum_call;
use super::variance::Variance;

/// The accumulator of an aggregate. It costs a constant or a logarithm for each row, except that
/// [`GenericFunction`] may look at all the rows of a slot.
pub(crate) fn retractable_accumulator(
    call: &Call,
    retraction: Retraction,
) -> Result<Box<dyn RetractableAccumulator>> {
    let function = call.function.fun().name();
    let is_plain = call.distinct.is_none() && call.function.order_bys().is_empty();
    let (types, skips_nulls) = (&call.argument_types, call.function.ignore_nulls());
    if let Some(total) = sum_call(&call.function, &types[0]) {
        return match &types[0] {
            DataType::Decimal128(19.., _) => with_distinct(Sum::<WideSum>::new(total), call),
            float if float.is_floating() => with_distinct(Sum::<CompensatedSum>::new(total), call),
            DataType::Decimal128(..) => {
                with_distinct(Sum::<LongSum<Decimal128Type>>::new(total), call)
            }
            _ => with_distinct(Sum::<LongSum<Int64Type>>::new(total), call),
        };
    }
    if let Some(fractions) = Gather::fractions_of(call.function.fun()) {
        return with_distinct(Percentiles::new(call, fractions)?, call);
    }
    Ok(match (function, retraction) {
        ("count", _) => with_distinct(Count, call)?,
        ("min" | "max", _) => {
            let (of, is_max) = (&types[0], function == "max");
            match retraction {
                Retraction::Never => accumulator_for(Pick::<Least>::extreme(of, is_max)?),
                Retraction::Oldest => accumulator_for(Pick::<SlidingLeast>::extreme(of, is_max)?),
                Retraction::Any => accumulator_for(Pick::<AnyLeast>::extreme(of, is_max)?),
            }
        }
        (KEEP_FIRST, _) => accumulator_for(KeepFirst::new(types)?),
        ("first_value", _) if is_plain => first_accumulator(&types[0], skips_nulls, retraction)?,
        ("last_value", Retraction::Any) if is_plain => {
            accumulator_for(Pick::<InOrder<true>>::new(&null_of(&types[0])?, skips_nulls)?)
        }
        ("last_value", _) if is_plain => last_accumulator(&null_of(&types[0])?, skips_nulls)?,
        _ if let Some(variance) = Variance::named(function)
            && call.function.order_bys().is_empty() =>
        {
            with_distinct(variance, call)?
        }
        _ => with_distinct(GenericFunction::new(call, retraction)?, call)?,
    })
}

/// The accumulator of FIRST_VALUE.
pub(crate) fn first_accumulator(
    of: &DataType,
    skips_nulls: bool,
    retraction: Retraction,
) -> Result<Box<dyn RetractableAccumulator>> {
    Ok(match retraction {
        Retraction::Never => accumulator_for(Pick::<First>::new(&null_of(of)?, skips_nulls)?),
        _ => accumulator_for(Pick::<InOrder<false>>::new(&null_of(of)?, skips_nulls)?),
    })
}

/// The accumulator of LAST_VALUE, LAG and LEAD: the last value of a frame, or else `otherwise`.
pub(crate) fn last_accumulator(
    otherwise: &ScalarValue,
    skips_nulls: bool,
) -> Result<Box<dyn RetractableAccumulator>> {
    Ok(accumulator_for(Pick::<Last>::new(otherwise, skips_nulls)?))
}

pub(crate) fn rank_accumulator(ranking: Ranking) -> Box<dyn RetractableAccumulator> {
    accumulator_for(ranking)
}

fn null_of(of: &DataType) -> Result<ScalarValue> {
    ScalarValue::try_new_null(of)
}

fn with_distinct(
    function: impl AggregateFunction,
    call: &Call,
) -> Result<Box<dyn RetractableAccumulator>> {
    Ok(match call.distinct {
        Some(_) => accumulator_for(Distinct::new(function, &call.argument_types)?),
        None => accumulator_for(function),
    })
}
