//! A table with `'connector' = 'paimon'`, which lies at a `'path'` and is in no warehouse.

use paimon::catalog::Identifier;

use super::handle::Handle;
use super::store::{DryRunTables, Store, name_of};
use super::table::PaimonTable;
use super::{definition, options};
use crate::connector::TableSpec;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::storage::S3Settings;

/// How the options begin that say how a table is read.
const READ_OPTIONS: [&str; 3] = ["scan.", "consumer-id", "windrow."];

pub(crate) struct Located {
    pub(crate) table: PaimonTable,
    /// The options that are left for a query.
    pub(crate) read_options: Options,
}

impl Located {
    /// Creates a table that `is_written`, unless `'auto-create'` says otherwise. One that exists
    /// must have the declared columns and keys.
    pub(crate) async fn open(
        mut spec: TableSpec,
        (s3, dry_run): (&S3Settings, Option<&DryRunTables>),
        is_written: bool,
    ) -> Result<Self> {
        let span = spec.options.span("path");
        spec.options.take("connector");
        let location = spec.options.take_required("path")?;
        let creates = spec.options.take_bool("auto-create")?.unwrap_or(is_written);
        let store = Store::open(&location, &S3Settings::take(&mut spec.options).or(s3));
        let store = store.map_err(|error| error.at(span))?.for_dry_run(dry_run)?;
        let mut read_options = Options::default();
        for (key, value) in spec.options.clone().iter() {
            if READ_OPTIONS.iter().any(|start| key.starts_with(start)) && !options::is_tunable(key)
            {
                read_options.insert(key, value, spec.options.span(key));
                spec.options.take(key);
            }
        }

        let (wanted, path) = (definition::to_schema(&spec)?, store.root());
        let (parent, _) = path.rsplit_once('/').unwrap_or_default();
        let name = Identifier::new(name_of(parent).trim_end_matches(".db"), name_of(path));
        let open = || Handle::open(&store, name.clone(), path.to_owned());
        if (creates || store.is_out_of_sight()) && open().await?.is_none() {
            Handle::put_schema(&store, path, &wanted).await?;
        }
        let Some(handle) = open().await? else {
            return Err(Error::io(format!("there is no Paimon table at '{location}'"))
                .at(span)
                .with_help("a table in a warehouse is at WAREHOUSE/DATABASE.db/TABLE")
                .with_help("'auto-create' = 'true' creates an empty one"));
        };
        let is_declared = |key: &str| options::is_fixed(key) && spec.options.get(key).is_some();
        definition::check_same(&handle.table, &wanted, &spec, is_declared).map_err(|error| {
            error.without_help().with_help("declare the stored columns and the keys as they are")
        })?;
        spec.options.take("primary-key");
        spec.options.take("partition");
        Ok(Self { table: PaimonTable { handle }.tuned(&spec.options)?, read_options })
    }
}
