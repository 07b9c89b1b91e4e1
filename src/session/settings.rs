//! What `SET` sets. A setting is honoured, or has no effect on any result, or is refused.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::SessionState;
use windrow_udtf::TimeOptions;

use super::emit::{self, Emit};
use super::memory::Memory;
use super::zone;
use crate::catalog::{CDC_EVENTS_DUPLICATE, DuplicateEvents, Following, RuntimeMode};
use crate::error::{Error, Result};
use crate::job::{ALLOW_UNSORTED_INPUT, Checkpointing, DROPPED_ROWS_TABLE};
use crate::options::{Options, duration_ms, nearest, size_in_bytes};
use crate::sql::{JOB_NAME, Name};
use crate::storage::S3Settings;

const PARALLELISM: &str = "parallelism.default";
const BATCH_SIZE: &str = "windrow.batch-size";
const MEMORY_LIMIT: &str = "windrow.memory-limit";
const TEMPORARY_FOLDERS: &str = "io.tmp.dirs";
const RUNTIME_MODE: &str = "execution.runtime-mode";
const TIME_ZONE: &str = "table.local-time-zone";
const IDLE_TIMEOUT: &str = "table.exec.source.idle-timeout";
const MAX_CLOCK_LEAD: &str = "windrow.max-clock-lead";
const CHECKPOINT_INTERVAL: &str = "execution.checkpointing.interval";
const CHECKPOINT_DIR: &str = "execution.checkpointing.dir";
const OLD_CHECKPOINT_DIR: &str = "state.checkpoints.dir";

/// The tasks that a cluster gives to a table or an operator.
#[cfg(feature = "ballista")]
const DEFAULT_TASKS: usize = 16;

const MAX_PARALLELISM: usize = 1024;
const MAX_BATCH_SIZE: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Rule {
    /// A whole number from one to this.
    Count(usize),
    /// One of these words, in any case.
    Choice(&'static [&'static str]),
    /// Such as `30 s`.
    Duration,
    /// A duration that is not zero.
    Interval,
    /// Such as `512 mb`.
    Size,
    /// Anything but nothing.
    Text,
    /// The name of a time zone.
    Zone,
    /// Flink has other values, but Windrow always behaves as these say.
    Only(&'static [&'static str]),
    /// It tunes a JVM cluster.
    NoEffect,
    Unsupported,
}

