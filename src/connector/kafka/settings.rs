//! The options of a Kafka table. One table may be both read and written, so source and sink check
//! the same set.

use crate::format::Formats;
use std::collections::BTreeSet;
use std::fmt;

use regex::Regex;
use windrow_udtf::ChangelogMode;

use super::discovery::Interval;
use super::layout::{Flavor, Layout, list};
use super::properties::Properties;
use super::range::{Position, Range};
use crate::connector::TableSpec;
use crate::connector::loss::OnLoss;
use crate::error::{Error, Result};
use crate::options::Options;

pub(super) const ON_UNKNOWN_COMMIT: &str = "windrow.on-unknown-commit";

const MAX_TOPIC_BYTES: usize = 249;

pub(super) enum Topics {
    List(Vec<String>),
    /// It matches whole names.
    Pattern(Regex),
}

/// What to do with the messages of a transaction that may or may not have been committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OnUnknownCommit {
    Send,
    Skip,
}

pub(super) struct KafkaSettings {
    pub(super) topics: Topics,
    pub(super) properties: Properties,
    pub(super) layout: Layout,
    pub(super) range: Range,
    /// How often to look for new partitions while no message comes.
    pub(super) discovery: Interval,
    pub(super) commits_offsets: bool,
    pub(super) on_loss: OnLoss,
    /// Set if the sink is to write exactly once.
    pub(super) transactional_id: Option<String>,
    /// `None` if the job is to stop.
    pub(super) on_unknown_commit: Option<OnUnknownCommit>,
    /// Whether the sink writes only to the first partition.
    pub(super) is_fixed: bool,
}

impl KafkaSettings {
    pub(super) fn new(spec: &TableSpec, flavor: Flavor, formats: &Formats) -> Result<Self> {
        if !spec.partition_keys.is_empty() {
            return Err(Error::script("a Kafka table cannot be PARTITIONED BY"));
        }
        let mut options = spec.options.clone();
        let options = &mut options;
        let discovery = match options.take_duration("scan.topic-partition-discovery.interval")? {
            None => Interval::Default,
            Some(interval) if interval.is_zero() => Interval::Never,
            Some(interval) => Interval::Every(interval),
        };
        let on_unknown = [
            ("fail", None),
            ("send", Some(OnUnknownCommit::Send)),
            ("skip", Some(OnUnknownCommit::Skip)),
        ];
        let partitioners = [("default", false), ("round-robin", false), ("fixed", true)];
        let topics = Topics::from_options(options)?;
        let layout = Layout::from_options(spec, options, flavor, formats)?;
        // Changes with no key would be spread over the partitions, and a reader would get a delete
        // before its insert.
        let needs_one_partition =
            layout.key.is_none() && layout.changelog_mode() != ChangelogMode::InsertOnly;
        let settings = Self {
            topics,
            layout,
            range: Range::from_options(options, flavor)?,
            discovery,
            commits_offsets: options.take_bool("properties.commit.offsets.on.checkpoint")?
                != Some(false),
            on_loss: OnLoss::from_options(options)?,
            transactional_id: transactional_id(options)?,
            on_unknown_commit: options.take_choice(ON_UNKNOWN_COMMIT, &on_unknown)?.flatten(),
            is_fixed: options
                .take_choice("sink.partitioner", &partitioners)?
                .unwrap_or(needs_one_partition),
            properties: Properties::from_options(options)?,
        };
        // These change how many messages tell of a row, or how many threads move them.
        options.take_duration("sink.buffer-flush.interval")?;
        for key in ["sink.buffer-flush.max-rows", "scan.parallelism", "sink.parallelism"] {
            options.take_parsed(key, "a whole number", |text| text.parse::<u32>().ok())?;
        }
        let connector = flavor.name();
        std::mem::take(options)
            .finish(format!("the '{connector}' connector with these formats"))?;
        Ok(settings)
    }

    pub(super) fn group(&self) -> Option<&str> {
        self.properties.get("group.id")
    }

