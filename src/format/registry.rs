//! The formats of messages that a session knows, by the value of the option `'format'`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::csv::CsvFormat;
use super::json::{CdcFormat, ENVELOPES, JsonFormat};
use super::message::{Format, FormatFactory};
use super::raw::RawFormat;
use crate::error::{Error, Result};
use crate::options::Options;

#[derive(Clone)]
pub(crate) struct Formats(BTreeMap<String, FormatFactory>);

impl Default for Formats {
    fn default() -> Self {
        let mut formats = Self(BTreeMap::new());
        formats.insert("csv", CsvFormat::from_options);
        formats.insert("json", JsonFormat::from_options);
        formats.insert("raw", RawFormat::from_options);
        for envelope in ENVELOPES {
            formats
                .insert(envelope.name, move |options| CdcFormat::from_options(envelope, options));
        }
        formats
    }
}

impl Formats {
    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn insert<F: Format + 'static>(
        &mut self,
        name: &str,
        factory: impl Fn(&mut Options) -> Result<F> + Send + Sync + 'static,
    ) {
        self.0.insert(name.to_owned(), Arc::new(move |options| Ok(Arc::new(factory(options)?))));
    }

    /// Takes `'format'` and the options of the format that it names, if it is there.
    pub(crate) fn take(&self, options: &mut Options) -> Result<Option<Arc<dyn Format>>> {
        let Some(name) = options.take("format") else { return Ok(None) };
        let Some(factory) = self.0.get(&name) else {
            let names = Vec::from_iter(self.0.keys().map(String::as_str)).join("', '");
            let help = format!("the formats of a message are '{names}'");
            return Err(unsupported_format(&name, options).with_help(help));
        };
        factory(options).map(Some)
    }
}

impl fmt::Debug for Formats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// The error for a `'format'` that Windrow lacks.
pub(crate) fn unsupported_format(name: &str, options: &Options) -> Error {
    Error::unsupported(format!("the format '{name}' is not supported")).at(options.span("format"))
}
