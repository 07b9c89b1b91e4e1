//! The shell, fed from a pipe. `tests/services/test_shell.py` types at it in a terminal.

use std::io::Write;
use std::process::Stdio;

use crate::sandbox::{BY_MINUTE, ORDERS_DDL, Run, Sandbox};

const ENDLESS: &str = "
    CREATE TABLE ticks (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '100');
    CREATE TABLE void (n INT) WITH ('connector' = 'blackhole');
    INSERT INTO void SELECT * FROM ticks;";

fn shell(sandbox: &Sandbox, input: &str) -> Run {
    sandbox.write("init.sql", ORDERS_DDL);
    let mut command = sandbox.command(&["-i", "init.sql", "--format", "csv"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn statements_take_several_lines_and_an_error_ends_only_its_own() {
    let run = shell(
        &Sandbox::new(),
        "SELECT ';\n' AS s\n;\n\nSELECT\n  nope FROM orders;\nSELECT 2 AS n",
    );
    assert_eq!((run.status, run.out.as_str()), (Some(1), "s\n\";\n\"\nn\n2\n"));
    assert!(
        run.err.contains("there is no column `nope`") && run.err.contains("input:2:3"),
        "{}",
        run.err
    );
}

#[test]
fn quit_leaves() {
    let run = shell(&Sandbox::new(), "help\nquit;\nSELECT 1;\n");
    assert_eq!((run.status, run.out.as_str()), (Some(0), ""));
    assert!(run.err.contains("SHOW WATERMARKS"), "{}", run.err);
}

#[test]
fn a_query_sees_the_rows_of_the_insert_before_it() {
    let sql = "CREATE TABLE t (id INT);\nINSERT INTO t SELECT id FROM orders;\nSELECT COUNT(*) AS n FROM t;";
    assert_eq!(shell(&Sandbox::new(), sql).out, "n\n6\n");
}

#[test]
fn an_endless_insert_runs_in_the_background_until_it_is_stopped() {
    let sandbox = Sandbox::new();
    let run = shell(
        &sandbox,
        &format!("{ENDLESS}\nSHOW JOBS;\nSTOP JOB '1';\nSHOW JOBS;\nSTOP JOB '1';\nSTOP JOB '9';"),
    );
    let states = run
        .out
        .lines()
        .filter_map(|line| line.strip_prefix("1,INSERT INTO void,")?.split(',').next());
    assert_eq!(states.collect::<Vec<_>>(), ["RUNNING", "CANCELED"], "{run:?}");
    for words in
        ["job 1 runs in the background", "stopped at", "it is CANCELED", "there is no job '9'"]
    {
        assert!(run.err.contains(words), "{}", run.err);
    }

    let run = shell(&sandbox, &format!("{ENDLESS}\nSTOP JOB '1' WITH SAVEPOINT WITH DRAIN;"));
    assert!(run.err.contains("going on from") && run.err.contains("ended for good"), "{}", run.err);
}

#[test]
fn leaving_stops_the_jobs_at_a_checkpoint() {
    let run = shell(&Sandbox::new(), ENDLESS);
    assert!(run.status == Some(0) && run.err.contains("stopped at"), "{run:?}");
}

#[test]
fn late_rows_are_shown_by_partition() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("in")).unwrap();
    std::fs::copy(sandbox.path("orders.csv"), sandbox.path("in/b.csv")).unwrap();
    // The second is behind the watermark, and its window is still open.
    sandbox.write("in/a.csv", "7,Rome,1,2026-01-01 00:00:50\n8,Rome,1,2026-01-01 00:00:10\n");
    let sql =
        format!("ALTER TABLE orders SET ('path' = 'in'); SELECT 1 {BY_MINUTE}; SHOW WATERMARKS;");
    let shown = "\
job id,table,partition,watermark,lag,state,silent for,read,late,rejected,holds back
1,orders,in/a.csv,2026-01-01 00:00:45.000,,finished,,2,0,0,false
1,orders,in/b.csv,2026-01-01 00:01:35.000,,finished,,6,1,0,false
";
    let run = shell(&sandbox, &sql);
    assert!(run.out.ends_with(shown), "{run:?}");
}

#[test]
fn a_file_is_described_and_a_near_miss_gets_a_hint() {
    let sandbox = Sandbox::new();
    sandbox.write("a.json", r#"{"n": 1, "s": "x"}"#);
    let sql = r#"DESCRIBE 'a.json';
        SELECT * FROM "a.json";
        SELECT * FROM in/a.json;
        CREATE TABLE ads.totals (n INT) USING paimon;
        SELECT * FROM totals;"#;
    let run = shell(&sandbox, sql);
    assert!(run.out.contains("\nn,BIGINT,true") && run.out.contains("\ns,STRING,true"), "{run:?}");
    for words in ["quotes: 'a.json'", "quotes, as in FROM", "did you mean `ads.totals`?"] {
        assert!(run.err.contains(words), "{}", run.err);
    }
}
