//! Jobs that end, on several machines. This needs the cargo feature `ballista`.
//!
//! [Apache DataFusion Ballista](https://datafusion.apache.org/ballista/) schedules the tasks, moves
//! their rows and repeats those that are lost. Start one [`scheduler`] and an [`executor`] on each
//! machine, and call [`Session::use_cluster`](crate::Session::use_cluster). Nothing is
//! authenticated or encrypted, so they belong on a trusted network.

mod client;
mod codec;
mod failure;
mod post;
mod recovery;
mod servers;
mod stage;
mod worker;

pub use self::servers::{executor, scheduler};
use crate::error::{Error, Result};

/// The parts of `HOST:PORT`.
fn host_and_port(address: &str) -> Result<(&str, u16)> {
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    parts
        .filter(|(host, _)| url::Host::parse(host).is_ok())
        .ok_or_else(|| Error::script(format!("a scheduler is HOST:PORT, but '{address}' is not")))
}
