//! Regular and temporal joins of tables that never end: what they keep, and for how long.

use std::sync::Arc;

use windrow::{Rows, Session};

use crate::clock::{HOUR_MS, SettableClock};
use crate::live::{LiveTable, RunningInsert, next_lines, rows_of, session};
use crate::sandbox::{Sandbox, debezium};

/// A query over the live tables `a` and `b`.
struct Joining {
    clock: Arc<SettableClock>,
    tables: [LiveTable; 2],
    rows: Rows,
}

impl Joining {
    async fn start(sql: &str) -> Self {
        let (mut session, clock) = (Session::new().unwrap(), SettableClock::new());
        session.use_clock(clock.clone());
        let tables = ["a", "b"].map(|name| LiveTable::register(&mut session, name));
        let rows = session.sql(sql).await.unwrap().into_changelog().await.unwrap();
        Self { clock, tables, rows }
    }

    /// Sends a row to the table `side`, and gives the changes that it makes.
    async fn changes(&mut self, side: usize, key: &str, n: i64) -> String {
        self.tables[side].send(&[(0, key, n)]);
        next_lines(&mut self.rows).await.join(" ")
    }
}

const FULL_JOIN: &str = "a.n, b.n AS m FROM a FULL JOIN b ON a.k = b.k";

#[tokio::test]
async fn a_padded_row_is_replaced_by_its_pairs() {
    let mut join = Joining::start(&format!("SELECT {FULL_JOIN}")).await;
    assert_eq!(join.changes(0, "x", 1).await, "+I,1,");
    assert_eq!(join.changes(0, "x", 2).await, "+I,2,");
    join.clock.pass(1000 * HOUR_MS);
    assert_eq!(join.changes(1, "x", 3).await, "-U,1, +U,1,3 -U,2, +U,2,3");
    assert_eq!(join.changes(1, "x", 4).await, "+I,1,4 +I,2,4");
}

#[tokio::test]
async fn a_subquery_with_no_rows_yet_has_the_value_of_none() {
    let sql = "SELECT n, (SELECT COUNT(*) FROM b) AS c FROM a";
    let mut join = Joining::start(sql).await;
    assert_eq!(join.changes(0, "x", 1).await, "+I,1,0");
    assert_eq!(join.changes(1, "x", 2).await, "-U,1,0 +U,1,1");
    let mut join = Joining::start(&sql.replace("COUNT(*)", "MAX(n)")).await;
    assert_eq!(join.changes(0, "x", 1).await, "+I,1,");
}

#[tokio::test]
async fn each_row_expires_by_itself() {
    let sql = format!("SET 'table.exec.state.ttl' = '2 h'; SELECT {FULL_JOIN}");
    let mut join = Joining::start(&sql).await;
    join.changes(0, "x", 1).await;
    join.clock.pass(HOUR_MS);
    join.changes(0, "x", 2).await;
    join.clock.pass(HOUR_MS);
    assert_eq!(join.changes(1, "x", 3).await, "-U,2, +U,2,3");
    join.clock.pass(2 * HOUR_MS);
    assert_eq!(join.changes(0, "x", 4).await, "+I,4,");
}

#[tokio::test]
async fn a_row_that_has_expired_is_taken_back_as_it_was_given() {
    let sql = "SELECT /*+ STATE_TTL('l' = '1 h') */ l.total, b.n
               FROM (SELECT k, SUM(n) AS total FROM a GROUP BY k) l LEFT JOIN b ON l.k = b.k";
    let mut join = Joining::start(sql).await;
    assert_eq!(join.changes(0, "x", 1).await, "+I,1,");
    join.clock.pass(2 * HOUR_MS);
    // This step frees the row.
    assert_eq!(join.changes(0, "y", 7).await, "+I,7,");
    join.changes(0, "z", 8).await;
    assert_eq!(join.changes(0, "x", 2).await, "-U,1, +U,3,");
}

