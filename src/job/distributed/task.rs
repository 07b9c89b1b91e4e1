//! One task of a query that a cluster runs, in the process that runs it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use async_trait::async_trait;
use windrow_udtf::{RowOrder, RunningTask, Stages, Task, TaskMessage};

use super::submit::{ClientSink, TaskResult};
use crate::connector::{ONLY_COMMIT, Sink, SinkMode};
use crate::error::{Error, Result};
use crate::job::dropped;
use crate::job::plan::{Plan, Wanted, rows_scanned};
use crate::job::target::Target;
use crate::job::unplanned::{UnplannedInsert, UnplannedTarget};

/// A query that is planned, and takes the packets for one of its tasks.
pub(crate) struct PlannedTask {
    pub(crate) stages: Stages,
    /// Set if the last stage writes the table.
    target: Option<Target>,
}

pub(crate) enum TaskOutput {
    /// A packet for one task of the next stage.
    Packet(usize, Vec<u8>),
    Result(TaskResult),
}

impl PlannedTask {
    pub(crate) async fn of_query(plan: Plan, wants_changes: bool, tasks: usize) -> Result<Self> {
        let wanted = if wants_changes { Wanted::Changes } else { Wanted::FinalRows };
        let options = plan.options(RowOrder::Defined, wanted);
        let stages = Stages::plan(&plan.state, &plan.logical, options, tasks, false).await?;
        Ok(Self { stages, target: None })
    }

    pub(crate) async fn of_insert(
        insert: UnplannedInsert<'_>,
        keeps_dropped_rows: bool,
        tasks: usize,
    ) -> Result<Self> {
        let mut unplanned = UnplannedTarget::new(insert)?;
        let mut options = unplanned.queries[0].options_for_cluster(&mut unplanned.destination)?;
        let by_table = unplanned.destination.sink.partitioner();
        options.keeps_dropped_rows = keeps_dropped_rows.then_some(dropped::records as _);
        let Plan { state, logical, .. } = &unplanned.queries[0].plan;
        let mut stages = Stages::plan(state, logical, options, tasks, by_table.is_some()).await?;
        let Some(by_table) = by_table else { return Ok(Self { stages, target: None }) };
        let target = unplanned.into_target(&[stages.query()], 0, false)?;
        let columns = Arc::clone(&target.inputs[0].columns);
        stages.route_by(Arc::new(move |rows| by_table(&columns.convert(rows)?)));
        Ok(Self { stages, target: Some(target) })
    }

    /// Runs `task`, and gives all that it makes to `send`.
    pub(crate) async fn run(
        self,
        task: &Task,
        is_last: bool,
        send: &tokio::sync::mpsc::Sender<TaskOutput>,
    ) -> Result<()> {
        let (mut running, mut target) = (self.stages.start(task)?, self.target.filter(|_| is_last));
        let outcome = run_task(&mut running, target.as_mut(), is_last, send).await;
        if let (Err(_), Some(target)) = (&outcome, &mut target) {
            target.sink.abort().await;
        }
        outcome
    }
}

async fn run_task(
    task: &mut RunningTask,
    mut target: Option<&mut Target>,
    is_last: bool,
    to: &tokio::sync::mpsc::Sender<TaskOutput>,
) -> Result<()> {
    let send =
        async |output| to.send(output).await.map_err(|_| Error::io("the task was cancelled"));
    while let Some(message) = task.next_message().await? {
        match (message, &mut target) {
            (TaskMessage::Rows(rows), _) if rows.num_rows() == 0 => {}
            (TaskMessage::Rows(rows), Some(target)) => target.write(0, rows).await?,
            (TaskMessage::Rows(rows), None) => send(TaskOutput::Result(encode(&rows)?)).await?,
            (TaskMessage::Packet(_, packet), _) if is_last => {
                send(TaskOutput::Result(TaskResult::Account(packet))).await?;
            }
            (TaskMessage::Packet(task, packet), _) => {
                send(TaskOutput::Packet(task, packet)).await?
            }
        }
    }
    if let Some(target) = target {
        let files = target.prepare(ONLY_COMMIT).await?;
        send(TaskOutput::Result(TaskResult::Files(files.0, target.rows_written))).await?;
    }
    if is_last {
        send(TaskOutput::Result(TaskResult::RowsRead(rows_scanned(task.query())))).await?;
    }
    Ok(())
}

fn encode(rows: &RecordBatch) -> Result<TaskResult> {
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
    writer.write(rows)?;
    Ok(TaskResult::Rows(writer.into_inner()?))
}

#[async_trait]
impl Sink for ClientSink {
    fn mode(&self) -> SinkMode {
        self.mode.clone()
    }

    fn waits_for_commit(&self) -> bool {
        self.waits_for_commit
    }

    async fn write(&mut self, _: RecordBatch) -> Result<()> {
        Err(Error::internal("a task was to write a table that its client writes"))
    }
}
