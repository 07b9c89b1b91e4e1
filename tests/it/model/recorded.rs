//! The model itself, held against answers that were recorded from Flink.

mod keyed;

use std::path::PathBuf;

use chrono::NaiveDateTime;

use super::Expr::{Column, Literal};
use super::Function::{Avg, Count, Max, Min, Sum};
use super::Windows::{Cumulate, Hop, Tumble};
use super::{Aggregate, Answer, Expr, Grouping, Row, Table, Value, Windowed, Windows};

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;

fn conformance(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/conformance", path].iter().collect()
}

fn parse(text: &str, sql_type: &str) -> Value {
    match sql_type.split('(').next().unwrap() {
        _ if text.is_empty() => Value::Null,
        "BOOLEAN" => Value::Bool(text.to_lowercase().parse().unwrap()),
        "TINYINT" | "SMALLINT" | "INT" | "BIGINT" => Value::Int(text.parse().unwrap()),
        "DECIMAL" => Value::Decimal(text.parse().unwrap()),
        "DOUBLE" => Value::double(text.parse().unwrap()),
        "VARCHAR" => Value::Text(text.into()),
        "TIMESTAMP" => {
            let time = NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").unwrap();
            Value::Time(time.and_utc().timestamp_millis())
        }
        other => panic!("no model of {other}"),
    }
}

/// A CSV file whose `columns` are written `name TYPE, …`, with the event time in `ts`.
fn table(file: &str, columns: &'static str, delay_ms: i64) -> Table {
    let columns = || columns.split(", ").map(|column| column.split_once(' ').unwrap());
    let path = conformance("data").join(file);
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_path(path).unwrap();
    let row = |record: csv::Result<csv::StringRecord>| -> Row {
        let record = record.unwrap();
        let fields = columns().zip(&record);
        fields.map(|((name, sql_type), field)| (name, parse(field, sql_type))).collect()
    };
    Table {
        has_changes: false,
        partitions: vec![reader.records().map(row).collect()],
        watermark: Some(Column("ts").shift(-delay_ms)),
    }
}

fn events(file: &str, delay_ms: i64) -> Table {
    table(file, "id INT, k VARCHAR, v INT, ts TIMESTAMP", delay_ms)
}

fn readings() -> Table {
    let columns = "id INT, sensor VARCHAR, depth INT, temp DOUBLE, volts DECIMAL, rpm INT, \
                   gear INT, ratio DOUBLE, ok BOOLEAN, ts TIMESTAMP";
    table("readings.csv", columns, 10 * SECOND)
}

fn flights() -> Table {
    let columns = "carrier VARCHAR, flight INT, tailnum VARCHAR, origin VARCHAR, dest VARCHAR, \
                   dep_delay INT, distance INT, ts TIMESTAMP";
    table("flights/week.csv", columns, 30 * MINUTE)
}

fn unfiltered(windows: Windows) -> Windowed {
    Windowed { windows, filter: None }
}

fn count_and_sum(column: &'static str) -> [Aggregate; 2] {
    [Aggregate::count_rows(), Aggregate::new(Sum, column)]
}

fn grouping(keys: &[Expr], calls: &[Aggregate]) -> Grouping {
    Grouping { keys: keys.to_vec(), aggregates: calls.to_vec() }
}

#[track_caller]
fn agree(case: &str, table: &Table, from: Windowed, keys: &[Expr], calls: &[Aggregate]) -> u64 {
    is_flinks(case, from.aggregate(&table.stream(), &grouping(keys, calls)))
}

/// Compares the model's answer with the leading columns of Flink's, and gives the late rows.
#[track_caller]
fn is_flinks(case: &str, mut answer: Answer) -> u64 {
    #[derive(serde::Deserialize)]
    struct Recorded {
        columns: Vec<(String, String)>,
        rows: Vec<Vec<Option<String>>>,
    }
    let json = std::fs::read(conformance(&format!("cases/{case}.expected.json"))).unwrap();
    let Recorded { columns, rows } = serde_json::from_slice(&json).unwrap();
    let value = |(text, (_, sql_type)): (&Option<String>, &(String, String))| {
        parse(text.as_deref().unwrap_or_default(), sql_type)
    };
    let width = answer.rows[0].len();
    let mut flink: Vec<Vec<Value>> =
        rows.iter().map(|row| row.iter().zip(&columns).take(width).map(value).collect()).collect();

    flink.sort();
    answer.rows.sort();
    assert_eq!(answer.rows, flink, "{case}");
    answer.late_rows
}

#[test]
fn a_window_closes_at_its_last_millisecond() {
    let from = || unfiltered(Tumble { size: 10 * SECOND, offset: 0 });
    let calls = count_and_sum("v");
    let delayed = events("edge_watermark.csv", 5 * SECOND);
    assert_eq!(agree("tvf/watermark_at_end_minus_1ms", &delayed, from(), &[], &calls), 3);
    let prompt = events("edge_no_delay.csv", 0);
    assert_eq!(agree("tvf/watermark_without_delay", &prompt, from(), &[Column("k")], &calls), 2);
}

#[test]
fn a_filtered_row_moves_the_watermark() {
    let from = Windowed {
        windows: Tumble { size: 10 * SECOND, offset: 0 },
        filter: Some(Column("k").equal(Literal(Value::Text("keep".into())))),
    };
    let (case, table) = ("tvf/filtered_row_advances_watermark", events("edge_filtered.csv", 5000));
    assert_eq!(agree(case, &table, from, &[], &count_and_sum("v")), 2);
}

