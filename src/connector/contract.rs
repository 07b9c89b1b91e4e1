//! What a connector must provide: the value of `'connector'` in a table's options names one.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use windrow_udtf::Source;

use super::print::Console;
use super::sink::Sink;
use super::spec::TableSpec;
use crate::error::{Error, Result};
use crate::format::{Format, Formats};
use crate::options::Options;

/// Opens the tables of one kind, for reading, for writing or for both.
///
/// Both methods take the options that they understand from `options`. Windrow then refuses any that
/// are left, so a misspelt option is never ignored. Neither may connect to anything or change
/// anything yet, because `EXPLAIN` and `windrow check` call them too.
#[async_trait]
pub trait Connector: Debug + Send + Sync {
    /// Opens `table` for reading. The source's schema is that of [`TableSpec::schema`].
    ///
    /// # Errors
    /// If an option or a column does not suit it. By default, always.
    fn source(
        &self,
        table: &TableSpec,
        _options: &mut Options,
        context: &ConnectorContext,
    ) -> Result<Arc<dyn Source>> {
        let (table, name) = (table.name(), context.name);
        Err(Error::script(format!(
            "`{table}` cannot be read: the '{name}' connector only takes rows"
        )))
    }

    /// Opens `table` for writing.
    ///
    /// # Errors
    /// If an option or a column does not suit it. By default, always.
    async fn sink(
        &self,
        table: &TableSpec,
        _options: &mut Options,
        context: &ConnectorContext<'_>,
    ) -> Result<Box<dyn Sink>> {
        let (table, name) = (table.name(), context.name);
        Err(Error::script(format!(
            "`{table}` cannot be written: the '{name}' connector only gives rows"
        )))
    }

    /// The options that say which rows a table has, as an address does and a timeout does not. A job
    /// refuses to go on from its checkpoint if one of them has changed for a source.
    ///
    /// Their values are kept in checkpoints and shown in messages, so do not name a password.
    fn identifying_options(&self) -> &[&str];
}

/// What a [`Connector`] may use of its session.
#[derive(Clone, Copy)]
pub struct ConnectorContext<'a> {
    /// The value of `'connector'`.
    pub(super) name: &'a str,
    pub(super) formats: &'a Formats,
    pub(super) console: &'a Console,
}

impl ConnectorContext<'_> {
    /// Takes the option `'format'`, and the options of the format that it names.
    ///
    /// # Errors
    /// If it is missing, there is no such format, or one of the format's options is wrong.
    pub fn take_format(&self, options: &mut Options) -> Result<Arc<dyn Format>> {
        self.formats.take(options)?.ok_or_else(|| options.missing("format"))
    }
}
