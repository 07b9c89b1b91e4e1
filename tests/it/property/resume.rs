//! A random job that is stopped again and again, and goes on under other settings, prints what it
//! would have printed in one run.

use std::fs::{self, File};
use std::future::poll_fn;
use std::task::Poll;

use arrow::datatypes::DataType;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;
use tempfile::NamedTempFile;
use windrow::{ErrorKind, Outcome, Script};

use super::engine::{Files, Settings, finish};
use super::input::Input;
use super::jobs::case;
use super::random::{Clock, settings};
use super::{aggregation, cases};

/// The settings of each run but the last, and how many rows it reads before it is stopped.
pub fn runs() -> impl Strategy<Value = Vec<(Settings, u64)>> {
    vec((settings(1..6), 1..16_u64), 6)
}

/// The columns of the last query of `script`, as DDL.
async fn columns(files: &Files, script: &Script) -> windrow::Result<String> {
    let (mut session, mut columns) = (files.session(Settings::default())?, Vec::new());
    for statement in script.parse()? {
        let Outcome::Rows(rows) = session.execute(&statement).await? else { continue };
        for (field, at) in rows.schema().fields().iter().zip(0..) {
            let sql_type = match field.data_type() {
                DataType::Boolean => "BOOLEAN".into(),
                DataType::Int32 | DataType::Int64 => "BIGINT".into(),
                DataType::Float64 => "DOUBLE".into(),
                DataType::Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
                DataType::Timestamp(..) => "TIMESTAMP(3)".into(),
                _ => "STRING".to_owned(),
            };
            columns.push(format!("c{at} {sql_type}"));
        }
    }
    Ok(columns.join(", "))
}

/// What the INSERT of `script` prints in `runs`, and in one more if it has not ended by then.
async fn print(
    files: &Files,
    script: &Script,
    runs: &[(Settings, u64)],
) -> windrow::Result<String> {
    let out = NamedTempFile::new().unwrap();
    for (settings, rows) in runs.iter().chain([&(Settings::default(), u64::MAX)]) {
        let mut session = files.session(*settings)?;
        session.print_to(File::options().append(true).open(&out).unwrap(), std::io::sink());
        if !runs.is_empty() {
            session.set("execution.checkpointing.interval", "2 ms")?;
        }
        for statement in script.parse()? {
            let Outcome::Insert(insert) = session.execute(&statement).await? else { continue };
            // A job asks before each step, so this needs no waker.
            let job = insert.job();
            let stop = poll_fn(|_| match job.progress().rows_read >= *rows {
                true => Poll::Ready(()),
                false => Poll::Pending,
            });
            match insert.run_until(stop).await {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome.map(|_| fs::read_to_string(&out).unwrap()),
            }
        }
    }
    unreachable!("the last run is never stopped")
}

pub fn resumes(mut input: Input, sql: &str, runs: &[(Settings, u64)]) -> TestCaseResult {
    input.batch_mode = false;
    prop_assume!(input.watermark.is_some());
    let files = Files::new(&input);
    let script = files.script(sql);
    let columns = finish(&script, columns(&files, &script))?;
    let (settings, query) = sql.rsplit_once(";\n").unwrap_or(("", sql));
    let script = files.script(&format!(
        "{settings}; CREATE TABLE p ({columns}) WITH ('connector' = 'print'); INSERT INTO p {query}"
    ));
    let whole = finish(&script, print(&files, &script, &[]))?;
    prop_assert_eq!(finish(&script, print(&files, &script, runs))?, whole);
    Ok(())
}

proptest! {
    #![proptest_config(cases(20))]

    #[test]
    fn windows((input, query) in aggregation(), runs in runs()) {
        resumes(input, &query.to_string(), &runs)?;
    }

    #[test]
    fn sessions((input, job) in case(Clock::session_job), runs in runs()) {
        resumes(input, &job.sql(), &runs)?;
    }

    #[test]
    fn over((input, job) in case(Clock::over_job), runs in runs()) {
        resumes(input, &job.sql(), &runs)?;
    }

    #[test]
    fn on_top_of_over((input, job) in case(Clock::stacked_job), runs in runs()) {
        resumes(input, &job.sql(), &runs)?;
    }

    #[test]
    fn late_firing((input, job) in case(Clock::late_firing_job), runs in runs()) {
        resumes(input, &job.sql(), &runs)?;
    }

    #[test]
    fn groups((input, job) in case(Clock::regrouping_job), runs in runs()) {
        resumes(input, &job.sql(), &runs)?;
    }
}
