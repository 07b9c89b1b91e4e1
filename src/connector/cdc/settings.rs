//! The options of a `mysql-cdc` or `postgres-cdc` table, checked.

use std::num::NonZeroUsize;
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use windrow_udtf::ChangelogMode;

use super::debezium::{self, BytesAsText, Publication, Skipped};
use super::startup::Startup;
use crate::connector::jdbc::address::{Address, Flavor};
use crate::connector::loss::OnLoss;
use crate::connector::{StoredColumn, TableSpec};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::types::SqlType;
use crate::types::zone::Zone;

const DEFAULT_CHUNK_ROWS: usize = 8096;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_RETRIES: usize = 3;

/// The longest name that PostgreSQL keeps.
const MAX_SLOT_BYTES: usize = 63;

const JDBC_PREFIX: &str = "jdbc.properties.";

/// These say how Flink divides and paces its work. The rows are the same without them.
const TUNING: [&str; 21] = [
    "chunk-key.even-distribution.factor.lower-bound",
    "chunk-key.even-distribution.factor.upper-bound",
    "chunk-meta.group.size",
    "connect.pool.size",
    "connection.pool.size",
    "decoding.plugin.name",
    "heartbeat.interval",
    "heartbeat.interval.ms",
    "scan.include-partitioned-tables.enabled",
    "scan.incremental.close-idle-reader.enabled",
    "scan.incremental.snapshot.backfill.skip",
    "scan.incremental.snapshot.chunk.key-column",
    "scan.incremental.snapshot.enabled",
    "scan.incremental.snapshot.unbounded-chunk-first.enabled",
    "scan.lsn-commit.checkpoints-num-delay",
    "scan.newly-added-table.enabled",
    "scan.snapshot.fetch.size",
    "server-id",
    "split-key.even-distribution.factor.lower-bound",
    "split-key.even-distribution.factor.upper-bound",
    "treat-tinyint1-as-boolean.enabled",
];

#[derive(Debug)]
pub(super) struct CdcSettings {
    pub(super) address: Address,
    pub(super) tables: Pattern,
    pub(super) columns: Vec<StoredColumn>,
    pub(super) primary_key: Vec<String>,
    pub(super) startup: Startup,
    /// Whether an update in PostgreSQL's log needs no old row.
    pub(super) is_upsert: bool,
    /// Whether every change is given as an insert.
    pub(super) is_append_only: bool,
    pub(super) skipped: Skipped,
    pub(super) chunk_rows: usize,
    pub(super) zone: Option<Zone>,
    pub(super) has_compact_json: bool,
    pub(super) bytes_as_text: BytesAsText,
    /// It is empty for MySQL.
    pub(super) slot: String,
    pub(super) publication: Publication,
    pub(super) connect_timeout: Duration,
    /// How often a new job tries again to reach its server. A job that has begun never gives up.
    pub(super) retries: usize,
    pub(super) on_loss: OnLoss,
    /// The options that have no effect, and warnings about those that are unknown.
    tuning: Vec<String>,
    warnings: Vec<String>,
}

/// The tables that `'table-name'` and the option before it name.
#[derive(Debug)]
pub(super) struct Pattern {
    /// As the script has it.
    pub(super) text: String,
    schema_and_table: [Regex; 2],
    /// Flink joins the two, so a choice in the second may name a schema of its own.
    joined: Option<Regex>,
}

impl CdcSettings {
    pub(super) fn new(spec: TableSpec, flavor: Flavor) -> Result<Self> {
        let TableSpec { columns, primary_key, mut options, .. } = spec;
        columns.iter().try_for_each(check_type)?;
        let options = &mut options;
        let (is_mysql, address) = (flavor == Flavor::MySql, take_address(options, flavor)?);
        let startup = Startup::take(options, flavor)?;
        let modes = [("all", false), ("upsert", true)];
        let is_upsert = !is_mysql && options.take_choice("changelog-mode", &modes)? == Some(true);
        if is_upsert && primary_key.is_empty() {
            return Err(Error::script("'changelog-mode' = 'upsert' needs a primary key")
                .at(options.span("changelog-mode"))
                .with_help("declare the table's key: PRIMARY KEY (…) NOT ENFORCED"));
        }
        const ONLINE: &str = "scan.parse.online.schema.changes.enabled";
        if options.take_bool(ONLINE)? == Some(true) {
            return Err(Error::unsupported(format!("'{ONLINE}' is not supported"))
                .at(options.span(ONLINE))
                .with_help("without it, the job stops when its table is replaced, and can go on"));
        }
        let chunk_rows: Option<NonZeroUsize> =
            options.take_number("scan.incremental.snapshot.chunk.size", "a positive number")?;
        let zone = options.take("server-time-zone").map(|name| Zone::parse(&name)).transpose();
        let mut settings = Self {
            tables: Pattern::take(options, if is_mysql { "database-name" } else { "schema-name" })?,
            startup: debezium::take_startup(options, flavor, startup)?,
            is_append_only: options.take_bool("scan.read-changelog-as-append-only.enabled")?
                == Some(true),
            skipped: debezium::take_skipped(options)?,
            chunk_rows: chunk_rows.map_or(DEFAULT_CHUNK_ROWS, NonZeroUsize::get),
            zone: zone.map_err(|error| error.at(options.span("server-time-zone")))?,
            has_compact_json: options.take_bool("use.legacy.json.format")? != Some(false),
            bytes_as_text: debezium::take_bytes_as_text(options)?,
            slot: if is_mysql { String::new() } else { take_slot(options)? },
            publication: debezium::take_publication(options)?,
            connect_timeout: options
                .take_duration("connect.timeout")?
                .map_or(DEFAULT_CONNECT_TIMEOUT, |it| it.max(Duration::from_secs(1))),
            retries: options
                .take_number("connect.max-retries", "a number from 0 up")?
                .unwrap_or(DEFAULT_RETRIES),
            on_loss: OnLoss::from_options(options)?,
            tuning: TUNING
                .iter()
                .filter_map(|key| options.take(key).map(|_| (*key).to_owned()))
                .collect(),
            warnings: Vec::new(),
            address,
            columns,
            primary_key,
            is_upsert,
        };
        settings.warnings = debezium::take_rest(options, &mut settings.tuning)?;
        std::mem::take(options).finish(format_args!("the {} connector", connector_name(flavor)))?;
        Ok(settings)
    }

