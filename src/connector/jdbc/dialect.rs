//! The SQL that is sent to a database. Every name in it is quoted, and every value a parameter.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};

use super::address::Flavor;
use super::cell::{Cell, Row, to_batch};
use super::server_table::{ServerColumn, ServerTable};
use super::settings::JdbcSettings;
use super::zone::Shift;
use crate::format::convert::Misfit;
use crate::types::SqlType;

/// The most rows or keys in a statement. Longer ones are slower to plan than they save.
const STATEMENT_ROWS: usize = 500;

/// Both protocols count parameters in 16 bits, and PostgreSQL's driver with a sign.
const MAX_PARAMETERS: usize = i16::MAX as usize;

/// A statement takes no more rows once it has this much: old MySQL servers accept only 4 MB.
const STATEMENT_BYTES: usize = 1 << 20;

/// The largest integer of MySQL, which has no function that raises an error. An upsert adds one to
/// this number when it meets a row with another key, and the server's complaint quotes the number.
pub(super) const OTHER_KEY_MARK: &str = "18446744073709551615";

#[derive(Debug, Clone, Default)]
pub(super) struct Statement {
    pub(super) sql: String,
    pub(super) values: Vec<Cell>,
}

/// One table in one database.
#[derive(Debug)]
pub(super) struct Dialect {
    pub(super) settings: Arc<JdbcSettings>,
    pub(super) table: ServerTable,
    shift: Option<Shift>,
}

/// One side of a comparison with a column of the key, and what wraps the value on the other side.
struct Comparison {
    /// The position of the value within the key.
    part: usize,
    column: String,
    around_value: [String; 2],
}

pub(in crate::connector) fn quoted(flavor: Flavor, name: &str) -> String {
    let quote = if flavor == Flavor::MySql { "`" } else { "\"" };
    format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
}

/// The schema, if any, and the table of `'table-name'`.
pub(super) fn name_parts(table: &str) -> Vec<&str> {
    table.splitn(2, '.').map(unquoted).collect()
}

pub(super) fn quoted_table(flavor: Flavor, table: &str) -> String {
    list(name_parts(table), ".", |part| quoted(flavor, part))
}

/// Flink quotes no name for PostgreSQL, so its users put quotes into the names themselves.
fn unquoted(name: &str) -> &str {
    ['"', '`'].iter().find_map(|it| name.strip_prefix(*it)?.strip_suffix(*it)).unwrap_or(name)
}

pub(in crate::connector) fn list<T>(
    items: impl IntoIterator<Item = T>,
    by: &str,
    each: impl FnMut(T) -> String,
) -> String {
    items.into_iter().map(each).collect::<Vec<_>>().join(by)
}

impl Dialect {
    pub(super) fn new(
        settings: Arc<JdbcSettings>,
        table: ServerTable,
        shift: Option<Shift>,
    ) -> Self {
        Self { settings, table, shift }
    }

    pub(super) fn flavor(&self) -> Flavor {
        self.settings.address.flavor
    }

    /// The quoted name of the table.
    pub(super) fn table_name(&self) -> String {
        self.name_in_schema(&self.table.path[self.table.path.len() - 1])
    }

    /// The quoted name of a table in the same schema as this one.
    pub(super) fn name_in_schema(&self, table: &str) -> String {
        let schema = &self.table.path[self.table.path.len() - 2];
        list([schema, table], ".", |part| quoted(self.flavor(), part))
    }

    /// Adds a parameter that takes the type of the column that it meets, and gives its marker.
    pub(super) fn parameter(&self, statement: &mut Statement, cell: Cell) -> String {
        statement.values.push(cell);
        match self.flavor() {
            Flavor::MySql => "?".to_owned(),
            Flavor::Postgres => format!("${}", statement.values.len()),
        }
    }

    /// Whether a scan can start after any key. The declared key must be the table's primary key, so
    /// that no two rows tie, and the text of a value must compare as the value sorts.
    pub(super) fn can_scan_from_key(&self) -> bool {
        const ORDERED: [&str; 7] = ["int", "decimal", "char", "text", "binary", "date", "time"];
        let is_usable = |column: &ServerColumn| {
            column.is_in_primary_key
                && (self.flavor() == Flavor::Postgres
                    || ORDERED.iter().any(|end| column.type_name.ends_with(end)))
        };
        let key = &self.settings.key;
        !key.is_empty()
            && key.len() == self.table.columns.iter().filter(|it| it.is_in_primary_key).count()
            && key.iter().all(|at| self.server_column(*at).is_some_and(is_usable))
    }

