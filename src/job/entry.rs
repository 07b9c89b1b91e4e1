//! What a table knows of each job that writes it and never ends.
//!
//! ```text
//! <table>/.windrow/jobs/<commit user>                  for a table that is a folder
//! <warehouse>/.tables/<checksum>/<commit user>         for a topic, or a database's table
//! <checkpoints>/.tables/<checksum>/<commit user>       the same, if a setting names that folder
//! ```

use std::collections::BTreeMap;

use datafusion::common::Span;
use serde::{Deserialize, Serialize};

use crate::connector::Identity;
use crate::error::{Error, Result};
use crate::sql::ScriptInsert;
use crate::storage::Folder;

/// One job's entry in one table. It is stored as JSON.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The name of its folder of checkpoints.
    pub(super) name: String,
    /// The name that it has when it runs alone. See [`super::name`].
    pub(super) plain_name: String,
    /// Where that folder was when the job last started.
    pub(super) checkpoints: String,
    /// A checksum of its query for this table, and of that query's sources.
    pub(super) query: String,
    pub(super) sources: Vec<Identity>,
    /// The [checksum](ScriptInsert::checksum) of that INSERT.
    pub(super) statement: String,
    /// The checksums of the script's other INSERTs into the table: those before this one, and those
    /// after.
    pub(super) earlier_statements: Vec<String>,
    pub(super) later_statements: Vec<String>,
    /// Set once its script has run without it. No later edit is then taken to be of this job.
    pub(super) is_retired: bool,
}

impl Entry {
    pub(super) fn shares_source(&self, other: &Self) -> bool {
        self.sources.iter().any(|own| other.sources.iter().any(|it| own.resembles(it)))
    }

    /// Whether `statement` is another INSERT of its script.
    pub(super) fn stands_beside(&self, statement: &str) -> bool {
        self.earlier_statements.iter().chain(&self.later_statements).any(|it| it == statement)
    }
}

/// An INSERT of a script, and the others that write a table of the same name.
pub(super) struct Neighbours<'a> {
    pub(super) own: &'a ScriptInsert,
    pub(super) earlier: Vec<&'a ScriptInsert>,
    pub(super) later: Vec<&'a ScriptInsert>,
}

impl<'a> Neighbours<'a> {
    /// The neighbours of the INSERT whose table is named at `span`.
    pub(super) fn of(span: Option<Span>, script: &'a [ScriptInsert]) -> Option<Self> {
        let at = script.iter().position(|it| it.span == span)?;
        let own = &script[at];
        let among = |part: &'a [ScriptInsert]| part.iter().filter(|it| it.table == own.table);
        Some(Self {
            own,
            earlier: among(&script[..at]).collect(),
            later: among(&script[at + 1..]).collect(),
        })
    }

    /// The other INSERTs that read tables, and so may never end.
    pub(super) fn readers(&self) -> impl Iterator<Item = &'a ScriptInsert> {
        self.earlier.iter().chain(&self.later).copied().filter(|it| it.reads_tables)
    }
}

/// Where the entries of one table are.
pub(super) struct Entries {
    pub(super) folder: Folder,
    /// Where the entries would be without a setting for the checkpoints' folder. An earlier run may
    /// have left some there.
    pub(super) default_folder: Option<Folder>,
}

impl Entries {
    /// Reads the entries, by their commit users.
    pub(super) async fn read(&self) -> Result<BTreeMap<String, Entry>> {
        let mut entries = BTreeMap::new();
        for folder in self.folders() {
            for user in folder.list().await? {
                let Some(bytes) = folder.read(&user).await? else { continue };
                let damaged = |_| {
                    Error::data(format!("{folder}/{user} is damaged"))
                        .with_help("remove it, and start the job that it stands for with --fresh")
                };
                let entry = serde_json::from_slice(&bytes).map_err(damaged)?;
                entries.insert(user, entry);
            }
        }
        Ok(entries)
    }

    pub(super) async fn put(&self, user: &str, entry: &Entry) -> Result<()> {
        let json = serde_json::to_vec_pretty(entry).map_err(Error::internal)?;
        if self.folder.read(user).await?.is_none_or(|stored| stored != json) {
            self.folder.replace(user, json.into()).await?;
        }
        Ok(())
    }

    pub(super) async fn remove(&self, users: &[String]) -> Result<()> {
        for folder in self.folders() {
            folder.delete(users.to_vec()).await?;
        }
        Ok(())
    }

    pub(super) fn folders(&self) -> impl Iterator<Item = &Folder> {
        self.default_folder.iter().chain([&self.folder])
    }
}
