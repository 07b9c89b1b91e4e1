//! Asking a server which tables it has, and what their columns are.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::status::{Variables, field};
use super::tokens::{tokens, unquoted};
use crate::connector::cdc::server::Request;
use crate::connector::cdc::table::{Calendar, Column, Kind, Table, find_column};
use crate::connector::cdc::value::is_known_charset;
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::client::Attempt;
use crate::error::{Error, Result};

const TABLES: &str = "SELECT t.table_schema, t.table_name, t.table_type, t.engine, e.transactions \
                      FROM information_schema.tables t \
                      LEFT JOIN information_schema.engines e ON e.engine = t.engine \
                      WHERE t.table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') \
                      AND t.table_schema NOT IN ('mysql', 'performance_schema', 'sys') \
                      ORDER BY 1, 2";

/// No such database, and no such table.
const MISSING_CODES: [u16; 2] = [1049, 1146];

/// A table with all its columns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Description(pub(super) Table);

/// The tables that the request names.
pub(super) async fn tables(
    connection: &mut Conn,
    request: &Request,
    variables: &Variables,
) -> Attempt<Vec<Description>> {
    let mut tables = Vec::new();
    for row in connection.query::<mysql_async::Row, _>(TABLES).await? {
        let [database, name] = [0, 1].map(|at| variables.folded(&field(&row, at)));
        if !request.settings.tables.matches(&database, &name) {
            continue;
        }
        if field(&row, 2) != "BASE TABLE" {
            let message =
                format!("`{database}.{name}` is system-versioned, which is not supported");
            return Err(Error::unsupported(message).into());
        }
        if field(&row, 4) == "NO" && request.settings.startup.has_snapshot() {
            let message = format!(
                "`{database}.{name}` has the engine {}, which has no consistent snapshots",
                field(&row, 3)
            );
            let help = format!("run ALTER TABLE `{database}`.`{name}` ENGINE = InnoDB");
            return Err(Error::script(message).with_help(help).into());
        }
        tables.extend(describe(connection, &database, &name).await?);
    }
    Ok(tables)
}

/// InnoDB carries out the actions of foreign keys itself, beneath the binlog.
pub(super) async fn check_cascades(
    connection: &mut Conn,
    request: &Request,
    table: &Table,
) -> Attempt<()> {
    // A user who may only read a table does not see its foreign keys in `information_schema`.
    let sql = format!("SHOW CREATE TABLE {}", table.quoted(Flavor::MySql));
    let definition =
        connection.query_first(sql).await?.map(|row| field(&row, 1)).unwrap_or_default();
    let words = Vec::from_iter(tokens(&definition));
    let is_in_use = |word: &&str| table.row_columns().any(|it| it.name == unquoted(word));
    for key in words.split(|word| *word == "FOREIGN").skip(1) {
        let acts_on = |event: &&str| {
            key.windows(3).any(|it| it[..2] == ["ON", event] && ["CASCADE", "SET"].contains(&it[2]))
        };
        // An update changes only the key's own columns, which are in its first brackets.
        let matters = key.iter().skip(2).take_while(|word| **word != ")").any(is_in_use);
        let events = if matters { &["DELETE", "UPDATE"][..] } else { &["DELETE"] };
        let Some(event) = events.iter().copied().find(acts_on) else { continue };
        let loss = format!(
            "`{}` has a foreign key that acts ON {event}, and the binlog lacks the changes that it makes",
            table.path()
        );
        let mend = "have the application change those rows itself, and drop the action";
        request.meet(loss, "miss those changes").map_err(|it| {
            it.without_help().with_help(mend).with_help(
                "to start anyway, give the table 'windrow.on-data-loss' = 'continue' for one run",
            )
        })?;
    }
    Ok(())
}

