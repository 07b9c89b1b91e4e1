//! The connectors and formats of a session, and opening a table with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::execution::SessionState;
use windrow_udtf::{LookupTable, Source, StreamTable};

use super::confinement::Confinement;
use super::contract::{Connector, ConnectorContext};
use super::dry_run::{DryRunSource, Obstacles};
use super::identity::Identity;
use super::lookup::{Caching, WholeTable};
use super::print::Console;
use super::sink::Sink;
use super::spec::{PAIMON, TableSpec};
use super::watermark::WatermarkOptions;
use super::{builtin, input, jdbc, metadata};
use crate::error::{Error, Result};
use crate::format::Formats;
use crate::options::nearest;

/// The table of an INSERT, open for writing.
pub(crate) struct Destination {
    /// `database.table`, after the catalog unless that is the default one.
    pub(crate) path: String,
    pub(crate) table: TableSpec,
    pub(crate) identity: Identity,
    pub(crate) sink: Box<dyn Sink>,
}

/// Opens the tables of a session that have a `'connector'`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Connectors {
    /// The connectors that a program has added, by name.
    added: BTreeMap<String, Arc<dyn Connector>>,
    pub(crate) formats: Formats,
    /// The rows that a program has registered, by name.
    pub(crate) inputs: BTreeMap<String, input::Feed>,
    /// Set if no job is to run.
    pub(crate) obstacles: Option<Obstacles>,
    /// Set if a cluster is to run the job.
    pub(crate) confinement: Option<Confinement>,
}

impl Connectors {
    pub(crate) fn add(&mut self, name: &str, connector: Arc<dyn Connector>) -> Result<()> {
        if name == input::CONNECTOR || self.names().contains(&name) {
            return Err(Error::script(format!("there is already a connector '{name}'")));
        }
        self.added.insert(name.to_owned(), connector);
        Ok(())
    }

    /// What a checkpoint knows the table by.
    pub(crate) fn identity(&self, spec: &TableSpec) -> Identity {
        let name = spec.options.get("connector").unwrap_or_default();
        match (self.added.get(name), builtin::connector(name)) {
            (Some(added), _) => Identity::by_options(spec, added.identifying_options()),
            (None, Some(builtin)) => Identity::of(spec, builtin.identifying_options()),
            (None, None) => Identity::of(spec, &[input::NAME]),
        }
    }

    /// Checks a table's options, and opens it.
    pub(crate) fn stream(&self, mut spec: TableSpec) -> Result<StreamTable> {
        self.confinement.iter().try_for_each(|it| it.admit(&mut spec))?;
        let (name, watermark) = (spec.name.clone(), WatermarkOptions::take(&mut spec.options)?);
        let identity = self.identity(&spec).encode()?;
        Ok(watermark.apply(StreamTable::new(name, self.source(spec)?).with_identity(identity)))
    }

    /// Checks a table's options, and opens it for a lookup join.
    pub(crate) fn lookup(&self, mut spec: TableSpec, state: &SessionState) -> Result<LookupTable> {
        self.confinement.iter().try_for_each(|it| it.admit(&mut spec))?;
        WatermarkOptions::take(&mut spec.options)?;
        let (name, connector) = (spec.name.clone(), spec.options.get("connector"));
        let is_stream = connector == Some("upsert-kafka");
        if connector == Some("jdbc") {
            spec.options.take("connector");
            return Ok(LookupTable::new(name, jdbc::dimension(spec, state)?));
        }
        let key = spec.primary_key.clone();
        let reload = Caching::take(&mut spec.options)?.reload();
        let source = (!is_stream).then(|| self.source(spec)).transpose()?;
        let Some(source) = source.filter(|source| source.is_bounded()) else {
            let message = format!("`{name}` never ends, so looking it up is not supported");
            return Err(Error::unsupported(message)
                .with_help("give it a PRIMARY KEY and a WATERMARK, and join it AS OF an event time")
                .with_help("or write it to a Paimon table with a primary key, and look that up"));
        };
        let table = StreamTable::new(&name, source).with_primary_key(key)?;
        let whole = WholeTable::of_stream(name.clone(), table, reload, state);
        Ok(LookupTable::new(name, Arc::new(whole)))
    }

    fn source(&self, mut spec: TableSpec) -> Result<Arc<dyn Source>> {
        let feed = spec.options.get(input::NAME).and_then(|name| self.inputs.get(name));
        if let Some(feed) = feed.filter(|_| spec.options.get("connector") == Some(input::CONNECTOR))
        {
            spec.options.take("connector");
            spec.options.take(input::NAME);
            return input::source(spec, feed.clone());
        }
        let (name, connector) = self.take_connector(&mut spec)?;
        if self.added.contains_key(&name) {
            metadata::readable::<()>(&spec, &name, &[])?;
        }
        let context =
            ConnectorContext { name: &name, formats: &self.formats, console: &Console::default() };
        let mut options = std::mem::take(&mut spec.options);
        let source = connector.source(&spec, &mut options, &context)?;
        options.finish(format_args!("the {name} connector"))?;
        if self.added.contains_key(&name) && source.schema().fields() != spec.schema().fields() {
            return Err(Error::script(format!(
                "the '{name}' connector gives other columns than `{}` has",
                spec.name
            )));
        }
        Ok(match &self.obstacles {
            Some(obstacles) => Arc::new(DryRunSource(source, Arc::clone(obstacles))),
            None => source,
        })
    }

    /// Checks a table's options, and opens it for writing.
    pub(crate) async fn sink(
        &self,
        mut spec: TableSpec,
        console: &Console,
    ) -> Result<Box<dyn Sink>> {
        if spec.options.get("connector") == Some(input::CONNECTOR) {
            return Err(Error::script(format!(
                "`{}` cannot be written: a program feeds it",
                spec.name
            )));
        }
        WatermarkOptions::take(&mut spec.options)?;
        let (name, connector) = self.take_connector(&mut spec)?;
        if !["kafka", "upsert-kafka"].contains(&name.as_str()) {
            metadata::check_written::<()>(&spec, &name, &[])?;
        }
        let context = ConnectorContext { name: &name, formats: &self.formats, console };
        let mut options = std::mem::take(&mut spec.options);
        let sink = connector.sink(&spec, &mut options, &context).await?;
        options.finish(format_args!("the {name} connector"))?;
        Ok(sink)
    }

    fn names(&self) -> Vec<&str> {
        let mut names = Vec::from(builtin::connectors().map(|(name, _)| name));
        names.extend(self.added.keys().map(String::as_str).chain([PAIMON]));
        names.sort_unstable();
        names
    }

    fn take_connector(&self, spec: &mut TableSpec) -> Result<(String, Arc<dyn Connector>)> {
        let wanted = spec.options.take_required("connector")?;
        if let Some(found) =
            builtin::connector(&wanted).or_else(|| self.added.get(&wanted).cloned())
        {
            return Ok((wanted, found));
        }
        let names = self.names();
        let error = match nearest(&wanted, names.clone()) {
            _ if wanted.ends_with("-cdc") => {
                Error::unsupported(format!("the CDC connector '{wanted}' is not supported"))
                    .with_help("the CDC connectors are mysql-cdc and postgres-cdc")
            }
            Some(near) => Error::script(format!("there is no connector '{wanted}'"))
                .with_help(format!("did you mean '{near}'?")),
            None => Error::unsupported(format!("the connector '{wanted}' is not supported"))
                .with_help(format!("the connectors are {}", names.join(", "))),
        };
        Err(error.at(spec.options.span("connector")))
    }
}
