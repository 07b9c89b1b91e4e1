//! How a job that never ends finds its earlier runs, by the [entries](super::entry) in its tables.
//!
//! A job with no checkpoint starts over. If it has run before, and has only lost sight of its
//! checkpoint, that writes its rows twice. So each job leaves an entry in each of its tables, and a
//! job with no checkpoint looks there for an earlier run of itself. A job with a checkpoint looks
//! for its own entry, and so learns whether the table is still the one that it has written.
//!
//! The entries also tell which checkpoint is whose, where one script has several INSERTs into a
//! table. Their order cannot tell that, because a new INSERT may be put first.

use std::collections::BTreeMap;

use datafusion::common::Span;

use super::Jobs;
use super::entry::{Entries, Entry, Neighbours};
use super::handle::SavedAs;
use crate::error::{Error, Result};
use crate::sql::ScriptInsert;

/// One of a job's tables.
pub(super) struct Member {
    /// The table's name as the INSERT spells it, and its place in the script.
    pub(super) table: String,
    pub(super) span: Option<Span>,
    /// As in [`Destination::path`](crate::connector::Destination::path).
    pub(super) path: String,
    pub(super) entries: Entries,
    /// Whether the entries are in the table itself, and so go wherever it goes.
    pub(super) is_in_table: bool,
    /// The script's other INSERTs into the table that may be jobs with the same plain name.
    pub(super) namesakes: Vec<String>,
    /// This job's entry in the table.
    pub(super) entry: Entry,
}

/// The entries in all the tables of one job.
pub(super) struct Registry {
    pub(super) members: Vec<Member>,
    /// The job's `pipeline.name`. A named job is never taken for a job with another name.
    pub(super) pipeline_name: Option<String>,
    /// The jobs of the session. One that is running is not an earlier run of this job.
    pub(super) jobs: Jobs,
    /// A job that ends has no entry. It commits once, and to run it again is to ask for its rows
    /// again.
    pub(super) is_bounded: bool,
}

/// An entry that seems to be of an earlier run of the job.
pub(super) struct EarlierRun {
    pub(super) user: String,
    pub(super) table: String,
    pub(super) checkpoints: String,
}

/// What a job's first table tells of its name.
pub(super) enum Naming {
    /// It has run under this one, perhaps with another query.
    Same(String),
    /// It is a new job, and other jobs have these names.
    New { taken: Vec<String> },
    /// It has no table that keeps entries.
    Unchanged,
}

impl Member {
    /// Whether `entry` is that of another job of the script, or of one that is `running`.
    fn has_sibling(&self, entry: &Entry, running: &[SavedAs]) -> bool {
        self.entry.stands_beside(&entry.statement)
            || running.iter().any(|it| it.is_settled && it.name == entry.name)
    }

    /// Whether another INSERT of the script is new or edited, and so could be the job of `earlier`.
    fn has_claimant(&self, earlier: &Entry, entries: &BTreeMap<String, Entry>) -> bool {
        self.namesakes.iter().any(|other| {
            !earlier.stands_beside(other) && entries.values().all(|it| it.statement != *other)
        })
    }

    /// Why the job does not start if it may be an edit of any of the `earlier` jobs, or of none.
    fn ambiguity(&self, earlier: &[(&String, &Entry)]) -> Error {
        let error = Error::script(format!(
            "the INSERTs into `{}` have changed in several ways at once, so it is unknown which \
             checkpoint belongs to this one",
            self.table
        ))
        .with_help("edit, add or remove one INSERT at a time, and start the script in between");
        let removal = |(user, entry): &(&String, &Entry)| {
            let (name, folder) = (&entry.name, &self.entries.folder);
            format!("if the job `{name}` will not run again, remove {folder}/{user}")
        };
        let removals = earlier.iter().filter(|_| earlier.len() > 1).map(removal);
        removals.fold(error, Error::with_help).with_start_over()
    }

    /// Marks the jobs that have run in one script with this one, and that the script no longer has.
    async fn retire_removed(&self, running: &[SavedAs]) -> Result<()> {
        let entries = self.entries.read().await?;
        for (user, entry) in &entries {
            if entry.stands_beside(&self.entry.statement)
                && entry.plain_name == self.entry.plain_name
                && !self.has_sibling(entry, running)
                && !self.has_claimant(entry, &entries)
            {
                self.entries.put(user, &Entry { is_retired: true, ..entry.clone() }).await?;
            }
        }
        Ok(())
    }
}

impl Registry {
    pub(super) fn note_script(&mut self, script: &[ScriptInsert]) {
        for Member { span, namesakes, entry, .. } in &mut self.members {
            let Some(found) = Neighbours::of(*span, script) else { continue };
            let checksum = |it: &ScriptInsert| it.checksum.clone();
            let has_same_name = |it: &&ScriptInsert| it.job_name == found.own.job_name;
            *namesakes = found.readers().filter(has_same_name).map(checksum).collect();
            entry.statement = checksum(found.own);
            entry.earlier_statements = found.earlier.into_iter().map(checksum).collect();
            entry.later_statements = found.later.into_iter().map(checksum).collect();
        }
    }

