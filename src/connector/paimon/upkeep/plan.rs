//! Which files of a bucket to compact. It looks only at their sizes and key ranges.
//!
//! A bucket of a primary-key table is an LSM tree. Each new file is a sorted run at level 0, and
//! each deeper level is one run of older rows. A reader merges the runs, so they must stay few.
//!
//! ```text
//! level 0                      [──c──]
//!                            [──b───]        b and c overlap, and are merged into one file
//! level 5   [───────a──────]                 a holds old windows, and is left alone
//! ```
//!
//! Only files whose keys overlap are merged; any other moves to its new level as it is. A level
//! joins a merge when it is not much larger than what is merged so far, so a row is rewritten a
//! number of times that grows with the logarithm of the table's size. Small neighbours are joined
//! by the same rule, which is all that an append table needs.

use std::ops::Range;

use crate::connector::paimon::policy::{Compaction, Visibility};

/// A bucket is compacted when it has this many new files, however few its runs.
const NEW_FILES: usize = 5;

/// The most new files in one merge, which reads them all at once.
pub(super) const MAX_MERGED: usize = 64;

/// How many small files a run may have before some are joined although their sizes differ.
const SMALL_FILES_IN_OLDEST_RUN: usize = 10;
const SMALL_FILES_IN_OTHER_RUNS: usize = 2;

/// The share of an even spread of sizes over the levels at which the least is rewritten.
const SPREAD_SHARE: f64 = 0.6;

/// What matters of a data file.
#[derive(Debug, Clone, Default)]
pub(super) struct File {
    pub(super) level: i32,
    pub(super) bytes: u64,
    pub(super) rows: u64,
    /// The ranks of its least and its greatest key.
    pub(super) keys: (usize, usize),
    /// Whether it has deletes, or deleted rows, that a merge of all levels should drop.
    pub(super) has_deletes: bool,
    /// Whether it has retractions that a merge engine must fold into older rows. Folded without those
    /// rows, two retractions would become an insert, and a delete would be forgotten.
    pub(super) needs_older_rows: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// As much as keeps reads fast.
    Needed,
    /// One run, for which only the files that overlap are merged.
    AllLevels,
    /// One run, in as few files as their target size allows.
    Full,
}

/// Files are given by their positions.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    pub(super) level: i32,
    /// Whether no older row remains for a delete to hide.
    pub(super) is_oldest: bool,
    pub(super) moves: Vec<usize>,
    /// Each becomes new files. It is a sequence of sections: files that are read together.
    pub(super) rewrites: Vec<Vec<Vec<usize>>>,
}

impl Plan {
    pub(super) fn is_empty(&self) -> bool {
        self.moves.is_empty() && self.rewrites.is_empty()
    }
}

pub(super) fn sorted_runs(levels: impl Iterator<Item = i32>) -> usize {
    let mut levels: Vec<_> = levels.collect();
    levels.sort_unstable();
    levels.dedup_by(|a, b| a == b && *a > 0);
    levels.len()
}

/// Whether the oldest rows of a bucket lie elsewhere than at the top level, where other engines
/// look for them. An earlier release had other levels, and so has a table whose option was altered.
pub(super) fn is_misplaced(levels: impl Iterator<Item = i32>, top_level: i32) -> bool {
    levels.max().is_some_and(|oldest| oldest > 0 && oldest != top_level)
}

/// For a table with no primary key. `files` are in the order of their rows, which is kept.
pub(super) fn for_appends(files: &[File], policy: &Compaction, effort: Effort) -> Plan {
    let sections: Vec<_> = (0..files.len()).map(|at| vec![at]).collect();
    let most = if effort == Effort::Full { 1 } else { SMALL_FILES_IN_OLDEST_RUN };
    let joined =
        join_small(files, &sections, policy, (effort, most)).into_iter().filter(|it| it.len() > 1);
    Plan { rewrites: joined.map(|range| sections[range].to_vec()).collect(), ..Plan::default() }
}

