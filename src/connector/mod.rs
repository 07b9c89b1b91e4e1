//! Where rows come from and where they go: a folder or file for each connector.

mod blackhole;
mod buffer;
mod confinement;
mod datagen;
pub(crate) mod filesystem;
mod guard;
mod identity;
pub(crate) mod input;
mod jdbc;
mod journal;
mod kafka;
mod lookup;
mod loss;
mod metadata;
pub(crate) mod paimon;
mod print;
mod refusal;
mod rehearsed;
mod sink;
mod spec;
mod watermark;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use buffer::SinkMemory;
pub(crate) use confinement::Confinement;
use datafusion::execution::SessionState;
pub(crate) use identity::Identity;
pub(crate) use journal::Journal;
pub(crate) use metadata::MetadataColumn;
pub(crate) use print::Console;
pub(crate) use refusal::RefusedRow;
pub(crate) use sink::{Home, ONLY_COMMIT, OwnWriter, Owner, PendingCommit, Sink, SinkMode};
pub(crate) use spec::{StoredColumn, TableSpec};
use windrow_udtf::{LookupTable, Source, StreamTable};

use self::lookup::{Caching, WholeTable};
use self::rehearsed::{Obstacles, Rehearsed};
use self::watermark::WatermarkOptions;
use crate::error::{Error, Result};
use crate::options::nearest;

/// The metric in which a scan that is no `Source` counts its rows, for the job's summary.
pub(crate) const ROWS_READ: &str = "rows_read";

#[derive(Debug, Clone, Copy)]
enum Connector {
    Blackhole,
    Datagen,
    Filesystem,
    Jdbc,
    Kafka,
    Print,
    UpsertKafka,
}

/// By the value of the option `'connector'`.
const CONNECTORS: [(&str, Connector); 7] = [
    ("blackhole", Connector::Blackhole),
    ("datagen", Connector::Datagen),
    ("filesystem", Connector::Filesystem),
    ("jdbc", Connector::Jdbc),
    ("kafka", Connector::Kafka),
    ("print", Connector::Print),
    ("upsert-kafka", Connector::UpsertKafka),
];

/// The table of an INSERT, open for writing.
pub(crate) struct Destination {
    /// `database.table`, after the catalog unless that is the default one.
    pub(crate) path: String,
    pub(crate) table: TableSpec,
    pub(crate) sink: Box<dyn Sink>,
}

/// Opens the tables of a session that have a `'connector'`, for reading.
#[derive(Debug, Clone, Default)]
pub(crate) struct Sources {
    /// The rows that a program has registered, by name.
    pub(crate) inputs: BTreeMap<String, input::Feed>,
    /// Set if no job is to run.
    pub(crate) obstacles: Option<Obstacles>,
    /// Set if a cluster is to run it.
    pub(crate) confinement: Option<Confinement>,
}

impl Sources {
    /// Checks a table's options, and opens it.
    pub(crate) fn stream(&self, mut spec: TableSpec) -> Result<StreamTable> {
        self.confinement.iter().try_for_each(|it| it.admit(&mut spec))?;
        let (name, watermark) = (spec.name.clone(), WatermarkOptions::take(&mut spec.options)?);
        let identity = Identity::of(&spec).encode()?;
        Ok(watermark.apply(StreamTable::new(name, self.source(spec)?).with_identity(identity)))
    }

