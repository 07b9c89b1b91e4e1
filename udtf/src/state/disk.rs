//! Pages: immutable bytes on the local disk.
//!
//! Many pages share a file. The file is unlinked, so it disappears with its last page, or when the
//! process ends for any reason.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::DiskManager;
use parking_lot::Mutex;

/// A file is full at this size, or at an eighth of the files before it, so that few are open.
const FILE_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Page {
    /// The id of this page in checkpoints.
    pub(crate) entry: u64,
    file: Arc<Mutex<File>>,
    offset: u64,
    pub(crate) size_bytes: usize,
}

impl Page {
    pub(crate) fn read(&self) -> Result<Vec<u8>> {
        self.read_range(0..self.size_bytes)
    }

    pub(crate) fn read_range(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let (mut bytes, start) = (vec![0; range.len()], self.offset + range.start as u64);
        let mut file = self.file.lock();
        let read = file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut bytes));
        read.map(|()| bytes).map_err(|error| failed("read state from", &error))
    }
}

/// A new checkpoint entry id for something immutable, such as a page. Its highest bit is set, so it
/// never equals the entry of a slot.
pub(crate) fn new_entry() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 63);
    NEXT.fetch_add(1, Ordering::Relaxed)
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
    /// The files before it, with their sizes.
    earlier: Vec<(Weak<Mutex<File>>, u64)>,
}

impl Disk {
    pub(crate) fn new(manager: &Arc<DiskManager>) -> Self {
        Self { manager: Arc::clone(manager), tail: Mutex::default() }
    }

    pub(crate) fn write(&self, bytes: &[u8]) -> Result<Page> {
        let tail = &mut *self.tail.lock();
        tail.earlier.retain(|(file, _)| file.strong_count() > 0);
        let earlier_bytes: u64 = tail.earlier.iter().map(|(_, size_bytes)| size_bytes).sum();
        let has_room = tail.size_bytes < FILE_BYTES.max(earlier_bytes / 8);
        let file = match tail.file.upgrade().filter(|_| has_room) {
            Some(file) => file,
            None => {
                let named = self.manager.create_tmp_file("state beyond the memory limit")?;
                let file = named.inner().reopen().map_err(|e| failed("write state to", &e))?;
                let file = Arc::new(Mutex::new(file));
                let full = std::mem::replace(&mut tail.file, Arc::downgrade(&file));
                tail.earlier.push((full, std::mem::take(&mut tail.size_bytes)));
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

    /// Starts a new file, so that later pages do not keep the files of earlier ones alive.
    pub(crate) fn start_new_file(&self) {
        *self.tail.lock() = Tail::default();
    }
}

fn failed(action: &str, error: &io::Error) -> DataFusionError {
    let message = format!("cannot {action} the temporary folder: {error}");
    io::Error::new(error.kind(), message).into()
}
