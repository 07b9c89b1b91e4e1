//! Times are not decoded where statistics put a whole page in one slice, and the results are the same.

use std::sync::Arc;

use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use windrow::arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};

use super::{Folder, parquet, table};

const COLUMNS: &str = "n BIGINT, ts TIMESTAMP(3)";

/// Row groups of a hundred rows, and pages of ten, with their statistics in each of three places.
fn layouts() -> [WriterPropertiesBuilder; 3] {
    let pages = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_max_row_group_row_count(Some(100))
        .set_data_page_row_count_limit(10)
        .set_write_batch_size(10);
    let in_headers = pages.clone().set_write_page_header_statistics(true);
    let of_groups = pages.clone().set_statistics_enabled(EnabledStatistics::Chunk);
    [pages, in_headers, of_groups.set_max_row_group_row_count(Some(10))]
}

fn file(times_ms: &[i64], layout: WriterPropertiesBuilder) -> Vec<u8> {
    let times = TimestampMicrosecondArray::from_iter_values(times_ms.iter().map(|it| it * 1000));
    let numbers = Int64Array::from_iter_values(0..times_ms.len() as i64);
    parquet(
        vec![("n", Arc::new(numbers) as ArrayRef), ("ts", Arc::new(times))],
        Some(layout.build()),
    )
}

fn query(columns: &str, window: &str, measures: &str, filter: &str) -> String {
    table(columns, "a.parquet", "parquet", "")
        + &format!(
            "SELECT window_end, {measures} FROM TABLE({window}) {filter} GROUP BY window_start, window_end"
        )
}

fn with_delay(seconds: u32) -> String {
    format!("{COLUMNS}, WATERMARK FOR ts AS ts - INTERVAL '{seconds}' SECOND")
}

const TUMBLE: &str = "TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE)";

#[test]
fn the_results_are_those_of_a_file_with_no_statistics() {
    // Some whole pages are behind, by just more or less than the delay, and some end a window.
    let time_ms = |n: i64| match n / 10 {
        13 | 27 => n * 500 - 10_000,
        14 | 40 => n * 500 - 15_000,
        _ if n % 120 == 119 => n * 500 + 499,
        _ => n * 500 + n % 7 * 30,
    };
    let times_ms = Vec::from_iter((0..600).map(time_ms));
    let hop = "HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '40' SECOND, INTERVAL '1' MINUTE)";
    let cumulate = "CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '2' MINUTE)";
    let mut queries = vec![query(COLUMNS, TUMBLE, "SUM(n)", "")];
    for (window, delay) in [(TUMBLE, 0), (TUMBLE, 5), (TUMBLE, 9), (hop, 2), (cumulate, 2)] {
        queries.push(query(&with_delay(delay), window, "SUM(n), COUNT(*)", "WHERE n % 3 > 0"));
    }
    queries.push(query(&with_delay(5), TUMBLE, "COUNT(DISTINCT ts)", ""));
    queries.push(query(&with_delay(5), TUMBLE, "SUM(n)", "WHERE SECOND(ts) % 2 = 0"));
    let computed = with_delay(5) + ", s AS SECOND(ts)";
    queries.push(query(&computed, TUMBLE, "SUM(s)", ""));

    let results = |layout| {
        let folder = Folder::with(&[]);
        folder.write("a.parquet", file(&times_ms, layout));
        Vec::from_iter(queries.iter().map(|sql| folder.rows(sql)))
    };
    let expected =
        results(WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None));
    assert_ne!(expected[1], expected[3], "no row is late");
    for layout in layouts() {
        assert_eq!(results(layout), expected);
    }
}

/// One time is changed behind the back of the statistics, so a result shows whether it was read.
#[test]
fn a_page_within_one_window_is_not_decoded() {
    let times_ms = Vec::from_iter((0..300).map(|n| 1000 + n * 500));
    for layout in layouts() {
        let mut bytes = file(&times_ms, layout);
        let [old, new] = [times_ms[15], times_ms[299]].map(|it| (it * 1000).to_le_bytes());
        let at = bytes.windows(8).position(|it| it == old).unwrap();
        bytes[at..at + 8].copy_from_slice(&new);
        let folder = Folder::with(&[]);
        folder.write("a.parquet", bytes);
        let first_count = |measures| {
            let rows = folder.rows(&query(&with_delay(5), TUMBLE, measures, ""));
            rows.split([',', ' ']).nth(2).map(str::to_owned)
        };
        assert_eq!(first_count("COUNT(*)").unwrap(), "118");
        assert_eq!(first_count("COUNT(ts + INTERVAL '1' SECOND)").unwrap(), "15");
    }
}
