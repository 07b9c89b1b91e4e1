//! A session's catalog, as another process needs it to plan the same query. It holds no secret.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::execution::SessionState;
use serde::{Deserialize, Serialize};

use super::mount::{Database, Mount};
use super::table::Table;
use super::{Catalog, Object, Path, View, show_create};
use crate::connector::Confinement;
use crate::connector::paimon::Warehouse;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::sql::{self, Change, Command, Lifetime};
use crate::storage::S3Settings;

#[derive(Serialize, Deserialize)]
pub(crate) struct Export {
    mounts: Vec<ExportedMount>,
    current: Database,
    /// Each with what messages call it, and its `CREATE TABLE`.
    tables: Vec<((Path, Lifetime), String, String)>,
    views: Vec<((Path, Lifetime), View)>,
    confinement: Option<Confinement>,
}

#[derive(Serialize, Deserialize)]
struct ExportedMount {
    name: String,
    location: String,
    s3: S3Settings,
    default_database: String,
    databases: BTreeSet<String>,
}

impl Catalog {
    /// A copy for planning one statement that other machines will run.
    pub(crate) fn confined(&self) -> Result<Self> {
        let mut copy = self.clone();
        copy.connectors.confinement = Some(Confinement::new()?);
        Ok(copy)
    }

    pub(crate) fn export(&self) -> Export {
        let (mut tables, mut views) = (Vec::new(), Vec::new());
        for (key, object) in &self.objects {
            match object {
                Object::Table(table) => {
                    let text = show_create::statement("TABLE t", table, &exported(table));
                    tables.push((key.clone(), table.spec.name.clone(), text));
                }
                // A job that names it is refused.
                Object::View(view)
                    if view.query.tables.iter().any(|it| it.options.has_secret()) => {}
                Object::View(view) => views.push((key.clone(), View::clone(view))),
            }
        }
        let mount = |(name, mount): (&String, &Mount)| ExportedMount {
            name: name.clone(),
            location: mount.warehouse.location().to_owned(),
            s3: mount.s3.clone(),
            default_database: mount.default_database.clone(),
            databases: mount.databases.clone(),
        };
        Export {
            mounts: self.mounts.iter().map(mount).collect(),
            current: self.current.clone(),
            confinement: self.connectors.confinement.clone(),
            tables,
            views,
        }
    }

    /// Replaces all but how S3 is reached. It changes no warehouse.
    pub(crate) fn import(&mut self, export: Export, state: &SessionState) -> Result<()> {
        (self.current, self.connectors.confinement) = (export.current, export.confinement);
        self.mounts.clear();
        for ExportedMount { name, location, s3, default_database, databases } in export.mounts {
            let warehouse = Warehouse::new(&location, &s3.clone().or(&self.s3))?;
            self.mounts.insert(name, Mount { warehouse, s3, default_database, databases });
        }
        let views = export.views.into_iter();
        self.objects = views.map(|(key, view)| (key, Object::View(Arc::new(view)))).collect();
        for (key, name, text) in export.tables {
            let Command::Change(Change::CreateTable(create)) = sql::parse_one(&text)? else {
                return Err(Error::internal("a table's definition is another statement"));
            };
            let mut table = Table::new(&create, state)?;
            table.spec.name = name;
            self.objects.insert(key, Object::Table(Arc::new(table)));
        }
        Ok(())
    }
}

/// Only the options of files and of Paimon tables are of use to a task.
fn exported(table: &Table) -> Options {
    let is_opened = table.is_located() || table.spec.options.get("connector") == Some("filesystem");
    let pairs: Vec<(String, String)> = table.spec.options.clone().into();
    Vec::from_iter(pairs.into_iter().filter(|(key, _)| is_opened || key == "connector")).into()
}
