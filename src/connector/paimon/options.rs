//! The table options that a script may declare: those that Windrow honours, and some that it stores.
//!
//! The `paimon` crate accepts any option, and takes a value that it cannot parse for the default.

use paimon::spec::TableSchema;

use super::support::{self, Support, refusal, support};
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

/// The snapshot up to which other engines' streaming writers are known to have stopped.
pub(super) const TAKEOVER: &str = "windrow.takeover-snapshot";

/// Options of the table that Windrow does not know, and that the user declares to be harmless.
const IGNORED: &str = "windrow.ignored-options";

const AGGREGATE_FUNCTION: Value = Value::OneOf(support::AGGREGATE_FUNCTIONS);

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
    ("data-file.thin-mode", BOOLEAN),
    ("dynamic-bucket.target-row-num", Value::Count),
    ("dynamic-partition-overwrite", BOOLEAN),
    ("file.compression", Value::OneOf(&["zstd", "snappy", "lz4", "gzip", "none"])),
    ("file.compression.zstd-level", Value::ZstdLevel),
    ("manifest.merge-min-count", Value::Count),
    ("num-levels", Value::Count),
    ("num-sorted-run.compaction-trigger", Value::Count),
    ("num-sorted-run.stop-trigger", Value::Count),
    ("scan.remove-normalize", BOOLEAN),
    ("snapshot.expire.limit", Value::Count),
    ("snapshot.num-retained.max", Value::Count),
    ("snapshot.num-retained.min", Value::Count),
    ("snapshot.time-retained", Value::Duration),
    ("streaming-read-append-overwrite", BOOLEAN),
    ("streaming-read-overwrite", BOOLEAN),
    ("target-file-size", Value::Size),
    (IGNORED, Value::Text),
    (TAKEOVER, Value::Count),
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
            Support::Unreadable(reason) | Support::Unwritable(reason) => {
                return Err(refusal(key, value, reason).at(declared.span(key)));
            }
            Support::SwitchedOff => drop(rest.take(key)),
            Support::NoObjection if key.starts_with(DERIVED_PREFIX) => drop(rest.take(key)),
            Support::NoObjection => {}
        }
    }
    let is_function = |key: &&str| support::matches("fields.*.aggregate-function", key);
    let functions = declared.iter().map(|(key, _)| key).filter(is_function);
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

/// Refuses a table with an option that Windrow has never heard of, since it may bind a writer.
fn check_all_known(schema: &TableSchema) -> Result<()> {
    let ignored: Vec<_> = effective(schema, IGNORED).unwrap_or_default().split(',').collect();
    let mut unknown = support::sorted_options(schema);
    unknown.retain(|(key, value)| {
        let is_ours = FIXED.iter().chain(TUNABLE).any(|(known, _)| known == key);
        !is_ours && !support::is_known(key, value) && !ignored.iter().any(|it| it.trim() == *key)
    });
    if unknown.is_empty() {
        return Ok(());
    }
    let keys: Vec<_> = unknown.iter().map(|(key, _)| key.as_str()).collect();
    let message = format!("it has options that Windrow does not know: '{}'", keys.join("', '"));
    let all: Vec<_> = ignored.into_iter().filter(|it| !it.is_empty()).chain(keys).collect();
    Err(Error::unsupported(message).with_help(format!(
        "if they ask nothing of a writer, give '{IGNORED}' = '{}' in an OPTIONS hint or by ALTER \
         TABLE SET",
        all.join(",")
    )))
}

/// Checks that rows written to this table would be read as its options promise. Another engine
/// may have created it.
pub(super) fn check_writable(schema: &TableSchema, declared: &Options) -> Result<()> {
    check_all_known(schema)?;
    support::check_writable(schema)?;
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
    if let Some(key) =
        schema.options().keys().filter(|key| key.ends_with("aggregate-function")).min()
        && !aggregates(schema)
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
    is(schema, "merge-engine", "partial-update") || aggregates(schema)
}

pub(super) fn aggregates(schema: &TableSchema) -> bool {
    is(schema, "merge-engine", "aggregation")
}

/// Whether `value` holds for `key`, in any case.
pub(super) fn is(schema: &TableSchema, key: &str, value: &str) -> bool {
    effective(schema, key).is_some_and(|it| it.eq_ignore_ascii_case(value))
}

pub(super) fn is_on(schema: &TableSchema, key: &str) -> bool {
    is(schema, key, "true")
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
    // The crate's writer rolls only an append table's files by size.
    let file = size("target-file-size").filter(|_| !schema.primary_keys().is_empty());
    file.map_or(buffer, |file| file.min(buffer))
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
