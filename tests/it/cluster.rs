//! Jobs on a scheduler and two executors give what they give in one process.

mod processes;

use std::fmt::Write;
use std::process::Stdio;

pub use self::processes::Cluster;
use self::processes::until;
use crate::conformance;
use crate::sandbox::{Run, Sandbox};

/// Seven files of visits that overlap in time. Times repeat, and some rows are late.
fn visits(rows_per_file: u64) -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("visits")).unwrap();
    for file in 0..7_u64 {
        let mut csv = String::new();
        for n in 0..rows_per_file {
            let (id, lag) = (file * rows_per_file + n, if n % 41 == 40 { 200 } else { n * 7 % 4 });
            let second = 1_700_000_000 + file * 300 + n * 1200 / rows_per_file - lag;
            writeln!(csv, "{id},{second},user {},{}", id * id % 89, id % 13).unwrap();
        }
        sandbox.write(&format!("visits/{file}.csv"), csv);
    }
    sandbox
}

const VISITS: &str = "SET 'parallelism.default' = '4';
    CREATE TABLE v (
      id INT, s BIGINT, who STRING, n INT, ts AS TO_TIMESTAMP_LTZ(s, 0),
      WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
    ) WITH ('connector' = 'filesystem', 'path' = 'visits', 'format' = 'csv');
    CREATE VIEW minutes AS SELECT * FROM TABLE(TUMBLE(TABLE v, DESCRIPTOR(ts), INTERVAL '1' MINUTE));
    CREATE VIEW counts AS SELECT window_start, window_end, window_time, who, COUNT(*) AS c
      FROM minutes GROUP BY window_start, window_end, window_time, who;";

/// Each with whether it names `v` once, and so reads and drops as many rows as in one process.
const QUERIES: [(&str, bool); 15] = [
    ("SELECT id, who FROM v WHERE n = 3", true),
    ("SELECT window_end, who, c FROM counts", true),
    ("SELECT who, COUNT(*) AS c, LAST_VALUE(id) AS newest FROM v GROUP BY who", true),
    (
        "SELECT window_end, n, COUNT(DISTINCT who) AS people, AVG(id) AS mean
         FROM TABLE(HOP(TABLE v, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '3' MINUTE))
         GROUP BY window_start, window_end, ROLLUP(n)",
        true,
    ),
    (
        "SELECT window_end, n, FIRST_VALUE(id) AS earliest, MAX(who) AS latest
         FROM TABLE(CUMULATE(TABLE v, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '5' MINUTE))
         GROUP BY window_start, window_end, n",
        true,
    ),
    (
        "SELECT window_start, window_end, who, COUNT(*) AS c, LAST_VALUE(id) AS newest
         FROM TABLE(SESSION(TABLE v PARTITION BY who, DESCRIPTOR(ts), INTERVAL '20' SECOND))
         GROUP BY window_start, window_end, who",
        true,
    ),
    ("SELECT id, SUM(id) OVER (PARTITION BY who ORDER BY ts ROWS 2 PRECEDING) AS total FROM v", true),
    ("SELECT id, SUM(n) OVER (ORDER BY ts RANGE INTERVAL '9' SECOND PRECEDING) AS total FROM v", true),
    (
        "SELECT who, id FROM (
           SELECT *, ROW_NUMBER() OVER (PARTITION BY who ORDER BY n DESC) AS place FROM v
         ) WHERE place <= 2",
        true,
    ),
    (
        "SELECT window_end, who FROM (
           SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY c DESC) AS place
           FROM counts
         ) WHERE place <= 3",
        true,
    ),
    (
        "SELECT window_end, MAX(c) AS most FROM TABLE(TUMBLE(
           (SELECT window_time AS ts, c FROM counts), DESCRIPTOR(ts), INTERVAL '5' MINUTE))
         GROUP BY window_start, window_end",
        true,
    ),
    ("SELECT window_end, who FROM counts ORDER BY c DESC LIMIT 20", true),
    (
        "SELECT a.id, b.c FROM minutes a JOIN counts b
         ON a.who = b.who AND a.window_start = b.window_start AND a.window_end = b.window_end",
        false,
    ),
    (
        "SELECT a.id, b.id AS later FROM v a LEFT JOIN v b ON a.who = b.who AND a.n > b.n
         AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' SECOND",
        false,
    ),
    (
        "WITH ends AS (SELECT * FROM v WHERE n < 3 UNION ALL SELECT * FROM v WHERE n > 9)
         SELECT window_start, who, LAST_VALUE(id) AS newest
         FROM TABLE(SESSION(TABLE ends PARTITION BY who, DESCRIPTOR(ts), INTERVAL '30' SECOND))
         GROUP BY window_start, window_end, who",
        false,
    ),
];

