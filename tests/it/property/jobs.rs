//! Sessions, OVER, late firing and GROUP BY with no window: final rows, late rows and changelogs.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{TestCaseResult, TestRunner};

use super::engine::{Files, Settings};
use super::input::Input;
use super::job::{Job, Select, Stage};
use super::random::{Clock, clock, settings};
use super::{cases, same_rows};
use crate::model::{Answer, Expr, Value};

pub fn case<S: Strategy<Value = Job>>(job: fn(Clock) -> S) -> impl Strategy<Value = (Input, Job)> {
    clock().prop_flat_map(move |clock| (clock.input(), job(clock)))
}

/// The job has many keys, which also keeps the model's frames short.
fn large_case<S: Strategy<Value = Job>>(
    job: fn(Clock) -> S,
) -> impl Strategy<Value = (Input, Job)> {
    let by_city = |mut job: Job| {
        for stage in &mut job.stages {
            if let Stage::Over(over) = stage {
                over.keys = vec![Expr::Column("city"), Expr::Column("paid")];
            }
        }
        if let Select::Sessions { from, .. } = &mut job.select {
            from.keys = vec![Expr::Column("account")];
        }
        if let Some(grouping) = job.select.grouping_mut().filter(|g| !g.aggregates.is_empty()) {
            grouping.keys = vec![Expr::Column("account")];
        }
        job
    };
    clock().prop_flat_map(move |clock| (clock.large_input(), job(clock).prop_map(by_city)))
}

fn small_and_large_steps() -> impl Strategy<Value = [Settings; 2]> {
    [settings(1..4), settings(4..40)]
}

fn full_steps() -> impl Strategy<Value = [Settings; 2]> {
    [Just(Settings::default()).boxed(), settings(200..5000).boxed()]
}

/// A change's kind and its row.
fn split(change: &[Value]) -> (&str, &[Value]) {
    let [Value::Text(kind), row @ ..] = change else { panic!("no change: {change:?}") };
    (kind, row)
}

/// The rows that are left after all the changes, none of which may take back a row it lacks.
fn fold(changelog: &Answer) -> Result<Answer, TestCaseError> {
    let mut counts: BTreeMap<&[Value], usize> = BTreeMap::new();
    for change in &changelog.rows {
        let (kind, row) = split(change);
        let count = counts.entry(row).or_default();
        match kind {
            "+I" | "+U" => *count += 1,
            "-U" | "-D" if *count > 0 => *count -= 1,
            _ => prop_assert!(false, "{change:?} takes back a row that was not given"),
        }
    }
    let rows = counts.into_iter().flat_map(|(row, count)| vec![row.to_vec(); count]).collect();
    Ok(Answer { rows, late_rows: changelog.late_rows })
}

/// Flink's changes for these results, by key: an insert, and an update whenever the result differs.
fn changes_by_key(results: Answer, key_width: usize) -> BTreeMap<Vec<Value>, Vec<Vec<Value>>> {
    let change = |kind: &str, row: &[Value]| [&[Value::Text(kind.into())], row].concat();
    let mut by_key: BTreeMap<_, Vec<Vec<Value>>> = BTreeMap::new();
    for row in results.rows {
        let changes = by_key.entry(row[..key_width].to_vec()).or_default();
        match changes.last().map(|last| split(last).1) {
            None => changes.push(change("+I", &row)),
            Some(old) if old != row => changes.extend([change("-U", old), change("+U", &row)]),
            Some(_) => {}
        }
    }
    by_key
}

