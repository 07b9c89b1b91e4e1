//! A mention of a table in a query, with the hints and the version that go with it.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMillisecondType;
use datafusion::common::Span;
use datafusion::sql::sqlparser::ast::{ObjectName, Spanned};

use crate::error::{Error, Result};
use crate::options::Options;
use crate::sql::constant::read_constant;
use crate::sql::syntax::{Name, TableName};
use crate::types::SqlType;

/// One mention of a table.
#[derive(Debug, Clone)]
pub(crate) struct TableUse {
    pub(crate) relation: Relation,
    /// The options that an `OPTIONS` hint gives it.
    pub(crate) options: Options,
    pub(crate) as_of: Option<AsOf>,
    /// Whether it is joined as it is at the time of each row.
    pub(crate) is_looked_up: bool,
    /// The bare names in the query's select lists, and `*`.
    pub(crate) selected: Arc<[String]>,
    pub(crate) span: Option<Span>,
    pub(crate) key: Mention,
}

/// `VERSION AS OF` or `FOR SYSTEM_TIME AS OF`
#[derive(Debug, Clone)]
pub(crate) enum AsOf {
    Version(Name),
    Time(Name),
}

impl AsOf {
    /// The Paimon option and value that it stands for in a session's `zone`.
    pub(crate) fn option(&self, zone: &str) -> Result<(&'static str, Name)> {
        let time = match self {
            Self::Version(number) => return Ok(("scan.snapshot-id", number.clone())),
            Self::Time(time) => time,
        };
        let instant = read_constant(&time.text, &SqlType::TimestampLtz(3).to_arrow(), zone)
            .ok_or_else(|| Error::script(format!("'{time}' is not a timestamp")).at(time.span))?;
        let text = instant.as_primitive::<TimestampMillisecondType>().value(0).to_string();
        Ok(("scan.timestamp-millis", Name { text, span: time.span }))
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Relation {
    Named(TableName),
    Path(String),
}

/// Tells mentions apart, even two of one table: a name in the syntax tree, and its place.
pub(crate) type Mention = (String, Option<Span>);

pub(in crate::sql) fn mention(name: &ObjectName) -> Mention {
    (name.to_string(), Span::try_from_sqlparser_span(name.span()))
}
