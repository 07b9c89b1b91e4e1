//! Jobs that write a detail table, and one that follows it: which writers it waits for, and when a
//! query follows a table at all.

use std::fs;

use serde_json::{Value, json};

use crate::running::Running;
use crate::sandbox::Sandbox;

const TABLE: &str = "warehouse/default_database.db/detail";
const OFTEN: &str = "SET 'execution.checkpointing.interval' = '30 ms';";

/// Counts the rows of each minute. Times are in seconds.
const FOLLOWER: &str = "INSERT INTO counts SELECT MIN(s), COUNT(*)
    FROM TABLE(TUMBLE(TABLE detail, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end";

struct Chain(Sandbox);

impl Chain {
    fn new(watermark: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.csv(&format!(
            "CREATE TABLE detail (s INT, ts TIMESTAMP_LTZ(3), WATERMARK FOR ts AS {watermark})
             WITH ('continuous.discovery-interval' = '20 ms', 'write-only' = 'true');
             CREATE TABLE counts (first_s INT, n BIGINT)"
        ));
        Self(sandbox)
    }

    /// Declares a table of the files in the folder `name`. Rows that are multiples of 7 only move
    /// its watermark.
    fn source(&self, name: &str, watermark: &str) -> String {
        fs::create_dir_all(self.0.path(name)).unwrap();
        format!(
            "CREATE TABLE {name}_files (s INT, ts AS TO_TIMESTAMP_LTZ(s, 0) {watermark})
             WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = 'csv', 'source.monitor-interval' = '20 ms');
             CREATE VIEW {name} AS SELECT * FROM {name}_files WHERE MOD(s, 7) > 0;"
        )
    }

    fn timed(&self, name: &str) -> String {
        self.source(name, ", WATERMARK FOR ts AS ts")
    }

    /// Starts the job `name`, and waits until the table knows of it.
    fn write(&self, name: &str, statements: &str, args: &[&str]) -> Running {
        let before = self.writer_files();
        let job =
            self.0.start(&format!("{OFTEN} SET 'pipeline.name' = '{name}'; {statements}"), args);
        job.until(|job| self.writer_files() != before || job.log().contains("going on from"))
    }

    fn copy(&self, name: &str, args: &[&str]) -> Running {
        self.write(
            name,
            &format!("{} INSERT INTO detail SELECT * FROM {name}", self.timed(name)),
            args,
        )
    }

    fn writer_files(&self) -> Vec<String> {
        let files =
            fs::read_dir(self.0.path(TABLE).join(".windrow/watermarks")).into_iter().flatten();
        let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
        names.sort();
        names
    }

    fn deliver(&self, folder: &str, seconds: &[i32]) {
        let name = format!("{}.csv", seconds[0]);
        self.0.deliver(&name, &seconds.iter().map(|s| format!("{s}\n")).collect::<String>());
        fs::rename(self.0.path("in").join(&name), self.0.path(folder).join(name)).unwrap();
    }

    fn insert(&self, second: i32) {
        self.0.csv(&format!("INSERT INTO detail VALUES ({second}, TO_TIMESTAMP_LTZ({second}, 0))"));
    }

    /// Adds a snapshot as a streaming job of another engine would, a second after the last.
    fn insert_as(&self, user: &str, second: i32, watermark_ms: i64) {
        self.insert(second);
        let id = self.0.rows("SELECT MAX(snapshot_id) FROM `detail$snapshots`");
        let path = self.0.path(TABLE).join(format!("snapshot/snapshot-{id}"));
        let mut snapshot: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        snapshot.as_object_mut().unwrap().remove("properties");
        snapshot["commitUser"] = json!(user);
        snapshot["commitIdentifier"] = json!(second);
        snapshot["timeMillis"] = json!(id.parse::<i64>().unwrap() * 1000);
        snapshot["watermark"] = json!(watermark_ms);
        fs::write(path, snapshot.to_string()).unwrap();
    }

    fn follow(&self, settings: &str) -> Running {
        self.0.start(&format!("{OFTEN} {settings} {FOLLOWER}"), &[])
    }

    /// Waits until the table has so many rows, and the follower has a checkpoint after them.
    fn until_read(&self, enumerator: Running, rows: usize) -> Running {
        let count = "SELECT COUNT(*) FROM detail /*+ OPTIONS('scan.bounded' = 'true') */";
        let enumerator = enumerator.until(|_| self.0.rows(count) == rows.to_string());
        let next = self.0.rows("SELECT MAX(snapshot_id) + 1 FROM `detail$snapshots`");
        let read =
            format!("SELECT COUNT(*) FROM `detail$consumers` WHERE next_snapshot_id = {next}");
        enumerator.until(|_| self.0.rows(&read) != "0")
    }

    fn counts(&self) -> String {
        self.0.rows("SELECT * FROM counts ORDER BY first_s")
    }

    #[track_caller]
    fn until_counted(&self, enumerator: Running, expected: &str) -> Running {
        let minutes = expected.split(' ').count();
        let enumerator = enumerator.until(|_| self.counts().split_whitespace().count() >= minutes);
        assert_eq!(self.counts(), expected, "{}", enumerator.log());
        enumerator
    }

    fn watermarks(&self) -> String {
        self.0.rows("SELECT COALESCE(watermark, -1) FROM `detail$snapshots` WHERE commit_kind = 'APPEND' ORDER BY snapshot_id")
    }
}

#[test]
fn the_slowest_writer_holds_the_follower_from_its_start_until_it_is_drained() {
    let chain = Chain::new("ts");
    let (fast, slow) = (chain.copy("fast", &[]), chain.copy("slow", &["--drain"]));
    chain.deliver("fast", &[10, 200]);
    let enumerator = chain.until_read(chain.follow(""), 2);
    // Neither a job that ends nor a compaction moves the watermark.
    chain.0.csv(
        "CREATE TABLE old (s INT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'datagen', 'fields.s.kind' = 'sequence', 'fields.s.start' = '400', 'fields.s.end' = '400');
         INSERT INTO detail SELECT * FROM old; CALL sys.compact('detail')",
    );
    let enumerator = chain.until_read(enumerator, 3);
    chain.deliver("slow", &[20, 65]);
    drop(chain.until_counted(enumerator, "10,2"));
    assert_eq!(chain.watermarks(), "-1 -1 65000");

    chain.deliver("slow", &[66]);
    let enumerator = chain.until_read(chain.follow(""), 6);
    slow.stop("TERM");
    chain.until_counted(enumerator, "10,2 65,2").stop("TERM");
    fast.stop("TERM");
}

#[test]
fn a_watermark_moves_with_no_rows_and_makes_no_snapshot() {
    for (watermark, last_s) in [("SOURCE_WATERMARK()", 63), ("ts - INTERVAL '5' SECOND", 70)] {
        let chain = Chain::new(watermark);
        let _writer = chain.copy("clicks", &[]);
        chain.deliver("clicks", &[10, 20]);
        let enumerator = chain.until_read(chain.follow(""), 2);
        chain.deliver("clicks", &[last_s]);
        chain.until_counted(enumerator, "10,2");
        assert_eq!(chain.watermarks(), "20000");
    }
}

#[test]
fn the_unpaid_orders_of_a_left_join_reach_the_next_layer() {
    let chain = Chain::new("ts");
    let join = format!(
        "{} {} INSERT INTO detail SELECT o.s, o.ts FROM orders o LEFT JOIN payments p
         ON o.s + 1 = p.s AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '15' MINUTE",
        chain.timed("orders"),
        chain.timed("payments")
    );
    let _writer = chain.write("join", &join, &[]);
    chain.deliver("orders", &[10, 30, 130, 700]);
    chain.deliver("payments", &[11, 131, 700]);
    let enumerator = chain.until_read(chain.follow(""), 2);
    chain.deliver("orders", &[1400]);
    chain.deliver("payments", &[1400]);
    chain.until_counted(enumerator, "10,2 130,1");
}

#[test]
fn a_fresh_job_takes_the_place_of_the_old_one() {
    let chain = Chain::new("ts");
    let old = chain.copy("clicks", &[]);
    chain.deliver("clicks", &[10]);
    let enumerator = chain.until_read(chain.follow(""), 1);
    drop(old);
    fs::remove_file(chain.0.path("clicks/10.csv")).unwrap();
    let _new = chain.copy("clicks", &["--fresh"]);
    chain.deliver("clicks", &[20, 65]);
    chain.until_counted(enumerator, "10,2");
    assert_eq!(chain.writer_files().len(), 1);
}

#[test]
fn a_writer_with_no_watermark_has_come_as_far_as_its_own_rows() {
    let chain = Chain::new("ts");
    let plain = format!("{} INSERT INTO detail SELECT * FROM plain", chain.source("plain", ""));
    let _writers = (chain.copy("fast", &[]), chain.write("plain", &plain, &[]));
    chain.deliver("fast", &[10, 200]);
    let enumerator = chain.until_read(chain.follow(""), 2);
    chain.deliver("plain", &[20, 65]);
    chain.until_counted(enumerator, "10,2");
}

#[test]
fn an_idle_timeout_lets_go_of_a_silent_writer_and_a_silent_table() {
    let chain = Chain::new("ts");
    let _silent = chain.copy("silent", &[]);
    let union = format!(
        "SET 'table.exec.source.idle-timeout' = '200 ms'; {} {}
         INSERT INTO detail SELECT * FROM busy UNION ALL SELECT * FROM empty",
        chain.timed("busy"),
        chain.timed("empty")
    );
    let _writer = chain.write("union", &union, &[]);
    chain.deliver("busy", &[10, 20, 65]);
    chain.until_counted(chain.follow("SET 'table.exec.source.idle-timeout' = '200 ms';"), "10,2");
}

#[test]
fn the_log_names_the_writer_that_a_window_waits_for() {
    let chain = Chain::new("ts");
    chain.copy("gone", &[]).stop("TERM");
    [10, 65].into_iter().for_each(|second| chain.insert(second));
    let enumerator = chain.follow("").until_it_says("the job `gone`");
    let file = format!(".windrow/watermarks/{}", chain.writer_files()[0]);
    assert!(enumerator.log().contains(&file) && chain.counts().is_empty(), "{}", enumerator.log());
    fs::remove_file(chain.0.path(TABLE).join(file)).unwrap();
    chain.until_counted(enumerator, "10,1");
}

#[test]
fn the_jobs_of_another_engine_hold_the_follower_too() {
    let chain = Chain::new("ts");
    let follow = || {
        let from_first = "(SELECT * FROM detail /*+ OPTIONS('scan.mode' = 'from-snapshot', 'scan.snapshot-id' = '1') */)";
        chain.0.start(&format!("{OFTEN} {}", FOLLOWER.replace("TABLE detail", from_first)), &[])
    };
    // The job `a` has rows far ahead of its watermark, and then hides that of the slower job `b`.
    for (user, second, watermark_s) in
        [("a", 200, 5), ("a", 10, 5), ("b", 11, 5), ("b", 13, 5), ("a", 300, 190)]
    {
        chain.insert_as(user, second, watermark_s * 1000);
    }
    chain.until_read(follow(), 5).stop("TERM");
    assert_eq!(chain.counts(), "");
    chain.insert_as("b", 12, 190_000);
    chain.insert_as("b", 500, 190_000);
    let enumerator = chain.until_counted(follow(), "10,4");
    // The job `c` goes on alone, for more than three of the longest pauses of the others.
    enumerator.stop("TERM");
    (600..610).for_each(|second| chain.insert_as("c", second, 550_000));
    chain.until_counted(follow(), "10,4 200,1 300,1 500,1");
}

#[test]
fn source_watermark_is_for_the_watermark_of_a_paimon_table() {
    let sandbox = Sandbox::new();
    let table = |more: &str| format!("CREATE TABLE t (ts TIMESTAMP(3), {more})");
    let declared = table("WATERMARK FOR ts AS SOURCE_WATERMARK()");
    let generated = format!("{declared} WITH ('connector' = 'datagen', 'number-of-rows' = '2');");
    sandbox.refuses(
        &format!("{generated} SELECT * FROM t"),
        "SOURCE_WATERMARK() needs a Paimon table",
    );
    let batch =
        format!("SET 'execution.runtime-mode' = 'batch'; {generated} SELECT COUNT(*) FROM t");
    assert_eq!(sandbox.rows(&batch), "2");
    for misplaced in [
        table("other AS SOURCE_WATERMARK()"),
        table("WATERMARK FOR ts AS SOURCE_WATERMARK() - INTERVAL '1' SECOND"),
        "SELECT SOURCE_WATERMARK()".to_owned(),
    ] {
        sandbox.refuses(&misplaced, "can only be the whole expression of a WATERMARK");
    }
    sandbox.csv(&declared);
    assert!(sandbox.csv("SHOW CREATE TABLE t").contains("AS SOURCE_WATERMARK()"));
}

const LAKE: &str = "CREATE CATALOG lake WITH ('type' = 'paimon', 'warehouse' = 'lake');";
const STREAMING: &str = "SET 'execution.runtime-mode' = 'streaming';";

#[test]
fn an_insert_follows_the_tables_that_flink_would() {
    let sandbox = Sandbox::new();
    let at_path = "CREATE TABLE at_path (n INT) WITH ('connector' = 'paimon', 'path' = 'table');";
    let tables = format!(
        "{LAKE} {at_path} CREATE TABLE own (n INT); CREATE TABLE lake.`default`.t (n INT);
         CREATE VIEW shown AS SELECT * FROM lake.`default`.t;"
    );
    let add = |n: i32| {
        let insert = |table| format!("INSERT INTO {table} VALUES ({n});");
        sandbox.csv(&format!(
            "{tables} {}",
            ["own", "at_path", "lake.`default`.t"].map(insert).concat()
        ));
    };
    add(1);
    let followed = [("", "shown"), ("", "at_path"), (STREAMING, "own")].into_iter().zip(0..);
    let jobs = Vec::from_iter(followed.map(|((mode, table), at)| {
        let copy = format!("CREATE TABLE copy{at} (n INT);");
        sandbox.csv(&copy);
        let job = sandbox.start(
            &format!("{OFTEN} {mode} {tables} INSERT INTO copy{at} SELECT * FROM {table}"),
            &[],
        );
        job.until(|_| sandbox.rows(&format!("SELECT * FROM copy{at}")) == "1")
    }));
    add(2);
    for (job, at) in jobs.into_iter().zip(0..) {
        job.until(|_| sandbox.rows(&format!("SELECT SUM(n) FROM copy{at}")) == "3").stop("TERM");
    }

    for (once, at) in [
        "INSERT INTO once SELECT * FROM own".to_owned(),
        "INSERT OVERWRITE once SELECT * FROM at_path".to_owned(),
        "SET 'execution.runtime-mode' = 'batch'; INSERT INTO once SELECT * FROM shown".to_owned(),
        format!("{STREAMING} INSERT INTO once SELECT * FROM own /*+ OPTIONS('scan.bounded' = 'true') */; RESET"),
        format!("{STREAMING} INSERT INTO once SELECT * FROM own VERSION AS OF 2; RESET"),
    ].into_iter().zip(0..) {
        let sql = format!("{tables} CREATE TABLE once (n INT); {once}; SELECT SUM(n) FROM once");
        assert_eq!(sandbox.rows(&sql.replace("once", &format!("once{at}"))), "3", "{once}");
    }
    assert_eq!(sandbox.rows(&format!("{tables} SELECT SUM(n) FROM shown")), "3");
    let created = "CREATE TABLE created AS SELECT * FROM shown; SELECT SUM(n) FROM created";
    assert_eq!(sandbox.rows(&format!("{tables} {created}")), "3");
}

#[test]
fn what_cannot_be_followed_is_refused() {
    let sandbox = Sandbox::new();
    let tables =
        format!("{LAKE} USE CATALOG lake; CREATE TABLE a (n INT); CREATE TABLE b (n INT);");
    for (statement, reason) in [
        ("INSERT INTO a SELECT n FROM `b$ro`", "it is a system table"),
        ("INSERT INTO a SELECT n FROM `a$audit_log`", "would read its own rows for ever"),
        ("INSERT INTO a SELECT n + 1 FROM a", "would read its own rows for ever"),
        (
            "EXECUTE STATEMENT SET BEGIN INSERT INTO b SELECT * FROM a; INSERT INTO a SELECT * FROM a; END",
            "would read its own rows for ever",
        ),
    ] {
        sandbox.refuses(&format!("{tables} {statement}"), reason);
    }
    let snapshots = format!("{tables} {STREAMING} SELECT COUNT(*) FROM `a$snapshots`; RESET");
    assert_eq!(sandbox.run(&snapshots, &[]).status, Some(0));
}

#[test]
fn a_folder_that_waits_for_a_writer_is_not_idle() {
    let sandbox = Sandbox::new();
    sandbox.csv(
        "CREATE TABLE m (s INT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts)
        WITH ('continuous.discovery-interval' = '20 ms'); INSERT INTO m VALUES (0)",
    );
    sandbox.deliver("1.csv", "100\n");
    let sql = "SET 'execution.checkpointing.interval' = '50 ms';
        CREATE TABLE files (s INT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts) WITH (
          'connector' = 'filesystem', 'path' = 'in', 'format' = 'csv',
          'source.monitor-interval' = '20 ms', 'scan.watermark.idle-timeout' = '1 s');
        CREATE VIEW both_tables AS SELECT * FROM m UNION ALL SELECT * FROM files;
        CREATE TABLE firsts (s INT);
        INSERT INTO firsts SELECT MIN(s) FROM TUMBLE(TABLE both_tables, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
        GROUP BY window_start, window_end";
    let firsts =
        || sandbox.call(&["run", "--format", "csv", "-e", "SELECT s FROM firsts ORDER BY s"]).out;
    sandbox.csv("INSERT INTO m VALUES (70)");
    let job = sandbox.start(sql, &["--drain"]).until(|_| firsts() == "s\n0\n");

    // The folder is ahead of the table, and so is not read while its timeout passes.
    sandbox.deliver("2.csv", "130\n200\n");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    sandbox.csv("INSERT INTO m VALUES (600)");
    let log = job.until(|_| firsts().lines().count() > 2).stop("TERM").err;
    assert_eq!(firsts(), "s\n0\n70\n130\n200\n600\n", "{log}");
}

#[test]
fn the_time_of_either_side_of_a_full_join_has_a_watermark() {
    let sandbox = Sandbox::new();
    sandbox.csv(
        "CREATE TABLE pairs (t TIMESTAMP_LTZ(3), WATERMARK FOR t AS t - INTERVAL '2' SECOND)
         WITH ('continuous.discovery-interval' = '20 ms'); CREATE TABLE counts (n BIGINT)",
    );
    sandbox.deliver("1.csv", "a,10\nb,30\nnone,900\n");
    let sql = "SET 'execution.checkpointing.interval' = '50 ms';
        CREATE TABLE src (side STRING, s INT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts) WITH (
          'connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '20 ms');
        INSERT INTO pairs SELECT COALESCE(a.ts, b.ts)
        FROM (SELECT * FROM src WHERE side = 'a') a FULL JOIN (SELECT * FROM src WHERE side = 'b') b
        ON a.s = b.s AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '5' SECOND;
        INSERT INTO counts SELECT COUNT(*) FROM TUMBLE(TABLE pairs, DESCRIPTOR(t), INTERVAL '1' MINUTE)
        GROUP BY window_start, window_end";
    sandbox.start(sql, &[]).until(|_| sandbox.rows("SELECT n FROM counts") == "2").stop("TERM");
}
