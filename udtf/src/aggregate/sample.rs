//! Exact percentiles of the arrays that [`Gather`](super::Gather) gives.
//!
//! Such an array has a group's values: DOUBLEs, or rows of a DOUBLE and its BIGINT frequency. OVER
//! and changelogs give a result for every row, and cannot afford to copy all the values each time.
//! If they know the fractions, they give a *summary* instead: an array of the same type that begins
//! with NULL, which is never gathered, and then has each fraction and its percentile.
//!
//! ```text
//!   values    [7.0, 1.0, 3.0]
//!   summary   [NULL, 0.5, 3.0, 1.0, 7.0]     for the fractions 0.5 and 1.0
//! ```
//!
//! Both have one type because checkpoints hold the results of the aggregate, and name its type.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, internal_err};

/// What one array of [`Gather`](super::Gather) tells of the percentiles of its group.
#[derive(Debug)]
pub struct Sample(Form);

#[derive(Debug)]
enum Form {
    /// The values in order, each with the sum of the frequencies up to and including its own.
    Values(Vec<(f64, i128)>),
    /// Fractions, each with its percentile.
    Summary(Vec<(f64, f64)>),
}

impl Sample {
    /// Reads the array that is the `range` of `items`. It is `None` if no value has a frequency
    /// above 0.
    ///
    /// # Panics
    /// If `items` are neither DOUBLEs nor rows of a DOUBLE and a BIGINT.
    pub fn new(items: &ArrayRef, range: Range<usize>) -> Option<Self> {
        if !range.is_empty() && items.is_null(range.start) {
            let (pairs, _) = values_of(items).values()[range.start + 1..range.end].as_chunks();
            let pairs = pairs.iter().map(|[fraction, percentile]| (*fraction, *percentile));
            return Some(Self(Form::Summary(pairs.collect())));
        }
        let mut entries: Vec<_> = weighted(items, range).collect();
        entries.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        for at in 1..entries.len() {
            entries[at].1 += entries[at - 1].1;
        }
        (!entries.is_empty()).then_some(Self(Form::Values(entries)))
    }

    /// The percentile for a `fraction` from 0 to 1, interpolated between the two nearest values.
    pub fn percentile(&self, fraction: f64) -> f64 {
        match &self.0 {
            Form::Values(entries) => {
                let at = |rank| entries[entries.partition_point(|entry| entry.1 <= rank)].0;
                interpolate(entries[entries.len() - 1].1, fraction, at)
            }
            // A summary from a checkpoint lacks the fraction if the query has been edited since.
            Form::Summary(pairs) => {
                let distance = |pair: &(f64, f64)| (pair.0 - fraction).abs();
                let nearest = pairs.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)));
                nearest.map_or(f64::NAN, |pair| pair.1)
            }
        }
    }
}

fn values_of(items: &ArrayRef) -> &Float64Array {
    items.as_struct_opt().map_or(items, |pairs| pairs.column(0)).as_primitive::<Float64Type>()
}

/// The values in the `range` of `items` that count, each with its frequency.
pub(crate) fn weighted(items: &ArrayRef, range: Range<usize>) -> impl Iterator<Item = (f64, i128)> {
    let values = values_of(items);
    let frequencies = items.as_struct_opt().map(|it| it.column(1).as_primitive::<Int64Type>());
    range.filter_map(move |item| {
        let frequency = frequencies.map_or(1, |f| if f.is_valid(item) { f.value(item) } else { 0 });
        (values.is_valid(item) && frequency > 0).then(|| (values.value(item), frequency.into()))
    })
}

/// The percentile of `count` values, which is at least one. `at` gives the value of a rank from 0.
///
/// DataFusion's `percentile_cont` keeps only six digits of the weights.
pub(super) fn interpolate(count: i128, fraction: f64, at: impl Fn(i128) -> f64) -> f64 {
    let position = (count - 1) as f64 * fraction;
    let (low, high) = (position.floor(), position.ceil());
    let [below, above] = [low, high].map(|rank| at((rank as i128).clamp(0, count - 1)));
    if below == above || low == high {
        return below;
    }
    (high - position) * below + (position - low) * above
}

/// A column of type `of` with the summary of each group. A group has a percentile for each of
/// `fractions`, or none if it is empty.
pub(super) fn summaries<P: AsRef<[f64]>>(
    of: &DataType,
    fractions: &[f64],
    groups: &[P],
) -> Result<ArrayRef> {
    let DataType::List(item) = of else { return internal_err!("{of} is no array") };
    let (mut values, mut lengths) = (Vec::new(), Vec::with_capacity(groups.len()));
    for percentiles in groups.iter().map(AsRef::as_ref) {
        let start = values.len();
        values.extend((!percentiles.is_empty()).then_some(None));
        values.extend(fractions.iter().zip(percentiles).flat_map(|(a, b)| [Some(*a), Some(*b)]));
        lengths.push(values.len() - start);
    }
    let values = Float64Array::from(values);
    let items: ArrayRef = match item.data_type() {
        DataType::Struct(fields) => {
            let (nulls, frequencies) =
                (values.nulls().cloned(), Int64Array::new_null(values.len()));
            let columns: Vec<ArrayRef> = vec![Arc::new(values), Arc::new(frequencies)];
            Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?)
        }
        _ => Arc::new(values),
    };
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok(Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, None)?))
}
