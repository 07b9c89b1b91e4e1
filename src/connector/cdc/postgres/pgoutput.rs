//! The messages of PostgreSQL's plug-in `pgoutput`, in version 1 of its protocol.

use bytes::Buf;
use pgwire_replication::protocol::pg_to_unix_timestamp;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Output<'a> {
    /// `at` is where the transaction's commit is.
    Begin {
        at: u64,
        time_ms: i64,
        id: u32,
    },
    Commit {
        end: u64,
    },
    /// It comes before the first change to a table, and again when that has been altered.
    Relation(Relation),
    /// An update that keeps its replica identity may have no old row.
    Change {
        table: u32,
        is_insert: bool,
        old: Option<OldRow<'a>>,
        new: Option<Vec<Value<'a>>>,
    },
    Truncate(Vec<u32>),
    /// The name of a type, or the origin of a transaction.
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Relation {
    pub(super) id: u32,
    pub(super) schema: String,
    pub(super) name: String,
    pub(super) columns: Vec<RelationColumn>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct RelationColumn {
    pub(super) name: String,
    /// Whether an old row has it.
    pub(super) is_identity: bool,
    /// The OID of its type, and the modifier of that.
    pub(super) type_ids: (u32, i32),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct OldRow<'a> {
    /// If not, it has only the replica identity, and NULL for the other columns.
    pub(super) is_whole: bool,
    pub(super) values: Vec<Value<'a>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Value<'a> {
    Null,
    /// A large value, stored out of line, that an update has not touched.
    Unchanged,
    Text(&'a [u8]),
}

/// `None` if it is malformed.
pub(super) fn parse(mut data: &[u8]) -> Option<Output<'_>> {
    let data = &mut data;
    Some(match data.try_get_u8().ok()? {
        b'B' => Output::Begin {
            at: data.try_get_u64().ok()?,
            time_ms: pg_to_unix_timestamp(data.try_get_i64().ok()?).div_euclid(1000),
            id: data.try_get_u32().ok()?,
        },
        b'C' => Output::Commit { end: data.get(9..)?.try_get_u64().ok()? },
        b'R' => {
            let (id, schema, name) = (data.try_get_u32().ok()?, string(data)?, string(data)?);
            let (_identity, count) = (data.try_get_u8().ok()?, data.try_get_u16().ok()?);
            let column = |_| {
                let (flags, name) = (data.try_get_u8().ok()?, string(data)?);
                let type_ids = (data.try_get_u32().ok()?, data.try_get_i32().ok()?);
                Some(RelationColumn { name, is_identity: flags & 1 == 1, type_ids })
            };
            Output::Relation(Relation {
                id,
                schema,
                name,
                columns: (0..count).map(column).collect::<Option<_>>()?,
            })
        }
        tag @ (b'I' | b'U' | b'D') => {
            let (table, mut old, mut new) = (data.try_get_u32().ok()?, None, None);
            while let Ok(part) = data.try_get_u8() {
                match part {
                    b'N' => new = Some(values(data)?),
                    _ => old = Some(OldRow { is_whole: part == b'O', values: values(data)? }),
                }
            }
            Output::Change { table, is_insert: tag == b'I', old, new }
        }
        b'T' => Output::Truncate(
            data.get(5..)?.as_chunks().0.iter().map(|it| u32::from_be_bytes(*it)).collect(),
        ),
        _ => Output::Other,
    })
}

fn string(data: &mut &[u8]) -> Option<String> {
    let text = data.split_off(..memchr::memchr(0, data)?)?;
    data.split_off_first();
    Some(String::from_utf8_lossy(text).into_owned())
}

fn values<'a>(data: &mut &'a [u8]) -> Option<Vec<Value<'a>>> {
    let count = data.try_get_u16().ok()?;
    let value = |_| match data.try_get_u8().ok()? {
        b'n' => Some(Value::Null),
        b'u' => Some(Value::Unchanged),
        _ => {
            let length = data.try_get_u32().ok()? as usize;
            data.split_off(..length).map(Value::Text)
        }
    };
    (0..count).map(value).collect()
}
