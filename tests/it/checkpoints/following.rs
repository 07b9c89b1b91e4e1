//! A followed folder from which files are removed.

use std::fs::{self, File};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use parquet::arrow::ArrowWriter;

use crate::running::Running;
use crate::sandbox::Sandbox;

const JOB: &str = "
SET 'execution.checkpointing.interval' = '50 ms';
CREATE TABLE numbers (n INT) WITH (
  'connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '20 ms');
CREATE TABLE copy (n INT);
INSERT INTO copy SELECT * FROM numbers";

fn rows(sandbox: &Sandbox, sql: &str) -> String {
    let out = sandbox.call(&["run", "--format", "csv", "-e", sql]).out;
    out.lines().skip(1).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn has_copied(job: Running, sandbox: &Sandbox, expected: &str) -> Running {
    job.until(|_| rows(sandbox, "SELECT * FROM copy ORDER BY n") == expected)
}

/// The size of all the job's checkpoints.
fn checkpoint_bytes(sandbox: &Sandbox) -> u64 {
    let jobs = fs::read_dir(sandbox.path("warehouse/.checkpoints")).unwrap().flatten();
    let files = jobs.flat_map(|job| fs::read_dir(job.path()).into_iter().flatten().flatten());
    files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
}

#[test]
fn removed_files_leave_the_checkpoint_and_their_names_are_free() {
    let (sandbox, count) = (Sandbox::new(), "SELECT COUNT(*), SUM(n) FROM copy");
    let name = |n: u64| format!("{:032x}.csv", fastrand::Rng::with_seed(n).u128(..));
    (0..300).for_each(|n| sandbox.deliver(&name(n), "1\n"));
    let job = sandbox.start(JOB, &[]).until(|_| rows(&sandbox, count) == "300,300");
    assert!(checkpoint_bytes(&sandbox) > 8000);

    (1..300).for_each(|n| fs::remove_file(sandbox.path("in").join(name(n))).unwrap());
    let job = job.until(|_| checkpoint_bytes(&sandbox) < 4000);
    sandbox.deliver(&name(1), "20\n");
    drop(job.until(|_| rows(&sandbox, count) == "301,320"));

    sandbox.deliver(&name(2), "300\n");
    sandbox.start(JOB, &[]).until(|_| rows(&sandbox, count) == "302,620").stop("TERM");
}

#[test]
fn a_file_that_was_only_away_is_not_read_again() {
    let sandbox = Sandbox::new();
    sandbox.deliver("1.csv", "1\n");
    let job = has_copied(sandbox.start(JOB, &[]), &sandbox, "1");
    fs::rename(sandbox.path("in/1.csv"), sandbox.path("away")).unwrap();
    sandbox.deliver("2.csv", "2\n");
    let job = has_copied(job, &sandbox, "1 2");
    fs::rename(sandbox.path("away"), sandbox.path("in/1.csv")).unwrap();
    sandbox.deliver("3.csv", "3\n");
    has_copied(job, &sandbox, "1 2 3").stop("TERM");

    sandbox.deliver("4.csv", "4\n");
    has_copied(sandbox.start(JOB, &[]), &sandbox, "1 2 3 4");
}

#[test]
fn the_folder_itself_may_be_removed_or_away() {
    let sandbox = Sandbox::new();
    sandbox.deliver("1.csv", "1\n");
    let job = has_copied(sandbox.start(JOB, &[]), &sandbox, "1");
    fs::rename(sandbox.path("in"), sandbox.path("away")).unwrap();
    job.until_it_says("in no longer exists").stop("TERM");
    sandbox.start(JOB, &[]).until_it_says("going on from").stop("TERM");

    fs::rename(sandbox.path("away"), sandbox.path("in")).unwrap();
    sandbox.deliver("2.csv", "2\n");
    let job = has_copied(sandbox.start(JOB, &[]), &sandbox, "1 2");
    fs::remove_dir_all(sandbox.path("in")).unwrap();
    sandbox.deliver("3.csv", "3\n");
    has_copied(job, &sandbox, "1 2 3");
}

/// The job lists all the time, so the folder is likely to go in the middle of a listing.
#[test]
fn a_folder_that_goes_while_it_is_listed_is_not_read_again() {
    let (sandbox, count) = (Sandbox::new(), "SELECT COUNT(*) FROM copy");
    let job = JOB.replace("'20 ms'", "'1 ms'");
    for n in 0..300 {
        fs::create_dir_all(sandbox.path(&format!("in/{n}"))).unwrap();
        sandbox.deliver(&format!("{n}/1.csv"), "1\n");
    }
    for round in 1..=4 {
        sandbox.deliver(&format!("{round}.csv"), "1\n");
        let has_all = |_: &_| rows(&sandbox, count).parse().is_ok_and(|it: i32| it >= 300 + round);
        let running = sandbox.start(&job, &[]).until(has_all);
        fs::rename(sandbox.path("in"), sandbox.path("away")).unwrap();
        running.until_it_says("in no longer exists").stop("TERM");
        fs::rename(sandbox.path("away"), sandbox.path("in")).unwrap();
        assert_eq!(rows(&sandbox, count), (300 + round).to_string());
    }
}

#[test]
fn a_column_stays_readable_when_the_files_that_had_it_are_removed() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("in")).unwrap();
    let deliver = |n: i32, columns: &[&str]| {
        let values = Arc::new(Int32Array::from(vec![n])) as ArrayRef;
        let rows = RecordBatch::try_from_iter(columns.iter().map(|it| (it, Arc::clone(&values))));
        let (rows, draft) = (rows.unwrap(), File::create(sandbox.path("draft")).unwrap());
        let mut writer = ArrowWriter::try_new(draft, rows.schema(), None).unwrap();
        writer.write(&rows).unwrap();
        writer.close().unwrap();
        fs::rename(sandbox.path("draft"), sandbox.path(&format!("in/{n}"))).unwrap();
    };
    let remove = |n: i32| fs::remove_file(sandbox.path(&format!("in/{n}"))).unwrap();
    let sql = JOB.replace("(n INT)", "(n INT, extra INT)").replace("'csv'", "'parquet'");

    // A column that no file has ever had is a misspelling, however often the job is started.
    deliver(1, &["n"]);
    (0..2).for_each(|_| sandbox.start(&sql, &[]).fails(&["in/1 has no column `extra`"]));
    deliver(2, &["n", "extra"]);
    let job = has_copied(sandbox.start(&sql, &[]), &sandbox, "1, 2,2");
    [1, 2].into_iter().for_each(remove);
    deliver(3, &["n"]);
    has_copied(job, &sandbox, "1, 2,2 3,").stop("TERM");
    deliver(4, &["n"]);
    has_copied(sandbox.start(&sql, &[]), &sandbox, "1, 2,2 3, 4,");
}
