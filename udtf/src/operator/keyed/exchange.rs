//! Sending each row to the shard that has its key.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, new_empty_array,
};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_plan::PhysicalExpr;

use super::Arrivals;
use crate::aggregate::{GroupingSet, copy_for_sets, evaluate};
use crate::state::{HashRange, deal, key_hashes, take_all};
use crate::step::{Dealer, batch};

/// Some rows on their way: their columns, their keys, and last their numbers.
pub(super) type Parcel = Vec<ArrayRef>;

#[derive(Clone)]
pub(crate) struct Exchange {
    input: SchemaRef,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    /// If there are any, a row is sent once for each, and the set's number is a last key.
    sets: Vec<GroupingSet>,
    pub(in crate::operator) key_types: Vec<DataType>,
    /// Whether its rows may cross a cut, and so come in other steps than they were given in.
    pub(super) may_cut: bool,
}

impl Exchange {
    pub(crate) fn new(
        input: SchemaRef,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        sets: Vec<GroupingSet>,
    ) -> Result<Self> {
        let mut key_types = keys.iter().map(|k| k.data_type(&input)).collect::<Result<Vec<_>>>()?;
        key_types.extend(sets.first().map(|_| DataType::UInt64));
        Ok(Self { input, keys, sets, key_types, may_cut: true })
    }

    /// For an operator that stays in the stage of its input.
    pub(crate) fn uncut(self) -> Self {
        Self { may_cut: false, ..self }
    }

    /// `earlier_rows` have come before these.
    pub(super) fn parcel(&self, rows: &RecordBatch, earlier_rows: usize) -> Result<Parcel> {
        let keys = evaluate(&self.keys, rows)?;
        let (mut parcel, copies) = match self.sets.len() {
            0 => ([rows.columns(), &keys].concat(), 1),
            sets => (copy_for_sets(&self.sets, rows.columns(), &keys, rows.num_rows())?, sets),
        };
        let count = rows.num_rows() * copies;
        let first = (earlier_rows * copies) as i64;
        parcel.push(Arc::new(Int64Array::from_iter_values(first..first + count as i64)));
        Ok(parcel)
    }

    /// A parcel for each of `shards` that has any of the rows.
    pub(super) fn split(
        &self,
        parcel: Parcel,
        shards: &[HashRange],
    ) -> Result<Vec<Option<Parcel>>> {
        if shards.len() == 1 {
            return Ok(vec![Some(parcel)]);
        }
        let dealt = deal(&self.hashes(&parcel)?, shards);
        let order = UInt32Array::from(dealt.concat());
        let sorted =
            each_column(std::slice::from_ref(&parcel), |at| Ok(take(&parcel[at], &order, None)?))?;
        let mut end = 0;
        let cut = |rows: Vec<u32>| {
            end += rows.len();
            let slice = |at: usize| Ok(sorted[at].slice(end - rows.len(), rows.len()));
            (!rows.is_empty())
                .then(|| each_column(std::slice::from_ref(&sorted), slice))
                .transpose()
        };
        dealt.into_iter().map(cut).collect()
    }

    /// The rows whose keys have one of `hashes`.
    pub(super) fn pick(&self, parcel: Parcel, hashes: HashRange) -> Result<Parcel> {
        let rows = hashes.pick(&self.hashes(&parcel)?);
        if rows.len() == parcel[0].len() { Ok(parcel) } else { take_all(&parcel, rows) }
    }

    fn hashes(&self, parcel: &Parcel) -> Result<Vec<u32>> {
        key_hashes(&parcel[self.input.fields().len()..parcel.len() - 1], parcel[0].len())
    }

    pub(super) fn join(&self, parcels: Vec<Parcel>) -> Result<Parcel> {
        if parcels.is_empty() {
            let stored = self.input.fields().iter().map(|field| field.data_type());
            let types = stored.chain(&self.key_types).chain([&DataType::Int64]);
            return Ok(types.map(new_empty_array).collect());
        }
        each_column(&parcels, |at| {
            Ok(concat(&Vec::from_iter(parcels.iter().map(|parcel| parcel[at].as_ref())))?)
        })
    }

    pub(super) fn open(&self, mut columns: Parcel) -> Result<Arrivals> {
        let last = columns.remove(columns.len() - 1);
        let numbers = last.as_primitive::<Int64Type>().values().clone();
        let keys = columns.split_off(self.input.fields().len());
        Ok(Arrivals { rows: batch(&self.input, columns, numbers.len())?, keys, numbers })
    }
}

impl Dealer for Exchange {
    /// With grouping sets, a row has several keys.
    fn has_keys(&self) -> bool {
        !self.keys.is_empty() && self.sets.is_empty()
    }

    fn prepare(&self, rows: Vec<RecordBatch>) -> Result<Vec<(Vec<ArrayRef>, Vec<u32>)>> {
        let prepare = |rows: RecordBatch| {
            let hashes = key_hashes(&evaluate(&self.keys, &rows)?, rows.num_rows())?;
            Ok((rows.into_parts().1, hashes))
        };
        rows.into_iter().map(prepare).collect()
    }
}

/// What `make` gives for each column of `parcels`. A key is usually one of the columns before it,
/// and is then not made again.
fn each_column(parcels: &[Parcel], make: impl Fn(usize) -> Result<ArrayRef>) -> Result<Parcel> {
    let mut made = Parcel::with_capacity(parcels[0].len());
    for at in 0..parcels[0].len() {
        let is_same = |other: &usize| parcels.iter().all(|it| Arc::ptr_eq(&it[*other], &it[at]));
        made.push((0..at).find(is_same).map_or_else(|| make(at), |it| Ok(Arc::clone(&made[it])))?);
    }
    Ok(made)
}