    pub(super) fn reads_committed(&self) -> bool {
        let level = self.properties.get("isolation.level");
        level.is_none_or(|level| level.eq_ignore_ascii_case("read_committed"))
    }

    /// What messages call the cluster.
    pub(super) fn kafka(&self) -> String {
        format!("Kafka at {}", self.properties.get("bootstrap.servers").unwrap_or_default())
    }

    /// What a sink does. It completes "cannot …".
    pub(super) fn writing(&self) -> String {
        format!("write '{}' to {}", self.topics, self.kafka())
    }

    /// Refuses what only a source cannot do with.
    pub(super) fn check_readable(&self) -> Result<()> {
        for position in self.range.positions() {
            if matches!(position, Position::Group(_)) && self.group().is_none() {
                return Err(Error::script(
                    "'group-offsets' needs the option 'properties.group.id'",
                )
                .with_help(
                    "that is the default 'scan.startup.mode'; 'earliest-offset' needs no group",
                ));
            }
            if matches!(position, Position::Specific(_)) && self.topics.only().is_none() {
                return Err(Error::script("'specific-offsets' needs a table with one topic"));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for KafkaSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("topics", &self.topics.to_string()).finish_non_exhaustive()
    }
}

impl Topics {
    fn from_options(options: &mut Options) -> Result<Self> {
        let names =
            options.take_parsed("topic", "names of topics, with `;` between them", |text| {
                Some(list(text))
                    .filter(|names| !names.is_empty() && names.iter().all(|it| is_name(it)))
            })?;
        let pattern = options.take_parsed("topic-pattern", "a regular expression", |pattern| {
            Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).ok()
        })?;
        match (names, pattern) {
            (Some(names), None) => Ok(Self::List(names)),
            (None, Some(pattern)) => Ok(Self::Pattern(pattern)),
            (None, None) => Err(options.missing("topic")),
            (Some(_), Some(_)) => {
                Err(Error::script("'topic' and 'topic-pattern' cannot both be set")
                    .at(options.span("topic-pattern")))
            }
        }
    }

    pub(super) fn only(&self) -> Option<&str> {
        match self {
            Self::List(names) if names.len() == 1 => Some(&names[0]),
            _ => None,
        }
    }

    /// The same text for the same topics, in whatever order they are listed.
    pub(super) fn identity(&self) -> String {
        let Self::List(names) = self else { return self.to_string() };
        let names: BTreeSet<_> = names.iter().map(String::as_str).collect();
        Vec::from_iter(names).join(";")
    }

    pub(super) fn contains(&self, topic: &str) -> bool {
        match self {
            Self::List(names) => names.iter().any(|name| name == topic),
            Self::Pattern(pattern) => {
                let is_internal = ["__consumer_offsets", "__transaction_state"].contains(&topic);
                !is_internal && is_name(topic) && pattern.is_match(topic)
            }
        }
    }
}

impl fmt::Display for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List(names) => f.write_str(&names.join(";")),
            Self::Pattern(pattern) => {
                f.write_str(&pattern.as_str()["^(?:".len()..pattern.as_str().len() - ")$".len()])
            }
        }
    }
}

fn is_name(topic: &str) -> bool {
    (1..=MAX_TOPIC_BYTES).contains(&topic.len())
        && topic.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn transactional_id(options: &mut Options) -> Result<Option<String>> {
    const PREFIX: &str = "sink.transactional-id-prefix";
    let guarantees = [("at-least-once", false), ("exactly-once", true), ("none", false)];
    let older = options.take_choice("sink.semantic", &guarantees)?;
    let is_exact = options.take_choice("sink.delivery-guarantee", &guarantees)?.or(older);
    // There is one transactional id, whatever this says.
    options.take("sink.transaction-naming-strategy");
    match (is_exact, options.take(PREFIX)) {
        (Some(true), Some(prefix)) => Ok(Some(format!("{prefix}-windrow"))),
        (Some(true), None) => {
            Err(options.missing(PREFIX).at(options.span("sink.delivery-guarantee")))
        }
        _ => Ok(None),
    }
}
