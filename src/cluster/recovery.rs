//! What Ballista 54's scheduler must be told, to repeat only the work of an executor that is lost.
//!
//! | Ballista by itself | Remedy |
//! | --- | --- |
//! | A failed fetch is reported as text, which fails the job. | [`mend`] restores the reason. |
//! | So is a task that is cancelled to go back a stage. | [`mend`] makes it retryable. |
//! | Idle executors never report, and so get no tasks. | [`watch_executors`] reports for them. |

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use async_trait::async_trait;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpc;
use ballista_core::serde::protobuf::{self as wire, FailedTask, task_status};
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use regex::Regex;
use tonic::{Request, Response, Status};

use crate::error::{Error, Result};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) type Server = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

/// The scheduler's service, with each failure of a task mended on its way in.
pub(super) struct RetryingScheduler(pub(super) Server);

macro_rules! service {
    ($($method:ident($params:ident) -> $result:ty;)*) => {
        #[async_trait]
        impl SchedulerGrpc for RetryingScheduler {
            type ExecuteQueryPushStream = <Server as SchedulerGrpc>::ExecuteQueryPushStream;

            async fn update_task_status(
                &self,
                mut request: Request<wire::UpdateTaskStatusParams>,
            ) -> Result<Response<wire::UpdateTaskStatusResult>, Status> {
                for task in &mut request.get_mut().task_status {
                    if let Some(task_status::Status::Failed(failure)) = &mut task.status {
                        mend(failure);
                    }
                }
                SchedulerGrpc::update_task_status(&self.0, request).await
            }

            $(async fn $method(
                &self,
                request: Request<wire::$params>,
            ) -> Result<Response<$result>, Status> {
                SchedulerGrpc::$method(&self.0, request).await
            })*
        }
    };
}

service! {
    poll_work(PollWorkParams) -> wire::PollWorkResult;
    register_executor(RegisterExecutorParams) -> wire::RegisterExecutorResult;
    heart_beat_from_executor(HeartBeatParams) -> wire::HeartBeatResult;
    create_update_session(CreateUpdateSessionParams) -> wire::CreateUpdateSessionResult;
    remove_session(RemoveSessionParams) -> wire::RemoveSessionResult;
    execute_query_push(ExecuteQueryParams) -> <Server as SchedulerGrpc>::ExecuteQueryPushStream;
    execute_query(ExecuteQueryParams) -> wire::ExecuteQueryResult;
    get_job_status(GetJobStatusParams) -> wire::GetJobStatusResult;
    get_job_metrics(GetJobMetricsParams) -> wire::GetJobMetricsResult;
    executor_stopped(ExecutorStoppedParams) -> wire::ExecutorStoppedResult;
    cancel_job(CancelJobParams) -> wire::CancelJobResult;
    clean_job_data(CleanJobDataParams) -> wire::CleanJobDataResult;
}

/// A job's own errors travel in base64, so no text of a user's can match here.
fn mend(failure: &mut FailedTask) {
    static UNFETCHED: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"FetchFailed\(\\*"([\w-]+)\\*", (\d+), (\d+),"#).ok());
    let unfetched = || {
        let (_, [executor, stage, task]) = UNFETCHED.as_ref()?.captures(&failure.error)?.extract();
        let (stage, task) = (stage.parse().ok()?, task.parse().ok()?);
        Some(BallistaError::FetchFailed(executor.to_owned(), stage, task, failure.error.clone()))
    };
    if let Some(error) = unfetched() {
        *failure = error.into();
    } else if failure.error == FailedTask::from(BallistaError::Cancelled).error {
        failure.failed_reason = Some(FailedReason::TaskKilled(wire::TaskKilled {}));
        failure.retryable = true;
    }
}

/// Sends an empty status report for each executor, for ever, so that idle ones are offered tasks.
/// It also logs the executors that join and leave.
pub(super) async fn watch_executors(server: &Server) -> Result<()> {
    let mut known = BTreeMap::new();
    loop {
        tokio::time::sleep(REPORT_INTERVAL).await;
        let states = server.state.executor_manager.get_executors_state().await;
        let states = states.map_err(Error::io)?.into_iter();
        let present: BTreeMap<_, _> =
            states.map(|(it, ..)| (it.id, format!("{}:{}", it.host, it.port))).collect();
        for (_, place) in known.iter().filter(|(id, _)| !present.contains_key(*id)) {
            tracing::warn!("the executor at {place} is gone, and others take its tasks");
        }
        for (id, place) in &present {
            if !known.contains_key(id) {
                tracing::info!("the executor at {place} has joined");
            }
            let (executor_id, task_status) = (id.clone(), Vec::new());
            let report = Request::new(wire::UpdateTaskStatusParams { executor_id, task_status });
            SchedulerGrpc::update_task_status(server, report).await.map_err(Error::io)?;
        }
        known = present;
    }
}

#[cfg(test)]
mod tests {
    use arrow::error::ArrowError;
    use datafusion::error::DataFusionError;

    use super::*;

    fn mended(error: BallistaError) -> FailedTask {
        let mut failure = error.into();
        mend(&mut failure);
        failure
    }

    #[test]
    fn only_a_task_s_own_error_fails_the_job() {
        let lost = || BallistaError::FetchFailed("6a-b1".into(), 3, 12, "refused".into());
        let wrapped = ArrowError::ExternalError(Box::new(lost())).into();
        let text = format!("{:?}", lost());
        let again = std::io::Error::other(text.clone()).into();
        for error in [wrapped, again, DataFusionError::Execution(text)] {
            let failure = mended(BallistaError::DataFusionError(Box::new(error)));
            assert_eq!(failure.failed_reason, FailedTask::from(lost()).failed_reason);
        }
        assert!(mended(BallistaError::Cancelled).retryable);

        let own = || super::super::failure::wrapped(&Error::data(format!("{:?}", lost())));
        assert_eq!(mended(own().into()), BallistaError::from(own()).into());
    }
}
