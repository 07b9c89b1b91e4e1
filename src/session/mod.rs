//! The public API, which ties statements to the catalog and to jobs.

pub mod builder;
mod check;
mod connectors;
mod decimals;
mod emit;
mod functions;
mod input;
mod insert;
mod listing;
mod memory;
#[cfg(feature = "ballista")]
mod remote;
mod script;
mod settings;
mod watching;
mod zone;

use std::io::Write;
use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use windrow_udtf::{Clock, TimeOptions};

pub use self::check::{Checker, Finding, Level};
pub use self::decimals::decimals;
pub use self::functions::Aggregate;
pub use self::input::Input;
use self::memory::Memory;
pub use self::script::{Script, Statement, Style};
use self::settings::Settings;
use crate::catalog::{Catalog, Output, Purpose, RuntimeMode};
use crate::connector::Console;
use crate::error::Result;
use crate::job::{ALLOW_UNSORTED_INPUT, Insert, Jobs, Plan, Remote, Rows};
use crate::sql::{self, Change, Command, Functions, Listing, Name, Work};

/// A stack that is enough for the deepest statement that parses. Ordinary statements need far
/// less; a program that runs scripts from strangers should give its threads this much.
pub const STACK_BYTES: usize = 256 << 20;

/// Settings, tables and views, and the statements that use them.
pub struct Session {
    context: SessionContext,
    catalog: Catalog,
    settings: Settings,
    console: Console,
    functions: Functions,
    jobs: Jobs,
    #[cfg(feature = "ballista")]
    cluster: Option<Arc<dyn crate::job::Cluster>>,
}

/// What a statement gives.
#[must_use = "a query or an INSERT has not run yet"]
#[non_exhaustive]
pub enum Outcome {
    /// Nothing: it has had its effect.
    Done,
    /// The rows of a query, `SHOW`, `DESCRIBE` or `CALL`.
    Rows(Rows),
    /// An INSERT, a STATEMENT SET or the query of a `CREATE TABLE … AS`, ready to run.
    Insert(Box<Insert>),
    /// The text of `EXPLAIN`.
    Plan(String),
}

impl Session {
    /// A session whose warehouse is `./warehouse`.
    ///
    /// # Errors
    /// If the working directory cannot be found.
    pub fn new() -> Result<Self> {
        Self::with_warehouse("warehouse")
    }

    /// A session that keeps its Paimon tables at `location`, which is created at the first write.
    ///
    /// # Errors
    /// If `location` is no folder's path or URL that Windrow can use.
    pub fn with_warehouse(location: &str) -> Result<Self> {
        let functions = Functions::default();
        Ok(Self {
            context: sql::new_context(Memory::default().runtime()?, &functions)?,
            catalog: Catalog::new(location)?,
            settings: Settings::default(),
            console: Console::default(),
            functions,
            jobs: Jobs::default(),
            #[cfg(feature = "ballista")]
            cluster: None,
        })
    }

