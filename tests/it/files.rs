//! The `filesystem` connector, through the command line.

mod inferred;
mod pruning;
mod saved;
mod sliced_times;

use std::fs;
use std::process::Command;

use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;
use windrow::arrow::array::{ArrayRef, RecordBatch};

/// A working directory with some files in it.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, contents)| folder.write(name, contents));
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// The rows of a script's one result, on one line.
    #[track_caller]
    fn rows(&self, script: &str) -> String {
        self.run(script).unwrap().lines().skip(1).collect::<Vec<_>>().join(" ")
    }

    /// Checks that a script fails, with all these words in its message.
    #[track_caller]
    fn refuses(&self, script: &str, words: &[&str]) {
        let message = self.run(script).unwrap_err();
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }

    /// What a script prints as CSV, or else its message.
    fn run(&self, script: &str) -> Result<String, String> {
        let output = Command::new(env!("CARGO_BIN_EXE_windrow"))
            .args(["run", "--format", "csv", "-e", script])
            .current_dir(&self.0)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        match output.status.code() {
            Some(0) => Ok(text(output.stdout)),
            Some(1) => Err(text(output.stderr)),
            _ => panic!("{}: {}", output.status, text(output.stderr)),
        }
    }
}

/// Declares the table `t`. `more` follows its options.
fn table(columns: &str, path: &str, format: &str, more: &str) -> String {
    format!(
        "CREATE TABLE t ({columns})
         WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = '{format}' {more});"
    )
}

/// A Parquet file with these columns.
fn parquet(columns: Vec<(&str, ArrayRef)>, properties: Option<WriterProperties>) -> Vec<u8> {
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), properties).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}

fn orders(path: &str) -> String {
    format!(
        "CREATE TABLE orders (
           city STRING, amount DECIMAL(10, 2), ts TIMESTAMP(3),
           WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
         ) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv');"
    )
}

const PER_MINUTE: &str = "SELECT window_start, city, SUM(amount) AS total
    FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
    GROUP BY window_start, window_end, city";

#[test]
fn windows_go_to_partitioned_files_that_a_quoted_path_reads() {
    // The second file is an hour behind the first, but has a watermark of its own.
    let folder = Folder::with(&[
        ("in/a.csv", "北京,1.005,2026-01-01 01:00:00\n北京,2,2026-01-01 01:00:30\n"),
        ("in/b.csv", "TS,City,Amount\r\n2026-01-01T00:00:00,a/b,4.25\r\n"),
        ("in/_SUCCESS", "done"),
    ]);
    for format in ["parquet", "arrow", "json"] {
        let script = format!(
            "{}
             CREATE TABLE totals (since TIMESTAMP(3), city STRING, total DECIMAL(10, 2))
             PARTITIONED BY (city)
             WITH ('connector' = 'filesystem', 'path' = '{format}', 'format' = '{format}');
             INSERT INTO totals {PER_MINUTE};
             SELECT * FROM '{format}' ORDER BY since;",
            orders("in")
        );
        assert_eq!(
            folder.run(&script).unwrap(),
            "since,total,city\n2026-01-01 00:00:00.000,4.25,a/b\n2026-01-01 01:00:00.000,3.01,北京\n",
            "{format}"
        );
    }
}

#[test]
fn a_null_event_time_is_placed_at_its_line() {
    let text = "Orders\n\ncity,amount,ts\n\"New\nYork\",1,2026-01-01 00:00:00\n\nOslo,2,\n";
    let folder = Folder::with(&[("a.csv", text)]);
    let message = folder.run(&format!("{} {PER_MINUTE}", orders("a.csv"))).unwrap_err();
    assert!(message.contains("a.csv, line 7") && message.contains("NULL"), "{message}");
}

#[test]
fn a_failed_job_leaves_no_file() {
    let folder = Folder::with(&[
        ("in/a.csv", "Oslo,1,2026-01-01 00:00:00\n"),
        ("in/b.csv", "Oslo,1,2026-01-01 00:00:00\nOslo,lots,2026-01-01 00:10:00\n"),
    ]);
    let script = format!(
        "{}
         CREATE TABLE copied (city STRING, amount DECIMAL(10, 2))
         WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'parquet');
         INSERT INTO copied SELECT city, amount FROM orders;",
        orders("in")
    );
    let message = folder.run(&script).unwrap_err();
    assert!(message.contains("b.csv, line 2: column `amount`: 'lots'"), "{message}");
    assert!(!folder.0.path().join("out").exists());
}

#[test]
fn a_quoted_text_file_can_be_windowed() {
    let json = r#"{"n":1,"ts":"2026-01-01T00:00:10Z"}
                  {"n":2,"ts":"2026-01-01T08:00:20+08:00"}"#;
    let csv = "n;ts\n1;2026-01-01 00:00:10.000001\n2;2026-01-01 00:00:20\n";
    let folder = Folder::with(&[("a.jsonl", json), ("a.csv", csv)]);
    for path in ["a.jsonl", "*.csv"] {
        let query = format!(
            "SELECT window_end, SUM(n) AS total
             FROM TABLE(TUMBLE(TABLE '{path}', DESCRIPTOR(ts), INTERVAL '1' MINUTE))
             GROUP BY window_start, window_end"
        );
        assert_eq!(folder.run(&query).unwrap(), "window_end,total\n2026-01-01 00:01:00.000,3\n");
    }
}

/// The second input is ready long before the first.
#[test]
fn a_limit_takes_the_inputs_of_a_union_in_their_order() {
    let folder = Folder::with(&[("a.csv", &format!("n\n{}2\n", "1\n".repeat(300_000)))]);
    let union = "SELECT n FROM 'a.csv' WHERE n > 1 UNION ALL SELECT 3";
    assert_eq!(folder.rows(&format!("SELECT * FROM ({union}) LIMIT 1")), "2");
}
