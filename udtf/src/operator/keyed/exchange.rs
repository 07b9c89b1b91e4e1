//! Sending each row to the shard that has its key.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, new_empty_array,
};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_plan::PhysicalExpr;

use super::Arrivals;
use crate::aggregate::{GroupingSet, copy_for_sets, evaluate};
use crate::state::{HashRange, deal, key_hashes, take_all, take_from_each};
use crate::step::batch;

/// Some rows on their way: their columns, their keys, and last their numbers.
pub(super) type Parcel = Vec<ArrayRef>;

/// A parcel, and for each shard the rows of it that are its own.
pub(super) struct Addressed(Parcel, Vec<UInt32Array>);

pub(crate) struct Exchange {
    input: SchemaRef,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    /// If there are any, a row is sent once for each, and the set's number is a last key.
    sets: Vec<GroupingSet>,
    pub(in crate::operator) key_types: Vec<DataType>,
}

impl Exchange {
    pub(crate) fn new(
        input: SchemaRef,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        sets: Vec<GroupingSet>,
    ) -> Result<Self> {
        let mut key_types = keys.iter().map(|k| k.data_type(&input)).collect::<Result<Vec<_>>>()?;
        key_types.extend(sets.first().map(|_| DataType::UInt64));
        Ok(Self { input, keys, sets, key_types })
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

    pub(super) fn address(&self, parcel: Parcel, shards: &[HashRange]) -> Result<Addressed> {
        let rows = deal(&self.hashes(&parcel)?, shards);
        Ok(Addressed(parcel, rows.into_iter().map(UInt32Array::from).collect()))
    }

    /// The rows of `parcels` that are for one shard.
    pub(super) fn collect(&self, parcels: &[Addressed], shard: usize) -> Result<Parcel> {
        self.join_columns(parcels.iter().map(|Addressed(parcel, _)| parcel), |at| {
            let parts = parcels.iter().map(|Addressed(parcel, rows)| (&parcel[at], &rows[shard]));
            take_from_each(&Vec::from_iter(parts))
        })
    }

    /// The rows whose keys have one of `hashes`.
    pub(super) fn pick(&self, parcel: Parcel, hashes: HashRange) -> Result<Parcel> {
        let rows = hashes.pick(&self.hashes(&parcel)?);
        if rows.len() == parcel[0].len() { Ok(parcel) } else { take_all(&parcel, rows) }
    }

    fn hashes(&self, parcel: &Parcel) -> Result<Vec<u32>> {
        key_hashes(&parcel[self.input.fields().len()..parcel.len() - 1], parcel[0].len())
    }

    pub(super) fn join(&self, parcels: &[Parcel]) -> Result<Parcel> {
        self.join_columns(parcels.iter(), |at| {
            Ok(concat(&Vec::from_iter(parcels.iter().map(|parcel| parcel[at].as_ref())))?)
        })
    }

    /// A key is usually one of the columns, and is then not copied again.
    fn join_columns<'a>(
        &self,
        parcels: impl ExactSizeIterator<Item = &'a Parcel> + Clone,
        join: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<Parcel> {
        let stored = self.input.fields().iter().map(|field| field.data_type());
        let mut joined = Parcel::new();
        for (at, of) in stored.chain(&self.key_types).chain([&DataType::Int64]).enumerate() {
            let is_same =
                |other: &usize| parcels.clone().all(|it| Arc::ptr_eq(&it[*other], &it[at]));
            joined.push(match (0..at).find(is_same) {
                _ if parcels.len() == 0 => new_empty_array(of),
                Some(other) => Arc::clone(&joined[other]),
                None => join(at)?,
            });
        }
        Ok(joined)
    }

    pub(super) fn open(&self, mut columns: Parcel) -> Result<Arrivals> {
        let last = columns.remove(columns.len() - 1);
        let numbers = last.as_primitive::<Int64Type>().values().clone();
        let keys = columns.split_off(self.input.fields().len());
        Ok(Arrivals { rows: batch(&self.input, columns, numbers.len())?, keys, numbers })
    }
}
