//! Jobs that follow a table with a primary key.

use serde_json::Value;

use crate::running::Running;
use crate::sandbox::Sandbox;

const OFTEN: &str = "SET 'execution.checkpointing.interval' = '30 ms';";
const STREAMING: &str = "SET 'execution.runtime-mode' = 'streaming';";

/// With the first, a job keeps each key's last row. With the second, it finds it in the table.
const BOTH_WAYS: [&str; 2] = ["'changelog-producer' = 'none'", "'changelog-producer' = 'input'"];

const TOTALS: &str =
    "INSERT INTO totals SELECT status, COUNT(*), SUM(amount) FROM sales GROUP BY status";

fn with_sales(options: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.csv(&format!(
        "CREATE TABLE sales (id INT PRIMARY KEY NOT ENFORCED, status STRING, amount INT)
         WITH ('bucket' = '2', 'continuous.discovery-interval' = '20 ms', {options});
         CREATE TABLE totals (status STRING PRIMARY KEY NOT ENFORCED, n BIGINT, amount INT)"
    ));
    sandbox
}

fn follow(sandbox: &Sandbox, sql: &str) -> Running {
    sandbox.start(&format!("{OFTEN} {STREAMING} {sql}"), &[])
}

#[track_caller]
fn until_totals(job: Running, sandbox: &Sandbox, expected: &str) -> Running {
    job.until(|_| sandbox.rows("SELECT * FROM totals ORDER BY status") == expected)
}

#[test]
fn updates_count_once_through_kills_compaction_and_expiry() {
    for options in BOTH_WAYS.into_iter().chain(["'streaming-read-overwrite' = 'true'"]) {
        let sandbox = with_sales(&format!("{options}, 'snapshot.num-retained.max' = '1'"));
        sandbox.csv("INSERT INTO sales VALUES (1, 'new', 10), (2, 'new', 20)");
        let job = until_totals(follow(&sandbox, TOTALS), &sandbox, "new,2,30");
        drop(job.until(|_| sandbox.rows("SELECT COUNT(*) FROM `sales$consumers`") == "1"));
        sandbox.csv(
            "INSERT INTO sales VALUES (1, 'paid', 10), (3, 'new', 5); CALL sys.compact('sales');
             INSERT INTO sales VALUES (2, 'paid', 25), (3, 'sent', 5); CALL sys.expire_snapshots('sales')",
        );
        let job = until_totals(follow(&sandbox, TOTALS), &sandbox, "paid,2,35 sent,1,5");
        if options.contains("overwrite") {
            job.stop("TERM");
            sandbox.csv(
                "INSERT OVERWRITE sales VALUES (1, 'paid', 11); CALL sys.expire_snapshots('sales')",
            );
            until_totals(follow(&sandbox, TOTALS), &sandbox, "paid,1,11");
        }
    }
}

#[test]
fn a_job_goes_on_from_the_middle_of_the_first_snapshot_and_of_a_commit() {
    for options in BOTH_WAYS {
        let sandbox = with_sales(options);
        let write = |status: &str| {
            sandbox.csv(&format!(
                "CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'fields.n.kind' = 'sequence',
                   'fields.n.start' = '1', 'fields.n.end' = '3000', 'rows-per-second' = '1000000');
                 INSERT INTO sales SELECT n, '{status}', n FROM numbers"
            ))
        };
        let job = format!("SET 'windrow.batch-size' = '15'; {TOTALS}");
        for status in ["new", "paid"] {
            write(status);
            let count = format!("SELECT COALESCE(SUM(n), 0) FROM totals WHERE status = '{status}'");
            for least in [1, 1800] {
                let is_far_enough = |_: &_| sandbox.rows(&count).parse::<i64>().unwrap() >= least;
                drop(follow(&sandbox, &job).until(is_far_enough));
            }
            until_totals(follow(&sandbox, &job), &sandbox, &format!("{status},3000,4501500"));
        }
    }
}

#[test]
fn a_consumer_hands_the_old_rows_to_a_job_with_no_checkpoint() {
    let sandbox = with_sales("'snapshot.num-retained.max' = '1'");
    let copy = format!(
        "{OFTEN} CREATE TABLE unpaid (id INT PRIMARY KEY NOT ENFORCED);
         INSERT INTO unpaid SELECT id FROM sales /*+ OPTIONS('consumer-id' = 'mine') */ WHERE status = 'new'"
    );
    let place = "SELECT next_snapshot_id FROM `sales$consumers` WHERE consumer_id = 'mine'";
    for (rows, unpaid) in [("(1, 'new', 0), (2, 'new', 0)", "1 2"), ("(1, 'paid', 0)", "2")] {
        sandbox.csv(&format!("INSERT INTO sales VALUES {rows}"));
        let next = sandbox.rows("SELECT MAX(snapshot_id) + 1 FROM `sales$snapshots`");
        sandbox.start(&copy, &["--fresh"]).until(|_| sandbox.rows(place) == next).stop("TERM");
        assert_eq!(sandbox.rows("SELECT * FROM unpaid ORDER BY id"), unpaid);
    }
}

