//! The stored bytes of one row group, as pages.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::properties::ReaderProperties;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};

use super::writers::mislabels_pages;

/// Where in the file each of `leaves` is.
pub(super) fn ranges(group: &RowGroupMetaData, leaves: &[usize]) -> Vec<Range<u64>> {
    let places = leaves.iter().map(|leaf| group.column(*leaf).byte_range());
    places.map(|(start, length)| start..start + length).collect()
}

pub(in crate::connector::filesystem) struct Fetched<'a> {
    pub(in crate::connector::filesystem) file: &'a ParquetMetaData,
    pub(in crate::connector::filesystem) group: &'a RowGroupMetaData,
    /// Some of its columns in order, and the bytes of each.
    pub(in crate::connector::filesystem) leaves: &'a [usize],
    pub(in crate::connector::filesystem) chunks: &'a [Bytes],
}

impl Fetched<'_> {
    pub(super) fn pages(&self, leaf: usize) -> Result<Box<dyn PageReader>> {
        let (column, chunk) = (self.group.column(leaf), self.chunk(leaf)?);
        let open = || SerializedPageReader::new(Arc::clone(&chunk), column, self.num_rows(), None);
        if mislabels_pages(self.file) && column.compression() != Compression::UNCOMPRESSED {
            let first = open()?.find(|page| !matches!(page, Ok(Page::DictionaryPage { .. })));
            if let Some(Page::DataPageV2 { is_compressed: false, .. }) = first.transpose()? {
                let cause = "Arrow before 3.0 wrote it, and marked its compressed pages as plain; \
                             a later pyarrow can read it and write it anew";
                return Err(ParquetError::General(cause.into()));
            }
        }
        Ok(Box::new(open()?))
    }

    /// The pages as they are stored, with the statistics in their headers.
    pub(super) fn compressed_pages(
        &self,
        leaf: usize,
    ) -> Result<impl Iterator<Item = Result<Page>>> {
        let column = self.group.column(leaf).clone().into_builder();
        let column = column.set_compression(Compression::UNCOMPRESSED).build()?;
        let options = Arc::new(ReaderProperties::builder().set_read_page_statistics(true).build());
        let rows = self.num_rows();
        SerializedPageReader::new_with_properties(self.chunk(leaf)?, &column, rows, None, options)
    }

    fn chunk(&self, leaf: usize) -> Result<Arc<Chunk>> {
        let bytes =
            self.leaves.binary_search(&leaf).ok().and_then(|at| self.chunks.get(at).cloned());
        let bytes =
            bytes.ok_or_else(|| ParquetError::General("a column was not fetched".into()))?;
        Ok(Arc::new(Chunk { start: self.group.column(leaf).byte_range().0, bytes }))
    }
}

impl RowGroups for Fetched<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(Only(Some(self.pages(leaf)?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.file
    }
}

struct Only(Option<Box<dyn PageReader>>);

impl Iterator for Only {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for Only {}

/// The part of a file from `start` on.
struct Chunk {
    start: u64,
    bytes: Bytes,
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Chunk {
    type T = <Bytes as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.bytes.get_read(start - self.start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.bytes.get_bytes(start - self.start, length)
    }
}
