//! What a checkpoint records of its job's surroundings, and which changes of them it survives.

use serde::{Deserialize, Serialize};

use crate::connector::Identity;
use crate::error::{Error, Result};

/// The zone, folder, sources and sinks of one run of a job. The first release's checkpoints have
/// none.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Deployment {
    /// The session's time zone, as Arrow spells it.
    pub(super) zone: String,
    /// Where its checkpoints are.
    pub(super) folder: String,
    /// The tables in which it has a position.
    pub(super) sources: Vec<Identity>,
    /// The sink of each table that its queries write.
    pub(super) sinks: Vec<SinkKind>,
}

/// Where the rows of one table go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SinkKind {
    /// A table in this folder. The folder may move, since the job's entry moves with it.
    Folder(String),
    /// A topic or a database's table, with the name of its connector. The sink itself tells whether
    /// it is the same one.
    Service(String),
    /// The rows are shown or thrown away.
    Nowhere,
}

impl Deployment {
    /// Fails if a job that ran as `earlier` would lose or repeat rows by going on as this.
    /// `tables` has the name of each sink.
    pub(super) fn check_continues(&self, earlier: &Self, tables: &[&str]) -> Result<()> {
        let has_moved = self.folder != earlier.folder;
        let is_replacement = |is: &&Identity| {
            is.accepts_loss() && !earlier.sources.iter().any(|was| is.continues(was, has_moved))
        };
        let mut replacements = distinct(&self.sources).filter(is_replacement);
        for was in distinct(&earlier.sources) {
            let goes_on = self.sources.iter().any(|is| is.continues(was, has_moved));
            if !goes_on && replacements.next().is_none() {
                let is_new = |is: &&Identity| !earlier.sources.contains(is);
                let instead =
                    self.sources.iter().find(is_new).map(|is| format!(", and now reads {is}"));
                return Err(Error::script(format!(
                    "the job has its position in {was}{}",
                    instead.unwrap_or_default()
                )));
            }
        }
        for ((was, is), table) in earlier.sinks.iter().zip(&self.sinks).zip(tables) {
            let are_folders = matches!((was, is), (SinkKind::Folder(_), SinkKind::Folder(_)));
            if was != is && !are_folders {
                return Err(Error::script(format!(
                    "`{table}` has another connector, and so lacks the job's earlier rows"
                )));
            }
        }
        Ok(())
    }
}

/// `tables` without repeats. A table that several queries read is listed once for each.
fn distinct(tables: &[Identity]) -> impl Iterator<Item = &Identity> {
    tables.iter().enumerate().filter(|(at, it)| !tables[..*at].contains(it)).map(|(_, it)| it)
}
