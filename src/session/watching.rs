//! `SHOW JOBS`, `SHOW WATERMARKS` and `STOP JOB`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, StringArray, TimestampMillisecondArray};
use chrono::{DateTime, Utc};
use windrow_udtf::{Activity, PartitionStatus};

use super::listing::listing;
use crate::error::{Error, Result};
use crate::job::{Job, JobStatus, Jobs, Rows, Stop, duration_text};
use crate::sql::Name;

/// The first four columns are Flink's. Queries are listed only while they run.
pub(super) fn jobs(jobs: &Jobs, zone: &str) -> Result<Rows> {
    let mut jobs = jobs.list();
    jobs.retain(|job| job.is_running() || job.target().is_some());
    let started = jobs.iter().map(|job| DateTime::<Utc>::from(job.started()).timestamp_millis());
    let error = |job: &Job| match job.status() {
        JobStatus::Failed(error) => Some(error.to_string()),
        _ => None,
    };
    listing([
        ("job id", texts(&jobs, |job| Some(job.id().to_string()))),
        ("job name", texts(&jobs, |job| Some(job.name()))),
        ("status", texts(&jobs, |job| Some(job.status().to_string()))),
        (
            "start time",
            Arc::new(TimestampMillisecondArray::from_iter_values(started).with_timezone(zone)),
        ),
        ("read", counts(&jobs, |job| job.progress().rows_read)),
        ("late", counts(&jobs, |job| job.progress().rows_late)),
        ("rejected", counts(&jobs, |job| job.progress().rows_rejected)),
        ("written", counts(&jobs, Job::rows_written)),
        ("error", texts(&jobs, error)),
    ])
}

/// Those of the jobs that run, or else of the last.
pub(super) fn watermarks(jobs: &Jobs) -> Result<Rows> {
    let mut jobs = jobs.list();
    let last = jobs.last().map(Job::id).filter(|_| !jobs.iter().any(Job::is_running));
    jobs.retain(|job| job.is_running() || Some(job.id()) == last);
    let mut rows: Vec<(u64, String, PartitionStatus)> = Vec::new();
    for (job, table) in
        jobs.iter().flat_map(|job| job.sources().into_iter().map(move |it| (job, it)))
    {
        rows.extend(table.partitions.into_iter().map(|it| (job.id(), table.name.clone(), it)));
    }
    let state = |partition: &PartitionStatus| match partition.activity {
        Activity::Idle => "idle",
        Activity::Finished => "finished",
        _ => "active",
    };
    let in_seconds = |ms: Option<i64>| ms.map(|ms| duration_text(ms / 1000 * 1000));
    let watermarks: TimestampMillisecondArray = rows.iter().map(|row| row.2.watermark_ms).collect();
    let holds_back: BooleanArray = rows.iter().map(|row| Some(row.2.holds_back)).collect();
    listing([
        ("job id", texts(&rows, |row| Some(row.0.to_string()))),
        ("table", texts(&rows, |row| Some(row.1.clone()))),
        ("partition", texts(&rows, |row| Some(row.2.name.clone()))),
        ("watermark", Arc::new(watermarks)),
        ("lag", texts(&rows, |row| in_seconds(row.2.lag_ms))),
        ("state", texts(&rows, |row| Some(state(&row.2).to_owned()))),
        ("silent for", texts(&rows, |row| in_seconds(row.2.silent_ms))),
        ("read", counts(&rows, |row| row.2.rows_read)),
        ("late", counts(&rows, |row| row.2.rows_late)),
        ("rejected", counts(&rows, |row| row.2.rows_rejected)),
        ("holds back", Arc::new(holds_back)),
    ])
}

/// Waits for an INSERT to end. A query ends when its next batch is asked for.
pub(super) async fn stop(jobs: &Jobs, id: &Name, drains: bool) -> Result<()> {
    let found = jobs.list().into_iter().find(|job| job.id().to_string() == id.text);
    let Some(job) = found else {
        let error = Error::script(format!("there is no job '{id}'")).at(id.span);
        return Err(error.with_help("SHOW JOBS lists them"));
    };
    if !job.is_running() {
        let message = format!("the job '{id}' has ended: it is {}", job.status());
        return Err(Error::script(message).at(id.span));
    }
    job.request(if drains { Stop::Drain } else { Stop::Keep });
    if job.target().is_some()
        && let JobStatus::Failed(error) = job.ended().await
    {
        return Err(error.moved_to(id.span).context(format!("the job '{id}' has failed")));
    }
    Ok(())
}

fn texts<T>(rows: &[T], value: impl Fn(&T) -> Option<String>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringArray>())
}

fn counts<T>(rows: &[T], value: impl Fn(&T) -> u64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| value(row) as i64)))
}
