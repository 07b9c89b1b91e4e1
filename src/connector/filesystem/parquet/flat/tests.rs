use std::sync::Arc;

use arrow::array::{Array, Decimal128Array, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::{cast, take};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::reader::{FileReader, SerializedFileReader};
use proptest::prelude::*;

use super::*;

fn texts() -> DataType {
    DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
}

/// The crate stores decimals as INT32, INT64, and in 9 and 16 bytes.
fn types() -> impl Strategy<Value = DataType> {
    use DataType::*;
    let decimals = [9, 18, 20, 38].map(|digits| Decimal128(digits, 0));
    prop::sample::select([&[Int32, Int64, Float32, Float64, texts()], &decimals[..]].concat())
}

/// Runs of one value or of NULL, and values that differ, of which there may be few or many.
fn values(of: &DataType, runs: &[(Option<i16>, usize)], distinct: i64) -> ArrayRef {
    let run = |(value, length): &(Option<i16>, usize)| {
        let (value, step) = (value.map(i64::from), value.map_or(0, |it| i64::from(it % 2)));
        (0..*length as i64).map(move |at| Some((value? + at * step * 7) % distinct))
    };
    let numbers = Int64Array::from_iter(runs.iter().flat_map(run));
    match of {
        DataType::Decimal128(digits, _) => {
            let factor = 10_i128.pow(u32::from(*digits) - 5) - 1;
            let scaled: Decimal128Array = numbers.unary(|it| i128::from(it) * factor);
            Arc::new(scaled.with_data_type(of.clone()))
        }
        DataType::Dictionary(..) => cast(&numbers, &DataType::Utf8).unwrap(),
        _ => cast(&numbers, of).unwrap(),
    }
}

proptest! {
    #[test]
    fn any_rows_of_a_column_are_what_was_written(
        of in types(),
        runs in prop::collection::vec((prop::option::of(any::<i16>()), 1..700_usize), 1..8),
        distinct in prop::sample::select(vec![1, 3, 300, 30_000]),
        (page_rows, dictionary_bytes) in (1..1500_usize, prop::sample::select(vec![1, 500, 1 << 20])),
        is_second_version in any::<bool>(),
        steps in prop::collection::vec((0..600_usize, 0..900_usize), 1..9),
    ) {
        let column = values(&of, &runs, distinct);
        let is_text = of == texts();
        let version = if is_second_version { WriterVersion::PARQUET_2_0 } else { WriterVersion::PARQUET_1_0 };
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_encoding(Encoding::PLAIN)
            .set_dictionary_page_size_limit(if is_text { 1 << 20 } else { dictionary_bytes })
            .set_data_page_row_count_limit(page_rows)
            .set_write_batch_size(page_rows);
        let rows = RecordBatch::try_from_iter([("c", Arc::clone(&column))]).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
        writer.write(&rows).unwrap();
        let file = SerializedFileReader::new(Bytes::from(writer.into_inner().unwrap())).unwrap();
        let group = file.get_row_group(0).unwrap();
        let chunk = group.metadata().column(0);
        prop_assert!(is_decodable(chunk, &of));

        let mut flat = FlatColumn::new(chunk, &of, group.get_column_page_reader(0).unwrap()).unwrap();
        let mut end = 0;
        let ranges = Vec::from_iter(steps.into_iter().map(|(skipped, read)| {
            let start = column.len().min(end + skipped);
            end = column.len().min(start + read);
            start..end
        }));
        for ranges in ranges.chunks(2) {
            let rows = UInt64Array::from_iter_values(ranges.iter().cloned().flatten().map(|it| it as u64));
            let read = cast(&flat.read(ranges).unwrap(), column.data_type()).unwrap();
            prop_assert_eq!(&read, &take(&column, &rows, None).unwrap());
        }
        let beyond = column.len()..column.len() + 1;
        prop_assert!(flat.read(&[beyond]).is_err());
    }

    #[test]
    fn packed_values_of_any_width_are_unpacked(
        bits in 1..=32_u8,
        values in prop::collection::vec(any::<u32>(), 1..500),
    ) {
        let values = Vec::from_iter(values.into_iter().map(|it| it >> (32 - bits)));
        let stream = Vec::from_iter(values.iter().flat_map(|it| (0..bits).map(move |bit| (it >> bit & 1) as u8)));
        let packed = stream.chunks(8).map(|bits| bits.iter().rfold(0, |byte, bit| byte << 1 | bit));
        let header = (values.len().div_ceil(8) << 1 | 1) as u8;
        let (mut hybrid, mut read) = (Hybrid::default(), Vec::new());
        hybrid.reset([header].into_iter().chain(packed).collect(), bits).unwrap();
        let mut keep = |run: Run| {
            let Run::Packed(run) = run else { return Err(misstated()) };
            read.extend_from_slice(run);
            Ok(())
        };
        hybrid.read(values.len(), &mut keep).unwrap();
        prop_assert!(hybrid.read(8, |_| Ok(())).is_err());
        prop_assert_eq!(read, values);
    }
}
