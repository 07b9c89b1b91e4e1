//! The consumers by which a follower keeps the snapshots that it needs from expiring.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::log::Consumer;
use crate::error::Result;

/// How often a job that waits writes its consumers again, lest they expire.
const RENEWAL: Duration = Duration::from_secs(60);

/// The consumers by their ids, as they were last written, and when.
#[derive(Debug, Default)]
pub(super) struct ConsumerPins(Mutex<Option<(Vec<(String, Consumer)>, Instant)>>);

impl ConsumerPins {
    pub(super) async fn put(&self, handle: &Handle, pins: Vec<(String, Consumer)>) -> Result<()> {
        let mut written = self.0.lock().await;
        if written.as_ref().is_none_or(|(known, _)| *known != pins) {
            write(handle, &pins).await?;
            *written = Some((pins, Instant::now()));
        }
        Ok(())
    }

    pub(super) async fn remove(&self, handle: &Handle, id: &str) -> Result<()> {
        let mut written = self.0.lock().await;
        *written = None;
        handle.remove_consumer(id).await
    }

    pub(super) async fn renew(&self, handle: &Handle) -> Result<()> {
        if let Some((pins, written)) = &mut *self.0.lock().await
            && written.elapsed() >= RENEWAL
        {
            write(handle, pins).await?;
            *written = Instant::now();
        }
        Ok(())
    }
}

async fn write(handle: &Handle, pins: &[(String, Consumer)]) -> Result<()> {
    for (id, consumer) in pins {
        handle.put_consumer(id, consumer).await?;
    }
    Ok(())
}
