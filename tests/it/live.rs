//! Tables that a test feeds by hand, so that it decides where each step ends.

use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc;
use windrow::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampSecondArray};
use windrow::{BoxError, Format, Input, Job, RowEncoder, Rows, Session};

/// Only there to end a test that hangs.
const PATIENCE: Duration = Duration::from_secs(120);

/// A table that never ends, with the columns `ts`, `k` and `n`. Its watermark is `ts`.
pub struct LiveTable(mpsc::UnboundedSender<Result<RecordBatch, BoxError>>);

fn batch(rows: &[(i64, &str, i64)]) -> RecordBatch {
    let columns: [(_, ArrayRef); 3] = [
        ("ts", Arc::new(TimestampSecondArray::from_iter_values(rows.iter().map(|row| row.0)))),
        ("k", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.1)))),
        ("n", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

impl LiveTable {
    pub fn register(session: &mut Session, name: &str) -> Self {
        let (sender, batches) = mpsc::unbounded();
        let input = Input::endless_stream(batch(&[]).schema(), batches);
        session.register_table(name, input.watermark("ts", Duration::ZERO)).unwrap();
        Self(sender)
    }

    pub fn send(&self, rows: &[(i64, &str, i64)]) {
        self.0.unbounded_send(Ok(batch(rows))).unwrap();
    }

    /// Sends rows, and waits until `job` has read them. The clock has then moved on.
    pub async fn send_step(&self, job: &Job, rows: &[(i64, &str, i64)]) {
        let wanted = job.progress().rows_read + rows.len() as u64;
        self.send(rows);
        until(|| job.progress().rows_read >= wanted || has_ended(job)).await;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.expect("the condition never held");
}

fn lines(rows: &RecordBatch) -> Vec<String> {
    let mut out = Vec::new();
    RowEncoder::new(Format::Csv, rows.schema()).encode(rows, &mut out).unwrap();
    String::from_utf8(out).unwrap().lines().skip(1).map(str::to_owned).collect()
}

/// The next batch of `rows`, as lines of CSV.
pub async fn next_lines(rows: &mut Rows) -> Vec<String> {
    let next = tokio::time::timeout(PATIENCE, rows.next_batch()).await.expect("no rows came");
    lines(&next.unwrap().unwrap())
}

/// All the rows of a query that ends, on one line.
pub async fn rows_of(session: &mut Session, sql: &str) -> String {
    let batches = session.sql(sql).await.unwrap().collect().await.unwrap();
    Vec::from_iter(batches.iter().flat_map(lines)).join(" ")
}

/// An INSERT that runs on a task of its own.
pub struct RunningInsert {
    pub job: Job,
    task: tokio::task::JoinHandle<windrow::Result<windrow::Summary>>,
}

impl RunningInsert {
    pub async fn start(session: &mut Session, sql: &str) -> Self {
        let statements = session.parse(&windrow::Script::new("test", sql)).unwrap();
        let windrow::Outcome::Insert(insert) = session.execute(&statements[0]).await.unwrap()
        else {
            panic!("{sql} is no INSERT");
        };
        Self { job: insert.job(), task: tokio::spawn(insert.run()) }
    }

    /// Stops it in good order.
    pub async fn stop(self) -> windrow::Result<windrow::Summary> {
        self.job.stop();
        self.task.await.unwrap()
    }

    /// Drops it wherever it is.
    pub async fn crash(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}

/// A session, and the folder of its warehouse.
pub fn session() -> (Session, tempfile::TempDir) {
    let warehouse = tempfile::tempdir().unwrap();
    (Session::with_warehouse(warehouse.path().to_str().unwrap()).unwrap(), warehouse)
}

pub fn has_ended(job: &Job) -> bool {
    !matches!(job.status(), windrow::JobStatus::Running)
}
