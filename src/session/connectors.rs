//! A program's own connectors and formats.

use std::sync::Arc;

use super::Session;
use crate::connector::{Connector, Format, Options};
use crate::error::{Error, Result};

impl Session {
    /// Lets tables say `'connector' = 'name'`. The module [`connector`](crate::connector) has an example.
    ///
    /// # Errors
    /// If there is already a connector of that name.
    pub fn register_connector(
        &mut self,
        name: &str,
        connector: impl Connector + 'static,
    ) -> Result<()> {
        self.catalog.connectors.add(name, Arc::new(connector))
    }

    /// Lets tables of messages, such as Kafka's, say `'format' = 'name'`. `factory` takes the options
    /// that the format understands. By convention they begin with its name, as in `'name.strict'`.
    ///
    /// # Errors
    /// If there is already a format of that name.
    pub fn register_format<F: Format + 'static>(
        &mut self,
        name: &str,
        factory: impl Fn(&mut Options) -> Result<F> + Send + Sync + 'static,
    ) -> Result<()> {
        let formats = &mut self.catalog.connectors.formats;
        if formats.contains(name) {
            return Err(Error::script(format!("there is already a format '{name}'")));
        }
        formats.insert(name, factory);
        Ok(())
    }
}
