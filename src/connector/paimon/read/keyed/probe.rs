//! Finding the rows of given keys in a bucket, without reading the others.
//!
//! Files are ruled out by their least and greatest key, and row groups and pages by their
//! statistics. In the pages that remain, only the key's columns are decoded for every row.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::row::{RowConverter, Rows, SortField};
use futures::{StreamExt, TryStreamExt, future};
use paimon::spec::{
    DataField, DataType, Datum, Predicate, PredicateBuilder, TableSchema, extract_datum_from_arrow,
};

use super::files::{MaskedFile, SortedReader};
use crate::connector::paimon::rows::{Batches, Records};
use crate::connector::paimon::stats;
use crate::error::{Error, Result};

/// The most keys whose values a predicate lists. More are found by their range.
pub(super) const LISTED_KEYS: usize = 8192;

/// The most values in a list of a type that the `paimon` crate tests one value at a time.
const SHORT_LIST: usize = 16;

/// Some keys of one bucket, at least one, in their order.
pub(super) struct Probe {
    fields: Vec<DataField>,
    columns: RecordBatch,
    converter: RowConverter,
    keys: Rows,
    predicate: Option<Predicate>,
}

impl Probe {
    /// The keys of `rows`, which begin with the key's columns.
    pub(super) fn new(rows: &RecordBatch, schema: &TableSchema) -> Result<Arc<Self>> {
        let fields = stats::key_fields(schema);
        let columns = rows.project(&Vec::from_iter(0..fields.len()))?;
        let sorted = columns.columns().iter().map(|it| SortField::new(it.data_type().clone()));
        let converter = RowConverter::new(sorted.collect())?;
        let keys = converter.convert_columns(columns.columns())?;
        let mut probe = Self { fields, columns, converter, keys, predicate: None };
        probe.predicate = probe.predicate(schema)?;
        Ok(Arc::new(probe))
    }

    /// Those of `files` whose range has one of the keys.
    pub(super) fn candidates(&self, files: &[MaskedFile]) -> Result<Vec<MaskedFile>> {
        let mut candidates = Vec::new();
        for file in files {
            let least = stats::decode_key(&file.meta().min_key, &self.fields)?;
            let greatest = stats::decode_key(&file.meta().max_key, &self.fields)?;
            let (mut first, mut end) = (0, self.keys.num_rows());
            while first < end {
                let middle = first.midpoint(end);
                match self.compare(middle, &least)? {
                    Ordering::Less => first = middle + 1,
                    _ => end = middle,
                }
            }
            if first < self.keys.num_rows() && self.compare(first, &greatest)?.is_le() {
                candidates.push(file.clone());
            }
        }
        Ok(candidates)
    }

    /// The rows that `files` have for the keys, and no other.
    pub(super) fn rows(
        self: &Arc<Self>,
        reader: &SortedReader,
        files: &[MaskedFile],
    ) -> Result<Batches<Records>> {
        let rows = reader.rows(self.candidates(files)?, self.predicate.clone());
        let (probe, mut next_key) = (self.clone(), 0);
        let found = rows.map(move |records| {
            let (records, keys) = (records?, &probe.keys);
            if next_key == keys.num_rows() {
                return Ok(None);
            }
            let columns = &records.rows.columns()[..probe.fields.len()];
            let theirs = probe.converter.convert_columns(columns)?;
            let is_wanted = BooleanBuffer::collect_bool(theirs.num_rows(), |row| {
                while next_key < keys.num_rows() && keys.row(next_key) < theirs.row(row) {
                    next_key += 1;
                }
                next_key < keys.num_rows() && keys.row(next_key) == theirs.row(row)
            });
            records.filter(&BooleanArray::new(is_wanted, None)).map(Some)
        });
        let found = found.try_take_while(|records| future::ready(Ok(records.is_some())));
        Ok(found.try_filter_map(future::ok).boxed())
    }

    fn value(&self, row: usize, column: usize) -> Result<Datum> {
        let of = self.fields[column].data_type();
        let value = extract_datum_from_arrow(&self.columns, row, column, of)?;
        value.ok_or_else(|| Error::unsupported("a data file has a NULL in the primary key"))
    }

    fn compare(&self, row: usize, key: &[Datum]) -> Result<Ordering> {
        let own = (0..self.fields.len()).map(|column| self.value(row, column));
        Ok(stats::compare_keys(&own.collect::<Result<Vec<_>>>()?, key))
    }

    /// A predicate that every key passes.
    fn predicate(&self, schema: &TableSchema) -> Result<Option<Predicate>> {
        let (builder, count) = (PredicateBuilder::new(schema.fields()), self.keys.num_rows());
        let mut terms = Vec::new();
        for (column, field) in self.fields.iter().enumerate() {
            use DataType as T;
            let longest_list = match field.data_type() {
                T::TinyInt(_) | T::SmallInt(_) | T::Int(_) | T::BigInt(_) => LISTED_KEYS,
                T::Char(_) | T::VarChar(_) => LISTED_KEYS,
                T::Date(_) | T::Time(_) | T::Decimal(_) => SHORT_LIST,
                T::Timestamp(_) | T::LocalZonedTimestamp(_) => SHORT_LIST,
                // The statistics of floats leave NaN out, and the crate orders bytes as signed.
                _ => continue,
            };
            let is_listed = count <= LISTED_KEYS;
            let rows = match (is_listed, column) {
                (true, _) => Vec::from_iter(0..count),
                (false, 0) => vec![0, count - 1],
                (false, _) => break,
            };
            let values = rows.into_iter().map(|row| self.value(row, column));
            let mut values = values.collect::<Result<Vec<_>>>()?;
            values.sort_by(stats::compare);
            values.dedup();
            terms.push(match is_listed && values.len() <= longest_list {
                true => builder.is_in(field.name(), values)?,
                false => {
                    let (least, greatest) = (values[0].clone(), values[values.len() - 1].clone());
                    builder.between(field.name(), least, greatest)?
                }
            });
        }
        Ok((!terms.is_empty()).then(|| Predicate::and(terms)))
    }
}