/// `None` if there is no such table.
pub(super) async fn describe(
    connection: &mut Conn,
    database: &str,
    name: &str,
) -> Attempt<Option<Description>> {
    let mut table =
        Table { schema: database.to_owned(), name: name.to_owned(), ..Table::default() };
    let mut answers = Vec::new();
    for what in ["FULL COLUMNS", "INDEX"] {
        let sql = format!("SHOW {what} FROM {}", table.quoted(Flavor::MySql));
        match connection.query::<mysql_async::Row, _>(sql).await {
            Err(mysql_async::Error::Server(error)) if MISSING_CODES.contains(&error.code) => {
                return Ok(None);
            }
            rows => answers.push(rows?),
        }
    }
    table.columns = answers[0].iter().map(column).collect();
    // The primary key comes first.
    let mut indexes = answers[1].chunk_by(|a, b| field(a, "Key_name") == field(b, "Key_name"));
    let key_column = |part: &mysql_async::Row| {
        let is_unique = field(part, "Non_unique") == "0" && field(part, "Null").is_empty();
        let is_sorted = field(part, "Sub_part").is_empty() && field(part, "Index_type") != "HASH";
        let column = table.columns.iter().find(|it| it.name == field(part, "Column_name"));
        column.filter(|it| is_unique && is_sorted && is_comparable(it)).cloned()
    };
    table.key =
        indexes.find_map(|parts| parts.iter().map(key_column).collect()).unwrap_or_default();
    Ok(Some(Description(table)))
}

/// Whether a literal can stand for each of its values.
pub(super) fn is_comparable(column: &Column) -> bool {
    !matches!(column.kind, Kind::Float | Kind::Json | Kind::Geometry)
        && !column.type_name.starts_with("vector")
}

impl Description {
    pub(super) fn names(&self) -> Vec<String> {
        self.0.columns.iter().map(|it| it.name.clone()).collect()
    }

    /// The table with the columns that `request` reads.
    pub(super) fn for_request(&self, request: &Request) -> Result<Table> {
        let (all, path) = (&self.0.columns, self.0.path());
        let find = |declared: &String| {
            let column = &all[find_column(declared, all.iter().map(|it| it.name.as_str()), &path)?];
            match &column.kind {
                Kind::Text { charset } if !is_known_charset(charset) => {
                    Err(Error::unsupported(format!(
                        "the column `{declared}` of `{path}` has the character set {charset}, \
                         which is not supported"
                    )))
                }
                _ => Ok(column.clone()),
            }
        };
        Ok(Table {
            columns: request.columns.iter().map(find).collect::<Result<_>>()?,
            ..self.0.clone()
        })
    }
}

/// The first word of a type such as `decimal(10,2) unsigned`.
pub(super) fn base_type(type_name: &str) -> &str {
    type_name.split(['(', ' ']).next().unwrap_or_default()
}

/// Reads a row of `SHOW FULL COLUMNS`.
fn column(row: &mysql_async::Row) -> Column {
    let (type_name, collation) = (field(row, "Type"), field(row, "Collation"));
    let size: usize = tokens(&type_name).nth(2).and_then(|it| it.parse().ok()).unwrap_or(0);
    let labels = || tokens(&type_name).filter(|it| it.starts_with('\'')).map(unquoted).collect();
    let digits = size.min(6) as u8;
    let calendar =
        |calendar| Kind::Calendar { calendar, digits, is_nullable: field(row, "Null") == "YES" };
    let kind = match base_type(&type_name) {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => {
            Kind::Integer { is_unsigned: type_name.contains("unsigned") }
        }
        "enum" => Kind::Enum(labels()),
        "set" => Kind::Set(labels()),
        "bit" => Kind::Bits(size.min(64) as u8),
        "decimal" => Kind::Decimal,
        "float" | "double" => Kind::Float,
        "date" => calendar(Calendar::Date),
        "datetime" => calendar(Calendar::DateTime),
        "timestamp" => calendar(Calendar::Timestamp),
        "time" => Kind::Time { digits },
        "json" => Kind::Json,
        "uuid" | "inet4" | "inet6" => Kind::Plain,
        "binary" => Kind::Bytes { min_len: size },
        other if ["geom", "point", "linestring", "polygon"].iter().any(|it| other.contains(it)) => {
            Kind::Geometry
        }
        _ if collation.is_empty() || collation == "binary" => Kind::Bytes { min_len: 0 },
        _ => Kind::Text { charset: collation.split('_').next().unwrap_or_default().to_owned() },
    };
    let collation = matches!(kind, Kind::Text { .. }).then_some(collation);
    Column { name: field(row, "Field"), type_name, kind, collation, ..Column::default() }
}
