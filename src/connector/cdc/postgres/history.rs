//! Keeping up with changes to the tables themselves, and stopping at those that lose rows.
//!
//! The stream describes a table before its rows. It says nothing of a table that is dropped or that
//! it no longer sends, so the server's catalog is compared with the job's now and then.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::client::Client;
use super::describe::{self, describe};
use super::pgoutput::Relation;
use super::publication;
use crate::connector::cdc::position::Catalog;
use crate::connector::cdc::server::{Request, column_is_gone};
use crate::connector::cdc::table::Table;
use crate::connector::jdbc::client::{Attempt, JobFailure};
use crate::error::{Error, Result};

pub(super) struct History {
    pub(super) request: Arc<Request>,
    pub(super) client: Client,
    pub(super) catalog: Arc<Catalog>,
    /// By OID, what the stream has said of each table.
    relations: HashMap<u32, Relation>,
    /// `None` for a table that is none of ours.
    readers: HashMap<u32, Option<Arc<RowReader>>>,
    /// The losses that last, so that each is logged once.
    met: HashSet<String>,
}

pub(super) struct RowReader {
    pub(super) table: Arc<Table>,
    /// For each value of a row, its place in the stream's rows.
    pub(super) sources: Vec<Option<usize>>,
    /// Whether the replica identity has the table's key and the declared one.
    pub(super) identity_has_keys: bool,
}

impl History {
    pub(super) fn new(request: Arc<Request>, client: Client, catalog: Arc<Catalog>) -> Self {
        let (relations, readers, met) = Default::default();
        Self { request, client, catalog, relations, readers, met }
    }

    pub(super) fn add(&mut self, relation: Relation) {
        self.readers.remove(&relation.id);
        self.relations.insert(relation.id, relation);
    }

    /// The catalog, for a change that readers must show.
    pub(super) fn catalog_mut(&mut self) -> &mut Catalog {
        self.readers.clear();
        Arc::make_mut(&mut self.catalog)
    }

    /// The table in use that has the OID `id`, or a partition with it.
    pub(super) async fn table(&mut self, id: u32) -> Attempt<Option<Arc<Table>>> {
        let find = |catalog: &Catalog| {
            let has_it = |it: &&Arc<Table>| {
                it.id == id || it.partitions.contains(&id) || it.former_partitions.contains(&id)
            };
            catalog.tables.iter().find(has_it).cloned()
        };
        if find(&self.catalog).is_none() && self.catalog.tables.iter().any(|it| it.is_partitioned) {
            for now in describe::list(&self.client, &self.request).await? {
                self.take_partitions(&now.table).await?;
            }
        }
        Ok(find(&self.catalog))
    }

    /// How to read the rows of the table `id`. `None` if it is none of ours.
    pub(super) async fn reader(&mut self, id: u32) -> Attempt<Option<Arc<RowReader>>> {
        if let Some(reader) = self.readers.get(&id) {
            return Ok(reader.clone());
        }
        let table = match self.table(id).await? {
            Some(table) => Some(table),
            None => self.newcomer(id).await?,
        };
        let both = table.zip(self.relations.get(&id));
        let reader = both.map(|(table, relation)| RowReader::new(table, relation, &self.request));
        let reader = reader.transpose()?.map(Arc::new);
        self.readers.insert(id, reader.clone());
        Ok(reader)
    }

    /// Takes a table into use that was made after the job's start, if the request names it.
    async fn newcomer(&mut self, id: u32) -> Attempt<Option<Arc<Table>>> {
        let request = Arc::clone(&self.request);
        let relation = self
            .relations
            .get(&id)
            .ok_or_else(|| Error::data("the slot has sent rows of no table"))?;
        let path = format!("{}.{}", relation.schema, relation.name);
        if !request.settings.tables.matches(&relation.schema, &relation.name) {
            return Ok(None);
        }
        let listed = describe::list(&self.client, &request).await?;
        let named = listed
            .into_iter()
            .map(|it| it.table)
            .find(|it| it.id == id || it.partitions.contains(&id));
        let described = match &named {
            Some(table) => describe(&self.client, &request, table).await?,
            None => None,
        };
        let Some(table) = described else {
            self.meet_once(
                format!("the log has rows of `{path}`, which is gone"),
                "leave them out",
            )?;
            return Ok(None);
        };
        self.meet_renamed(&table).await?;
        Ok(Some(self.adopt(table)?))
    }

    fn adopt(&mut self, mut table: Table) -> Result<Arc<Table>> {
        if let Some(replaced) = self.catalog.table(&table.schema, &table.name).cloned() {
            self.remove(&replaced)?;
        }
        table.key.retain(|_| self.request.settings.is_upsert);
        Ok(self.catalog_mut().put(table))
    }

    /// Meets a new table that had rows before the request named it, and tells whether it is one.
    async fn meet_renamed(&self, table: &Table) -> Attempt<bool> {
        let has_rows = self.request.settings.startup.has_snapshot()
            && describe::was_renamed_with_rows(&self.client, table.id).await?;
        if has_rows {
            let loss = format!(
                "`{}` has rows from before it was renamed or given its owner, which the job may lack",
                table.path()
            );
            self.request.meet(loss, "go on without those rows")?;
        }
        Ok(has_rows)
    }

