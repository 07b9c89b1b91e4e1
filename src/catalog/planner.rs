//! Finding the tables that a statement reads, and planning it over them.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use windrow_udtf::{StreamTable, tables_as_of_event_time};

use super::changing::{self, Output};
use super::mount::Database;
use super::table::Table;
use super::{Catalog, Object, Path, RuntimeMode, View};
use crate::connector::{self, OwnWriter, TableSpec};
use crate::error::{Error, ErrorKind, Result};
use crate::sql::{self, Query, Relation, TableUse};

/// How deep views may stand on views. It also ends a view that has come to name itself.
const MAX_VIEW_DEPTH: usize = 64;

/// The most mentions of tables in a statement, counting those in its views at each use.
const MAX_MENTIONS: usize = 1000;

/// Which Paimon tables a query follows in streaming mode. Each takes in those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Following {
    /// Those that have a watermark.
    #[default]
    Watermarked,
    /// Those that a Flink script can have: in a declared catalog, or with `'connector' = 'paimon'`.
    Declared,
    All,
}

/// What a query is planned for.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Purpose<'a> {
    pub(crate) following: Following,
    pub(crate) output: Output,
    /// The place of the table that it writes.
    pub(crate) written: Option<&'a str>,
    /// The sinks of its whole job.
    pub(crate) own_writers: &'a [OwnWriter],
}

/// The planning of one statement.
pub(super) struct Planner<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) state: &'a SessionState,
    pub(super) mode: RuntimeMode,
    pub(super) purpose: Purpose<'a>,
    /// Tables mentioned with no options. All their mentions see one provider, and so one snapshot.
    opened: BTreeMap<(Path, Following, bool), Arc<dyn TableProvider>>,
    /// The places of the Paimon tables that are followed, and their providers.
    pub(super) followed: Vec<(String, Arc<dyn TableProvider>)>,
    /// The places of a table that is followed, and of the table that gets its rows.
    pub(super) links: Vec<(String, &'a str)>,
    /// Whether every table with a primary key is followed, unless its options say otherwise.
    pub(super) follows_keyed: bool,
    /// The tables with a primary key that are read once only by default, and their names.
    pub(super) read_once: Vec<(Arc<dyn TableProvider>, String)>,
    /// The name of such a table that the query has.
    unfollowed: Option<String>,
    view_depth: usize,
    mentions: usize,
}

impl<'a> Planner<'a> {
    pub(super) fn new(catalog: &'a Catalog, state: &'a SessionState, mode: RuntimeMode) -> Self {
        let (purpose, opened, followed, links) = Default::default();
        let (follows_keyed, read_once, unfollowed, view_depth, mentions) = Default::default();
        Self {
            catalog,
            state,
            mode,
            purpose,
            opened,
            followed,
            links,
            follows_keyed,
            read_once,
            unfollowed,
            view_depth,
            mentions,
        }
    }

    /// A query with a join that never ends anyway also follows its tables with a primary key, and
    /// so sees their updates. If it cannot take those, it reads the tables once.
    pub(super) async fn statement(
        &mut self,
        query: &Query,
        database: &Database,
    ) -> Result<LogicalPlan> {
        let (mentions, output) = (self.mentions, self.purpose.output);
        let plan = self.query(query, database).await?;
        let Some(name) = self.unfollowed.take().filter(|_| output != Output::Unused) else {
            return Ok(plan);
        };
        if !changing::joins_for_ever(&plan, self.state) {
            return Ok(plan);
        }
        let links = self.links.len();
        (self.follows_keyed, self.mentions) = (true, mentions);
        let following = match self.query(query, database).await {
            Ok(following) => {
                changing::check(&following, self.state, output).await.map(|()| following)
            }
            failed => failed,
        };
        (self.follows_keyed, self.view_depth) = (false, 0);
        match following {
            Err(error) if matches!(error.kind(), ErrorKind::Script | ErrorKind::Unsupported) => {
                tracing::warn!(
                    "`{name}` is read once, and the job will not see its changes. If it were \
                     followed: {error}. To see them, look it up FOR SYSTEM_TIME AS OF a time"
                );
                self.links.truncate(links);
                Ok(plan)
            }
            following => following.inspect(|_| {
                tracing::info!(
                    "`{name}` is followed, so the join sees its changes and keeps all its rows. To \
                     read it once, give it the hint /*+ OPTIONS('scan.bounded' = 'true') */"
                );
            }),
        }
    }

    async fn query(&mut self, query: &Query, database: &Database) -> Result<LogicalPlan> {
        let (mut tables, mut undecided) = (Vec::new(), Vec::new());
        for (at, mention) in query.tables.iter().enumerate() {
            let empty = self.versions_without_rows(mention, database).await;
            tables.push(match empty.map_err(|error| error.at(mention.span))? {
                Some(empty) => undecided.push_mut((at, empty)).1.clone() as _,
                None => self.open(mention, database).await?,
            });
        }
        if !undecided.is_empty() {
            let outline = sql::plan_query(self.state, query, tables.clone()).await?;
            let versioned = tables_as_of_event_time(&outline, self.state.config_options());
            for (at, empty) in undecided {
                let is_looked_up = !versioned.iter().any(|table| Arc::ptr_eq(table, &empty));
                let mention = TableUse { is_looked_up, ..query.tables[at].clone() };
                tables[at] = self.open(&mention, database).await?;
            }
        }
        let plan = sql::plan_query(self.state, query, tables).await?;
        let names = sql::result_names(plan.schema());
        if plan.schema().fields().iter().map(|field| field.name()).eq(&names) {
            return Ok(plan);
        }
        sql::rename_columns(plan, &names)
    }

