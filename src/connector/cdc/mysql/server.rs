//! A MySQL or MariaDB server, through one connection for queries and one for each read of the log.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::describe::describe;
use super::status::{self, LogStatus, Variables, file_name, file_start};
use super::{follow, start, view};
use crate::connector::cdc::position::{Catalog, LogPosition, Position, View};
use crate::connector::cdc::server::{Log, Request, Server, check_same_server};
use crate::connector::cdc::table::Table;
use crate::connector::jdbc::cell::Row;
use crate::connector::jdbc::client::Attempt;
use crate::error::Error;

pub(in crate::connector::cdc) struct MySql {
    request: Arc<Request>,
    connection: Option<Conn>,
}

impl MySql {
    pub(in crate::connector::cdc) fn new(request: Arc<Request>) -> Self {
        Self { request, connection: None }
    }

    async fn connected(&mut self) -> Attempt<(&mut Conn, &Request)> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => status::connect(&self.request.settings).await?,
        };
        Ok((self.connection.insert(connection), &self.request))
    }
}

#[async_trait]
impl Server for MySql {
    async fn begin(&mut self) -> Attempt<(u64, Catalog)> {
        let (connection, request) = self.connected().await?;
        start::begin(connection, request).await
    }

    async fn attach(&mut self, position: &mut Position) -> Attempt<()> {
        let (connection, request) = self.connected().await?;
        if !request.settings.startup.has_log() {
            return Ok(());
        }
        check_same_server(
            &position.catalog.server_id,
            &Variables::of(connection).await?.server_id(),
        )?;
        let (status, files) = (LogStatus::of(connection).await?, status::files(connection).await?);
        let file = file_name(&position.catalog.log_name, position.log.at);
        if status.name != position.catalog.log_name || status.end < position.log.at {
            let message =
                format!("the binlog was reset: it ends before the job's position in {file}");
            return Err(Error::data(message).with_start_over().into());
        }
        if let Some(oldest) = files.first().filter(|it| **it > file_start(position.log.at)) {
            let loss = format!("{file} was purged from the binlog before the job had read it");
            let mend = "have the server keep its binlog for longer: binlog_expire_logs_seconds";
            let way_on = format!(
                "go on from {}, without the changes between",
                file_name(&status.name, *oldest)
            );
            request.meet(loss, &way_on).map_err(|error| error.with_help(mend))?;
            position.log = LogPosition::before(*oldest);
            Arc::make_mut(&mut position.catalog).layouts.clear();
        }
        Ok(())
    }

    async fn describe(&mut self, table: &Table) -> Attempt<Option<Table>> {
        let (connection, request) = self.connected().await?;
        let now = describe(connection, &table.schema, &table.name).await?;
        Ok(now.map(|it| it.for_request(request)).transpose()?)
    }

    async fn open_view(&mut self, tables: &[Arc<Table>], seen: u64) -> Attempt<View> {
        let (connection, request) = self.connected().await?;
        Ok(View { until: view::open(connection, request, tables, seen).await?, ..View::default() })
    }

    async fn close_view(&mut self) -> Attempt<()> {
        Ok(self.connected().await?.0.query_drop("COMMIT").await?)
    }

    async fn query<'a>(
        &'a mut self,
        sql: &str,
        table: Option<&'a Table>,
    ) -> Attempt<BoxStream<'a, Attempt<Row>>> {
        view::query(self.connected().await?.0, sql, table).await
    }

    async fn log_end(&mut self) -> Attempt<u64> {
        Ok(LogStatus::of(self.connected().await?.0).await?.end)
    }

    async fn follow(&mut self, position: &Position) -> Attempt<Log> {
        // It would be idle for so long that the server closes it.
        self.connection = None;
        follow::follow(&self.request, position).await
    }

    fn disconnect(&mut self) {
        self.connection = None;
    }
}
