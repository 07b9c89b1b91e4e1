//! A random job gives on a cluster what it gives in one process.

use proptest::prelude::*;

use super::engine::{Files, Settings};
use super::input::Input;
use super::jobs::case;
use super::random::{Clock, settings};
use super::{aggregation, cases, joined, same_rows};
use crate::cluster::Cluster;

/// The same changes in the same order, and the same final rows. Unless the job `reads_once`, a row
/// counts as late for each mention of its table.
fn agrees(jobs: impl Strategy<Value = (Input, String)>, count: u32, reads_once: bool) {
    let cluster = Cluster::start();
    proptest!(cases(count), |((input, sql) in jobs, settings in settings(1..20), tasks in 2..5_usize)| {
        let files = Files::new(&input);
        let here = (files.changelog(&sql, settings)?, files.run(&sql, settings)?);
        let (files, spread) = (files.on_cluster(&cluster.address), Settings { parallelism: Some(tasks), ..settings });
        let mut there = (files.changelog(&sql, spread)?, files.run(&sql, spread)?);
        if !reads_once {
            (there.0.late_rows, there.1.late_rows) = (here.0.late_rows, here.1.late_rows);
        }
        same_rows(&there.1, &here.1)?;
        prop_assert_eq!(there.0, here.0);
    });
}

#[test]
fn windows() {
    agrees(aggregation().prop_map(|(input, query)| (input, query.to_string())), 20, true);
}

#[test]
fn sessions_over_and_groups() {
    let jobs = prop_oneof![
        2 => case(Clock::session_job),
        2 => case(Clock::over_job),
        2 => case(Clock::stacked_job),
        1 => case(Clock::late_firing_job),
        1 => case(Clock::plain_job),
        1 => case(Clock::regrouping_job),
    ];
    agrees(jobs.prop_map(|(input, job)| (input, job.sql())), 40, true);
}

#[test]
fn ranks_joins_and_unions() {
    agrees((joined::with_late_rows(), joined::any_query()), 30, false);
}
