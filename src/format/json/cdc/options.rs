//! The options of the CDC formats.

use arrow::datatypes::{Field, Fields};
use datafusion::common::Span;
use regex::bytes::Regex;

use super::envelope::{Envelope, Metadata, Tool};
use crate::error::{Error, Result};
use crate::format::json::options::JsonFormat;
use crate::options::Options;

pub(super) const SCHEMA_INCLUDE: &str = "debezium-json.schema-include";

/// The member that holds a Debezium message, if that comes with its schema.
pub(super) const PAYLOAD: &str = "payload";

/// One of the three formats, with Flink's options for it.
#[derive(Debug, Clone)]
pub(crate) struct CdcFormat {
    pub(super) envelope: &'static Envelope,
    /// How the images are read and written.
    pub(super) json: JsonFormat,
    pub(super) has_schema: bool,
    schema_span: Option<Span>,
    /// The members that must match a pattern, for a message to be read.
    pub(super) includes: Vec<(&'static str, Regex)>,
}

impl CdcFormat {
    pub(in crate::format) fn from_options(
        envelope: &'static Envelope,
        options: &mut Options,
    ) -> Result<Self> {
        let json = JsonFormat::for_name(envelope.name, options)?;
        let has_schema =
            envelope.tool == Tool::Debezium && options.take_bool(SCHEMA_INCLUDE)? == Some(true);
        let mut includes = Vec::new();
        for member in ["database", "table"].into_iter().filter(|_| envelope.tool == Tool::Canal) {
            let key = format!("{}.{member}.include", envelope.name);
            let pattern = options.take_parsed(&key, "a regular expression", |pattern| {
                Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).ok()
            })?;
            includes.extend(pattern.map(|pattern| (member, pattern)));
        }
        Ok(Self { envelope, json, has_schema, schema_span: options.span(SCHEMA_INCLUDE), includes })
    }

    pub(crate) fn name(&self) -> &'static str {
        self.envelope.name
    }

    pub(in crate::format) fn is_lenient(&self) -> bool {
        self.json.ignore_parse_errors
    }

    pub(in crate::format) fn metadata_fields(&self) -> Fields {
        let field = |it: &Metadata| Field::new(it.key, it.kind.data_type(), true);
        self.envelope.metadata.iter().map(field).collect()
    }

    pub(in crate::format) fn refuse_schema(&self) -> Result<()> {
        if !self.has_schema {
            return Ok(());
        }
        Err(Error::unsupported(format!("a table with '{SCHEMA_INCLUDE}' cannot be written"))
            .at(self.schema_span)
            .with_help("write to a table that does not have the option"))
    }
}
