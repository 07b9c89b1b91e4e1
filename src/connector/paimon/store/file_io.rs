//! Gives the `paimon` crate the storage layer's operators, in place of those that it would build.

use std::sync::Arc;

use async_trait::async_trait;
use opendal_core::Operator;
use paimon::io::{FileIO, FileIOBuilder, FileIOProvider};

use super::open_files::OpenFileLimit;
use crate::error::Result;
use crate::storage::Folder;

/// Reaches the whole file system that `root` is in.
pub(super) fn of(root: &Folder, limit: Option<OpenFileLimit>) -> Result<FileIO> {
    let provider = Provider { root: root.clone(), limit };
    let builder = match root.local_path() {
        Some(_) => FileIOBuilder::new("file").with_fs_operator(provider.locate("/")?.0),
        None => FileIOBuilder::new("s3").with_provider(Arc::new(provider)),
    };
    Ok(builder.build()?)
}

#[derive(Debug)]
struct Provider {
    root: Folder,
    limit: Option<OpenFileLimit>,
}

impl Provider {
    fn locate(&self, path: &str) -> Result<(Operator, String)> {
        let (operator, path) = self.root.locate(path)?;
        Ok((self.limit.iter().cloned().fold(operator, Operator::layer), path))
    }
}

#[async_trait]
impl FileIOProvider for Provider {
    async fn create(&self, path: &str) -> paimon::Result<(Operator, String)> {
        self.locate(path).map_err(|error| paimon::Error::UnexpectedError {
            message: format!("cannot reach {path}"),
            source: Some(Box::new(error)),
        })
    }
}
