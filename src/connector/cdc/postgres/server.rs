//! A PostgreSQL server, through one connection for queries and one for its slot.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

use super::client::Client;
use super::describe::{self, describe};
use super::login::Connection;
use super::replication::{Confirmations, Replication};
use super::{follow, publication, slot};
use crate::connector::cdc::position::{Catalog, LogPosition, Position, View};
use crate::connector::cdc::server::{Log, Request, Server, check_same_server, no_table};
use crate::connector::cdc::startup::Startup;
use crate::connector::cdc::table::Table;
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::cell::Row;
use crate::connector::jdbc::client::Attempt;
use crate::connector::jdbc::dialect::list;
use crate::error::Error;

const IDENTITY: &str = "\
    SELECT format('the database %s of the system %s', current_database(), system_identifier), \
      current_setting('wal_level') FROM pg_control_system()";

const LOG_END: &str = "SELECT CASE WHEN pg_is_in_recovery() \
                       THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";

pub(in crate::connector::cdc) struct Postgres {
    request: Arc<Request>,
    confirmations: Confirmations,
    /// A query with no checkpoints has a temporary slot, with a name of its own.
    slot: String,
    client: Option<Client>,
    /// Holds the slot until its stream begins.
    holder: Option<Connection>,
}

impl Postgres {
    pub(in crate::connector::cdc) fn new(
        request: Arc<Request>,
        confirmations: Confirmations,
    ) -> Self {
        let slot = match request.is_saved {
            true => request.settings.slot.clone(),
            false => format!("windrow_{}", uuid::Uuid::new_v4().simple()),
        };
        Self { request, confirmations, slot, client: None, holder: None }
    }

    async fn take_client(&mut self) -> Attempt<Client> {
        match self.client.take() {
            Some(client) => Ok(client),
            None => Client::connect(&self.request.settings).await,
        }
    }

    async fn connected(&mut self) -> Attempt<(&mut Client, &Request)> {
        let client = self.take_client().await?;
        Ok((self.client.insert(client), &self.request))
    }

    /// Finds or makes the slot and the publication. Gives where to start, and the publication's
    /// name.
    async fn set_up(&mut self, client: &Client, tables: &[&Table]) -> Attempt<(u64, String)> {
        let (request, settings) = (&self.request, &self.request.settings);
        let mut holder = match request.is_saved {
            true => slot::claim(client, settings).await?,
            false => Connection::open(settings).await?,
        };
        let is_committed = matches!(settings.startup, Startup::Committed { .. });
        let existing = match request.is_saved || is_committed {
            true => slot::status(client, &settings.slot).await?,
            false => None,
        };
        let committed =
            existing.as_ref().filter(|it| is_committed && !it.is_lost).map(|it| it.confirmed);
        if committed.is_none() && settings.startup == (Startup::Committed { may_create: false }) {
            return Err(Error::script(format!(
                "there is no usable slot `{}` to go on from",
                settings.slot
            ))
            .with_help("choose another 'scan.startup.mode'")
            .into());
        }
        let publication = publication::ensure(client, request, tables, committed.is_none()).await?;
        match existing {
            _ if !request.is_saved => {
                slot::create(
                    &mut holder,
                    &self.slot,
                    true,
                    committed.map(|_| settings.slot.as_str()),
                )
                .await?;
            }
            // The server cannot decode a transaction that is older than the publication.
            Some(slot) if !slot.is_lost && committed.is_none() => {
                slot::await_transactions(client).await?
            }
            Some(slot) if !slot.is_lost => {}
            lost => self.replace_slot(&mut holder, lost.is_some()).await?,
        }
        let at = match committed {
            Some(at) => at,
            None => {
                let end = client.ask_one(LOG_END).await?.lsn(0)?;
                slot::await_transactions(client).await?;
                end
            }
        };
        self.holder = Some(holder);
        Ok((at, publication))
    }

    async fn replace_slot(&self, holder: &mut Connection, exists: bool) -> Attempt<()> {
        if exists {
            holder.command(&format!("SELECT pg_drop_replication_slot('{}')", self.slot)).await?;
        }
        slot::create(holder, &self.slot, false, None).await?;
        tracing::info!(
            "made the slot `{}`, for which the server keeps its log until it is dropped",
            self.slot
        );
        Ok(())
    }