    pub(super) fn changelog_mode(&self) -> ChangelogMode {
        if self.is_append_only || !self.startup.has_log() {
            ChangelogMode::InsertOnly
        } else if self.is_upsert {
            ChangelogMode::Upsert
        } else {
            ChangelogMode::Complete
        }
    }

    /// Logs which options have no effect.
    pub(super) fn report_unused(&self) {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if !self.tuning.is_empty() {
            let (tables, keys) = (&self.tables.text, self.tuning.join("', '"));
            tracing::info!(
                "these options of `{tables}` only tune Flink, and have no effect: '{keys}'"
            );
        }
    }
}

impl Pattern {
    fn take(options: &mut Options, schema_key: &str) -> Result<Self> {
        let whole =
            |text: &str| RegexBuilder::new(&format!("^(?:{text})$")).case_insensitive(true).build();
        let mut take = |key| -> Result<(String, Regex)> {
            let text = options.take_required(key)?;
            let regex = whole(&text).map_err(|_| {
                Error::script(format!("'{key}' is no regular expression that Windrow can read"))
                    .at(options.span(key))
                    .with_help("it may have no look-around and no back-reference")
            })?;
            Ok((text, regex))
        };
        let ((schema, in_schema), (table, is_table)) = (take(schema_key)?, take("table-name")?);
        Ok(Self {
            text: format!("{schema}.{table}"),
            schema_and_table: [in_schema, is_table],
            joined: whole(&format!(r"(?:{schema})\.{table}")).ok(),
        })
    }

    pub(super) fn matches(&self, schema: &str, table: &str) -> bool {
        let [in_schema, is_table] = &self.schema_and_table;
        let is_joined = |joined: &Regex| joined.is_match(&format!("{schema}.{table}"));
        in_schema.is_match(schema)
            && (is_table.is_match(table) || self.joined.as_ref().is_some_and(is_joined))
    }
}

/// The value of `'connector'`.
pub(super) fn connector_name(flavor: Flavor) -> &'static str {
    match flavor {
        Flavor::MySql => "mysql-cdc",
        Flavor::Postgres => "postgres-cdc",
    }
}

fn take_address(options: &mut Options, flavor: Flavor) -> Result<Address> {
    let host = options.take_required("hostname")?;
    let port = options.take_number("port", "a port number")?;
    let mut address = match flavor {
        Flavor::MySql => Address::new(flavor, host, port.unwrap_or(3306)),
        Flavor::Postgres => Address {
            database: Some(options.take_required("database-name")?),
            ..Address::new(flavor, host, port.unwrap_or(5432))
        },
    };
    address.user = Some(options.take_required("username")?);
    address.password = Some(options.take_required("password")?);
    options.within(JDBC_PREFIX, |options| address.take_parameters(options, false))?;
    debezium::take_tls(options, &mut address)?;
    Ok(address)
}

fn take_slot(options: &mut Options) -> Result<String> {
    // Debezium's property has the last word.
    let keys = ["debezium.slot.name", "slot.name"];
    let mut given = keys.map(|key| Some((key, options.take(key)?))).into_iter().flatten();
    let (key, name) = given.next().ok_or_else(|| options.missing("slot.name"))?;
    let is_allowed = |it: u8| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'_';
    if (1..=MAX_SLOT_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(name);
    }
    let message = format!(
        "'{key}' must have up to {MAX_SLOT_BYTES} lower-case letters, digits and underscores"
    );
    Err(Error::script(message).at(options.span(key)))
}

fn check_type(StoredColumn { name, sql_type, .. }: &StoredColumn) -> Result<()> {
    let mut element = sql_type;
    while let SqlType::Array(inner) = element {
        element = inner;
    }
    if !matches!(element, SqlType::Map(..) | SqlType::Row(_)) {
        return Ok(());
    }
    Err(Error::unsupported(format!("the column `{name}` of this CDC table cannot be {sql_type}"))
        .with_help("declare it as STRING"))
}
