//! Writing beside the steps of a job, and not within them.
//!
//! A sink collects rows until they are worth a task, and then hands them to its writer. The job goes
//! on meanwhile. It waits only if it has the next rows before the writer is done, which is the back
//! pressure.
//!
//! ```text
//! job      collect ──▶ collect ──▶ wait ─▶ collect ──▶ wait ─▶ prepare
//! writer           └─▶ write ────────────┴─▶ write ───────────┘
//! ```

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use tokio::sync::{Mutex, MutexGuard, OwnedMutexGuard};

use crate::error::{Error, Result};

/// A writer, with at most one task that uses it. Dropping it cancels that task.
pub(super) struct Background<T> {
    writer: Arc<Mutex<T>>,
    task: Option<SpawnedTask<Result<()>>>,
}

impl<T: Send + 'static> Background<T> {
    pub(super) fn new(writer: T) -> Self {
        Self { writer: Arc::new(Mutex::new(writer)), task: None }
    }

    /// Starts `work` once the last task is done.
    ///
    /// # Errors
    /// That of the last task.
    pub(super) async fn start<F>(
        &mut self,
        work: impl FnOnce(OwnedMutexGuard<T>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.finish().await?;
        self.task = Some(SpawnedTask::spawn(work(self.lock_owned().await)));
        Ok(())
    }

    /// Waits for the last task, and gives its error.
    pub(super) async fn finish(&mut self) -> Result<()> {
        let Some(task) = &mut self.task else { return Ok(()) };
        let outcome = task.await;
        self.task = None;
        outcome.map_err(Error::internal)?
    }

    /// The writer, once no task uses it. An error of the last task is kept for [`Self::finish`].
    pub(super) async fn lock(&self) -> MutexGuard<'_, T> {
        self.writer.lock().await
    }

    /// As [`Self::lock`], for use on another thread.
    pub(super) async fn lock_owned(&self) -> OwnedMutexGuard<T> {
        Arc::clone(&self.writer).lock_owned().await
    }
}

/// Runs `work`, which computes for long or waits for the disk, on a thread that may block.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_task_waits_for_the_one_before_it_and_reports_its_error() {
        let (mut background, (release, released)) =
            (Background::new(Vec::new()), oneshot::channel());
        let first = background.start(|mut written| async move {
            written.extend(released.await);
            Err(Error::io("the disk is full"))
        });
        first.await.unwrap();
        assert!(background.start(|_| async { Ok(()) }).now_or_never().is_none());

        release.send(1).unwrap();
        assert_eq!(*background.lock().await, [1]);
        let error = background.start(|_| async { Ok(()) }).await.unwrap_err();
        assert_eq!(error.to_string(), "the disk is full");
    }
}
