//! Opening a connection with the client for the server's kind.

use std::time::Duration;

use super::{Attempt, Client, JobFailure, mysql, postgres};
use crate::connector::jdbc::address::{Address, Flavor};
use crate::connector::jdbc::settings::JdbcSettings;
use crate::error::Error;

pub(in crate::connector::jdbc) async fn connect(
    settings: &JdbcSettings,
) -> Attempt<Box<dyn Client>> {
    let JdbcSettings { address, connect_timeout, .. } = settings;
    let connect = async {
        let issuers = issuers(address).await?;
        match address.flavor {
            Flavor::MySql => mysql::connect(address, issuers).await,
            Flavor::Postgres => postgres::connect(address, issuers).await,
        }
    };
    within(*connect_timeout, connect).await
}

/// Gives up on `work` after `timeout`, as on a connection that has failed.
pub(in crate::connector) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Attempt<T>>,
) -> Attempt<T> {
    let silent = |_| JobFailure::Passing(format!("no answer in {} s", timeout.as_secs()));
    tokio::time::timeout(timeout, work).await.map_err(silent)?
}

/// The PEM text of the certificates to trust.
pub(in crate::connector) async fn issuers(address: &Address) -> Attempt<Option<Vec<u8>>> {
    let Some(path) = &address.issuers else { return Ok(None) };
    let unreadable = |error| Error::io(error).context(format!("cannot read {}", path.display()));
    Ok(Some(tokio::fs::read(path).await.map_err(unreadable)?))
}
