//! Keeping passwords out of what Windrow says.
//!
//! No list of the ways to name a secret is complete, and scripts have options for connectors that
//! Windrow has never heard of. So the value of an option or a setting is hidden unless it is known
//! to be harmless.

mod harmless;
mod pattern;
mod script;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use self::harmless::harmless_bytes;
pub(crate) use self::script::{mask, mask_urls};

/// What stands for a secret in a listing.
const HIDDEN: &str = "******";

/// Whether `value` may be a secret, or hold one.
pub(crate) fn is_secret(key: &str, value: &str) -> bool {
    harmless_bytes(key, value) < value.len()
}

/// `value`, as far as it is known to be harmless.
pub(crate) fn shown<'a>(key: &str, value: &'a str) -> Cow<'a, str> {
    match value.split_at(harmless_bytes(key, value)) {
        (all, "") => all.into(),
        (start, _) => format!("{start}{HIDDEN}").into(),
    }
}