#[test]
fn lateness_is_per_window() {
    let table = events("edge_partly_late.csv", 5 * SECOND);
    let (keys, calls) = ([Column("k")], count_and_sum("v"));
    let hop = unfiltered(Hop { slide: 10 * SECOND, size: 30 * SECOND, offset: 0 });
    assert_eq!(agree("tvf/hop_partly_late", &table, hop, &keys, &calls), 3);
    let cumulate = unfiltered(Cumulate { step: 10 * SECOND, size: 40 * SECOND, offset: 0 });
    assert_eq!(agree("tvf/cumulate_partly_late", &table, cumulate, &keys, &calls), 4);
}

#[test]
fn offsets_gaps_and_negative_times() {
    let early = events("before_1970.csv", 5 * SECOND);
    let hop = unfiltered(Hop { slide: 7 * MINUTE, size: 14 * MINUTE, offset: 0 });
    agree("time/before_1970", &early, hop, &[], &count_and_sum("v"));

    let (table, sensor) = (readings(), [Column("sensor")]);
    let tumble = unfiltered(Tumble { size: MINUTE, offset: -25 * SECOND });
    agree("tvf/tumble_negative_offset", &table, tumble, &sensor, &count_and_sum("depth"));
    let gaps = unfiltered(Hop { slide: MINUTE, size: 20 * SECOND, offset: 0 });
    agree("group/hop_slide_larger_than_size", &table, gaps, &[], &count_and_sum("depth"));
    let hop = unfiltered(Hop { slide: MINUTE, size: 3 * MINUTE, offset: -15 * SECOND });
    let calls = [Aggregate::count_rows(), Aggregate::new(Min, "temp")];
    agree("tvf/hop_negative_offset", &table, hop, &sensor, &calls);
    let steps = unfiltered(Cumulate { step: 30 * SECOND, size: 2 * MINUTE, offset: 10 * SECOND });
    let calls = [Aggregate::count_rows(), Aggregate::new(Max, "depth")];
    agree("tvf/named_arguments_cumulate_offset", &table, steps, &[], &calls);
}

#[test]
fn a_size_that_is_no_multiple_of_the_slide() {
    let table = table("page_views.csv", "user_id BIGINT, page VARCHAR, ts TIMESTAMP", 5 * SECOND);
    let hop = unfiltered(Hop { slide: 3 * MINUTE, size: 7 * MINUTE, offset: 0 });
    let visitors = Aggregate { distinct: true, ..Aggregate::new(Count, "user_id") };
    let calls = [Aggregate::count_rows(), visitors];
    agree("group/hop_seven_by_three", &table, hop, &[Column("page")], &calls);
}

#[test]
fn nulls_and_means() {
    let (table, sensor) = (readings(), [Column("sensor")]);
    let tumble = |size| unfiltered(Tumble { size, offset: 0 });
    let calls =
        [Aggregate::count_rows(), Aggregate::new(Count, "depth"), Aggregate::new(Sum, "depth")];
    agree("tvf/aggregates_skip_nulls", &table, tumble(15 * SECOND), &sensor, &calls);
    let calls = [Sum, Avg, Max].map(|function| Aggregate::new(function, "volts"));
    agree("tvf/avg_of_decimals", &table, tumble(MINUTE), &sensor, &calls);
    let calls = ["depth", "rpm", "gear"].map(|column| Aggregate::new(Avg, column));
    agree("tvf/avg_of_integers_truncates", &table, tumble(MINUTE), &sensor, &calls);
}

#[test]
fn a_week_of_departures() {
    let (table, origin) = (flights(), [Column("origin")]);
    let tumble = unfiltered(Tumble { size: 3 * HOUR, offset: 0 });
    let [count, miles] = count_and_sum("distance");
    let calls = [count, miles, Aggregate::new(Max, "dep_delay")];
    assert!(agree("tvf/flights_tumble", &table, tumble, &origin, &calls) > 0);

    let cumulate = unfiltered(Cumulate { step: 2 * HOUR, size: 24 * HOUR, offset: 0 });
    agree("tvf/flights_cumulate", &table, cumulate, &origin, &count_and_sum("distance"));

    let hop = unfiltered(Hop { slide: HOUR, size: 6 * HOUR, offset: 0 });
    let destinations = Aggregate { distinct: true, ..Aggregate::new(Count, "dest") };
    let calls = [destinations, Aggregate::new(Avg, "dep_delay")];
    agree("tvf/flights_hop_distinct", &table, hop, &[], &calls);
}

/// Flink cannot judge several partitions, so this order is worked out from the definition.
#[test]
fn the_partition_with_the_lowest_watermark_goes_next() {
    let rows = |times: &[i64]| times.iter().map(|&t| Row::from([("ts", Value::Time(t))])).collect();
    let table = Table {
        has_changes: false,
        partitions: vec![rows(&[5, 1, 9, 2]), rows(&[]), rows(&[3, 5, 4, 20, 6])],
        watermark: Some(Column("ts")),
    };
    let seen: Vec<_> = table.arrivals().iter().map(|row| (row.time, row.watermark)).collect();
    let none = super::stream::NO_WATERMARK;
    assert_eq!(
        seen,
        [(5, none), (3, none), (5, 3), (1, 5), (9, 5), (4, 5), (20, 5), (2, 9), (6, 20)]
    );
}
