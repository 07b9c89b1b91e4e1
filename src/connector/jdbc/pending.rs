//! What a checkpoint keeps for a `jdbc` sink.

use serde::{Deserialize, Serialize};

use super::cell::Cell;
use super::flush::{Flush, RowChange};
use super::settings::JdbcSettings;
use crate::connector::PendingCommit;
use crate::error::{Error, Result};

const VERSION: u8 = 2;

/// The names of a table's columns, and the positions of its key among them.
type Layout = (Vec<String>, Vec<usize>);

/// Version 1 had the deleted keys and the rows, or no bytes at all if there were neither.
type Version1 = (Layout, Vec<Vec<Cell>>, Vec<Vec<Cell>>);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Pending {
    /// The [path](super::server_table::ServerTable::path) of the table. Version 1 had none.
    pub(super) path: Option<Vec<String>>,
    pub(super) layout: Layout,
    /// Set for good if the job began under the first release, which converted no time between zones. Were
    /// it to convert them now, it would no longer replace the keys that it has written.
    pub(super) ignores_zones: bool,
    /// What `windrow_commits` calls the sink, once the sink has used that table.
    pub(super) writer: Option<String>,
    pub(super) number: u64,
    /// The rows that are written when the checkpoint commits.
    pub(super) flush: Flush,
}

pub(super) fn layout(settings: &JdbcSettings) -> Layout {
    (settings.columns.iter().map(|column| column.name.clone()).collect(), settings.key.clone())
}

impl Pending {
    pub(super) fn encode(&self) -> Result<PendingCommit> {
        postcard::to_stdvec(&(VERSION, self)).map(PendingCommit).map_err(Error::internal)
    }

    pub(super) fn decode(PendingCommit(bytes): &PendingCommit) -> Result<Self> {
        let old = match bytes.split_first() {
            Some((&VERSION, bytes)) => return postcard::from_bytes(bytes).map_err(Error::internal),
            Some((1, bytes)) => postcard::from_bytes(bytes).map_err(Error::internal)?,
            Some(_) => return Err(Error::unsupported("a later release wrote the checkpoint")),
            None => Version1::default(),
        };
        let (layout, deleted_keys, rows) = old;
        let deletes = deleted_keys.into_iter().map(|values| RowChange { is_delete: true, values });
        let upserts = rows.into_iter().map(|values| RowChange { is_delete: false, values });
        let flush = Flush { histories: deletes.chain(upserts).map(|it| vec![it]).collect() };
        Ok(Self { layout, flush, ..Self::default() })
    }

    /// Fails unless it was prepared for the table at `path`, as `settings` declare that table.
    pub(super) fn check_fits(&self, settings: &JdbcSettings, path: &[String]) -> Result<()> {
        if let Some(before) = self.path.as_ref().filter(|before| *before != path) {
            let (before, now) = (before.join("."), path.join("."));
            return Err(Error::script(format!(
                "the job has been writing to the database table `{before}`, but the script now \
                 names `{now}`, which would lack the rows so far"
            ))
            .with_help(format!("to go on, name `{before}` again; its host and user may change"))
            .with_start_over());
        }
        if !self.flush.histories.is_empty() && self.layout != layout(settings) {
            let (table, columns) = (&settings.table, self.layout.0.join(", "));
            let message = format!("the checkpoint has rows for `{table}` as it was: ({columns})");
            return Err(Error::script(message).with_help(
                "run the job with those columns and their key, and stop it, before you change them",
            ));
        }
        Ok(())
    }
}
