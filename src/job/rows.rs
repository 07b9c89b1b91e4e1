//! The rows of a query, for its caller.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, Int8Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Span;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use futures::stream::{self, BoxStream};
use windrow_udtf::{Change, Progress, RowOrder, Steps};

use super::explain::operators;
use super::handle::JobRegistration;
use super::plan::{Plan, Wanted, progress_of, take_changes};
use super::remote::{RemoteOutput, RemoteResults};
use super::unsorted::LateShare;
use super::{Job, JobStatus, Jobs, Summary};
use crate::error::{Error, ErrorKind, Result};
use crate::format::zone;
use crate::types::type_name;

/// The column that says what kind of change a row is.
const OP: &str = "op";

/// The result of a query, `SHOW` or `DESCRIBE`. A query runs as its rows are taken, and ends when
/// this is dropped.
pub struct Rows {
    schema: SchemaRef,
    from: RowsFrom,
    is_changelog: bool,
    span: Option<Span>,
}

enum RowsFrom {
    Query(Box<RunningQuery>),
    Listing(Option<RecordBatch>),
    Failed(Error),
}

struct RunningQuery {
    plan: Plan,
    steps: Steps,
    step: Option<SendableRecordBatchStream>,
    /// Set if a cluster gives the rows, in place of `steps`.
    remote: Option<Box<dyn RemoteResults>>,
    zone: String,
    rows_returned: u64,
    started: Instant,
    registration: JobRegistration,
}

impl Rows {
    pub(crate) async fn plan(plan: Plan, span: Option<Span>, jobs: &Jobs) -> Result<Self> {
        let started = Instant::now();
        let steps = plan.steps(RowOrder::Defined, Wanted::FinalRows).await?;
        let zone = crate::sql::zone_of(&plan.state).to_owned();
        let visible: Vec<_> = (0..plan.logical.schema().fields().len()).collect();
        let schema = zone::schema_in(&zone, &Arc::new(steps.query().schema().project(&visible)?));
        let is_changelog = steps.query().is_changelog();
        let registration = jobs.add(None, None, operators(steps.query()), steps.monitor());
        let remote = plan.remote_rows(Wanted::FinalRows).await?;
        let query = RunningQuery {
            plan,
            steps,
            step: None,
            remote,
            zone,
            rows_returned: 0,
            started,
            registration,
        };
        let rows =
            Self { schema, from: RowsFrom::Query(Box::new(query)), is_changelog: false, span };
        if is_changelog { rows.with_op() } else { Ok(rows) }
    }

    pub(crate) async fn explain(plan: Plan) -> Result<String> {
        let steps = plan.steps(RowOrder::Defined, Wanted::FinalRows).await?;
        Ok(super::explain::explain(steps.query(), None))
    }

    /// Rows that are known already.
    pub(crate) fn listing(rows: RecordBatch) -> Self {
        let schema = rows.schema();
        Self { schema, from: RowsFrom::Listing(Some(rows)), is_changelog: false, span: None }
    }

