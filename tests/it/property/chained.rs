//! Jobs compose: a query that is cut in two at a Paimon table gives the rows of the uncut query.
//!
//! ```text
//! topics with uneven partitions ──▶ one or two writers ──▶ a table ──▶ follower ──▶ a table
//! ```
//!
//! The jobs take turns, and each turn ends in a stop or a crash. No input row is late, so the oracle
//! is the uncut query in batch mode. The follower must give its rows before anything is drained.

mod keyed;

use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tempfile::TempDir;
use windrow::{Format, Job, Outcome, Result, RowEncoder, Script, Session};

use super::cases;
use super::engine::finish;

/// Only there to end a test that hangs.
const PATIENCE: Duration = Duration::from_secs(60);

/// How long a job is given for rows that it may never read.
const TURN: Duration = Duration::from_millis(200);

const PARTITIONS: usize = 2;
const TURNS: usize = 3;

const WINDOWS: [&str; 3] = [
    "TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '20' SECOND))",
    "TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '20' SECOND))",
    "TABLE(CUMULATE(TABLE events, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '20' SECOND))",
];
const SESSIONS: &str =
    "TABLE(SESSION(TABLE events PARTITION BY k, DESCRIPTOR(ts), INTERVAL '7' SECOND))";
const BY_WINDOW: &str = "GROUP BY window_start, window_end, window_time, k";

/// The query of the writers. It gives a key, a value and a time.
#[derive(Debug, Clone)]
struct Upstream {
    sql: String,
    /// Whether the watermark gives all its rows. If not, only the end of the input does.
    is_prompt: bool,
}

/// A query of each kind.
fn upstreams() -> Vec<BoxedStrategy<Upstream>> {
    let prompt =
        |all: Vec<String>| select(all).prop_map(|sql| Upstream { sql, is_prompt: true }).boxed();
    let each = |parts: &[&str], query: &dyn Fn(&str) -> String| {
        Vec::from_iter(parts.iter().map(|it| query(it)))
    };
    let over_windows = |query: &dyn Fn(&str, &str) -> String, times: &[&str]| {
        prompt(
            WINDOWS.iter().flat_map(|windows| each(times, &|time| query(windows, time))).collect(),
        )
    };
    let aggregate =
        |windows: &str, time: &str| format!("SELECT k, SUM(id), {time} FROM {windows} {BY_WINDOW}");
    let top = |windows: &str, time: &str| {
        format!(
            "SELECT k, id, {time} FROM (SELECT *, ROW_NUMBER() OVER (
               PARTITION BY window_start, window_end ORDER BY id) AS n FROM {windows}) WHERE n <= 2"
        )
    };
    let window_join = |windows: &str, time: &str| {
        format!(
            "SELECT a.k, b.id, {time} FROM (SELECT * FROM {windows}) a LEFT JOIN (SELECT * FROM {windows}) b
             ON a.window_start = b.window_start AND a.window_end = b.window_end AND a.id = b.id + 7"
        )
    };
    let interval_join = |kind: &str, time: &str| {
        format!(
            "SELECT COALESCE(a.k, b.k), a.id + b.id, {time}
             FROM (SELECT * FROM events WHERE MOD(id, 3) > 0) a {kind} JOIN (SELECT * FROM events WHERE MOD(id, 3) = 0) b
             ON a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL '3' SECOND AND a.ts + INTERVAL '15' SECOND"
        )
    };
    let over = |call: &str| format!("SELECT k, {call}, ts FROM events");
    let lead = over("CAST(LEAD(k) OVER (PARTITION BY k ORDER BY ts) AS BIGINT)");
    vec![
        prompt(each(&["ts", "COALESCE(ts, ts)"], &|time| format!("SELECT k, id, {time} FROM events"))),
        prompt(each(&["ts - INTERVAL '1' HOUR", "FLOOR(ts TO MINUTE)", "CAST(ts AS TIMESTAMP(3))"], &|time| {
            format!("SELECT k, id, {time} FROM events")
        })),
        over_windows(&aggregate, &["window_start", "MIN(ts)"]),
        over_windows(&aggregate, &["window_end", "window_time"]),
        over_windows(&top, &["ts", "window_start"]),
        over_windows(&window_join, &["a.ts", "a.window_end"]),
        prompt(each(&["window_start", "MIN(ts)"], &|time| aggregate(SESSIONS, time))),
        prompt(vec![aggregate(SESSIONS, "window_time"), format!("SELECT k, id, ts FROM {SESSIONS}")]),
        prompt(vec![interval_join("LEFT", "a.ts")]),
        prompt(vec![interval_join("", "b.ts"), interval_join("RIGHT", "b.ts"), interval_join("FULL", "COALESCE(a.ts, b.ts)")]),
        prompt(vec![
            over("SUM(id) OVER (PARTITION BY k ORDER BY ts)"),
            over("SUM(id) OVER (PARTITION BY k ORDER BY ts RANGE BETWEEN CURRENT ROW AND INTERVAL '15' SECOND FOLLOWING)"),
        ]),
        Just(Upstream { sql: lead, is_prompt: false }).boxed(),
        prompt(vec![
            "SELECT k, CAST(k AS BIGINT), ts FROM (SELECT *, ROW_NUMBER() OVER (
               PARTITION BY k, MOD(id, 5) ORDER BY ts) AS n FROM events) WHERE n = 1".to_owned(),
            "SELECT e.k, id + n, ts FROM events e JOIN (VALUES (0, 1), (1, 2), (1, 3)) v (k, n) ON e.k = v.k".to_owned(),
        ]),
        prompt(vec![format!(
            "SELECT k, id, ts FROM events UNION ALL SELECT k, id, ts - INTERVAL '30' SECOND FROM events
             UNION ALL {}",
            aggregate(WINDOWS[0], "window_time")
        )]),
    ]
}

