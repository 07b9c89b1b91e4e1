//! The consumers by which a follower keeps the snapshots that it needs from expiring.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::connector::loss::OnLoss;
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::log::{Consumer, fold, own_consumer};
use crate::connector::paimon::options;
use crate::connector::paimon::policy::Visibility;
use crate::error::Result;

/// How often a job that waits writes its consumers again, lest they expire.
const RENEWAL: Duration = Duration::from_secs(60);

/// Consumers, each with its id.
type Pins = Vec<(String, Consumer)>;

/// The consumers as they were last written, and when.
#[derive(Debug, Default)]
pub(super) struct ConsumerPins(Mutex<Option<(Pins, Instant)>>);

impl ConsumerPins {
    pub(super) async fn put(&self, handle: &Handle, pins: Pins) -> Result<()> {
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

/// Checks that whoever left the consumer `id` has read all that was written before its `next`
/// snapshot. Java reads a commit only once a compaction has put it into the changelog. On such a
/// table, a consumer is one of Windrow's if a second one stands beside it.
pub(super) async fn check_handover(
    handle: &Handle,
    (id, next): (&str, i64),
    on_loss: OnLoss,
) -> Result<()> {
    if !options::compaction_writes_changelog(handle.schema())
        || handle.consumer(&own_consumer(id)).await?.is_some()
    {
        return Ok(());
    }
    let manifests = match (handle.snapshot(next - 1).await?, handle.snapshot(next).await?) {
        (Some(last), _) => handle.manifests_of(&last).await?,
        (None, Some(next)) => handle.read_list(next.base_manifest_list()).await?,
        (None, None) => return Ok(()),
    };
    let (entries, visibility) =
        (handle.read_manifests(&manifests).await?, Visibility::of(handle.schema()));
    let files = fold(entries.iter().flatten());
    if files.iter().all(|it| !it.is_added() || visibility.shows(it.file.level)) {
        return Ok(());
    }
    let loss = format!(
        "another engine left the consumer `{id}` at snapshot {next}, before earlier commits were \
         in the changelog"
    );
    on_loss.meet(loss, "go on without their changes").map_err(|error| {
        error.with_help("or let that engine's job read on until after the next compaction")
    })
}
