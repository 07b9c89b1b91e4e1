//! Creating, dropping, choosing and listing catalogs and their databases.

use std::collections::BTreeMap;

use super::Catalog;
use super::mount::{DEFAULT_CATALOG, Database, Mount};
use super::suggest::did_you_mean;
use crate::connector::paimon::Warehouse;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::sql::{DatabaseName, Name, ObjectKind};
use crate::storage::S3Settings;

const DEFAULT_DATABASE: &str = "default_database";

/// The default database of a catalog that a script creates, as in Paimon.
const PAIMON_DATABASE: &str = "default";

impl Catalog {
    /// `location` is the warehouse of the default catalog.
    pub(crate) fn new(location: &str) -> Result<Self> {
        let s3 = S3Settings::default();
        let default = Mount::new(location, s3.clone(), &s3, DEFAULT_DATABASE)?;
        Ok(Self {
            mounts: BTreeMap::from([(DEFAULT_CATALOG.to_owned(), default)]),
            current: Database {
                catalog: DEFAULT_CATALOG.to_owned(),
                name: DEFAULT_DATABASE.to_owned(),
            },
            objects: BTreeMap::new(),
            connectors: Default::default(),
            dry_run: None,
            s3,
        })
    }

    pub(crate) fn default_location(&self) -> &str {
        self.mounts[DEFAULT_CATALOG].warehouse.location()
    }

    pub(crate) fn current(&self) -> &Database {
        &self.current
    }

    pub(crate) fn reach_s3_by(&mut self, settings: S3Settings) -> Result<()> {
        for mount in self.mounts.values_mut().filter(|_| settings != self.s3) {
            mount.warehouse =
                Warehouse::new(mount.warehouse.location(), &mount.s3.clone().or(&settings))?
                    .for_dry_run(self.dry_run.as_ref())?;
        }
        self.s3 = settings;
        Ok(())
    }

    /// Touches nothing: the first write creates the warehouse.
    pub(crate) fn create_catalog(
        &mut self,
        name: &Name,
        if_not_exists: bool,
        options: &Options,
    ) -> Result<()> {
        let mut options = options.clone();
        let only = |options: &Options, key: &str, value: &str| match options.get(key) {
            Some(other) if !other.eq_ignore_ascii_case(value) => {
                let message = format!("a catalog with '{key}' = '{other}' is not supported");
                Err(Error::unsupported(message)
                    .at(options.span(key))
                    .with_help(format!("it can only be '{value}'")))
            }
            _ => Ok(()),
        };
        only(&options, "type", "paimon")?;
        only(&options, "metastore", "filesystem")?;
        options.take_required("type")?;
        options.take("metastore");
        let (location, span) = (options.take_required("warehouse")?, options.span("warehouse"));
        let default_database =
            options.take("default-database").unwrap_or(PAIMON_DATABASE.to_owned());
        // Nothing is cached, and conditional writes do the work of a lock.
        options.take_bool("cache-enabled")?;
        options.take_choice("lock.enabled", &[("false", ())])?;
        let s3 = S3Settings::take(&mut options);
        options.finish("a Paimon catalog")?;
        if self.mounts.contains_key(&name.text) {
            let error = Error::script(format!("the catalog `{name}` already exists")).at(name.span);
            return if if_not_exists { Ok(()) } else { Err(error) };
        }
        let mut mount = Mount::new(&location, s3, &self.s3, &default_database)
            .map_err(|error| error.at(span))?;
        mount.warehouse = mount.warehouse.for_dry_run(self.dry_run.as_ref())?;
        self.mounts.insert(name.text.clone(), mount);
        Ok(())
    }

    /// The session forgets it. Its warehouse stays as it is.
    pub(crate) fn drop_catalog(&mut self, name: &Name, if_exists: bool) -> Result<()> {
        if !if_exists {
            self.mount(name)?;
        }
        for (catalog, reason) in
            [(DEFAULT_CATALOG, "is the default"), (&self.current.catalog, "is in use")]
        {
            if name.text == catalog {
                let message = format!("the catalog `{name}` cannot be dropped: it {reason}");
                return Err(Error::script(message).at(name.span));
            }
        }
        self.mounts.remove(&name.text);
        self.objects.retain(|(path, _), _| path.database.catalog != name.text);
        Ok(())
    }

    pub(crate) fn use_catalog(&mut self, name: &Name) -> Result<()> {
        let database = self.mount(name)?.default_database.clone();
        self.current = Database { catalog: name.text.clone(), name: database };
        Ok(())
    }

