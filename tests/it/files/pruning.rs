//! What a filter rules out is not read, and the rows are the same.

use std::sync::Arc;

use parquet::file::properties::WriterProperties;
use windrow::arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};

use super::{Folder, parquet, table};

#[test]
fn a_damaged_file_of_another_day_is_not_read() {
    let folder = Folder::with(&[("in/day=2026-01-02/a.parquet", "damaged")]);
    for (day, n) in [("2026-01-01", 1), ("2026-01-03", 3)] {
        let file = parquet(vec![("n", Arc::new(Int64Array::from(vec![n])))], None);
        folder.write(&format!("in/day={day}/a.parquet"), file);
    }
    let time = "ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts";
    let ddl = table(&format!("n BIGINT, `day` DATE, {time}"), "in", "parquet", "");
    let windows = "TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY))";
    for (filter, sum) in [
        ("`day` = DATE '2026-01-01'", "1"),
        ("`day` > '2026-01-02' AND n > 0", "3"),
        ("`day` IN (DATE '2026-01-01', DATE '2026-01-03')", "4"),
        ("DAYOFMONTH(`day`) = 3 OR `day` < DATE '2026-01-02'", "4"),
    ] {
        for (source, keys) in
            [("t", ""), ("'in'", ""), (windows, "GROUP BY window_start, window_end")]
        {
            let sql = format!("{ddl} SELECT SUM(n) FROM {source} WHERE {filter} {keys}");
            assert_eq!(folder.rows(&sql), sum, "{sql}");
        }
    }
    let sql = format!("{ddl} SELECT n FROM t WHERE `day` = DATE '2026-01-01' OR n = 2");
    folder.refuses(&sql, &["day=2026-01-02"]);
}

/// Row groups of a hundred rows, and pages of ten.
fn in_small_pages(columns: Vec<(&str, ArrayRef)>) -> Folder {
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(100))
        .set_data_page_row_count_limit(10)
        .set_write_batch_size(10);
    let folder = Folder::with(&[]);
    folder.write("a.parquet", parquet(columns, Some(properties.build())));
    folder
}

/// A row that is read shows by its `odd`, which is too large for an INT.
#[test]
fn statistics_rule_out_row_groups_and_pages() {
    let odd = (0..1000).map(|n| if (240..260).contains(&n) { 1 } else { i64::MAX });
    let folder = in_small_pages(vec![
        ("n", Arc::new(Int64Array::from_iter_values(0..1000))),
        ("odd", Arc::new(Int64Array::from_iter_values(odd))),
    ]);
    let sum = table("n BIGINT, odd INT", "a.parquet", "parquet", "") + "SELECT SUM(odd) FROM t";
    assert_eq!(folder.rows(&format!("{sum} WHERE n BETWEEN 243 AND 255")), "13");
    folder.refuses(&format!("{sum} WHERE n BETWEEN 243 AND 265"), &["a.parquet, row 261"]);

    let timed = "n BIGINT, odd INT, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts";
    let timed = table(timed, "a.parquet", "parquet", "");
    assert_eq!(folder.rows(&format!("{timed} SELECT odd FROM t WHERE n = 250")), "1");
}

#[test]
fn a_nan_is_found_although_statistics_leave_it_out() {
    let values = (0..200).map(|n| if n == 15 { f64::NAN } else { 1.0 });
    let folder = in_small_pages(vec![("x", Arc::new(Float64Array::from_iter_values(values)))]);
    assert_eq!(folder.rows("SELECT x FROM 'a.parquet' WHERE x <> 1"), "NaN");
}

/// The first page makes the second late, although the filter discards all its rows.
#[test]
fn rows_that_move_the_watermark_are_read() {
    let seconds = (0..30).map(|n| [500, 0, 600][n / 10]);
    let folder = in_small_pages(vec![
        ("n", Arc::new(Int64Array::from_iter_values(0..30))),
        ("s", Arc::new(Int64Array::from_iter_values(seconds))),
    ]);
    let columns = "n BIGINT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts";
    let select = "SELECT MIN(n), COUNT(*)
        FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) WHERE n >= 10
        GROUP BY window_start, window_end";
    assert_eq!(folder.rows(&(table(columns, "a.parquet", "parquet", "") + select)), "20,10");
}

/// Row 10 arrives after the other file's rows, because of the page before it.
#[test]
fn rows_arrive_in_the_same_order_with_a_filter() {
    let folder = in_small_pages(vec![("n", Arc::new(Int64Array::from_iter_values(0..20)))]);
    let first = std::fs::read(folder.0.path().join("a.parquet")).unwrap();
    folder.write("in/a.parquet", first);
    folder.write(
        "in/b.parquet",
        parquet(vec![("n", Arc::new(Int64Array::from(vec![-2, -1])))], None),
    );
    let columns = "n BIGINT, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts";
    let select = "SELECT n FROM t WHERE n < 0 OR n = 10";
    assert_eq!(folder.rows(&(table(columns, "in", "parquet", "") + select)), "-2 -1 10");
}

/// No page is ruled out by its statistics, and only the rows that pass have an `odd` that fits.
#[test]
fn a_filter_that_few_rows_pass_is_tested_before_the_other_columns_are_decoded() {
    let odd = (0..1000).map(|n| if n % 50 == 7 && n != 857 { n } else { i64::MAX });
    let folder = in_small_pages(vec![
        ("odd", Arc::new(Int64Array::from_iter_values(odd))),
        ("text", Arc::new(StringArray::from_iter_values((0..1000).map(|n| n.to_string())))),
        ("n", Arc::new(Int64Array::from_iter_values(0..1000))),
    ]);
    let select = table("n BIGINT, odd INT, text STRING", "a.parquet", "parquet", "") + "SELECT";
    let rows = folder.rows(&format!("{select} odd, text FROM t WHERE n % 350 = 57"));
    assert_eq!(rows, "57,57 407,407 757,757");
    assert_eq!(
        folder.rows(&format!("{select} SUM(odd) FROM t WHERE text LIKE '_07' AND n > 750")),
        "1714"
    );
    assert_eq!(folder.rows(&format!("{select} COUNT(odd) FROM t WHERE n % 2 = 5")), "0");
    folder.refuses(&format!("{select} odd FROM t WHERE n % 100 = 57"), &["a.parquet, row 858"]);
}
