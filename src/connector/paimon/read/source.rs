//! An append table as a stream: which tables can be followed, and from where.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result as DataFusionResult;
use windrow_udtf::{Scan, Source, Split, SplitEnumerator};

use super::follow::{FollowSettings, SnapshotFollower, Start};
use super::travel::TIME_TRAVEL;
use crate::connector::loss::{self, OnLoss};
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::{definition, options};
use crate::connector::{OwnWriter, watermark};
use crate::error::{Error, Result};
use crate::options::{Options, duration_ms};

const MODE: &str = "scan.mode";
const BOUNDED: &str = "scan.bounded";
const CONSUMER: &str = "consumer-id";
const INTERVAL: &str = "continuous.discovery-interval";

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
                || watermark::PREFIXES.iter().any(|it| key.starts_with(it))
        }
    };
    for (key, _) in options.clone().iter().filter(|(key, value)| is_idle(key, value)) {
        options.take(key);
    }
}

pub(crate) fn source(
    handle: &Handle,
    mut options: Options,
    own_writer: Option<OwnWriter>,
) -> Result<Arc<dyn Source>> {
    let (name, schema) = (handle.name(), handle.schema());
    if handle.is_keyed() {
        return Err(cannot_follow(name, "it has a primary key, so its rows change")
            .with_help(
                "to join a stream with it, look it up FOR SYSTEM_TIME AS OF a PROCTIME() column",
            )
            .with_help("to feed another job, write the rows to a table with no primary key"));
    }
    let is_on = |key: &&str| {
        options::effective(schema, key).is_some_and(|it| it.eq_ignore_ascii_case("true"))
    };
    if let Some(key) =
        ["deletion-vectors.enabled", "data-evolution.enabled"].into_iter().find(is_on)
    {
        return Err(cannot_follow(name, &format!("with '{key}' its rows change")));
    }
    let is_safe = |id: &str| id.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    let settings = FollowSettings {
        start: start(&mut options)?,
        interval: take_interval(handle, &mut options)?,
        consumer: options.take_parsed(
            CONSUMER,
            "up to 200 letters, digits, `-`, `_` and `.`",
            |id| (is_safe(id) && (1..=200).contains(&id.len())).then(|| id.to_owned()),
        )?,
        on_loss: OnLoss::from_options(&mut options)?,
        own_writer,
    };
    options.finish("a Paimon table that is followed")?;
    let schema = definition::to_spec(&handle.table)?.schema();
    Ok(Arc::new(PaimonSource { handle: handle.clone(), schema, settings }))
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

    async fn splits(&self, _: &Scan, _: &dyn Session) -> DataFusionResult<Vec<Arc<dyn Split>>> {
        Ok(Vec::new())
    }

    fn enumerator(
        &self,
        scan: &Scan,
        _: &dyn Session,
    ) -> DataFusionResult<Option<Arc<dyn SplitEnumerator>>> {
        let (handle, settings) = (self.handle.clone(), self.settings.clone());
        Ok(Some(Arc::new(SnapshotFollower::new(handle, scan.clone(), settings))))
    }
}