    /// The table in the order of its primary key. If it [can](Self::can_scan_from_key), each row
    /// ends with its key as the server has it, and the scan starts `after` such a key.
    pub(super) fn scan(&self, columns: &[usize], after: Option<&Row>) -> Statement {
        let key = self.settings.key.as_slice();
        let raw_key = key.iter().filter(|_| self.can_scan_from_key()).map(|at| self.as_text(*at));
        let mut statement = self.select(columns.iter().map(|at| self.shown(*at)).chain(raw_key));
        let mut conditions = Vec::new();
        if let Some(range) = &self.settings.range {
            let bind = |bound| self.bind(&mut statement, Cell::Integer(bound), &SqlType::BigInt);
            let [lower, upper] = range.bounds.map(bind);
            conditions.push(format!("{} BETWEEN {lower} AND {upper}", self.name(&range.column)));
        }
        if let Some(after) = after {
            let values = list(key.iter().zip(after), ", ", |(at, value)| {
                self.bind_raw(&mut statement, *at, value.clone().unwrap_or_default())
            });
            conditions.push(format!("({}) > ({values})", list(key, ", ", |at| self.column(*at))));
        }
        if !conditions.is_empty() {
            statement.sql += &format!(" WHERE {}", conditions.join(" AND "));
        }
        self.ordered(statement)
    }

    /// The rows that a scan would give with one of `values` in the columns `key`.
    pub(super) fn find(&self, columns: &[usize], key: &[usize], values: &[Vec<Cell>]) -> Statement {
        let asked = |(cell, at): (&Cell, &usize)| match self.is_read_shifted(*at) {
            true => self.sent(cell, *at),
            false => cell.clone(),
        };
        let values = values.iter().map(|it| it.iter().zip(key).map(asked).collect());
        self.select_equal(columns, key, &values.collect::<Vec<_>>())
    }

    /// The primary key of the stored row whose key the server takes to be equal to that of `row`.
    pub(super) fn equal_key(&self, row: &[Cell]) -> Statement {
        let key = &self.settings.key;
        self.select_equal(key, key, &[key.iter().map(|at| self.sent(&row[*at], *at)).collect()])
    }

    fn select_equal(&self, columns: &[usize], key: &[usize], values: &[Vec<Cell>]) -> Statement {
        let equal = |(part, at): (usize, &usize)| Comparison {
            part,
            column: self.column(*at),
            around_value: Default::default(),
        };
        let comparisons: Vec<_> = key.iter().enumerate().map(equal).collect();
        let select = self.select(columns.iter().map(|at| self.shown(*at)));
        self.ordered(self.having_keys(select, key, &comparisons, values))
    }

    /// The `rows` that [`Self::scan`] or [`Self::find`] gave for `columns`, as `schema`.
    pub(super) fn decode(
        &self,
        mut rows: Vec<Row>,
        columns: &[usize],
        schema: &SchemaRef,
    ) -> Result<RecordBatch, Misfit> {
        for (position, at) in columns.iter().enumerate() {
            let Some(shift) = self.shift.filter(|_| self.is_read_shifted(*at)) else { continue };
            for value in rows.iter_mut().filter_map(|row| row[position].as_mut()) {
                if let Some(time) = shift.to_session(&String::from_utf8_lossy(value)) {
                    *value = time.into_bytes();
                }
            }
        }
        to_batch(&rows, schema)
    }

    /// Deletes the rows that [`Self::upsert`] stores for these primary keys, and no others.
    pub(super) fn delete(&self, keys: &[&Vec<Cell>]) -> Statement {
        let key = &self.settings.key;
        let mut comparisons = Vec::new();
        for (part, at) in key.iter().enumerate() {
            let (column, stored) = (self.column(*at), self.server_column(*at));
            let around_value = match stored.and_then(|it| it.rounding.as_ref()) {
                Some(rounding) => ["CAST(".to_owned(), format!(" AS {rounding})")],
                None => Default::default(),
            };
            comparisons.push(Comparison { part, column: column.clone(), around_value });
            let is_string = *self.settings.schema.field(*at).data_type() == DataType::Utf8;
            // The first comparison can use the index, and this one sees case, accents and spaces.
            if let Some(stored) = stored.filter(|it| is_string && it.is_collated())
                && self.flavor() == Flavor::MySql
            {
                let trim = if stored.type_name == "char" { "RTRIM" } else { "" };
                comparisons.push(Comparison {
                    part,
                    column: format!("CAST(CONVERT({column} USING utf8mb4) AS BINARY)"),
                    around_value: [format!("CAST({trim}("), ") AS BINARY)".to_owned()],
                });
            }
        }
        let sent = |it: &&Vec<Cell>| it.iter().zip(key).map(|(c, at)| self.sent(c, *at)).collect();
        let sql = format!("DELETE FROM {}", self.table_name());
        let start = Statement { sql, values: Vec::new() };
        self.having_keys(start, key, &comparisons, &keys.iter().map(sent).collect::<Vec<_>>())
    }

