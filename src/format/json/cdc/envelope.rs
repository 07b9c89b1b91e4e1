//! What the messages of Debezium, Canal and Maxwell have, and where.

use arrow::datatypes::{DataType, TimeUnit};
use windrow_udtf::Change::{self, Delete, Insert, UpdateAfter, UpdateBefore};

use crate::types::SqlType;

pub(in crate::format) const ENVELOPES: [&Envelope; 3] = [&DEBEZIUM, &CANAL, &MAXWELL];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tool {
    Debezium,
    Canal,
    Maxwell,
}

#[derive(Debug)]
pub(in crate::format) struct Envelope {
    /// The value of `'format'`.
    pub(in crate::format) name: &'static str,
    pub(super) tool: Tool,
    /// The members that hold the operation, and the old and the new image.
    pub(super) operation: &'static str,
    pub(super) old: &'static str,
    pub(super) new: &'static str,
    /// What each operation gives for a row.
    operations: &'static [(&'static str, &'static [(Change, Image)])],
    /// What to do about any other operation.
    pub(super) other_operations: &'static str,
    pub(super) metadata: &'static [Metadata],
    /// What a sink writes before and after a row that it adds, and one that it takes back.
    pub(super) added: [&'static str; 2],
    pub(super) removed: [&'static str; 2],
}

/// Where the values of a change come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Image {
    Old,
    New,
    /// The old image, with the new one's values for the columns that it leaves out.
    Overlaid,
}

/// A key that a `METADATA` column can name, after `value.`.
#[derive(Debug)]
pub(super) struct Metadata {
    pub(super) key: &'static str,
    /// The member that holds it, after those around it.
    pub(super) path: &'static [&'static str],
    pub(super) kind: MetadataKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum MetadataKind {
    Text,
    /// Debezium's schema, which stands beside the payload and not in it.
    Schema,
    Names,
    TextsByName,
    NumbersByName,
    /// A count since 1970.
    Time(TimeUnit),
}

impl MetadataKind {
    /// The type that the JSON is read as.
    pub(super) fn stored_type(self) -> DataType {
        if let Self::Time(_) = self { DataType::Int64 } else { self.data_type() }
    }

    pub(super) fn data_type(self) -> DataType {
        let by_name = |of: SqlType| SqlType::Map(SqlType::STRING.into(), of.into());
        let sql_type = match self {
            Self::Text | Self::Schema => SqlType::STRING,
            Self::Names => SqlType::Array(SqlType::STRING.into()),
            Self::TextsByName => by_name(SqlType::STRING),
            Self::NumbersByName => by_name(SqlType::Int),
            Self::Time(_) => SqlType::TimestampLtz(3),
        };
        sql_type.to_arrow()
    }
}

impl Envelope {
    #[inline]
    pub(super) fn changes(&self, operation: &[u8]) -> Option<&'static [(Change, Image)]> {
        self.operations.iter().find(|(name, _)| name.as_bytes() == operation).map(|it| it.1)
    }

    /// Whether `old` and `new` are arrays, with an image for each row of a statement.
    pub(super) fn has_arrays(&self) -> bool {
        self.tool == Tool::Canal
    }
}

const fn metadata(
    key: &'static str,
    path: &'static [&'static str],
    kind: MetadataKind,
) -> Metadata {
    Metadata { key, path, kind }
}

const MILLIS: MetadataKind = MetadataKind::Time(TimeUnit::Millisecond);

const DEBEZIUM: Envelope = Envelope {
    name: "debezium-json",
    tool: Tool::Debezium,
    operation: "op",
    old: "before",
    new: "after",
    operations: &[
        ("c", &[(Insert, Image::New)]),
        ("u", &[(UpdateBefore, Image::Old), (UpdateAfter, Image::New)]),
        ("d", &[(Delete, Image::Old)]),
        ("r", &[(Insert, Image::New)]),
    ],
    other_operations: "a truncate ('t') does not say which rows it removes: build the result anew, \
                       from a new snapshot",
    metadata: &[
        metadata("schema", &["schema"], MetadataKind::Schema),
        metadata("ingestion-timestamp", &["ts_ms"], MILLIS),
        metadata("source.timestamp", &["source", "ts_ms"], MILLIS),
        metadata("source.database", &["source", "db"], MetadataKind::Text),
        metadata("source.schema", &["source", "schema"], MetadataKind::Text),
        metadata("source.table", &["source", "table"], MetadataKind::Text),
        metadata("source.properties", &["source"], MetadataKind::TextsByName),
    ],
    added: [r#"{"before":null,"after":"#, r#","op":"c"}"#],
    removed: [r#"{"before":"#, r#","after":null,"op":"d"}"#],
};

const CANAL: Envelope = Envelope {
    name: "canal-json",
    tool: Tool::Canal,
    operation: "type",
    old: "old",
    new: "data",
    operations: &[
        ("INSERT", &[(Insert, Image::New)]),
        ("UPDATE", &[(UpdateBefore, Image::Overlaid), (UpdateAfter, Image::New)]),
        ("DELETE", &[(Delete, Image::New)]),
        ("CREATE", &[]),
    ],
    other_operations: "if it is about another table, set 'canal-json.table.include'; Canal sends no \
                       DDL with canal.instance.filter.query.ddl = true",
    metadata: &[
        metadata("database", &["database"], MetadataKind::Text),
        metadata("table", &["table"], MetadataKind::Text),
        metadata("sql-type", &["sqlType"], MetadataKind::NumbersByName),
        metadata("pk-names", &["pkNames"], MetadataKind::Names),
        metadata("ingestion-timestamp", &["ts"], MILLIS),
        metadata("event-timestamp", &["es"], MILLIS),
    ],
    added: [r#"{"data":["#, r#"],"type":"INSERT"}"#],
    removed: [r#"{"data":["#, r#"],"type":"DELETE"}"#],
};

const MAXWELL: Envelope = Envelope {
    name: "maxwell-json",
    tool: Tool::Maxwell,
    operation: "type",
    old: "old",
    new: "data",
    operations: &[
        ("insert", &[(Insert, Image::New)]),
        ("update", &[(UpdateBefore, Image::Overlaid), (UpdateAfter, Image::New)]),
        ("delete", &[(Delete, Image::New)]),
    ],
    other_operations: "send Maxwell's DDL and bootstrap messages to another topic",
    metadata: &[
        metadata("database", &["database"], MetadataKind::Text),
        metadata("table", &["table"], MetadataKind::Text),
        metadata("primary-key-columns", &["primary_key_columns"], MetadataKind::Names),
        metadata("ingestion-timestamp", &["ts"], MetadataKind::Time(TimeUnit::Second)),
    ],
    added: [r#"{"data":"#, r#","type":"insert"}"#],
    removed: [r#"{"data":"#, r#","type":"delete"}"#],
};
