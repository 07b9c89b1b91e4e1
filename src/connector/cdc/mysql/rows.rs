//! The binlog's events that have rows.
//!
//! The crate's reader of rows builds every column, with its name, for each row. This one passes
//! over the columns that are not in use.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use mysql_common::binlog::events::{Event, OptionalMetaExtractor, TableMapEvent};
use mysql_common::constants::ColumnType;

use super::cell::{Storage, little_endian};
use super::statement::{Name, is_same};
use crate::connector::cdc::table::{Column, Table};
use crate::connector::jdbc::cell::Row;
use crate::error::{Error, Result};

/// The most that a compressed event may hold, which is the most that a server sends in one packet.
const MAX_EVENT_BYTES: u64 = 1 << 30;

/// What the binlog says of a table before its rows.
#[derive(Debug)]
pub(super) struct TableMap {
    pub(super) name: Name,
    /// `None` if a column has a type that is not known here.
    columns: Option<Vec<Storage>>,
    /// Only with `binlog_row_metadata = FULL`.
    pub(super) names: Option<Vec<String>>,
}

/// An event with some rows that one statement has changed.
#[derive(Debug)]
pub(super) struct Rows {
    pub(super) map: Arc<TableMap>,
    pub(super) event: Event,
}

/// How the type of an event lays out its rows.
#[derive(Debug, Clone, Copy)]
pub(super) struct RowsType {
    has_before: bool,
    has_after: bool,
    /// Whether its header ends with a part of variable length.
    has_extra: bool,
    is_compressed: bool,
    /// Whether it may have only a part of a JSON value.
    is_partial: bool,
}

/// Where the values of a table's row are among the columns of a [`TableMap`].
#[derive(Debug)]
pub(super) struct RowReader {
    pub(super) table: Arc<Table>,
    /// For each stored column, the places in a row that take its value.
    targets: Vec<Vec<usize>>,
    columns: Vec<Column>,
}

impl TableMap {
    pub(super) fn new(name: Name, event: &TableMapEvent) -> Self {
        let storage = |at| {
            let of = event.get_column_type(at).ok()??;
            Some(Storage { of, meta: event.get_column_metadata(at)?.to_vec() })
        };
        let extra = OptionalMetaExtractor::new(event.iter_optional_meta()).ok();
        let names = extra.and_then(|it| {
            it.iter_column_name().map(|it| Some(it.ok()?.name().into_owned())).collect()
        });
        let names = names.filter(|it: &Vec<_>| !it.is_empty());
        Self { name, columns: (0..event.columns_count() as usize).map(storage).collect(), names }
    }

    pub(super) fn path(&self) -> String {
        format!("{}.{}", self.name.0, self.name.1)
    }

    fn columns(&self) -> Result<&[Storage]> {
        self.columns.as_deref().ok_or_else(|| {
            Error::unsupported(format!(
                "`{}` has a compressed column, or one of an unknown type",
                self.path()
            ))
        })
    }

    /// Whether its rows can be those of a table with `count` columns. MariaDB adds a hidden hash
    /// for each unique key that is too long for an index.
    pub(super) fn has_columns(&self, count: usize, is_mariadb: bool) -> Result<bool> {
        let is_hash = |it: &Storage| is_mariadb && it.of == ColumnType::MYSQL_TYPE_LONGLONG;
        Ok(self.columns()?.get(count..).is_some_and(|hidden| hidden.iter().all(is_hash)))
    }
}

impl RowsType {
    /// `None` for the type of an event that has no rows.
    pub(super) fn of(code: u8) -> Option<Self> {
        let (first, has_extra, is_compressed) = match code {
            23..=25 => (23, false, false),
            30..=32 => (30, true, false),
            39 => (38, true, false),
            166..=168 => (166, false, true),
            169..=171 => (169, true, true),
            _ => return None,
        };
        // Each three are an insert, an update and a delete.
        let (has_before, has_after) = (code > first, code < first + 2);
        Some(Self { has_before, has_after, has_extra, is_compressed, is_partial: code == 39 })
    }
}