    /// Adds rows, each of which replaces the one with its primary key.
    pub(super) fn upsert(&self, rows: &[&Vec<Cell>]) -> Statement {
        let (columns, mut statement) = (&self.settings.columns, Statement::default());
        let names = list(0..columns.len(), ", ", |at| self.column(at));
        let tuples = list(rows, "), (", |row| {
            list(row.iter().enumerate(), ", ", |(at, cell)| {
                self.bind(&mut statement, self.sent(cell, at), &columns[at].sql_type)
            })
        });
        let (table, ending) = (self.table_name(), self.on_conflict());
        Statement {
            sql: format!("INSERT INTO {table} ({names}) VALUES ({tuples}){ending}"),
            ..statement
        }
    }

    fn on_conflict(&self) -> String {
        let JdbcSettings { key, columns, .. } = self.settings.as_ref();
        let Some(first) = key.first().map(|at| self.column(*at)) else { return String::new() };
        let others = (0..columns.len()).filter(|at| !key.contains(at)).map(|at| self.column(at));
        match self.flavor() {
            // MySQL updates whichever row clashes with the new one: in any unique index, by a
            // prefix, or by a collation that ignores case. That row must have the same key.
            Flavor::MySql => {
                let is_same = list(key, " AND ", |at| {
                    let name = self.column(*at);
                    match self.server_column(*at).is_some_and(ServerColumn::is_collated) {
                        true => {
                            format!("CAST({name} AS BINARY) <=> CAST(VALUES({name}) AS BINARY)")
                        }
                        false => format!("{name} <=> VALUES({name})"),
                    }
                });
                let guard = format!("IF({OTHER_KEY_MARK} + (NOT ({is_same})), {first}, {first})");
                let assignments = list(others, "", |name| format!(", {name} = VALUES({name})"));
                format!(" ON DUPLICATE KEY UPDATE {first} = {guard}{assignments}")
            }
            Flavor::Postgres => {
                let assignments = list(others, ", ", |name| format!("{name} = EXCLUDED.{name}"));
                let action = match assignments.is_empty() {
                    true => "NOTHING".to_owned(),
                    false => format!("UPDATE SET {assignments}"),
                };
                format!(" ON CONFLICT ({}) DO {action}", list(key, ", ", |at| self.column(*at)))
            }
        }
    }

    fn select(&self, values: impl Iterator<Item = String>) -> Statement {
        let values = list(values, ", ", |value| value);
        let values = if values.is_empty() { "NULL" } else { &values };
        let sql = format!("SELECT {values} FROM {} AS t", self.table_name());
        Statement { sql, values: Vec::new() }
    }

    /// A column in the form that [`Row`] has, for its declared type.
    fn shown(&self, at: usize) -> String {
        let name = self.column(at);
        match (self.flavor(), &self.settings.columns[at].sql_type) {
            (Flavor::MySql, SqlType::Boolean) => {
                format!("CASE WHEN {name} THEN 'true' WHEN NOT {name} THEN 'false' END")
            }
            (Flavor::MySql, _) => name,
            (_, SqlType::Binary(_) | SqlType::Varbinary(_)) => format!("CAST({name} AS bytea)"),
            (_, SqlType::Timestamp(_)) => format!("CAST(CAST({name} AS timestamp) AS text)"),
            (_, SqlType::TimestampLtz(_)) => {
                format!("CAST(CAST({name} AS timestamptz) AT TIME ZONE 'UTC' AS text) || 'Z'")
            }
            _ => self.as_text(at),
        }
    }

    /// A column in the form that [`Row`] has, for the type that the server gives it.
    fn as_text(&self, at: usize) -> String {
        match self.flavor() {
            Flavor::MySql => self.column(at),
            Flavor::Postgres => format!("CAST({} AS text)", self.column(at)),
        }
    }

    fn ordered(&self, mut statement: Statement) -> Statement {
        if !self.settings.key.is_empty() {
            // A bare name would stand for the column of the result, which is text.
            let key = list(&self.settings.key, ", ", |at| format!("t.{}", self.column(*at)));
            statement.sql += &format!(" ORDER BY {key}");
        }
        statement
    }

    /// Adds the WHERE for the rows that pass all `comparisons` with one of `values`.
    fn having_keys(
        &self,
        mut statement: Statement,
        key: &[usize],
        comparisons: &[Comparison],
        values: &[Vec<Cell>],
    ) -> Statement {
        let mut bind = |row: &Vec<Cell>, comparison: &Comparison| {
            let Comparison { part, around_value: [before, after], .. } = comparison;
            let of = &self.settings.columns[key[*part]].sql_type;
            format!("{before}{}{after}", self.bind(&mut statement, row[*part].clone(), of))
        };
        // Not every server uses an index for an IN of several columns.
        let condition = match key {
            [_] => list(comparisons, " AND ", |it| {
                format!("{} IN ({})", it.column, list(values, ", ", |row| bind(row, it)))
            }),
            _ => list(values, " OR ", |row| {
                list(comparisons, " AND ", |it| format!("{} = {}", it.column, bind(row, it)))
            }),
        };
        statement.sql += &format!(" WHERE {condition}");
        statement
    }