/// The queries of the follower. Each gives a key and two values.
const DOWNSTREAMS: [&str; 4] = [
    "SELECT k, COUNT(*), SUM(v) FROM TABLE(TUMBLE(TABLE detail, DESCRIPTOR(t), INTERVAL '3' SECOND))
     GROUP BY window_start, window_end, k",
    "SELECT k, COUNT(*), SUM(v) FROM TABLE(SESSION(TABLE detail PARTITION BY k, DESCRIPTOR(t), INTERVAL '2' SECOND))
     GROUP BY window_start, window_end, k",
    "SELECT k, v, COUNT(*) OVER (PARTITION BY k ORDER BY t) FROM detail",
    "SELECT a.k, a.v, b.v FROM detail a LEFT JOIN detail b
     ON a.k = b.k + 1 AND b.t BETWEEN a.t AND a.t + INTERVAL '2' SECOND",
];

/// How a job's turn ends, after it has read the rows that are new.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ending {
    Stop,
    /// It is dropped so many milliseconds later, maybe in the middle of a checkpoint or a commit.
    Crash(u64),
    Drain,
}

#[derive(Debug, Clone)]
struct Turn {
    /// For each partition, the rows that come first: the key of each, and its seconds of disorder.
    rows: [Vec<(u8, i64)>; PARTITIONS],
    writer: Ending,
    /// `None` if the follower does not run, and so gets a backlog.
    enumerator: Option<Ending>,
}

/// A table with the primary key `(k, t)`.
#[derive(Debug, Clone, Copy)]
struct Keyed {
    options: &'static str,
    /// What its merge engine makes of a key's values.
    merged: &'static str,
    /// The primary key of the follower's table, if it has one.
    results_key: &'static str,
}

#[derive(Debug, Clone)]
struct Case {
    upstream: Upstream,
    /// `None` for a table with no primary key.
    keyed: Option<Keyed>,
    downstream: &'static str,
    /// The turns of each writer.
    writers: Vec<Vec<Turn>>,
    zone: &'static str,
    /// The source's event time. Both begin a minute before New York's clocks go back.
    source_time: &'static str,
    detail_type: &'static str,
    watermark: &'static str,
    scan_mode: &'static str,
    batch_size: usize,
}

