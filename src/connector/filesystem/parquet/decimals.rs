//! Decimals that are stored as a few bytes each, read as if they were stored as INT64.
//!
//! The `parquet` crate copies such a value twice, each time by a call of `memcpy`, which takes three
//! times as long as all that it does for an integer. But the data pages of a column with a dictionary
//! hold only positions in it, and so are the same for every type. Only the dictionary is rewritten.

use std::sync::Arc;

use parquet::basic::{ConvertedType, Encoding, Type as PhysicalType};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type};

/// The file's schema, with INT64 for the columns that [`Widened`] can read.
pub(in crate::connector::filesystem) fn widened_schema(
    file: &ParquetMetaData,
) -> Result<SchemaDescriptor> {
    let schema = file.file_metadata().schema_descr();
    let mut roots = schema.root_schema().get_fields().to_vec();
    for (leaf, column) in schema.columns().iter().enumerate() {
        let root = &mut roots[schema.get_column_root_idx(leaf)];
        let mut chunks = file.row_groups().iter().map(|group| group.column(leaf));
        if root.is_primitive() && is_narrow_decimal(column) && chunks.all(has_only_positions) {
            let widened = Type::primitive_type_builder(column.name(), PhysicalType::INT64)
                .with_repetition(root.get_basic_info().repetition())
                .with_converted_type(ConvertedType::DECIMAL)
                .with_precision(column.type_precision())
                .with_scale(column.type_scale());
            *root = Arc::new(widened.build()?);
        }
    }
    let root = Type::group_type_builder(schema.name()).with_fields(roots).build()?;
    Ok(SchemaDescriptor::new(Arc::new(root)))
}

fn is_narrow_decimal(column: &ColumnDescriptor) -> bool {
    column.physical_type() == PhysicalType::FIXED_LEN_BYTE_ARRAY
        && column.converted_type() == ConvertedType::DECIMAL
        && (1..=8).contains(&column.type_length())
}

fn has_only_positions(chunk: &ColumnChunkMetaData) -> bool {
    chunk.page_encoding_stats_mask().is_some_and(|pages| {
        pages.is_only(Encoding::RLE_DICTIONARY) || pages.is_only(Encoding::PLAIN_DICTIONARY)
    })
}

/// The pages of such a column, whose values have `width` bytes.
pub(super) struct Widened<R> {
    pub(super) pages: R,
    pub(super) width: usize,
}

impl<R: PageReader> PageReader for Widened<R> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.pages.get_next_page()? else { return Ok(None) };
        if let Page::DictionaryPage { buf, .. } = &mut page {
            let values: Vec<_> = buf.chunks_exact(self.width).map(little_endian).collect();
            *buf = values.into_flattened().into();
        } else if !matches!(page.encoding(), Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)
        {
            return Err(ParquetError::General("a page is not encoded as its column states".into()));
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}

impl<R: PageReader> Iterator for Widened<R> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

fn little_endian(big_endian: &[u8]) -> [u8; 8] {
    let sign = i64::from(big_endian[0].cast_signed() >> 7);
    big_endian.iter().fold(sign, |value, byte| value << 8 | i64::from(*byte)).to_le_bytes()
}