    /// Checks a table's options, and opens it for a lookup join.
    pub(crate) fn lookup(&self, mut spec: TableSpec, state: &SessionState) -> Result<LookupTable> {
        self.confinement.iter().try_for_each(|it| it.admit(&mut spec))?;
        WatermarkOptions::take(&mut spec.options)?;
        let (name, connector) = (spec.name.clone(), spec.options.get("connector"));
        let is_stream = connector == Some("upsert-kafka");
        if connector == Some("jdbc") {
            take_connector(&mut spec)?;
            return Ok(LookupTable::new(name, jdbc::dimension(spec, state)?));
        }
        let reload = Caching::take(&mut spec.options)?.reload();
        let source = (!is_stream).then(|| self.source(spec)).transpose()?;
        let Some(source) = source.filter(|source| source.is_bounded()) else {
            let message =
                format!("a temporal join with `{name}`, which never ends, is not supported");
            return Err(Error::unsupported(message)
                .with_help("write it to a Paimon table with a primary key, and look that up"));
        };
        let whole =
            WholeTable::of_stream(name.clone(), StreamTable::new(&name, source), reload, state);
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
        let source = open(take_connector(&mut spec)?, spec)?;
        Ok(match &self.obstacles {
            Some(obstacles) => Arc::new(Rehearsed(source, Arc::clone(obstacles))),
            None => source,
        })
    }
}

fn open(connector: (&str, Connector), spec: TableSpec) -> Result<Arc<dyn Source>> {
    Ok(match connector {
        (_, Connector::Jdbc) => jdbc::source(spec)?,
        (_, Connector::Datagen) => datagen::source(spec)?,
        (_, Connector::Filesystem) => filesystem::source(spec)?,
        (_, Connector::Kafka) => kafka::source(spec)?,
        (name, Connector::UpsertKafka) => {
            return Err(Error::unsupported(format!("reading an '{name}' table is not supported"))
                .with_help("the 'kafka' connector reads the same topic as rows that only append"));
        }
        (name, Connector::Blackhole | Connector::Print) => {
            return Err(Error::script(format!(
                "`{}` cannot be read: the '{name}' connector only takes rows",
                spec.name
            )));
        }
    })
}

/// Checks the options of a table that has a `'connector'`, and opens it for writing.
pub(crate) async fn sink(mut spec: TableSpec, console: &Console) -> Result<Box<dyn Sink>> {
    if spec.options.get("connector") == Some(input::CONNECTOR) {
        return Err(Error::script(format!(
            "`{}` cannot be written: a program feeds it",
            spec.name
        )));
    }
    WatermarkOptions::take(&mut spec.options)?;
    let (name, connector) = take_connector(&mut spec)?;
    if !matches!(connector, Connector::Kafka | Connector::UpsertKafka) {
        metadata::check_written::<()>(&spec, name, &[])?;
    }
    match connector {
        Connector::Blackhole => blackhole::sink(spec),
        Connector::Datagen => Err(Error::script(format!(
            "`{}` cannot be written: the '{name}' connector only gives rows",
            spec.name
        ))),
        Connector::Filesystem => filesystem::sink(spec, console.zone()).await,
        Connector::Jdbc => jdbc::sink(spec, console.zone()),
        Connector::Kafka => kafka::sink(spec, kafka::Flavor::Append, console.zone()),
        Connector::Print => print::sink(spec, console),
        Connector::UpsertKafka => kafka::sink(spec, kafka::Flavor::Upsert, console.zone()),
    }
}

fn take_connector(spec: &mut TableSpec) -> Result<(&'static str, Connector)> {
    let wanted = spec.options.take_required("connector")?;
    if let Some(found) = CONNECTORS.into_iter().find(|(name, _)| *name == wanted) {
        return Ok(found);
    }
    let mut names = [&CONNECTORS.map(|(name, _)| name)[..], &[paimon::CONNECTOR]].concat();
    names.sort_unstable();
    let error = match nearest(&wanted, names.clone()) {
        _ if wanted.ends_with("-cdc") => {
            Error::unsupported(format!("the CDC connector '{wanted}' is not supported"))
                .with_help("a 'jdbc' table can be read once, or looked up as it changes")
        }
        Some(near) => Error::script(format!("there is no connector '{wanted}'"))
            .with_help(format!("did you mean '{near}'?")),
        None => Error::unsupported(format!("the connector '{wanted}' is not supported"))
            .with_help(format!("the connectors are {}", names.join(", "))),
    };
    Err(error.at(spec.options.span("connector")))
}
