//! Ctrl-C and `SIGTERM`. The first lets a job stop in good order; the second does not wait.

use std::io;

use tokio::sync::watch;

use super::Status;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Signal {
    CtrlC,
    Terminate,
}

#[derive(Clone)]
pub(super) struct Interrupt(watch::Sender<Option<Signal>>);

impl Interrupt {
    pub(super) fn listen() -> io::Result<Self> {
        let (this, mut signals) = (Self(watch::Sender::new(None)), signals()?);
        let last = this.0.clone();
        tokio::spawn(async move {
            while last.send_replace(Some(signals.recv().await)).is_none() {}
            std::process::exit(Status::ScriptFailed as i32);
        });
        Ok(this)
    }

    /// Completes once a signal has come, however long ago.
    pub(super) async fn wait(&self) {
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    /// Forgets a Ctrl-C that has been dealt with. False if the process is to end.
    pub(super) fn carry_on(&self) -> bool {
        self.0.send_if_modified(|last| last.take_if(|it| *it == Signal::CtrlC).is_some());
        self.0.borrow().is_none()
    }
}

#[cfg(unix)]
fn signals() -> io::Result<Signals> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok(Signals(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
}

#[cfg(unix)]
struct Signals(tokio::signal::unix::Signal, tokio::signal::unix::Signal);

#[cfg(unix)]
impl Signals {
    async fn recv(&mut self) -> Signal {
        tokio::select! {
            _ = self.0.recv() => Signal::CtrlC,
            _ = self.1.recv() => Signal::Terminate,
        }
    }
}

#[cfg(windows)]
fn signals() -> io::Result<Signals> {
    tokio::signal::windows::ctrl_c().map(Signals)
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    async fn recv(&mut self) -> Signal {
        self.0.recv().await;
        Signal::CtrlC
    }
}