#[test]
fn a_job_remembers_the_overwrite_that_it_has_passed_over() {
    let sandbox = with_sales(BOTH_WAYS[1]);
    sandbox.csv("INSERT INTO sales VALUES (1, 'new', 10)");
    let job = until_totals(follow(&sandbox, TOTALS), &sandbox, "new,1,10");
    sandbox.csv(
        "INSERT OVERWRITE sales VALUES (1, 'paid', 7); INSERT INTO sales VALUES (2, 'new', 1)",
    );
    until_totals(job, &sandbox, "new,2,11").stop("TERM");
    sandbox.csv("INSERT INTO sales VALUES (1, 'sent', 7)");
    follow(&sandbox, TOTALS).fails(&["passed over the overwrite", "streaming-read-overwrite"]);
    assert_eq!(sandbox.rows("SELECT * FROM totals"), "new,2,11");
}

#[test]
fn a_change_counts_in_a_window_until_that_has_fired() {
    for options in BOTH_WAYS {
        let sandbox = Sandbox::new();
        sandbox.csv(&format!(
            "CREATE TABLE sales (id INT PRIMARY KEY NOT ENFORCED, s INT, amount INT,
               ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts) WITH ({options});
             INSERT INTO sales VALUES (1, 10, 1), (2, 20, 2), (3, 30, 4);
             INSERT INTO sales VALUES (1, 10, 8), (3, 70, 4);
             INSERT INTO sales VALUES (2, 20, 16), (4, 130, 0)"
        ));
        let sql = "CREATE TABLE sums (first_s INT, amount INT);
            INSERT INTO sums SELECT MIN(s), SUM(amount) FROM TUMBLE(
              (SELECT * FROM sales /*+ OPTIONS('scan.mode' = 'from-snapshot', 'scan.snapshot-id' = '1') */),
              DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY window_start, window_end";
        let job = follow(&sandbox, sql)
            .until(|_| sandbox.path("warehouse/default_database.db/sums/snapshot").exists());
        let job = job.until(|_| sandbox.rows("SELECT * FROM sums ORDER BY 1") == "10,10 70,4");
        let log = job.stop("TERM").err;
        assert!(log.contains(" late"), "{log}");
    }
}

#[test]
fn the_audit_log_shows_each_change() {
    let sandbox = with_sales(BOTH_WAYS[1]);
    sandbox.csv(
        "CREATE TABLE log (kind STRING, status STRING); INSERT INTO sales VALUES (1, 'new', 0)",
    );
    let logged = || sandbox.rows("SELECT * FROM log");
    let job = follow(&sandbox, "INSERT INTO log SELECT rowkind, status FROM `sales$audit_log`");
    let job = job.until(|_| logged() == "+I,new");
    sandbox.csv("INSERT INTO sales VALUES (1, 'paid', 0)");
    job.until(|_| logged() == "+I,new -U,new +U,paid").stop("TERM");
}

#[test]
fn a_plain_join_sees_updates_if_its_job_can_take_them() {
    let sandbox = with_sales(BOTH_WAYS[0]);
    sandbox.csv(
        "CREATE TABLE joined (id INT PRIMARY KEY NOT ENFORCED, status STRING);
         CREATE TABLE appended (id INT, status STRING); INSERT INTO sales VALUES (1, 'new', 0)",
    );
    sandbox.deliver("1.csv", "1\n");
    let into = |table: &str| {
        let sql = format!(
            "{OFTEN} CREATE TABLE visits (id INT) WITH ('connector' = 'filesystem', 'path' = 'in',
               'format' = 'csv', 'source.monitor-interval' = '20 ms');
             INSERT INTO {table} SELECT v.id, status FROM visits v JOIN sales o ON v.id = o.id"
        );
        sandbox
            .start(&sql, &[])
            .until(|_| sandbox.rows(&format!("SELECT * FROM {table}")) == "1,new")
    };
    let (updated, appended) = (into("joined"), into("appended"));
    appended.until_it_says("`default_database.sales` is read once").stop("TERM");
    sandbox.csv("INSERT INTO sales VALUES (1, 'paid', 0)");
    updated.until(|_| sandbox.rows("SELECT * FROM joined") == "1,paid").stop("TERM");

    let union = "CREATE TABLE g (id INT) WITH ('connector' = 'datagen'); CREATE VIEW j AS
        SELECT g.id FROM g JOIN sales ON g.id = sales.id; EXPLAIN SELECT id FROM g UNION ALL SELECT id FROM";
    let is_followed =
        |table: &str| sandbox.csv(&format!("{union} {table}")).contains("NormalizeExec");
    assert!(is_followed("j") && !is_followed("sales"));

    let ends = "SELECT a.status FROM sales a JOIN sales b ON a.id = b.id";
    assert_eq!(sandbox.rows(ends), "paid");
}

