//! The SQL that reads a table by its key. Every name in it is quoted, and every value escaped.

use postgres_protocol::escape::escape_literal;

use super::table::{Column, Kind, Table};
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::dialect::{list, quoted};

/// The values of a table's key.
pub(super) type Key = [Option<Vec<u8>>];

/// Up to `limit` rows in key order, from `after` a key. A table with no key is read whole.
pub(super) fn chunk(flavor: Flavor, table: &Table, after: Option<&Key>, limit: usize) -> String {
    let (select, key) = (select(flavor, table), &table.key);
    if key.is_empty() {
        return select;
    }
    let names = Vec::from_iter(key.iter().map(|it| format!("t.{}", quoted(flavor, &it.name))));
    let order = format!("ORDER BY {} LIMIT {limit}", names.join(", "));
    let Some(after) = after else { return format!("{select} {order}") };
    let ways = ways_to_be_after(flavor, key, &names, &literals(flavor, key, after));
    if flavor == Flavor::MySql || ways.len() == 1 {
        return format!("{select} WHERE {} {order}", ways.join(" OR "));
    }
    // PostgreSQL would not read an OR in the order of the index.
    let parts = list(ways, " UNION ALL ", |way| format!("({select} WHERE {way} {order})"));
    let places = list(1..=key.len(), ", ", |at| (table.columns.len() + at).to_string());
    format!("{parts} ORDER BY {places} LIMIT {limit}")
}

/// The rows that have one of `keys`.
pub(super) fn find(flavor: Flavor, table: &Table, keys: &[&Key]) -> String {
    let has_key = |key: &&Key| {
        list(table.key.iter().zip(*key), " AND ", |(column, value)| {
            let name = quoted(flavor, &column.name);
            match value {
                Some(value) => {
                    format!("{name} {} {}", operator(column, "="), literal(flavor, column, value))
                }
                None => format!("{name} IS NULL"),
            }
        })
    };
    format!("{} WHERE {}", select(flavor, table), list(keys, " OR ", has_key))
}

/// One row, with `1` for each pair in which the first key sorts after the second, and else `0`.
pub(super) fn compare(flavor: Flavor, pairs: &[(&[Column], &Key, &Key)]) -> String {
    let test = |(columns, left, right): &(&[Column], &Key, &Key)| {
        let [left, right] = [left, right].map(|key| literals(flavor, columns, key));
        let is_after = ways_to_be_after(flavor, columns, &left, &right).join(" OR ");
        format!("CASE WHEN {is_after} THEN 1 ELSE 0 END")
    };
    format!("SELECT {}", list(pairs, ", ", test))
}

fn select(flavor: Flavor, table: &Table) -> String {
    let values = list(table.row_columns(), ", ", |column| {
        let name = quoted(flavor, &column.name);
        match column.kind {
            Kind::Enum(_) | Kind::Set(_) | Kind::Bits(_) => format!("CAST({name} AS UNSIGNED)"),
            _ => name,
        }
    });
    let values = if values.is_empty() { "NULL" } else { &values };
    // The log has the rows of a table that inherits from this one under their own table's name.
    let only = if flavor == Flavor::Postgres && !table.is_partitioned { "ONLY " } else { "" };
    format!("SELECT {values} FROM {only}{} AS t", table.quoted(flavor))
}

/// Conditions of which one holds if `left` sorts after `right`, written so that an index serves.
fn ways_to_be_after(
    flavor: Flavor,
    key: &[Column],
    left: &[String],
    right: &[String],
) -> Vec<String> {
    if flavor == Flavor::Postgres && key.iter().all(|it| it.operators.is_none()) {
        return vec![format!("({}) > ({})", left.join(", "), right.join(", "))];
    }
    let test = |at: usize, sign| format!("{} {} {}", left[at], operator(&key[at], sign), right[at]);
    let way = |last| list(0..=last, " AND ", |at| test(at, if at < last { "=" } else { ">" }));
    (0..key.len()).map(way).collect()
}

/// The session searches only the built-in operators, and would compare a `citext` as text.
fn operator(column: &Column, sign: &str) -> String {
    column.operators.as_ref().map_or_else(|| sign.to_owned(), |it| format!("OPERATOR({it}.{sign})"))
}

fn literals(flavor: Flavor, columns: &[Column], key: &Key) -> Vec<String> {
    let each = |(column, value): (_, &Option<Vec<u8>>)| {
        value.as_ref().map_or_else(|| "NULL".to_owned(), |value| literal(flavor, column, value))
    };
    columns.iter().zip(key).map(each).collect()
}

/// A value with the type and the collation of its column, so that it compares as the column sorts.
fn literal(flavor: Flavor, column: &Column, value: &[u8]) -> String {
    let collate = column.collation.as_ref().map(|it| format!(" COLLATE {it}")).unwrap_or_default();
    let (text, type_name) = (String::from_utf8_lossy(value), &column.type_name);
    if flavor == Flavor::Postgres {
        return format!("CAST({} AS {type_name}){collate}", escape_literal(&text));
    }
    // Such text is written by Windrow, from a number, a time or an address.
    let safe = || text.replace(['\'', '\\'], "");
    match &column.kind {
        Kind::Text { charset } => format!("_{charset} x'{}'{collate}", hex(value)),
        Kind::Bytes { .. } => format!("_binary x'{}'", hex(value)),
        kind if kind.is_integer() || matches!(kind, Kind::Decimal | Kind::Float) => safe(),
        Kind::Calendar { .. } => format!("'{}'", safe()),
        _ => format!("CAST('{}' AS {type_name})", safe()),
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
