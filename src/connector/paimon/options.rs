//! Which table options Windrow honours, which it only stores, and which it refuses.
//!
//! The `paimon` crate accepts any option, and takes a value that it cannot parse for the default.

use paimon::spec::TableSchema;

use crate::error::{Error, Result};
use crate::options::Options;

/// An eighth of Paimon's default: while it is sorted and written, the buffer is held several times.
const DEFAULT_WRITE_BUFFER_BYTES: usize = 32 << 20;

/// What an option's value must be.
#[derive(Clone, Copy)]
enum Value {
    Bucket,
    /// Names of columns, which the crate checks.
    Columns,
    Count,
    Duration,
    OneOf(&'static [&'static str]),
    Size,
    Text,
    ZstdLevel,
}

const BOOLEAN: Value = Value::OneOf(&["true", "false"]);

/// How the keys begin under which Flink keeps a table's computed columns and its watermark.
pub(crate) const DERIVED_PREFIX: &str = "schema.";

const AGGREGATE_FUNCTION: Value = Value::OneOf(&[
    "bool_and",
    "bool_or",
    "first_non_null_value",
    "first_value",
    "last_non_null_value",
    "last_value",
    "listagg",
    "max",
    "min",
    "sum",
]);

/// These say how rows are laid out or merged, so they cannot change once there are any.
const FIXED: &[(&str, Value)] = &[
    ("bucket", Value::Bucket),
    ("bucket-key", Value::Columns),
    ("fields.default-aggregate-function", AGGREGATE_FUNCTION),
    ("file.format", Value::OneOf(&["parquet"])),
    ("merge-engine", Value::OneOf(&["deduplicate", "partial-update", "aggregation"])),
    ("partition", Value::Columns),
    ("partition.default-name", Value::Text),
    ("partition.legacy-name", BOOLEAN),
    ("primary-key", Value::Columns),
    ("sequence.field", Value::Columns),
    ("sequence.field.sort-order", Value::OneOf(&["ascending", "descending"])),
];

/// These can be altered, or be given for one job.
const TUNABLE: &[(&str, Value)] = &[
    ("changelog-producer", Value::OneOf(&["none", "input"])),
    ("compaction.max-size-amplification-percent", Value::Count),
    ("compaction.min.file-num", Value::Count),
    ("compaction.size-ratio", Value::Count),
    ("consumer.expiration-time", Value::Duration),
    ("continuous.discovery-interval", Value::Duration),
    ("dynamic-bucket.target-row-num", Value::Count),
    ("dynamic-partition-overwrite", BOOLEAN),
    ("file.compression", Value::OneOf(&["zstd", "snappy", "lz4", "gzip", "none"])),
    ("file.compression.zstd-level", Value::ZstdLevel),
    ("manifest.merge-min-count", Value::Count),
    ("num-levels", Value::Count),
    ("num-sorted-run.compaction-trigger", Value::Count),
    ("num-sorted-run.stop-trigger", Value::Count),
    ("snapshot.expire.limit", Value::Count),
    ("snapshot.num-retained.max", Value::Count),
    ("snapshot.num-retained.min", Value::Count),
    ("snapshot.time-retained", Value::Duration),
    ("target-file-size", Value::Size),
    ("write-buffer-size", Value::Size),
    ("write-only", BOOLEAN),
    // Only stored, for other engines. None changes the rows of the latest snapshot.
    ("compaction.optimization-interval", Value::Duration),
    ("full-compaction.delta-commits", Value::Count),
    ("lookup.async", BOOLEAN),
    ("lookup.async-thread-number", Value::Count),
    ("lookup.bootstrap-parallelism", Value::Count),
    ("lookup.cache", Value::OneOf(&["auto", "full", "memory"])),
    ("lookup.cache-rows", Value::Count),
    ("lookup.refresh.async", BOOLEAN),
    ("sink.parallelism", Value::Count),
    ("write-buffer-spillable", BOOLEAN),
];

/// What an absent option stands for, where saying it aloud is common.
const DEFAULTS: &[(&str, &str)] = &[
    ("bucket", "-1"),
    ("changelog-producer", "none"),
    ("dynamic-partition-overwrite", "true"),
    ("file.compression", "zstd"),
    ("file.format", "parquet"),
    ("merge-engine", "deduplicate"),
];

