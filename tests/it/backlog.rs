//! Large steps deal an operator's keys to more shards, and nothing else changes.

use std::fmt::Write;

use crate::sandbox::Sandbox;

/// On one thread, a step of 34,000 rows is large and one of 5,000 is not.
fn same_in_large_steps(query: &str) {
    let (sandbox, mut csv) = (Sandbox::new(), String::new());
    for n in 0..70_000_u64 {
        writeln!(csv, "{},{},{}", n * 100 + n * 7919 % 900, n * n % 3001, n % 13).unwrap();
    }
    sandbox.write("visits.csv", csv);
    let in_steps_of = |rows: usize| {
        sandbox.csv(&format!(
            "SET 'parallelism.default' = '1';
             SET 'windrow.batch-size' = '{rows}';
             CREATE TABLE v (
               ms BIGINT, who INT, n INT, ts AS TO_TIMESTAMP_LTZ(ms, 3),
               WATERMARK FOR ts AS ts - INTERVAL '0.5' SECOND
             ) WITH ('connector' = 'filesystem', 'path' = 'visits.csv', 'format' = 'csv');
             {query}"
        ))
    };
    let small = in_steps_of(5_000);
    assert!(small.lines().count() > 1000, "{small}");
    assert!(in_steps_of(34_000) == small);
}

#[test]
fn sessions() {
    same_in_large_steps(
        "SELECT window_start, window_end, who, SUM(n)
         FROM TABLE(SESSION(TABLE v PARTITION BY who, DESCRIPTOR(ts), INTERVAL '3' MINUTE))
         GROUP BY window_start, window_end, who",
    );
}

#[test]
fn over() {
    same_in_large_steps(
        "SELECT ms, SUM(n) OVER (PARTITION BY who ORDER BY ts ROWS 2 PRECEDING) FROM v",
    );
}

#[test]
fn first_rows() {
    same_in_large_steps(
        "SELECT who, n, ms FROM (
           SELECT *, ROW_NUMBER() OVER (PARTITION BY who, n ORDER BY ts) AS place FROM v
         ) WHERE place = 1",
    );
}

#[test]
fn an_interval_join() {
    same_in_large_steps(
        "SELECT a.ms, b.ms AS next_ms FROM v AS a JOIN v AS b
         ON a.who = b.who AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL '1' MINUTE",
    );
}