/// For a table with a primary key. Those of `files` at level 0 are in the order of their age.
pub(super) fn for_keys(files: &[File], policy: &Compaction, effort: Effort) -> Plan {
    let at_level = |level| (0..files.len()).filter(move |at| files[*at].level == level);
    let runs = sorted_runs(files.iter().map(|file| file.level));
    let top = policy.top_level;
    let is_misplaced = is_misplaced(files.iter().map(|file| file.level), top);
    let must_take_all = effort != Effort::Needed || is_misplaced;
    let enough_new_files = if policy.visibility == Visibility::AboveLevel0 { 1 } else { NEW_FILES };
    if !must_take_all && runs < policy.trigger && at_level(0).count() < enough_new_files {
        return Plan::default();
    }
    let mut levels: Vec<_> = files.iter().map(|file| file.level).filter(|it| *it > 0).collect();
    levels.sort_unstable();
    levels.dedup();

    let mut picked: Vec<_> = at_level(0).take(MAX_MERGED).collect();
    let all_bytes = bytes(files, 0..files.len());
    let oldest_bytes = levels.last().map_or(0, |oldest| bytes(files, at_level(*oldest)));
    let takes_all = must_take_all
        || (all_bytes - oldest_bytes) * 100
            > oldest_bytes.saturating_mul(policy.max_amplification_percent);
    let spread = all_bytes as f64 / bytes(files, picked.iter().copied()).max(1) as f64;
    let ratio = SPREAD_SHARE * spread.powf(1.0 / (policy.trigger - 1).min(top as usize) as f64);
    let ratio = ratio.max(1.0 + policy.size_ratio_percent as f64 / 100.0);

    let mut older = levels.as_slice();
    while let [level, rest @ ..] = older {
        let overlaps = |at: &usize| picked.iter().any(|other| meet(&files[*at], &files[*other]));
        let cost = bytes(files, at_level(*level).filter(overlaps));
        let is_cheap = cost as f64 <= bytes(files, picked.iter().copied()) as f64 * ratio;
        let leaves_room = *level > 1 && older.len() + 1 < policy.trigger;
        let is_needed = picked.iter().any(|at| files[*at].needs_older_rows);
        if !takes_all && !is_needed && !is_cheap && leaves_room {
            break;
        }
        picked.extend(at_level(*level));
        older = rest;
    }

    let is_oldest = older.is_empty();
    let mut plan =
        Plan { level: older.first().map_or(top, |next| next - 1), is_oldest, ..Plan::default() };
    let sections = sections(files, picked);
    let most = match (effort, is_oldest) {
        (Effort::Full, _) => 1,
        (_, true) => SMALL_FILES_IN_OLDEST_RUN,
        (_, false) => SMALL_FILES_IN_OTHER_RUNS,
    };
    for group in join_small(files, &sections, policy, (effort, most)) {
        match &sections[group] {
            [section] if section.len() == 1 && !(is_oldest && files[section[0]].has_deletes) => {
                plan.moves.extend(section.iter().filter(|at| files[**at].level != plan.level));
            }
            group => plan.rewrites.push(group.to_vec()),
        }
    }
    plan
}

fn bytes(files: &[File], chosen: impl Iterator<Item = usize>) -> u64 {
    chosen.map(|at| files[at].bytes).sum()
}

pub(super) fn meet(a: &File, b: &File) -> bool {
    a.keys.0 <= b.keys.1 && b.keys.0 <= a.keys.1
}

/// Groups the files whose keys overlap, in the order of their keys.
fn sections(files: &[File], mut picked: Vec<usize>) -> Vec<Vec<usize>> {
    picked.sort_by_key(|at| files[*at].keys);
    let (mut sections, mut greatest) = (Vec::<Vec<usize>>::new(), 0);
    for at in picked {
        match sections.last_mut() {
            Some(section) if files[at].keys.0 <= greatest => section.push(at),
            _ => sections.push(vec![at]),
        }
        greatest = greatest.max(files[at].keys.1);
    }
    sections
}

/// Neighbouring sections that become one file.
struct Group {
    sections: Range<usize>,
    bytes: u64,
    rows: u64,
}

/// Divides `sections` into groups. Small neighbours are joined where the largest of them grows
/// severalfold, and wherever it grows most while there are more than `most`.
fn join_small(
    files: &[File],
    sections: &[Vec<usize>],
    policy: &Compaction,
    (effort, most): (Effort, usize),
) -> Vec<Range<usize>> {
    let group = |(at, section): (usize, &Vec<usize>)| Group {
        sections: at..at + 1,
        bytes: bytes(files, section.iter().copied()),
        rows: section.iter().map(|at| files[*at].rows.max(1)).sum(),
    };
    let mut groups: Vec<_> = sections.iter().enumerate().map(group).collect();
    // A file of an eighth of the target size reads about as fast, so only full effort rewrites it.
    let small_bytes = match effort {
        Effort::Needed | Effort::AllLevels => policy.target_bytes / 8,
        Effort::Full => policy.target_bytes / 10 * 7,
    };
    let is_small = |group: &Group| group.bytes < small_bytes;
    loop {
        let mut best: Option<(f64, Range<usize>, u64, u64)> = None;
        for first in 0..groups.len() {
            let (mut bytes, mut rows, mut largest) = (0, 0, 0);
            for (more, group) in groups[first..].iter().take_while(|it| is_small(it)).enumerate() {
                (bytes, rows, largest) =
                    (bytes + group.bytes, rows + group.rows, largest.max(group.rows));
                if bytes > policy.target_bytes {
                    break;
                }
                let growth = rows as f64 / largest as f64;
                if more > 0 && best.as_ref().is_none_or(|best| growth > best.0) {
                    best = Some((growth, first..first + more + 1, bytes, rows));
                }
            }
        }
        let is_crowded = groups.iter().filter(|group| is_small(group)).count() > most;
        match best {
            Some((growth, range, bytes, rows))
                if is_crowded || growth >= policy.min_files as f64 =>
            {
                let sections =
                    groups[range.start].sections.start..groups[range.end - 1].sections.end;
                groups.splice(range, [Group { sections, bytes, rows }]);
            }
            _ => return groups.into_iter().map(|group| group.sections).collect(),
        }
    }
}