    /// Does what `SET 'key' = 'value'` does.
    ///
    /// # Errors
    /// If there is no such setting, or it cannot have this value.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let name = |text: &str| Name { text: text.to_owned(), span: None };
        self.change_settings(|settings| settings.set(&name(key), &name(value)))
    }

    /// Settings that cannot take effect leave the old ones in place.
    fn change_settings(&mut self, change: impl FnOnce(&mut Settings) -> Result<()>) -> Result<()> {
        let mut settings = self.settings.clone();
        change(&mut settings)?;
        if settings.memory() != self.settings.memory() && !self.catalog.is_dry_run() {
            let state = SessionStateBuilder::new_from_existing(self.context.state());
            let state = state.with_runtime_env(settings.memory().runtime()?).build();
            self.context = SessionContext::new_with_state(state);
        }
        self.catalog.reach_s3_by(settings.s3())?;
        self.settings = settings;
        Ok(())
    }

    /// The value that a setting has been given.
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.settings.values().get(key).map(String::as_str)
    }

    /// Whether `table.dml-sync` asks that no statement begin before the INSERT before it has ended.
    pub fn waits_for_inserts(&self) -> bool {
        self.is_on("table.dml-sync")
    }

    fn is_on(&self, key: &str) -> bool {
        self.setting(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// A session with the same settings, tables and functions, and with no jobs and no cluster.
    fn copy(&self) -> Self {
        Self {
            context: self.context.clone(),
            catalog: self.catalog.clone(),
            settings: self.settings.clone(),
            console: self.console.clone(),
            functions: self.functions.clone(),
            jobs: Jobs::default(),
            #[cfg(feature = "ballista")]
            cluster: None,
        }
    }

    /// The settings so far that were accepted and change nothing, such as those of a JVM cluster.
    pub fn settings_without_effect(&self) -> &[String] {
        self.settings.without_effect()
    }

    /// Sends the rows of `print` tables here, in place of standard output and standard error.
    pub fn print_to(
        &mut self,
        out: impl Write + Send + 'static,
        error: impl Write + Send + 'static,
    ) {
        self.console = Console::new(out, error);
    }

    /// Takes processing time, and every other reading of the time of day, from `clock`.
    pub fn use_clock(&mut self, clock: Arc<dyn Clock>) {
        let mut time = TimeOptions::default();
        time.clock = clock;
        self.context.state_ref().write().config_mut().options_mut().extensions.insert(time);
    }

    /// A view of its queries and INSERTs, those still to come included.
    pub fn jobs(&self) -> Jobs {
        self.jobs.clone()
    }

    /// As [`Script::parse`], with the functions that have been registered.
    ///
    /// # Errors
    /// As there.
    pub fn parse(&self, script: &Script) -> Result<Vec<Statement>> {
        script.parse_with(&self.functions)
    }

    /// Runs statements, INSERTs to their end, and gives the rows of the last. One that is no query
    /// has no columns. [`execute`](Self::execute) gives more control, and each INSERT's summary.
    ///
    /// # Errors
    /// As [`execute`](Self::execute), and if an INSERT fails.
    pub async fn sql(&mut self, text: &str) -> Result<Rows> {
        let mut last = None;
        for statement in self.parse(&Script::new("sql", text))? {
            last = match self.execute(&statement).await? {
                Outcome::Rows(rows) => Some(rows),
                Outcome::Plan(plan) => Some(listing::names("result", &[plan])?),
                Outcome::Insert(insert) => {
                    let summary = insert.run().await?;
                    summary.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                    None
                }
                Outcome::Done => None,
            };
        }
        Ok(last.unwrap_or_else(listing::nothing))
    }

    /// Executes a statement. A query or an INSERT is only planned: its [`Outcome`] runs it.
    ///
    /// # Errors
    /// If the statement is wrong or unsupported, or a table cannot be reached.
    /// [`Script::render`] shows the error in place.
    pub async fn execute(&mut self, statement: &Statement) -> Result<Outcome> {
        // Boxed, so that a caller's future does not hold the state of every kind of statement.
        let outcome = Box::pin(self.dispatch(&statement.0)).await;
        let mut outcome = outcome.map_err(|error| error.at(statement.0.span))?;
        if let Outcome::Insert(insert) = &mut outcome {
            let settings = self.settings.checkpointing(self.catalog.default_location());
            insert.note_script(&statement.0.script_inserts, &settings, &self.jobs);
        }
        Ok(outcome)
    }

    async fn dispatch(&mut self, statement: &sql::Statement) -> Result<Outcome> {
        let mode = self.settings.mode();
        let rows = match &statement.command {
            Command::Run(Work::Query(query)) => {
                let plan = self.plan(query, sql::intervals_as_text).await?;
                Rows::plan(plan, statement.span, &self.jobs).await?
            }
            Command::Run(Work::Insert(inserts)) => {
                return Ok(Outcome::Insert(Box::new(
                    self.plan_inserts(inserts, &self.jobs).await?,
                )));
            }
            Command::Explain(Work::Query(query)) => {
                return Rows::explain(self.plan(query, Ok).await?).await.map(Outcome::Plan);
            }
            Command::Explain(Work::Insert(inserts)) => {
                return Ok(Outcome::Plan(
                    self.plan_inserts(inserts, &Jobs::default()).await?.explain(),
                ));
            }
            Command::ShowSettings => listing::settings(self.settings.values())?,
            Command::ShowJobs => watching::jobs(&self.jobs, &self.settings.zone())?,
            Command::ShowWatermarks => watching::watermarks(&self.jobs)?,
            Command::StopJob { id, drains } => {
                return watching::stop(&self.jobs, id, *drains).await.map(|()| Outcome::Done);
            }
            Command::Show { listing, like } => self.show(listing, like.as_ref()).await?,
            Command::ShowCreate(name) => {
                listing::names("result", &[self.catalog.show_create(name).await?])?
            }
            Command::Call(call) => {
                listing::names("result", &self.catalog.call(call, &self.settings.zone()).await?)?
            }
            Command::CreateFrom(create, query) => return self.create_from(create, query).await,
            Command::Describe(name) => {
                listing::columns(&self.catalog.describe(name, &self.state(), mode).await?)?
            }
            Command::DescribeFiles(path) => {
                listing::columns(&Catalog::describe_files(path).await?)?
            }
            Command::Change(change) => return self.change(change).await.map(|()| Outcome::Done),
        };
        Ok(Outcome::Rows(rows))
    }

    async fn show(&self, what: &Listing, like: Option<&sql::NamePattern>) -> Result<Rows> {
        let catalog = &self.catalog;
        let (subject, mut names) = match what {
            Listing::Catalogs => ("catalog".to_owned(), catalog.list_catalogs()),
            Listing::Functions => ("function".to_owned(), self.functions.names()),
            Listing::CurrentCatalog => {
                ("current catalog".to_owned(), vec![catalog.current().catalog.clone()])
            }
            Listing::CurrentDatabase => {
                ("current database".to_owned(), vec![catalog.current().name.clone()])
            }
            Listing::Databases { catalog: name } => {
                ("database".to_owned(), catalog.list_databases(name.as_ref()).await?)
            }
            Listing::Objects { kind, database } => {
                (kind.to_string(), catalog.list(*kind, database.as_ref()).await?)
            }
            Listing::Columns(table) => {
                let mut columns =
                    catalog.describe(table, &self.state(), self.settings.mode()).await?;
                columns.retain(|column| listing::is_like(&column.name, like));
                return listing::columns(&columns);
            }
        };
        names.retain(|name| listing::is_like(name, like));
        listing::names(&format!("{subject} name"), &names)
    }

    async fn change(&mut self, change: &Change) -> Result<()> {
        let (state, mode) = (self.state(), self.settings.mode());
        let catalog = &mut self.catalog;
        match change {
            Change::AlterTable { name, if_exists, alter } => {
                catalog.alter_table(name, *if_exists, alter, &state).await
            }
            Change::CreateCatalog { name, if_not_exists, options } => {
                catalog.create_catalog(name, *if_not_exists, options)
            }
            Change::DropCatalog { name, if_exists } => catalog.drop_catalog(name, *if_exists),
            Change::CreateTable(create) => catalog.create_table(create, &state).await,
            Change::CreateView(create) => catalog.create_view(create, &state, mode).await,
            Change::CreateDatabase { name, if_not_exists } => {
                catalog.create_database(name, *if_not_exists).await
            }
            Change::Drop(drop) => catalog.drop_object(drop).await,
            Change::DropDatabase { name, if_exists, cascade } => {
                catalog.drop_database(name, *if_exists, *cascade).await
            }
            Change::UseCatalog(name) => catalog.use_catalog(name),
            Change::UseDatabase(name) => catalog.use_database(name).await,
            Change::Set { key, value } => {
                self.change_settings(|it| it.set(key, value)).map_err(|error| error.at(value.span))
            }
            Change::Reset(key) => self.change_settings(|it| it.reset(key.as_ref())),
        }
    }

    fn state(&self) -> SessionState {
        let mut state = self.context.state();
        self.settings.configure(&mut state);
        // Functions read the settings, the zone among them, from a copy that this renews.
        state.mark_start_execution();
        state
    }

    async fn plan(
        &self,
        query: &sql::Query,
        finish: fn(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<Plan> {
        let (state, catalog) = (self.state(), self.catalog_of_job()?);
        let (following, output) = (self.settings.following(false), Output::Changes);
        let queries = [(query, Purpose { following, output, ..Purpose::default() })];
        let logical = catalog.plan_for(&queries, &state, self.settings.mode()).await?.remove(0);
        let remote = self.remote(query, &catalog, &state)?;
        self.with_settings(finish(logical)?, state, remote)
    }

    fn with_settings(
        &self,
        logical: LogicalPlan,
        state: SessionState,
        remote: Option<Box<dyn Remote>>,
    ) -> Result<Plan> {
        let is_streaming = self.settings.mode() == RuntimeMode::Streaming;
        let mut plan = Plan::new(logical, state, self.settings.step_rows(), is_streaming, remote)?;
        plan.warn(self.settings.warning());
        plan.allows_unsorted_input = self.is_on(ALLOW_UNSORTED_INPUT);
        Ok(plan)
    }
}

/// Without the feature `ballista`, every job runs in this process.
#[cfg(not(feature = "ballista"))]
impl Session {
    fn catalog_of_job(&self) -> Result<std::borrow::Cow<'_, Catalog>> {
        Ok(std::borrow::Cow::Borrowed(&self.catalog))
    }

    fn remote(
        &self,
        _: &sql::Query,
        _: &Catalog,
        _: &SessionState,
    ) -> Result<Option<Box<dyn Remote>>> {
        Ok(None)
    }
}
