//! The columns of a data file, which are more than those of its table if that has a primary key.
//!
//! ```text
//! _KEY_id, _SEQUENCE_NUMBER, _VALUE_KIND, id, city, orders
//! ```
//!
//! The `paimon` crate's writer leaves out the `_KEY_` copies of the key, without which Paimon before 1.0
//! cannot read the file. So the crate is given a schema that has them as ordinary columns, and the
//! statistics of its files are then cut back to the columns of the table.

use std::collections::HashMap;

use paimon::spec::{
    BigIntType, DataField, DataFileMeta, DataType, SEQUENCE_NUMBER_FIELD_ID,
    SEQUENCE_NUMBER_FIELD_NAME, TableSchema, TinyIntType, VALUE_KIND_FIELD_ID,
    VALUE_KIND_FIELD_NAME,
};
use serde::de::DeserializeOwned;

use super::options;
use super::stats::{self, Stats};
use crate::error::{Error, Result};

/// The most that a row group takes in memory while it is written.
pub(super) const ROW_GROUP_BYTES: usize = 32 << 20;

/// What Java adds to the id of a column for its copy.
const KEY_ID_OFFSET: i32 = i32::MAX / 2;

/// Paimon before 1.0 expects statistics for every column, even if they are empty.
const FULL_STATISTICS: (&str, &str) = ("metadata.stats-dense-store", "false");

/// With `#COLUMN` after it, the option is for that column alone.
pub(super) const DICTIONARY: &str = "parquet.enable.dictionary";

/// The positions in the table of the columns with these `names`.
pub(super) fn positions(schema: &TableSchema, names: &[String]) -> Vec<usize> {
    let position = |name: &String| schema.fields().iter().position(|field| field.name() == name);
    names.iter().filter_map(position).collect()
}

/// The position of each column of the key in the table, and its copy.
pub(super) fn key_copies(schema: &TableSchema) -> Vec<(usize, DataField)> {
    let copy = |key: DataField| {
        let at = schema.fields().iter().position(|field| field.id() == key.id())?;
        let (id, name) = (KEY_ID_OFFSET + key.id(), format!("_KEY_{}", key.name()));
        Some((at, DataField::new(id, name, key.data_type().clone())))
    };
    match options::is_on(schema, "data-file.thin-mode") {
        true => Vec::new(),
        false => stats::key_fields(schema).into_iter().filter_map(copy).collect(),
    }
}

/// The sequence number and the kind of change.
pub(super) fn system_fields() -> [DataField; 2] {
    let system = |id, name: &str, of| DataField::new(id, name.to_owned(), of);
    let number = DataType::BigInt(BigIntType::with_nullable(false));
    let kind = DataType::TinyInt(TinyIntType::with_nullable(false));
    let number = system(SEQUENCE_NUMBER_FIELD_ID, SEQUENCE_NUMBER_FIELD_NAME, number);
    [number, system(VALUE_KIND_FIELD_ID, VALUE_KIND_FIELD_NAME, kind)]
}

/// The [`system_fields`], and the columns of the table.
pub(super) fn record_fields(schema: &TableSchema) -> Vec<DataField> {
    [&system_fields(), schema.fields()].concat()
}

/// All the columns of a data file.
pub(super) fn file_fields(schema: &TableSchema) -> Vec<DataField> {
    if schema.primary_keys().is_empty() {
        return schema.fields().to_vec();
    }
    key_copies(schema).into_iter().map(|(_, copy)| copy).chain(record_fields(schema)).collect()
}

/// The schema for the crate's writer: the columns of the table, and then the [`key_copies`]. It is
/// given records that are merged already, and so gets none of the options that merge or drop them.
pub(super) fn writer_schema(schema: &TableSchema) -> Result<TableSchema> {
    let (mut fields, mut options) = (schema.fields().to_vec(), schema.options().clone());
    fields.extend(key_copies(schema).into_iter().map(|(_, copy)| copy));
    options.retain(|key, value| match key.as_str() {
        "changelog-producer" => value.eq_ignore_ascii_case("input"),
        "deletion-vectors.enabled" => schema.primary_keys().is_empty(),
        "merge-engine" | "rowkind.field" | "ignore-update-before" => false,
        _ => !key.ends_with("ignore-delete") && !key.ends_with("aggregate-function"),
    });
    edited(schema, options, serde_json::json!({ "fields": fields }))
}

/// A schema with no partitions, and with these `fields`, this primary `key` and these `options`.
pub(super) fn reshaped(
    schema: &TableSchema,
    fields: &[DataField],
    key: &[&str],
    options: HashMap<String, String>,
) -> Result<TableSchema> {
    let parts = serde_json::json!({ "fields": fields, "primaryKeys": key, "partitionKeys": [] });
    edited(schema, options, parts)
}

/// The columns that have no value twice in a data file, and so gain nothing from a dictionary.
pub(super) fn unique_columns(schema: &TableSchema) -> Vec<String> {
    let mut names = vec![SEQUENCE_NUMBER_FIELD_NAME.to_owned()];
    if let [key] = stats::key_fields(schema).as_slice() {
        names.push(key.name().to_owned());
        names.extend(key_copies(schema).iter().map(|(_, copy)| copy.name().to_owned()));
    }
    names
}

/// This goes through JSON, because the crate's builder would give the fields other ids.
fn edited(
    schema: &TableSchema,
    mut options: HashMap<String, String>,
    parts: serde_json::Value,
) -> Result<TableSchema> {
    options.insert(FULL_STATISTICS.0.into(), FULL_STATISTICS.1.into());
    // The option takes a dot for the way into a ROW.
    for name in unique_columns(schema).iter().filter(|name| !name.contains('.')) {
        options.entry(format!("{DICTIONARY}#{name}")).or_insert_with(|| "false".into());
    }
    let schema = schema.copy_with_replaced_options(options);
    let mut json = serde_json::to_value(schema).map_err(Error::internal)?;
    for (key, part) in parts.as_object().into_iter().flatten() {
        json[key] = part.clone();
    }
    serde_json::from_str(&json.to_string()).map_err(Error::internal)
}

/// The statistics of `fields` alone, for a file that the crate wrote in the `written` schema.
pub(super) fn statistics<T: DeserializeOwned>(
    file: &DataFileMeta,
    written: &TableSchema,
    fields: &[DataField],
) -> Result<T> {
    let column = |field| match file.value_stats_for_field(written.id(), written.fields(), field) {
        Some(it) => Stats { min: it.min_value, max: it.max_value, nulls: it.null_count },
        None => Stats::default(),
    };
    stats::encode(&fields.iter().map(column).collect::<Vec<_>>(), fields)
}
