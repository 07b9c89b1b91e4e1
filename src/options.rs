//! The `'key' = 'value'` options of a table.
//!
//! Whoever understands an option takes it. What nobody took is then refused with the nearest
//! spelling, so no option is ever ignored.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use datafusion::common::Span;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::secrets;

/// The `'key' = 'value'` options of a table. Whoever understands an option takes it.
///
/// Each knows its place in the script. Serialized, they have no places and no secrets.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(String, String)>", into = "Vec<(String, String)>")]
pub struct Options {
    values: BTreeMap<String, String>,
    spans: BTreeMap<String, Span>,
    /// Every key that was asked for: the spellings that an unknown one is compared with.
    known: Vec<String>,
    /// What goes before each key that is asked for.
    prefix: String,
}

impl From<Options> for Vec<(String, String)> {
    fn from(options: Options) -> Self {
        options.values.into_iter().filter(|(key, value)| !secrets::is_secret(key, value)).collect()
    }
}

impl From<Vec<(String, String)>> for Options {
    fn from(pairs: Vec<(String, String)>) -> Self {
        Self { values: pairs.into_iter().collect(), ..Self::default() }
    }
}

impl Options {
    pub(crate) fn has_secret(&self) -> bool {
        self.iter().any(|(key, value)| secrets::is_secret(key, value))
    }

    /// Sets an option. As in Flink, the last value of a repeated key holds.
    pub(crate) fn insert(&mut self, key: &str, value: &str, span: Option<Span>) {
        self.values.insert(key.to_owned(), value.to_owned());
        self.spans.extend(span.map(|span| (key.to_owned(), span)));
    }

    /// Sets all the options of `other`, such as a hint's.
    pub(crate) fn overlay(&mut self, other: &Self) {
        other.iter().for_each(|(key, value)| self.insert(key, value, other.span(key)));
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(&self.full(key)).map(String::as_str)
    }

    /// The options that are not yet taken, by key.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Where the script sets `key`.
    pub(crate) fn span(&self, key: &str) -> Option<Span> {
        self.spans.get(&self.full(key)).copied()
    }

    /// Takes an option, if it is there.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.known.push(self.full(key));
        self.values.remove(&self.full(key))
    }

    /// Lets `read` ask for `'key.json.x'` as `'json.x'`, if `prefix` is `key.`.
    pub(crate) fn within<T>(&mut self, prefix: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        prefix.clone_into(&mut self.prefix);
        let outcome = read(self);
        self.prefix.clear();
        outcome
    }

    fn full(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// Takes an option that must be there.
    ///
    /// # Errors
    /// If it is not.
    pub fn take_required(&mut self, key: &str) -> Result<String> {
        self.take(key).ok_or_else(|| self.missing(key))
    }

    /// The error for an option that is needed, and not there.
    pub(crate) fn missing(&self, key: &str) -> Error {
        let error = Error::script(format!("the option '{key}' is missing"));
        match nearest(key, self.values.keys().map(String::as_str)) {
            Some(typed) => {
                error.at(self.span(typed)).with_help(format!("'{typed}' may be a misspelling"))
            }
            None => error,
        }
    }

    /// Takes and parses an option. `expected` completes "must be …" when `parse` gives `None`.
    ///
    /// # Errors
    /// In that case.
    pub fn take_parsed<T>(
        &mut self,
        key: &str,
        expected: impl Display,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.take(key) else { return Ok(None) };
        let wrong = || {
            // An option that must be a number, a word or the like is known to be no secret.
            Error::script(format!("'{}' must be {expected}, not '{value}'", self.full(key)))
        };
        parse(&value).map(Some).ok_or_else(|| wrong().at(self.span(key)))
    }

    /// Takes an option that is one of some words, in any case.
    pub(crate) fn take_choice<T: Clone>(
        &mut self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.take_parsed(key, format!("'{}'", words.join("' or '")), |value| {
            let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value.trim()));
            chosen.map(|(_, choice)| choice.clone())
        })
    }

    pub(crate) fn take_number<T: FromStr>(
        &mut self,
        key: &str,
        expected: &str,
    ) -> Result<Option<T>> {
        self.take_parsed(key, expected, |value| value.trim().parse().ok())
    }

    /// Takes an option that is `'true'` or `'false'`.
    ///
    /// # Errors
    /// If it is anything else.
    pub fn take_bool(&mut self, key: &str) -> Result<Option<bool>> {
        self.take_parsed(key, "'true' or 'false'", |value| value.to_lowercase().parse().ok())
    }

    pub(crate) fn take_duration_ms(&mut self, key: &str) -> Result<Option<i64>> {
        self.take_parsed(key, "a duration such as '30 s'", duration_ms)
    }

    /// Takes an option such as `'30 s'`.
    ///
    /// # Errors
    /// If it is no duration.
    pub fn take_duration(&mut self, key: &str) -> Result<Option<Duration>> {
        Ok(self.take_duration_ms(key)?.map(|ms| Duration::from_millis(ms.unsigned_abs())))
    }

    /// Refuses the options that nobody took. `owner` completes "is not an option of …".
    pub(crate) fn finish(self, owner: impl Display) -> Result<()> {
        Error::first_of(self.values.keys().map(|key| {
            let error =
                Error::script(format!("'{key}' is not an option of {owner}")).at(self.span(key));
            match nearest(key, self.known.iter().map(String::as_str)) {
                Some(known) => error.with_help(format!("did you mean '{known}'?")),
                None => error,
            }
        }))
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(k, v)| (k, secrets::shown(k, v)))).finish()
    }
}

/// A size as Flink writes it: `1024`, `64 kb`, `128MB`.
pub(crate) fn size_in_bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let shift = match unit.trim_start() {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kibibytes" => 10,
        "m" | "mb" | "mebibytes" => 20,
        "g" | "gb" | "gibibytes" => 30,
        "t" | "tb" | "tebibytes" => 40,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(1 << shift).filter(|bytes| *bytes > 0)
}

/// A duration as Flink writes it: `500`, `30 s`, `1min`, `2 hours`.
pub(crate) fn duration_ms(text: &str) -> Option<i64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let unit_ms = match unit.trim_start() {
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => 1,
        "s" | "sec" | "secs" | "second" | "seconds" => 1000,
        "m" | "min" | "minute" | "minutes" => 60_000,
        "h" | "hour" | "hours" => 3_600_000,
        "d" | "day" | "days" => 86_400_000,
        _ => return None,
    };
    number.parse::<i64>().ok()?.checked_mul(unit_ms)
}

/// The candidate that `word` most likely misspells.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|known| (strsim::normalized_damerau_levenshtein(&word, &known.to_lowercase()), known))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, known)| known)
}
