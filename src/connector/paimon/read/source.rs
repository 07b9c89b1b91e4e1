//! A table as a stream: which tables can be followed, from where, and with which kinds of change.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result as DataFusionResult;
use paimon::spec::TableSchema;
use windrow_udtf::{ChangelogMode, Scan, Source, SplitEnumerator};

use super::follow::{FollowSettings, SnapshotFollower, Start};
use super::keyed::{keeps_first_rows, postpones_buckets, replaces_rows};
use super::records::RecordSettings;
use super::snapshot::audit_log;
use super::travel::TIME_TRAVEL;
use crate::connector::loss::{self, OnLoss};
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::rows::TableView;
use crate::connector::paimon::{definition, options};
use crate::connector::{OwnWriter, watermark};
use crate::error::{Error, Result};
use crate::options::{Options, duration_ms};

const MODE: &str = "scan.mode";
const BOUNDED: &str = "scan.bounded";
const CONSUMER: &str = "consumer-id";
const INTERVAL: &str = "continuous.discovery-interval";
const OVERWRITES: &str = "streaming-read-overwrite";
const APPEND_OVERWRITES: &str = "streaming-read-append-overwrite";
const REMOVE_NORMALIZE: &str = "scan.remove-normalize";

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
enum Mode {
    LatestFull,
    Latest,
    FromSnapshot,
    FromSnapshotFull,
    FromTimestamp,
}

const MODES: [(&str, Mode); 6] = [
    ("latest-full", Mode::LatestFull),
    ("default", Mode::LatestFull),
    ("latest", Mode::Latest),
    ("from-snapshot", Mode::FromSnapshot),
    ("from-snapshot-full", Mode::FromSnapshotFull),
    ("from-timestamp", Mode::FromTimestamp),
];

/// Whether a streaming query with these options reads the table as a stream, if it would
/// `by_default`.
pub(crate) fn is_followed(options: &mut Options, by_default: bool) -> Result<bool> {
    let is_bounded = options.take_bool(BOUNDED)?;
    let has = |key: &&str| options.get(key).is_some();
    let has_start = [MODE, CONSUMER].iter().any(has);
    let travels = TIME_TRAVEL.iter().any(has);
    Ok(is_bounded.map_or(has_start || (by_default && !travels), |is_bounded| !is_bounded))
}

/// Takes out the options that mean nothing to a query that reads the table once, so that a script
/// runs in both modes. As in Paimon, every `'scan.mode'` then reads one snapshot whole.
pub(crate) fn leave_stream_options(options: &mut Options) {
    let is_idle = |key: &str, value: &str| match key {
        MODE => MODES.iter().any(|(mode, _)| mode.eq_ignore_ascii_case(value)),
        _ => {
            [BOUNDED, CONSUMER, INTERVAL, loss::KEY].contains(&key)
                || [OVERWRITES, APPEND_OVERWRITES, REMOVE_NORMALIZE].contains(&key)
                || watermark::PREFIXES.iter().any(|it| key.starts_with(it))
        }
    };
    for (key, _) in options.clone().iter().filter(|(key, value)| is_idle(key, value)) {
        options.take(key);
    }
}

pub(crate) fn source(
    handle: &Handle,
    view: TableView,
    mut options: Options,
    own_writer: Option<OwnWriter>,
) -> Result<Arc<dyn Source>> {
    let (name, schema, is_keyed) = (handle.name(), handle.schema(), handle.is_keyed());
    if let Some(key) = masks_appended_rows(schema) {
        return Err(cannot_follow(name, &format!("it has '{key}' and no primary key")));
    }
    let columns = match view {
        TableView::Rows => definition::to_spec(&handle.table)?.schema(),
        TableView::AuditLog if options::is_on(schema, "table-read.sequence-number.enabled") => {
            return Err(cannot_follow(format!("{name}$audit_log"), "it shows sequence numbers"));
        }
        TableView::AuditLog => audit_log(&handle.table, name.to_string())?.schema(),
    };
    let is_safe = |id: &str| id.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    let consumer =
        options.take_parsed(CONSUMER, "up to 200 letters, digits, `-`, `_` and `.`", |id| {
            (is_safe(id) && (1..=200).contains(&id.len())).then(|| id.to_owned())
        })?;
    let mut take_switch = |key| -> Result<_> {
        let stored = options::effective(schema, key).map(|it| it.eq_ignore_ascii_case("true"));
        Ok(options.take_bool(key)?.or(stored))
    };
    let (of_keyed, of_appended) = (take_switch(OVERWRITES)?, take_switch(APPEND_OVERWRITES)?);
    let reads_overwrites = Some(true) == if is_keyed { of_keyed } else { of_appended };
    let normalizes = take_switch(REMOVE_NORMALIZE)?.map(|removes| !removes);
    let mode = changelog_mode(schema, reads_overwrites, normalizes, consumer.is_some());
    let on_loss = OnLoss::from_options(&mut options)?;
    let reads_old_rows = mode == ChangelogMode::Complete || !replaces_rows(schema);
    let needs_previous =
        reads_old_rows || reads_overwrites || options::compaction_writes_changelog(schema);
    let settings = FollowSettings {
        start: start(&mut options)?,
        interval: take_interval(handle, &mut options)?,
        consumer,
        records: RecordSettings { view, mode, reads_overwrites, on_loss },
        needs_previous: is_keyed && needs_previous,
        own_writer,
    };
    options.finish("a Paimon table that is followed")?;
    Ok(Arc::new(PaimonSource { handle: handle.clone(), schema: columns, settings }))
}