fn case(upstream: BoxedStrategy<Upstream>) -> impl Strategy<Value = Case> {
    let ending = || prop_oneof![Just(Ending::Stop), (0..60_u64).prop_map(Ending::Crash)];
    let rows = |count| vec((0..4_u8, 0..3_i64), count);
    let turn = (rows(5..20), rows(2..8), ending(), prop::option::weighted(0.6, ending()));
    let turn = turn.prop_map(|(busy, quiet, writer, enumerator)| Turn {
        rows: [busy, quiet],
        writer,
        enumerator,
    });
    let writers = prop_oneof![3 => vec(vec(turn.clone(), TURNS), 1), 1 => vec(vec(turn, TURNS), 2)];
    let times = (
        select(&["UTC", "Asia/Shanghai", "America/New_York"]),
        select(&[
            "TO_TIMESTAMP_LTZ(1604210340 + s, 0)",
            "TIMESTAMPADD(SECOND, s, TIMESTAMP '2020-11-01 01:59:00')",
        ]),
        select(&["TIMESTAMP(3)", "TIMESTAMP_LTZ(3)"]),
        select(&["t", "t - INTERVAL '2' SECOND", "SOURCE_WATERMARK()"]),
    );
    let scan_mode = select(&["'latest-full'", "'from-snapshot', 'scan.snapshot-id' = '1'"]);
    (upstream, select(&DOWNSTREAMS), writers, times, scan_mode, 1..12_usize).prop_map(
        |(
            upstream,
            downstream,
            writers,
            (zone, source_time, detail_type, watermark),
            scan_mode,
            batch_size,
        )| Case {
            upstream,
            keyed: None,
            downstream,
            writers,
            zone,
            source_time,
            detail_type,
            watermark,
            scan_mode,
            batch_size,
        },
    )
}

/// The topics and the warehouse of a case.
struct World<'a> {
    case: &'a Case,
    folder: TempDir,
    servers: String,
    producer: BaseProducer,
    /// For each writer, the rows that each of its partitions has.
    sent: Vec<[i64; PARTITIONS]>,
}

