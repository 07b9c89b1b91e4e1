//! Paimon tables through the `windrow` binary, a process for each run.

mod catalogs;
#[cfg(unix)]
mod chained;
#[cfg(unix)]
mod following;
#[cfg(unix)]
mod following_keys;
mod merge_engines;
mod procedures;
mod released;
mod statements;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use tempfile::TempDir;

const JOB: &str = "
    CREATE TABLE ads.stats (
      window_start TIMESTAMP(3), city STRING, orders BIGINT, total DECIMAL(5, 2),
      PRIMARY KEY (window_start, city) NOT ENFORCED
    ) USING paimon TBLPROPERTIES ('bucket' = '2', 'write-buffer-size' = '1 kb');
    CREATE TABLE orders (
      city STRING, amount DECIMAL(5, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts
    ) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv');
    SET 'windrow.batch-size' = '1';
    INSERT INTO ads.stats
    SELECT window_start, NULLIF(city, 'nowhere'), COUNT(*), SUM(amount)
    FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
    GROUP BY window_start, window_end, city;";

const ORDERS: &str = "\
    北京,1.50,2026-01-01 00:00:10\n\
    北京,2.00,2026-01-01 00:00:20\n\
    上海,4.00,2026-01-01 00:01:00\n";

const ALL_STATS: &str = "SELECT * FROM ads.stats ORDER BY window_start";

const STATS: [&str; 2] =
    ["2026-01-01 00:00:00.000,北京,2,3.50", "2026-01-01 00:01:00.000,上海,1,4.00"];

/// A working directory, with the default warehouse in it.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn after_the_job() -> Self {
        let folder = Self::new();
        folder.save_orders(ORDERS);
        folder.rows(JOB);
        folder
    }

    fn save_orders(&self, csv: &str) {
        std::fs::write(self.0.path().join("orders.csv"), csv).unwrap();
    }

    fn start(&self, sql: &str) -> Child {
        Command::new(env!("CARGO_BIN_EXE_windrow"))
            .args(["run", "--format", "csv", "-e", sql])
            .current_dir(self.0.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// The lines under the header.
    fn rows(&self, sql: &str) -> Vec<String> {
        let output = finish(self.start(sql), 0);
        String::from_utf8(output.stdout).unwrap().lines().skip(1).map(str::to_owned).collect()
    }

    /// Checks that `sql` fails, says `expected` and leaves the warehouse's files as they were.
    fn assert_fails(&self, sql: &str, expected: &str) {
        let warehouse = self.0.path().join("warehouse");
        let before = files_under(&warehouse);
        let stderr = String::from_utf8(finish(self.start(sql), 1).stderr).unwrap();
        let message = stderr.lines().find(|line| line.starts_with("error")).unwrap_or_default();
        assert!(message.contains(expected), "{stderr}");
        assert_eq!(files_under(&warehouse), before);
    }
}

fn finish(run: Child, status: i32) -> Output {
    let output = run.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{}", String::from_utf8_lossy(&output.stderr));
    output
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] })
        .collect();
    files.sort();
    files
}

#[test]
fn running_again_gives_the_same_rows() {
    let folder = Folder::after_the_job();
    assert_eq!(folder.rows(ALL_STATS), STATS);
    folder.rows(JOB);
    assert_eq!(folder.rows(ALL_STATS), STATS);
}

#[test]
fn another_definition_is_named() {
    let folder = Folder::after_the_job();
    folder.assert_fails(
        &JOB.replace("orders BIGINT", "orders INT"),
        "column `orders` is BIGINT in the table and INT here",
    );
    folder.assert_fails(
        &JOB.replace("'bucket' = '2'", "'bucket' = '4'"),
        "'bucket' is '2' in the table and '4' here",
    );
}

#[test]
fn a_bad_row_leaves_the_table_as_it_was() {
    let folder = Folder::after_the_job();
    // These windows close, and reach files, before the bad one does.
    let good: String =
        (0..9).map(|minute| format!("北京,9.00,2026-01-01 00:0{minute}:00\n")).collect();
    let null_key = "nowhere,1.00,2026-01-01 00:30:00\n";
    let overflow = "北京,999.99,2026-01-01 00:30:00\n北京,0.01,2026-01-01 00:30:01\n";
    for (bad, column) in [(null_key, "`city`"), (overflow, "`total`")] {
        folder.save_orders(&format!("{good}{bad}"));
        folder.assert_fails(JOB, column);
        assert_eq!(folder.rows(ALL_STATS), STATS);
    }
}

#[test]
fn earlier_snapshots_and_system_tables_can_be_queried() {
    let folder = Folder::after_the_job();
    folder.save_orders("上海,7.00,2026-01-01 00:01:30\n");
    folder.rows(JOB);
    let total = |at: &str| format!("SELECT total FROM ads.stats {at} WHERE city = '上海'");
    assert_eq!(folder.rows(&total("")), ["7.00"]);
    assert_eq!(folder.rows(&total("/*+ OPTIONS('scan.snapshot-id' = '1') */")), ["4.00"]);
    let first = folder.rows("SELECT commit_time FROM ads.`stats$snapshots` WHERE snapshot_id = 1");
    let as_of = format!("FOR SYSTEM_TIME AS OF TIMESTAMP '{}'", first[0]);
    assert_eq!(folder.rows(&total(&as_of)), ["4.00"]);
    let unknown = total("/*+ OPTIONS('scan.snapshot-id' = '3') */");
    folder.assert_fails(&unknown, "Snapshot 3 does not exist");

    let snapshots = "SELECT snapshot_id, delta_record_count FROM ads.`stats$snapshots`";
    assert_eq!(folder.rows(snapshots), ["1,2", "2,1"]);
    assert_eq!(folder.rows("SELECT SUM(record_count) FROM ads.`stats$files`"), ["3"]);
}

#[test]
fn processes_that_create_and_write_at_once_lose_nothing() {
    for key in ["", ", PRIMARY KEY (k) NOT ENFORCED"] {
        let folder = Folder::new();
        let script = |process: i32| {
            let inserts = (0..5).map(|n| format!("INSERT INTO db.t VALUES ({});", process * 5 + n));
            format!("CREATE TABLE db.t (k INT{key}) USING paimon; {}", inserts.collect::<String>())
        };
        let runs: Vec<_> = (0..3).map(|process| folder.start(&script(process))).collect();
        for run in runs {
            finish(run, 0);
        }
        let expected: Vec<_> = (0..15).map(|k| k.to_string()).collect();
        assert_eq!(folder.rows("SELECT k FROM db.t ORDER BY k"), expected);
    }
}
