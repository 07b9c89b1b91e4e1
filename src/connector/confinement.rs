//! What a job may read when other machines run it, and how they all come to read the same.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::TableSpec;
use super::paimon::Pins;
use crate::error::{Error, Result};
use crate::secrets;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Confinement {
    /// Where relative paths start.
    folder: PathBuf,
    pub(crate) pins: Pins,
}

impl Confinement {
    #[cfg(feature = "ballista")]
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { folder: std::env::current_dir().map_err(Error::io)?, pins: Pins::default() })
    }

    /// `location`, so that it means the same in any working directory.
    pub(crate) fn anchored(&self, location: &str) -> String {
        match location.is_empty() || location.contains("://") || location.starts_with("file:/") {
            true => location.to_owned(),
            false => self.folder.join(location).display().to_string(),
        }
    }

    /// Makes a table mean the same to a task. A task is sent no option that may be a secret, and it
    /// has keys of its own only for S3.
    pub(crate) fn anchor(&self, spec: &mut TableSpec) -> Result<()> {
        let is_withheld =
            |(key, value): &(&str, &str)| !key.starts_with("s3.") && secrets::is_secret(key, value);
        if let Some((key, _)) = spec.options.iter().find(is_withheld) {
            let message = format!("'{key}' may be a secret, and so is not sent to a cluster");
            return Err(Error::script(message).at(spec.options.span(key)));
        }
        if let Some(path) = spec.options.get("path").map(|path| self.anchored(path)) {
            spec.options.insert("path", &path, None);
        }
        Ok(())
    }

    /// Checks a table that has a `'connector'` and is to be read.
    pub(super) fn admit(&self, spec: &mut TableSpec) -> Result<()> {
        if let Some(other) = spec.options.get("connector").filter(|it| *it != "filesystem") {
            return Err(Error::unsupported(format!(
                "a cluster cannot read `{}`, a '{other}' table: it runs only jobs that end, over \
                 files and Paimon tables, which a task can read again if it is lost",
                spec.name
            ))
            .with_help("run this job without --cluster"));
        }
        self.anchor(spec)
    }
}
