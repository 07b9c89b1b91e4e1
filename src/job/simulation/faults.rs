//! A store, a sink and a clock that do as the simulation says.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Int8Array, RecordBatch};
use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, pending};
use opendal_core::Operator;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use windrow_udtf::Clock;

use crate::connector::{Owner, PendingCommit, Sink, SinkMode};
use crate::error::{Error, Result};
use crate::storage::{FileSystem, Put};

pub(super) const CAUSE: &str = "No space left on device";

#[derive(Debug, Clone, Copy)]
pub(super) enum Fault {
    /// The process dies before the call.
    Crash,
    /// The call fails, and does nothing.
    Refusal,
    /// The call works, and reports a failure.
    LostAnswer,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Plan {
    /// The number of calls that come before it.
    pub(super) point: usize,
    pub(super) fault: Fault,
}

/// What happens in one run of a job.
#[derive(Debug, Default)]
pub(super) struct Fate {
    pub(super) plan: Option<Plan>,
    pub(super) struck: Mutex<Option<&'static str>>,
    pub(super) crash: Notify,
    pub(super) prepared: watch::Sender<usize>,
    pub(super) calls: AtomicUsize,
    /// Whether the clock has moved, which it does once: when a sink gets its first rows.
    pub(super) has_written: watch::Sender<bool>,
}

impl Fate {
    async fn meet<T>(
        &self,
        name: &'static str,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let point = self.calls.fetch_add(1, Ordering::SeqCst);
        let Some(plan) = self.plan.filter(|plan| plan.point == point) else { return call.await };
        *self.struck.lock() = Some(name);
        match plan.fault {
            Fault::Crash => {
                self.crash.notify_one();
                pending().await
            }
            Fault::Refusal => Err(Error::io(CAUSE)),
            Fault::LostAnswer => call.await.and_then(|_| Err(Error::io(CAUSE))),
        }
    }
}

impl Clock for Fate {
    fn now_ms(&self) -> i64 {
        // Long after the rows, none of which is then ahead of it.
        4_000_000_000_000 + i64::from(*self.has_written.borrow())
    }

    fn sleep_until(&self, time_ms: i64) -> BoxFuture<'static, ()> {
        if time_ms <= self.now_ms() { async {}.boxed() } else { pending().boxed() }
    }
}

#[derive(Debug)]
pub(super) struct FaultyStore {
    files: Arc<dyn FileSystem>,
    fate: Arc<Fate>,
    /// Deletions take turns, so that a seed decides which of them a crash leaves undone.
    deleting: tokio::sync::Mutex<()>,
}

impl FaultyStore {
    pub(super) fn new(files: Arc<dyn FileSystem>, fate: Arc<Fate>) -> Self {
        Self { files, fate, deleting: tokio::sync::Mutex::default() }
    }
}

#[async_trait]
impl FileSystem for FaultyStore {
    fn locate<'a>(&self, path: &'a str) -> Result<(Operator, &'a str)> {
        Err(Error::internal(format!("{path} would be reached without meeting a fault")))
    }

    async fn put(&self, path: &str, content: Bytes, how: Put) -> Result<bool> {
        self.fate.meet("put", self.files.put(path, content, how)).await
    }

    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.fate.meet("get", self.files.read(path)).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.fate.meet("list", self.files.list(folder)).await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        let _turn = self.deleting.lock().await;
        self.fate.meet("delete", self.files.delete(path)).await
    }
}

pub(super) struct FaultySink(pub(super) Box<dyn Sink>, pub(super) Arc<Fate>);

#[async_trait]
impl Sink for FaultySink {
    fn mode(&self) -> SinkMode {
        self.0.mode()
    }

    fn needs_commits(&self) -> bool {
        self.0.needs_commits()
    }

    /// So a job that never ends takes a checkpoint after every step.
    fn is_full(&self) -> bool {
        true
    }

    async fn resume(&mut self, owner: &Owner, last: Option<PendingCommit>) -> Result<()> {
        self.1.meet("resume", self.0.resume(owner, last)).await
    }

    async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        self.1.has_written.send_replace(true);
        self.0.write(rows).await
    }

    async fn write_changes(&mut self, rows: RecordBatch, changes: Int8Array) -> Result<()> {
        self.1.has_written.send_replace(true);
        self.0.write_changes(rows, changes).await
    }

    async fn prepare(&mut self, number: u64) -> Result<PendingCommit> {
        self.1.prepared.send_modify(|count| *count += 1);
        self.1.meet("prepare", self.0.prepare(number)).await
    }

    async fn commit(&mut self, pending: PendingCommit) -> Result<()> {
        self.1.meet("commit", self.0.commit(pending)).await
    }

    async fn confirm(&mut self) -> Result<()> {
        self.0.confirm().await
    }

    async fn abort(&mut self) {
        self.0.abort().await;
    }
}
