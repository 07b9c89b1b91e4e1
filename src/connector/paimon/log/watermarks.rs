//! How far each job that writes a table has come.
//!
//! A snapshot's `watermark` cannot tell a follower that. It is one number, for whichever column, and
//! every engine carries the highest forward, so a fast writer hides a slow one. Windrow therefore
//! stores the watermarks of each writer by themselves, in two places:
//!
//! | Where | Is written | Serves |
//! | --- | --- | --- |
//! | The `properties` of the writer's snapshots | with the rows | a follower that is behind |
//! | `.windrow/watermarks/COMMIT_USER` | before the first row, and after a commit that moves them | to list the jobs that never end, and for watermarks that move with no rows |
//!
//! Windrow's followers take a commit's rows at once. Those of other engines may get them only from
//! the changelog of a later compaction, and go by the snapshot's `watermark`. So that one waits.

use std::collections::{BTreeMap, BTreeSet};

use paimon::spec::{Snapshot, TableSchema};
use serde::{Deserialize, Serialize};
use windrow_udtf::{Watermark, Watermarks};

use crate::connector::Owner;
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::store::name_of;
use crate::error::{Error, Result};

const PROPERTY: &str = "windrow.watermarks";
/// The table's watermark, for as long as some rows before it do not show.
const PENDING: &str = "windrow.pending-watermark";
const FOLDER: &str = ".windrow/watermarks";

/// The option under which a table names its event time.
const EVENT_TIME: &str = "schema.watermark.0.rowtime";

/// The [`Watermarks`] of one writer. Each is absent if the writer will never have it, and is
/// [`Watermark::START`] until it has moved.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StoredWatermarks {
    /// What the table's `watermark` would be if it had no other writer.
    pub(crate) table: Option<Watermark>,
    pub(crate) columns: BTreeMap<String, Watermark>,
    /// For any other TIMESTAMP_LTZ, and any other TIMESTAMP.
    pub(crate) instant: Option<Watermark>,
    pub(crate) wall: Option<Watermark>,
    /// Whether the writer has ended.
    pub(crate) is_final: bool,
}

impl StoredWatermarks {
    pub(crate) fn new(watermarks: &Watermarks, schema: &TableSchema) -> Self {
        let Watermarks { overall, source, is_final, .. } = *watermarks;
        let columns = schema.fields().iter().zip(&watermarks.columns);
        let columns: BTreeMap<_, _> =
            columns.filter_map(|(field, mark)| Some((field.name().to_owned(), (*mark)?))).collect();
        let declared = schema.options().get(EVENT_TIME).and_then(|name| columns.get(name));
        let table = declared.filter(|_| !is_final).copied().unwrap_or(overall);
        let has_any = source.is_some() || !columns.is_empty() || overall > Watermark::START;
        let (instant, wall) = source.map(|source| (source.instant, source.wall)).unzip();
        Self { table: has_any.then_some(table), columns, instant, wall, is_final }
    }

    /// `None` for a snapshot of another engine, or of the first release.
    pub(crate) fn of(snapshot: &Snapshot) -> Result<Option<Self>> {
        let json = snapshot.properties().and_then(|properties| properties.get(PROPERTY));
        json.map(|json| serde_json::from_str(json)).transpose().map_err(|error| {
            Error::data(format!(
                "the watermarks of snapshot {} are damaged: {error}",
                snapshot.id()
            ))
        })
    }

    pub(super) fn to_property(&self) -> Result<(String, String)> {
        Ok((PROPERTY.to_owned(), serde_json::to_string(self).map_err(Error::internal)?))
    }

    /// Those that the writer has before its first row.
    pub(crate) fn at_start(&self) -> Self {
        let start = |watermark: Option<Watermark>| watermark.and(Some(Watermark::START));
        Self {
            table: start(self.table),
            columns: self.columns.keys().map(|name| (name.clone(), Watermark::START)).collect(),
            instant: start(self.instant),
            wall: start(self.wall),
            is_final: false,
        }
    }

