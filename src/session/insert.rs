//! Planning the statements that write tables.

use std::collections::HashSet;

use async_trait::async_trait;

use super::{Outcome, Session, Statement};
use crate::catalog::{Output, Purpose};
use crate::connector::{Console, Destination, SinkMemory, SinkMode};
use crate::error::Result;
use crate::job::{
    DROPPED_ROWS_TABLE, DroppedRows, Insert, Jobs, Planned, Replanner, UnplannedInsert,
};
use crate::sql;

impl Statement {
    /// Whether it is an INSERT, a STATEMENT SET or a `CREATE TABLE … AS`.
    pub fn is_insert(&self) -> bool {
        self.0.is_insert()
    }
}

/// The INSERTs of a job, in their session as it was when they were planned.
struct Statements(Session, Vec<sql::Insert>);

#[async_trait]
impl Replanner for Statements {
    async fn plan_in(&self, zone: &str) -> Result<Planned> {
        let Self(session, inserts) = self;
        let settings = session.settings.with_default_zone(zone)?;
        let session = Session { settings, ..session.copy() };
        Ok(session.plan_inserts(inserts, &session.jobs).await?.into_planned())
    }
}

impl Session {
    /// A table that was created for a query that cannot run is dropped again.
    pub(super) async fn create_from(
        &mut self,
        create: &sql::CreateTable,
        query: &sql::Query,
    ) -> Result<Outcome> {
        let (state, mode) = (self.state(), self.settings.mode());
        let (insert, is_new) = self.catalog.create_from(create, query, &state, mode).await?;
        let planned = self.plan_inserts(&[insert], &self.jobs).await;
        if planned.is_err() && is_new {
            let (name, lifetime) = (create.name.clone(), create.lifetime);
            let drop =
                sql::DropObject { kind: sql::ObjectKind::Table, name, lifetime, if_exists: true };
            self.catalog.drop_object(&drop).await?;
        }
        let mut insert = planned?;
        let has_rows = insert.has_filled_table(!self.catalog.is_dry_run()).await?;
        if has_rows && create.if_not_exists && insert.has_nothing_to_resume().await? {
            tracing::info!("`{}` exists and has rows, so it is left as it is", create.name);
            return Ok(Outcome::Done);
        }
        if has_rows {
            insert.refuse_filled_table();
        }
        Ok(Outcome::Insert(Box::new(insert)))
    }

    /// Opens the table of `insert`, which is to keep to the session's memory limit.
    pub(super) async fn open_sink(
        &self,
        insert: &sql::Insert,
        console: &Console,
    ) -> Result<Destination> {
        let mut destination = self.catalog.open_sink(insert, console).await?;
        destination.sink.keep_within(SinkMemory::new(self.context.runtime_env()));
        Ok(destination)
    }

    pub(super) async fn plan_inserts(
        &self,
        inserts: &[sql::Insert],
        jobs: &Jobs,
    ) -> Result<Insert> {
        let (state, console) = (self.state(), self.console.in_zone(self.settings.zone()));
        let mut destinations = Vec::new();
        for insert in inserts {
            let destination = self.open_sink(insert, &console).await;
            destinations.push(destination.map_err(|error| error.at(insert.table.span()))?);
        }
        // Of the sinks for one table, only the first is used.
        let mut tables = HashSet::new();
        let used = destinations.iter().filter(|it| tables.insert(&it.path));
        let own_writers = Vec::from_iter(used.filter_map(|it| it.sink.own_writer()));
        let mut queries = Vec::new();
        for (insert, destination) in inserts.iter().zip(&destinations) {
            let following = self.settings.following(!insert.overwrites && !insert.creates_table);
            let (written, own_writers) = (destination.sink.place(), &own_writers[..]);
            let output = match destination.sink.mode() {
                SinkMode::Append
                | SinkMode::Merge
                | SinkMode::MergeUpdates { takes_deletes: false, .. } => Output::Inserts,
                _ => Output::Changes,
            };
            queries.push((&insert.query, Purpose { following, output, written, own_writers }));
        }
        let catalog = self.catalog_of_job()?;
        let plans = catalog.plan_for(&queries, &state, self.settings.mode()).await?;
        let mut inserts_to_plan = Vec::new();
        for ((insert, destination), logical) in inserts.iter().zip(destinations).zip(plans) {
            let remote = self.remote(&insert.query, &catalog, &state)?;
            let plan = self.with_settings(logical, state.clone(), remote);
            let plan = plan.map_err(|error| error.at(insert.table.span()))?;
            inserts_to_plan.push(UnplannedInsert { insert, plan, destination });
        }
        let dropped = self.dropped_rows(&inserts[0].query, &console).await?;
        let checkpointing = self.settings.checkpointing(self.catalog.default_location());
        let mut insert = Insert::plan(inserts_to_plan, dropped, &checkpointing, jobs).await?;
        if !self.settings.has_zone() {
            insert
                .follow_zone_of_checkpoint(|| Box::new(Statements(self.copy(), inserts.to_vec())));
        }
        Ok(insert)
    }

    /// The table that keeps the late and rejected rows of the job of `query`, if one is set.
    async fn dropped_rows(
        &self,
        query: &sql::Query,
        console: &Console,
    ) -> Result<Option<DroppedRows>> {
        let Some(name) = self.setting(DROPPED_ROWS_TABLE) else { return Ok(None) };
        let open = async {
            let insert = sql::Insert::plain(sql::parse_table_name(name)?, query.clone());
            let destination = self.open_sink(&insert, console).await?;
            Ok(Some(DroppedRows { insert, destination }))
        };
        open.await.map_err(|error| DroppedRows::unusable(error, name))
    }
}
