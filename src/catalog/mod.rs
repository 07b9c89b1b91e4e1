//! Catalogs, databases, tables and views.
//!
//! Each catalog is a warehouse, and joins two kinds of object. Views and tables with a
//! `'connector'` live as long as the session. Any other table is a Paimon table, and lasts.
//!
//! ```text
//! a name ──▶ temporary object ──▶ session object ──▶ Paimon table      (the first that exists)
//! ```

mod alter;
mod call;
mod changing;
mod create_from;
mod databases;
mod definition;
mod dry_run;
#[cfg(feature = "ballista")]
mod export;
mod input;
mod like;
mod mode;
mod mount;
mod planner;
mod read;
mod read_paimon;
mod show_create;
mod stored;
mod suggest;
mod table;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::changing::Output;
#[cfg(feature = "ballista")]
pub(crate) use self::export::Export;
pub(crate) use self::mode::RuntimeMode;
use self::mount::{Database, Mount};
pub(crate) use self::planner::{Following, Purpose};
use self::suggest::did_you_mean;
use self::table::Table;
pub(crate) use self::table::{CDC_EVENTS_DUPLICATE, ColumnDescription, DuplicateEvents};
use crate::connector::paimon::{DryRunTables, Located, PaimonTable};
use crate::connector::{Connectors, TableSpec};
use crate::error::{Error, Result};
use crate::sql::{DatabaseName, Lifetime, ObjectKind, Query, TableName};
use crate::storage::S3Settings;

/// How many are asked for a table that was not found, since each costs a request on S3.
const MAX_SEARCHED_DATABASES: usize = 20;

#[derive(Clone)]
pub(crate) struct Catalog {
    /// The catalogs, by name.
    mounts: BTreeMap<String, Mount>,
    current: Database,
    objects: BTreeMap<(Path, Lifetime), Object>,
    /// The session's, which a catalog or a table may replace with its own.
    s3: S3Settings,
    pub(crate) connectors: Connectors,
    /// Set if statements are only checked.
    dry_run: Option<DryRunTables>,
}

/// A name with its catalog and database filled in.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Path {
    database: Database,
    table: String,
}

#[derive(Debug, Clone)]
enum Object {
    Table(Arc<Table>),
    View(Arc<View>),
}

/// A view is planned at each use, so that the settings of that moment apply.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct View {
    query: Query,
    /// Empty when the query's own names hold.
    columns: Vec<String>,
    /// The database that was current at its creation, where its query looks for tables.
    database: Database,
}

impl Object {
    fn kind(&self) -> ObjectKind {
        match self {
            Self::Table(_) => ObjectKind::Table,
            Self::View(_) => ObjectKind::View,
        }
    }
}

impl Catalog {
    /// As in Flink, the tables include the views.
    pub(crate) async fn list(
        &self,
        kind: ObjectKind,
        database: Option<&DatabaseName>,
    ) -> Result<Vec<String>> {
        let database = match database {
            Some(name) => self.existing_database(name).await?,
            None => self.current.clone(),
        };
        self.names_in(&database, kind).await
    }

    async fn names_in(&self, database: &Database, kind: ObjectKind) -> Result<Vec<String>> {
        let mut names = BTreeSet::new();
        for ((path, _), object) in &self.objects {
            if path.database == *database && (kind == ObjectKind::Table || object.kind() == kind) {
                names.insert(path.table.clone());
            }
        }
        if kind == ObjectKind::Table {
            names.extend(self.warehouse(database)?.list_tables(&database.name).await?);
        }
        Ok(names.into_iter().collect())
    }

    fn path(&self, name: &TableName) -> Result<Path> {
        self.path_from(name, &self.current)
    }

    fn path_from(&self, name: &TableName, current: &Database) -> Result<Path> {
        let database = name.database.as_ref().map(|database| self.database_from(database, current));
        let database = database.transpose()?.unwrap_or_else(|| current.clone());
        Ok(Path { database, table: name.table.text.clone() })
    }

    /// The session's object of this name, and not the warehouse's.
    fn object(&self, path: &Path) -> Option<&Object> {
        let get = |lifetime| self.objects.get(&(path.clone(), lifetime));
        get(Lifetime::Temporary).or_else(|| get(Lifetime::Regular))
    }

    /// The warehouse's table of this name, and not the session's.
    async fn paimon_table(&self, path: &Path) -> Result<Option<PaimonTable>> {
        let Path { database, table } = path;
        self.warehouse(database)?.table(&database.name, table).await
    }

    async fn existing_paimon_table(&self, name: &TableName, path: &Path) -> Result<PaimonTable> {
        match self.paimon_table(path).await? {
            Some(table) => Ok(table),
            None => Err(self.not_found(ObjectKind::Table, name, path).await),
        }
    }

    /// The table of `'connector' = 'paimon'` that `spec` declares.
    async fn located(&self, mut spec: TableSpec, is_written: bool) -> Result<Located> {
        self.connectors.confinement.iter().try_for_each(|it| it.anchor(&mut spec))?;
        Located::open(spec, (&self.s3, self.dry_run.as_ref()), is_written).await
    }

    /// The definition of a table of either kind. `statement` is what needs it to be no view.
    async fn definition(&self, name: &TableName, statement: &str) -> Result<Arc<Table>> {
        let path = self.path(name)?;
        match self.object(&path) {
            Some(Object::Table(table)) => Ok(Arc::clone(table)),
            Some(Object::View(_)) => {
                let message = format!("{statement} needs a table, but `{name}` is a view");
                Err(Error::script(message).at(name.span()))
            }
            None => Ok(Arc::new(Table::from_stored(
                self.existing_paimon_table(name, &path).await?.spec()?,
            )?)),
        }
    }

    /// The error for a name that means nothing, with the nearest that does.
    async fn not_found(&self, kind: ObjectKind, name: &TableName, path: &Path) -> Error {
        if let Some(database) = &name.database
            && let Err(error) = self.existing_database(database).await
        {
            return error;
        }
        if self.warehouse(&path.database).is_ok_and(|it| it.is_out_of_sight()) {
            let message = format!("`{name}` is not declared here, and S3 is not asked for it");
            return Error::io(message).at(name.span());
        }
        let error = Error::script(format!("there is no {kind} `{name}`")).at(name.span());
        if let Some((other, _)) = self.objects.keys().find(|(other, _)| other.table == path.table) {
            let database = other.database.spelled_from(&self.current.catalog);
            return error.with_help(format!("did you mean `{database}.{}`?", other.table));
        }
        if path.table.contains(['/', '.']) {
            return error.with_help(format!("a file takes single quotes: '{}'", path.table));
        }
        // A warehouse that cannot be listed costs only the suggestion.
        if let Some(database) = self.database_with(path).await.ok().flatten() {
            return error.with_help(format!("did you mean `{database}.{}`?", path.table));
        }
        let known = self.names_in(&path.database, kind).await.unwrap_or_default();
        did_you_mean(error, &path.table, known.iter().map(String::as_str))
    }

    /// Another database of the warehouse of `path` that has a table of its name.
    async fn database_with(&self, path: &Path) -> Result<Option<String>> {
        let warehouse = self.warehouse(&path.database)?;
        let mut others = warehouse.list_databases().await?;
        others.retain(|name| *name != path.database.name);
        for name in others.into_iter().take(MAX_SEARCHED_DATABASES) {
            if warehouse.table(&name, &path.table).await?.is_some() {
                let other = Database { name, ..path.database.clone() };
                return Ok(Some(other.spelled_from(&self.current.catalog)));
            }
        }
        Ok(None)
    }
}