    /// Raises each to what the same writer has promised `earlier`. A job that has just resumed does
    /// not know all its watermarks until its next step.
    pub(crate) fn keep_up_with(&mut self, earlier: &Self) {
        let raise = |own: Option<Watermark>, earlier| own.and(own.max(earlier));
        self.table = raise(self.table, earlier.table);
        self.instant = raise(self.instant, earlier.instant);
        self.wall = raise(self.wall, earlier.wall);
        for (name, own) in &mut self.columns {
            *own = earlier.columns.get(name).map_or(*own, |earlier| *earlier.max(own));
        }
        self.is_final |= earlier.is_final;
    }
}

/// The `watermark` of the snapshot after `before`, to which a commit has brought `new_ms`. Unless all
/// its rows show, it stays as it was, and the snapshot gets a property that keeps the higher one.
pub(super) fn next_watermark_ms(
    before: Option<&Snapshot>,
    new_ms: Option<i64>,
    shows_all_rows: bool,
) -> (Option<i64>, Option<(String, String)>) {
    let pending = before.and_then(|it| it.properties()?.get(PENDING)?.parse().ok());
    let (shown, highest) = (before.and_then(Snapshot::watermark), new_ms.max(pending));
    match shows_all_rows {
        true => (shown.max(highest), None),
        false => (shown, highest.map(|ms| (PENDING.to_owned(), ms.to_string()))),
    }
}

/// A job that writes the table, and does not end by itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WriterFile {
    pub(crate) job: String,
    /// The commit users of the jobs whose place it took.
    pub(crate) replaces: Vec<String>,
    /// How often it commits.
    pub(crate) interval_millis: u64,
    /// The watermarks are true of its rows in all the snapshots after this one.
    pub(crate) snapshot: i64,
    pub(crate) watermarks: StoredWatermarks,
}

impl WriterFile {
    pub(crate) fn new(owner: &Owner, watermarks: StoredWatermarks) -> Self {
        let interval_millis = owner.interval.as_millis().try_into().unwrap_or(u64::MAX);
        let (job, replaces) = (owner.name.clone(), owner.replaces.clone());
        Self { job, replaces, interval_millis, snapshot: 0, watermarks }
    }

    /// Where it lies within the table's folder.
    pub(crate) fn place(user: &str) -> String {
        format!("{FOLDER}/{user}")
    }
}

impl Handle {
    pub(crate) async fn writer_file(&self, user: &str) -> Result<Option<WriterFile>> {
        self.read_json(&WriterFile::place(user)).await
    }

    /// By their commit users. Those of `known` are looked for even if they are not listed, as a file
    /// may not be while it is replaced.
    pub(crate) async fn writer_files(
        &self,
        mut known: BTreeSet<String>,
    ) -> Result<BTreeMap<String, WriterFile>> {
        let listed = self.store.list(&self.path(FOLDER)).await?;
        let names = listed.iter().filter(|file| !file.is_dir).map(|file| name_of(&file.path));
        known.extend(names.filter(|name| !name.starts_with('.')).map(str::to_owned));
        let mut files = BTreeMap::new();
        for user in known {
            files.extend(self.writer_file(&user).await?.map(|file| (user, file)));
        }
        Ok(files)
    }

    pub(crate) async fn put_writer_file(&self, user: &str, file: &WriterFile) -> Result<()> {
        let json = serde_json::to_vec_pretty(file).map_err(Error::internal)?;
        self.store.replace(&self.path(&WriterFile::place(user)), json.into()).await
    }

    pub(crate) async fn remove_writer_files(&self, users: &[String]) -> Result<()> {
        let paths = users.iter().map(|user| self.path(&WriterFile::place(user)));
        self.store.delete(paths.collect()).await
    }

    /// The `watermark` of a snapshot that `user` makes: the lowest of its `own` and those of the
    /// other writers that have not ended.
    pub(crate) async fn table_watermark_ms(
        &self,
        user: &str,
        own: Option<&StoredWatermarks>,
    ) -> Result<Option<i64>> {
        let Some(own) = own.and_then(|own| own.table) else { return Ok(None) };
        let files = self.writer_files(BTreeSet::new()).await?;
        let others =
            files.iter().filter(|(other, file)| *other != user && !file.watermarks.is_final);
        let lowest = others.filter_map(|(_, file)| file.watermarks.table).fold(own, Watermark::min);
        Ok((lowest > Watermark::START).then_some(lowest.0))
    }
}