#[track_caller]
fn run(sandbox: &Sandbox, sql: &str, args: &[&str]) -> Run {
    let run = sandbox.run(&format!("{VISITS} {sql}"), &[&["--format=csv"], args].concat());
    assert_eq!(run.status, Some(0), "{sql}\n{}", run.err);
    run
}

/// The rows read, late and rejected by the first job.
fn account(run: &Run) -> &str {
    run.err.lines().find_map(|line| Some(line.split_once(" rejected")?.0)).unwrap()
}

fn sorted(csv: &str) -> Vec<&str> {
    let mut lines: Vec<_> = csv.lines().collect();
    lines.sort_unstable();
    lines
}

#[tokio::test(flavor = "multi_thread")]
async fn the_conformance_cases_that_read_files() {
    let cluster = Cluster::start();
    conformance::check_on_cluster(&cluster.address).await;
}

#[test]
fn queries_over_many_files_give_the_same_rows_in_the_same_order() {
    let (cluster, sandbox) = (Cluster::start(), visits(400));
    for (query, reads_once) in QUERIES {
        let here = run(&sandbox, query, &[]);
        let there =
            run(&sandbox, query, &["--cluster", &cluster.address, "-Dwindrow.batch-size=64"]);
        assert!(here.out.lines().count() > 5, "{query}");
        // A GROUP BY that runs once gives its groups in an order that depends on its batches.
        match query.ends_with("FROM v GROUP BY who") {
            true => assert_eq!(sorted(&there.out), sorted(&here.out), "{query}"),
            false => assert!(there.out == here.out, "{query}"),
        }
        assert!(!reads_once || account(&there) == account(&here), "{query}\n{}", there.err);
    }
}

#[test]
fn executors_write_the_same_rows_to_paimon() {
    let (cluster, sandbox) = (Cluster::start(), visits(400));
    for (number, (query, _)) in QUERIES.into_iter().enumerate() {
        // These update their rows, which a table with no key cannot take.
        if ["FROM v GROUP BY who", "place <= 2", "LIMIT 20"].iter().any(|it| query.ends_with(it)) {
            continue;
        }
        let sql = format!("CREATE TABLE t{number} AS {query}; SELECT * FROM t{number}");
        let (here, there) =
            (run(&sandbox, query, &[]), run(&sandbox, &sql, &["--cluster", &cluster.address]));
        assert_eq!(sorted(&there.out), sorted(&here.out), "{query}");
    }
}

#[test]
fn each_kind_of_table_gets_one_commit_and_one_file_for_each_bucket() {
    let (cluster, sandbox) = (Cluster::start(), visits(400));
    let tables = [
        ", PRIMARY KEY (id) NOT ENFORCED) WITH ('bucket' = '5')",
        ", PRIMARY KEY (who) NOT ENFORCED) WITH ('bucket' = '3')",
        ", PRIMARY KEY (n, who) NOT ENFORCED) PARTITIONED BY (n)",
        ", PRIMARY KEY (who) NOT ENFORCED) PARTITIONED BY (n)",
        ") PARTITIONED BY (n)",
    ];
    for (number, table) in tables.into_iter().enumerate() {
        let write = |name: &str, args: &[&str]| {
            let create =
                format!("CREATE TABLE {name} (id INT, who STRING, n INT, total INT {table};");
            let insert = format!(
                "INSERT INTO {name} SELECT id, who, n,
                   SUM(n) OVER (PARTITION BY who ORDER BY ts ROWS 2 PRECEDING) FROM v"
            );
            run(&sandbox, &(create + &insert), args);
            sandbox.csv(&format!("SELECT * FROM {name} ORDER BY id"))
        };
        let there = write(&format!("there{number}"), &["--cluster", &cluster.address]);
        assert_eq!(there, write(&format!("here{number}"), &[]), "{table}");
        let count = |of: &str| sandbox.rows(&format!("SELECT COUNT(*) FROM {of}"));
        assert_eq!(count(&format!("`there{number}$snapshots`")), "1");
        let files = ["there", "here"].map(|name| count(&format!("`{name}{number}$files`")));
        assert_eq!(files[0], files[1], "{table}");
    }
}

