//! The jobs' counts, for Prometheus. Users' alerts depend on these names and labels.

use std::fmt;
use std::time::UNIX_EPOCH;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use windrow::{Activity, Job, JobStatus, PartitionStatus};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A name, its help, its type, and its value for a `T` that has one.
type Metric<T> = (&'static str, &'static str, MetricType, fn(&T) -> Option<f64>);

type Labels = Vec<(&'static str, String)>;

#[rustfmt::skip]
const OF_JOBS: [Metric<Job>; 12] = {
    use MetricType::{Counter, Gauge};
    [
        ("running", "Whether the job runs", Gauge, |it| flag(matches!(it.status(), JobStatus::Running))),
        ("failed", "Whether the job has failed", Gauge, |it| flag(matches!(it.status(), JobStatus::Failed(_)))),
        ("rows_read", "Rows read, the late and the rejected among them", Counter, |it| count(it.progress().rows_read)),
        ("rows_late", "Rows dropped as late", Counter, |it| count(it.progress().rows_late)),
        ("rows_rejected", "Records rejected", Counter, |it| count(it.progress().rows_rejected)),
        ("values_nulled", "Unreadable values turned to NULL", Counter, |it| count(it.progress().values_nulled)),
        ("rows_written", "Rows given to the job's tables", Counter, |it| count(it.rows_written())),
        ("state_bytes", "The size of the state, in memory and on disk", Gauge, |it| count(it.progress().state_bytes)),
        ("checkpoint_id", "The number of the last checkpoint", Gauge, |it| count(it.checkpoint()?.id)),
        ("checkpoint_size_bytes", "Its size", Gauge, |it| count(it.checkpoint()?.size_bytes)),
        ("checkpoint_duration_seconds", "How long it took", Gauge, |it| Some(it.checkpoint()?.took.as_secs_f64())),
        ("checkpoint_timestamp_seconds", "When it became durable", Gauge, |it| {
            Some(it.checkpoint()?.finished.duration_since(UNIX_EPOCH).ok()?.as_secs_f64())
        }),
    ]
};

#[rustfmt::skip]
const OF_PARTITIONS: [Metric<PartitionStatus>; 8] = {
    use MetricType::{Counter, Gauge};
    [
        ("partition_watermark_seconds", "The watermark, on the session's clock", Gauge, |it| seconds(it.watermark_ms)),
        ("partition_watermark_lag_seconds", "How far it is behind the clock", Gauge, |it| seconds(it.lag_ms)),
        ("partition_silent_seconds", "How long the partition has had no row", Gauge, |it| seconds(it.silent_ms)),
        ("partition_idle", "Whether the watermark has stopped waiting for it", Gauge, |it| flag(it.activity == Activity::Idle)),
        ("partition_holds_back", "Whether the job waits for it", Gauge, |it| flag(it.holds_back)),
        ("partition_rows_read", "Its rows that were read", Counter, |it| count(it.rows_read)),
        ("partition_rows_late", "Its rows that were dropped as late", Counter, |it| count(it.rows_late)),
        ("partition_rows_rejected", "Its records that were rejected", Counter, |it| count(it.rows_rejected)),
    ]
};

fn flag(is_so: bool) -> Option<f64> {
    Some(f64::from(u8::from(is_so)))
}

fn count(number: u64) -> Option<f64> {
    Some(number as f64)
}

fn seconds(ms: Option<i64>) -> Option<f64> {
    Some(ms? as f64 / 1000.0)
}

pub(super) fn render(jobs: Vec<Job>) -> Result<String, fmt::Error> {
    let (mut registry, mut out) = (Registry::with_prefix("windrow"), String::new());
    registry.register_collector(Box::new(Snapshot(jobs)));
    text::encode(&mut out, &registry).map(|()| out)
}

#[derive(Debug)]
struct Snapshot(Vec<Job>);

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let labels = |job: &Job| vec![("job_id", job.id().to_string()), ("job_name", job.name())];
        let jobs: Vec<_> = self.0.iter().map(|job| (labels(job), job.clone())).collect();
        let mut partitions: Vec<(Labels, PartitionStatus)> = Vec::new();
        for (labels, job) in &jobs {
            // A table that a job reads in two ways is there twice, and its number tells them apart.
            for (number, table) in job.sources().into_iter().enumerate() {
                // A followed folder would otherwise gain series for ever.
                for it in
                    table.partitions.into_iter().filter(|it| it.activity != Activity::Finished)
                {
                    let own = [
                        ("source", number.to_string()),
                        ("table", table.name.clone()),
                        ("partition", it.name.clone()),
                    ];
                    partitions.push(([&labels[..], &own].concat(), it));
                }
            }
        }
        encode_all(&OF_JOBS, &jobs, &mut encoder)?;
        encode_all(&OF_PARTITIONS, &partitions, &mut encoder)
    }
}

fn encode_all<T>(
    metrics: &[Metric<T>],
    subjects: &[(Labels, T)],
    encoder: &mut DescriptorEncoder,
) -> fmt::Result {
    for (name, help, kind, value) in metrics {
        let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
        for (labels, value) in subjects.iter().filter_map(|(labels, it)| Some((labels, value(it)?)))
        {
            let mut series = family.encode_family(labels)?;
            match kind {
                MetricType::Counter => series.encode_counter::<Labels, _, f64>(&value, None)?,
                _ => series.encode_gauge(&value)?,
            }
        }
    }
    Ok(())
}
