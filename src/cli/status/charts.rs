//! The page's charts, as SVG.

use std::ops::Range;
use std::time::Duration;

use indicatif::HumanCount;
use maud::{Markup, html};
use windrow::{Activity, Disorder, TableStatus};

use super::rates::SECONDS;

/// The timeline's width, that of its labels, and the height of its rows.
const WIDE: f64 = 1000.0;
const LABELS: f64 = 220.0;
const ROW: f64 = 18.0;
const LABEL_CHARS: usize = 32;

/// The size of a small chart, and where its bars stand.
const NARROW: f64 = 480.0;
const TALL: f64 = 140.0;
const TOP: f64 = 18.0;
const FLOOR: f64 = 120.0;

/// Windows beyond so many overlapping ones are left out.
const MAX_LANES: usize = 6;

pub(super) fn time(time_ms: i64) -> String {
    let time = chrono::DateTime::from_timestamp_millis(time_ms);
    time.map_or_else(|| format!("{time_ms} ms"), |it| it.format("%F %T%.3f").to_string())
}

pub(super) fn duration(length_ms: i64) -> String {
    let length = humantime::format_duration(Duration::from_millis(length_ms.unsigned_abs()));
    if length_ms < 0 { format!("{length} ahead") } else { length.to_string() }
}

/// Each partition's watermark beneath the open windows. A window fires when all have passed its end.
pub(super) fn timeline(tables: &[TableStatus], windows: &[Range<i64>]) -> Markup {
    let partitions: Vec<_> = tables.iter().flat_map(|table| &table.partitions).collect();
    let is_over = partitions.iter().all(|it| it.activity == Activity::Finished);
    let shown = partitions.iter().filter(|it| is_over || it.activity != Activity::Finished);
    let marks_ms = shown.clone().filter_map(|it| it.watermark_ms);
    let times_ms = marks_ms.chain(windows.iter().flat_map(|it| [it.start, it.end]));
    let Some((first_ms, last_ms)) = times_ms.clone().min().zip(times_ms.max()) else {
        return html! { p { "No partition has a watermark." } };
    };
    let span_ms = (last_ms as f64 - first_ms as f64).max(1.0);
    let x = |ms: i64| LABELS + (ms as f64 - first_ms as f64) / span_ms * (WIDE - LABELS - 10.0);
    let lanes = lanes(windows);
    let y = |row: usize| (row as f64 + 0.5) * ROW;
    let bottom = y(lanes.len() + shown.clone().count());
    html! {
        svg.timeline viewBox={ "0 0 " (WIDE) " " (bottom + ROW) } role="img" {
            @if !lanes.is_empty() { text x="0" y=(y(0) + 4.0) { "open windows" } }
            @for (row, lane) in lanes.iter().enumerate() {
                @for it in lane {
                    rect.soft x=(x(it.start)) y=(y(row) - 6.0) width=((x(it.end) - x(it.start)).max(1.0)) height="12" {
                        title { (time(it.start)) " to " (time(it.end)) }
                    }
                }
            }
            @for (row, it) in (lanes.len()..).zip(shown) {
                text x="0" y=(y(row) + 4.0) { (tail(&it.name)) }
                line x1=(LABELS) x2=(WIDE) y1=(y(row)) y2=(y(row)) {}
                @if let Some(ms) = it.watermark_ms {
                    @if it.holds_back { line.alarm x1=(x(ms)) x2=(x(ms)) y1="0" y2=(bottom - 6.0) {} }
                    circle.alarm[it.holds_back].quiet[it.activity != Activity::Active] cx=(x(ms)) cy=(y(row)) r="5" {
                        title { (time(ms)) }
                    }
                } @else {
                    text x=(LABELS) y=(y(row) - 3.0) { "no row yet" }
                }
            }
            text x=(LABELS) y=(bottom + 8.0) { (time(first_ms)) }
            text x=(WIDE) y=(bottom + 8.0) text-anchor="end" { (time(last_ms)) }
        }
    }
}