#[test]
fn inserts_share_a_table_that_appends_and_conflicts_are_settled_as_in_one_process() {
    let (cluster, sandbox) = (Cluster::start(), visits(100));
    let there = ["--cluster", &cluster.address];
    let set = |table: &str| {
        let insert = |filter| format!("INSERT INTO {table} SELECT who, id FROM v WHERE {filter};");
        format!("EXECUTE STATEMENT SET BEGIN {} {} END;", insert("id < 300"), insert("id >= 500"))
    };
    run(&sandbox, &format!("CREATE TABLE plain (who STRING, id INT); {}", set("plain")), &there);
    assert_eq!(
        sandbox.rows("SELECT COUNT(*), (SELECT COUNT(*) FROM `plain$snapshots`) FROM plain"),
        "500,1"
    );

    let first = "INSERT OVERWRITE keyed SELECT who, id FROM v ON CONFLICT DO NOTHING";
    sandbox.csv(
        "CREATE TABLE keyed (who STRING PRIMARY KEY NOT ENFORCED, id INT) WITH ('bucket' = '2')",
    );
    let rows = |args: &[&str]| {
        run(&sandbox, first, args);
        sandbox.rows("SELECT * FROM keyed ORDER BY who")
    };
    assert_eq!(rows(&there), rows(&[]));
    for (sql, words) in [
        (first.replace("NOTHING", "ERROR"), "rows for the primary key"),
        (set("keyed"), "a cluster cannot do that"),
    ] {
        let run = sandbox.run(&format!("{VISITS} {sql}"), &there);
        assert!(run.status == Some(1) && run.err.contains(words), "{}", run.err);
    }
}

#[test]
fn only_partial_aggregates_are_shuffled() {
    let (cluster, sandbox) = (Cluster::start(), visits(30_000));
    let sql = "CREATE TABLE t AS SELECT window_end, SUM(n) AS total FROM minutes GROUP BY window_start, window_end";
    let err = run(&sandbox, sql, &["--cluster", &cluster.address]).err;
    let (tasks, bytes) = err.split_once(" tasks, stage by stage, and shuffled ").unwrap();
    assert!(tasks.ends_with("ran 4 + 1 + 4"), "{err}");
    let bytes: u64 = bytes.split_once(' ').unwrap().0.replace(',', "").parse().unwrap();
    assert!(bytes < 7 * 30_000, "{err}");
}

