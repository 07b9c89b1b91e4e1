//! Submitting a job to the scheduler, and fetching what it gives.

use std::sync::Arc;
use std::time::Duration;

use ballista_core::client::BallistaClient;
use ballista_core::config::{
    BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE, BALLISTA_SHUFFLE_SORT_BASED_ENABLED,
};
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, ExecuteQueryParams, GetJobStatusParams, KeyValuePair, PartitionLocation,
    execute_query_params, execute_query_result, job_status,
};
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_connection};
use datafusion::execution::SendableRecordBatchStream;
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::{Handle, RuntimeFlavor};
use tonic::transport::Channel;
use uuid::Uuid;
use windrow_udtf::Stage;

use super::codec::Codec;
use super::post::Receiver;
use super::{failure, host_and_port, stage};
use crate::error::{Error, Result};
use crate::job::{Cluster, JobGraph, TaskResult};
use crate::session::Session;

/// The largest gRPC message. It must hold a plan, which names every file, and a packet, which has
/// at least one row.
pub(super) const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// Ballista repeats lost tasks, but not those of an executor that is lost after the job has ended.
const ATTEMPTS: usize = 3;

const POLL: Duration = Duration::from_millis(20);
const CANCEL_WAIT: Duration = Duration::from_secs(2);

impl Session {
    /// Has the cluster whose scheduler is at `HOST:PORT` run its queries and INSERTs from now on.
    /// They must end, and read only files and Paimon tables that every executor can reach.
    ///
    /// # Errors
    /// If `scheduler` is no such address. It is not reached until a job runs.
    pub fn use_cluster(&mut self, scheduler: &str) -> Result<()> {
        host_and_port(scheduler)?;
        self.run_on(Arc::new(Scheduler(scheduler.to_owned())));
        Ok(())
    }
}

#[derive(Clone)]
struct Scheduler(String);

/// Why a job gave no results.
enum JobFailure {
    /// Another attempt would end alike.
    Final(Error),
    Lost(String),
}

impl Cluster for Scheduler {
    fn run(&self, graph: JobGraph, stages: Vec<Stage>) -> BoxStream<'static, Result<TaskResult>> {
        let (scheduler, receiver) =
            (self.clone(), Receiver::new(stages[stages.len() - 1].tasks.len()));
        let rows = stream::once(async move { scheduler.results(graph, stages).await });
        let open = Some((rows.try_flatten().boxed(), receiver));
        let deliveries = stream::try_unfold(open, |open| async move {
            let Some((mut rows, mut receiver)) = open else { return Result::<_>::Ok(None) };
            let Some(batch) = rows.try_next().await? else {
                let shuffled = receiver.finish().map(TaskResult::Shuffled).map_err(Error::io);
                return Ok(Some((stream::iter(vec![shuffled]), None)));
            };
            let decode = |packet| postcard::from_bytes(packet).map_err(Error::internal);
            let new = Vec::from_iter(receiver.take(&batch).into_iter().map(decode));
            Ok(Some((stream::iter(new), Some((rows, receiver)))))
        });
        deliveries.try_flatten().boxed()
    }
}

