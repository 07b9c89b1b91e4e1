//! Opening a Paimon table for a query: to be followed, read once or looked up.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use windrow_udtf::StreamTable;

use super::planner::{Following, Planner};
use super::table::Table;
use super::{Path, RuntimeMode};
use crate::connector::OwnWriter;
use crate::connector::paimon::{self, PaimonTable};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::sql::{self, ObjectKind, TableName, TableUse};

impl Planner<'_> {
    /// Refuses a table that the query would follow, if its own rows would come back in that table.
    pub(super) fn unless_written(
        &mut self,
        table: Arc<dyn TableProvider>,
    ) -> Result<Arc<dyn TableProvider>> {
        let followed = self.followed.iter().find(|(_, provider)| Arc::ptr_eq(provider, &table));
        let Some(((place, _), written)) = followed.zip(self.purpose.written) else {
            return Ok(table);
        };
        let (mut reached, mut next) = (BTreeSet::new(), vec![written]);
        while let Some(from) = next.pop() {
            if reached.insert(from) {
                next.extend(self.links.iter().filter(|link| link.0 == from).map(|link| link.1));
            }
        }
        if reached.contains(place.as_str()) {
            let name = place.rsplit('/').next().unwrap_or_default();
            let reason = "the job writes it, and would read its own rows for ever";
            return Err(paimon::cannot_follow(name, reason));
        }
        self.links.push((place.clone(), written));
        Ok(table)
    }

    /// Whether a Paimon table is followed unless its options say otherwise. It `is_declared` if a
    /// Flink script can have it.
    pub(super) fn follows(&self, is_declared: bool) -> bool {
        self.purpose.following >= if is_declared { Following::Declared } else { Following::All }
    }

    pub(super) async fn paimon_table(
        &mut self,
        name: &TableName,
        path: &Path,
        mention: &TableUse,
    ) -> Result<Arc<dyn TableProvider>> {
        let mut options = self.read_options(Options::default(), mention)?;
        let (base, system) =
            path.table.split_once('$').map_or((&*path.table, None), |(a, b)| (a, Some(b)));
        let base = Path { table: base.to_owned(), ..path.clone() };
        let Some(table) = self.catalog.paimon_table(&base).await? else {
            return Err(self.catalog.not_found(ObjectKind::Table, name, path).await);
        };
        let follows = self.follows(path.database.is_in_declared_catalog());
        match system {
            Some(_) if mention.is_looked_up => {
                Err(Error::unsupported("a system table cannot be looked up"))
            }
            Some(system) => {
                let is_followed = paimon::is_followed(&mut options, follows)?
                    && self.mode == RuntimeMode::Streaming;
                if is_followed && system.eq_ignore_ascii_case("audit_log") {
                    let stream = table.audit_stream(options, self.own_writer(&table))?;
                    return Ok(self.note_followed(&table, stream));
                }
                if is_followed && system.eq_ignore_ascii_case("ro") {
                    return Err(paimon::cannot_follow(name, "it is a system table"));
                }
                table.system_table(system, options)
            }
            None => self.paimon_rows(&table, None, follows, options, mention).await,
        }
    }

    /// A table that the script has not `declared` has the definition that is stored with it. The
    /// query `follows` it even if it has no watermark.
    pub(super) async fn paimon_rows(
        &mut self,
        table: &PaimonTable,
        declared: Option<&Table>,
        follows: bool,
        mut options: Options,
        mention: &TableUse,
    ) -> Result<Arc<dyn TableProvider>> {
        if mention.is_looked_up {
            let (stored, rows) =
                (Table::from_stored(table.spec()?)?, table.lookup(options, self.state)?);
            return declared.unwrap_or(&stored).derive_bounded(Arc::new(rows), self.state);
        }
        let mut may_follow = false;
        if self.mode == RuntimeMode::Streaming {
            let stored = Table::from_stored(table.spec()?)?;
            let definition = declared.unwrap_or(&stored);
            may_follow = !stored.spec.primary_key.is_empty()
                && paimon::is_followed(&mut options.clone(), true)?;
            let follows = follows || (may_follow && self.follows_keyed);
            if paimon::is_followed(&mut options, follows || definition.watermark.is_some())? {
                let stream = table.stream(options, self.own_writer(table))?;
                let stream = definition.derive(stream, self.state, self.mode)?;
                return Ok(self.note_followed(table, stream));
            }
        }
        paimon::leave_stream_options(&mut options);
        let stored = Table::from_stored(table.spec_at(options.clone()).await?)?;
        let pins = self.catalog.connectors.confinement.as_ref().map(|it| &it.pins);
        let rows = table.rows(options, pins).await?;
        let rows = declared.unwrap_or(&stored).derive_bounded(rows, self.state)?;
        self.read_once.extend(may_follow.then(|| (Arc::clone(&rows), stored.spec.name.clone())));
        Ok(rows)
    }

    fn own_writer(&self, table: &PaimonTable) -> Option<OwnWriter> {
        self.purpose.own_writers.iter().find(|it| it.place == table.place()).cloned()
    }

    fn note_followed(
        &mut self,
        table: &PaimonTable,
        stream: StreamTable,
    ) -> Arc<dyn TableProvider> {
        let stream: Arc<dyn TableProvider> = Arc::new(stream);
        self.followed.push((table.place().to_owned(), Arc::clone(&stream)));
        stream
    }

    /// `options`, with those that the mention gives or stands for.
    pub(super) fn read_options(&self, mut options: Options, mention: &TableUse) -> Result<Options> {
        options.overlay(&mention.options);
        if let Some(as_of) = &mention.as_of {
            let (key, value) = as_of.option(sql::zone_of(self.state))?;
            if options.get(key).is_some() {
                let message = format!("'{key}' and AS OF both choose a snapshot");
                return Err(Error::script(message).at(options.span(key)));
            }
            options.insert(key, &value.text, value.span);
        }
        Ok(options)
    }
}
