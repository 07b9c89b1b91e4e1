//! State beyond `windrow.memory-limit` goes to disk, and nothing else changes.

mod partitions;
mod sorts_and_joins;

use std::fmt::Write;

use crate::sandbox::Sandbox;

const SPILLS: &str = "goes to disk";

/// 20,000 visits in 2,000 seconds by 7,001 users, half of them to one shop.
fn visits() -> (Sandbox, &'static str) {
    let (sandbox, mut csv) = (Sandbox::new(), String::new());
    for n in 0..20_000_u64 {
        let shop = if n % 2 == 0 { 0 } else { n % 37 };
        writeln!(csv, "{},user {},{shop},{}", n * 100 + n * 7919 % 900, n * n % 7001, n % 13)
            .unwrap();
    }
    sandbox.write("visits.csv", csv);
    let ddl = "SET 'windrow.batch-size' = '500';
        CREATE TABLE v (
          ms BIGINT, who STRING, shop INT, n INT, ts AS TO_TIMESTAMP_LTZ(ms, 3),
          WATERMARK FOR ts AS ts - INTERVAL '0.5' SECOND
        ) WITH ('connector' = 'filesystem', 'path' = 'visits.csv', 'format' = 'csv');";
    (sandbox, ddl)
}

fn same_on_disk(query: &str) {
    let (sandbox, ddl) = visits();
    let in_memory = sandbox.run(&format!("{ddl} {query}"), &["--format=csv", "--changelog"]);
    assert!(!in_memory.err.contains(SPILLS) && in_memory.out.lines().count() > 3, "{in_memory:?}");
    let settings =
        ["--format=csv", "--changelog", "-Dwindrow.memory-limit=100kb", "-Dio.tmp.dirs=tmp"];
    let on_disk = sandbox.run(&format!("{ddl} {query}"), &settings);
    assert!(on_disk.err.contains(SPILLS), "{}", on_disk.err);
    assert!(on_disk.out == in_memory.out, "{}", on_disk.err);
    assert_eq!(std::fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
}

#[test]
fn cumulate() {
    same_on_disk(
        "SELECT window_end, who, COUNT(*), SUM(n), COUNT(DISTINCT shop)
         FROM TABLE(CUMULATE(TABLE v, DESCRIPTOR(ts), INTERVAL '5' MINUTE, INTERVAL '20' MINUTE))
         GROUP BY window_start, window_end, who",
    );
}

#[test]
fn distinct_values_of_few_keys_or_none() {
    for key in ["", ", shop = 0"] {
        same_on_disk(&format!(
            "SELECT window_end{key}, COUNT(DISTINCT who), SUM(n), COUNT(DISTINCT ms / 300)
             FROM TABLE(HOP(TABLE v, DESCRIPTOR(ts), INTERVAL '5' MINUTE, INTERVAL '15' MINUTE))
             GROUP BY window_start, window_end{key}"
        ));
    }
}

/// Each step has rows of hundreds of windows, and none closes before the end.
#[test]
fn many_small_windows() {
    let ends = [
        ("TUMBLE", ""),
        ("HOP", ", INTERVAL '0.6' SECOND"),
        ("CUMULATE", ", INTERVAL '0.6' SECOND"),
    ];
    for (function, size) in ends {
        same_on_disk(&format!(
            "SET 'execution.runtime-mode' = 'batch';
             SELECT window_end, shop = 0, COUNT(DISTINCT who), SUM(n)
             FROM TABLE({function}(TABLE v, DESCRIPTOR(ts), INTERVAL '0.3' SECOND{size}))
             GROUP BY window_start, window_end, shop = 0"
        ));
    }
}

#[test]
fn sessions_that_feed_a_window() {
    same_on_disk(
        "CREATE VIEW s AS SELECT window_time AS ts, COUNT(*) AS n
         FROM TABLE(SESSION(TABLE v PARTITION BY who, DESCRIPTOR(ts), INTERVAL '5' MINUTE))
         GROUP BY window_start, window_end, window_time, who;
         SELECT window_end, COUNT(*), MAX(n)
         FROM TABLE(TUMBLE(TABLE s, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
         GROUP BY window_start, window_end",
    );
}

#[test]
fn over() {
    same_on_disk("SELECT ms, SUM(n) OVER (PARTITION BY who ORDER BY ts ROWS 2 PRECEDING) FROM v");
}

#[test]
fn group_by() {
    same_on_disk("SELECT who, COUNT(*), MAX(ms) FROM v GROUP BY who");
}

#[test]
fn the_final_rows_of_a_group_by_have_their_first_and_last_values() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "k.csv",
        String::from_iter((0..30_000).map(|n| format!("{},{}\n", n % 10_000, n / 10_000))),
    );
    for mode in ["batch", "streaming"] {
        let script = format!(
            "SET 'windrow.memory-limit' = '1 mb'; SET 'windrow.batch-size' = '500'; SET 'execution.runtime-mode' = '{mode}';
             CREATE TABLE t (k INT, v INT) WITH ('connector' = 'filesystem', 'path' = 'k.csv', 'format' = 'csv');
             SELECT f, l, a, COUNT(*) FROM (
               SELECT k, FIRST_VALUE(v) f, LAST_VALUE(v) l, LISTAGG(CAST(v AS STRING), '') a FROM t GROUP BY k
             ) GROUP BY f, l, a"
        );
        assert_eq!(sandbox.rows(&script), "0,2,012,10000");
    }
}

/// There are only 37 keys, so it is the texts that do not fit.
#[test]
fn long_texts_count_as_state() {
    for call in ["MAX", "LAST_VALUE"] {
        same_on_disk(&format!(
            "SELECT shop, CHAR_LENGTH({call}(REPEAT(who, 400))) FROM v WHERE ms < 50000 GROUP BY shop"
        ));
    }
}

#[test]
fn top_n() {
    same_on_disk(
        "SELECT who, ms FROM (
           SELECT who, ms, ROW_NUMBER() OVER (PARTITION BY who ORDER BY n DESC) AS place FROM v
         ) WHERE place <= 2",
    );
}

