//! The pieces of SQL text that builders write.

use std::time::Duration;

use crate::error::{Error, Result};

/// SQL, or why there is none.
pub(in crate::session) type Sql = Result<String>;

pub(in crate::session) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(in crate::session) fn interval(length: Duration) -> Sql {
    if !length.subsec_nanos().is_multiple_of(1_000_000) {
        return Err(Error::script(format!("{length:?} is no whole number of milliseconds")));
    }
    Ok(format!("INTERVAL '{}.{:03}' SECOND", length.as_secs(), length.subsec_millis()))
}