#[tokio::test]
async fn a_hint_gives_each_side_its_own_ttl() {
    let sql = format!(
        "SET 'table.exec.state.ttl' = '1 min';
         SELECT /*+ STATE_TTL('a' = '1 h', 'b' = '3 h') */ {FULL_JOIN}"
    );
    let mut join = Joining::start(&sql).await;
    join.changes(0, "left", 1).await;
    join.changes(1, "right", 2).await;
    join.clock.pass(2 * HOUR_MS);
    assert_eq!(join.changes(1, "left", 3).await, "+I,,3");
    assert_eq!(join.changes(0, "right", 4).await, "-U,,2 +U,4,2");
}

#[tokio::test]
async fn a_row_waits_until_no_earlier_version_can_come() {
    let sql = "CREATE TEMPORARY VIEW versions AS SELECT k, n, ts FROM (
                 SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS place FROM b)
               WHERE place = 1;
               SELECT a.n, v.n AS m FROM a LEFT JOIN versions FOR SYSTEM_TIME AS OF a.ts v
               ON a.k = v.k";
    let Joining { tables: [rows, versions], rows: mut results, .. } = Joining::start(sql).await;
    rows.send(&[(5, "x", 1), (20, "x", 2), (100, "x", 3)]);
    versions.send(&[(10, "x", 7)]);
    assert_eq!(next_lines(&mut results).await, ["+I,1,"]);
    versions.send(&[(20, "x", 8), (30, "x", 9)]);
    assert_eq!(next_lines(&mut results).await, ["+I,2,8"]);
}

/// The left rows are on disk, in the first run's checkpoint, when their partners come.
#[tokio::test(flavor = "multi_thread")]
async fn rows_on_disk_meet_their_partners_after_a_restart() {
    let (mut session, _warehouse) = session();
    let ddl = "SET 'windrow.memory-limit' = '200 kb';
               CREATE TABLE pairs (k STRING PRIMARY KEY NOT ENFORCED, n BIGINT)";
    session.sql(ddl).await.unwrap();
    let keys = Vec::from_iter((0..20_000).map(|key| format!("key {key}")));
    for run in 0..2 {
        let [a, b] = ["a", "b"].map(|name| LiveTable::register(&mut session, name));
        let job = "INSERT INTO pairs SELECT a.k, b.n FROM a LEFT JOIN b ON a.k = b.k";
        let insert = RunningInsert::start(&mut session, job).await;
        if run == 0 {
            a.send_step(&insert.job, &Vec::from_iter(keys.iter().map(|k| (0, &k[..], 0)))).await;
        }
        for key in keys.iter().skip(run).step_by(1000) {
            b.send_step(&insert.job, &[(0, key, run as i64)]).await;
        }
        let summary = insert.stop().await.unwrap();
        assert!(summary.progress.peak_state_bytes > 400_000, "{summary}");
    }
    let by_partner = "SELECT n, COUNT(*) FROM pairs GROUP BY n ORDER BY n";
    assert_eq!(rows_of(&mut session, by_partner).await, ",19960 0,20 1,20");
}

#[test]
fn a_time_that_is_bounded_from_one_side_only_is_warned_of() {
    let warns = |setting: &str, condition: &str| {
        let sandbox = Sandbox::new();
        sandbox.write(
            "job.sql",
            format!(
                "CREATE TABLE g (n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
                 WITH ('connector' = 'datagen');
                 {setting} SELECT a.n FROM g a JOIN g b ON a.n = b.n {condition}"
            ),
        );
        let run = sandbox.call(&["check", "job.sql"]);
        assert_eq!(run.status, Some(0), "{run:?}");
        (run.out + &run.err).contains("is no window or interval join")
    };
    assert!(warns("", "AND a.ts < b.ts"));
    assert!(!warns("SET 'table.exec.state.ttl' = '1 h';", "AND a.ts < b.ts"));
    assert!(!warns("", "AND a.ts < b.ts AND a.ts > b.ts - INTERVAL '1' HOUR"));
    assert!(!warns("", ""));
}

/// Writes `changes`, and declares them as the table `c`.
fn changes(sandbox: &Sandbox, columns: &str, changes: &[(&str, &str)], more: &str) -> String {
    sandbox.deliver("1.json", &debezium(changes));
    format!(
        "CREATE TEMPORARY TABLE c ({columns})
         WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'debezium-json' {more});"
    )
}

