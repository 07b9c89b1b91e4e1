//! What an executor does with a task: plan its query, take its packets, and run it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result as DataFusionResult};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use futures::TryStreamExt;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Sender, channel};

use super::failure;
use super::post::{self, Receiver, SCHEMA};
use super::stage::{Runner, StageSpec};
use crate::error::Error;
use crate::job::TaskOutput;
use crate::session::Session;

/// The packets that may wait between two parts of a task.
const QUEUE: usize = 4;

/// Tasks run on `threads`, apart from Ballista's heartbeats, and with the `settings` of the
/// machine.
pub(super) fn runner(settings: Vec<(String, String)>, threads: Handle) -> Runner {
    let settings: Arc<[_]> = settings.into();
    Arc::new(move |order, task, inputs| {
        let mut rows = RecordBatchReceiverStream::builder(Arc::clone(&SCHEMA), QUEUE);
        rows.spawn_on(run(order, task, inputs, Arc::clone(&settings), rows.tx()), &threads);
        rows.build()
    })
}

async fn run(
    order: Arc<StageSpec>,
    task: usize,
    inputs: Vec<SendableRecordBatchStream>,
    settings: Arc<[(String, String)]>,
    rows: Sender<DataFusionResult<RecordBatch>>,
) -> DataFusionResult<()> {
    let count = order.stage.tasks.len();
    let what = if order.is_last { "the last stage" } else { "a stage" };
    tracing::info!("running task {} of {count} of {what}", task + 1);
    let graph =
        postcard::from_bytes(&order.graph).map_err(|error| failed(Error::internal(error)))?;
    let mut planned = Box::pin(Session::plan_task(graph, &settings)).await.map_err(failed)?;

    let mut sent_bytes = 0;
    for (mut input, (from, _)) in inputs.into_iter().zip(&order.stage.tasks[task].inputs) {
        let mut receiver = Receiver::new(order.senders[*from]);
        while let Some(rows) = input.try_next().await.map_err(unfetched)? {
            for packet in receiver.take(&rows) {
                planned.stages.receive(packet).map_err(|error| failed(error.into()))?;
            }
        }
        sent_bytes += receiver.finish()?;
    }

    let (mut sender, (outputs, mut made)) =
        (post::Sender::new(task, order.stage.outputs)?, channel(QUEUE));
    let work = async move {
        planned.run(&order.stage.tasks[task], order.is_last, &outputs).await.map_err(failed)
    };
    let post = async {
        while let Some(output) = made.recv().await {
            let row = match output {
                TaskOutput::Packet(output, packet) => {
                    sent_bytes += packet.len() as u64;
                    sender.send(output, &packet)
                }
                TaskOutput::Result(result) => {
                    let packet = postcard::to_stdvec(&result).map_err(Error::internal)?;
                    sender.send(0, &packet)
                }
            };
            if rows.send(row).await.is_err() {
                made.close();
            }
        }
        Ok::<_, DataFusionError>(())
    };
    tokio::try_join!(work, post)?;
    for row in sender.close(sent_bytes) {
        // If nobody takes it, the task has been cancelled.
        let _ = rows.send(row).await;
    }
    Ok(())
}

/// Makes a failed fetch an I/O error, so that the task is retried. It keeps Ballista's own words,
/// from which the scheduler learns which input is lost.
fn unfetched(error: DataFusionError) -> DataFusionError {
    std::io::Error::other(format!("{error:?}")).into()
}

fn failed(error: Error) -> DataFusionError {
    tracing::warn!("a task failed: {error}");
    failure::wrapped(&error)
}