    /// Adds a parameter, and gives what stands for it. Text takes the type of the column that it
    /// meets, so a STRING can fill a `json`, `uuid` or enum column.
    fn bind(&self, statement: &mut Statement, cell: Cell, of: &SqlType) -> String {
        use SqlType::*;
        let marker = self.parameter(statement, cell);
        let cast = match (self.flavor(), of) {
            // MySQL would compare a decimal with text as a double.
            (Flavor::MySql, Decimal { precision, scale }) => {
                &format!("DECIMAL({precision}, {})", scale.min(&30))
            }
            (Flavor::MySql, _) => return marker,
            (_, TinyInt | SmallInt | Int | BigInt) => "bigint",
            (_, Decimal { .. }) => "numeric",
            (_, Float) => "real",
            (_, Double) => "double precision",
            (_, TimestampLtz(_)) => "timestamptz",
            (_, Binary(_) | Varbinary(_)) => "bytea",
            _ => return marker,
        };
        format!("CAST({marker} AS {cast})")
    }

    /// As [`Self::bind`], for a value that [`Self::as_text`] gave.
    fn bind_raw(&self, statement: &mut Statement, at: usize, value: Vec<u8>) -> String {
        if self.flavor() == Flavor::Postgres {
            return self.parameter(statement, Cell::Text(String::from_utf8_lossy(&value).into()));
        }
        let marker = self.parameter(statement, Cell::Bytes(value));
        match self.server_column(at) {
            Some(ServerColumn { rounding: Some(to), .. }) => format!("CAST({marker} AS {to})"),
            Some(it) if it.type_name.ends_with("int") => format!("CAST({marker} AS DECIMAL(20))"),
            _ => marker,
        }
    }

    /// A value of the column `at`, as the server must be sent it.
    fn sent(&self, cell: &Cell, at: usize) -> Cell {
        match (self.shift, cell, &self.settings.columns[at].sql_type) {
            (Some(shift), Cell::Text(time), SqlType::Timestamp(_)) => {
                shift.to_connection(time).map_or_else(|| cell.clone(), Cell::Text)
            }
            _ => cell.clone(),
        }
    }

    /// Connector/J reads MySQL's TIMESTAMP as an instant, but a DATETIME as it is stored.
    fn is_read_shifted(&self, at: usize) -> bool {
        let is_instant = |it: &ServerColumn| {
            it.type_name == "timestamp"
                || (it.type_name == "datetime" && self.settings.address.shifts_datetime)
        };
        self.shift.is_some()
            && matches!(self.settings.columns[at].sql_type, SqlType::Timestamp(_))
            && self.server_column(at).is_some_and(is_instant)
    }

    fn column(&self, at: usize) -> String {
        self.name(&self.settings.columns[at].name)
    }

    fn server_column(&self, at: usize) -> Option<&ServerColumn> {
        self.resolve(&self.settings.columns[at].name)
    }

    fn name(&self, declared: &str) -> String {
        quoted(self.flavor(), self.resolve(declared).map_or(declared, |column| &column.name))
    }

    /// MySQL ignores the case of a column's name. In PostgreSQL the name is tried as it is declared,
    /// and then in lower case, which is how that server reads Flink's statements.
    fn resolve(&self, declared: &str) -> Option<&ServerColumn> {
        let is_named = |column: &ServerColumn, name: &str| match self.flavor() {
            Flavor::MySql => column.name.eq_ignore_ascii_case(name),
            Flavor::Postgres => column.name == name,
        };
        let spellings = [declared, unquoted(declared), &declared.to_ascii_lowercase()];
        spellings.iter().find_map(|name| self.table.columns.iter().find(|it| is_named(it, name)))
    }
}

/// Divides rows among statements.
pub(super) fn portions<R: AsRef<[Cell]>>(mut rows: &[R]) -> impl Iterator<Item = &[R]> {
    std::iter::from_fn(move || {
        let most = (MAX_PARAMETERS / rows.first()?.as_ref().len().max(1)).clamp(1, STATEMENT_ROWS);
        let mut bytes = 0;
        let fits = |row: &&R| {
            bytes += row.as_ref().iter().map(Cell::size_bytes).sum::<usize>();
            bytes <= STATEMENT_BYTES
        };
        let count = rows.iter().take(most).take_while(fits).count();
        rows.split_off(..count.max(1))
    })
}
