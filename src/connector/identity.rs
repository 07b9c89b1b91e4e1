//! What a table is, whatever a script calls it. A checkpoint knows its tables by this.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::spec::{PAIMON, TableSpec};
use super::{filesystem, loss};
use crate::error::{Error, Result};
use crate::secrets;
use crate::storage::local_path;

const FILESYSTEM: &str = "filesystem";

/// It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    connector: String,
    /// The path, the topic or the table, as the script spells it.
    name: String,
    /// What tells apart tables of one name: the folder that a path leads to, or the servers.
    place: String,
    /// Whether the table's options let a job go on over other input than it had.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    accepts_loss: bool,
    /// Whether nothing but `name` can tell the table from another of its connector.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_known_by_name: bool,
}

impl Identity {
    /// That of a table that has a `'connector'`. Its name is made of the options `names`.
    pub(super) fn of(spec: &TableSpec, names: &[&str]) -> Self {
        let option = |key: &str| spec.options.get(key).unwrap_or_default().to_owned();
        let connector = option("connector");
        let (name, place) = match connector.as_str() {
            FILESYSTEM => {
                let written = option("path");
                let path = PathBuf::from_iter(local_path(&written).unwrap_or(Path::new(&written)));
                (path.display().to_string(), resolve(&path).display().to_string())
            }
            // Its options are all that decides its rows.
            "datagen" => (spec.name.clone(), format!("{:?}", Vec::from_iter(spec.options.iter()))),
            _ => {
                let url = secrets::shown("url", &option("url")).into_owned();
                (
                    Vec::from_iter(names.iter().filter_map(|key| spec.options.get(key))).join("."),
                    url + &option("properties.bootstrap.servers") + &option("hostname"),
                )
            }
        };
        let accepts_loss = option(loss::KEY).eq_ignore_ascii_case("continue");
        Self { connector, name, place, accepts_loss, is_known_by_name: false }
    }

    /// That of a table whose connector a program has added. Its name is the options with these `keys`.
    pub(super) fn by_options(spec: &TableSpec, keys: &[&str]) -> Self {
        let option = |key: &&str| {
            Some(format!("{key}={}", secrets::mask_urls(spec.options.get(key)?.to_owned())))
        };
        let (name, place) =
            (Vec::from_iter(keys.iter().filter_map(option)).join(", "), String::new());
        Self { name, place, is_known_by_name: true, ..Self::of(spec, &[]) }
    }

    /// That of the Paimon table `name`, which lies at `location`.
    pub(super) fn of_paimon(name: String, location: &str) -> Self {
        let (connector, place) = (PAIMON.to_owned(), location.to_owned());
        Self { connector, name, place, accepts_loss: false, is_known_by_name: false }
    }

    pub(crate) fn encode(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }

    pub(crate) fn decode(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(Error::internal)
    }

    /// Text that is the same for two tables only if they have the same rows, as a sink and a source
    /// that reads it do.
    pub(crate) fn address(&self) -> String {
        match self.is_folder() {
            true => self.place.clone(),
            false => format!("{} at {}", self.name, self.place),
        }
    }

    /// Whether the two are likely to be one table, perhaps before and after a move.
    pub(crate) fn resembles(&self, other: &Self) -> bool {
        self.connector == other.connector
            && (self.name == other.name || (self.is_folder() && self.place == other.place))
    }

    /// Whether a job that has read `earlier` can go on in this table. `has_job_moved` tells that
    /// its checkpoints are in another place than they were, as after a move of its whole folder.
    ///
    /// A topic and a Paimon table have ids, which their sources compare. A folder has none, and a
    /// checkpoint knows its files by their paths.
    pub(crate) fn continues(&self, earlier: &Self, has_job_moved: bool) -> bool {
        let is_same_folder = || {
            let has_moved = has_job_moved || !filesystem::exists(&earlier.place);
            self.name == earlier.name && (self.place == earlier.place || has_moved)
        };
        self.connector == earlier.connector
            && (!self.is_known_by_name || self.name == earlier.name)
            && (self.connector != FILESYSTEM || is_same_folder())
    }

    /// Whether it may take the place of a table that it does not continue.
    pub(crate) fn accepts_loss(&self) -> bool {
        self.accepts_loss
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn connector(&self) -> &str {
        &self.connector
    }

    fn is_folder(&self) -> bool {
        [FILESYSTEM, PAIMON].contains(&self.connector.as_str())
    }
}

/// `path` from the root and free of links, as far as it exists. The rest may be a glob.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolved = |start: &Path| {
        let rest = path.strip_prefix(start).ok()?;
        Some(PathBuf::from_iter(start.canonicalize().ok()?.join(rest).components()))
    };
    path.ancestors().find_map(resolved).unwrap_or_else(|| path.clone())
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} table '{}'", self.connector, self.name)?;
        if self.is_folder() && self.place != self.name {
            write!(f, " at {}", self.place)?;
        }
        Ok(())
    }
}
