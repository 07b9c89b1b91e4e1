//! `windrow cluster`, and `--cluster`. A build without the feature says how to get them.

use windrow::Session;

use super::Status;
use super::arguments::ClusterCommand;
use super::terminal::Terminal;

#[cfg(feature = "ballista")]
pub(super) async fn serve(command: ClusterCommand, terminal: &Terminal) -> Result<(), Status> {
    let served = match command {
        ClusterCommand::Scheduler { host, port } => {
            windrow::cluster::scheduler((host, port).into()).await
        }
        ClusterCommand::Executor { scheduler, host, port, settings } => {
            windrow::cluster::executor(&scheduler, (host, port).into(), settings).await
        }
    };
    served.map_err(|error| failed(&error, terminal))
}

#[cfg(feature = "ballista")]
pub(super) fn join(
    session: &mut Session,
    scheduler: &str,
    terminal: &Terminal,
) -> Result<(), Status> {
    session.use_cluster(scheduler).map_err(|error| failed(&error, terminal))
}

#[cfg(feature = "ballista")]
fn failed(error: &windrow::Error, terminal: &Terminal) -> Status {
    terminal.report(&windrow::Script::new("", ""), error);
    if error.kind() == windrow::ErrorKind::Io { Status::ScriptFailed } else { Status::WrongCall }
}

#[cfg(not(feature = "ballista"))]
pub(super) async fn serve(_: ClusterCommand, terminal: &Terminal) -> Result<(), Status> {
    Err(missing(terminal))
}

#[cfg(not(feature = "ballista"))]
pub(super) fn join(_: &mut Session, _: &str, terminal: &Terminal) -> Result<(), Status> {
    Err(missing(terminal))
}

#[cfg(not(feature = "ballista"))]
fn missing(terminal: &Terminal) -> Status {
    terminal.say("error: this build has no clusters; install Windrow with `--features ballista`");
    Status::WrongCall
}
