//! The SQL that reads a table by its key. Every name in it is quoted, and every value escaped.

use postgres_protocol::escape::escape_literal;

use super::table::{Column, Kind, Table};
use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::dialect::{list, quoted};

/// The values of a table's key.
pub(super) type Key = [Option<Vec<u8>>];

/// Up to `limit` rows in key order, from `after` a key. A table with no key is read whole.
pub(super) fn chunk(flavor: Flavor, table: &Table, after: Option<&Key>, limit: usize) -> String {
    let mut sql = select(flavor, table);
    let names =
        Vec::from_iter(table.key.iter().map(|it| format!("t.{}", quoted(flavor, &it.name))));
    if let Some(after) = after {
        sql +=
            &format!(" WHERE {}", is_after(flavor, &names, &literals(flavor, &table.key, after)));
    }
    if !names.is_empty() {
        sql += &format!(" ORDER BY {} LIMIT {limit}", names.join(", "));
    }
    sql
}

/// The rows that have one of `keys`.
pub(super) fn find(flavor: Flavor, table: &Table, keys: &[&Key]) -> String {
    let has_key = |key: &&Key| {
        list(table.key.iter().zip(*key), " AND ", |(column, value)| {
            let name = quoted(flavor, &column.name);
            match value {
                Some(value) => format!("{name} = {}", literal(flavor, column, value)),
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
        format!("CASE WHEN {} THEN 1 ELSE 0 END", is_after(flavor, &left, &right))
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

/// Each server uses an index for only one way of writing this.
fn is_after(flavor: Flavor, left: &[String], right: &[String]) -> String {
    match flavor {
        Flavor::Postgres => format!("({}) > ({})", left.join(", "), right.join(", ")),
        Flavor::MySql => list(0..left.len(), " OR ", |last| {
            let equal = list(0..last, "", |at| format!("{} = {} AND ", left[at], right[at]));
            format!("{equal}{} > {}", left[last], right[last])
        }),
    }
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