    /// Compares the tables as they are now with those that the job knows.
    pub(super) async fn audit(&mut self) -> Attempt<()> {
        let (request, catalog) = (Arc::clone(&self.request), Arc::clone(&self.catalog));
        let listed = describe::list(&self.client, &request).await?;
        let tables: Vec<_> = listed.iter().map(|it| &it.table).collect();
        let by_id: HashMap<_, _> = tables.iter().map(|it| (it.id, *it)).collect();
        for table in &catalog.tables {
            let Some(now) = by_id.get(&table.id) else {
                self.remove(table)?;
                continue;
            };
            self.take_partitions(now).await?;
            let now = match describe(&self.client, &request, table).await {
                Err(JobFailure::Lasting(error)) => {
                    return Err(self.explain(table, error).await?.into());
                }
                now => now?,
            };
            let Some(now) = now else { continue };
            if let Some(change) = table.change_in(&now) {
                request.meet_column_change(&change)?;
            }
            if now.columns != table.columns {
                self.catalog_mut().put(now);
            }
        }
        let known: HashSet<_> = catalog.tables.iter().map(|it| it.id).collect();
        for table in tables.iter().filter(|it| !known.contains(&it.id)) {
            if self.meet_renamed(table).await?
                && let Some(table) = describe(&self.client, &request, table).await?
            {
                self.adopt(table)?;
            }
        }
        let name = &catalog.log_name;
        let lacking = publication::lacking(&self.client, &request, name, &tables).await?;
        for table in lacking.as_ref().unwrap_or(&tables) {
            let loss =
                format!("the publication `{name}` does not send the changes to `{}`", table.path());
            let mend = "for tables that are made while the job runs, set \
                        'debezium.publication.autocreate.mode' = 'all_tables'";
            let met = self.meet_once(loss, "go on without them");
            met.map_err(|it| it.with_help(publication::NEEDS).with_help(mend))?;
        }
        Ok(())
    }

    /// Notes the partitions that a table in use has `now`.
    async fn take_partitions(&mut self, now: &Table) -> Attempt<()> {
        let is_outdated = |it: &Arc<Table>| it.id == now.id && it.partitions != now.partitions;
        let Some(at) = self.catalog.tables.iter().position(is_outdated) else { return Ok(()) };
        let has_lost =
            self.catalog.tables[at].partitions.iter().any(|it| !now.partitions.contains(it));
        if has_lost && !self.request.settings.skipped.truncates {
            let loss = format!(
                "a partition of `{}` was dropped or detached, and the log does not have the rows \
                 that are gone",
                now.path()
            );
            self.request.meet(loss, "keep those rows")?;
        }
        for id in
            now.partitions.iter().filter(|it| !self.catalog.tables[at].partitions.contains(it))
        {
            if describe::was_attached_with_rows(&self.client, *id).await? {
                let loss = format!(
                    "a partition was attached to `{}`, and the log does not have the rows that it \
                     came with",
                    now.path()
                );
                self.request.meet(loss, "go on without those rows")?;
            }
        }
        let table = Arc::make_mut(&mut self.catalog_mut().tables[at]);
        let gone: Vec<_> =
            table.partitions.iter().copied().filter(|it| !now.partitions.contains(it)).collect();
        table.partitions.clone_from(&now.partitions);
        table.former_partitions.extend(gone);
        Ok(())
    }

    fn remove(&mut self, table: &Table) -> Result<()> {
        let loss = format!(
            "`{}` was dropped or renamed, and the log does not have the rows that are gone",
            table.path()
        );
        self.request.meet(loss, "keep those rows")?;
        self.catalog_mut().tables.retain(|it| it.id != table.id);
        Ok(())
    }

    fn meet_once(&mut self, loss: String, way_on: &str) -> Result<()> {
        if self.met.insert(loss.clone()) { self.request.meet(loss, way_on) } else { Ok(()) }
    }

    /// Words the `error` of describing `table` better, if a column in use is gone.
    async fn explain(&self, table: &Table, error: Error) -> Attempt<Error> {
        let sql = format!("SELECT attname FROM pg_attribute WHERE attrelid = {}", table.id);
        let names = self.client.ask(&sql).await?;
        let gone =
            table.columns.iter().find(|column| names.iter().all(|it| it.text(0) != column.name));
        Ok(gone.map_or(error, |column| column_is_gone(&column.name, &table.path())))
    }
}

impl RowReader {
    fn new(
        table: Arc<Table>,
        Relation { columns: logged, .. }: &Relation,
        request: &Request,
    ) -> Result<Self> {
        let (path, mut sources) = (table.path(), Vec::new());
        for column in table.row_columns() {
            let (name, source) =
                (&column.name, logged.iter().position(|it| it.name == column.name));
            match source.map(|at| logged[at].type_ids) {
                Some(ids) if ids == (column.ids.1, column.ids.2) => {}
                Some(_) => request.meet_column_change(&format!(
                    "the column `{name}` of `{path}` has changed its type"
                ))?,
                None => request.meet_missing_column(name, &path)?,
            }
            sources.push(source);
        }
        let is_identity = |name: &String| {
            logged.iter().any(|it| it.is_identity && it.name.eq_ignore_ascii_case(name))
        };
        let identity_has_keys = table
            .key
            .iter()
            .map(|it| &it.name)
            .chain(&request.settings.primary_key)
            .all(is_identity);
        Ok(Self { table, sources, identity_has_keys })
    }
}
