//! Aggregates that give a result after any row, and can take rows back.
//!
//! DataFusion's `GroupsAccumulator` gives its results only by giving up its state. OVER and
//! changelogs need both, for every row. So an operator first works out what happens to which slot,
//! as a script of [`Op`]s or a [`Slide`], and each call then plays that script in a loop of its own, on values of
//! its own type.

mod arrivals;
mod count;
mod general;
mod order_tree;
mod percentile;
mod pick;
mod player;
mod rank;
mod sums;
mod values;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::count::{Count, Distinct};
use self::general::General;
use self::percentile::Percentiles;
use self::pick::{AnyLeast, First, InOrder, Last, Least, Pick, SlidingLeast};
use self::player::player;
pub(crate) use self::player::{Op, Player, Slide, Span, Stretch};
pub(crate) use self::rank::Ranking;
use self::sums::{FloatSum, LongSum, Spread, Total, WideSum};
use super::functions::total_call;
use super::{Call, Gather};

/// Which rows may be taken back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Removal {
    Never,
    /// Always the one that has been there longest, as in a sliding frame.
    Oldest,
    Any,
}

/// What a checkpoint can hold.
trait Saved: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Saved for T {}

/// One function. It must not fail on a value that it is asked to remove and never had, which
/// happens after a key has expired.
trait Fold: Send + 'static {
    type Value: Saved + Send;
    type State: Saved + Default + Send;
    type Output;

    /// A value for each row, or `None` for one that the function skips.
    fn values(&self, arguments: &[ArrayRef]) -> Result<Vec<Option<Self::Value>>>;

    fn add(&self, state: &mut Self::State, value: &Self::Value) -> Result<()>;

    fn remove(&self, state: &mut Self::State, value: &Self::Value) -> Result<()>;

    fn output(&self, state: &mut Self::State) -> Result<Self::Output>;

    fn column(&self, outputs: Vec<Self::Output>) -> Result<ArrayRef>;

    /// Makes a state fit to be saved.
    fn settle(&self, _: &mut Self::State) -> Result<()> {
        Ok(())
    }

    /// What a state owns outside itself.
    fn heap_bytes(_: &Self::State) -> usize {
        0
    }
}

/// The player of an aggregate. It costs a constant or a logarithm for each row, except that
/// [`General`] may look at all the rows of a slot.
pub(crate) fn aggregate_player(call: &Call, removal: Removal) -> Result<Box<dyn Player>> {
    let function = call.function.fun().name();
    let is_plain = call.distinct.is_none() && call.function.order_bys().is_empty();
    let (types, skips_nulls) = (&call.argument_types, call.function.ignore_nulls());
    if let Some(total) = total_call(&call.function, &types[0]) {
        return match &types[0] {
            DataType::Decimal128(19.., _) => with_distinct(Total::<WideSum>::new(total), call),
            float if float.is_floating() => with_distinct(Total::<FloatSum>::new(total), call),
            _ => with_distinct(Total::<LongSum>::new(total), call),
        };
    }
    if let Some(fractions) = Gather::fractions_of(call.function.fun()) {
        return with_distinct(Percentiles::new(call, fractions)?, call);
    }
    Ok(match (function, removal) {
        ("count", _) => with_distinct(Count, call)?,
        ("min" | "max", _) => {
            let (of, is_max) = (&types[0], function == "max");
            match removal {
                Removal::Never => player(Pick::<Least>::extreme(of, is_max)?),
                Removal::Oldest => player(Pick::<SlidingLeast>::extreme(of, is_max)?),
                Removal::Any => player(Pick::<AnyLeast>::extreme(of, is_max)?),
            }
        }
        ("first_value", _) if is_plain => first_player(&types[0], skips_nulls, removal)?,
        ("last_value", Removal::Any) if is_plain => {
            player(Pick::<InOrder<true>>::new(&null_of(&types[0])?, skips_nulls)?)
        }
        ("last_value", _) if is_plain => last_player(&null_of(&types[0])?, skips_nulls)?,
        _ if let Some(spread) = Spread::named(function)
            && call.function.order_bys().is_empty() =>
        {
            with_distinct(spread, call)?
        }
        _ => with_distinct(General::new(call, removal)?, call)?,
    })
}

/// The first value of a slot.
pub(crate) fn first_player(
    of: &DataType,
    skips_nulls: bool,
    removal: Removal,
) -> Result<Box<dyn Player>> {
    Ok(match removal {
        Removal::Never => player(Pick::<First>::new(&null_of(of)?, skips_nulls)?),
        _ => player(Pick::<InOrder<false>>::new(&null_of(of)?, skips_nulls)?),
    })
}

/// The last value of a frame, or `otherwise`. Over a frame of one row, that is LAG or LEAD.
pub(crate) fn last_player(otherwise: &ScalarValue, skips_nulls: bool) -> Result<Box<dyn Player>> {
    Ok(player(Pick::<Last>::new(otherwise, skips_nulls)?))
}

pub(crate) fn rank_player(ranking: Ranking) -> Box<dyn Player> {
    player(ranking)
}

fn null_of(of: &DataType) -> Result<ScalarValue> {
    ScalarValue::try_new_null(of)
}

fn with_distinct(fold: impl Fold, call: &Call) -> Result<Box<dyn Player>> {
    Ok(match call.distinct {
        Some(_) => player(Distinct::new(fold, &call.argument_types)?),
        None => player(fold),
    })
}
