//! Where in each partition a scan begins and ends.

use std::collections::BTreeMap;

use super::layout::Flavor;
use crate::error::Result;
use crate::options::Options;

pub(super) const RESET: &str = "properties.auto.offset.reset";

/// A value of `scan.startup.mode` or `scan.bounded.mode`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Position {
    Earliest,
    Latest,
    /// The group's offset, or else this.
    Group(Option<Box<Position>>),
    TimestampMs(i64),
    /// By partition. The others are at the group's offset, or else their earliest.
    Specific(BTreeMap<i32, i64>),
}

#[derive(Debug, Clone)]
pub(super) struct Range {
    pub(super) start: Position,
    pub(super) end: Option<Position>,
}

impl Range {
    pub(super) fn from_options(options: &mut Options, flavor: Flavor) -> Result<Self> {
        let fallback = |position| Some(Box::new(position));
        let resets = [
            ("earliest", fallback(Position::Earliest)),
            ("latest", fallback(Position::Latest)),
            ("none", None),
        ];
        let group = Position::Group(options.take_choice(RESET, &resets)?.flatten());
        let earliest = ("earliest-offset", Some(Position::Earliest));
        let start = position(options, "scan.startup", earliest, group.clone())?;
        let end = position(options, "scan.bounded", ("unbounded", None), Position::Group(None))?;
        // A key's last row may be anywhere in the topic.
        let usual = if flavor == Flavor::Upsert { Position::Earliest } else { group };
        Ok(Self { start: start.flatten().unwrap_or(usual), end: end.flatten() })
    }

    pub(super) fn positions(&self) -> impl Iterator<Item = &Position> {
        [&self.start].into_iter().chain(&self.end)
    }
}

/// Takes the mode with this `prefix` and the options that go with it. It has one `own` choice.
fn position(
    options: &mut Options,
    prefix: &str,
    own: (&str, Option<Position>),
    group: Position,
) -> Result<Option<Option<Position>>> {
    let (time_key, offsets_key) =
        (format!("{prefix}.timestamp-millis"), format!("{prefix}.specific-offsets"));
    let time_ms = options.take_parsed(&time_key, "milliseconds since 1970", |text| {
        text.trim().parse().ok().filter(|ms| *ms >= 0)
    })?;
    let like = "like 'partition:0,offset:42;partition:1,offset:300'";
    let offsets = options.take_parsed(&offsets_key, like, specific_offsets)?;
    let choices = [
        (own.0, Ok(own.1)),
        ("latest-offset", Ok(Some(Position::Latest))),
        ("group-offsets", Ok(Some(group))),
        ("timestamp", time_ms.map(|ms| Some(Position::TimestampMs(ms))).ok_or(time_key)),
        ("specific-offsets", offsets.map(|all| Some(Position::Specific(all))).ok_or(offsets_key)),
    ];
    let mode = format!("{prefix}.mode");
    let chosen = options.take_choice(&mode, &choices)?.transpose();
    chosen.map_err(|key| options.missing(&key).at(options.span(&mode)))
}

fn specific_offsets(text: &str) -> Option<BTreeMap<i32, i64>> {
    let pair = |pair: &str| {
        let (partition, offset) = pair.split_once(',')?;
        let offset = offset.trim().strip_prefix("offset:")?.parse().ok().filter(|n| *n >= 0)?;
        Some((partition.trim().strip_prefix("partition:")?.parse().ok()?, offset))
    };
    text.trim().trim_end_matches(';').split(';').map(pair).collect()
}