/// Checks the options of `CREATE TABLE`, each by itself.
pub(super) fn check_declared(declared: &Options) -> Result<()> {
    let mut rest = declared.clone();
    for (key, value) in declared.iter() {
        match support(key, value) {
            Support::Refused(reason) => {
                return Err(refusal(key, value, reason).at(declared.span(key)));
            }
            Support::SwitchedOff => drop(rest.take(key)),
            Support::NoObjection if key.starts_with(DERIVED_PREFIX) => drop(rest.take(key)),
            Support::NoObjection => {}
        }
    }
    let functions =
        declared.iter().map(|(key, _)| key).filter(|key| is_of_field(key, "aggregate-function"));
    let known = FIXED.iter().chain(TUNABLE).copied();
    for (key, value) in known.chain(functions.map(|key| (key, AGGREGATE_FUNCTION))) {
        rest.take_parsed(key, value.expected(), |text| value.admits(text).then_some(()))?;
    }
    rest.finish("Paimon tables in Windrow")
}

/// Takes the options with which Flink's lookups are tuned.
pub(super) fn take_lookup_tuning(options: &mut Options) -> Result<()> {
    for (key, value) in TUNABLE.iter().filter(|(key, _)| key.starts_with("lookup.")) {
        options.take_parsed(key, value.expected(), |text| value.admits(text).then_some(()))?;
    }
    Ok(())
}

/// Whether rows that were written under one value of `key` would be misread under another.
pub(super) fn is_fixed(key: &str) -> bool {
    key.starts_with("fields.") || FIXED.iter().any(|(fixed, _)| *fixed == key)
}

/// Refuses a key that is no option.
pub(super) fn check_known(key: &str) -> Result<()> {
    let mut options = Options::default();
    options.insert(key, "", None);
    FIXED.iter().chain(TUNABLE).for_each(|(known, _)| drop(options.take(known)));
    options.finish("Paimon tables in Windrow")
}

pub(super) fn is_tunable(key: &str) -> bool {
    TUNABLE.iter().any(|(tunable, _)| *tunable == key)
}

/// Whether `key` is `fields.<column>.<what>`.
fn is_of_field(key: &str, what: &str) -> bool {
    key.starts_with("fields.") && key.rsplit('.').next() == Some(what)
}

/// Checks that rows written to this table would be read as its options promise. Another engine
/// may have created it, with options that mean nothing to a writer; those pass.
pub(super) fn check_writable(schema: &TableSchema, declared: &Options) -> Result<()> {
    let mut options: Vec<_> = schema.options().iter().collect();
    options.sort();
    for (key, value) in options {
        if let Support::Refused(reason) = support(key, value) {
            return Err(refusal(key, value, reason));
        }
    }
    let has = |key| schema.options().contains_key(key);
    let wrong = |key, message: &str| Err(Error::script(message).at(declared.span(key)));
    let is_keyed = !schema.primary_keys().is_empty();
    let is_fixed = schema.core_options().bucket() > 0;
    if has("bucket-key") && !is_fixed {
        return wrong("bucket-key", "'bucket-key' needs a fixed number of buckets: set 'bucket'");
    }
    if is_fixed && !is_keyed && !has("bucket-key") {
        return wrong("bucket", "with no primary key, a fixed 'bucket' needs a 'bucket-key'");
    }
    if has("sequence.field") && !is_keyed {
        return wrong("sequence.field", "'sequence.field' needs a primary key");
    }
    if merges_columns(schema) && (!is_keyed || moves_between_partitions(schema)) {
        let message = "this 'merge-engine' needs a primary key that includes any partition keys";
        return wrong("merge-engine", message);
    }
    if merges_columns(schema) && has("sequence.field") {
        let message = "'sequence.field' needs the 'merge-engine' 'deduplicate'";
        return wrong(
            "sequence.field",
            &format!("{message}: with another, compaction could change rows"),
        );
    }
    let aggregates =
        effective(schema, "merge-engine").is_some_and(|it| it.eq_ignore_ascii_case("aggregation"));
    if let Some(key) =
        schema.options().keys().filter(|key| key.ends_with("aggregate-function")).min()
        && !aggregates
    {
        return wrong(key, &format!("'{key}' needs 'merge-engine' = 'aggregation'"));
    }
    if is_fixed && moves_between_partitions(schema) {
        let message = "with a fixed 'bucket', the primary key must include the partition keys";
        return wrong("bucket", message);
    }
    Ok(())
}

/// Whether an upsert can move a key to another partition.
pub(super) fn moves_between_partitions(schema: &TableSchema) -> bool {
    let key = schema.primary_keys();
    !key.is_empty() && schema.partition_keys().iter().any(|column| !key.contains(column))
}

pub(super) fn has_dynamic_buckets(schema: &TableSchema) -> bool {
    !schema.primary_keys().is_empty() && schema.core_options().bucket() == -1
}

/// Whether a new row is combined with the earlier one of its key, rather than replace it.
pub(super) fn merges_columns(schema: &TableSchema) -> bool {
    effective(schema, "merge-engine")
        .is_some_and(|engine| !engine.eq_ignore_ascii_case("deduplicate"))
}

