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
    Any,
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
    ("aggregation.remove-record-on-delete", BOOLEAN),
    ("bucket", Value::Bucket),
    ("bucket-key", Value::Columns),
    ("deduplicate.ignore-delete", BOOLEAN),
    ("deletion-vectors.enabled", BOOLEAN),
    ("fields.default-aggregate-function", AGGREGATE_FUNCTION),
    ("file.format", Value::OneOf(&["parquet"])),
    ("first-row.ignore-delete", BOOLEAN),
    ("force-lookup", BOOLEAN),
    ("ignore-delete", BOOLEAN),
    ("merge-engine", Value::OneOf(&["deduplicate", "partial-update", "aggregation", "first-row"])),
    ("partial-update.ignore-delete", BOOLEAN),
    ("partial-update.remove-record-on-delete", BOOLEAN),
    ("partial-update.remove-record-on-sequence-group", Value::Columns),
    ("partition", Value::Columns),
    ("partition.default-name", Value::Text),
    ("partition.legacy-name", BOOLEAN),
    ("primary-key", Value::Columns),
    ("rowkind.field", Value::Text),
    ("sequence.field", Value::Columns),
    ("sequence.field.sort-order", Value::OneOf(&["ascending", "descending"])),
];

/// These are fixed too. A `*` stands for the name of a column, or for those of a group's sequence.
const FOR_COLUMNS: &[(&str, Value)] = &[
    ("fields.*.aggregate-function", AGGREGATE_FUNCTION),
    ("fields.*.distinct", BOOLEAN),
    ("fields.*.ignore-retract", BOOLEAN),
    ("fields.*.list-agg-delimiter", Value::Any),
    ("fields.*.sequence-group", Value::Columns),
];

/// These can be altered, or be given for one job.
const TUNABLE: &[(&str, Value)] = &[
    ("changelog-producer", Value::OneOf(&["none", "input", "lookup", "full-compaction"])),
    ("changelog-producer.compaction-interval", Value::Duration),
    ("changelog-producer.ignore-delete", BOOLEAN),
    ("changelog-producer.ignore-update-before", BOOLEAN),
    ("changelog-producer.row-deduplicate", BOOLEAN),
    ("changelog-producer.row-deduplicate-ignore-fields", Value::Columns),
    ("compaction.max-size-amplification-percent", Value::Count),
    ("compaction.min.file-num", Value::Count),
    ("compaction.size-ratio", Value::Count),
    ("consumer.expiration-time", Value::Duration),
    ("continuous.discovery-interval", Value::Duration),
    ("data-file.thin-mode", BOOLEAN),
    ("deletion-vectors.bitmap64", BOOLEAN),
    ("dynamic-bucket.target-row-num", Value::Count),
    ("dynamic-partition-overwrite", BOOLEAN),
    ("file.compression", Value::OneOf(&["zstd", "snappy", "lz4", "gzip", "none"])),
    ("file.compression.zstd-level", Value::ZstdLevel),
    ("full-compaction.delta-commits", Value::Count),
    ("ignore-update-before", BOOLEAN),
    ("lookup.cache-file-retention", Value::Duration),
    ("lookup.cache-max-disk-size", Value::Size),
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
    ("changelog-producer.lookup-wait", BOOLEAN),
    ("lookup-wait", BOOLEAN),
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
    ("deletion-vectors.enabled", "false"),
    ("dynamic-partition-overwrite", "true"),
    ("file.compression", "zstd"),
    ("file.format", "parquet"),
    ("force-lookup", "false"),
    ("ignore-delete", "false"),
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
    let for_columns = declared.iter().filter_map(|(key, _)| Some((key, for_column(key)?)));
    for (key, value) in FIXED.iter().chain(TUNABLE).copied().chain(for_columns) {
        rest.take_parsed(key, value.expected(), |text| value.admits(text).then_some(()))?;
    }
    rest.finish("Paimon tables in Windrow")
}

fn for_column(key: &str) -> Option<Value> {
    FOR_COLUMNS.iter().find(|(pattern, _)| support::matches(pattern, key)).map(|(_, value)| *value)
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
pub(super) fn check_all_known(schema: &TableSchema) -> Result<()> {
    let ignored: Vec<_> = effective(schema, IGNORED).unwrap_or_default().split(',').collect();
    let mut unknown = support::sorted_options(schema);
    unknown.retain(|(key, value)| {
        let is_ours =
            FIXED.iter().chain(TUNABLE).any(|(known, _)| known == key) || for_column(key).is_some();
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
    is(schema, "merge-engine", "partial-update") || is(schema, "merge-engine", "aggregation")
}

pub(super) fn has_deletion_vectors(schema: &TableSchema) -> bool {
    is_on(schema, "deletion-vectors.enabled")
}

/// Whether new rows are merged with the row of their key as soon as they are committed.
pub(super) fn looks_up(schema: &TableSchema) -> bool {
    let is_asked = is(schema, "changelog-producer", "lookup")
        || is(schema, "merge-engine", "first-row")
        || has_deletion_vectors(schema)
        || is_on(schema, "force-lookup");
    is_asked && !schema.primary_keys().is_empty()
}

pub(super) fn compaction_writes_changelog(schema: &TableSchema) -> bool {
    is(schema, "changelog-producer", "lookup")
        || is(schema, "changelog-producer", "full-compaction")
}

/// The names in the value of `key`.
pub(super) fn columns<'a>(schema: &'a TableSchema, key: &str) -> Vec<&'a str> {
    effective(schema, key).map(names).unwrap_or_default()
}

/// The names in a list with commas.
pub(super) fn names(list: &str) -> Vec<&str> {
    list.split(',').map(str::trim).collect()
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
pub(super) struct BufferLimits {
    pub(super) usual_bytes: usize,
    greatest_bytes: usize,
}

impl BufferLimits {
    pub(super) fn of(schema: &TableSchema) -> Self {
        let size = |key| schema.options().get(key).and_then(|text| parse_size(text));
        // The crate's writer rolls only an append table's files by size.
        let file = size("target-file-size").filter(|_| !schema.primary_keys().is_empty());
        let or = |bytes| size("write-buffer-size").unwrap_or(bytes).min(file.unwrap_or(usize::MAX));
        let usual = DEFAULT_WRITE_BUFFER_BYTES;
        Self { usual_bytes: or(usual), greatest_bytes: or(4 * usual) }
    }

    /// Where keys come in no order, if a buffer may take `share_bytes`. Each buffer is then a
    /// sorted run, and fewer of those spare compactions.
    pub(super) fn unordered_bytes(&self, share_bytes: usize) -> usize {
        (share_bytes / 4).clamp(self.usual_bytes, self.greatest_bytes)
    }
}

impl Value {
    fn admits(self, text: &str) -> bool {
        let number = text.parse::<i32>();
        match self {
            Self::Any => true,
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
            Self::Any | Self::Text => "some text".into(),
            Self::ZstdLevel => "a number from 1 to 22".into(),
        }
    }
}

pub(super) fn parse_size(text: &str) -> Option<usize> {
    crate::options::size_in_bytes(text)?.try_into().ok()
}
