//! INSERT: which columns it fills, which sinks take it, and that it commits all or nothing.

use std::path::Path;

use windrow::{ErrorKind, Outcome, Script, Session};

use crate::sandbox::{BY_MINUTE, Sandbox};

const FILES: &str = "CREATE TABLE files (id INT, city STRING NOT NULL)
                     WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');";

fn count_files(folder: &Path) -> usize {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|e| e.unwrap().path());
    entries.map(|path| if path.is_dir() { count_files(&path) } else { 1 }).sum()
}

#[test]
fn columns_are_filled_by_list_and_partition_and_the_rest_are_null() {
    let sql =
        "CREATE TABLE p (a BIGINT, twice AS a * 2, b STRING, c DATE, d STRING) PARTITIONED BY (c)
               WITH ('connector' = 'print', 'print-identifier' = 'x');
               INSERT INTO p PARTITION (c = '2026-01-02') (d, a) VALUES ('上海', 1);
               INSERT INTO p PARTITION (c = DATE '2026-01-03')
               WITH o AS (SELECT * FROM orders WHERE id = 2) SELECT id, city, city FROM o";
    let printed = "x> +I[1, null, 2026-01-02, 上海]\nx> +I[2, Oslo, 2026-01-03, Oslo]\n";
    assert_eq!(Sandbox::new().csv(sql), printed);
}

#[test]
fn print_can_use_standard_error_and_blackhole_prints_nothing() {
    let sql = "CREATE TABLE p (n INT) WITH ('connector' = 'print', 'standard-error' = 'true');
               CREATE TABLE b (n BIGINT) WITH ('connector' = 'blackhole');
               INSERT INTO p VALUES (7); INSERT INTO b SELECT COUNT(*) FROM orders GROUP BY city";
    let run = Sandbox::new().run(sql, &[]);
    assert_eq!((run.status, run.out.as_str()), (Some(0), ""));
    assert!(run.err.starts_with("+I[7]\n") && run.err.contains("2 written to b"), "{}", run.err);
}

#[test]
fn a_rerun_warns_of_an_append_only_table_but_not_of_a_keyed_one() {
    let sandbox = Sandbox::new();
    let keyed =
        "CREATE TABLE k (id INT PRIMARY KEY NOT ENFORCED); INSERT INTO k SELECT id FROM orders";
    let append = format!("{FILES} INSERT INTO files SELECT id, city FROM orders");
    let warns = |sql: &str| sandbox.run(sql, &[]).err.contains("warning");
    assert_eq!([keyed, keyed, &append, &append].map(warns), [false, false, false, true]);
    let counts = format!("{FILES} SELECT COUNT(*) AS n FROM k; SELECT COUNT(*) AS n FROM files");
    assert_eq!(sandbox.csv(&counts), "n\n6\nn\n12\n");
}

#[test]
fn a_null_in_the_last_row_leaves_the_table_as_it_was() {
    let sandbox = Sandbox::new();
    let rows = "SELECT id, CASE WHEN id < 6 THEN city END FROM orders";
    let steps = "SET 'windrow.batch-size' = '1';";
    sandbox.refuses(
        &format!("{steps} {FILES} INSERT INTO files {rows}"),
        "`city` is NOT NULL in `files`",
    );
    assert_eq!(count_files(&sandbox.path("out")), 0);

    sandbox.csv("CREATE TABLE k (id INT, city STRING PRIMARY KEY NOT ENFORCED); INSERT INTO k VALUES (0, 'Oslo')");
    let files = count_files(&sandbox.path("warehouse"));
    sandbox
        .refuses(&format!("{steps} INSERT INTO k {rows}"), "`city` is in the primary key of `k`");
    assert_eq!(sandbox.csv("SELECT * FROM k"), "id,city\n0,Oslo\n");
    assert_eq!(count_files(&sandbox.path("warehouse")), files);
}

#[test]
fn the_last_row_of_a_key_wins_at_any_batch_size() {
    for size in [1, 2, 100] {
        let sql = format!(
            "SET 'windrow.batch-size' = '{size}'; SET 'parallelism.default' = '3';
             CREATE TABLE k (city STRING PRIMARY KEY NOT ENFORCED, n BIGINT);
             INSERT INTO k SELECT city, id FROM orders; SELECT * FROM k ORDER BY city;
             INSERT INTO k SELECT city, SUM(id) {BY_MINUTE}; SELECT * FROM k ORDER BY city"
        );
        assert_eq!(Sandbox::new().csv(&sql), "city,n\nOslo,6\n上海,5\ncity,n\nOslo,10\n上海,4\n");
    }
}

#[test]
fn a_result_that_updates_needs_a_table_with_a_key_or_batch_mode() {
    let sandbox = Sandbox::new();
    let rows = "SELECT MAX(id), city FROM orders GROUP BY city";
    let by = |key: &str| {
        format!(
            "CREATE TABLE by_{key} (id INT, city STRING, PRIMARY KEY ({key}) NOT ENFORCED);
             INSERT INTO by_{key} {rows}; SELECT * FROM by_{key} ORDER BY id"
        )
    };
    assert_eq!(sandbox.csv(&by("city")), "id,city\n5,上海\n6,Oslo\n");
    assert_eq!(sandbox.csv(&by("id")), "id,city\n5,上海\n6,Oslo\n");
    let append = format!("{FILES} INSERT INTO files {rows}; SELECT * FROM files ORDER BY id");
    sandbox.refuses(&append, "`files` only appends");
    assert_eq!(
        sandbox.csv(&format!("SET execution.runtime-mode = batch; {append}")),
        "id,city\n5,上海\n6,Oslo\n"
    );
}

#[test]
fn explain_writes_nothing() {
    let sandbox = Sandbox::new();
    let plan =
        sandbox.csv(&format!("{FILES} EXPLAIN INSERT INTO files SELECT id, city FROM orders"));
    assert!(plan.contains("Sink: table=files, mode=append"), "{plan}");
    assert!(!sandbox.path("out").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_is_stopped_halfway_removes_what_it_wrote() {
    let sandbox = Sandbox::new();
    sandbox.write("orders.csv", "1,a,1,2026-01-01 00:00:00\n".repeat(100_000));
    let (input, out) = (sandbox.path("orders.csv"), sandbox.path("out"));
    let sql = format!(
        "SET 'windrow.batch-size' = '10'; {} {} INSERT INTO files SELECT id, city FROM orders",
        crate::sandbox::ORDERS_DDL.replace("orders.csv", input.to_str().unwrap()),
        FILES.replace("'out'", &format!("'{}'", out.display())),
    );
    let mut session = Session::with_warehouse(sandbox.path("warehouse").to_str().unwrap()).unwrap();
    let mut last = Outcome::Done;
    for statement in Script::new("job", &sql).parse().unwrap() {
        last = session.execute(&statement).await.unwrap();
    }
    let Outcome::Insert(insert) = last else { panic!("the last statement is an INSERT") };
    let job = insert.job();
    let halfway = async {
        while job.progress().rows_read < 1000 {
            tokio::task::yield_now().await;
        }
    };
    assert_eq!(insert.run_until(halfway).await.unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(count_files(&out), 0);
}