/// The value that holds for `key`, if the table or [`DEFAULTS`] gives one.
pub(super) fn effective<'a>(schema: &'a TableSchema, key: &str) -> Option<&'a str> {
    let default = || DEFAULTS.iter().find(|(known, _)| *known == key).map(|(_, value)| *value);
    schema.options().get(key).map(String::as_str).or_else(default)
}

/// How many bytes of rows a sink holds before it writes them out.
pub(super) fn write_buffer_bytes(schema: &TableSchema) -> usize {
    let size = |key| schema.options().get(key).and_then(|text| parse_size(text));
    let buffer = size("write-buffer-size").unwrap_or(DEFAULT_WRITE_BUFFER_BYTES);
    // The crate rolls only an append table's files by size. Others are as large as the buffer.
    let file = size("target-file-size").filter(|_| !schema.primary_keys().is_empty());
    file.map_or(buffer, |file| file.min(buffer))
}

enum Support {
    Refused(&'static str),
    /// A feature that would be refused, set to off.
    SwitchedOff,
    NoObjection,
}

fn support(key: &str, value: &str) -> Support {
    let value = value.trim().to_lowercase();
    let reason = match (key, value.as_str()) {
        ("bucket", "-2") => "postponed rows are invisible until another engine assigns buckets",
        ("changelog-producer", "lookup" | "full-compaction") => {
            "Windrow's compaction writes no changelog"
        }
        ("merge-engine", "first-row") => {
            "readers skip such a table's rows until a lookup compaction, which Windrow lacks"
        }
        ("file.format", format) if format != "parquet" => "Windrow writes only 'parquet'",
        ("deletion-vectors.enabled" | "data-evolution.enabled", "false")
        | ("row-tracking.enabled" | "pk-clustering-override", "false")
        | ("tag.automatic-creation", "none")
        | ("metadata.iceberg.storage", "disabled")
        | ("branch", "main")
        | ("type", "table") => return Support::SwitchedOff,
        ("deletion-vectors.enabled", _) => "Windrow writes no deletion vectors",
        ("data-evolution.enabled" | "row-tracking.enabled", _) => "Windrow tracks no row ids",
        ("pk-clustering-override", _) => "Windrow sorts files by the primary key",
        ("tag.automatic-creation", _) => "Windrow creates no tags",
        ("metadata.iceberg.storage", _) => "Windrow writes no Iceberg metadata",
        ("branch", _) => "Windrow writes only to the main branch",
        ("type", _) => "Windrow writes only ordinary tables",
        ("rowkind.field", _) => "the query decides which rows are updates and deletes",
        ("upsert-key", _) => "Windrow upserts only by a primary key",
        ("partition.expiration-time" | "record-level.expire-time", _) => "Windrow expires no rows",
        ("data-file.external-paths", _) => "Windrow writes only inside the warehouse",
        _ if is_of_field(key, "default-value") => "Windrow fills in no default values",
        _ if is_of_field(key, "sequence-group") => "Windrow merges no sequence groups",
        _ if key.ends_with("aggregate-function") && !AGGREGATE_FUNCTION.admits(&value) => {
            "the functions are sum, min, max, bool_and, bool_or, listagg, first_value, last_value, \
             first_non_null_value and last_non_null_value"
        }
        _ => return Support::NoObjection,
    };
    Support::Refused(reason)
}

fn refusal(key: &str, value: &str, reason: &str) -> Error {
    Error::unsupported(format!("'{key}' = '{value}' is not supported: {reason}"))
}

impl Value {
    fn admits(self, text: &str) -> bool {
        let number = text.parse::<i32>();
        match self {
            Self::Bucket => number.is_ok_and(|count| count > 0 || count == -1),
            Self::Columns | Self::Text => !text.trim().is_empty(),
            Self::Count => number.is_ok_and(|count| count > 0),
            Self::Duration => crate::options::duration_ms(text).is_some(),
            Self::OneOf(choices) => choices.contains(&text.to_lowercase().as_str()),
            Self::Size => parse_size(text).is_some(),
            Self::ZstdLevel => number.is_ok_and(|level| (1..=22).contains(&level)),
        }
    }

    /// Completes "must be …".
    fn expected(self) -> String {
        match self {
            Self::Bucket => "a positive number, or -1 for dynamic buckets".into(),
            Self::Columns => "names of columns, separated by commas".into(),
            Self::Count => "a positive number".into(),
            Self::Duration => "a duration such as '1 h'".into(),
            Self::OneOf(choices) => format!("'{}'", choices.join("' or '")),
            Self::Size => "a size such as '128 mb'".into(),
            Self::Text => "some text".into(),
            Self::ZstdLevel => "a number from 1 to 22".into(),
        }
    }
}

pub(super) fn parse_size(text: &str) -> Option<usize> {
    crate::options::size_in_bytes(text)?.try_into().ok()
}
