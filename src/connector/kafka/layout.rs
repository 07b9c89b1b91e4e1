//! Which columns of a table are in the key of a message, and which in its value.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields};
use windrow_udtf::ChangelogMode;

use crate::connector::{StoredColumn, TableSpec};
use crate::error::{Error, Result};
use crate::format::{Format, Formats};
use crate::options::Options;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::connector) enum Flavor {
    /// `kafka`
    Append,
    /// `upsert-kafka`, whose key is the primary key.
    Upsert,
}

impl Flavor {
    pub(super) fn name(self) -> &'static str {
        if self == Self::Upsert { "upsert-kafka" } else { "kafka" }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub(super) flavor: Flavor,
    pub(super) key: Option<Part>,
    pub(super) value: Part,
}

/// The key or the value.
#[derive(Debug, Clone)]
pub(super) struct Part {
    pub(super) format: Arc<dyn Format>,
    /// Positions among the table's columns.
    pub(super) columns: Vec<usize>,
    /// The same columns, by their names in the message.
    pub(super) fields: Fields,
}

impl Layout {
    pub(super) fn from_options(
        spec: &TableSpec,
        options: &mut Options,
        flavor: Flavor,
        formats: &Formats,
    ) -> Result<Self> {
        let is_stored =
            |at: &usize| spec.metadata.iter().all(|it| it.name != spec.columns[*at].name);
        let mut stored: Vec<_> = (0..spec.columns.len()).filter(is_stored).collect();
        let prefix = options.take("key.fields-prefix").unwrap_or_default();
        let key = key_part(spec, options, flavor, formats, &stored, &prefix)?;
        let choices = [("ALL", true), ("EXCEPT_KEY", false)];
        if !options.take_choice("value.fields-include", &choices)?.unwrap_or(true) {
            stored.retain(|at| key.iter().all(|key| !key.columns.contains(at)));
        } else if !prefix.is_empty() {
            let message = "'key.fields-prefix' needs 'value.fields-include' = 'EXCEPT_KEY'";
            return Err(Error::script(message).at(options.span("key.fields-prefix")));
        }
        let plain = formats.take(options)?;
        let format = match (plain, options.within("value.", |options| formats.take(options))?) {
            (Some(format), None) | (None, Some(format)) => format,
            (Some(_), Some(_)) => {
                let message = "'format' and 'value.format' cannot both be set";
                return Err(Error::script(message).at(options.span("format")));
            }
            (None, None) => {
                let key = if flavor == Flavor::Upsert { "value.format" } else { "format" };
                return Err(options.missing(key));
            }
        };
        check_changelog_mode(spec, options, flavor, format.changelog_mode())?;
        Ok(Self { flavor, key, value: Part::new(spec, format, stored, "")? })
    }

    pub(super) fn changelog_mode(&self) -> ChangelogMode {
        match self.flavor {
            Flavor::Append => self.value.format.changelog_mode(),
            Flavor::Upsert => ChangelogMode::Upsert,
        }
    }
}

/// Checks that the connector and the primary key suit the `mode` of the value's format.
fn check_changelog_mode(
    spec: &TableSpec,
    options: &Options,
    flavor: Flavor,
    mode: ChangelogMode,
) -> Result<()> {
    let error = match (flavor, mode, spec.primary_key.is_empty()) {
        (Flavor::Append, ChangelogMode::InsertOnly, false) => {
            return Err(Error::script(
                "a 'kafka' table cannot have a PRIMARY KEY, unless its format has changes",
            )
            .with_help("'upsert-kafka' writes by a key; 'key.fields' fills a message's key"));
        }
        (Flavor::Append, ChangelogMode::Upsert, true) => {
            Error::script("a table whose format replaces rows by their key needs a PRIMARY KEY")
        }
        (Flavor::Append, ..) | (Flavor::Upsert, ChangelogMode::InsertOnly, _) => return Ok(()),
        (Flavor::Upsert, ..) => {
            Error::script("an 'upsert-kafka' table needs a format of plain rows, not of changes")
                .with_help("the 'kafka' connector reads and writes this format")
        }
    };
    Err(error.at(options.span("value.format").or(options.span("format"))))
}

impl Part {
    fn new(
        spec: &TableSpec,
        format: Arc<dyn Format>,
        columns: Vec<usize>,
        prefix: &str,
    ) -> Result<Self> {
        let field = |at: &usize| {
            let StoredColumn { name, sql_type, .. } = &spec.columns[*at];
            Field::new(&name[prefix.len()..], sql_type.to_arrow(), true)
        };
        let fields = columns.iter().map(field).collect();
        format.check(&fields)?;
        Ok(Self { format, columns, fields })
    }
}

fn key_part(
    spec: &TableSpec,
    options: &mut Options,
    flavor: Flavor,
    formats: &Formats,
    stored: &[usize],
    prefix: &str,
) -> Result<Option<Part>> {
    let names = match (flavor, &spec.primary_key[..]) {
        (Flavor::Append, _) => options.take("key.fields").map(|names| list(&names)),
        (Flavor::Upsert, []) => {
            return Err(Error::script("an 'upsert-kafka' table needs a PRIMARY KEY"));
        }
        (Flavor::Upsert, key) => Some(key.to_vec()),
    };
    let (format, names) = match (options.within("key.", |options| formats.take(options))?, names) {
        (None, None) => return Ok(None),
        (Some(format), _) if format.changelog_mode() != ChangelogMode::InsertOnly => {
            return Err(Error::script("a key needs a format of plain rows, not of changes")
                .at(options.span("key.format"))
                .with_help("the keys of Debezium's, Canal's and Maxwell's messages are 'json'"));
        }
        (Some(format), Some(names)) if !names.is_empty() => (format, names),
        (Some(_), _) => return Err(options.missing("key.fields").at(options.span("key.format"))),
        (None, _) => return Err(options.missing("key.format").at(options.span("key.fields"))),
    };
    let position = |name: &String| {
        let problem = match stored.iter().find(|at| spec.columns[**at].name == *name) {
            Some(at) if name.starts_with(prefix) => return Ok(*at),
            Some(_) => format!("does not begin with the 'key.fields-prefix', '{prefix}'"),
            None => "is not a stored column".to_owned(),
        };
        Err(Error::script(format!("the key's field `{name}` {problem}"))
            .at(options.span("key.fields")))
    };
    Part::new(spec, format, names.iter().map(position).collect::<Result<_>>()?, prefix).map(Some)
}

/// A list as Flink writes it in an option: `a;b`.
pub(super) fn list(text: &str) -> Vec<String> {
    text.split(';').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}
