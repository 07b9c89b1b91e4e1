//! A `jdbc` table, looked up by key: one query for many keys of a batch that are not in the cache.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use async_trait::async_trait;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::SessionState;
use windrow_udtf::{Lookup, LookupFunction, LookupSource, StreamTable};

use super::address::Flavor;
use super::cache::{Answer, Cache};
use super::cell::{Cell, group_by};
use super::database::{Database, Purpose};
use super::dialect::portions;
use super::scan::JdbcSource;
use super::settings::JdbcSettings;
use super::zone;
use crate::connector::TableSpec;
use crate::connector::lookup::{Caching, WholeTable};
use crate::error::{Error, Result};

/// Checks the table's options, and opens no connection.
pub(in crate::connector) fn dimension(
    spec: TableSpec,
    state: &SessionState,
) -> Result<Arc<dyn LookupSource>> {
    let name = spec.name.clone();
    let settings = Arc::new(JdbcSettings::new(spec)?);
    Ok(match settings.caching {
        Caching::Full { reload } => {
            let table = StreamTable::new(&name, Arc::new(JdbcSource(settings)));
            Arc::new(WholeTable::of_stream(name, table, reload, state))
        }
        Caching::None | Caching::Partial(_) => {
            Arc::new(ByKey { name, settings, zone: zone::of_session(state.config_options()) })
        }
    })
}

#[derive(Debug)]
struct ByKey {
    name: String,
    settings: Arc<JdbcSettings>,
    /// The session's time zone.
    zone: String,
}

impl LookupSource for ByKey {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.settings.schema)
    }

    fn open(&self, lookup: Lookup) -> DataFusionResult<Box<dyn LookupFunction>> {
        if lookup.key.is_empty() {
            let message = format!(
                "a lookup of `{}` needs a column of it to be equal to a value of the stream",
                self.name
            );
            let help =
                "add such a condition to ON, or hold the whole table: 'lookup.cache' = 'FULL'";
            return Err(Error::script(message).with_help(help).into());
        }
        let settings = Arc::clone(&self.settings);
        let converter = |columns: &[usize]| {
            let field = |at: &usize| SortField::new(settings.schema.field(*at).data_type().clone());
            RowConverter::new(columns.iter().map(field).collect())
        };
        let retries = lookup.is_bounded.then_some(settings.lookup_retries);
        Ok(Box::new(KeyFinder {
            database: Database::new(Arc::clone(&settings), Purpose::Read, retries, &self.zone),
            cache: match settings.caching {
                Caching::Partial(limits) => Some(Cache::new(limits)),
                Caching::None | Caching::Full { .. } => None,
            },
            flavor: settings.address.flavor,
            schema: Arc::new(settings.schema.project(&lookup.columns)?),
            keys: converter(&lookup.key)?,
            rows: converter(&lookup.columns)?,
            lookup,
        }))
    }
}

struct KeyFinder {
    database: Database,
    cache: Option<Cache>,
    flavor: Flavor,
    lookup: Lookup,
    /// That of the rows that it gives.
    schema: SchemaRef,
    keys: RowConverter,
    rows: RowConverter,
}

impl KeyFinder {
    async fn rows_of(&mut self, keys: &[ArrayRef]) -> Result<RecordBatch> {
        let (encoded, now) = (self.keys.convert_columns(keys)?, Instant::now());
        let key_of = |row: u32| encoded.row(row as usize).data();
        let (mut answers, mut unknown) = (Vec::new(), Vec::new());
        for row in group_by(keys, encoded.num_rows())?.into_iter().map(|group| group[0]) {
            match self.cache.as_mut().and_then(|cache| cache.get(key_of(row), now)) {
                Some(answer) => answers.push(answer),
                None => unknown.push(row),
            }
        }
        let values = Cell::rows(&take_arrays(keys, &UInt32Array::from(unknown.clone()), None)?)?;
        let (unknown, values): (Vec<_>, Vec<_>) =
            unknown.into_iter().zip(values).filter(|(_, key)| self.can_be_stored(key)).unzip();
        let mut unknown = unknown.into_iter();
        for portion in portions(&values) {
            let mut found = self.ask(portion).await?;
            for key in unknown.by_ref().take(portion.len()).map(key_of) {
                let answer = Answer::from(found.remove(key).unwrap_or_default());
                self.cache.iter_mut().for_each(|cache| cache.put(key, Arc::clone(&answer), now));
                answers.push(answer);
            }
        }
        let parser = self.rows.parser();
        let rows = answers.iter().flat_map(|answer| answer.iter()).map(|row| parser.parse(row));
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), self.rows.convert_rows(rows)?)?)
    }

    /// PostgreSQL refuses even to compare with a text that has the character NUL.
    fn can_be_stored(&self, key: &[Cell]) -> bool {
        key.iter().all(|cell| match cell {
            Cell::Null => false,
            Cell::Text(text) => self.flavor != Flavor::Postgres || !text.contains('\0'),
            _ => true,
        })
    }

    /// The rows that the database takes to have one of `keys`, by the key that they do have.
    async fn ask(&mut self, keys: &[Vec<Cell>]) -> Result<HashMap<Box<[u8]>, Vec<Box<[u8]>>>> {
        let Lookup { columns, key, .. } = &self.lookup;
        let dialect = self.database.dialect().await?;
        let rows = self.database.send(&mut dialect.find(columns, key, keys)).await?;
        let rows = dialect.decode(rows, columns, &self.schema);
        let rows = rows.map_err(|misfit| self.database.failed(misfit.into_error()))?;
        let key: Vec<_> =
            key.iter().filter_map(|at| columns.iter().position(|it| it == at)).collect();
        let keys = self.keys.convert_columns(rows.project(&key)?.columns())?;
        let mut found = HashMap::<_, Vec<_>>::new();
        for (key, row) in keys.iter().zip(&self.rows.convert_columns(rows.columns())?) {
            found.entry(key.data().into()).or_default().push(row.data().into());
        }
        Ok(found)
    }
}

#[async_trait]
impl LookupFunction for KeyFinder {
    async fn find(&mut self, keys: &[ArrayRef]) -> DataFusionResult<Option<RecordBatch>> {
        Ok(Some(self.rows_of(keys).await?))
    }
}
