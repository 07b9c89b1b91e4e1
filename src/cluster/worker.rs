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
use super::stage::{self, Order, Runner, SCHEMA};
use crate::error::Error;
use crate::job::Output;
use crate::session::Session;

/// The packets that may wait between two parts of a task.
const QUEUE: usize = 4;

/// Tasks run on `threads`, apart from Ballista's heartbeats, and with the `settings` of the machine.
pub(super) fn runner(settings: Vec<(String, String)>, threads: Handle) -> Runner {
    let settings: Arc<[_]> = settings.into();
    Arc::new(move |order, task, inputs| {
        let mut rows = RecordBatchReceiverStream::builder(Arc::clone(&SCHEMA), QUEUE);
        rows.spawn_on(run(order, task, inputs, Arc::clone(&settings), rows.tx()), &threads);
        rows.build()
    })
}

async fn run(
    order: Arc<Order>,
    task: usize,
    inputs: Vec<SendableRecordBatchStream>,
    settings: Arc<[(String, String)]>,
    rows: Sender<DataFusionResult<RecordBatch>>,
) -> DataFusionResult<()> {
    let count = order.stage.tasks.len();
    let what = if order.is_last { "the last stage" } else { "a stage" };
    tracing::info!("running task {} of {count} of {what}", task + 1);
    let brief =
        postcard::from_bytes(&order.brief).map_err(|error| failed(Error::internal(error)))?;
    let mut assignment = Box::pin(Session::assignment(brief, &settings)).await.map_err(failed)?;

    let mut sent_bytes = 0;
    for mut input in inputs {
        // Ballista must get its own error back, to know that an input was lost.
        while let Some(rows) = input.try_next().await? {
            sent_bytes += stage::sent_bytes(&rows);
            let mut packets = stage::packets(&rows);
            packets
                .try_for_each(|it| assignment.stages.receive(it))
                .map_err(|it| failed(it.into()))?;
        }
    }

    let (labels, (outputs, mut made)) = (stage::labels(order.stage.shares)?, channel(QUEUE));
    let work = async move {
        assignment.run(&order.stage.tasks[task], order.is_last, &outputs).await.map_err(failed)
    };
    let post = async {
        while let Some(output) = made.recv().await {
            let row = match output {
                Output::Packet(share, packet) => {
                    sent_bytes += packet.len() as u64;
                    stage::row(labels[share], Some(&packet), 0)
                }
                Output::Delivery(delivery) => {
                    let packet = postcard::to_stdvec(&delivery).map_err(Error::internal)?;
                    stage::row(labels[0], Some(&packet), 0)
                }
            };
            if rows.send(row).await.is_err() {
                made.close();
            }
        }
        Ok::<_, DataFusionError>(())
    };
    tokio::try_join!(work, post)?;
    // If nobody takes it, the task has been cancelled.
    let _ = rows.send(stage::row(labels[0], None, sent_bytes)).await;
    Ok(())
}

fn failed(error: Error) -> DataFusionError {
    tracing::warn!("a task failed: {error}");
    failure::wrapped(&error)
}
