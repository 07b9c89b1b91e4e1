//! Whether a table's options fit each other, and rows written to it would be read as they promise.

use paimon::spec::{DataType, TableSchema};

use super::options::{self, is, is_on};
use super::rows::MergeEngine;
use super::support;
use crate::error::{Error, Result};
use crate::options::Options;

/// An option, and what is wrong with it.
type Fault = (String, String);

/// Another engine may have created the table. `declared` has the options that a script gives.
pub(super) fn check_writable(schema: &TableSchema, declared: &Options) -> Result<()> {
    options::check_all_known(schema)?;
    support::check_writable(schema)?;
    let fault = (bucket_fault(schema).or_else(|| key_fault(schema)))
        .or_else(|| engine_fault(schema, declared))
        .or_else(|| column_fault(schema));
    fault.map_or(Ok(()), |(key, message)| Err(Error::script(message).at(declared.span(&key))))
}

fn fault(key: &str, message: impl Into<String>) -> Option<Fault> {
    Some((key.to_owned(), message.into()))
}

fn bucket_fault(schema: &TableSchema) -> Option<Fault> {
    let (is_fixed, has_key) =
        (schema.core_options().bucket() > 0, schema.options().contains_key("bucket-key"));
    if has_key && !is_fixed {
        fault("bucket-key", "'bucket-key' needs a fixed number of buckets: set 'bucket'")
    } else if is_fixed && schema.primary_keys().is_empty() && !has_key {
        fault("bucket", "with no primary key, a fixed 'bucket' needs a 'bucket-key'")
    } else if is_fixed && options::moves_between_partitions(schema) {
        fault("bucket", "with a fixed 'bucket', the primary key must include the partition keys")
    } else {
        None
    }
}

/// For the options that need a primary key, or one with which no row changes its partition.
fn key_fault(schema: &TableSchema) -> Option<Fault> {
    let (is_keyed, keys_move) =
        (!schema.primary_keys().is_empty(), options::moves_between_partitions(schema));
    let mut for_keys = ["sequence.field", "rowkind.field"].into_iter();
    if !is_keyed && let Some(key) = for_keys.find(|key| schema.options().contains_key(*key)) {
        fault(key, format!("'{key}' needs a primary key"))
    } else if !is_keyed && options::has_deletion_vectors(schema) {
        let message = "Windrow writes a table with 'deletion-vectors.enabled' only if it has a \
            primary key";
        fault("deletion-vectors.enabled", message)
    } else if !is(schema, "merge-engine", "deduplicate") && (!is_keyed || keys_move) {
        let message = "this 'merge-engine' needs a primary key that includes any partition keys";
        fault("merge-engine", message)
    } else if keys_move && schema.core_options().ignore_delete() {
        let message = "with 'ignore-delete', the primary key must include the partition keys";
        fault("ignore-delete", message)
    } else if keys_move && options::has_deletion_vectors(schema) {
        let message =
            "with 'deletion-vectors.enabled', the primary key must include the partition keys";
        fault("deletion-vectors.enabled", message)
    } else {
        None
    }
}

fn engine_fault(schema: &TableSchema, declared: &Options) -> Option<Fault> {
    if options::merges_columns(schema) && schema.options().contains_key("sequence.field") {
        let message = "'sequence.field' needs the 'merge-engine' 'deduplicate': with another, \
            compaction could change rows";
        return fault("sequence.field", message);
    }
    if is(schema, "changelog-producer", "full-compaction") && options::looks_up(schema) {
        let message = "a 'full-compaction' changelog cannot go with a lookup compaction";
        return fault("changelog-producer", message);
    }
    // Other engines pass over these where they do not apply, and so may have stored them.
    support::sorted_options(schema).into_iter().find_map(|(key, _)| {
        let engines: &[&str] = match key.rsplit('.').next()? {
            "aggregate-function" | "default-aggregate-function" | "ignore-retract" => {
                &["aggregation", "partial-update"]
            }
            "sequence-group" | "remove-record-on-sequence-group" => &["partial-update"],
            "remove-record-on-delete" if is_on(schema, key) => &[key.split_once('.')?.0],
            _ => return None,
        };
        let fits = engines.iter().any(|engine| is(schema, "merge-engine", engine));
        let message = format!("'{key}' needs 'merge-engine' = '{}'", engines.join("' or '"));
        fault(key, message).filter(|_| !fits && declared.get(key).is_some())
    })
}

/// For the options that name a column, as far as the crate does not check them.
fn column_fault(schema: &TableSchema) -> Option<Fault> {
    let type_of = |name: &str| schema.fields().iter().find(|field| field.name() == name);
    let missing =
        |key: &str, name: &str| fault(key, format!("'{key}' names `{name}`, which is no column"));
    for (key, value) in support::sorted_options(schema) {
        let column = key.strip_prefix("fields.").and_then(|it| it.strip_suffix(".ignore-retract"));
        let names = match key.as_str() {
            "rowkind.field" => vec![value.as_str()],
            "changelog-producer.row-deduplicate-ignore-fields" => options::names(value),
            _ => Vec::from_iter(column),
        };
        if let Some(name) = names.into_iter().find(|name| type_of(name).is_none()) {
            return missing(key, name);
        }
        let removes = "aggregation.remove-record-on-delete";
        if column.is_some() && is_on(schema, key) && is_on(schema, removes) {
            return fault(key, format!("'{key}' cannot go with '{removes}'"));
        }
    }
    if let Some(misfit) = MergeEngine::of(schema).ok().and_then(|engine| engine.misfit()) {
        return fault("fields.default-aggregate-function", misfit);
    }
    let field = type_of(options::effective(schema, "rowkind.field")?)?;
    let is_text = matches!(field.data_type(), DataType::Char(_) | DataType::VarChar(_));
    let message = format!("the 'rowkind.field' `{}` must be a string", field.name());
    fault("rowkind.field", message).filter(|_| !is_text)
}
