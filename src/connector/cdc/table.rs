//! The tables that a job reads, as their server describes them.

use serde::{Deserialize, Serialize};

use crate::connector::jdbc::address::Flavor;
use crate::connector::jdbc::dialect::quoted;
use crate::error::{Error, Result};

/// One table. Its rows have the values of `columns`, and then those of `key`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Table {
    /// MySQL's database, or PostgreSQL's schema.
    pub(super) schema: String,
    pub(super) name: String,
    /// PostgreSQL's OID.
    pub(super) id: u32,
    /// Whether PostgreSQL keeps its rows in partitions.
    pub(super) is_partitioned: bool,
    /// The OIDs of those that hold rows, and of those that are gone and may have rows in the log.
    pub(super) partitions: Vec<u32>,
    pub(super) former_partitions: Vec<u32>,
    /// Its place in the order of the snapshot, if that had it.
    pub(super) number: Option<usize>,
    /// The columns that the query reads.
    pub(super) columns: Vec<Column>,
    /// A unique key with an index, by which the snapshot is read. A table may have none.
    pub(super) key: Vec<Column>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Column {
    pub(super) name: String,
    /// The type as the server spells it, such as `varchar(20)`.
    pub(super) type_name: String,
    pub(super) kind: Kind,
    /// As a `COLLATE` clause names it.
    pub(super) collation: Option<String>,
    /// PostgreSQL's number of the column, and the OID and the modifier of its type.
    pub(super) ids: (i16, u32, i32),
    /// PostgreSQL: the quoted schema of the operators that its index has, if they are not built in.
    pub(super) operators: Option<String>,
    /// PostgreSQL: a checksum of the OID and the text of each label of its enum.
    pub(super) labels: Vec<i32>,
    /// PostgreSQL: marks of its last ALTER, or zero if unknown, and of its table's last rewrite.
    /// `ALTER … TYPE … USING` changes both, and may change every value even if the type stays.
    pub(super) version: (u32, i64),
}

/// How a row holds a column's value. That form is the same from the snapshot as from the log.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    /// UTF-8 text that needs no more care, such as a UUID.
    #[default]
    Plain,
    /// Digits. So are the three kinds that follow.
    Integer {
        is_unsigned: bool,
    },
    /// The number of one of these labels, from one.
    Enum(Vec<String>),
    /// A number with a bit for each of these labels.
    Set(Vec<String>),
    /// A number of this many bits.
    Bits(u8),
    Decimal,
    Float,
    /// `t` or `f`.
    Boolean,
    /// Bytes in one of MySQL's character sets.
    Text {
        charset: String,
    },
    /// Bytes, which MySQL pads with zeros to `min_len`.
    Bytes {
        min_len: usize,
    },
    /// `\x`, and then two digits for each byte.
    HexBytes,
    /// MySQL's JSON, with no spaces.
    Json,
    /// MySQL's SRID, and then Well-Known Binary.
    Geometry,
    /// One of MySQL's dates or times, in which a month or a day may be zero.
    Calendar {
        calendar: Calendar,
        digits: u8,
        is_nullable: bool,
    },
    /// MySQL's TIME, which may be negative or longer than a day.
    Time {
        digits: u8,
    },
    /// As PostgreSQL prints an array.
    Array(Box<Kind>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Calendar {
    Date,
    DateTime,
    /// An instant, written in UTC.
    Timestamp,
}

impl Table {
    /// What messages call it.
    pub(super) fn path(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }

    pub(super) fn quoted(&self, flavor: Flavor) -> String {
        format!("{}.{}", quoted(flavor, &self.schema), quoted(flavor, &self.name))
    }

    pub(super) fn is(&self, schema: &str, name: &str) -> bool {
        self.name == name && self.schema == schema
    }

    /// The column of each value in a row.
    pub(super) fn row_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().chain(&self.key)
    }

    /// Says how a column in use differs in `now`, which describes the same table.
    pub(super) fn change_in(&self, now: &Self) -> Option<String> {
        self.row_columns().enumerate().find_map(|(at, before)| {
            let (name, path) = (&before.name, self.path());
            match now.row_columns().find(|it| it.name == *name) {
                Some(now) if now.has_type_of(before) && at < self.columns.len() => {
                    Some(format!("the column `{name}` of `{path}` {}", now.rewrite_since(before)?))
                }
                Some(now) if now.has_type_of(before) => None,
                Some(now) if now.type_name != before.type_name => Some(format!(
                    "the column `{name}` of `{path}` has changed from {} to {}",
                    before.type_name, now.type_name
                )),
                _ => Some(format!("the column `{name}` of `{path}` has changed")),
            }
        })
    }
}

impl Column {
    fn has_type_of(&self, other: &Self) -> bool {
        (&self.type_name, &self.collation, self.ids)
            == (&other.type_name, &other.collation, other.ids)
    }

    /// Says what may have changed its values with no row in the log.
    fn rewrite_since(&self, before: &Self) -> Option<&'static str> {
        if before.labels.iter().any(|label| !self.labels.contains(label)) {
            return Some("has changed, since a label of its enum was renamed");
        }
        let ((altered, files), now) = (before.version, self.version);
        let is_rewritten = altered != 0 && now.0 != altered && now.1 != files;
        is_rewritten.then_some("may have changed, since it was altered and its table rewritten")
    }
}

impl Kind {
    /// Whether its values are digits, and sort as their numbers do.
    pub(super) fn is_integer(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Enum(_) | Self::Set(_) | Self::Bits(_))
    }
}

/// The place among `names` of a column that the script declares. A name that differs only in case
/// will do.
pub(super) fn find_column<'a>(
    declared: &str,
    names: impl Iterator<Item = &'a str> + Clone,
    path: &str,
) -> Result<usize> {
    let exact = names.clone().position(|name| name == declared);
    exact.or_else(|| names.clone().position(|it| it.eq_ignore_ascii_case(declared))).ok_or_else(
        || {
            Error::script(format!("`{path}` has no column `{declared}`"))
                .with_help(format!("its columns are {}", Vec::from_iter(names).join(", ")))
        },
    )
}

/// The number in a value whose kind [is an integer](Kind::is_integer).
pub(super) fn integer(value: &[u8]) -> Option<i128> {
    str::from_utf8(value).ok()?.parse().ok()
}
