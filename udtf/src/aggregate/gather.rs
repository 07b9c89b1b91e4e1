//! The aggregate that keeps a group's values as an array, for a scalar function to finish.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::filter;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature,
};

/// Which values [`Gather`] keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Keep {
    /// All, in the order of arrival.
    All,
    /// Those that are not NULL, in the order of arrival.
    Known,
    /// Those that are not NULL, in any order, which lets overlapping windows share them.
    KnownUnordered,
}

/// An aggregate function that gives the values of a group as an array.
///
/// It wraps DataFusion's ARRAY_AGG, which cannot be told that order does not matter, and whose
/// DISTINCT shuffles.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Gather {
    keep: Keep,
    /// If the array is only read for percentiles: their fractions, as the bits of `f64`s.
    fractions: Vec<u64>,
    stock: ArrayAgg,
}

impl Gather {
    /// The aggregate function that collects the values that `keep` selects.
    pub fn function(keep: Keep) -> Arc<AggregateUDF> {
        Arc::new(Self { keep, fractions: Vec::new(), stock: ArrayAgg::default() }.into())
    }

    /// Like [`Keep::KnownUnordered`], for an array that only a [`Sample`](super::Sample) reads, and
    /// only at these `fractions`. In OVER and in changelogs, a row then takes logarithmic time.
    pub fn for_percentiles(fractions: &[f64]) -> Arc<AggregateUDF> {
        let mut fractions: Vec<_> = fractions.iter().map(|it| it.to_bits()).collect();
        fractions.sort_unstable();
        fractions.dedup();
        Arc::new(Self { keep: Keep::KnownUnordered, fractions, stock: ArrayAgg::default() }.into())
    }

    /// The fractions of a `function` that [`Self::for_percentiles`] has made.
    pub(super) fn fractions_of(function: &AggregateUDF) -> Option<Vec<f64>> {
        let Self { fractions, .. } = function.inner().downcast_ref()?;
        (!fractions.is_empty()).then(|| fractions.iter().copied().map(f64::from_bits).collect())
    }

    fn plain<'a>(&self, args: AccumulatorArgs<'a>) -> AccumulatorArgs<'a> {
        AccumulatorArgs { ignore_nulls: self.keep != Keep::All, is_distinct: false, ..args }
    }
}

impl AggregateUDFImpl for Gather {
    fn name(&self) -> &str {
        match self.keep {
            Keep::All => "gather",
            Keep::Known => "gather_known",
            Keep::KnownUnordered => "gather_unordered",
        }
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.stock.return_type(arguments)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.stock.state_fields(args)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match self.keep {
            Keep::KnownUnordered => AggregateOrderSensitivity::Insensitive,
            _ => self.stock.order_sensitivity(),
        }
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let is_distinct = args.is_distinct;
        let values = self.stock.accumulator(self.plain(args))?;
        Ok(if is_distinct {
            Box::new(FirstOfEach { seen: HashSet::new(), values })
        } else {
            values
        })
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.stock.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        self.stock.create_groups_accumulator(self.plain(args))
    }
}

/// Passes on the first of equal values. Only DataFusion's own operators need it.
#[derive(Debug)]
struct FirstOfEach {
    seen: HashSet<ScalarValue>,
    values: Box<dyn Accumulator>,
}

impl Accumulator for FirstOfEach {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = &values[0];
        let is_new = (0..values.len())
            .map(|row| Ok(Some(self.seen.insert(ScalarValue::try_from_array(values, row)?))));
        let is_new = is_new.collect::<Result<BooleanArray>>()?;
        self.values.update_batch(&[filter(values, &is_new)?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|list| self.update_batch(&[list]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.values.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.values.evaluate()
    }

    fn size(&self) -> usize {
        ScalarValue::size_of_hashset(&self.seen) + self.values.size()
    }
}
