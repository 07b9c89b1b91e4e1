//! A catalog that a session has mounted, and the name of a database in one.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::connector::paimon::Warehouse;
use crate::error::Result;
use crate::storage::S3Settings;

pub(super) const DEFAULT_CATALOG: &str = "default_catalog";

/// One catalog.
#[derive(Clone)]
pub(super) struct Mount {
    pub(super) warehouse: Warehouse,
    /// Its own options, which come before the session's settings.
    pub(super) s3: S3Settings,
    pub(super) default_database: String,
    /// The databases that this session has created, whether or not the warehouse has them yet.
    pub(super) databases: BTreeSet<String>,
}

impl Mount {
    pub(super) fn new(
        location: &str,
        s3: S3Settings,
        session: &S3Settings,
        default_database: &str,
    ) -> Result<Self> {
        Ok(Self {
            warehouse: Warehouse::new(location, &s3.clone().or(session))?,
            s3,
            default_database: default_database.to_owned(),
            databases: BTreeSet::from([default_database.to_owned()]),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Database {
    pub(crate) catalog: String,
    pub(crate) name: String,
}

impl Database {
    /// Whether it is in a catalog that a script has created.
    pub(super) fn is_in_declared_catalog(&self) -> bool {
        self.catalog != DEFAULT_CATALOG
    }

    /// Its shortest name where `catalog` is the current one.
    pub(super) fn spelled_from(&self, catalog: &str) -> String {
        if self.catalog == catalog {
            self.name.clone()
        } else {
            format!("{}.{}", self.catalog, self.name)
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled_from(DEFAULT_CATALOG))
    }
}
