//! The job of a `CREATE TABLE … AS`, which must not fill its table twice.

use super::Insert;
use super::target::Target;
use crate::connector::SinkMode;
use crate::error::{Error, Result};

impl Insert {
    /// Whether its table has rows that a second run would add again, rather than replace. A topic
    /// or a database is asked only if the job `may_connect` and is bounded. A job that never ends
    /// is known by its [entry](super::entry) instead.
    pub(crate) async fn has_filled_table(&mut self, may_connect: bool) -> Result<bool> {
        let asks_server = may_connect && self.is_bounded();
        let Target { sink, span, .. } = &mut self.targets[0];
        match sink.home() {
            _ if matches!(sink.mode(), SinkMode::Upsert { .. }) => Ok(false),
            Some(home) => Ok(home.has_rows),
            None if asks_server => sink.server_has_rows().await.map_err(|error| error.at(*span)),
            None => Ok(false),
        }
    }

    /// Lets the job only go on from a checkpoint.
    pub(crate) fn refuse_filled_table(&mut self) {
        let Target { table, span, .. } = &self.targets[0];
        let mut error = Error::script(format!(
            "`{table}` already exists and has rows, so CREATE TABLE … AS could write them twice"
        ))
        .at(*span)
        .with_help("to fill it anew, drop it or empty it first; to add rows, use INSERT INTO");
        if self.is_bounded() {
            error = error.with_help("to leave it as it is, write CREATE TABLE IF NOT EXISTS");
        }
        match &mut self.checkpoints {
            Some((_, startup)) => startup.must_resume = Some(error),
            None => self.refusal = Some(error),
        }
    }

    /// Whether the job ends, and no earlier run of it has stopped halfway.
    pub(crate) async fn has_nothing_to_resume(&mut self) -> Result<bool> {
        let is_bounded = self.is_bounded();
        match &self.checkpoints {
            Some((store, _)) if is_bounded => Ok(!store.has_checkpoint().await?),
            _ => Ok(is_bounded),
        }
    }
}
