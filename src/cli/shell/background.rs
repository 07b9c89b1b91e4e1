//! The INSERTs that run while the shell goes on.

use std::time::Duration;

use tokio::task::JoinHandle;
use windrow::{ErrorKind, Insert, Job, JobStatus, Script};

use crate::cli::terminal::Terminal;

/// How long the prompt waits for a job that ends, so that a small one is simply done.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Background {
    terminal: Terminal,
    /// Each task says how its job has ended, and tells whether that was without an error.
    tasks: Vec<(Job, JoinHandle<bool>)>,
    has_failure: bool,
}

impl Background {
    pub(super) fn new(terminal: &Terminal) -> Self {
        Self { terminal: terminal.clone(), tasks: Vec::new(), has_failure: false }
    }

    pub(super) async fn start(&mut self, insert: Insert, script: &Script) {
        let (job, is_bounded) = (insert.job(), insert.is_bounded());
        let (terminal, script, id) = (self.terminal.clone(), script.clone(), job.id());
        let mut task = tokio::spawn(async move {
            let ending = insert.run().await;
            match &ending {
                Ok(summary) => terminal.conclude(&format!("job {id}: "), summary),
                Err(error) if error.kind() == ErrorKind::Interrupted => {
                    terminal.say(format_args!("job {id}: {error}"));
                    return true;
                }
                Err(error) => {
                    terminal.say(format_args!("job {id} has failed"));
                    terminal.report(&script, error);
                }
            }
            ending.is_ok()
        });
        if is_bounded && let Ok(ended) = tokio::time::timeout(PATIENCE, &mut task).await {
            self.has_failure |= !ended.unwrap_or(false);
            return;
        }
        self.terminal
            .say(format_args!("job {id} runs in the background; STOP JOB '{id}' stops it"));
        self.tasks.push((job, task));
    }

    /// Lets the jobs that have ended have their say.
    pub(super) async fn reap(&mut self) {
        let has_ended = |(job, _): &mut (Job, _)| !matches!(job.status(), JobStatus::Running);
        for (_, task) in self.tasks.extract_if(.., has_ended).collect::<Vec<_>>() {
            self.has_failure |= !task.await.unwrap_or(false);
        }
    }

    /// Tells whether no job has failed.
    pub(super) async fn stop_all(mut self) -> bool {
        self.tasks.iter().for_each(|(job, _)| job.stop());
        for (_, task) in self.tasks {
            self.has_failure |= !task.await.unwrap_or(false);
        }
        !self.has_failure
    }
}
