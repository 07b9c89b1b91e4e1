//! Results that update: what each sink and `--changelog` make of them.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::sandbox::{BY_MINUTE, Sandbox};

const LATE_FIRING: &str = "SET 'table.exec.emit.late-fire.enabled' = 'true';
                           SET 'table.exec.emit.allow-lateness' = '1 min';";

/// How many cities have each number of orders.
const HISTOGRAM: &str = "SELECT n, COUNT(*) FROM (SELECT COUNT(*) AS n FROM orders WHERE id < 5 GROUP BY city) GROUP BY n";

/// Checks a script's output with small steps and with large ones.
#[track_caller]
fn gives(sql: &str, expected: &str) {
    for (size, threads) in [(1, 1), (2, 3), (100, 2)] {
        let settings =
            format!("SET windrow.batch-size = {size}; SET parallelism.default = {threads};");
        assert_eq!(Sandbox::new().csv(&format!("{settings}{sql}")), expected, "{settings}");
    }
}

#[test]
fn print_shows_each_change_of_a_group_by_over_changes() {
    let table = "CREATE TABLE shown (n BIGINT, cities BIGINT) WITH ('connector' = 'print');";
    let changes = "+I[1, 1]\n-U[1, 1]\n+U[1, 2]\n-U[1, 2]\n+U[1, 1]\n+I[2, 1]\n\
                   -D[1, 1]\n-U[2, 1]\n+U[2, 2]\n";
    gives(&format!("{table} INSERT INTO shown {HISTOGRAM}"), changes);
}

#[test]
fn a_late_row_corrects_its_window() {
    let select = format!("SELECT window_start, city, SUM(amount) AS total {BY_MINUTE}");
    let run =
        Sandbox::new().run(&format!("{LATE_FIRING}{select}"), &["--changelog", "--format", "csv"]);
    assert_eq!(
        run.out.replace("2026-01-01 00:", ""),
        "op,window_start,city,total\n+I,00:00.000,上海,14.75\n+I,00:00.000,Oslo,2.00\n\
         -U,00:00.000,上海,14.75\n+U,00:00.000,上海,15.75\n+I,01:00.000,Oslo,10.00\n"
    );
    assert!(run.err.starts_with("6 rows read, 0 late"), "{run:?}");

    // By city alone, the window that changed last wins.
    for (key, expected) in [("`minute`, city", "2.00\n10.00\n15.75\n"), ("city", "10.00\n15.75\n")]
    {
        let sql = format!(
            "CREATE TABLE t (`minute` TIMESTAMP(3), city STRING, total DECIMAL(10, 2),
                             PRIMARY KEY ({key}) NOT ENFORCED);
             INSERT INTO t {select}; {LATE_FIRING} INSERT INTO t {select};
             SELECT total FROM t ORDER BY total"
        );
        gives(&sql, &format!("total\n{expected}"));
    }
}

#[test]
fn a_table_with_another_key_keeps_the_newest_row_that_still_stands() {
    let table = "CREATE TABLE t (n BIGINT PRIMARY KEY NOT ENFORCED, city STRING);";
    let insert = |last| {
        format!("INSERT INTO t SELECT COUNT(*), city FROM orders WHERE id <= {last} GROUP BY city;")
    };
    let select = "SELECT * FROM t ORDER BY n";
    // Both cities have had the count 1, and only one has left it.
    gives(&format!("{table}{}{select}", insert(3)), "n,city\n1,Oslo\n2,上海\n");
    gives(&format!("{table}{}{select}", insert(4)), "n,city\n2,Oslo\n");
    gives(&format!("{table}{}{select}", insert(5)), "n,city\n2,Oslo\n3,上海\n");
}

#[test]
fn keys_that_the_table_cannot_tell_apart_do_not_delete_each_other() {
    let sql = "CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, n BIGINT);
               INSERT INTO t SELECT k, COUNT(*) FROM (VALUES (1.1), (1.2), (1.2)) AS v (k)
               GROUP BY k HAVING COUNT(*) = 1;
               SELECT * FROM t";
    gives(sql, "k,n\n1,1\n");
}

#[test]
fn late_firing_makes_a_window_too_much_for_a_table_that_appends() {
    let sql = format!(
        "CREATE TABLE t (n BIGINT); {LATE_FIRING} INSERT INTO t SELECT COUNT(*) {BY_MINUTE}"
    );
    Sandbox::new().refuses(&sql, "`t` only appends");
}

#[test]
fn a_query_that_never_ends_prints_its_changes_unasked() {
    let sql = "CREATE TABLE g (n INT) WITH ('connector' = 'datagen'); SELECT COUNT(*) AS n FROM g";
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["run", "--format", "csv", "-e", sql]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().take(4);
    assert_eq!(lines.map(Result::unwrap).collect::<Vec<_>>(), ["op,n", "+I,1", "-U,1", "+U,2"]);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_hint_gives_its_own_group_by_a_ttl() {
    let sql = "SET 'table.exec.state.ttl' = '1 h';
               CREATE TABLE shown (a BIGINT, b BIGINT) WITH ('connector' = 'print');
               EXPLAIN INSERT INTO shown SELECT n, COUNT(*) FROM (
                 SELECT /*+ STATE_TTL('o' = '2 d') */ COUNT(*) AS n FROM orders o WHERE id = 1 OR id = 2 GROUP BY city
               ) GROUP BY n";
    let plan = Sandbox::new().csv(sql);
    let ttls: Vec<_> = plan.lines().filter_map(|line| Some(line.split_once("ttl=")?.1)).collect();
    assert_eq!(ttls, ["1 h", "2 d"], "{plan}");
}

#[test]
fn the_first_of_many_rows_that_update_is_the_oldest_that_is_left() {
    let sandbox = Sandbox::new();
    let keys = (0..300).chain((0..300).rev().filter(|key| key % 100 != 50));
    sandbox.write("keys.csv", String::from_iter(keys.map(|key| format!("{key}\n"))));
    let sql = "CREATE TABLE t (k INT)
        WITH ('connector' = 'filesystem', 'path' = 'keys.csv', 'format' = 'csv');
        SELECT FIRST_VALUE(k), LAST_VALUE(k), LISTAGG(CAST(k AS STRING), '/')
        FROM (SELECT k, COUNT(*) AS n FROM t GROUP BY k) WHERE n = 1";
    assert_eq!(sandbox.rows(sql), "50,250,50/150/250");
}
