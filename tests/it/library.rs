//! The Rust API, beyond the examples of `docs/library.md`.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use serde::{Deserialize, Serialize};
use windrow::arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, StringViewArray, TimestampSecondArray,
};
use windrow::arrow::datatypes::{DataType, Int64Type};
use windrow::builder::{Over, Query, Window, call, col, count_rows, lit};
use windrow::{
    Aggregate, BoxError, ErrorKind, Format, Input, JobStatus, RowEncoder, Rows, Session,
};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn batch(rows: &[(i64, &str, i64)]) -> RecordBatch {
    let columns: [(_, ArrayRef); 3] = [
        ("ts", Arc::new(TimestampSecondArray::from_iter_values(rows.iter().map(|row| row.0)))),
        ("k`'", Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| row.1)))),
        ("n", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

const KEY: &str = "k`'";

fn session() -> Session {
    let rows = batch(&[(1, "a", 1), (2, "it's\\", 2), (8, "a", 4), (25, "a", 8), (3, "a", 16)]);
    let mut session = Session::new().unwrap();
    let input = Input::batches(rows.schema(), [rows.slice(0, 2), rows.slice(2, 3)]);
    session.register_table("t", input.watermark("ts", seconds(1))).unwrap();
    session
}

async fn text(rows: windrow::Result<Rows>) -> String {
    let lines = async {
        let (rows, mut out) = (rows?, Vec::new());
        let mut encoder = RowEncoder::new(Format::Csv, rows.schema());
        rows.collect().await?.iter().try_for_each(|rows| encoder.encode(rows, &mut out))?;
        windrow::Result::<_>::Ok(
            String::from_utf8(out).unwrap().lines().skip(1).collect::<Vec<_>>().join(" "),
        )
    };
    lines.await.unwrap_or_else(|error| format!("error: {error}"))
}

#[tokio::test]
async fn each_kind_of_window_is_built() {
    let mut session = session();
    for (window, rows) in [
        (Window::tumble(seconds(10)), "10,5 30,8"),
        (Window::tumble(seconds(10)).offset(seconds(5)), "5,1 15,4 35,8"),
        (Window::slide(seconds(20), seconds(10)), "10,5 20,5 30,8 40,8"),
        (Window::cumulate(seconds(30), seconds(10)), "10,5 20,5 30,29"),
        (Window::session(seconds(7)), "15,5 32,8"),
    ] {
        let query = Query::table("t")
            .filter(col(KEY).ne(lit("it's\\")))
            .window(window.on("ts").partition_by([KEY]))
            .select([call("SECOND", [col("window_end")]), col("n").sum()]);
        assert_eq!(text(session.query(&query).await).await, rows, "{}", query.to_sql().unwrap());
    }
}

#[tokio::test]
async fn frames_and_expressions_are_built() {
    let (mut session, by_key) = (session(), Over::order_by("ts").partition_by([KEY]));
    let frames = [by_key.clone(), by_key.clone().preceding_rows(1), by_key.preceding(seconds(7))];
    let query = Query::table("t").filter(col("n").lt(lit(16)));
    let sums = query.clone().select(frames.iter().map(|frame| col("n").sum().over(frame)));
    assert_eq!(text(session.query(&sums).await).await, "1,1,1 2,2,2 5,5,5 13,12,8");

    let half = windrow::rust_decimal::Decimal::new(5, 1);
    let values =
        [(col("n") - lit(-1_i64)) * lit(half), lit(f64::NEG_INFINITY), !lit(true), lit(0.1)];
    let query = query.filter(col("n").eq(lit(2))).select(values);
    assert_eq!(text(session.query(&query).await).await, "1.5,-Infinity,false,0.1");
}

#[tokio::test]
async fn a_window_can_be_laid_over_windows() {
    let counts = Query::table("t")
        .window(Window::tumble(seconds(5)).on("ts"))
        .select([col("window_time").alias("at"), count_rows().alias("rows")]);
    let query = counts.window(Window::tumble(seconds(20)).on("at")).select([col("rows").max()]);
    assert_eq!(text(session().query(&query).await).await, "2 1");
}

#[tokio::test]
async fn a_mistake_in_building_is_an_error() {
    let mut session = session();
    for (query, words) in [
        (Query::table("t; DROP TABLE t"), "expected the end of the name"),
        (
            Query::table("t").window(Window::session(seconds(1))).select([count_rows()]),
            "needs a time column",
        ),
        (Query::table("t").select([col("n) FROM t --")]), "there is no column"),
        (Query::table("t").select([call("1), ABS", [lit(1)])]), "there is no function"),
        (
            Query::table("t")
                .window(Window::tumble(Duration::from_micros(1500)).on("ts"))
                .select([count_rows()]),
            "no whole number of milliseconds",
        ),
    ] {
        let error = text(session.query(&query).await).await;
        assert!(error.contains(words), "{error}");
    }
}

/// The numbers, in their order.
#[derive(Default, Serialize, Deserialize)]
struct Trail(Vec<i64>);

impl Aggregate for Trail {
    fn add(&mut self, arguments: &[ArrayRef]) -> Result<(), BoxError> {
        self.0.extend(arguments[0].as_primitive::<Int64Type>().iter().flatten());
        if self.0.contains(&0) { Err("a zero".into()) } else { Ok(()) }
    }

    fn merge(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    fn result(&self) -> ArrayRef {
        Arc::new(StringArray::from(vec![
            Vec::from_iter(self.0.iter().map(i64::to_string)).join(">"),
        ]))
    }
}

#[tokio::test]
async fn a_registered_aggregate_works_everywhere_and_in_order_of_arrival() {
    let mut session = session();
    session.register_aggregate::<Trail>("trail", &[DataType::Int64], DataType::Utf8).unwrap();
    let windows = |call: &str| {
        format!("SELECT trail(n) FROM TABLE({call}) GROUP BY window_start, window_end")
    };
    for size in ["1", "100"] {
        session.set("windrow.batch-size", size).unwrap();
        for (sql, rows) in [
            (windows("TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)"), "1>2>4 8"),
            (
                windows("HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '20' SECOND, INTERVAL '40' SECOND)"),
                "1>2>4 1>2>4>8>16 8",
            ),
            (windows("SESSION(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)"), "1>2>4 8"),
            ("SELECT trail(n) OVER (ORDER BY ts ROWS 1 PRECEDING) FROM t".into(), "1 1>2 2>4 4>8"),
            ("SELECT TRAIL(CAST(n AS INT)) FILTER (WHERE n > 1) FROM t".into(), "2>4>8>16"),
            ("SELECT trail(n - 1) FROM t".into(), "error: cannot compute TRAIL: a zero"),
        ] {
            assert_eq!(text(session.sql(&sql).await).await, rows, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_registered_function_is_checked_on_its_way_in_and_out() {
    let (mut session, long) = (session(), [DataType::Int64]);
    session.register_function("abs", &long, DataType::Utf8, |it| Ok(it[0].clone())).unwrap();
    session.register_function("short", &long, DataType::Int64, |it| Ok(it[0].slice(0, 0))).unwrap();
    for (sql, words) in [
        ("SELECT ABS(-3) || '!'", "-3!"),
        ("SELECT abs('a')", "error: ABS takes (BIGINT), not (STRING)"),
        ("SELECT short(n) FROM t", "error: cannot compute short(n): it gave 0 values"),
        ("CREATE TABLE p (a BIGINT, b AS short(a))", "error: there is no function SHORT"),
    ] {
        let given = text(session.sql(sql).await).await;
        assert!(given.starts_with(words), "{given}");
    }
    let error = session
        .register_function("f", &[DataType::Utf8View], DataType::Utf8, |it| Ok(it[0].clone()));
    assert_eq!(error.unwrap_err().help(), ["use Utf8"]);
}

#[tokio::test]
async fn windows_of_a_stream_come_out_while_it_is_open() {
    let (mut session, (sender, batches)) = (session(), mpsc::unbounded::<Result<_, &str>>());
    let input = Input::endless_stream(batch(&[]).schema(), batches).watermark("ts", seconds(0));
    session.register_table("live", input).unwrap();
    let query =
        Query::table("live").window(Window::tumble(seconds(10)).on("ts")).select([col("n").sum()]);
    let rows = session.query(&query).await.unwrap();
    let (job, mut rows) = (rows.job().unwrap(), rows.into_stream());

    sender
        .unbounded_send(Ok(batch(&[(1, "a", 1), (2, "a", 2), (12, "a", 4), (3, "a", 8)])))
        .unwrap();
    assert_eq!(
        rows.next().await.unwrap().unwrap().column(0).as_primitive::<Int64Type>().values(),
        &[3]
    );
    let partition = &job.sources()[0].partitions[0];
    assert_eq!(
        (partition.watermark_ms, partition.rows_late, partition.holds_back),
        (Some(12_000), 1, true)
    );
    assert_eq!(job.open_windows_ms().pop(), Some(10_000..20_000));

    sender.unbounded_send(Err("no more")).unwrap();
    assert_eq!(
        rows.next().await.unwrap().unwrap_err().to_string(),
        "the program's stream failed: no more"
    );
    assert!(matches!(job.status(), JobStatus::Failed(_)));
    assert!(text(session.query(&query).await).await.contains("is a stream, and has been read"));
}

#[tokio::test]
async fn a_later_run_goes_on_with_the_rows_of_its_own_stream() {
    let warehouse = tempfile::tempdir().unwrap();
    let mut session = Session::with_warehouse(warehouse.path().to_str().unwrap()).unwrap();
    session.register_aggregate::<Trail>("trail", &[DataType::Int64], DataType::Utf8).unwrap();
    session.sql("CREATE TABLE trails (trail STRING)").await.unwrap();
    let query = Query::table("live")
        .window(Window::tumble(seconds(10)).on("ts"))
        .select([call("trail", [col("n")])]);
    for rows in [batch(&[(1, "a", 1), (2, "a", 2)]), batch(&[(3, "a", 3), (15, "a", 4)])] {
        let batches = futures::stream::iter([Ok::<_, BoxError>(rows.clone())])
            .chain(futures::stream::pending());
        session
            .register_table(
                "live",
                Input::endless_stream(rows.schema(), batches).watermark("ts", seconds(0)),
            )
            .unwrap();
        let insert = session.insert_into("trails", &query).await.unwrap();
        let (job, running) = (insert.job(), tokio::spawn(insert.run()));
        while job.progress().rows_read < 2 {
            assert!(!running.is_finished());
            tokio::task::yield_now().await;
        }
        job.stop();
        running.await.unwrap().unwrap();
    }
    assert_eq!(text(session.sql("SELECT * FROM trails").await).await, "1>2>3");
}

#[tokio::test]
async fn a_query_can_be_stopped_from_outside() {
    let mut session = session();
    let mut rows = session.sql("SELECT * FROM t").await.unwrap();
    session.sql("STOP JOB '1'").await.unwrap();
    assert_eq!(rows.next_batch().await.unwrap_err().kind(), ErrorKind::Interrupted);
    assert!(matches!(session.jobs().list()[0].status(), JobStatus::Canceled));
}
