//! Cases that the properties once failed on, with their answers worked out by the rules.

use super::engine::{Files, Settings};
use super::input::{COLUMNS, Format, Input};
use crate::model::{Expr, Row, Value};

/// Runs `sql` on one file of `(city, quantity, second of ts)`, whose watermark has no delay.
/// Gives a line for each row, and the number of late rows.
fn run(events: &[(&str, Option<i64>, i64)], sql: &str) -> (Vec<String>, u64) {
    run_ms(&Vec::from_iter(events.iter().map(|event| (event.0, event.1, event.2 * 1000))), sql)
}

fn run_ms(events: &[(&str, Option<i64>, i64)], sql: &str) -> (Vec<String>, u64) {
    let row = |&(city, quantity, time_ms): &(&str, Option<i64>, i64)| {
        let mut row = Row::from(COLUMNS.map(|(name, _)| (name, Value::Null)));
        row.insert("city", Value::Text(city.into()));
        row.insert("quantity", quantity.map_or(Value::Null, Value::Int));
        row.insert("ts", Value::Time(time_ms));
        row
    };
    let input = Input {
        partitions: vec![events.iter().map(row).collect()],
        format: Format::Csv,
        watermark: Some(Expr::Column("ts")),
        batch_mode: false,
        computed_time: false,
    };
    let settings = Settings { parallelism: Some(1), ..Settings::default() };
    let answer = Files::new(&input).run(sql, settings).unwrap();
    (answer.rows.iter().map(|row| format!("{row:?}")).collect(), answer.late_rows)
}

const HOP: &str =
    "TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '20' SECOND))";
const TUMBLE: &str = "TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND))";

#[test]
fn a_key_that_enters_a_hop_with_only_nulls_has_no_minimum() {
    let events = [("a", Some(1), 5), ("a", Some(2), 15), ("b", None, 25)];
    let sql =
        format!("SELECT city, MIN(quantity) FROM {HOP} GROUP BY window_start, window_end, city");
    let by_window =
        [r#"["a", 1]"#, r#"["a", 1]"#, r#"["a", 2]"#, r#"["b", NULL]"#, r#"["b", NULL]"#];
    assert_eq!(run(&events, &sql).0, by_window);
}

#[test]
fn a_distinct_maximum_of_only_nulls_is_null() {
    let events = [("a", Some(1), 5), ("b", None, 6)];
    let rows = [r#"["a", 1, 1]"#, r#"["b", 1, NULL]"#];
    for (windows, count) in [(TUMBLE, 1), (HOP, 2)] {
        let sql = format!(
            "SELECT city, COUNT(*), MAX(DISTINCT quantity) FROM {windows}
             GROUP BY window_start, window_end, city"
        );
        assert_eq!(run(&events, &sql).0, rows.repeat(count));
    }
}

#[test]
fn a_row_that_a_filter_on_its_window_removes_is_not_late() {
    let sql = format!(
        "SELECT COUNT(*) FROM {TUMBLE} WHERE ts < window_start + INTERVAL '6' SECOND
         GROUP BY window_start, window_end"
    );
    assert_eq!(run(&[("a", None, 25), ("a", None, 8)], &sql), (vec!["[1]".into()], 0));
}

#[test]
fn a_row_is_late_when_a_filter_leaves_it_only_closed_windows() {
    let sql = format!(
        "SELECT COUNT(*) FROM {HOP} WHERE window_end - INTERVAL '10' SECOND <= ts
         GROUP BY window_start, window_end"
    );
    assert_eq!(run(&[("a", None, 12), ("a", None, 3)], &sql), (vec!["[1]".into()], 1));
}

/// The watermark stops at 19.999, the last millisecond of the first session.
#[test]
fn after_over_a_row_at_the_end_of_a_session_joins_it_unless_a_row_behind_has_closed_it() {
    let sql = "
        WITH counted AS (
          SELECT *, COUNT(*) OVER (
            PARTITION BY quantity ORDER BY ts RANGE BETWEEN CURRENT ROW AND CURRENT ROW) AS n
          FROM events)
        SELECT COUNT(n) FROM counted GROUP BY city, SESSION(ts, INTERVAL '10' SECOND)";
    let (first, other, last) = (("a", None, 10_000), ("b", None, 19_999), ("a", None, 20_000));
    assert_eq!(run_ms(&[first, other, last], sql).0, ["[1]", "[2]"]);
    let behind = ("a", Some(1), 15_000);
    assert_eq!(run_ms(&[first, other, behind, last], sql).0, ["[1]", "[1]", "[2]"]);
}
