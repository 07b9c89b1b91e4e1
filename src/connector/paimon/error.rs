//! The `paimon` crate's errors, without the debug output that it puts in their text.

use std::error::Error as StdError;

use crate::error::{Error, ErrorKind};
use crate::storage::from_opendal;

impl From<paimon::Error> for Error {
    fn from(error: paimon::Error) -> Self {
        describe(&error)
    }
}

fn describe(error: &paimon::Error) -> Error {
    use paimon::Error::*;
    let (kind, message, cause): (_, _, Option<&(dyn StdError + 'static)>) = match error {
        ConfigInvalid { message } | DataTypeInvalid { message } | IdentifierInvalid { message } => {
            (ErrorKind::Script, message, None)
        }
        Unsupported { message } | IoUnsupported { message } => {
            (ErrorKind::Unsupported, message, None)
        }
        DataInvalid { message, source } | UnexpectedError { message, source } => {
            (ErrorKind::Data, message, source.as_deref().map(|source| source as _))
        }
        DataUnexpected { message, source } => (ErrorKind::Data, message, Some(source.as_ref())),
        ParquetDataUnexpected { message, .. } => (ErrorKind::Data, message, None),
        ResourceExhausted { message } => {
            return Error::io(format!("out of memory: {message}"))
                .with_help("if the machine has more, raise 'windrow.memory-limit'");
        }
        // Where the message quotes the path, OpenDAL's report adds nothing to the system's.
        IoUnexpected { message, source } if message.ends_with('\'') => {
            return from_opendal(source).context(message);
        }
        IoUnexpected { message, source } => {
            let report = source.to_string();
            let path =
                report.split_once(" path: ").and_then(|(_, rest)| rest.split([',', '}']).next());
            return from_opendal(source).context(path.map_or(message.as_str(), str::trim_end));
        }
        other => return Error::data(other),
    };
    if let Some(ours) = cause.and_then(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone().context(message);
    }
    match cause.map(|cause| (cause, cause.downcast_ref())) {
        Some((_, Some(inner))) => describe(inner).context(message),
        Some((cause, None)) => Error::new(kind, cause).context(message),
        None => Error::new(kind, message),
    }
}