/// The model's rows, in one order and with one changelog whatever the settings.
fn agrees(input: &Input, job: &Job, settings: [Settings; 2]) -> TestCaseResult {
    let (table, sql, files) = (input.table(), job.sql(), Files::new(input));
    let mut model = job.model(&table);
    let answer = files.run(&sql, settings[0])?;
    // A WHERE on the keys of an OVER may run before it. What it removes is then not late.
    if job.filters_after_over() {
        model.late_rows = model.late_rows.min(answer.late_rows);
    }
    same_rows(&answer, &model)?;
    let changelog = files.changelog(&sql, settings[1])?;
    let mut folded = fold(&changelog)?;
    if job.counts_late_rows_before_its_filter() {
        prop_assert!(folded.late_rows >= model.late_rows);
        folded.late_rows = model.late_rows;
    }
    same_rows(&folded, &model)?;

    let Some(results) = job.passing_results(&table) else {
        let inserts: Vec<_> = answer.rows.iter().map(|row| ("+I", &row[..])).collect();
        let changes: Vec<_> = changelog.rows.iter().map(|change| split(change)).collect();
        prop_assert_eq!(changes, inserts, "the order depends on the settings");
        return Ok(());
    };
    prop_assert_eq!(&files.run(&sql, settings[1])?, &answer, "the order depends on the settings");
    let other = files.changelog(&sql, settings[0])?;
    prop_assert_eq!(&other, &changelog, "the changelog depends on the settings");

    if job.regrouping.is_none() && !input.batch_mode && !job.groups_rows_as_completed() {
        let key_width = job.select.key_columns().len();
        let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for change in changelog.rows {
            by_key.entry(split(&change).1[..key_width].to_vec()).or_default().push(change);
        }
        prop_assert_eq!(by_key, changes_by_key(results, key_width), "the engine's, the model's");
    }
    Ok(())
}

proptest! {
    #![proptest_config(cases(60))]

    #[test]
    fn sessions((input, job) in case(Clock::session_job), settings in small_and_large_steps()) {
        agrees(&input, &job, settings)?;
    }

    #[test]
    fn over((input, job) in case(Clock::over_job), settings in small_and_large_steps()) {
        agrees(&input, &job, settings)?;
    }

    #[test]
    fn on_top_of_over((input, job) in case(Clock::stacked_job), settings in small_and_large_steps()) {
        agrees(&input, &job, settings)?;
    }
}

proptest! {
    #![proptest_config(cases(24))]

    #[test]
    fn late_firing((input, job) in case(Clock::late_firing_job), settings in small_and_large_steps()) {
        agrees(&input, &job, settings)?;
    }

    #[test]
    fn plain_groups((input, job) in case(Clock::plain_job), settings in small_and_large_steps()) {
        agrees(&input, &job, settings)?;
    }

    #[test]
    fn groups_of_changes((input, job) in case(Clock::regrouping_job), settings in small_and_large_steps()) {
        agrees(&input, &job, settings)?;
    }
}

proptest! {
    #![proptest_config(cases(1))]

    #[test]
    fn many_sessions((input, job) in large_case(Clock::session_job), settings in full_steps()) {
        agrees(&input, &job, settings)?;
    }

    #[test]
    fn many_frames((input, job) in large_case(Clock::over_job), settings in full_steps()) {
        agrees(&input, &job, settings)?;
    }

    #[test]
    fn many_changes((input, job) in large_case(Clock::regrouping_job), settings in full_steps()) {
        agrees(&input, &job, settings)?;
    }
}

/// How many of a hundred cases meet `test`.
fn percent(
    cases: impl Strategy<Value = (Input, Job)>,
    test: impl Fn(&Input, &Job) -> bool,
) -> usize {
    let mut runner = TestRunner::deterministic();
    let cases = (0..100).map(|_| cases.new_tree(&mut runner).unwrap().current());
    cases.filter(|(input, job)| test(input, job)).count()
}

/// Random cases prove little unless the rules for late rows decide them.
#[test]
fn the_random_jobs_are_hard_enough() {
    let drops_some_and_keeps_some = |input: &Input, job: &Job| {
        let table = input.table();
        let behind = table.arrivals().iter().filter(|row| row.time <= row.watermark).count();
        (1..behind).contains(&(job.model(&table).late_rows as usize))
    };
    let corrects_a_window = |input: &Input, job: &Job| {
        let table = input.table();
        job.passing_results(&table).unwrap().rows.len() > job.model(&table).rows.len()
    };
    let shares = [
        percent(case(Clock::session_job), drops_some_and_keeps_some),
        percent(case(Clock::over_job), drops_some_and_keeps_some),
        percent(case(Clock::late_firing_job), corrects_a_window),
    ];
    assert!(shares.iter().all(|&share| share > 25), "{shares:?}");
}
