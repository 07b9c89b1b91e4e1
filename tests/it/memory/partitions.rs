//! A sink with more partitions than it can have open files writes each of them once, in order.

use std::fs;
use std::path::Path;

use crate::sandbox::Sandbox;

const ROWS: usize = 12_000;
const PARTITIONS: usize = 150;

/// The rows are wide, so that they outgrow the least that a sink buffers.
const SETTINGS: &str = "SET 'windrow.memory-limit' = '1 mb'; SET 'io.tmp.dirs' = 'tmp';
    CREATE TEMPORARY TABLE numbers (n INT)
    WITH ('connector' = 'filesystem', 'path' = 'numbers.csv', 'format' = 'csv');
    CREATE TEMPORARY VIEW src AS
    SELECT n, MOD(n * 7, 150) AS p, MOD(n, 900) AS k, REPEAT('x', 3000) AS pad FROM numbers;";

/// Fills the table `t`, and gives the number of files whose names end in `extension`.
fn fill(ddl: &str, select: &str, extension: &str) -> (Sandbox, usize) {
    let sandbox = Sandbox::new();
    sandbox.write("numbers.csv", String::from_iter((0..ROWS).map(|n| format!("{n}\n"))));
    sandbox.csv(&format!("{SETTINGS} {ddl}; INSERT INTO t {select}"));
    assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
    let files = count_files(&sandbox.path(""), extension);
    (sandbox, files)
}

fn count_files(folder: &Path, extension: &str) -> usize {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let count = |path: std::path::PathBuf| match path.is_dir() {
        true => count_files(&path, extension),
        false => usize::from(
            path.extension().is_some_and(|it| it == extension)
                && path.to_string_lossy().contains("/p="),
        ),
    };
    paths.map(count).sum()
}

/// The rows of a partition whose folder sorts last, and which therefore gets no file at first.
const LAST_PARTITION: &str = "SELECT n FROM t WHERE p = 99";

fn last_partition() -> String {
    Vec::from_iter((57..ROWS).step_by(PARTITIONS).map(|n| n.to_string())).join(" ")
}

fn totals() -> String {
    format!("{ROWS},{}", ROWS * (ROWS - 1) / 2)
}

const TOTALS: &str = "SELECT COUNT(*), SUM(n) FROM t WHERE p = MOD(n * 7, 150)";

#[test]
fn files() {
    for format in ["parquet", "arrow", "json", "csv"] {
        let ddl = format!(
            "CREATE TABLE t (n INT, p INT, k INT, pad STRING) PARTITIONED BY (p)
             WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = '{format}')"
        );
        let (sandbox, files) = fill(&ddl, "SELECT * FROM src", format);
        assert_eq!(files, PARTITIONS, "{format}");
        assert_eq!(sandbox.rows(&format!("{ddl}; {TOTALS}")), totals(), "{format}");
        assert_eq!(sandbox.rows(&format!("{ddl}; {LAST_PARTITION}")), last_partition(), "{format}");
    }
}

fn paimon(key: &str, options: &str) -> String {
    format!(
        "CREATE TABLE t (n INT, p INT, k INT, pad STRING {key}) PARTITIONED BY (p)
         WITH ('write-buffer-size' = '4 mb', 'write-only' = 'true' {options})"
    )
}

#[test]
fn a_paimon_table_that_appends() {
    let (sandbox, files) = fill(&paimon("", ""), "SELECT * FROM src", "parquet");
    assert_eq!(files, PARTITIONS);
    assert_eq!(sandbox.rows(TOTALS), totals());
    assert_eq!(sandbox.rows(LAST_PARTITION), last_partition());
}

/// The last row of each key is among the last 900.
const LAST_ROWS: &str = "SELECT COUNT(*), MIN(n) FROM t";

#[test]
fn a_paimon_table_with_a_primary_key() {
    // A partition has six keys. Eight buckets are more than can be open at once.
    for (buckets, most_files) in [(-1, PARTITIONS), (2, 2 * PARTITIONS), (8, 6 * PARTITIONS)] {
        let ddl = paimon(", PRIMARY KEY (p, k) NOT ENFORCED", &format!(", 'bucket' = '{buckets}'"));
        let (sandbox, files) = fill(&ddl, "SELECT * FROM src", "parquet");
        assert!((PARTITIONS..=most_files).contains(&files), "{files} files in {buckets} buckets");
        assert_eq!(sandbox.rows(LAST_ROWS), format!("900,{}", ROWS - 900));
    }
}

#[test]
fn a_paimon_table_whose_keys_move_between_partitions() {
    // One key in a hundred goes to another partition and back again.
    let moving = "SELECT n, IF(MOD(k, 100) = 0, MOD(p + MOD(n / 900, 2), 150), p), k, pad FROM src";
    let (sandbox, files) = fill(&paimon(", PRIMARY KEY (k) NOT ENFORCED", ""), moving, "parquet");
    assert!((PARTITIONS..PARTITIONS + 20).contains(&files), "{files} files");
    assert_eq!(sandbox.rows(LAST_ROWS), format!("900,{}", ROWS - 900));
}