/// The first match holds. A key that ends in a dot stands for all that begin with it.
const RULES: &[(&str, Rule)] = &[
    (PARALLELISM, Rule::Count(MAX_PARALLELISM)),
    (BATCH_SIZE, Rule::Count(MAX_BATCH_SIZE)),
    (MEMORY_LIMIT, Rule::Size),
    (TEMPORARY_FOLDERS, Rule::Text),
    (RUNTIME_MODE, Rule::Choice(&["streaming", "batch"])),
    (TIME_ZONE, Rule::Zone),
    (emit::EARLY_FIRE, Rule::Choice(&["true", "false"])),
    (emit::EARLY_FIRE_DELAY, Rule::Duration),
    (emit::LATE_FIRE, Rule::Choice(&["true", "false"])),
    (emit::LATE_FIRE_DELAY, Rule::Duration),
    (emit::ALLOW_LATENESS, Rule::Duration),
    (emit::STATE_TTL, Rule::Duration),
    (IDLE_TIMEOUT, Rule::Duration),
    (CDC_EVENTS_DUPLICATE, Rule::Choice(&["true", "false"])),
    (MAX_CLOCK_LEAD, Rule::Duration),
    (CHECKPOINT_INTERVAL, Rule::Interval),
    (CHECKPOINT_DIR, Rule::Text),
    (OLD_CHECKPOINT_DIR, Rule::Text),
    (JOB_NAME, Rule::Text),
    (DROPPED_ROWS_TABLE, Rule::Text),
    (ALLOW_UNSORTED_INPUT, Rule::Choice(&["true", "false"])),
    ("table.dml-sync", Rule::Choice(&["true", "false"])),
    ("s3.access-key", Rule::Text),
    ("s3.access.key", Rule::Text),
    ("s3.endpoint", Rule::Text),
    ("s3.endpoint.region", Rule::Text),
    // A bucket is always named in the path.
    ("s3.path.style.access", Rule::Choice(&["true", "false"])),
    ("s3.path-style-access", Rule::Choice(&["true", "false"])),
    ("s3.region", Rule::Text),
    ("s3.secret-key", Rule::Text),
    ("s3.secret.key", Rule::Text),
    ("s3.session.token", Rule::Text),
    ("table.sql-dialect", Rule::Only(&["default"])),
    ("table.dynamic-table-options.enabled", Rule::Only(&["true"])),
    ("table.exec.legacy-cast-behaviour", Rule::Only(&["DISABLED"])),
    ("table.exec.sink.not-null-enforcer", Rule::Only(&["ERROR"])),
    ("table.exec.sink.type-length-enforcer", Rule::Only(&["IGNORE"])),
    ("table.exec.sort.default-limit", Rule::Only(&["-1"])),
    ("execution.savepoint.", Rule::Unsupported),
    ("execution.state-recovery.", Rule::Unsupported),
    ("pipeline.global-job-parameters", Rule::Unsupported),
    ("table.builtin-catalog-name", Rule::Unsupported),
    ("table.builtin-database-name", Rule::Unsupported),
    ("table.column-expansion-strategy", Rule::Unsupported),
    ("akka.", Rule::NoEffect),
    ("classloader.", Rule::NoEffect),
    ("cluster.", Rule::NoEffect),
    ("env.", Rule::NoEffect),
    ("execution.attached", Rule::NoEffect),
    ("execution.batch-shuffle-mode", Rule::NoEffect),
    ("execution.batch.", Rule::NoEffect),
    ("execution.buffer-timeout", Rule::NoEffect),
    ("execution.buffer-timeout.", Rule::NoEffect),
    ("execution.checkpointing.", Rule::NoEffect),
    ("execution.target", Rule::NoEffect),
    ("heartbeat.", Rule::NoEffect),
    ("high-availability.", Rule::NoEffect),
    ("jobmanager.", Rule::NoEffect),
    ("kubernetes.", Rule::NoEffect),
    ("metrics.", Rule::NoEffect),
    ("pekko.", Rule::NoEffect),
    ("pipeline.", Rule::NoEffect),
    ("rest.", Rule::NoEffect),
    ("restart-strategy", Rule::NoEffect),
    ("restart-strategy.", Rule::NoEffect),
    ("slotmanager.", Rule::NoEffect),
    ("sql-client.", Rule::NoEffect),
    ("state.", Rule::NoEffect),
    ("table.display.", Rule::NoEffect),
    ("table.exec.async-lookup.", Rule::NoEffect),
    ("table.exec.mini-batch.", Rule::NoEffect),
    ("table.exec.resource.", Rule::NoEffect),
    ("table.exec.sink.keyed-shuffle", Rule::NoEffect),
    ("table.exec.sink.require-on-conflict", Rule::NoEffect),
    ("table.exec.sink.upsert-materialize", Rule::NoEffect),
    ("table.generated-code.", Rule::NoEffect),
    ("table.optimizer.", Rule::NoEffect),
    ("taskmanager.", Rule::NoEffect),
    ("web.", Rule::NoEffect),
    ("yarn.", Rule::NoEffect),
];

#[derive(Default, Clone)]
pub(super) struct Settings {
    /// Every value here has passed its rule.
    values: BTreeMap<String, String>,
    without_effect: Vec<String>,
}