    async fn check_slot(&mut self, client: &Client, position: &mut Position) -> Attempt<()> {
        let (request, name) = (Arc::clone(&self.request), &self.slot);
        if !request.is_saved
            && (self.holder.is_none() || slot::status(client, name).await?.is_none())
        {
            return Err(Error::io(
                "the connection was lost, and with it the query's temporary slot",
            )
            .with_help("a job that writes a table and takes checkpoints goes on through this")
            .into());
        }
        let mut holder = match self.holder.take() {
            Some(holder) => holder,
            None => slot::claim(client, &request.settings).await?,
        };
        let status = slot::status(client, name).await?;
        let loss = match &status {
            None => Some(format!("the slot `{name}` was dropped")),
            Some(it) if it.is_lost => Some(format!(
                "the server has removed log that the slot `{name}` needs, since it was above \
                 max_slot_wal_keep_size"
            )),
            Some(it) if it.confirmed > position.log.at && request.is_saved => Some(format!(
                "the slot `{name}` is past the job's position: another job has used it, or it was \
                 made anew"
            )),
            Some(_) => None,
        };
        if let Some(loss) = loss {
            request.meet(loss, "go on without the changes between")?;
            if status.as_ref().is_none_or(|it| it.is_lost) {
                self.replace_slot(&mut holder, status.is_some()).await?;
            }
            let confirmed = slot::status(client, name).await?.map_or(0, |it| it.confirmed);
            position.log = position.log.max(LogPosition::before(confirmed));
        }
        self.holder = Some(holder);
        Ok(())
    }
}

/// The tables that the request names, with their columns.
async fn tables(client: &Client, request: &Request) -> Attempt<Vec<Arc<Table>>> {
    let mut tables = Vec::new();
    for listed in describe::list(client, request).await? {
        let Some(table) = describe(client, request, &listed.table).await? else { continue };
        if request.settings.startup.has_log() {
            listed.check_identity(client, request, &table).await?;
        }
        tables.push(Arc::new(table));
    }
    if tables.is_empty() { Err(no_table().into()) } else { Ok(tables) }
}

#[async_trait]
impl Server for Postgres {
    async fn begin(&mut self) -> Attempt<(u64, Catalog)> {
        let (client, request) = (self.take_client().await?, Arc::clone(&self.request));
        let mut catalog =
            Catalog { tables: tables(&client, &request).await?, ..Catalog::default() };
        let mut at = 0;
        if request.settings.startup.has_log() {
            let identity = client.ask_one(IDENTITY).await?;
            if identity.text(1) != "logical" {
                return Err(Error::script(format!(
                    "the server's wal_level is {}, so its log lacks rows",
                    identity.text(1)
                ))
                .with_help("run ALTER SYSTEM SET wal_level = logical, and restart it")
                .into());
            }
            let found: Vec<_> = catalog.tables.iter().map(Arc::as_ref).collect();
            (at, catalog.log_name) = self.set_up(&client, &found).await?;
            catalog.server_id = identity.text(0).to_owned();
            // That may have taken a while.
            catalog.tables = tables(&client, &request).await?;
        }
        self.client = Some(client);
        Ok((at, catalog))
    }

    async fn attach(&mut self, position: &mut Position) -> Attempt<()> {
        let client = self.take_client().await?;
        if self.request.settings.startup.has_log() {
            check_same_server(
                &position.catalog.server_id,
                client.ask_one(IDENTITY).await?.text(0),
            )?;
            if client.ask_one(LOG_END).await?.lsn(0)? < position.log.at {
                let message = "the server's log ends before the job's position, as after a restore";
                return Err(Error::data(message).with_start_over().into());
            }
            self.check_slot(&client, position).await?;
        }
        self.client = Some(client);
        Ok(())
    }

    async fn describe(&mut self, table: &Table) -> Attempt<Option<Table>> {
        let (client, request) = self.connected().await?;
        describe(client, request, table).await
    }

    /// To a view, a table that is rewritten after its start looks empty. So it first takes the lock
    /// that a SELECT takes anyway, which holds up nothing but an ALTER, a TRUNCATE or a DROP.
    async fn open_view(&mut self, tables: &[Arc<Table>], _seen: u64) -> Attempt<View> {
        let (client, names) =
            (self.connected().await?.0, list(tables, ", ", |it| it.quoted(Flavor::Postgres)));
        client
            .ask(&format!(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK {names} IN ACCESS SHARE MODE"
            ))
            .await?;
        client.view().await
    }

    async fn close_view(&mut self) -> Attempt<()> {
        self.connected().await?.0.ask("COMMIT").await.map(drop)
    }

    async fn query<'a>(
        &'a mut self,
        sql: &str,
        _: Option<&'a Table>,
    ) -> Attempt<BoxStream<'a, Attempt<Row>>> {
        self.connected().await?.0.rows(sql).await
    }

    async fn log_end(&mut self) -> Attempt<u64> {
        Ok(self.connected().await?.0.ask_one(LOG_END).await?.lsn(0)?)
    }

    async fn follow(&mut self, position: &Position) -> Attempt<Log> {
        let client = self.take_client().await?;
        let holder = self.holder.take().ok_or_else(|| Error::internal("the slot is not held"))?;
        let confirmations = self.request.is_saved.then(|| self.confirmations.clone());
        let names = (self.slot.as_str(), position.catalog.log_name.as_str());
        let replication = Replication::start(holder, names, position.log.at, confirmations).await?;
        Ok(follow::follow(Arc::clone(&self.request), replication, client, position))
    }

    fn disconnect(&mut self) {
        self.client = None;
        // A temporary slot would end with its connection.
        self.holder.take_if(|_| self.request.is_saved);
    }
}