/// The windows in rows, in each of which none overlap.
fn lanes(windows: &[Range<i64>]) -> Vec<Vec<&Range<i64>>> {
    let mut lanes: Vec<Vec<&Range<i64>>> = Vec::new();
    for window in windows {
        match lanes.iter().position(|lane| lane.last().is_some_and(|it| it.end <= window.start)) {
            Some(free) => lanes[free].push(window),
            None if lanes.len() < MAX_LANES => lanes.push(vec![window]),
            None => {}
        }
    }
    lanes
}

fn tail(name: &str) -> String {
    match name.char_indices().rev().nth(LABEL_CHARS) {
        Some((from @ 1.., _)) => format!("…{}", &name[from..]),
        _ => name.to_owned(),
    }
}

pub(super) fn throughput(rates: &[f64]) -> Markup {
    let (peak, now) = (rates.iter().copied().fold(0.0, f64::max), rates.last().copied());
    let x = |at: usize| NARROW * (1.0 - (rates.len() - 1 - at) as f64 / (SECONDS - 1) as f64);
    let point = |(at, rate): (usize, &f64)| {
        format!("{:.1},{:.1} ", x(at), FLOOR - rate / peak.max(1.0) * (FLOOR - TOP))
    };
    let points: String = rates.iter().enumerate().map(point).collect();
    html! {
        svg.throughput viewBox={ "0 0 " (NARROW) " " (TALL) } role="img" {
            @if let Some(now) = now {
                polygon.soft points={ (x(0)) "," (FLOOR) " " (points) (NARROW) "," (FLOOR) } {}
                text x="0" y="10" { "now " (HumanCount(now.round() as u64)) ", at most " (HumanCount(peak.round() as u64)) }
            }
            line x1="0" x2=(NARROW) y1=(FLOOR) y2=(FLOOR) {}
            text x="0" y=(TALL - 6.0) { (duration(SECONDS as i64 * 1000)) " ago" }
            text x=(NARROW) y=(TALL - 6.0) text-anchor="end" { "now" }
        }
    }
}

/// Rows by how far they were behind the latest before them. The delay does not cover those marked.
pub(super) fn lateness(disorder: &Disorder, delay_ms: Option<i64>) -> Markup {
    let mut buckets: Vec<_> = disorder.buckets().collect();
    buckets.truncate(buckets.iter().rposition(|(_, rows)| *rows > 0).map_or(1, |last| last + 1));
    let most = buckets.iter().map(|(_, rows)| *rows).max().unwrap_or(0);
    // On a scale of logarithms, since the few that are far behind matter most.
    let height = |rows: u64| (rows as f64).ln_1p() / (most.max(1) as f64).ln_1p() * (FLOOR - TOP);
    let (width, every) = (NARROW / buckets.len().max(10) as f64, buckets.len().div_ceil(10));
    let label = |bound_ms: i64| match bound_ms {
        1 => "in order".to_owned(),
        i64::MAX => "more".to_owned(),
        _ => format!("<{}", duration(bound_ms)),
    };
    html! {
        svg.lateness viewBox={ "0 0 " (NARROW) " " (TALL) } role="img" {
            text x="0" y="10" {
                "rows behind the latest before them, log scale"
                @if let Some(delay_ms) = delay_ms { "; the delay is " (duration(delay_ms)) }
            }
            @for (at, (bound_ms, rows)) in buckets.iter().copied().enumerate() {
                @let x = at as f64 * width;
                rect.alarm[at > 0 && delay_ms.is_some_and(|ms| bound_ms > ms)] x=(x) y=(FLOOR - height(rows)) width=(width - 2.0) height=(height(rows)) {
                    title { (label(bound_ms)) ": " (HumanCount(rows)) }
                }
                @if at % every == 0 { text x=(x) y=(TALL - 6.0) { (label(bound_ms)) } }
            }
            line x1="0" x2=(NARROW) y1=(FLOOR) y2=(FLOOR) {}
        }
    }
}