impl Settings {
    pub(super) fn set(&mut self, key: &Name, value: &Name) -> Result<()> {
        let text = value.text.trim();
        let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        let wrong = |expected: String| {
            Err(Error::script(format!("'{key}' must be {expected}, not '{value}'")).at(value.span))
        };
        match rule_for(key)? {
            Rule::Count(most) if !text.parse().is_ok_and(|n: usize| (1..=most).contains(&n)) => {
                return wrong(format!("a whole number from 1 to {most}"));
            }
            Rule::Choice(words) if !is_among(words) => {
                return wrong(format!("'{}'", words.join("' or '")));
            }
            Rule::Duration if duration_ms(text).is_none() => {
                return wrong("a duration such as '30 s' or '5 min'".into());
            }
            Rule::Interval if duration_ms(text).is_none_or(|ms| ms == 0) => {
                return wrong("a duration above zero, such as '5 s'".into());
            }
            Rule::Size if size_in_bytes(text).is_none() => {
                return wrong("a size such as '512 mb' or '8 gb'".into());
            }
            Rule::Text if text.is_empty() => {
                return Err(Error::script(format!("'{key}' cannot be empty")).at(value.span));
            }
            Rule::Only(words) if !is_among(words) => {
                return Err(Error::unsupported(format!("'{key}' = '{value}' is not supported"))
                    .at(value.span)
                    .with_help(format!("it can only be '{}'", words[0])));
            }
            Rule::Zone if text != zone::DEFAULT => {
                zone::arrow_name(text).map_err(|error| error.at(value.span))?;
            }
            Rule::Unsupported => {
                let error = Error::unsupported(format!("the setting '{key}' is not supported"));
                return Err(error.at(key.span));
            }
            Rule::NoEffect if !self.without_effect.contains(&key.text) => {
                self.without_effect.push(key.text.clone());
            }
            _ => {}
        }
        self.values.insert(key.text.clone(), text.to_owned());
        Ok(())
    }

    /// Restores the default of one setting, or of all.
    pub(super) fn reset(&mut self, key: Option<&Name>) -> Result<()> {
        match key {
            Some(key) => {
                rule_for(key)?;
                self.values.remove(&key.text);
            }
            None => self.values.clear(),
        }
        Ok(())
    }

    pub(super) fn values(&self) -> &BTreeMap<String, String> {
        &self.values
    }

    pub(super) fn without_effect(&self) -> &[String] {
        &self.without_effect
    }

    pub(super) fn mode(&self) -> RuntimeMode {
        match self.values.get(RUNTIME_MODE) {
            Some(mode) if mode.eq_ignore_ascii_case("batch") => RuntimeMode::Batch,
            _ => RuntimeMode::Streaming,
        }
    }

    /// Which Paimon tables a query follows. Unless a script has chosen streaming mode, only the
    /// query of an INSERT INTO, which `inserts_into`, follows a table that has no watermark.
    pub(super) fn following(&self, inserts_into: bool) -> Following {
        match (self.values.contains_key(RUNTIME_MODE), inserts_into) {
            (true, _) => Following::All,
            (false, true) => Following::Declared,
            (false, false) => Following::Watermarked,
        }
    }

    /// The session's time zone, as Arrow spells it. Unless one is set, it is the machine's.
    pub(super) fn zone(&self) -> String {
        self.chosen_zone().unwrap_or_else(|| zone::of_machine().to_owned())
    }

    /// A copy in which `zone`, as [`Self::zone`] spells it, is set, unless a zone is set already.
    pub(super) fn with_default_zone(&self, zone: &str) -> Result<Self> {
        let mut settings = self.clone();
        if self.chosen_zone().is_none() {
            let name = |text| Name { text, span: None };
            settings.set(&name(TIME_ZONE.to_owned()), &name(zone::flink_name(zone)))?;
        }
        Ok(settings)
    }

    fn chosen_zone(&self) -> Option<String> {
        self.values.get(TIME_ZONE).and_then(|name| zone::arrow_name(name).ok())
    }

    /// Whether the user has chosen the zone.
    pub(super) fn has_zone(&self) -> bool {
        self.values.contains_key(TIME_ZONE)
    }

    pub(super) fn step_rows(&self) -> Option<usize> {
        self.count(BATCH_SIZE)
    }