/// The option by which the rows of a table with no primary key change within their files.
pub(super) fn masks_appended_rows(schema: &TableSchema) -> Option<&'static str> {
    let is_on = |key: &&str| schema.primary_keys().is_empty() && options::is_on(schema, key);
    ["deletion-vectors.enabled", "data-evolution.enabled"].into_iter().find(is_on)
}

/// A job `normalizes` if it keeps each key's last row, and so reads only upserts. Unless it is told,
/// it does where Flink does and where that gives the table's rows. A job with a consumer may begin
/// where another has left off, and would not know the rows that it has to take back.
fn changelog_mode(
    schema: &TableSchema,
    reads_overwrites: bool,
    normalizes: Option<bool>,
    has_consumer: bool,
) -> ChangelogMode {
    let by_default = options::is(schema, "changelog-producer", "none")
        && replaces_rows(schema)
        && !has_consumer
        && !reads_overwrites;
    if schema.primary_keys().is_empty() || (keeps_first_rows(schema) && !reads_overwrites) {
        ChangelogMode::InsertOnly
    } else if normalizes.unwrap_or(by_default) {
        ChangelogMode::Upsert
    } else {
        ChangelogMode::Complete
    }
}

/// The refusal of a table that Flink would follow.
pub(crate) fn cannot_follow(name: impl Display, reason: &str) -> Error {
    Error::unsupported(format!("`{name}` cannot be followed as a stream: {reason}")).with_help(
        format!(
            "to read it once, SET 'execution.runtime-mode' = 'batch', or give it the hint \
             /*+ OPTIONS('{BOUNDED}' = 'true') */"
        ),
    )
}

/// How often to look for a new snapshot.
pub(super) fn take_interval(handle: &Handle, options: &mut Options) -> Result<Duration> {
    let stored = options::effective(handle.schema(), INTERVAL).and_then(duration_ms);
    let stored = stored.map(|ms| Duration::from_millis(ms.unsigned_abs()));
    Ok(options
        .take_duration(INTERVAL)?
        .or(stored)
        .unwrap_or(DEFAULT_INTERVAL)
        .max(SHORTEST_INTERVAL))
}

fn start(options: &mut Options) -> Result<Start> {
    let mode = options.take_choice(MODE, &MODES)?.unwrap_or(Mode::LatestFull);
    let mut number = |key| {
        let parse = |text: &str| text.parse::<i64>().ok().filter(|it| (1..1 << 60).contains(it));
        options.take_parsed(key, "a positive number", parse)?.ok_or_else(|| options.missing(key))
    };
    Ok(match mode {
        Mode::LatestFull => Start::Whole(None),
        Mode::Latest => Start::Changes(None),
        Mode::FromSnapshot => Start::Changes(Some(number("scan.snapshot-id")?)),
        Mode::FromSnapshotFull => Start::Whole(Some(number("scan.snapshot-id")?)),
        Mode::FromTimestamp => Start::Since { time_ms: number("scan.timestamp-millis")? },
    })
}

#[derive(Debug)]
struct PaimonSource {
    handle: Handle,
    schema: SchemaRef,
    settings: FollowSettings,
}

#[async_trait]
impl Source for PaimonSource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn changelog_mode(&self) -> ChangelogMode {
        match self.settings.records {
            RecordSettings { view: TableView::Rows, mode, .. } => mode,
            RecordSettings { view: TableView::AuditLog, .. } => ChangelogMode::InsertOnly,
        }
    }

    fn enumerator(
        &self,
        scan: &Scan,
        _: &dyn Session,
    ) -> DataFusionResult<Option<Arc<dyn SplitEnumerator>>> {
        let (handle, settings) = (self.handle.clone(), self.settings.clone());
        if scan.event_time.is_some() && postpones_buckets(handle.schema()) {
            let reason = "with 'bucket' = '-2', its rows come after the watermark has passed them";
            return Err(cannot_follow(handle.name(), reason).into());
        }
        Ok(Some(Arc::new(SnapshotFollower::new(handle, scan.clone(), settings))))
    }
}