#[test]
fn a_paimon_table_is_read_by_several_tasks_and_dropped_rows_are_kept() {
    let (cluster, sandbox) = (Cluster::start(), visits(400));
    let sql = |name: &str| {
        format!(
            "CREATE TABLE IF NOT EXISTS stored (id INT, ts TIMESTAMP(3), PRIMARY KEY (id) NOT ENFORCED)
               WITH ('bucket' = '6');
             INSERT INTO stored SELECT id, CAST(ts AS TIMESTAMP(3)) FROM v;
             CREATE TABLE {name}_counts AS SELECT window_end, COUNT(*) AS c
               FROM TABLE(TUMBLE(TABLE stored, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
               GROUP BY window_start, window_end;
             CREATE TABLE {name} (kind STRING, source_position BIGINT, record STRING);
             SET 'windrow.dropped-rows.table' = '{name}';
             CREATE TABLE nowhere (c BIGINT) WITH ('connector' = 'blackhole');
             INSERT INTO nowhere SELECT c FROM counts;
             SELECT * FROM {name}; SELECT * FROM {name}_counts"
        )
    };
    let here = run(&sandbox, &sql("here"), &[]);
    let there = run(&sandbox, &sql("there"), &["--cluster", &cluster.address]);
    assert!(here.out.matches("late,").count() > 50 && there.err.contains("ran 4 + 1 + 4 tasks"));
    assert_eq!(sorted(&there.out), sorted(&here.out));
}

const BACKFILL: &str = "SET 'parallelism.default' = '7';
    CREATE TABLE IF NOT EXISTS totals (id INT, total INT) WITH ('bucket' = '7', 'bucket-key' = 'id');
    INSERT INTO totals SELECT id, SUM(n) OVER (PARTITION BY who ORDER BY ts ROWS 2 PRECEDING) FROM v";

/// The table only appends, so a row that was written twice would show.
#[test]
fn an_executor_that_is_killed_changes_nothing() {
    let sandbox = visits(10_000);
    let here = run(&sandbox, BACKFILL, &["--warehouse=here"]);
    let rows =
        |place: &str| run(&sandbox, "SELECT * FROM totals ORDER BY id", &["--warehouse", place]);
    let expected = rows("here").out;
    sandbox.write("backfill.sql", format!("{VISITS} {BACKFILL}"));
    // By the second of its tasks, it holds results that others need.
    for (place, words) in [("reading", "of a stage"), ("writing", "of the last stage")] {
        let mut cluster = Cluster::start();
        let args = ["run", "backfill.sql", "--cluster", &cluster.address, "--warehouse", place];
        let mut job = sandbox.command(&args).stderr(Stdio::piped()).spawn().unwrap();
        cluster.wait_for(1, words, 2);
        cluster.kill(1);
        until(|| job.try_wait().unwrap());
        let there = Run::from(job.wait_with_output().unwrap());
        assert_eq!((there.status, account(&there)), (Some(0), account(&here)), "{}", there.err);
        let tasks = [1, 2].map(|it| cluster.log(it).matches("running task").count());
        assert!(tasks[0] + tasks[1] > 3 * 7, "no task was repeated: {tasks:?}");
        assert!(!there.err.contains("starts over"), "{}", there.err);
        assert!(rows(place).out == expected, "{place}");
    }
}

#[test]
fn a_failed_job_names_its_cause_and_leaves_the_table_as_it_was() {
    let (cluster, sandbox) = (Cluster::start(), visits(400));
    run(&sandbox, BACKFILL, &["--cluster", &cluster.address]);
    let before = sandbox.csv("SELECT * FROM totals ORDER BY id");
    sandbox.write("visits/9.csv", "1,1700000000,a,1\n2,soon,b,2\n");
    let failed = sandbox.run(&format!("{VISITS} {BACKFILL}"), &["--cluster", &cluster.address]);
    assert!(failed.status == Some(1) && failed.err.contains("9.csv, line 2"), "{failed:?}");
    assert_eq!(sandbox.csv("SELECT * FROM totals ORDER BY id"), before);
}

#[test]
fn what_a_cluster_cannot_run_is_refused_with_the_reason() {
    let sandbox = visits(1);
    let closed =
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    for (sql, words) in [
        ("SELECT * FROM v /*+ OPTIONS('source.monitor-interval' = '1 s') */", "never ends"),
        (
            "CREATE TABLE g (n INT) WITH ('connector' = 'datagen'); SELECT * FROM g",
            "only jobs that end",
        ),
        ("SELECT * FROM v /*+ OPTIONS('s3.secret-key' = 'hunter2') */", "a hint with a secret"),
        (
            "CREATE TABLE p (n INT) WITH ('connector' = 'filesystem', 'pin' = 'a'); SELECT * FROM p",
            "'pin' may be a secret",
        ),
        ("SELECT * FROM v", "cannot reach the scheduler at 127.0.0.1:"),
    ] {
        let run = sandbox.run(&format!("{VISITS} {sql}"), &["--cluster", &closed]);
        assert!(run.status == Some(1) && run.err.contains(words), "{run:?}");
    }
    assert_eq!(sandbox.run("SELECT 1", &["--cluster", "nowhere"]).status, Some(2));
}
