//! An empty folder in which a test runs the `windrow` binary, as a user would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

/// Six orders in two minutes. The fifth is late.
const ORDERS: &str = "\
1,上海,10.50,2026-01-01 00:00:10
2,Oslo,2.00,2026-01-01 00:00:20
3,上海,4.25,2026-01-01 00:00:50
4,Oslo,7.00,2026-01-01 00:01:10
5,上海,1.00,2026-01-01 00:00:30
6,Oslo,3.00,2026-01-01 00:01:40
";

/// Declares the table `orders`.
pub const ORDERS_DDL: &str = "\
CREATE TABLE orders (
  id INT, city STRING, amount DECIMAL(10, 2), ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv');
";

/// What follows the SELECT list of a query by minute and city.
pub const BY_MINUTE: &str = "FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) \
                             GROUP BY window_start, window_end, city";

pub struct Sandbox(TempDir);

#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write("orders.csv", ORDERS);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Copies all that the folder `from` holds into `folder`.
    pub fn copy_in(&self, from: &Path, folder: impl AsRef<Path>) {
        fs::create_dir_all(self.0.path().join(&folder)).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            let to = folder.as_ref().join(entry.file_name());
            match entry.path().is_dir() {
                true => self.copy_in(&entry.path(), to),
                false => drop(fs::copy(entry.path(), self.0.path().join(to)).unwrap()),
            }
        }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_windrow"));
        command.current_dir(self.0.path()).args(args);
        command
    }

    pub fn call(&self, args: &[&str]) -> Run {
        self.command(args).output().unwrap().into()
    }

    /// Runs `sql` after [`ORDERS_DDL`].
    pub fn run(&self, sql: &str, args: &[&str]) -> Run {
        self.write("job.sql", format!("{ORDERS_DDL}{sql}"));
        self.call(&[&["run", "job.sql"], args].concat())
    }

    /// The output, as CSV, of a script that must succeed.
    #[track_caller]
    pub fn csv(&self, sql: &str) -> String {
        let run = self.run(sql, &["--format", "csv"]);
        assert_eq!(run.status, Some(0), "{}", run.err);
        run.out
    }

    /// The rows of a script with one result, on one line.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> String {
        self.csv(sql).lines().skip(1).collect::<Vec<_>>().join(" ")
    }

    /// As [`Self::rows`], on a machine whose `TZ` is `zone`.
    #[track_caller]
    pub fn rows_in(&self, zone: &str, sql: &str, args: &[&str]) -> String {
        let mut command = self.command(&[&["run", "--format", "csv", "-e", sql], args].concat());
        let run = Run::from(command.env("TZ", zone).output().unwrap());
        assert_eq!(run.status, Some(0), "{}", run.err);
        run.out.lines().skip(1).collect::<Vec<_>>().join(" ")
    }

    /// Checks that a script fails, with these words in the first line of its error.
    #[track_caller]
    pub fn refuses(&self, sql: &str, words: &str) {
        let run = self.run(sql, &[]);
        let error = run.err.lines().find(|line| line.starts_with("error: "));
        assert!(run.status == Some(1) && error.is_some_and(|e| e.contains(words)), "{run:?}");
    }
}

/// Debezium's messages, a line each. A change is its old row and its new one, each as the members of
/// a JSON object, or empty if there is none.
pub fn debezium(changes: &[(&str, &str)]) -> String {
    let line = |(old, new): &(&str, &str)| match (old.is_empty(), new.is_empty()) {
        (true, _) => format!(r#"{{"op":"c","after":{{{new}}}}}"#),
        (_, true) => format!(r#"{{"op":"d","before":{{{old}}}}}"#),
        _ => format!(r#"{{"op":"u","before":{{{old}}},"after":{{{new}}}}}"#),
    };
    Vec::from_iter(changes.iter().map(line)).join("\n")
}