    pub(super) fn configure(&self, state: &mut SessionState) {
        let execution = &mut state.config_mut().options_mut().execution;
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        execution.target_partitions = self.count(PARALLELISM).unwrap_or_else(cores);
        execution.time_zone = Some(self.zone());
        execution.batch_size = self.count(BATCH_SIZE).unwrap_or(execution.batch_size);
        if self.values.get(CDC_EVENTS_DUPLICATE).is_some_and(|it| it.eq_ignore_ascii_case("true")) {
            state.config_mut().set_extension(Arc::new(DuplicateEvents));
        }
        if self.mode() == RuntimeMode::Streaming {
            let mut time = TimeOptions::of(state.config_options());
            Emit(&self.values).configure(&mut time);
            time.idle_timeout = self.duration(IDLE_TIMEOUT).filter(|timeout| !timeout.is_zero());
            time.max_clock_lead = self.duration(MAX_CLOCK_LEAD).unwrap_or(time.max_clock_lead);
            state.config_mut().options_mut().extensions.insert(time);
        }
    }

    #[cfg(feature = "ballista")]
    pub(super) fn tasks(&self) -> usize {
        self.count(PARALLELISM).unwrap_or(DEFAULT_TASKS)
    }

    /// All but the secrets, and those that are about this machine.
    #[cfg(feature = "ballista")]
    pub(super) fn of_job(&self) -> Vec<(String, String)> {
        let is_of_job = |(key, value): &(String, String)| {
            ![PARALLELISM, MEMORY_LIMIT, TEMPORARY_FOLDERS].contains(&key.as_str())
                && !crate::secrets::is_secret(key, value)
        };
        self.values.clone().into_iter().filter(is_of_job).collect()
    }

    pub(super) fn memory(&self) -> Memory {
        let lists = self.values.get(TEMPORARY_FOLDERS).into_iter().flat_map(|it| it.split(','));
        let folders = lists.flat_map(|list| std::env::split_paths(list.trim()));
        Memory {
            limit_bytes: self.values.get(MEMORY_LIMIT).and_then(|text| size_in_bytes(text)),
            folders: folders.filter(|folder| !folder.as_os_str().is_empty()).collect(),
        }
    }

    pub(super) fn checkpointing(&self, warehouse: &str) -> Checkpointing {
        let location = self.values.get(CHECKPOINT_DIR).or(self.values.get(OLD_CHECKPOINT_DIR));
        Checkpointing {
            interval_ms: self.values.get(CHECKPOINT_INTERVAL).and_then(|text| duration_ms(text)),
            location: location.cloned(),
            warehouse: warehouse.to_owned(),
            job_name: self.values.get(JOB_NAME).cloned(),
            s3: self.s3(),
        }
    }

    pub(super) fn s3(&self) -> S3Settings {
        let mut options = Options::default();
        self.values.iter().for_each(|(key, value)| options.insert(key, value, None));
        S3Settings::take(&mut options)
    }

    /// What a job should say about these settings.
    pub(super) fn warning(&self) -> Option<String> {
        Emit(&self.values).warning()
    }

    fn duration(&self, key: &str) -> Option<Duration> {
        Emit(&self.values).duration(key)
    }

    fn count(&self, key: &str) -> Option<usize> {
        self.values.get(key)?.parse().ok()
    }
}

fn rule_for(key: &Name) -> Result<Rule> {
    let covers = |known: &str| match known.ends_with('.') {
        true => key.text.starts_with(known),
        false => key.text == known,
    };
    if let Some((_, rule)) = RULES.iter().find(|(known, _)| covers(known)) {
        return Ok(*rule);
    }
    // A family of keys is compared as its beginning, with the rest as it was typed.
    let spelling = |known: &str| match known.ends_with('.') {
        true => {
            let rest = key.text.splitn(known.matches('.').count() + 1, '.').last();
            format!("{known}{}", rest.unwrap_or_default())
        }
        false => known.to_owned(),
    };
    let is_close = |known: &&str| {
        !known.ends_with('.') || strsim::damerau_levenshtein(&spelling(known), &key.text) <= 2
    };
    let known: Vec<_> =
        RULES.iter().map(|(known, _)| *known).filter(is_close).map(spelling).collect();
    let error = Error::script(format!("there is no setting '{key}'")).at(key.span);
    Err(match nearest(&key.text, known.iter().map(String::as_str)) {
        Some(near) => error.with_help(format!("did you mean '{near}'?")),
        None => error,
    })
}
