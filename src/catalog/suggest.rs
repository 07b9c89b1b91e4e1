//! Suggesting the name that a script may have meant.

use crate::error::Error;
use crate::options::nearest;

/// Adds to `error` the `known` name that is nearest to `name`, if any is near.
pub(super) fn did_you_mean<'a>(
    error: Error,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    match nearest(name, known) {
        Some(near) if near.to_lowercase() == name.to_lowercase() => {
            error.with_help(format!("names are case-sensitive: did you mean `{near}`?"))
        }
        Some(near) => error.with_help(format!("did you mean `{near}`?")),
        None => error,
    }
}