    async fn open(
        &mut self,
        mention: &TableUse,
        database: &Database,
    ) -> Result<Arc<dyn TableProvider>> {
        let table = self.table(mention, database).await.and_then(|it| self.unless_written(it));
        let table = table.map_err(|error| error.at(mention.span))?;
        let read_once = self.read_once.iter().find(|(it, _)| Arc::ptr_eq(it, &table));
        self.unfollowed = self.unfollowed.take().or(read_once.map(|(_, name)| name.clone()));
        Ok(table)
    }

    /// A table with no rows in place of one that is joined `FOR SYSTEM_TIME AS OF` and has versions.
    /// Only the plan tells whether that time is an event time, or the table is to be looked up.
    async fn versions_without_rows(
        &self,
        mention: &TableUse,
        database: &Database,
    ) -> Result<Option<Arc<StreamTable>>> {
        let name = match &mention.relation {
            Relation::Named(name)
                if mention.is_looked_up && self.mode == RuntimeMode::Streaming =>
            {
                name
            }
            _ => return Ok(None),
        };
        let path = self.catalog.path_from(name, database)?;
        let table = match self.catalog.object(&path) {
            Some(Object::Table(table)) => Arc::clone(table),
            None if !path.table.contains('$')
                && let Some(stored) = self.catalog.paimon_table(&path).await? =>
            {
                Arc::new(Table::from_stored(stored.spec()?)?)
            }
            _ => return Ok(None),
        };
        let has_versions = table.watermark.is_some() && !table.spec.primary_key.is_empty();
        has_versions.then(|| table.without_rows(self.state, self.mode).map(Arc::new)).transpose()
    }

    /// Boxed, because a view's query may name views.
    pub(super) fn view<'b>(&'b mut self, view: &'b View) -> BoxFuture<'b, Result<LogicalPlan>> {
        Box::pin(async move {
            self.view_depth += 1;
            if self.view_depth > MAX_VIEW_DEPTH {
                let message = format!("views are nested more than {MAX_VIEW_DEPTH} deep");
                return Err(Error::script(message).with_help("does a view select from itself?"));
            }
            let plan = self.query(&view.query, &view.database).await?;
            self.view_depth -= 1;
            if view.columns.is_empty() {
                Ok(plan)
            } else {
                sql::rename_columns(plan, &view.columns)
            }
        })
    }

    async fn table(
        &mut self,
        mention: &TableUse,
        database: &Database,
    ) -> Result<Arc<dyn TableProvider>> {
        self.mentions += 1;
        if self.mentions > MAX_MENTIONS {
            let message = format!("a statement and its views name more than {MAX_MENTIONS} tables");
            return Err(Error::script(message));
        }
        let confinement = self.catalog.connectors.confinement.as_ref();
        if confinement.is_some() && mention.options.has_secret() {
            return Err(Error::script("a hint with a secret would be sent to the cluster")
                .with_help("give each executor its keys with -D, or in AWS_* variables"));
        }
        let name = match &mention.relation {
            Relation::Named(name) => name,
            Relation::Path(path) => {
                let place = confinement.map_or_else(|| path.clone(), |it| it.anchored(path));
                let (hint, selected) = (&mention.options, &mention.selected);
                let spec = connector::filesystem::describe(&place, hint, selected).await?;
                let mut spec = with_hint(spec, mention)?;
                if mention.is_looked_up {
                    spec.options.insert("connector", "filesystem", None);
                    return Ok(Arc::new(self.catalog.connectors.lookup(spec, self.state)?));
                }
                let source = connector::filesystem::source(spec)?;
                return Ok(Arc::new(StreamTable::new(path, source)));
            }
        };
        let path = self.catalog.path_from(name, database)?;
        let is_bare = mention.as_of.is_none() && mention.options.iter().next().is_none();
        let is_plain = is_bare && !mention.is_looked_up;
        let key = (path.clone(), self.purpose.following, self.follows_keyed);
        if is_plain && let Some(opened) = self.opened.get(&key) {
            return Ok(Arc::clone(opened));
        }
        let provider: Arc<dyn TableProvider> = match self.catalog.object(&path) {
            Some(Object::View(view)) if is_bare => {
                return Ok(Arc::new(ViewTable::new(self.view(view).await?, None)));
            }
            Some(Object::View(_)) => {
                return Err(Error::script(format!(
                    "`{name}` is a view: it has no options or versions"
                )));
            }
            Some(Object::Table(table)) if table.is_located() => {
                let located = self.catalog.located(table.spec.clone(), false).await?;
                let options = self.read_options(located.read_options, mention)?;
                let follows = self.follows(true);
                self.paimon_rows(&located.table, Some(table), follows, options, mention).await?
            }
            Some(Object::Table(table)) if mention.is_looked_up => {
                let stored = self
                    .catalog
                    .connectors
                    .lookup(with_hint(table.spec.clone(), mention)?, self.state)?;
                table.derive_bounded(Arc::new(stored), self.state)?
            }
            Some(Object::Table(table)) => {
                table.check_rows_give_watermark(self.mode)?;
                let stored =
                    self.catalog.connectors.stream(with_hint(table.spec.clone(), mention)?)?;
                Arc::new(table.derive(stored, self.state, self.mode)?)
            }
            None => self.paimon_table(name, &path, mention).await?,
        };
        if is_plain {
            self.opened.insert(key, Arc::clone(&provider));
        }
        Ok(provider)
    }
}

fn with_hint(mut spec: TableSpec, mention: &TableUse) -> Result<TableSpec> {
    if mention.as_of.is_some() {
        let message = format!("`{}` has no versions: AS OF needs a Paimon table", spec.name);
        return Err(Error::script(message));
    }
    spec.options.overlay(&mention.options);
    Ok(spec)
}
