//! Ballista's own processes, with our codec.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;

use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::utils::{GrpcServerConfig, create_grpc_server, create_grpc_server_incoming};
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;

use super::client::MAX_MESSAGE_BYTES;
use super::codec::Codec;
use super::recovery::{RetryingScheduler, Server, watch_executors};
use super::{host_and_port, worker};
use crate::error::{Error, Result};
use crate::session::{STACK_BYTES, Session};

const HEARTBEAT_SECONDS: u64 = 2;

/// How long an executor that starts first waits for its scheduler.
const CONNECT_SECONDS: u16 = 30;

/// After so long a silence, an executor's tasks and their results are given to others.
const LOST_AFTER_SECONDS: u64 = 15;

/// Serves as a cluster's scheduler at `address`, by which the others must reach it.
///
/// # Errors
/// If it cannot listen there. It returns for no other reason.
pub async fn scheduler(address: SocketAddr) -> Result<()> {
    let host = host_of(address.ip())?;
    let connections = create_grpc_server_incoming(address, &GrpcServerConfig::default());
    let connections = connections.map_err(|error| cannot_listen(address, error))?;
    let address = connections.local_addr().map_err(Error::io)?;
    let config = SchedulerConfig {
        bind_host: host.clone(),
        external_host: host,
        bind_port: address.port(),
        executor_timeout_seconds: LOST_AFTER_SECONDS,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        override_physical_codec: Some(Arc::new(Codec::default())),
        ..SchedulerConfig::default()
    };
    let cluster = BallistaCluster::new_from_config(&config).await.map_err(Error::io)?;
    let server: Server = create_scheduler(cluster, Arc::new(config)).await.map_err(Error::io)?;
    tracing::info!("the scheduler listens at {address}");
    let service = SchedulerGrpcServer::new(RetryingScheduler(server.clone()))
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let serve = create_grpc_server(&GrpcServerConfig::default()).add_service(service);
    tokio::select! {
        served = serve.serve_with_incoming(connections) => served.map_err(Error::io),
        watched = watch_executors(&server) => watched,
    }
}

/// Runs the tasks of `scheduler`, which is `HOST:PORT`, one at a time, until Ctrl-C or SIGTERM.
///
/// The others must reach it at `address` and at the next port. Port 0 picks two that are free.
/// `settings` are those of this machine, as for [`Session::set`]: its threads, memory, temporary
/// folders and keys for S3.
///
/// # Errors
/// If a setting is wrong, or it cannot listen or reach the scheduler.
pub async fn executor(
    scheduler: &str,
    address: SocketAddr,
    settings: Vec<(String, String)>,
) -> Result<()> {
    let ((scheduler_host, scheduler_port), host) =
        (host_and_port(scheduler)?, host_of(address.ip())?);
    let mut session = Session::new()?;
    settings.iter().try_for_each(|(key, value)| session.set(key, value))?;
    let (thread_count, folder) = session.machine();
    let shuffled = tempfile::Builder::new().prefix("windrow-").tempdir_in(&folder);
    let shuffled = shuffled.map_err(|error| Error::io(error).context(folder.display()))?;
    let (port, grpc_port) = two_ports(address)?;

    let threads = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(thread_count)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build();
    // A task that was cut short may never end, so they are left to the end of the process.
    let threads = Box::leak(Box::new(threads.map_err(Error::io)?));
    let codec = Codec::of_executor(worker::runner(settings, threads.handle().clone()));
    let config = ExecutorProcessConfig {
        bind_host: host.clone(),
        external_host: Some(host),
        port,
        grpc_port,
        scheduler_host: scheduler_host.to_owned(),
        scheduler_port,
        scheduler_connect_timeout_seconds: CONNECT_SECONDS,
        concurrent_tasks: 1,
        work_dir: Some(shuffled.path().display().to_string()),
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        grpc_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        override_physical_codec: Some(Arc::new(codec)),
        ..ExecutorProcessConfig::default()
    };
    tracing::info!("the executor listens at {}:{port} and :{grpc_port}", config.bind_host);
    let served = start_executor_process(Arc::new(config)).await;
    served.map_err(|error| Error::io(error).context(format!("cannot work for {scheduler}")))
}

/// `ip` as the host of a URL.
fn host_of(ip: IpAddr) -> Result<String> {
    match ip {
        _ if ip.is_unspecified() => Err(Error::script(format!("others cannot reach {ip}"))
            .with_help("give this machine's address on the cluster's network")),
        IpAddr::V4(ip) => Ok(ip.to_string()),
        IpAddr::V6(ip) => Ok(format!("[{ip}]")),
    }
}

fn cannot_listen(address: SocketAddr, cause: impl std::fmt::Display) -> Error {
    Error::io(format!("cannot listen at {address}: {cause}"))
}

/// The port of `address` and the next, or any two for port 0, once they are known to be free.
fn two_ports(address: SocketAddr) -> Result<(u16, u16)> {
    let next = if address.port() == 0 { 0 } else { address.port().saturating_add(1) };
    let listen = |address| TcpListener::bind(address).map_err(|it| cannot_listen(address, it));
    let port = |of: TcpListener| of.local_addr().map(|it| it.port()).map_err(Error::io);
    let (first, second) = (listen(address)?, listen((address.ip(), next).into())?);
    Ok((port(first)?, port(second)?))
}
