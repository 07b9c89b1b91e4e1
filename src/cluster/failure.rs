//! A task's error on its way to the client. Ballista passes on only a debug print of it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::error::DataFusionError;

use crate::error::{Error, ErrorKind};

const MARK: &str = "windrow-error:";

const KINDS: [ErrorKind; 5] = [
    ErrorKind::Internal,
    ErrorKind::Script,
    ErrorKind::Unsupported,
    ErrorKind::Data,
    ErrorKind::Io,
];

/// Encodes a task's error for Ballista, which retries the task after an I/O error and gives the job
/// up after any other.
pub(super) fn wrapped(error: &Error) -> DataFusionError {
    let kind = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0);
    let parts = serde_json::json!([kind, error.to_string(), error.help()]);
    let text = format!("{MARK}{}", BASE64_STANDARD.encode(parts.to_string()));
    match error.kind() {
        ErrorKind::Io => DataFusionError::IoError(std::io::Error::other(text)),
        _ => DataFusionError::Execution(text),
    }
}

/// The error of a task, if that is what Ballista's `report` is about.
pub(super) fn unwrapped(report: &str) -> Option<Error> {
    let is_other = |c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c);
    let text = report.split_once(MARK)?.1.split(is_other).next()?;
    let (kind, message, help): (usize, String, Vec<String>) =
        serde_json::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok()?;
    Some(help.into_iter().fold(Error::new(*KINDS.get(kind)?, message), Error::with_help))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_being_printed_twice() {
        for error in
            [Error::data("a.csv, line 3: \"上海\"\n").with_help("mend it"), Error::io("no")]
        {
            let report = format!("Job failed: {:?}", format!("{:?}", wrapped(&error)));
            let back = unwrapped(&report).unwrap();
            let parts = |it: &Error| (it.kind(), it.to_string(), it.help().to_vec());
            assert_eq!(parts(&back), parts(&error));
        }
        assert!(unwrapped("the executor is gone").is_none());
    }
}
