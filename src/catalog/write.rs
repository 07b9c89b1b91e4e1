//! Finding the table that an INSERT writes.

use super::suggest::did_you_mean;
use super::table::check_distinct;
use super::{Catalog, Object};
use crate::connector::paimon::PartitionValues;
use crate::connector::{Console, Destination, Sink, TableSpec};
use crate::error::{Error, Result};
use crate::sql::{self, Insert, Name};

impl Catalog {
    /// Opens the table, which writes nothing yet, and checks the columns that `insert` names.
    pub(crate) async fn open_sink(
        &self,
        insert: &Insert,
        console: &Console,
    ) -> Result<Destination> {
        let name = &insert.table;
        let path = self.path(name)?;
        let shown = format!("{}.{}", path.database, path.table);
        let destination = |spec, sink| {
            self.destination(shown, TableSpec { name: name.to_string(), ..spec }, sink)
        };
        let table = match self.object(&path) {
            Some(Object::View(_)) => {
                return Err(Error::script(format!("`{name}` is a view, so it cannot take rows")));
            }
            Some(Object::Table(table)) => {
                let mut spec = table.written_spec();
                spec.options.overlay(&insert.options);
                check_columns(insert, &spec)?;
                if table.is_located() {
                    self.located(spec, true).await?.table
                } else if insert.overwrites {
                    return Err(Error::unsupported("INSERT OVERWRITE needs a Paimon table"));
                } else {
                    return Ok(destination(
                        spec.clone(),
                        self.connectors.sink(spec, console).await?,
                    ));
                }
            }
            None => self.existing_paimon_table(name, &path).await?.tuned(&insert.options)?,
        };
        let spec = table.spec()?;
        check_columns(insert, &spec)?;
        let overwrite =
            insert.overwrites.then(|| partition_values(&spec, &insert.partition, console.zone()));
        Ok(destination(spec, table.sink(overwrite.transpose()?.as_ref()).await?))
    }

    fn destination(&self, path: String, table: TableSpec, sink: Box<dyn Sink>) -> Destination {
        Destination { path, identity: self.connectors.identity(&table), table, sink }
    }

    /// A table that has a `'connector'`, with `sink` in place of its own.
    #[cfg(feature = "ballista")]
    pub(crate) fn with_sink(&self, insert: &Insert, sink: Box<dyn Sink>) -> Result<Destination> {
        let path = self.path(&insert.table)?;
        let Some(Object::Table(table)) = self.object(&path) else {
            return Err(Error::internal(format!("`{}` has no connector", insert.table)));
        };
        let table = TableSpec { name: insert.table.to_string(), ..table.written_spec() };
        Ok(self.destination(format!("{}.{}", path.database, path.table), table, sink))
    }
}

/// Reads `key = 'value'` pairs. An instant with no offset is in `zone`.
pub(super) fn partition_values(
    spec: &TableSpec,
    pairs: &[(Name, Name)],
    zone: &str,
) -> Result<PartitionValues> {
    let read = |(key, value): &(Name, Name)| {
        let keys = spec.columns.iter().filter(|column| spec.partition_keys.contains(&column.name));
        let Some(column) = keys.clone().find(|column| column.name == key.text) else {
            let error = Error::script(format!("`{}` has no partition key `{key}`", spec.name));
            return Err(did_you_mean(
                error.at(key.span),
                &key.text,
                keys.map(|it| it.name.as_str()),
            ));
        };
        let wrong = || {
            Error::script(format!("'{value}' is no {}, which `{key}` is", column.sql_type))
                .at(value.span)
        };
        let value =
            sql::read_constant(&value.text, &column.sql_type.to_arrow(), zone).ok_or_else(wrong)?;
        Ok((key.text.clone(), value))
    };
    pairs.iter().map(read).collect()
}

fn check_columns(insert: &Insert, spec: &TableSpec) -> Result<()> {
    let partition = || insert.partition.iter().map(|(column, _)| column);
    check_distinct(partition().chain(&insert.columns))?;
    let check = |name: &Name, known: Vec<&str>, role: &str| {
        if known.contains(&name.text.as_str()) {
            return Ok(());
        }
        let error = Error::script(format!("`{}` has no {role} `{name}`", insert.table));
        Err(did_you_mean(error.at(name.span), &name.text, known))
    };
    let keys = || spec.partition_keys.iter().map(String::as_str).collect();
    partition().try_for_each(|name| check(name, keys(), "partition key"))?;
    let stored = || spec.columns.iter().map(|column| column.name.as_str()).collect();
    insert.columns.iter().try_for_each(|name| check(name, stored(), "stored column"))
}