/// Its state grows so fast that shares are split while they take their rows.
#[test]
fn interval_join() {
    same_on_disk(
        "CREATE VIEW w AS SELECT * FROM v WHERE ms < 250000;
         SELECT a.ms, b.ms FROM w a LEFT JOIN w b ON a.who = b.who AND a.n > b.n
         AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '2' MINUTE",
    );
}

#[test]
fn a_folder_that_cannot_be_used_is_refused_where_it_is_set() {
    let sandbox = Sandbox::new();
    sandbox.refuses("SET 'io.tmp.dirs' = 'orders.csv/tmp'", "cannot use the temporary folder");
    sandbox.refuses("SET 'windrow.memory-limit' = '1.5 gb'", "must be a size such as '512 mb'");
}

/// Its input is taken in many portions, since each row could update a hundred thousand ranks.
#[test]
fn a_large_top_n_updates_each_rank_beneath_a_new_row() {
    let sandbox = Sandbox::new();
    sandbox.write("falling.csv", String::from_iter((0..40).rev().map(|n| format!("{n}\n"))));
    let sql = "CREATE TABLE t (n INT, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = 'falling.csv', 'format' = 'csv');
        SELECT * FROM (SELECT n, ROW_NUMBER() OVER (ORDER BY n) AS place FROM t) WHERE place <= 100000";
    let mut expected = Vec::new();
    for (held, best) in (0..40).rev().enumerate() {
        for place in 1..=held {
            let n = best + place;
            expected.extend([format!("-U,{n},{place}"), format!("+U,{},{place}", n - 1)]);
        }
        expected.push(format!("+I,39,{}", held + 1));
    }
    let run = sandbox.run(sql, &["--format=csv", "--changelog"]);
    assert_eq!(Vec::from_iter(run.out.lines().skip(1)), expected, "{}", run.err);
}

/// Row by row, these would be a hundred million updates.
#[test]
fn a_large_top_n_fills_a_table_that_is_keyed_by_the_rank() {
    let sandbox = Sandbox::new();
    sandbox.write("falling.csv", String::from_iter((0..30_000).rev().map(|n| format!("{n}\n"))));
    let sql = "SET 'windrow.batch-size' = '7000';
        CREATE TABLE t (n INT, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = 'falling.csv', 'format' = 'csv');
        CREATE TABLE best (k INT, place INT, n INT, PRIMARY KEY (k, place) NOT ENFORCED);
        INSERT INTO best SELECT k, place, n FROM (
          SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY n) AS place
          FROM (SELECT n, MOD(n, 2) AS k FROM t)
        ) WHERE place <= 5000;
        SELECT COUNT(*), COUNT(*) FILTER (WHERE n = 2 * (place - 1) + k) FROM best";
    assert_eq!(sandbox.rows(sql), "10000,10000");
}