impl World<'_> {
    fn send(&mut self, writer: usize, partition: usize, key: i32, second: i64) {
        self.sent[writer][partition] += 1;
        let id = self.sent.iter().flatten().sum::<i64>();
        let (topic, row) = (format!("topic{writer}"), format!("{id},{key},{second}"));
        let record = BaseRecord::<(), _>::to(&topic).partition(partition as i32).payload(&row);
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
    }

    /// The quiet partition has a row every nine seconds, and so runs far ahead when rows are taken
    /// from both in turn.
    fn send_rows(&mut self, writer: usize, turn: &Turn) {
        for (partition, rows) in turn.rows.iter().enumerate() {
            for (key, disorder) in rows {
                let second = self.sent[writer][partition] * [2, 9][partition] - disorder;
                self.send(writer, partition, (*key).into(), second);
            }
        }
        self.producer.flush(PATIENCE).unwrap();
    }

    /// The statements that declare the query of a writer as the view `upstream{writer}`.
    fn upstream(&self, writer: usize, options: &str) -> String {
        let Case { upstream, source_time, keyed, .. } = self.case;
        // Two writers of one key would overwrite each other.
        let key = keyed.map_or("k".to_owned(), |_| format!("k + {} AS k", writer * 4));
        format!(
            "CREATE TABLE topic{writer} (
               id BIGINT, k INT, s INT, ts AS {source_time}, WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
             ) WITH ('connector' = 'kafka', 'topic' = 'topic{writer}', 'format' = 'csv', {options}
               'properties.bootstrap.servers' = '{}', 'scan.startup.mode' = 'earliest-offset');
             CREATE VIEW events{writer} AS SELECT id, {key}, ts FROM topic{writer} WHERE k >= 0;
             CREATE VIEW upstream{writer} (k, v, t) AS {};",
            self.servers,
            upstream.sql.replace("events", &format!("events{writer}"))
        )
    }

    fn writer(&self, writer: usize) -> String {
        format!(
            "SET 'pipeline.name' = 'writer{writer}'; {} INSERT INTO stored SELECT * FROM upstream{writer}",
            self.upstream(writer, "")
        )
    }

    fn enumerator(&self) -> String {
        let Case { scan_mode, downstream, .. } = self.case;
        format!(
            "CREATE VIEW detail AS SELECT * FROM stored /*+ OPTIONS('scan.mode' = {scan_mode}) */;
             INSERT INTO results {downstream}"
        )
    }

    fn uncut(&self) -> String {
        let (writers, time) = (0..self.sent.len(), self.case.detail_type);
        let bounded =
            writers.clone().map(|at| self.upstream(at, "'scan.bounded.mode' = 'latest-offset',"));
        let rows =
            writers.map(|at| format!("SELECT k, v, CAST(t AS {time}) AS t FROM upstream{at}"));
        let mut detail = Vec::from_iter(rows).join(" UNION ALL ");
        if let Some(Keyed { merged, .. }) = self.case.keyed {
            detail = format!("SELECT k, {merged} AS v, t FROM ({detail}) GROUP BY k, t");
        }
        format!(
            "SET 'execution.runtime-mode' = 'batch'; {} CREATE VIEW detail AS {detail}; {}",
            bounded.collect::<String>(),
            self.case.downstream
        )
    }

    /// Executes all the statements of `script`, and gives the outcome of the last.
    async fn execute(&self, script: &Script) -> Result<Outcome> {
        let mut session = Session::with_warehouse(self.folder.path().to_str().unwrap())?;
        session.set("table.local-time-zone", self.case.zone)?;
        session.set("windrow.batch-size", &self.case.batch_size.to_string())?;
        session.set("execution.checkpointing.interval", "10 ms")?;
        let mut outcome = Outcome::Done;
        for statement in script.parse()? {
            outcome = session.execute(&statement).await?;
        }
        Ok(outcome)
    }

    /// The rows of a query, as sorted lines of CSV.
    async fn rows(&self, script: &Script) -> Result<Vec<String>> {
        let Outcome::Rows(mut rows) = self.execute(script).await? else { return Ok(Vec::new()) };
        let (mut encoder, mut csv) = (RowEncoder::new(Format::Csv, rows.schema()), Vec::new());
        while let Some(batch) = rows.next_batch().await? {
            encoder.encode(&batch, &mut csv)?;
        }
        let mut lines: Vec<_> =
            str::from_utf8(&csv).unwrap().lines().skip(1).map(String::from).collect();
        lines.sort();
        Ok(lines)
    }

    fn query(&self, sql: &str) -> Result<Vec<String>, TestCaseError> {
        let script = Script::new("query.sql", sql);
        finish(&script, self.rows(&script))
    }

    /// Runs the job of `sql` until it `is_done`, and checks that it has found no row late.
    fn run(
        &self,
        sql: &str,
        ending: Ending,
        is_done: impl AsyncFn(&Job) -> bool,
    ) -> TestCaseResult {
        let script = Script::new("job.sql", sql);
        let run = async {
            let Outcome::Insert(mut insert) = self.execute(&script).await? else { unreachable!() };
            if ending == Ending::Drain {
                insert.drain_on_stop();
            }
            let (job, began) = (insert.job(), Instant::now());
            let done = async {
                while job.checkpoint().is_none() || !is_done(&job).await {
                    assert!(
                        began.elapsed() < PATIENCE,
                        "this job has stalled: {sql}\n{:?}",
                        self.case
                    );
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                if let Ending::Crash(after_ms) = ending {
                    tokio::time::sleep(Duration::from_millis(after_ms)).await;
                }
            };
            match ending {
                Ending::Crash(_) => tokio::select! {
                    failed = insert.run() => drop(failed?),
                    () = done => {}
                },
                Ending::Stop | Ending::Drain => drop(insert.run_until(done).await?),
            }
            Ok(job.progress().rows_late)
        };
        prop_assert_eq!(finish(&script, run)?, 0, "late rows of {}", sql);
        Ok(())
    }
}

