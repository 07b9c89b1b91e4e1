//! The status page: HTML with no script, which reloads itself. `html!` escapes all text.

use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use windrow::{Activity, Job, JobStatus, PartitionStatus, TableStatus};

use super::charts::{self, duration, time};
use super::rates::Rates;

const RELOAD_SECONDS: u32 = 2;

/// The most partitions of a table that are shown.
const MAX_PARTITIONS: usize = 32;

pub(super) fn render(jobs: &[Job], rates: &Rates) -> Markup {
    let mut jobs: Vec<_> = jobs.iter().rev().collect();
    jobs.sort_by_key(|job| !matches!(job.status(), JobStatus::Running));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="refresh" content=(RELOAD_SECONDS);
                title { "Windrow" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header { b { "Windrow" } a href="metrics" { "metrics" } a href="healthz" { "healthz" } }
                @if jobs.is_empty() { p { "No job has started yet." } }
                @for job in jobs { (section(job, &rates.of(job.id()))) }
            }
        }
    }
}

fn section(job: &Job, rates: &[f64]) -> Markup {
    let (status, progress, mut tables) = (job.status(), job.progress(), job.sources());
    let hidden: usize = tables.iter_mut().map(cut_partitions).sum();
    let checkpoint = job.checkpoint().map(|it| {
        let (age, took) = (it.finished.elapsed().unwrap_or_default(), it.took);
        let detail = format!("{} in {took:.0?}, {} ago", HumanBytes(it.size_bytes), rough(age));
        (format!("no. {}", it.id), detail)
    });
    let (checkpoint, of_checkpoint) = checkpoint.unwrap_or(("none".to_owned(), String::new()));
    let counts = [
        ("read", progress.rows_read),
        ("used", progress.rows_used()),
        ("late", progress.rows_late),
        ("rejected", progress.rows_rejected),
        ("written", job.rows_written()),
    ];
    html! {
        section {
            h1 { "Job " (job.id()) ": " (job.name()) " " span class={ "status " (status) } { (status) } }
            @if let JobStatus::Failed(error) = &status { p.alarm { (error) } }
            dl {
                @for (name, rows) in counts {
                    div { dt { (name) } dd.alarm[rows > 0 && ["late", "rejected"].contains(&name)] { (HumanCount(rows)) } }
                }
                div { dt { "state" } dd { (HumanBytes(progress.state_bytes)) } }
                div { dt { "checkpoint" } dd { (checkpoint) " " small { (of_checkpoint) } } }
            }
            h2 { "Watermarks and open windows" }
            (charts::timeline(&tables, &job.open_windows_ms()))
            (partitions(&tables))
            @if hidden > 0 { p { small { "and " (HumanCount(hidden as u64)) " more partitions" } } }
            div.columns {
                div { h2 { "Rows a second" } (charts::throughput(rates)) }
                @for table in &tables {
                    @if let Some(disorder) = &table.disorder {
                        div { h2 { "Lateness of " (table.name) } (charts::lateness(disorder, table.delay_ms)) }
                    }
                }
            }
            @for advice in job.advice() { p { "Advice: " (advice) "." } }
            h2 { "Plan" }
            pre { (job.plan()) }
        }
    }
}

/// Keeps those that matter most, in their order, and tells how many others there are.
fn cut_partitions(table: &mut TableStatus) -> usize {
    let mut all: Vec<_> = std::mem::take(&mut table.partitions).into_iter().enumerate().collect();
    all.sort_by_key(|(at, it)| {
        (!it.holds_back, it.activity == Activity::Finished, usize::MAX - at)
    });
    let hidden = all.split_off(all.len().min(MAX_PARTITIONS)).len();
    all.sort_by_key(|(at, _)| *at);
    table.partitions = all.into_iter().map(|(_, partition)| partition).collect();
    hidden
}

fn partitions(tables: &[TableStatus]) -> Markup {
    let state = |it: &PartitionStatus| match it.activity {
        Activity::Idle => "idle",
        Activity::Finished => "finished",
        _ if it.holds_back => "holds the job back",
        _ => "active",
    };
    let in_seconds = |ms: Option<i64>| ms.map(|ms| duration(ms / 1000 * 1000)).unwrap_or_default();
    html! {
        table {
            tr {
                @for title in ["table", "partition", "state", "watermark", "lag", "silent for"] { th { (title) } }
                @for title in ["read", "late", "rejected"] { th.number { (title) } }
            }
            @for (table, it) in tables.iter().flat_map(|table| table.partitions.iter().map(move |it| (table, it))) {
                tr {
                    td { (table.name) }
                    td { (it.name) }
                    td.alarm[it.holds_back] { (state(it)) }
                    td { (it.watermark_ms.map_or("none yet".to_owned(), time)) }
                    td { (in_seconds(it.lag_ms)) }
                    td { (in_seconds(it.silent_ms)) }
                    @for rows in [it.rows_read, it.rows_late, it.rows_rejected] { td.number { (HumanCount(rows)) } }
                }
            }
        }
    }
}

fn rough(length: Duration) -> String {
    duration(length.as_secs() as i64 * 1000)
}
