//! The regular expressions by which secrets are found.

use regex::Regex;

/// Compiles a pattern that is written in the source.
pub(super) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}
