//! Sorted runs: rows in the order of their partitions, in memory or on disk, and their merge.
//!
//! A run is a sequence of pages. A page is a batch whose last column is the partition of each row.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{concat_batches, interleave_record_batch};
use arrow::datatypes::UInt64Type;
use arrow::ipc::writer::StreamWriter;
use windrow_udtf::IpcStream;

use super::memory::SinkMemory;
use crate::error::{Error, Result};

/// A merge holds a page of each run.
const PAGE_BYTES: usize = 256 << 10;

pub(super) type Pages = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// The memory that the values of `columns` take, without what they share with other slices.
pub(super) fn values_bytes(columns: &[ArrayRef]) -> Result<usize> {
    columns.iter().map(|column| Ok(column.to_data().get_slice_memory_size()?)).sum()
}

fn partitions_of(page: &RecordBatch) -> &[u64] {
    page.column(page.num_columns() - 1).as_primitive::<UInt64Type>().values()
}

/// The run of `batches`, which take `size_bytes`. The rows of a partition stay in their order.
pub(super) fn sorted(batches: Vec<RecordBatch>, size_bytes: usize) -> Pages {
    let mut order = Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum());
    for (rows, batch) in batches.iter().zip(0_u32..) {
        order.extend(partitions_of(rows).iter().zip(0_u32..).map(|(it, row)| (*it, batch, row)));
    }
    order.sort_unstable();
    let page_rows = order.len().div_ceil(size_bytes.div_ceil(PAGE_BYTES).max(1)).max(1);
    Box::new((0..order.len()).step_by(page_rows).map(move |start| {
        let picks = order[start..].iter().take(page_rows);
        let picks: Vec<_> = picks.map(|(_, batch, row)| (*batch as usize, *row as usize)).collect();
        Ok(interleave_record_batch(&Vec::from_iter(&batches), &picks)?)
    }))
}

/// Each page is its length and then an Arrow IPC stream.
pub(super) struct SpilledRun {
    file: File,
    pages: usize,
}

impl SpilledRun {
    pub(super) fn write(pages: Pages, memory: &SinkMemory) -> Result<Self> {
        let mut run = Self { file: memory.spill_file()?, pages: 0 };
        for page in pages {
            let page = page?;
            let mut stream = StreamWriter::try_new(Vec::new(), page.schema_ref())?;
            stream.write(&page)?;
            let bytes = stream.into_inner()?;
            let length = (bytes.len() as u64).to_le_bytes();
            let written = run.file.write_all(&length).and_then(|()| run.file.write_all(&bytes));
            written.map_err(|error| failed("write rows to", error))?;
            run.pages += 1;
        }
        run.file.rewind().map_err(|error| failed("write rows to", error))?;
        Ok(run)
    }

    pub(super) fn read(mut self) -> Pages {
        Box::new((0..self.pages).map(move |_| {
            let bytes = self.next_page().map_err(|error| failed("read rows from", error))?;
            let page = IpcStream::new(&bytes)?.next().transpose()?;
            page.ok_or_else(|| Error::internal("a spilled page has no rows"))
        }))
    }

    fn next_page(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 8];
        self.file.read_exact(&mut length)?;
        let mut bytes = vec![0; u64::from_le_bytes(length) as usize];
        self.file.read_exact(&mut bytes).map(|()| bytes)
    }
}

fn failed(action: &str, error: io::Error) -> Error {
    Error::io(error)
        .context(format!("cannot {action} the temporary folder"))
        .with_help("'io.tmp.dirs' names another")
}

/// Some rows of one partition.
pub(crate) struct PartitionRows {
    pub(crate) partition: u64,
    pub(crate) rows: RecordBatch,
    /// An estimate of their own part of the buffers that they share with others.
    pub(crate) size_bytes: usize,
}

/// The rows of several runs, by partition. Of one partition, those of an earlier run come first.
pub(super) struct Merge(Vec<Cursor>);

struct Cursor {
    /// What is left of the current page, which is at least a row.
    page: RecordBatch,
    row_bytes: usize,
    pages: Pages,
}

impl Cursor {
    fn open(mut pages: Pages) -> Result<Option<Self>> {
        let Some(page) = pages.next().transpose()? else { return Ok(None) };
        let row_bytes = values_bytes(page.columns())?.div_ceil(page.num_rows());
        Ok(Some(Self { page, row_bytes, pages }))
    }
}

impl Merge {
    pub(super) fn new(runs: impl Iterator<Item = Pages>) -> Result<Self> {
        runs.filter_map(|run| Cursor::open(run).transpose()).collect::<Result<_>>().map(Self)
    }

    /// They still have the column of their partition.
    pub(super) fn next_rows(&mut self) -> Result<Option<PartitionRows>> {
        let firsts = self.0.iter().map(|cursor| partitions_of(&cursor.page)[0]);
        let Some((partition, at)) = firsts.zip(0..).min() else { return Ok(None) };
        let Cursor { page, row_bytes, .. } = &mut self.0[at];
        let count = partitions_of(page).partition_point(|it| *it == partition);
        let (rows, size_bytes) = (page.slice(0, count), count * *row_bytes);
        if count < page.num_rows() {
            *page = page.slice(count, page.num_rows() - count);
        } else if let Some(next) = Cursor::open(self.0.remove(at).pages)? {
            self.0.insert(at, next);
        }
        Ok(Some(PartitionRows { partition, rows, size_bytes }))
    }

    /// One run of all the rows.
    pub(super) fn into_pages(mut self) -> Pages {
        Box::new(std::iter::from_fn(move || self.next_page().transpose()))
    }

    fn next_page(&mut self) -> Result<Option<RecordBatch>> {
        let (mut parts, mut size_bytes) = (Vec::new(), 0);
        while size_bytes < PAGE_BYTES
            && let Some(next) = self.next_rows()?
        {
            size_bytes += next.size_bytes;
            parts.push(next.rows);
        }
        Ok(parts.first().map(|first| concat_batches(first.schema_ref(), &parts)).transpose()?)
    }
}
