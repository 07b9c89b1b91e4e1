//! A job that is running: its steps, and the tables that their rows go to.

use arrow::array::RecordBatch;
use datafusion::common::Span;
use futures::TryStreamExt;
use windrow_udtf::{Query, StepSet};

use super::Job;
use super::held::Held;
use super::remote::{RemoteOutput, RemoteResults};
use super::target::{Target, target_of, written_by_queries};
use crate::connector::{PendingCommit, RefusedRow};
use crate::error::{Error, Result};

pub(super) struct RunningJob<'a> {
    pub(super) steps: &'a mut StepSet,
    /// A target for each table that the queries write, and then the table of the dropped rows, if there is one.
    pub(super) targets: &'a mut [Target],
    /// Set while rows that wait for a commit must also be kept beside the checkpoints.
    pub(super) held: Option<Held>,
    pub(super) handle: &'a Job,
}

impl RunningJob<'_> {
    pub(super) fn is_bounded(&self) -> bool {
        self.steps.queries().iter().all(Query::is_bounded)
    }

    /// The number of tables that its queries write.
    pub(super) fn tables(&self) -> usize {
        written_by_queries(self.targets, self.steps.queries())
    }

    /// Prepares the commit `number` of the target `at`.
    pub(super) async fn prepare(&mut self, at: usize, number: u64) -> Result<PendingCommit> {
        // What one table refuses goes to the table of the dropped rows, which is the last.
        self.reject_refused_rows().await?;
        self.targets[at]
            .note_watermarks(|number| self.steps.queries().get(number), Query::watermarks);
        if self.held.is_none() {
            self.targets[at].write_deferred().await?;
        }
        self.targets[at].prepare(number).await
    }

    pub(super) async fn confirm(&mut self) -> Result<()> {
        for target in self.targets.iter_mut() {
            target.confirm().await?;
        }
        Ok(())
    }

    /// Runs one step and writes its rows. False if there is no step left.
    pub(super) async fn step(&mut self) -> Result<bool> {
        let Some(outputs) = self.steps.next_step().await? else { return Ok(false) };
        let (queries, tables) = (self.steps.queries().len(), self.tables());
        for (at, mut rows) in outputs {
            let span = self.span_of(at);
            loop {
                let batch = rows.try_next().await.map_err(|error| Error::from(error).at(span))?;
                if let Some(dropped) = self.steps.take_dropped_rows()? {
                    self.write(queries, dropped).await?;
                }
                let Some(batch) = batch else { break };
                self.write(at, batch).await?;
                let written = self.targets[..tables].iter().map(Target::rows_accepted);
                self.handle.note_rows_written(written.sum());
            }
        }
        self.reject_refused_rows().await.map(|_| true)
    }

    /// Counts the rows that the sinks have set aside as rejected, and hands them to the table of
    /// the dropped rows. Tells whether there were any.
    pub(super) async fn reject_refused_rows(&mut self) -> Result<bool> {
        let (queries, monitor, mut has_any) =
            (self.steps.queries().len(), self.steps.monitor(), false);
        for target in self.targets.iter_mut() {
            // Held rows are written again after a crash, so they are judged only at the job's end.
            if self.held.is_some() && target.sink.waits_for_commit() {
                continue;
            }
            let refused = target.sink.take_refused_rows();
            if let Some(first) = refused.first().filter(|_| target.rows_refused == 0) {
                tracing::warn!(
                    "`{}` refused a row, which is rejected: {}",
                    target.table,
                    first.reason
                );
            }
            target.rows_refused += refused.len() as u64;
            // A row for the table of the dropped rows has been counted already.
            let is_result = target.inputs[0].number < queries;
            for RefusedRow { reason, record } in refused.into_iter().filter(|_| is_result) {
                monitor.reject_result(&target.table, reason, record);
                has_any = true;
            }
        }
        if let Some(dropped) = self.steps.take_dropped_rows()? {
            self.write(queries, dropped).await?;
        }
        Ok(has_any)
    }

    /// Takes all that a cluster gives for the query `at`.
    pub(super) async fn take_remote(
        &mut self,
        at: usize,
        results: &mut dyn RemoteResults,
    ) -> Result<()> {
        let (monitor, span) = (self.steps.monitor(), self.span_of(at));
        let table = target_of(self.targets, at);
        while let Some(output) = results.next(&monitor).await.map_err(|error| error.at(span))? {
            match output {
                RemoteOutput::Rows(rows) => self.write(at, rows).await?,
                RemoteOutput::Files(files, rows) => {
                    self.targets[table].sink.adopt(files).await?;
                    self.targets[table].rows_written += rows;
                }
                RemoteOutput::Metrics => {
                    if let Some(dropped) = self.steps.take_dropped_rows()? {
                        self.write(self.steps.queries().len(), dropped).await?;
                    }
                }
            }
        }
        self.targets[table]
            .note_watermarks(|number| self.steps.queries().get(number), Query::final_watermarks);
        Ok(())
    }

    /// The place of the INSERT of the query `at`.
    fn span_of(&self, at: usize) -> Option<Span> {
        self.targets[target_of(self.targets, at)].input(at).span
    }

    /// Writes rows of the query `at`, or dropped rows if that is past the last.
    async fn write(&mut self, at: usize, rows: RecordBatch) -> Result<()> {
        let target = &mut self.targets[target_of(self.targets, at)];
        if rows.num_rows() == 0 {
            return Ok(());
        }
        if let Some(held) = self.held.as_mut().filter(|_| target.holds_back(at)) {
            held.add(at, &rows).await?;
        }
        target.write(at, rows).await
    }
}
