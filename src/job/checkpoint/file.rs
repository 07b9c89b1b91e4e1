//! One checkpoint as bytes.
//!
//! ```text
//! windrow checkpoint 1⏎      the version of this envelope
//! {"base":41,…}⏎             the header, in JSON
//! …                          the sinks' pending commits and the state's last part, in postcard
//! ```
//!
//! The state inside has a version of its own. The store appends a checksum.

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use uuid::Uuid;

use crate::connector::PendingCommit;
use crate::error::{Error, ErrorKind, Result};
use crate::job::deployment::Deployment;
use crate::job::summary::Losses;
use crate::job::unsorted::LateShare;

const MAGIC: &str = "windrow checkpoint ";
const VERSION: &str = "1";

/// What a checkpoint says about its job. The first release wrote none of the fields that have a
/// default.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::job) struct Manifest {
    /// The commit user, under which the job commits in all its runs.
    pub(in crate::job) user: String,
    pub(in crate::job) is_bounded: bool,
    pub(in crate::job) phase: Phase,
    pub(in crate::job) held: Vec<HeldRows>,
    pub(in crate::job) losses: Losses,
    /// The table of the dropped rows, if the checkpoint has any that it may not have yet.
    pub(in crate::job) owes_dropped_rows_to: Option<String>,
    #[serde(default)]
    pub(in crate::job) late_share: LateShare,
    #[serde(default)]
    pub(in crate::job) deployment: Option<Deployment>,
    /// Whether the job's tables have been given its [entry](crate::job::registry).
    #[serde(default)]
    pub(in crate::job) is_registered: bool,
    /// The users of the earlier jobs whose place this one took, when it was told to start over.
    #[serde(default)]
    pub(in crate::job) replaces: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::job) enum Phase {
    Running,
    /// Some partitions may have been ended, so a restart must end the others too.
    Draining,
    Ended,
}

/// An object of rows that are to be committed at the end of the job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::job) struct HeldRows {
    /// The position of their table among the job's.
    pub(in crate::job) target: usize,
    pub(in crate::job) object: String,
}

impl Manifest {
    pub(in crate::job) fn new(
        is_bounded: bool,
        deployment: Deployment,
        replaces: Vec<String>,
    ) -> Self {
        let (user, losses) = (Uuid::new_v4().to_string(), Losses::default());
        Self {
            user,
            is_bounded,
            phase: Phase::Running,
            held: Vec::new(),
            losses,
            owes_dropped_rows_to: None,
            late_share: LateShare::default(),
            deployment: Some(deployment),
            is_registered: false,
            replaces,
        }
    }

    /// Fails if the job has ended for good, or its input no longer ends as it did. `place` is the
    /// checkpoint's.
    pub(in crate::job) fn check_phase(&self, is_bounded: bool, place: &str) -> Result<()> {
        if self.phase == Phase::Ended {
            let message = format!("this job was drained, and has ended for good (see {place})");
            return Err(Error::script(message).with_start_over());
        }
        let difference = match (self.is_bounded, is_bounded) {
            (true, false) => "its input had an end, and now has none",
            (false, true) => "its input had no end, and now has one",
            _ => return Ok(()),
        };
        Err(unresumable(Error::script(difference), place))
    }

    /// Fails if rows would be lost because the job now keeps its dropped rows in `table`.
    pub(in crate::job) fn check_dropped_rows_table(&self, table: Option<&str>) -> Result<()> {
        match &self.owes_dropped_rows_to {
            Some(owed) if Some(owed.as_str()) != table => Err(Error::script(format!(
                "the checkpoint has dropped rows that `{owed}` may not have yet"
            ))
            .with_help("run the job once more with that table for them, and stop it in good order")
            .with_start_over()),
            _ => Ok(()),
        }
    }
}

/// Says that `error` keeps a job from going on from the checkpoint at `place`, and what helps.
pub(in crate::job) fn unresumable(error: Error, place: &str) -> Error {
    match error.kind() {
        _ if !error.help().is_empty() => error,
        ErrorKind::Script => error
            .context(format!("the script no longer fits {place}"))
            .with_help("change it back, or SET another 'pipeline.name' if it is another job")
            .with_start_over(),
        ErrorKind::Data => error
            .context(format!("cannot go on from {place}"))
            .with_help("put the input back as it was")
            .with_start_over(),
        _ => error,
    }
}

impl HeldRows {
    pub(super) const PREFIX: &str = "rows-";

    pub(in crate::job) fn new(target: usize) -> Self {
        Self { target, object: format!("{}{}", Self::PREFIX, Uuid::now_v7()) }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    /// The checkpoint with the whole state, which this one and those between them change.
    pub(super) base: u64,
    /// Tells apart two copies of a job that write the same checkpoint.
    pub(super) run: String,
    /// How many parts of the state come before the one that is here. Each is an object.
    pub(super) parts: usize,
    pub(super) job: Manifest,
}

pub(super) struct Checkpoint {
    pub(super) header: Header,
    /// The pending commit of each target.
    pub(super) commits: Vec<Option<PendingCommit>>,
    pub(super) state: Vec<u8>,
}

pub(super) fn encode(
    header: &Header,
    commits: &[Option<PendingCommit>],
    state: &[u8],
) -> Result<Vec<u8>> {
    let header = serde_json::to_string(header).map_err(Error::internal)?;
    let commits = commits.iter().map(|commit| commit.as_ref().map(|commit| Bytes::new(&commit.0)));
    let body = (commits.collect::<Vec<_>>(), Bytes::new(state));
    let head = format!("{MAGIC}{VERSION}\n{header}\n").into_bytes();
    postcard::to_io(&body, head).map_err(Error::internal)
}

pub(super) fn decode(bytes: &[u8]) -> Result<Checkpoint> {
    let mut parts = bytes.splitn(3, |byte| *byte == b'\n');
    let mut next = || parts.next().unwrap_or_default();
    match next().strip_prefix(MAGIC.as_bytes()).map(String::from_utf8_lossy) {
        Some(version) if version == VERSION => {}
        Some(later) => {
            let error =
                Error::unsupported(format!("it has the format {later}, of a later release"));
            return Err(error.with_help("run the job with that release"));
        }
        None => return Err(Error::data("it is not a checkpoint")),
    }
    let header = serde_json::from_slice(next()).map_err(Error::data)?;
    let (commits, state): (Vec<Option<ByteBuf>>, ByteBuf) =
        postcard::from_bytes(next()).map_err(Error::data)?;
    let commits = commits.into_iter().map(|commit| Some(PendingCommit(commit?.into_vec())));
    Ok(Checkpoint { header, commits: commits.collect(), state: state.into_vec() })
}
