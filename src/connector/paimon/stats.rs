//! Values in Paimon's binary rows: their order, and the statistics that bound them.

use std::cmp::Ordering;

use paimon::spec::{BinaryRow, DataField, DataFileMeta, Datum, EMPTY_SERIALIZED_ROW, TableSchema};
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// The bounds of a column, and its NULLs. `None` stands for unknown.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stats {
    pub(super) min: Option<Datum>,
    pub(super) max: Option<Datum>,
    pub(super) nulls: Option<i64>,
}

impl Stats {
    pub(super) fn of_no_rows() -> Self {
        Self { nulls: Some(0), ..Self::default() }
    }

    pub(super) fn include(&mut self, value: Option<Datum>) {
        let Some(value) = value else {
            self.nulls = self.nulls.map(|nulls| nulls + 1);
            return;
        };
        self.min = self.min.take().into_iter().chain([value.clone()]).min_by(compare);
        self.max = self.max.take().into_iter().chain([value]).max_by(compare);
    }
}

/// The crate's type for statistics has no public name, so `T` is inferred, and built through serde.
pub(super) fn encode<T: DeserializeOwned>(columns: &[Stats], fields: &[DataField]) -> Result<T> {
    let row = |bound: fn(&Stats) -> &Option<Datum>| {
        let values =
            columns.iter().zip(fields).map(|(it, of)| (bound(it).as_ref(), of.data_type()));
        BinaryRow::from_datums(&values.collect::<Vec<_>>()).to_serialized_bytes()
    };
    let stats = serde_json::json!({
        "_MIN_VALUES": row(|column| &column.min),
        "_MAX_VALUES": row(|column| &column.max),
        "_NULL_COUNTS": columns.iter().map(|column| column.nulls).collect::<Vec<_>>(),
    });
    serde_json::from_value(stats).map_err(Error::internal)
}

/// The description of a new data file that has no name and no rows yet.
pub(super) fn empty_file() -> Result<DataFileMeta> {
    /// `DataFileMeta::file_source` of a file that a writer wrote.
    const FROM_WRITER: i32 = 0;

    Ok(DataFileMeta {
        file_name: String::new(),
        file_size: 0,
        row_count: 0,
        min_key: EMPTY_SERIALIZED_ROW.clone(),
        max_key: EMPTY_SERIALIZED_ROW.clone(),
        key_stats: encode(&[], &[])?,
        value_stats: encode(&[], &[])?,
        min_sequence_number: 0,
        max_sequence_number: 0,
        schema_id: 0,
        level: 0,
        extra_files: Vec::new(),
        creation_time: None,
        delete_row_count: Some(0),
        embedded_index: None,
        file_source: Some(FROM_WRITER),
        value_stats_cols: None,
        external_path: None,
        first_row_id: None,
        write_cols: None,
        column_max_sequence_numbers: None,
    })
}

/// The order in which data files are sorted.
pub(super) fn compare(a: &Datum, b: &Datum) -> Ordering {
    match (a, b) {
        (Datum::Float(a), Datum::Float(b)) => a.total_cmp(b),
        (Datum::Double(a), Datum::Double(b)) => a.total_cmp(b),
        (Datum::Bytes(a), Datum::Bytes(b)) => a.cmp(b),
        _ => a.partial_cmp(b).unwrap_or(Ordering::Equal),
    }
}

/// The columns of the primary key that are not partition keys, by which a bucket is sorted.
pub(super) fn key_fields(schema: &TableSchema) -> Vec<DataField> {
    let field = |name: &String| schema.fields().iter().find(|field| field.name() == name).cloned();
    schema.trimmed_primary_keys().iter().filter_map(field).collect()
}

/// The values of a key that is a binary row of these `fields`.
pub(super) fn decode_key(key: &[u8], fields: &[DataField]) -> Result<Vec<Datum>> {
    let row = BinaryRow::from_serialized_bytes(key)?;
    let values = fields.iter().enumerate().map(|(at, of)| row.get_datum(at, of.data_type()));
    Ok(values.filter_map(Result::transpose).collect::<Result<_, _>>()?)
}

pub(super) fn compare_keys(a: &[Datum], b: &[Datum]) -> Ordering {
    let mut columns = a.iter().zip(b).map(|(a, b)| compare(a, b));
    columns.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// For each file, the ranks of its least and its greatest key among those of all the files.
pub(super) fn key_ranges<'a>(
    files: impl Iterator<Item = &'a DataFileMeta>,
    schema: &TableSchema,
) -> Result<Vec<(usize, usize)>> {
    let (fields, keys) = (key_fields(schema), files.flat_map(|it| [&it.min_key, &it.max_key]));
    let keys = keys.map(|key| decode_key(key, &fields)).collect::<Result<Vec<_>>>()?;
    let mut sorted: Vec<_> = keys.iter().collect();
    sorted.sort_by(|a, b| compare_keys(a, b));
    let rank = |key: &[Datum]| sorted.partition_point(|other| compare_keys(other, key).is_lt());
    Ok(keys.chunks(2).map(|ends| (rank(&ends[0]), rank(&ends[1]))).collect())
}
