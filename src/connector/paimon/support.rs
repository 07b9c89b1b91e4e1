//! What the options that another engine has stored with a table mean to Windrow.
//!
//! Windrow writes a table only if it knows each of its options, and reads it only if none that it
//! lacks changes its rows. The lists follow Java Paimon 0.9 to 2.1, and its Flink connector.

use paimon::spec::TableSchema;

use crate::error::{Error, Result};
use crate::options::Options;

/// The aggregate functions that Windrow writes and compacts.
pub(super) const AGGREGATE_FUNCTIONS: &[&str] = &[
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
];

/// Options that the crate honours, or that change nothing in what Windrow reads and writes. A `*`
/// stands for any text. Some have values that [`support`] refuses.
const HARMLESS: &str = "
    add-column-before-partition
    alter-column-null-to-not-null.disabled async-file-write auto-create avro.* batch-scan-mode
    bitmap-index.* blob* btree-index.* bucket-append-ordered bucket-function.type cache-page-size
    chain-table.* changelog-file.* changelog-producer.* changelog.* clustering.* comment commit.*
    compaction.* connector consumer-id consumer.* continuous-compaction.* cross-partition-upsert.*
    data-evolution.* data-file.external-paths.* data-file.path-directory data-file.prefix
    delete-file.thread-num delete.force-produce-changelog
    deletion-vector.* deletion-vectors.* disable-explicit-type-casting dynamic-bucket.* end-input.*
    fields.*.fail-on-overflow fields.*.stats-mode file-index.* file-operation.thread-num
    file-reader-async-threshold file.block-size file.compression.per.level file.format.per.level
    file.suffix.include.compression filesystem.job-level-settings.enabled
    format-table.* full-text-index.* global-index.*
    incremental-between-scan-mode incremental-between-tag-to-snapshot index-file-in-data-file-dir
    key-value.sequence_number.enabled local-kv-db.* local-merge-buffer-size local-sort.* log.*
    lookup-compact lookup-compact.* lookup-wait lookup.* manifest-sort.* manifest.*
    materialized-table.* metadata.iceberg.* metadata.stats-* metastore.* orc.* overwrite-upgrade
    owner page-size parquet.*
    partition.expiration-* partition.idle-time-to-report-statistic partition.mark-done*
    partition.sink-strategy partition.time-interval partition.timestamp-* path postpone.*
    precommit-compact provider read.* record-level.time-field* row-tracking.* scalar-index.*
    scan.bounded scan.bounded.watermark scan.dedicated-split-generation scan.fallback-branch.*
    scan.ignore-* scan.infer-parallelism* scan.manifest.parallelism scan.max-* scan.mode
    scan.parallelism scan.plan-* scan.push-down scan.remove-normalize scan.split-enumerator.*
    scan.watermark.* schema.* sink.* snapshot.* sort-* sorted-index.* source.* spill-compression*
    stream-scan-mode streaming-read-* streaming.read.snapshot.delay
    table-read.sequence-number.enabled tag.* target-file-row-num transient_lastDdlTime
    unaware-bucket.* variant.* vector* video-frame-field visibility-callback.* write-buffer-*
    write-manifest-cache write-max-writers-to-spill write.batch-* write.compaction-skip
    write.parquet-buffer-size zorder.*";