impl RowReader {
    /// `names` are those of the map's columns. Also gives the columns that are not among them,
    /// which are read as NULL, and those that are stored as another type.
    pub(super) fn new(
        table: Arc<Table>,
        map: &TableMap,
        names: &[String],
    ) -> Result<(Self, [Vec<String>; 2])> {
        let (stored, columns) = (map.columns()?, Vec::from_iter(table.row_columns().cloned()));
        let (mut targets, mut missing, mut retyped) =
            (vec![Vec::new(); stored.len()], Vec::new(), Vec::new());
        for (place, column) in columns.iter().enumerate() {
            let Some(at) = names.iter().take(stored.len()).position(|it| is_same(it, &column.name))
            else {
                missing.push(column.name.clone());
                continue;
            };
            targets[at].push(place);
            retyped.extend((!stored[at].suits(&column.type_name)).then(|| column.name.clone()));
        }
        Ok((Self { table, targets, columns }, [missing, retyped]))
    }

    /// The row before and the row after each change.
    pub(super) fn read(&self, Rows { map, event }: &Rows) -> Result<Vec<[Option<Row>; 2]>> {
        let malformed =
            || Error::data(format!("the binlog has a malformed change to `{}`", map.path()));
        let of = RowsType::of(event.header().event_type_raw()).ok_or_else(malformed)?;
        let (stored, (is_full, data)) =
            (map.columns()?, self.body(event.data(), of).ok_or_else(malformed)?);
        if !is_full || of.is_partial {
            let (name, value) = if is_full {
                ("binlog_row_value_options", "")
            } else {
                ("binlog_row_image", "FULL")
            };
            return Err(Error::data(format!(
                "the binlog has a change to `{}` that lacks the whole row",
                map.path()
            ))
            .with_help(format!(
                "run SET GLOBAL {name} = '{value}', and let no session set it otherwise"
            ))
            .with_start_over());
        }
        let (mut data, mut changes) = (data.as_ref(), Vec::new());
        while !data.is_empty() {
            let mut row = |is_there: bool| {
                is_there.then(|| self.row(stored, &mut data).ok_or_else(malformed)).transpose()
            };
            changes.push([row(of.has_before)?, row(of.has_after)?]);
        }
        Ok(changes)
    }

    /// Whether the rows have all their columns, and their bytes.
    fn body<'a>(&self, mut data: &'a [u8], of: RowsType) -> Option<(bool, Cow<'a, [u8]>)> {
        data.split_off(..8)?;
        if of.has_extra {
            data.split_off(..little_endian(data.get(..2)?) as usize)?;
        }
        let count = match *data.split_off_first()? {
            0xfc => little_endian(data.split_off(..2)?) as usize,
            count => count.into(),
        };
        let mut is_full = count == self.targets.len();
        for _ in 0..usize::from(of.has_before) + usize::from(of.has_after) {
            let present = data.split_off(..count.div_ceil(8))?;
            is_full &= (0..count).all(|at| is_set(present, at));
        }
        Some((is_full, if of.is_compressed { uncompressed(data)?.into() } else { data.into() }))
    }

    fn row(&self, stored: &[Storage], data: &mut &[u8]) -> Option<Row> {
        let (nulls, mut row) =
            (data.split_off(..stored.len().div_ceil(8))?, vec![None; self.columns.len()]);
        for (at, (storage, targets)) in stored.iter().zip(&self.targets).enumerate() {
            if !is_set(nulls, at) {
                let value = storage.take(data)?;
                for place in targets {
                    row[*place] = Some(storage.read(&self.columns[*place], value)?);
                }
            }
        }
        Some(row)
    }
}

fn is_set(bits: &[u8], at: usize) -> bool {
    bits[at / 8] >> (at % 8) & 1 == 1
}

/// What MariaDB's `log_bin_compress` has compressed. The first byte tells how many hold its length.
pub(super) fn uncompressed(data: &[u8]) -> Option<Vec<u8>> {
    let (mut bytes, start) = (Vec::new(), 1 + usize::from(data.first()? & 7));
    flate2::read::ZlibDecoder::new(data.get(start..)?)
        .take(MAX_EVENT_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(bytes)
}
