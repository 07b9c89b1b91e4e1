//! A connection for queries. Values come as their types print them, which is how the log has them.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use crate::connector::cdc::position::View;
use crate::connector::cdc::settings::CdcSettings;
use crate::connector::jdbc::cell::Row;
use crate::connector::jdbc::client::{Attempt, issuers, postgres, within};
use crate::error::{Error, Result};

/// What decides how values are printed. With no row security, a policy is an error and no filter.
/// A table with no key must be scanned in the same order each time.
pub(super) const SESSION: &str = "\
    SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = 'UTC'; \
    SET extra_float_digits = 3; SET bytea_output = hex; SET search_path = pg_catalog; \
    SET row_security = off; SET synchronize_seqscans = off; SET statement_timeout = 0; \
    SET max_parallel_workers_per_gather = 0; SET idle_in_transaction_session_timeout = 0";

/// A place in the log that no transaction which can be seen has its commit at or after.
const VIEW: &str = "SELECT txid_current_snapshot(), CASE WHEN pg_is_in_recovery() \
                    THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END, \
                    current_setting('wal_block_size')";

/// The most that the header of a page of the log takes.
const PAGE_HEADER_BYTES: u64 = 40;

pub(super) struct Client(postgres::Postgres);

/// One row of an answer about the server itself.
pub(super) struct Fields(SimpleQueryRow);

impl Client {
    pub(super) async fn connect(settings: &CdcSettings) -> Attempt<Self> {
        let connect = async {
            let opened =
                postgres::open(&settings.address, issuers(&settings.address).await?).await?;
            opened.client.batch_execute(SESSION).await?;
            Ok(Self(opened))
        };
        within(settings.connect_timeout, connect).await
    }

    pub(super) async fn rows(&self, sql: &str) -> Attempt<BoxStream<'static, Attempt<Row>>> {
        let values = |Fields(row)| (0..row.len()).map(|at| row.get(at).map(Vec::from)).collect();
        Ok(self.stream(sql).await?.map_ok(values).boxed())
    }

    pub(super) async fn ask(&self, sql: &str) -> Attempt<Vec<Fields>> {
        self.stream(sql).await?.try_collect().await
    }

    /// For a query that always gives a row.
    pub(super) async fn ask_one(&self, sql: &str) -> Attempt<Fields> {
        Ok(self.ask(sql).await?.pop().ok_or_else(|| Error::io("the server has given no answer"))?)
    }

    async fn stream(&self, sql: &str) -> Attempt<BoxStream<'static, Attempt<Fields>>> {
        let row = |message| async {
            Ok(if let SimpleQueryMessage::Row(row) = message { Some(Fields(row)) } else { None })
        };
        Ok(self.0.client.simple_query_raw(sql).await?.err_into().try_filter_map(row).boxed())
    }

    /// What this connection's transaction sees, or else what it sees now.
    pub(super) async fn view(&self) -> Attempt<View> {
        let fields = self.ask_one(VIEW).await?;
        // An id is the low half of each number in `oldest:next:running,running`.
        let mut ids = fields
            .text(0)
            .split([':', ','])
            .skip(1)
            .filter_map(|it| Some(it.parse::<u64>().ok()? as u32));
        // On a page that is still empty, the place after its header is one that no reader gets to.
        let (end, page_bytes) = (fields.lsn(1)?, fields.number::<u64>(2).max(1));
        let until =
            if end % page_bytes <= PAGE_HEADER_BYTES { end - end % page_bytes } else { end };
        Ok(View { until, next_id: ids.next(), running: ids.collect() })
    }
}

impl Fields {
    /// It is empty for NULL.
    pub(super) fn text(&self, at: usize) -> &str {
        self.0.try_get(at).ok().flatten().unwrap_or_default()
    }

    pub(super) fn is_true(&self, at: usize) -> bool {
        self.text(at) == "t"
    }

    /// It is zero for NULL.
    pub(super) fn number<T: std::str::FromStr + Default>(&self, at: usize) -> T {
        self.text(at).parse().unwrap_or_default()
    }

    pub(super) fn lsn(&self, at: usize) -> Result<u64> {
        let lsn = pgwire_replication::Lsn::parse(self.text(at));
        lsn.map(|it| it.as_u64()).map_err(|_| Error::io("the server has given no place in its log"))
    }
}
