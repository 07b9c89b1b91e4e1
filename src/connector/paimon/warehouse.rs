//! A warehouse, laid out as Paimon's filesystem catalog lays it out.

use paimon::catalog::Identifier;
use paimon::table::SchemaManager;

use super::definition;
use super::handle::Handle;
use super::store::{Access, DryRunTables, Store, name_of};
use super::table::PaimonTable;
use crate::connector::TableSpec;
use crate::error::{Error, ErrorKind, Result};
use crate::storage::S3Settings;

/// With `.db` after it, a name must fit the 255 bytes that file systems allow.
const MAX_NAME_BYTES: usize = 252;

/// A folder of databases, each a folder of tables.
#[derive(Debug, Clone)]
pub(crate) struct Warehouse {
    store: Store,
}

impl Warehouse {
    /// The folder need not exist: the first write creates it.
    pub(crate) fn new(location: &str, s3: &S3Settings) -> Result<Self> {
        Ok(Self { store: Store::open(location, s3)? })
    }

    /// With a `dry_run`, it writes nothing and makes no connection.
    pub(crate) fn for_dry_run(self, dry_run: Option<&DryRunTables>) -> Result<Self> {
        Ok(Self { store: self.store.for_dry_run(dry_run)? })
    }

    /// Whether it may have tables that a dry run cannot see.
    pub(crate) fn is_out_of_sight(&self) -> bool {
        self.store.is_out_of_sight()
    }

    pub(crate) fn location(&self) -> &str {
        self.store.root()
    }

    pub(crate) async fn database_exists(&self, database: &str) -> Result<bool> {
        Ok(flaw_of(database).is_none()
            && self.store.has_folder(&self.database_path(database)).await?)
    }

    /// Passes if the database exists.
    pub(crate) async fn create_database(&self, database: &str) -> Result<()> {
        check_name("database", database)?;
        if database == "sys" {
            return Err(Error::script("Paimon keeps the database name `sys` for itself"));
        }
        self.store.create_folder(&self.database_path(database)).await
    }

    /// Removes a database with its tables. Passes if there is none.
    pub(crate) async fn drop_database(&self, database: &str) -> Result<()> {
        if !self.database_exists(database).await? {
            return Ok(());
        }
        for table in self.list_tables(database).await? {
            self.drop_table(database, &table).await?;
        }
        self.store.remove_folder(&self.database_path(database)).await
    }

    pub(crate) async fn list_databases(&self) -> Result<Vec<String>> {
        let folders = self.folders_in(self.location()).await?;
        let mut names: Vec<_> =
            folders.iter().filter_map(|name| Some(name.strip_suffix(".db")?.to_owned())).collect();
        names.sort();
        Ok(names)
    }

    /// A database that does not exist has no tables.
    pub(crate) async fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        if flaw_of(database).is_none() {
            for name in self.folders_in(&self.database_path(database)).await? {
                let path = self.table_path(database, &name);
                if matches!(self.store.dry_run.as_ref().and_then(|it| it.get(&path)), Some(None)) {
                    continue;
                }
                let schemas = SchemaManager::new(self.store.files().clone(), path);
                names.extend((!schemas.list_all_ids().await?.is_empty()).then_some(name));
            }
        }
        names.sort();
        Ok(names)
    }

    /// Creates a table, and its database if need be. Passes if the table exists with the same
    /// definition, and names the difference if it exists with another.
    pub(crate) async fn create_table(
        &self,
        database: &str,
        table: &str,
        spec: &TableSpec,
    ) -> Result<()> {
        check_name("database", database)?;
        check_name("table", table)?;
        let wanted = definition::to_schema(spec)?;
        if self.table(database, table).await?.is_none() {
            self.create_database(database).await?;
            Handle::put_schema(&self.store, &self.table_path(database, table), &wanted).await?;
        }
        // Another process may have been first, so what is stored is compared in either case.
        let dropped = || Error::io(format!("`{database}.{table}` was dropped by another job"));
        let stored = self.table(database, table).await?.ok_or_else(dropped)?;
        definition::check_same(&stored.handle.table, &wanted, spec, |_| true)
    }

    pub(crate) async fn table(&self, database: &str, table: &str) -> Result<Option<PaimonTable>> {
        if flaw_of(database).or(flaw_of(table)).is_some() {
            return Ok(None);
        }
        let (name, path) = (Identifier::new(database, table), self.table_path(database, table));
        Ok(Handle::open(&self.store, name, path).await?.map(|handle| PaimonTable { handle }))
    }

    /// Removes a table once no job is in the middle of a commit, even if its schema cannot be parsed.
    /// False if there is none.
    pub(crate) async fn drop_table(&self, database: &str, table: &str) -> Result<bool> {
        let path = self.table_path(database, table);
        let _lock = match self.table(database, table).await {
            Ok(None) => return Ok(false),
            Ok(Some(PaimonTable { handle })) => {
                let lock = handle.lock(Access::Exclusive).await?;
                handle.refreshed().await?;
                lock
            }
            Err(error) if error.kind() == ErrorKind::Data => {
                let say = || tracing::warn!("waiting for another job that is writing to `{table}`");
                self.store.lock(&path, Access::Exclusive, say).await?
            }
            Err(error) => return Err(error),
        };
        self.store.remove_folder(&path).await.map(|()| true)
    }

    fn database_path(&self, database: &str) -> String {
        format!("{}/{database}.db", self.location())
    }

    fn table_path(&self, database: &str, table: &str) -> String {
        format!("{}/{table}", self.database_path(database))
    }

    async fn folders_in(&self, folder: &str) -> Result<Vec<String>> {
        let listed = self.store.list(folder).await?.into_iter().filter(|entry| entry.is_dir);
        Ok(listed.map(|entry| name_of(&entry.path).to_owned()).collect())
    }
}

fn check_name(kind: &str, name: &str) -> Result<()> {
    flaw_of(name).map_or(Ok(()), |flaw| {
        Err(Error::script(format!("{name:?} cannot name a Paimon {kind}: {flaw}")))
    })
}

/// Why `name` cannot be that of one folder in the warehouse, if it cannot.
fn flaw_of(name: &str) -> Option<&'static str> {
    if name.is_empty() {
        Some("it is empty")
    } else if name.len() > MAX_NAME_BYTES {
        Some("it is longer than 252 bytes")
    } else if name.contains(['/', '\\']) || name.starts_with('.') {
        Some("it becomes a folder's name, so it may not contain a slash or begin with a dot")
    } else if name.contains('$') {
        Some("`$` marks system tables")
    } else if name.trim() != name || name.contains(char::is_control) {
        Some("it has a control character, or a space at one end")
    } else {
        None
    }
}
