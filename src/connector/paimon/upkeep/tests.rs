//! The planner alone, over thousands of commits whose files exist only as numbers.

use super::plan::{self, Effort, File, Plan};
use crate::connector::paimon::policy::{Compaction, Visibility};

const ROW_BYTES: u64 = 20;

fn policy() -> Compaction {
    Compaction {
        trigger: 8,
        stop_trigger: 11,
        top_level: 5,
        visibility: Visibility::AtOnce,
        size_ratio_percent: 1,
        max_amplification_percent: 200,
        min_files: 5,
        target_bytes: 128 << 20,
        min_manifests: 30,
    }
}

/// Carries out a plan in which no row replaces another, and gives the rows that it wrote.
fn apply(plan: &Plan, files: &mut Vec<File>) -> u64 {
    let mut after: Vec<_> = files.drain(..).map(Some).collect();
    let mut written = 0;
    plan.moves.iter().for_each(|at| after[*at].as_mut().unwrap().level = plan.level);
    for inputs in plan.rewrites.iter().map(|sections| sections.concat()) {
        let old: Vec<_> = inputs.iter().map(|at| after[*at].take().unwrap()).collect();
        assert!(old.iter().all(|file| file.level <= plan.level));
        let rows = old.iter().map(|file| file.rows).sum();
        let least = old.iter().map(|file| file.keys.0).min().unwrap();
        let keys = (least, old.iter().map(|file| file.keys.1).max().unwrap());
        after[inputs[0]] = Some(File {
            level: plan.level,
            bytes: rows * ROW_BYTES,
            rows,
            keys,
            ..File::default()
        });
        written += rows;
    }
    files.extend(after.into_iter().flatten());
    written
}

/// How often a row is written, and the most files and runs that there ever are after a compaction.
fn simulate(
    policy: &Compaction,
    plan: fn(&[File], &Compaction, Effort) -> Plan,
    keys: fn(usize) -> (usize, usize),
) -> (f64, usize, usize) {
    let (mut rng, mut files) = (fastrand::Rng::with_seed(1), Vec::new());
    let (mut all_rows, mut written, mut most_files, mut most_runs) = (0, 0, 0, 0);
    for commit in 0..5000 {
        let rows = rng.u64(50..150);
        files.push(File { bytes: rows * ROW_BYTES, rows, keys: keys(commit), ..File::default() });
        all_rows += rows;
        written += rows + apply(&plan(&files, policy, Effort::Needed), &mut files);
        for (at, a) in files.iter().enumerate().filter(|(_, file)| file.level > 0) {
            let overlaps =
                |b: &File| a.level == b.level && a.keys.0 <= b.keys.1 && b.keys.0 <= a.keys.1;
            assert!(!files[..at].iter().any(overlaps), "{files:?}");
        }
        most_files = most_files.max(files.len());
        most_runs = most_runs.max(plan::sorted_runs(files.iter().map(|file| file.level)));
    }
    assert_eq!(files.iter().map(|file| file.rows).sum::<u64>(), all_rows);
    (written as f64 / all_rows as f64, most_files, most_runs)
}

#[test]
fn rows_are_seldom_rewritten_and_files_stay_few() {
    let closed = |commit| (commit, commit);
    let results = [
        simulate(&policy(), plan::for_appends, closed),
        simulate(&policy(), plan::for_keys, closed),
        simulate(&policy(), plan::for_keys, |commit| (commit, commit + 3)),
        simulate(&policy(), plan::for_keys, |commit| (commit, 10_000 + commit)),
    ];
    assert!(results.iter().all(|(times, files, _)| *times < 9.0 && *files < 20), "{results:?}");
}

#[test]
fn runs_stay_below_the_trigger() {
    for trigger in [2, 3, 5, 8] {
        let policy = Compaction { trigger, top_level: trigger as i32, ..policy() };
        let (_, _, runs) = simulate(&policy, plan::for_keys, |commit| (commit, 10_000 + commit));
        assert_eq!(runs, trigger - 1);
    }
}

#[test]
fn files_of_an_eighth_of_the_target_size_are_left_alone() {
    let policy = Compaction { target_bytes: 8000 * ROW_BYTES, ..policy() };
    let (times, files, _) = simulate(&policy, plan::for_keys, |commit| (commit, commit));
    assert!(times < 3.5 && files < 800, "{times} {files}");
}
