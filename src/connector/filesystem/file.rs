//! One file of a table, and what to say when it cannot be read.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::connector::guard;
use crate::error::{Error, Result};

#[derive(Debug)]
pub(super) struct DataFile {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) path: Path,
    /// The path as the script would spell it.
    pub(super) name: String,
    /// The size when it was listed. What is appended later is not read.
    pub(super) size_bytes: u64,
    pub(super) modified_ms: i64,
    /// The folders between the table's path and the file.
    pub(super) subfolders: Vec<String>,
}

impl DataFile {
    pub(super) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_all(&[range]).await?.pop().unwrap_or_default())
    }

    pub(super) async fn read_all(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let filled = Vec::from_iter(ranges.iter().filter(|it| !it.is_empty()).cloned());
        let read = match filled.is_empty() {
            true => Ok(Vec::new()),
            false => self.store.get_ranges(&self.path, &filled).await,
        };
        let mut read = read.map_err(|error| self.unreachable(error))?.into_iter();
        let bytes_of = |range: &Range<u64>| match range.is_empty() {
            true => Ok(Bytes::new()),
            false => (read.next().filter(|bytes| bytes.len() as u64 == range.end - range.start))
                .ok_or_else(|| self.shrank()),
        };
        ranges.iter().map(bytes_of).collect()
    }

    /// Fills `buffer` from `start` on, and blocks meanwhile. The store would hand each read to another
    /// thread and copy it, which is a tenth of the time of a query over JSON.
    pub(super) fn read_into(&self, start: u64, buffer: &mut [u8]) -> Result<()> {
        if buffer.is_empty() {
            return Ok(());
        }
        let path = LocalFileSystem::new().path_to_filesystem(&self.path);
        let read =
            File::open(path.map_err(|error| self.unreachable(error))?).and_then(|mut file| {
                file.seek(SeekFrom::Start(start))?;
                file.read_exact(buffer)
            });
        read.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.shrank(),
            _ => self.unreachable(error),
        })
    }

    fn shrank(&self) -> Error {
        Error::io(format!("{} shrank while it was read", self.name))
    }

    /// Whether the file is still there, with the size and the time that it was listed with.
    pub(super) async fn is_unchanged(&self) -> bool {
        self.store.head(&self.path).await.is_ok_and(|now| {
            (now.size, now.last_modified.timestamp_millis()) == (self.size_bytes, self.modified_ms)
        })
    }

    /// What a checkpoint keeps, to tell whether the file is still the same.
    pub(super) fn note(&self) -> String {
        let modified =
            chrono::DateTime::from_timestamp_millis(self.modified_ms).unwrap_or_default();
        format!("{} bytes as of {}", self.size_bytes, modified.format("%F %T%.3f UTC"))
    }

    pub(super) fn unreachable(&self, cause: impl Display) -> Error {
        Error::io(format!("cannot read {}: {cause}", self.name))
    }

    pub(super) fn damaged(&self, format: &str, cause: impl Display) -> Error {
        Error::data(format!("{} is cut off, damaged or not {format}: {cause}", self.name))
    }

    /// Runs a decoder of Arrow's or Parquet's. They assert much that a damaged file makes false,
    /// so their panic is the file's fault, and is reported as that and not printed.
    pub(super) fn guard<T>(&self, format: &str, decode: impl FnOnce() -> T) -> Result<T> {
        guard::catch(decode).map_err(|message| {
            self.damaged(format, message.as_deref().unwrap_or("its parts do not agree"))
        })
    }
}
