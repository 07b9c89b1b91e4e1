//! Parquet pages, as the `parquet` crate decompresses them, read into buffers that are used again.

use parquet::basic::{ConvertedType, Encoding, Type};
use parquet::column::page::Page;
use parquet::file::reader::RowGroupReader;
use parquet::schema::types::ColumnDescriptor;

fn each_page(
    group: &dyn RowGroupReader,
    name: &str,
    mut take: impl FnMut(Page, &ColumnDescriptor),
) {
    let columns = group.metadata().columns();
    let at = columns.iter().position(|it| it.column_descr().name() == name).unwrap();

    for page in group.get_column_page_reader(at).unwrap() {
        take(page.unwrap(), columns[at].column_descr());
    }
}

/// Only decompresses, and counts the bytes.
pub fn bytes(group: &dyn RowGroupReader, name: &str) -> usize {
    let mut total = 0;
    each_page(group, name, |page, _| total += page.buffer().len());
    total
}

/// What follows the definition levels, if the column `has_levels`. The orders have no NULL.
fn after_levels(page: &Page, has_levels: bool) -> &[u8] {
    match page {
        _ if !has_levels => page.buffer(),
        Page::DataPageV2 { buf, def_levels_byte_len, .. } => &buf[*def_levels_byte_len as usize..],
        _ => &page.buffer()
            [4 + u32::from_le_bytes(page.buffer()[..4].try_into().unwrap()) as usize..],
    }
}

fn plain(bytes: &[u8]) -> impl Iterator<Item = i64> {
    bytes.as_chunks().0.iter().map(|it| i64::from_le_bytes(*it))
}

/// Integers, narrow decimals, and timestamps in milliseconds.
pub fn numbers(group: &dyn RowGroupReader, name: &str, out: &mut Vec<i64>) {
    let (mut dictionary, mut ids, mut is_micros) = (Vec::new(), Vec::new(), false);
    out.clear();
    each_page(group, name, |page, column| {
        is_micros = column.converted_type() == ConvertedType::TIMESTAMP_MICROS;
        match page {
            Page::DictionaryPage { buf, .. } if column.physical_type() == Type::INT64 => {
                dictionary.extend(plain(&buf))
            }
            Page::DictionaryPage { buf, .. } => {
                dictionary.extend(buf.chunks(column.type_length() as usize).map(|value| {
                    value
                        .iter()
                        .fold(i64::from(value[0] as i8 >> 7), |all, b| all << 8 | i64::from(*b))
                }))
            }
            page if page.encoding() == Encoding::PLAIN => {
                out.extend(plain(
                    &after_levels(&page, column.max_def_level() > 0)
                        [..8 * page.num_values() as usize],
                ));
            }
            page => {
                ids.clear();
                positions(
                    after_levels(&page, column.max_def_level() > 0),
                    page.num_values() as usize,
                    &mut ids,
                );
                out.extend(ids.iter().map(|id| dictionary[*id as usize]));
            }
        }
    });
    if is_micros {
        out.iter_mut().for_each(|time| *time /= 1000);
    }
}

/// Text with a dictionary: gives the dictionary, and each row's position in it.
pub fn texts(group: &dyn RowGroupReader, name: &str, ids: &mut Vec<u32>) -> Vec<Vec<u8>> {
    let mut dictionary = Vec::new();
    ids.clear();
    each_page(group, name, |page, column| match page {
        Page::DictionaryPage { buf, .. } => {
            let mut rest = &buf[..];
            while let Some((length, after)) = rest.split_first_chunk() {
                let (text, after) = after.split_at(u32::from_le_bytes(*length) as usize);
                dictionary.push(text.to_vec());
                rest = after;
            }
        }
        page => positions(
            after_levels(&page, column.max_def_level() > 0),
            page.num_values() as usize,
            ids,
        ),
    });
    dictionary
}

/// Parquet's mix of runs and packed bits.
fn positions(page: &[u8], count: usize, out: &mut Vec<u32>) {
    let (width, end) = (page[0] as usize, out.len() + count);
    let padded = [&page[1..], &[0; 40]].concat();
    let (mut rest, mask) = (&padded[..], (1_u64 << width) - 1);
    let word = |bytes: &[u8], at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
    while out.len() < end {
        let length = rest.iter().position(|byte| *byte < 128).unwrap() + 1;
        let header = rest[..length].iter().rfold(0, |all, b| all << 7 | usize::from(b & 127));
        rest = &rest[length..];
        if header & 1 == 0 {
            out.extend(std::iter::repeat_n((word(rest, 0) & mask) as u32, header >> 1));
            rest = &rest[width.div_ceil(8)..];
        } else {
            let values = (header / 2 * 8).min(end - out.len());
            let value = |i: usize| (word(rest, i * width / 8) >> (i * width % 8) & mask) as u32;
            out.extend((0..values).map(value));
            rest = &rest[(header / 2 * width).min(rest.len())..];
        }
    }
    out.truncate(end);
}
