//! Keeping up with the statements that change tables, and stopping at those that lose rows.
//!
//! A row in the binlog has no names, and the server can only tell how a table is now. So the names
//! of all its columns are kept with the position, and each ALTER in the log is applied to them.

use std::sync::Arc;

use super::describe::{Description, describe};
use super::rows::{RowReader, TableMap};
use super::statement::{Alteration, Effect, Name, altered, is_same};
use super::status::{self, LogStatus};
use crate::connector::cdc::position::{Catalog, Layout};
use crate::connector::cdc::server::{Request, column_is_gone};
use crate::connector::cdc::startup::Startup;
use crate::connector::cdc::table::{Kind, Table};
use crate::connector::jdbc::client::Attempt;
use crate::error::{Error, Result};

pub(super) struct History {
    pub(super) request: Arc<Request>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) is_mariadb: bool,
}

impl History {
    /// Applies one effect of the statement at `at`.
    pub(super) async fn apply(&mut self, effect: Effect, at: u64) -> Attempt<()> {
        let request = Arc::clone(&self.request);
        let is_ours = |(database, table): &Name| request.settings.tables.matches(database, table);
        match effect {
            Effect::Create { table, columns, like, may_exist } if is_ours(&table) => {
                let knows_all =
                    matches!(request.settings.startup, Startup::Initial | Startup::Latest);
                if may_exist && (!knows_all || self.layout(&table).is_some()) {
                    return Ok(());
                }
                self.remove(&table, "replaced")?;
                let like = like.and_then(|it| self.layout(&it).cloned());
                let listed =
                    (!columns.is_empty()).then(|| Arc::new(Layout { names: columns, as_of: 0 }));
                like.or(listed).into_iter().for_each(|layout| self.set_layout(&table, layout));
            }
            Effect::Alter(table, alterations) if is_ours(&table) => {
                self.alter(&table, &alterations, at).await?
            }
            Effect::Rename(from, to) => {
                let layout = self.layout(&from).cloned();
                self.remove(&from, "renamed")?;
                if is_ours(&to) {
                    if request.settings.startup.has_snapshot() {
                        let (from, to) = (path(&from), path(&to));
                        let loss = format!(
                            "`{from}` was renamed to `{to}`, and the log does not have its rows"
                        );
                        request.meet(loss, "read only its changes from there on")?;
                    }
                    layout.into_iter().for_each(|layout| self.set_layout(&to, layout));
                }
            }
            Effect::Truncate(table) if self.table(&table).is_some() => {
                request.meet_truncate(&path(&table))?
            }
            Effect::Drop(table) => self.remove(&table, "dropped")?,
            Effect::DropDatabase(database) => {
                let layouts = self.catalog.layouts.get(&database).cloned().unwrap_or_default();
                for table in layouts.into_keys() {
                    self.remove(&(database.clone(), table), "dropped")?;
                }
            }
            // Where a pattern is wide, any word of an UPDATE may match it. So only a known table
            // counts.
            Effect::Write(table)
                if self.layout(&table).is_some() || self.exists(&table).await? =>
            {
                let loss = format!(
                    "the binlog has a statement that changed `{}`, and not its rows",
                    path(&table)
                );
                let mend =
                    "run SET GLOBAL binlog_format = 'ROW', and let no session set it otherwise";
                request
                    .meet(loss, "leave out that change")
                    .map_err(|error| error.with_help(mend))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// How to read the rows that follow `map`. `None` if they are to be left out.
    pub(super) async fn reader(&mut self, map: &TableMap) -> Attempt<Option<RowReader>> {
        let (request, name, path) = (Arc::clone(&self.request), &map.name, map.path());
        if let Some(names) =
            map.names.clone().filter(|it| self.layout(name).is_none_or(|known| known.names != *it))
        {
            self.set_layout(name, Arc::new(Layout { names, as_of: 0 }));
        }
        if self.table(name).is_none() || self.layout(name).is_none() {
            let Some((now, as_of)) = self.describe(name).await? else {
                request.meet(
                    format!("the log has rows of `{path}`, which is gone"),
                    "leave them out",
                )?;
                return Ok(None);
            };
            if self.layout(name).is_none() {
                self.set_layout(name, Arc::new(Layout { names: now.names(), as_of }));
            }
            Arc::make_mut(&mut self.catalog)
                .put(Table { key: Vec::new(), ..now.for_request(&request)? });
        }
        let Some((table, layout)) = self.table(name).zip(self.layout(name)) else {
            return Ok(None);
        };
        if !map.has_columns(layout.names.len(), self.is_mariadb)? {
            let message = format!("the binlog has rows of `{path}` with other columns than it has");
            let help = "start after its last ALTER, or give the server binlog_row_metadata = FULL";
            return Err(Error::data(message).with_help(help).with_start_over().into());
        }
        let (reader, [missing, retyped]) = RowReader::new(Arc::clone(table), map, &layout.names)?;
        missing.iter().try_for_each(|column| request.meet_missing_column(column, &path))?;
        for column in retyped {
            request.meet_column_change(&format!(
                "the column `{column}` of `{path}` has another type in the binlog"
            ))?;
        }
        Ok(Some(reader))
    }

    async fn alter(&mut self, name: &Name, alterations: &[Alteration], at: u64) -> Attempt<()> {
        let Some(layout) = self.layout(name).cloned() else { return Ok(()) };
        let is_known = at < layout.as_of;
        let names =
            if is_known { layout.names.clone() } else { altered(&layout.names, alterations) };
        if let Some(table) = self.table(name).cloned() {
            let path = table.path();
            if let Some(gone) = table.row_columns().find(|it| {
                let is_among = |names: &[String]| names.iter().any(|name| is_same(name, &it.name));
                is_among(&layout.names) && !is_among(&names)
            }) {
                return Err(column_is_gone(&gone.name, &path).into());
            }
            let is_changed = |name: &str, kind: &Kind| {
                alterations.iter().any(|alteration| match alteration {
                    Alteration::Add(added, _) => {
                        is_same(added, name) && !layout.names.iter().any(|it| is_same(it, name))
                    }
                    Alteration::Drop(dropped) => is_same(dropped, name),
                    Alteration::Change { from, to, .. } => is_same(from, name) || is_same(to, name),
                    Alteration::Convert => matches!(kind, Kind::Text { .. }),
                })
            };
            if let Some(column) = table.row_columns().find(|it| is_changed(&it.name, &it.kind)) {
                self.request.meet_column_change(&format!(
                    "an ALTER has changed the column `{}` of `{path}`",
                    column.name
                ))?;
                if let Some((now, _)) = self.describe(name).await? {
                    Arc::make_mut(&mut self.catalog).put(now.for_request(&self.request)?);
                }
            } else if is_known && alterations.iter().any(moves_columns) {
                let loss = format!(
                    "an ALTER has moved the columns of `{path}`, so its earlier rows may have \
                     been misread"
                );
                self.request.meet(loss, "keep them as they were read")?;
            }
        }
        self.set_layout(name, Arc::new(Layout { names, as_of: layout.as_of }));
        Ok(())
    }

    /// Forgets a table. `how` says what became of it.
    fn remove(&mut self, name: &Name, how: &str) -> Result<()> {
        if self.table(name).is_some() {
            let loss = format!(
                "`{}` was {how}, and the log does not have the rows that are gone",
                path(name)
            );
            self.request.meet(loss, "keep those rows")?;
        }
        if self.layout(name).is_some() {
            let catalog = Arc::make_mut(&mut self.catalog);
            catalog.tables.retain(|it| !it.is(&name.0, &name.1));
            catalog.layouts.get_mut(&name.0).map(|tables| tables.remove(&name.1));
        }
        Ok(())
    }

    fn table(&self, (database, table): &Name) -> Option<&Arc<Table>> {
        self.catalog.table(database, table)
    }

    fn layout(&self, (database, table): &Name) -> Option<&Arc<Layout>> {
        self.catalog.layouts.get(database)?.get(table)
    }

    fn set_layout(&mut self, (database, table): &Name, layout: Arc<Layout>) {
        let layouts = &mut Arc::make_mut(&mut self.catalog).layouts;
        layouts.entry(database.clone()).or_default().insert(table.clone(), layout);
    }

    async fn exists(&self, name: &Name) -> Attempt<bool> {
        let is_word = name.1.chars().any(char::is_alphanumeric);
        Ok(is_word
            && self.request.settings.tables.matches(&name.0, &name.1)
            && self.describe(name).await?.is_some())
    }

    /// The table as it is now, and a place in the log that is no earlier.
    async fn describe(&self, (database, table): &Name) -> Attempt<Option<(Description, u64)>> {
        let mut connection = status::connect(&self.request.settings).await?;
        let Some(now) = describe(&mut connection, database, table).await? else { return Ok(None) };
        Ok(Some((now, LogStatus::of(&mut connection).await?.end)))
    }
}

fn moves_columns(alteration: &Alteration) -> bool {
    !matches!(alteration, Alteration::Change { place: None, .. } | Alteration::Convert)
}

fn path((database, table): &Name) -> String {
    format!("{database}.{table}")
}