const TIMED: &str = "ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' HOUR";
const TIME: &str = r#""ts":"2026-01-01 00:00:00""#;

#[test]
fn a_version_ends_when_its_key_changes_and_cannot_be_filtered() {
    let sandbox = Sandbox::new();
    let row = |city: &str| format!(r#""city":"{city}","n":1,{TIME}"#);
    let columns = format!("city STRING PRIMARY KEY NOT ENFORCED, n INT, {TIMED}");
    let moved = row("Oslo").replace("00:00:00", "00:00:15");
    let table = changes(&sandbox, &columns, &[("", &row("上海")), (&row("上海"), &moved)], "");
    let join = |condition: &str| {
        format!(
            "{table} CREATE TEMPORARY VIEW v AS SELECT * FROM c {condition};
             SELECT id FROM orders o JOIN v FOR SYSTEM_TIME AS OF o.ts ON o.city = v.city WHERE id < 4"
        )
    };
    assert_eq!(sandbox.rows(&join("")), "1 2");
    sandbox.refuses(&join("WHERE n > 0"), "cannot filter versions that update");
}

#[test]
fn a_null_key_finds_its_version_if_the_join_says_so() {
    let join = |equals: &str| {
        Sandbox::new().rows(&format!(
            "CREATE TEMPORARY VIEW o AS SELECT id, NULLIF(city, 'Oslo') AS city, ts FROM orders;
             CREATE TEMPORARY VIEW v AS SELECT id, city, ts FROM (
               SELECT *, ROW_NUMBER() OVER (PARTITION BY city ORDER BY ts DESC) AS place FROM o)
             WHERE place = 1;
             SELECT o.id, v.id FROM o JOIN v FOR SYSTEM_TIME AS OF o.ts ON o.city {equals} v.city
             WHERE o.id < 3"
        ))
    };
    assert_eq!(join("="), "1,1");
    assert_eq!(join("IS NOT DISTINCT FROM"), "1,1 2,2");
}

#[test]
fn a_float_that_is_taken_back_leaves_no_trace_in_its_window() {
    for gone in ["1e20", r#""NaN""#, r#""Infinity""#] {
        let (sandbox, [kept, gone]) =
            (Sandbox::new(), ["2.5", gone].map(|x| format!(r#""x":{x},{TIME}"#)));
        let rows = [("", &*kept), ("", &gone), (&gone, "")];
        let table = changes(&sandbox, &format!("x DOUBLE, {TIMED}"), &rows, "");
        for batch_rows in [1, 100] {
            let script = format!(
                "SET 'windrow.batch-size' = '{batch_rows}'; {table}
                 SELECT SUM(x), AVG(x) FROM TABLE(TUMBLE(TABLE c, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
                 GROUP BY window_start, window_end"
            );
            assert_eq!(sandbox.rows(&script), "2.5,2.5", "{gone}");
        }
    }
}

#[cfg(unix)]
#[test]
fn rows_that_meet_one_value_are_not_resumed_under_another_key() {
    let sandbox = Sandbox::new();
    sandbox.csv("CREATE TABLE large (id INT PRIMARY KEY NOT ENFORCED, n INT)");
    let job = |columns| {
        let followed = ", 'source.monitor-interval' = '20 ms'";
        format!(
            "SET 'execution.checkpointing.interval' = '50 ms'; {}
             INSERT INTO large SELECT MAX(id), n FROM c WHERE n > (SELECT MIN(id) FROM c) GROUP BY n",
            changes(&sandbox, columns, &[("", r#""id":1,"n":9"#)], followed)
        )
    };
    let is_written = |_: &_| sandbox.rows("SELECT * FROM large") == "1,9";
    sandbox.start(&job("id INT NOT NULL, n INT"), &[]).until(is_written).stop("TERM");
    sandbox.start(&job("id INT PRIMARY KEY NOT ENFORCED, n INT"), &[]).fails(&["key of its rows"]);
}