fn gives_the_uncut_rows(case: &Case) -> TestCaseResult {
    let cluster = MockCluster::new(1).unwrap();
    let (servers, writers) = (cluster.bootstrap_servers(), 0..case.writers.len());
    let producer = ClientConfig::new().set("bootstrap.servers", &servers).create().unwrap();
    let (folder, sent) = (tempfile::tempdir().unwrap(), vec![[0; PARTITIONS]; writers.len()]);
    let mut world = World { case, folder, servers, producer, sent };
    let Case { detail_type, watermark, keyed, .. } = case;
    let key = |columns: &str| match columns {
        "" => String::new(),
        _ => format!(", PRIMARY KEY ({columns}) NOT ENFORCED"),
    };
    let (stored_key, results_key, options) = keyed.map_or_else(Default::default, |keyed| {
        (key("k, t"), key(keyed.results_key), format!(", {}", keyed.options))
    });
    world.query(&format!(
        "CREATE TABLE stored (k INT, v BIGINT, t {detail_type}, WATERMARK FOR t AS {watermark}{stored_key})
         WITH ('continuous.discovery-interval' = '10 ms'{options});
         CREATE TABLE results (k INT, a BIGINT, b BIGINT{results_key})"
    ))?;
    for writer in writers.clone() {
        cluster.create_topic(&format!("topic{writer}"), PARTITIONS as i32, 1).unwrap();
        // A follower cannot wait for a job that has never started.
        if writer > 0 {
            world.run(&world.writer(writer), Ending::Stop, async |_| true)?;
        }
    }

    for (turn, writer) in (0..TURNS).flat_map(|turn| writers.clone().map(move |at| (turn, at))) {
        let turn = &case.writers[writer][turn];
        world.send_rows(writer, turn);
        // A job with windows may leave the rows of the partition that is ahead.
        let ([busy, quiet], began) =
            (turn.rows.each_ref().map(|it| it.len() as u64), Instant::now());
        world.run(&world.writer(writer), turn.writer, async |job| {
            let least = if began.elapsed() < TURN { busy + quiet } else { busy.min(quiet) };
            job.progress().rows_read >= least
        })?;
        if let Some(ending) = turn.enumerator {
            let began = Instant::now();
            world.run(&world.enumerator(), ending, async |job| {
                job.progress().rows_read > 0 || began.elapsed() > TURN
            })?;
        }
    }

    // The last rows only move the writers' watermarks, by a day.
    let expected = world.query(&world.uncut())?;
    for writer in writers {
        (0..PARTITIONS).for_each(|partition| world.send(writer, partition, -1, 86_400));
        world.producer.flush(PATIENCE).unwrap();
        let ending = if case.upstream.is_prompt { Ending::Stop } else { Ending::Drain };
        world.run(&world.writer(writer), ending, async |job| {
            let partitions = job.sources().into_iter().flat_map(|table| table.partitions);
            partitions.filter(|it| it.watermark_ms > Some(1_604_260_000_000)).count() == PARTITIONS
        })?;
    }
    let results = Script::new("results.sql", "SELECT * FROM results");
    if case.upstream.is_prompt {
        world.run(&world.enumerator(), Ending::Stop, async |job| {
            job.progress().rows_late > 0
                || world.rows(&results).await.unwrap().len() >= expected.len()
        })?;
    }
    world.run(&world.enumerator(), Ending::Drain, async |_| true)?;
    prop_assert!(!expected.is_empty());
    prop_assert_eq!(finish(&results, world.rows(&results))?, expected);
    Ok(())
}

proptest! {
    // What the jobs have done at a crash depends on their speed, so a case cannot be shrunk.
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..cases(1) })]

    #[test]
    fn a_job_that_is_cut_in_two_gives_the_same_rows(
        all in Vec::from_iter(upstreams().into_iter().map(case)).prop_map(Quiet),
    ) {
        for case in &all.0 {
            gives_the_uncut_rows(case).map_err(|error| TestCaseError::fail(format!("{error}\n{case:?}")))?;
        }
    }
}

/// Keeps the cases that have passed out of a failure's message.
struct Quiet(Vec<Case>);

impl std::fmt::Debug for Quiet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} cases", self.0.len())
    }
}
