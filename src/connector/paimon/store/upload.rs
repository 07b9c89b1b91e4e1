//! A large file that is written piece by piece.

use bytes::Bytes;
use opendal_core::Writer;

use crate::error::{Error, Result};
use crate::storage::{Folder, from_opendal};

/// No snapshot may name the file before [`Self::finish`] has returned.
pub(crate) struct Upload {
    root: Folder,
    path: String,
    writer: Writer,
}

impl Upload {
    pub(super) async fn begin(root: &Folder, path: String) -> Result<Self> {
        let (operator, within) = root.locate(&path)?;
        let writer = operator.writer(&within).await.map_err(|error| failed(&path, &error))?;
        Ok(Self { root: root.clone(), path, writer })
    }

    pub(crate) async fn write(&mut self, bytes: Bytes) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.writer.write(bytes).await.map_err(|error| failed(&self.path, &error))
    }

    /// Makes the file durable. After an error it is gone.
    pub(crate) async fn finish(mut self) -> Result<()> {
        let Err(error) = self.writer.close().await else { return Ok(()) };
        let error = failed(&self.path, &error);
        self.abort().await;
        Err(error)
    }

    /// Removes what was written, as far as it can.
    pub(crate) async fn abort(mut self) {
        // S3 then drops the parts. A local disk has no such request.
        let _ = self.writer.abort().await;
        drop(self.writer);
        if let Err(error) = self.root.delete(vec![self.path]).await {
            tracing::warn!("an unused file stays behind: {error}");
        }
    }
}

fn failed(path: &str, error: &opendal_core::Error) -> Error {
    from_opendal(error).context(path)
}