    pub(crate) fn list_catalogs(&self) -> Vec<String> {
        self.mounts.keys().cloned().collect()
    }

    pub(crate) async fn use_database(&mut self, name: &DatabaseName) -> Result<()> {
        self.current = self.existing_database(name).await?;
        Ok(())
    }

    pub(crate) async fn list_databases(&self, catalog: Option<&Name>) -> Result<Vec<String>> {
        let mount =
            catalog.map_or_else(|| self.mount_of(&self.current), |name| self.mount(name))?;
        let mut names = mount.databases.clone();
        names.extend(mount.warehouse.list_databases().await?);
        Ok(names.into_iter().collect())
    }

    /// A database that an earlier run left in the warehouse is no obstacle, so that a script can
    /// be run again. In the default catalog, it reaches the warehouse with its first Paimon table.
    pub(crate) async fn create_database(
        &mut self,
        name: &DatabaseName,
        if_not_exists: bool,
    ) -> Result<()> {
        let database = self.database_from(name, &self.current)?;
        if database.catalog != DEFAULT_CATALOG {
            let created = self.warehouse(&database)?.create_database(&database.name).await;
            created.map_err(|error| error.at(name.database.span))?;
        }
        let mount = self.mounts.get_mut(&database.catalog);
        if mount.is_some_and(|mount| mount.databases.insert(database.name.clone())) || if_not_exists
        {
            return Ok(());
        }
        Err(Error::script(format!("the database `{database}` already exists"))
            .at(name.database.span))
    }

    pub(crate) async fn drop_database(
        &mut self,
        name: &DatabaseName,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        if if_exists && !self.has_database(&self.database_from(name, &self.current)?).await? {
            return Ok(());
        }
        let database = self.existing_database(name).await?;
        let refuse = |reason: &str| {
            let message = format!("the database `{database}` cannot be dropped: {reason}");
            Error::script(message).at(name.database.span)
        };
        if database.name == self.mount_of(&database)?.default_database {
            return Err(refuse("it is the default"));
        }
        if database == self.current {
            return Err(refuse("it is in use"));
        }
        if !cascade && let Some(table) = self.names_in(&database, ObjectKind::Table).await?.first()
        {
            let help = "add CASCADE to drop its tables too";
            return Err(refuse(&format!("it holds `{table}`")).with_help(help));
        }
        self.warehouse(&database)?.drop_database(&database.name).await?;
        if let Some(mount) = self.mounts.get_mut(&database.catalog) {
            mount.databases.remove(&database.name);
        }
        self.objects.retain(|(path, _), _| path.database != database);
        Ok(())
    }

    pub(super) fn database_from(
        &self,
        name: &DatabaseName,
        current: &Database,
    ) -> Result<Database> {
        let catalog = match &name.catalog {
            Some(catalog) => self.mount(catalog).map(|_| &catalog.text)?,
            None => &current.catalog,
        };
        Ok(Database { catalog: catalog.clone(), name: name.database.text.clone() })
    }

    pub(super) async fn existing_database(&self, name: &DatabaseName) -> Result<Database> {
        let database = self.database_from(name, &self.current)?;
        if self.has_database(&database).await? {
            return Ok(database);
        }
        let error =
            Error::script(format!("there is no database `{database}`")).at(name.database.span);
        if name.catalog.is_none() && self.mounts.contains_key(&database.name) {
            return Err(error.with_help(format!(
                "`{}` is a catalog: a database's name comes after it",
                database.name
            )));
        }
        let known = self.list_databases(name.catalog.as_ref()).await?;
        Err(did_you_mean(error, &database.name, known.iter().map(String::as_str)))
    }

    pub(super) fn warehouse(&self, database: &Database) -> Result<&Warehouse> {
        Ok(&self.mount_of(database)?.warehouse)
    }

    async fn has_database(&self, database: &Database) -> Result<bool> {
        let mount = self.mount_of(database)?;
        Ok(mount.databases.contains(&database.name)
            || mount.warehouse.database_exists(&database.name).await?)
    }

    /// A view may have outlived the catalog in which it looks for tables.
    fn mount_of(&self, database: &Database) -> Result<&Mount> {
        self.mount(&Name { text: database.catalog.clone(), span: None })
    }

    fn mount(&self, name: &Name) -> Result<&Mount> {
        self.mounts.get(&name.text).ok_or_else(|| {
            let known = self.list_catalogs().join("`, `");
            Error::script(format!("there is no catalog `{name}`"))
                .at(name.span)
                .with_help(format!("the catalogs are `{known}`; CREATE CATALOG adds one"))
        })
    }
}