pub(super) enum Support {
    /// It changes the rows that a query gives, in a way that Windrow lacks.
    Unreadable(&'static str),
    /// It asks something of a writer that Windrow lacks.
    Unwritable(&'static str),
    /// A feature that would be refused, set to off.
    SwitchedOff,
    NoObjection,
}

pub(super) fn support(key: &str, value: &str) -> Support {
    let value = value.trim().to_lowercase();
    match (key, value.as_str()) {
        (
            "chain-table.enabled"
            | "data-evolution.enabled"
            | "metadata.iceberg-compatible"
            | "metastore.partitioned-table"
            | "partition.end-input-to-done"
            | "pk-clustering-override"
            | "postpone.merge-on-read"
            | "primary-key.nullable"
            | "query-auth.enabled"
            | "row-tracking.enabled"
            | "sequence.snapshot-ordering",
            "false",
        )
        | ("branch", "main")
        | ("log.system" | "tag.automatic-creation", "none")
        | ("metadata.iceberg.storage", "disabled")
        | ("type", "table")
        | ("write.sequence-number-init-mode", "scan") => Support::SwitchedOff,
        _ => (why_unreadable(key, &value).map(Support::Unreadable))
            .or_else(|| why_unwritable(key, &value).map(Support::Unwritable))
            .unwrap_or(Support::NoObjection),
    }
}

fn why_unreadable(key: &str, value: &str) -> Option<&'static str> {
    Some(match key {
        "sequence.snapshot-ordering" => {
            "Windrow orders the rows of a key by their sequence numbers"
        }
        "branch"
        | "chain-table.enabled"
        | "scan.fallback-branch"
        | "scan.fallback-delta-branch"
        | "scan.fallback-snapshot-branch"
        | "scan.primary-branch" => "Windrow uses only the main branch",
        "incremental-between"
        | "incremental-between-timestamp"
        | "incremental-to-auto-tag"
        | "log.scan.timestamp-millis"
        | "scan.bucket"
        | "scan.creation-time-millis"
        | "scan.file-creation-time-millis"
        | "scan.partitions"
        | "scan.snapshot-id"
        | "scan.tag-name"
        | "scan.timestamp"
        | "scan.timestamp-millis"
        | "scan.version"
        | "scan.watermark" => "in Windrow, only a query can choose among the rows of a table",
        "scan.mode" | "log.scan"
            if !["default", "full", "latest", "latest-full"].contains(&value) =>
        {
            "in Windrow, only a query can choose among the rows of a table"
        }
        "postpone.merge-on-read" => "Windrow reads no postponed rows",
        "query-auth.enabled" => "Windrow asks no catalog which rows a user may see",
        "type" if value != "materialized-table" => "Windrow knows only ordinary tables",
        _ if matches("fields.*.default-value", key) => "Windrow fills in no default values",
        _ => return None,
    })
}

fn why_unwritable(key: &str, value: &str) -> Option<&'static str> {
    Some(match (key, value) {
        ("bucket", "-2") => "postponed rows are invisible until another engine assigns buckets",
        ("file.format", format) if format != "parquet" => "Windrow writes only 'parquet'",
        ("manifest.format", format) if format != "avro" => "Windrow writes only 'avro' manifests",
        ("data-evolution.enabled" | "row-tracking.enabled", _) => "Windrow tracks no row ids",
        ("pk-clustering-override", _) => "Windrow sorts files by the primary key",
        ("primary-key.nullable", _) => "Windrow writes no NULL key",
        ("tag.automatic-creation", _) => "Windrow creates no tags",
        ("metadata.iceberg.storage" | "metadata.iceberg-compatible", _) => {
            "Windrow writes no Iceberg metadata"
        }
        ("metastore.partitioned-table", _) => "Windrow tells no metastore of new partitions",
        ("partition.end-input-to-done" | "partition.idle-time-to-done", _) => {
            "Windrow marks no partition as done"
        }
        ("commit.callbacks" | "commit.custom-listeners", classes) if !classes.is_empty() => {
            "Windrow runs no Java classes"
        }
        ("log.system", _) => "Windrow writes to no log system",
        ("type", _) => "Windrow writes only ordinary tables",
        ("upsert-key", _) => "Windrow upserts only by a primary key",
        ("partition.expiration-time" | "record-level.expire-time", _) => "Windrow expires no rows",
        ("data-file.external-paths", _) => "Windrow writes only inside the warehouse",
        ("write.sequence-number-init-mode", _) => "Windrow keeps no sequence number in a snapshot",
        _ if matches("pk-*.index.columns", key) => "Windrow keeps no such index",
        _ if key.ends_with("aggregate-function") && !AGGREGATE_FUNCTIONS.contains(&value) => {
            "the functions are sum, min, max, bool_and, bool_or, listagg, first_value, last_value, \
             first_non_null_value and last_non_null_value"
        }
        _ => return None,
    })
}

/// Whether the option is known, although Windrow may neither use it nor let a script declare it.
pub(super) fn is_known(key: &str, value: &str) -> bool {
    HARMLESS.split_whitespace().any(|pattern| matches(pattern, key))
        || !matches!(support(key, value), Support::NoObjection)
}

/// `pattern` has at most one `*`.
pub(super) fn matches(pattern: &str, key: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => key.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == key,
    }
}

/// Checks that a query gives the rows that Java's would.
pub(super) fn check_readable(schema: &TableSchema) -> Result<()> {
    for (key, value) in sorted_options(schema) {
        if let Support::Unreadable(reason) = support(key, value) {
            return Err(refusal(key, value, reason));
        }
    }
    Ok(())
}

/// Honours or refuses the table's own options that change the rows of a stream.
pub(super) fn apply_to_stream(schema: &TableSchema, hints: &mut Options) -> Result<()> {
    check_readable(schema)?;
    for (key, value) in sorted_options(schema) {
        let reason = match (key.as_str(), value.to_lowercase().as_str()) {
            _ if hints.get(key).is_some() => continue,
            ("scan.mode", "latest") => {
                hints.insert(key, value, None);
                continue;
            }
            ("consumer-id", _) => {
                "the query needs a 'consumer-id' hint, to say whose place it takes"
            }
            ("scan.bounded.watermark", _) | ("scan.bounded", "true") => {
                "in Windrow, a table that is followed does not end"
            }
            _ => continue,
        };
        return Err(refusal(key, value, reason));
    }
    Ok(())
}

/// Checks that the table asks nothing of a writer that Windrow is known to lack.
pub(super) fn check_writable(schema: &TableSchema) -> Result<()> {
    for (key, value) in sorted_options(schema) {
        if let Support::Unreadable(reason) | Support::Unwritable(reason) = support(key, value) {
            return Err(refusal(key, value, reason));
        }
    }
    match schema.fields().iter().find_map(|it| Some((it.name(), it.default_value()?))) {
        None => Ok(()),
        Some((name, value)) => Err(Error::unsupported(format!(
            "column `{name}` has the defaultValue {value}, and Windrow fills in no default values"
        ))),
    }
}

pub(super) fn sorted_options(schema: &TableSchema) -> Vec<(&String, &String)> {
    let mut options: Vec<_> = schema.options().iter().collect();
    options.sort();
    options
}

pub(super) fn refusal(key: &str, value: &str, reason: &str) -> Error {
    Error::unsupported(format!("'{key}' = '{value}' is not supported: {reason}"))
}
