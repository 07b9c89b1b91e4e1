//! The one error type: what went wrong, where, and how to mend it.

use std::fmt::Display;

use arrow::error::ArrowError;
use datafusion::common::Span;
use datafusion::error::DataFusionError;

use crate::printable::printable;
use crate::secrets;

/// A result whose error is Windrow's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error of a program's own, from its streams and functions.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Whose fault an [`Error`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The script is wrong: its syntax, a name, a type or an option.
    Script,
    /// The script may be valid Flink SQL, but Windrow does not run it.
    Unsupported,
    /// A row or a value cannot be read, computed or stored.
    Data,
    /// A file or a service cannot be reached.
    Io,
    /// The job was told to stop before its end.
    Interrupted,
    /// A fault in Windrow.
    Internal,
}

/// A failure, in words for the person who wrote the script. Its text has no control character from
/// the data, and no password from a URL.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    help: Vec<String>,
    span: Option<Span>,
    /// Further mistakes that were found with it.
    others: Box<[Error]>,
}

impl Error {
    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Ways to mend it.
    pub fn help(&self) -> &[String] {
        &self.help
    }

    /// An error of a program's own connector or format.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: safe(message), help: Vec::new(), span: None, others: Box::default() }
    }

    pub(crate) fn script(message: impl Display) -> Self {
        Self::new(ErrorKind::Script, message)
    }

    pub(crate) fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn data(message: impl Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub(crate) fn io(message: impl Display) -> Self {
        Self::new(ErrorKind::Io, message)
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Adds the way out that every job has whose checkpoint is of no more use.
    pub(crate) fn with_start_over(self) -> Self {
        self.with_help("to start over, without the windows that were open, run with --fresh")
    }

    /// Adds a way to mend it.
    #[must_use]
    pub fn with_help(mut self, help: impl Display) -> Self {
        self.help.push(safe(help));
        self
    }

    pub(crate) fn without_help(self) -> Self {
        Self { help: Vec::new(), ..self }
    }

    /// Points at a place in the script, unless a more exact one is already known.
    pub(crate) fn at(mut self, span: impl Into<Option<Span>>) -> Self {
        self.span = self.span.or(span.into());
        self
    }

    /// Points at another place than before, or at none.
    pub(crate) fn moved_to(mut self, span: Option<Span>) -> Self {
        self.span = span;
        self
    }

    /// Puts what was being done, or where, before the message.
    pub(crate) fn context(mut self, context: impl Display) -> Self {
        self.message = format!("{}: {}", safe(context), self.message);
        self
    }

    /// The same error in other words.
    pub(crate) fn reworded(self, message: impl Display) -> Self {
        Self { message: safe(message), ..self }
    }

    /// Fails with the first of `errors`, which takes the others along.
    pub(crate) fn first_of(errors: impl IntoIterator<Item = Self>) -> Result<()> {
        let mut errors = errors.into_iter();
        errors.next().map_or(Ok(()), |first| Err(Self { others: errors.collect(), ..first }))
    }

    /// Itself, and the mistakes that were found with it.
    pub(crate) fn into_all(mut self) -> Vec<Self> {
        let others = std::mem::take(&mut self.others);
        [self].into_iter().chain(others).collect()
    }

    pub(crate) fn span(&self) -> Option<Span> {
        self.span
    }
}

fn safe(text: impl Display) -> String {
    secrets::mask_urls(printable(&text.to_string()).into_owned())
}

/// An [`Error`] crosses DataFusion's code unchanged, and is unwrapped on the other side.
impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let first = error.iter().next().unwrap_or(&error);
        let root = first.find_root();
        if let DataFusionError::External(external) = root
            && let Some(ours) = external.downcast_ref::<Self>()
        {
            return ours.clone();
        }
        let kind = match root {
            DataFusionError::NotImplemented(_) => ErrorKind::Unsupported,
            DataFusionError::Execution(_) | DataFusionError::ArrowError(..) => ErrorKind::Data,
            DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) => ErrorKind::Io,
            DataFusionError::Internal(_) | DataFusionError::ExecutionJoin(_) => ErrorKind::Internal,
            _ => ErrorKind::Script,
        };
        match first.diagnostic() {
            Some(diagnostic) => {
                let notes = diagnostic.notes.iter().map(|note| safe(&note.message));
                // Flink has no ANY_VALUE.
                let helps = diagnostic.helps.iter();
                let helps = helps.map(|help| safe(help.message.replace("ANY_VALUE(", "MAX(")));
                let help = notes.chain(helps).collect();
                Self { help, span: diagnostic.span, ..Self::new(kind, &diagnostic.message) }
            }
            None if matches!(root, DataFusionError::ResourcesExhausted(_)) => {
                Self::io(format!("out of memory: {}", root.message()))
                    .with_help("if the machine has more, raise 'windrow.memory-limit'")
            }
            None => Self::new(kind, root.message()),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}
