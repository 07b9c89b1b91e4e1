//! The options of a `jdbc` table, checked.

use std::num::NonZeroUsize;
use std::time::Duration;

use arrow::datatypes::SchemaRef;

use super::address::{Address, Flavor};
use crate::connector::lookup::Caching;
use crate::connector::refusal::RefusedRows;
use crate::connector::{StoredColumn, TableSpec, metadata};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::types::SqlType;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_FLUSH_INTERVAL: Duration = Duration::from_secs(1);
const DEFAULT_FLUSH_ROWS: usize = 100;
const DEFAULT_RETRIES: usize = 3;

/// The most rows that a sink holds, whatever its options say.
const MAX_FLUSH_ROWS: usize = 100_000;

#[derive(Debug)]
pub(super) struct JdbcSettings {
    pub(super) address: Address,
    /// As `'table-name'` has it.
    pub(super) table: String,
    pub(super) columns: Vec<StoredColumn>,
    pub(super) schema: SchemaRef,
    /// Positions in `columns`.
    pub(super) key: Vec<usize>,
    pub(super) connect_timeout: Duration,
    pub(super) range: Option<Range>,
    pub(super) caching: Caching,
    pub(super) lookup_retries: usize,
    pub(super) flush_rows: usize,
    pub(super) flush_interval: Option<Duration>,
    pub(super) sink_retries: usize,
    /// Whether rows that could not be taken back wait for the job's end or for a checkpoint.
    pub(super) is_exactly_once: bool,
}

/// What `'scan.partition.…'` leave of a table.
#[derive(Debug)]
pub(super) struct Range {
    pub(super) column: String,
    pub(super) bounds: [i64; 2],
}

impl JdbcSettings {
    pub(super) fn new(spec: TableSpec) -> Result<Self> {
        metadata::readable::<()>(&spec, "jdbc", &[])?;
        let schema = spec.schema();
        let TableSpec { columns, primary_key, mut options, .. } = spec;
        let address = take_address(&mut options)?;
        columns.iter().try_for_each(|column| check_type(column, address.flavor))?;
        let position = |name: &String| columns.iter().position(|column| column.name == *name);

        // These choose a Java class, or how Flink divides and fetches its work.
        options.take("driver");
        options.take_bool("scan.auto-commit")?;
        options.take_number::<i32>("scan.fetch-size", "a whole number")?;
        options.take_choice("filter.handling.policy", &[("always", ()), ("never", ())])?;
        options.take_number::<NonZeroUsize>("sink.parallelism", "a positive number")?;

        // A sink has taken this option already. A table that is read may have it too.
        RefusedRows::from_options(&mut options)?;

        let guarantees = [("exactly-once", true), ("at-least-once", false)];
        let guarantee = options.take_choice("sink.delivery-guarantee", &guarantees)?;
        let mut count = |key, default| -> Result<usize> {
            Ok(options.take_number(key, "a number from 0 up")?.unwrap_or(default))
        };
        let settings = Self {
            lookup_retries: count("lookup.max-retries", DEFAULT_RETRIES)?,
            sink_retries: count("sink.max-retries", DEFAULT_RETRIES)?,
            flush_rows: match count("sink.buffer-flush.max-rows", DEFAULT_FLUSH_ROWS)? {
                0 => MAX_FLUSH_ROWS,
                rows => rows.min(MAX_FLUSH_ROWS),
            },
            flush_interval: options
                .take_duration("sink.buffer-flush.interval")?
                .or(Some(DEFAULT_FLUSH_INTERVAL))
                .filter(|interval| !interval.is_zero()),
            connect_timeout: options
                .take_duration("connection.max-retry-timeout")?
                .map_or(DEFAULT_CONNECT_TIMEOUT, |it| it.max(Duration::from_secs(1))),
            table: options.take_required("table-name")?,
            range: take_range(&mut options)?,
            caching: Caching::take(&mut options)?,
            key: primary_key.iter().filter_map(position).collect(),
            is_exactly_once: guarantee.unwrap_or(true),
            address,
            columns,
            schema,
        };
        options.finish("the jdbc connector")?;
        Ok(settings)
    }

    /// The names of the columns of the primary key.
    pub(super) fn key_names(&self) -> Vec<&str> {
        self.key.iter().map(|at| self.columns[*at].name.as_str()).collect()
    }
}

fn take_address(options: &mut Options) -> Result<Address> {
    let url = options.take_required("url")?;
    let address = Address::parse(&url).map_err(|error| error.at(options.span("url")))?;
    let Some(user) = options.take("username").or_else(|| address.user.clone()) else {
        return Err(options.missing("username"));
    };
    let password = options.take("password").or_else(|| address.password.clone());
    Ok(Address { user: Some(user), password, ..address })
}

fn take_range(options: &mut Options) -> Result<Option<Range>> {
    const KEYS: [&str; 4] = [
        "scan.partition.column",
        "scan.partition.num",
        "scan.partition.lower-bound",
        "scan.partition.upper-bound",
    ];
    if KEYS.iter().any(|key| options.get(key).is_some())
        && let Some(absent) = KEYS.iter().find(|key| options.get(key).is_none())
    {
        return Err(Error::script(format!("the option '{absent}' is missing"))
            .with_help("give all four 'scan.partition.…' options, or none"));
    }
    options.take_number::<NonZeroUsize>(KEYS[1], "a positive number")?;
    let column = options.take(KEYS[0]);
    let lower = options.take_number(KEYS[2], "a whole number")?;
    let upper = options.take_number(KEYS[3], "a whole number")?;
    if lower > upper {
        let message = format!("'{}' is above '{}'", KEYS[2], KEYS[3]);
        return Err(Error::script(message).at(options.span(KEYS[2])));
    }
    Ok(column.zip(lower.zip(upper)).map(|(column, bounds)| Range { column, bounds: bounds.into() }))
}

fn check_type(StoredColumn { name, sql_type, .. }: &StoredColumn, flavor: Flavor) -> Result<()> {
    let help = match sql_type {
        SqlType::Array(_) | SqlType::Map(..) | SqlType::Row(_) => {
            "declare it as STRING, and write JSON_STRING(…)"
        }
        SqlType::TimestampLtz(_) if flavor == Flavor::MySql => {
            "MySQL stores no zone: declare it as TIMESTAMP, and CAST in the query"
        }
        _ => return Ok(()),
    };
    let message = format!("the column `{name}` of this 'jdbc' table cannot be {sql_type}");
    Err(Error::unsupported(message).with_help(help))
}