impl Scheduler {
    async fn results(
        self,
        graph: JobGraph,
        stages: Vec<Stage>,
    ) -> Result<BoxStream<'static, Result<arrow::array::RecordBatch>>> {
        let graph = postcard::to_stdvec(&graph).map_err(Error::internal)?;
        let plan = stage::plan(&graph, &stages, stages.len() - 1)?;
        let plan = physical_plan_to_bytes_with_extension_codec(plan, &Codec::default())?;
        let url = format!("http://{}", self.0);
        let channel = create_grpc_client_connection(url, &GrpcClientConfig::default()).await;
        let client = SchedulerGrpcClient::new(channel.map_err(|error| self.unreachable(&error))?)
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let mut attempt = 1;
        loop {
            match self.attempt(client.clone(), &plan).await {
                Ok(streams) => {
                    let lost =
                        |error| Error::io(format!("cannot fetch the job's results: {error}"));
                    return Ok(stream::iter(streams).flatten().map_err(lost).boxed());
                }
                Err(JobFailure::Final(error)) => return Err(error),
                Err(JobFailure::Lost(report)) if attempt == ATTEMPTS => {
                    return Err(Error::io(format!("the cluster gave the job up: {report}")));
                }
                Err(JobFailure::Lost(report)) => {
                    tracing::warn!("the job starts over: {}", report.trim())
                }
            }
            attempt += 1;
        }
    }

    async fn attempt(
        &self,
        mut client: SchedulerGrpcClient<Channel>,
        plan: &[u8],
    ) -> Result<Vec<SendableRecordBatchStream>, JobFailure> {
        let settings = [
            // Each row is a packet of about a megabyte, so none may be gathered.
            (BALLISTA_SHUFFLE_SORT_BASED_ENABLED, "false".to_owned()),
            ("datafusion.execution.batch_size", "1".to_owned()),
            (BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE, MAX_MESSAGE_BYTES.to_string()),
        ];
        let pair =
            |(key, value): (&str, _)| KeyValuePair { key: key.to_owned(), value: Some(value) };
        let job = ExecuteQueryParams {
            query: Some(execute_query_params::Query::PhysicalPlan(plan.to_vec())),
            settings: settings.map(pair).to_vec(),
            session_id: Uuid::new_v4().to_string(),
            operation_id: Uuid::now_v7().to_string(),
        };
        let unreachable = |status: tonic::Status| JobFailure::Final(self.unreachable(&status));
        let id = match client.execute_query(job).await.map_err(unreachable)?.into_inner().result {
            Some(execute_query_result::Result::Success(job)) => job.job_id,
            refusal => return Err(setback(format!("{refusal:?}"))),
        };
        tracing::info!("the job {id} runs as soon as an executor is free");
        let mut running = Running(Some((client.clone(), id.clone())));
        let outcome = loop {
            let status = client.get_job_status(GetJobStatusParams { job_id: id.clone() }).await;
            match status.map_err(unreachable)?.into_inner().status.and_then(|it| it.status) {
                Some(job_status::Status::Successful(job)) => break Ok(job.partition_location),
                Some(job_status::Status::Failed(job)) => break Err(setback(job.error)),
                _ => tokio::time::sleep(POLL).await,
            }
        };
        running.0 = None;
        let streams = futures::future::try_join_all(outcome?.into_iter().map(fetch)).await;
        streams.map_err(|error| JobFailure::Lost(error.to_string()))
    }

    fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let cause = std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error);
        Error::io(format!("cannot reach the scheduler at {}: {cause}", self.0))
            .with_help("`windrow cluster scheduler` starts one")
    }
}

fn setback(report: String) -> JobFailure {
    failure::unwrapped(&report).map_or(JobFailure::Lost(report), JobFailure::Final)
}

async fn fetch(location: PartitionLocation) -> Result<SendableRecordBatchStream> {
    let PartitionLocation { executor_meta, partition_id, file_id, is_sort_shuffle, .. } = location;
    let (executor, partition) =
        executor_meta.zip(partition_id).ok_or_else(|| Error::internal("a result has no place"))?;
    let (host, port) = (&executor.host, executor.port as u16);
    let client = BallistaClient::try_new(host, port, MAX_MESSAGE_BYTES, false, None, 1, 0, 0, 0);
    let (mut client, partition) = (client.await.map_err(Error::io)?, partition.into());
    let rows = client.fetch_partition_proxied(
        &executor.id,
        &partition,
        file_id,
        is_sort_shuffle,
        host,
        port,
        true,
    );
    rows.await.map_err(Error::io)
}

/// A job that is cancelled if this is dropped while it has one.
struct Running(Option<(SchedulerGrpcClient<Channel>, String)>);

impl Drop for Running {
    fn drop(&mut self) {
        let (Some((mut client, job_id)), Ok(runtime)) = (self.0.take(), Handle::try_current())
        else {
            return;
        };
        let cancel = runtime.spawn(async move {
            let cancel = client.cancel_job(CancelJobParams { job_id });
            tokio::time::timeout(CANCEL_WAIT, cancel).await.is_ok()
        });
        // After Ctrl-C the process is about to end, and would leave the cluster at work.
        if runtime.runtime_flavor() == RuntimeFlavor::MultiThread {
            let _ = tokio::task::block_in_place(|| runtime.block_on(cancel));
        }
    }
}
