//! Pages: immutable bytes on the local disk.
//!
//! Many pages share a file. It has no name, so it is gone with the last of them, or with the
//! process however that ends.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Weak};

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::DiskManager;
use parking_lot::Mutex;
use serde::{Serialize, Serializer};

use super::new_entry;

/// A file is full at this size, or at an eighth of the files before it, so that few are open.
const FILE_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Page {
    /// What a checkpoint knows it by.
    pub(crate) entry: u64,
    file: Arc<Mutex<File>>,
    offset: u64,
    pub(crate) size_bytes: usize,
}

/// As its entry, by which [`Delta::page`](super::Delta::page) finds it.
impl Serialize for Page {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(self.entry)
    }
}

impl Page {
    pub(crate) fn read(&self) -> Result<Vec<u8>> {
        let (mut file, mut bytes) = (self.file.lock(), vec![0; self.size_bytes]);
        let read =
            file.seek(SeekFrom::Start(self.offset)).and_then(|_| file.read_exact(&mut bytes));
        read.map(|()| bytes).map_err(|error| failed("read state from", &error))
    }
}

/// Writes pages, in DataFusion's temporary folders.
pub(crate) struct Disk {
    manager: Arc<DiskManager>,
    tail: Mutex<Tail>,
}

#[derive(Default)]
struct Tail {
    file: Weak<Mutex<File>>,
    size_bytes: u64,
    earlier_bytes: u64,
}

impl Disk {
    pub(crate) fn new(manager: &Arc<DiskManager>) -> Self {
        Self { manager: Arc::clone(manager), tail: Mutex::default() }
    }

    pub(crate) fn write(&self, bytes: &[u8]) -> Result<Page> {
        let tail = &mut *self.tail.lock();
        let has_room = tail.size_bytes < FILE_BYTES.max(tail.earlier_bytes / 8);
        let file = match tail.file.upgrade().filter(|_| has_room) {
            Some(file) => file,
            None => {
                let named = self.manager.create_tmp_file("state beyond the memory limit")?;
                let file = named.inner().reopen().map_err(|e| failed("write state to", &e))?;
                let file = Arc::new(Mutex::new(file));
                tail.earlier_bytes += std::mem::take(&mut tail.size_bytes);
                tail.file = Arc::downgrade(&file);
                file
            }
        };
        let (offset, mut open) = (tail.size_bytes, file.lock());
        let written = open.seek(SeekFrom::Start(offset)).and_then(|_| open.write_all(bytes));
        drop(open);
        written.map_err(|error| failed("write state to", &error))?;
        tail.size_bytes += bytes.len() as u64;
        Ok(Page { entry: new_entry(), file, offset, size_bytes: bytes.len() })
    }

    /// Puts later pages in other files than the earlier ones, which may go sooner.
    pub(crate) fn turn(&self) {
        *self.tail.lock() = Tail::default();
    }
}

fn failed(action: &str, error: &io::Error) -> DataFusionError {
    let message = format!("cannot {action} the temporary folder: {error}");
    io::Error::new(error.kind(), message).into()
}