#[test]
fn a_writer_stores_its_watermark_although_the_table_has_another_key_than_its_query() {
    let insert = "INSERT INTO minutes
        SELECT MIN(s), COUNT(*), FLOOR(ts TO MINUTE) FROM visits GROUP BY FLOOR(ts TO MINUTE);";
    let both = format!("{insert} {}", insert.replace("MIN(s)", "-MAX(s)"));
    for inserts in [insert, &both] {
        let sandbox = Sandbox::new();
        sandbox
            .csv("CREATE TABLE minutes (k INT PRIMARY KEY NOT ENFORCED, n BIGINT, t TIMESTAMP(3))");
        sandbox.deliver("1.csv", "10\n130\n");
        let sql = format!(
            "{OFTEN} CREATE TABLE visits (s INT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts)
             WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '20 ms');
             EXECUTE STATEMENT SET BEGIN {inserts} END"
        );
        let folder = sandbox.path("warehouse/default_database.db/minutes/.windrow/watermarks");
        let stored = || {
            let file = std::fs::read_dir(&folder).ok()?.next()?.ok()?;
            let json: Value = serde_json::from_slice(&std::fs::read(file.path()).ok()?).ok()?;
            json["watermarks"]["columns"]["t"].as_i64()
        };
        let job = sandbox.start(&sql, &[]);
        job.until(|_| stored().is_some_and(|ms| (60_000..=120_000).contains(&ms)));
    }
}

#[test]
fn old_rows_are_found_by_keys_of_every_type() {
    let time = "TO_TIMESTAMP_LTZ(n * 100000000007 - 999999999999, 3)";
    let keys = [
        ("TINYINT", "n * 6 - 127"),
        ("DECIMAL(9, 2)", "n * 1.25 - 9"),
        ("DECIMAL(30, 2)", "n * 1.25 - 9"),
        ("DOUBLE", "n * 1.25 - 9"),
        ("STRING", "CONCAT(IF(MOD(n, 2) = 0, '北', 'z'), REPEAT('a', 70), CAST(n AS STRING))"),
        ("BYTES", "CONCAT(IF(MOD(n, 2) = 0, '北', 'z'), CAST(n AS STRING))"),
        ("DATE", time),
        ("TIME(0)", time),
        ("TIMESTAMP(0)", time),
        ("TIMESTAMP(9)", time),
        ("TIMESTAMP_LTZ(6)", time),
    ];
    for (of, key) in keys {
        let sandbox = Sandbox::new();
        let write = |v: i32, filter: &str| {
            format!(
                "INSERT INTO t SELECT CAST({key} AS {of}), n > 20, {v} FROM numbers WHERE {filter};"
            )
        };
        sandbox.csv(&format!(
            "CREATE TABLE t (k {of}, b BOOLEAN, v INT, PRIMARY KEY (k, b) NOT ENFORCED)
             WITH ('bucket' = '1', 'scan.remove-normalize' = 'true'); CREATE TABLE log (kind STRING, v INT);
             CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'fields.n.kind' = 'sequence',
               'fields.n.start' = '1', 'fields.n.end' = '40'); {}",
            [write(1, "TRUE"), write(2, "n > 10"), write(3, "n IN (1, 12, 39)")].concat()
        ));
        let sql = "INSERT INTO log SELECT rowkind, v FROM `t$audit_log`
            /*+ OPTIONS('scan.mode' = 'from-snapshot', 'scan.snapshot-id' = '2') */";
        let logged = "SELECT kind, v, COUNT(*) FROM log GROUP BY kind, v ORDER BY kind, v";
        let job = follow(&sandbox, sql).until(|_| sandbox.rows(logged).contains(",3,"));
        job.stop("TERM");
        assert_eq!(sandbox.rows(logged), "+U,2,30 +U,3,3 -U,1,31 -U,2,2", "{of}");
    }
}

#[test]
fn a_job_that_read_its_table_once_goes_on_with_the_hint() {
    const HINT: &str = "/*+ OPTIONS('scan.bounded' = 'true') */";
    let sandbox = with_sales(BOTH_WAYS[0]);
    sandbox.csv(
        "CREATE TABLE joined (id INT PRIMARY KEY NOT ENFORCED, status STRING);
         INSERT INTO sales VALUES (1, 'new', 0), (2, 'paid', 0)",
    );
    let sql = format!(
        "{OFTEN} CREATE TABLE visits (id INT) WITH ('connector' = 'filesystem', 'path' = 'in',
           'format' = 'csv', 'source.monitor-interval' = '20 ms');
         INSERT INTO joined SELECT v.id, status FROM visits v JOIN sales {HINT} o ON v.id = o.id"
    );
    for (id, rows) in [(1, "1,new"), (2, "1,new 2,paid")] {
        sandbox.deliver(&format!("{id}.csv"), &format!("{id}\n"));
        let job = sandbox.start(&sql, &[]);
        job.until(|_| sandbox.rows("SELECT * FROM joined ORDER BY id") == rows).stop("TERM");
        let refused = sandbox.run(&sql.replace(HINT, ""), &[]).err;
        assert!(refused.contains("no longer fits") && refused.contains(HINT), "{refused}");
    }
}