    /// The tables in which the job has an entry, or is to have one.
    pub(super) fn entered(&self) -> &[Member] {
        if self.is_bounded { &[] } else { &self.members }
    }

    /// Finds the job among those that share its plain name: by its query, or else by its text, or
    /// else as the only one that no other INSERT accounts for. It fails if that leaves a doubt,
    /// unless the job `is_fresh`.
    pub(super) async fn naming(&self, is_fresh: bool) -> Result<Naming> {
        let Some(member) = self.members.first() else { return Ok(Naming::Unchanged) };
        let (own, entries) = (&member.entry, member.entries.read().await?);
        let running = self.jobs.names_in_use();
        let mut all = Vec::from_iter(entries.iter().filter(|it| it.1.plain_name == own.plain_name));
        all.sort_by_key(|(_, entry)| (entry.name != own.name, entry.name.clone()));
        if let Some((_, same)) = all.iter().find(|(_, entry)| entry.query == own.query) {
            return Ok(Naming::Same(same.name.clone()));
        }
        let is_other = |(_, entry): &(&String, &Entry)| {
            member.has_sibling(entry, &running)
                || (entry.is_retired && entry.statement != own.statement)
                || (self.is_bounded && !entry.shares_source(own))
        };
        let (others, mut earlier): (Vec<_>, Vec<_>) = all.into_iter().partition(is_other);
        let signs: [fn(&Entry, &Entry) -> bool; 2] =
            [|a, b| a.statement == b.statement, Entry::shares_source];
        for is_alike in signs {
            if earlier.iter().any(|(_, entry)| is_alike(entry, own)) {
                earlier.retain(|(_, entry)| is_alike(entry, own));
            }
        }
        earlier.dedup_by(|a, b| a.1.name == b.1.name);
        match earlier[..] {
            [(_, only)] if !member.has_claimant(only, &entries) => {
                Ok(Naming::Same(only.name.clone()))
            }
            [_, ..] if !is_fresh => Err(member.ambiguity(&earlier)),
            _ => Ok(Naming::New { taken: others.iter().map(|it| it.1.name.clone()).collect() }),
        }
    }

    /// Tells which folder of checkpoints the job has settled on.
    pub(super) fn settle(&mut self, name: &str, checkpoints: &str) {
        for Member { entry, .. } in &mut self.members {
            (entry.name, entry.checkpoints) = (name.to_owned(), checkpoints.to_owned());
        }
    }

    /// The jobs whose rows this one would repeat if it started over.
    pub(super) async fn earlier_runs(&self) -> Result<Vec<EarlierRun>> {
        let (mut runs, running) = (Vec::new(), self.jobs.names_in_use());
        for member in self.entered() {
            for (user, entry) in member.entries.read().await? {
                let own = &member.entry;
                let is_sibling = entry.name != own.name && member.has_sibling(&entry, &running);
                let shares_source = entry.shares_source(own);
                let may_be_same =
                    self.pipeline_name.is_none() || entry.plain_name == own.plain_name;
                if entry.checkpoints == own.checkpoints
                    || (!is_sibling && (entry.query == own.query || (shares_source && may_be_same)))
                {
                    let (table, checkpoints) = (member.table.clone(), entry.checkpoints);
                    runs.push(EarlierRun { user, table, checkpoints });
                }
            }
        }
        Ok(runs)
    }

    /// The first table that should have the entry of `user`, and has not.
    pub(super) async fn table_without(&self, user: &str) -> Result<Option<&str>> {
        for member in self.entered().iter().filter(|member| member.is_in_table) {
            if member.entries.folder.read(user).await?.is_none() {
                return Ok(Some(&member.table));
            }
        }
        Ok(None)
    }

    /// Writes the entries of `user`, and removes those of the users that it has `replaced`.
    pub(super) async fn enter(&self, user: &str, replaced: &[String]) -> Result<()> {
        for member in self.entered() {
            member.entries.put(user, &member.entry).await?;
            member.entries.remove(replaced).await?;
            member.retire_removed(&self.jobs.names_in_use()).await?;
        }
        Ok(())
    }
}

impl EarlierRun {
    /// Why a job that has no checkpoint in `place` does not start.
    pub(super) fn refusal(&self, place: &str) -> Error {
        let Self { table, checkpoints, .. } = self;
        let error = if checkpoints == place {
            Error::script(format!(
                "this job has written to `{table}` before, but its checkpoints are gone from \
                 {place}; to start over would write its rows twice"
            ))
            .with_help("put that folder back")
        } else {
            Error::script(format!(
                "`{table}` was written from the same input by the job whose checkpoints are in \
                 {checkpoints}; this job has none in {place}, and would write those rows twice"
            ))
            .with_help(
                "to go on with that job, give this one its INSERTs, its 'pipeline.name' and its \
                 'execution.checkpointing.dir'; a further INSERT can run as a job of its own",
            )
            .with_help("if this is another job, SET another 'pipeline.name'")
        };
        error.with_start_over()
    }
}