    /// The schema of every batch. The type of a `TIMESTAMP_LTZ` names the session's zone.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// The SQL type of each column, such as `DECIMAL(38, 2)`.
    pub fn type_names(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| type_name(field.data_type())).collect()
    }

    /// Gives a query's changes rather than its final rows, with their kind in a first column `op`.
    /// A query that never ends, and whose rows can change, does so by itself.
    ///
    /// # Errors
    /// If the query has a column called `op`, or some of its rows have been taken.
    pub async fn into_changelog(mut self) -> Result<Self> {
        let RowsFrom::Query(query) = &mut self.from else { return Ok(self) };
        if self.is_changelog {
            return Ok(self);
        }
        if query.rows_returned > 0 {
            return Err(Error::script("a changelog must begin with the first row").at(self.span));
        }
        if query.plan.shape.updates {
            let steps = query.plan.steps(RowOrder::Defined, Wanted::Changes).await;
            (query.steps, query.step) = (steps.map_err(|error| error.at(self.span))?, None);
            query.remote = query.plan.remote_rows(Wanted::Changes).await?;
            query.registration.0.replan(operators(query.steps.query()), query.steps.monitor());
        }
        self.with_op()
    }

    fn with_op(mut self) -> Result<Self> {
        if self.schema.index_of(OP).is_ok() {
            let error = Error::script(format!("a changelog needs the column name `{OP}`"));
            return Err(error.at(self.span).with_help("give the query's column another with AS"));
        }
        let op = Arc::new(Field::new(OP, DataType::Utf8, false));
        let fields = [op].into_iter().chain(self.schema.fields().iter().cloned());
        self.schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        self.is_changelog = true;
        Ok(self)
    }

    /// The next batch, which is never empty, or `None` at the end.
    ///
    /// # Errors
    /// If the input cannot be read or a value cannot be computed. That ends the query.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = match &mut self.from {
            RowsFrom::Query(query) => query.next_unless_stopped(self.span).await,
            RowsFrom::Listing(rows) => {
                Ok(rows.take().filter(|r| r.num_rows() > 0).map(|r| (r, None)))
            }
            RowsFrom::Failed(error) => Err(error.clone()),
        };
        let batch = batch.inspect_err(|error| self.from = RowsFrom::Failed(error.clone()))?;
        let Some((batch, changes)) = batch else { return Ok(None) };
        let op = self.is_changelog.then(|| {
            let ops = (0..batch.num_rows()).map(|row| Change::at(changes.as_ref(), row).sign());
            Arc::new(StringArray::from_iter_values(ops)) as ArrayRef
        });
        let columns = op.into_iter().chain(batch.columns().iter().cloned()).collect();
        Ok(Some(RecordBatch::try_new(self.schema(), columns)?))
    }

    /// What is likely a mistake in the query. Show these before it runs.
    pub fn warnings(&self) -> &[String] {
        self.query().map_or(&[], |query| &query.plan.shape.warnings)
    }

    /// All the batches of a query that ends.
    ///
    /// # Errors
    /// As [`next_batch`](Self::next_batch).
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.into_stream().try_collect().await
    }

    /// The batches as they come. It ends after its first error.
    pub fn into_stream(self) -> BoxStream<'static, Result<RecordBatch>> {
        Box::pin(stream::try_unfold(self, |mut rows| async {
            Ok(rows.next_batch().await?.map(|batch| (batch, rows)))
        }))
    }

    /// Whether the rows end by themselves.
    pub fn is_bounded(&self) -> bool {
        self.query().is_none_or(|query| query.steps.query().is_bounded())
    }

    /// A view of a query, for another task. A listing has none.
    pub fn job(&self) -> Option<Job> {
        self.query().map(|query| query.registration.0.clone())
    }

    /// The account of a query so far. A listing has none.
    pub fn summary(&self) -> Option<Summary> {
        let query @ RunningQuery { rows_returned, started, registration, .. } = self.query()?;
        let summary =
            Summary::new(query.progress(), self.is_bounded(), *rows_returned, started.elapsed());
        Some(Summary { advice: registration.0.advice(), ..summary })
    }

    fn query(&self) -> Option<&RunningQuery> {
        match &self.from {
            RowsFrom::Query(query) => Some(query),
            RowsFrom::Listing(_) | RowsFrom::Failed(_) => None,
        }
    }
}

impl RunningQuery {
    fn progress(&self) -> Progress {
        progress_of(
            self.steps.monitor(),
            std::slice::from_ref(self.steps.query()),
            self.remote.as_slice(),
        )
    }

    async fn next_unless_stopped(
        &mut self,
        span: Option<Span>,
    ) -> Result<Option<(RecordBatch, Option<Int8Array>)>> {
        let job = self.registration.0.clone();
        let next = tokio::select! {
            biased;
            _ = job.stop_requested(), if job.is_running() => Err(Error::new(ErrorKind::Interrupted, "the query was stopped")),
            next = self.next_batch() => next.map_err(|error| error.at(span)),
        };
        match &next {
            Ok(Some(_)) => job.note_rows_written(self.rows_returned),
            Ok(None) => self.registration.end(JobStatus::Finished),
            Err(error) => self.registration.fail(error),
        }
        next
    }

    async fn next_batch(&mut self) -> Result<Option<(RecordBatch, Option<Int8Array>)>> {
        while let Some(mut batch) = self.next_rows().await? {
            if batch.num_rows() > 0 {
                self.rows_returned += batch.num_rows() as u64;
                let changes = take_changes(self.steps.query().is_changelog(), &mut batch);
                return Ok(Some((zone::rows_in(&self.zone, batch)?, changes)));
            }
        }
        if !self.plan.shape.is_unbounded && !self.plan.allows_unsorted_input {
            LateShare::default().and(self.progress()).check()?;
        }
        Ok(None)
    }

    async fn next_rows(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(results) = &mut self.remote {
            while let Some(output) = results.next(&self.steps.monitor()).await? {
                if let RemoteOutput::Rows(rows) = output {
                    return Ok(Some(rows));
                }
            }
            return Ok(None);
        }
        loop {
            if self.step.is_none() {
                self.step = self.steps.next_step().await?;
            }
            let Some(step) = &mut self.step else { return Ok(None) };
            match step.try_next().await? {
                None => self.step = None,
                rows => return Ok(rows),
            }
        }
    }
}
