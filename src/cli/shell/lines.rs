//! Whole statements, from a line editor or from a pipe.

use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;
use std::sync::Arc;

use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Editor, Helper};
use tokio::sync::Mutex;
use windrow::{Script, Session};

use super::complete::Names;
use crate::cli::Status;
use crate::cli::terminal::Terminal;

const PROMPT: &str = "windrow> ";
const HISTORY_FILE: &str = ".windrow_history";
const HISTORY_ENTRIES: usize = 1000;

/// With no editor, they come from a pipe.
pub(super) struct Lines(Option<Arc<parking_lot::Mutex<Prompt>>>);

struct Prompt {
    editor: Editor<Names, FileHistory>,
    history: Option<PathBuf>,
    terminal: Terminal,
}

impl Lines {
    pub(super) fn open(session: &Arc<Mutex<Session>>, terminal: &Terminal) -> Result<Self, Status> {
        let prompt = io::stdin().is_terminal().then(|| Prompt::open(session, terminal));
        let prompt = prompt.transpose().map_err(|error| {
            terminal.say(format_args!("error: cannot use the terminal: {error}"));
            Status::ScriptFailed
        })?;
        Ok(Self(prompt.map(|prompt| Arc::new(prompt.into()))))
    }

    pub(super) fn is_interactive(&self) -> bool {
        self.0.is_some()
    }

    /// `None` at the end of the input.
    pub(super) async fn next(&mut self) -> io::Result<Option<String>> {
        let prompt = self.0.clone();
        let read = move || prompt.map_or_else(read_piped, |prompt| prompt.lock().read());
        tokio::task::spawn_blocking(read).await?
    }
}

impl Prompt {
    fn open(session: &Arc<Mutex<Session>>, terminal: &Terminal) -> rustyline::Result<Self> {
        let config = Config::builder().completion_type(CompletionType::List);
        let mut editor = Editor::with_config(config.max_history_size(HISTORY_ENTRIES)?.build())?;
        editor.set_helper(Some(Names::new(session)));
        // A terminal that is too simple for editing has no line to keep clear.
        if let Ok(printer) = editor.create_external_printer() {
            terminal.share_with_editor(printer);
        }
        let history = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
        // There is none at first.
        let _ = history.as_ref().map(|file| editor.load_history(file));
        Ok(Self { editor, history, terminal: terminal.clone() })
    }

    fn read(&mut self) -> io::Result<Option<String>> {
        let text = loop {
            match self.terminal.prompting(|| self.editor.readline(PROMPT)) {
                Ok(text) => break text,
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(None),
                Err(error) => return Err(io::Error::other(error)),
            }
        };
        // It is shown with its passwords hidden.
        let entry = Script::new("", text.trim()).to_string();
        self.editor.add_history_entry(entry).map_err(io::Error::other)?;
        if let Some(Err(error)) = self.history.as_ref().map(|file| self.editor.append_history(file))
        {
            self.terminal.say(format_args!("note: the history cannot be saved: {error}"));
            self.history = None;
        }
        Ok(Some(text))
    }
}

/// The last statement may lack its `;`.
fn read_piped() -> io::Result<Option<String>> {
    let (mut input, mut text) =
        (io::stdin().lock().take(Script::MAX_BYTES as u64 + 1), String::new());
    loop {
        let from = text.len();
        if input.read_line(&mut text)? == 0 {
            if input.limit() == 0 {
                return Err(io::Error::other(format!(
                    "it is over {} MiB long",
                    Script::MAX_BYTES >> 20
                )));
            }
            return Ok(Some(text).filter(|text| !text.is_empty()));
        }
        if (from == 0 || text[from..].contains(';')) && is_whole(&text) {
            return Ok(Some(text));
        }
    }
}

/// `help`, `quit` or `exit`, if `text` is that word.
pub(super) fn word_of(text: &str) -> Option<String> {
    let word = text.trim().trim_end_matches(';').trim_end().to_lowercase();
    ["help", "quit", "exit"].contains(&word.as_str()).then_some(word)
}

fn is_whole(text: &str) -> bool {
    word_of(text).is_some() || Script::new("", text).is_complete()
}

impl Validator for Names {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(if is_whole(context.input()) {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}

impl Hinter for Names {
    type Hint = String;
}

impl Highlighter for Names {}

impl Helper for Names {}
