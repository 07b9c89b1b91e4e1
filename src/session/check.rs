//! Finding all that is wrong or suspect in scripts, without running them.

use std::collections::BTreeSet;
use std::fmt;

use codespan_reporting::diagnostic::Severity;
use datafusion::common::Span;

use super::{Outcome, Script, Session, Statement, Style};
use crate::error::{Error, ErrorKind, Result};
use crate::sql::{self, Change, Command, TableName, Unparsed};

/// A copy of a session in which statements are planned and never run. It writes nothing and makes
/// no connection; of the local disk it reads listings, schemas and checkpoints.
///
/// Its clones share the Paimon tables that the scripts would create, and nothing else.
pub struct Checker {
    session: Session,
    /// The tables and views whose definitions have errors.
    broken: BTreeSet<String>,
}

/// Something that a [`Checker`] has to say. Its `Display` is the message alone.
#[derive(Debug, Clone)]
pub struct Finding {
    level: Level,
    said: Error,
}

/// How much a [`Finding`] matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// A run would stop here.
    Error,
    /// It is likely a mistake, or could not be checked.
    Warning,
    /// It is good to know.
    Note,
}

impl Finding {
    /// How much it matters.
    pub fn level(&self) -> Level {
        self.level
    }

    /// Shows it in its place, as [`Script::render`] does an error.
    pub fn render(&self, script: &Script, style: Style) -> String {
        let severity = match self.level {
            Level::Error => Severity::Error,
            Level::Warning => Severity::Warning,
            Level::Note => Severity::Note,
        };
        script.render_as(severity, &self.said, style)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.said.fmt(f)
    }
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    /// A mistake in a table or a view is met at each use, and listed once.
    fn add(&mut self, level: Level, error: Error) {
        for said in error.into_all() {
            let is_same = |it: &Finding| {
                it.said.span() == said.span() && it.said.to_string() == said.to_string()
            };
            if !self.0.iter().any(is_same) {
                self.0.push(Finding { level, said });
            }
        }
    }

    fn say(&mut self, level: Level, message: impl fmt::Display, span: Option<Span>) {
        self.add(level, Error::script(message).at(span));
    }

    /// What cannot be reached from here may well be there for the run.
    fn fail(&mut self, error: Error) {
        self.add(if error.kind() == ErrorKind::Io { Level::Warning } else { Level::Error }, error);
    }
}

impl Session {
    /// A checker that starts with this session's settings, tables and functions.
    ///
    /// # Errors
    /// Only for a fault in Windrow.
    pub fn checker(&self) -> Result<Checker> {
        let session = Session { catalog: self.catalog.for_dry_run()?, ..self.copy() };
        Ok(Checker { session, broken: BTreeSet::new() })
    }
}

impl Clone for Checker {
    fn clone(&self) -> Self {
        Self { session: self.session.copy(), broken: self.broken.clone() }
    }
}

impl Checker {
    /// All its findings, in the order of their places. What the script defines stays defined.
    pub async fn check(&mut self, script: &Script) -> Vec<Finding> {
        let (mut findings, mut declared) = (Findings::default(), Vec::new());
        // The INSERTs that never end are kept, as they would run beside the later statements.
        let (mut endless, mut is_blocked, mut has_warned) = (Vec::new(), false, false);
        let statements = script.parse_each(&self.session.functions).statements;
        let last_insert =
            statements.iter().rposition(|it| it.as_ref().is_ok_and(|it| it.is_insert()));
        for (at, statement) in statements.into_iter().enumerate() {
            let statement = match statement {
                Ok(statement) => Statement(statement),
                Err(Unparsed { error, defines }) => {
                    self.broken.extend(defines.map(|name| name.table.text));
                    findings.add(Level::Error, error);
                    continue;
                }
            };
            let Statement(sql @ sql::Statement { command, span, .. }) = &statement;
            is_blocked |=
                !endless.is_empty() && (self.session.waits_for_inserts() || Some(at) > last_insert);
            if is_blocked && !std::mem::replace(&mut has_warned, true) {
                let message = "this never runs, because the job before it never ends";
                findings.say(Level::Warning, message, *span);
            }
            match self.dry_run(&statement, &mut findings).await {
                Ok(outcome) => {
                    match outcome {
                        Outcome::Rows(rows) => is_blocked |= !rows.is_bounded(),
                        Outcome::Insert(insert) if !insert.is_bounded() => endless.push(insert),
                        _ => {}
                    }
                    self.broken
                        .retain(|it| sql.defines().is_none_or(|name| name.table.text != *it));
                    declared.extend(sql.defines().cloned());
                }
                Err(error) => self.blame(sql, error, &mut findings),
            }
            self.session
                .catalog
                .take_obstacles()
                .into_iter()
                .for_each(|it| findings.fail(it.at(*span)));
            if let Command::Change(Change::Set { key, .. }) = command
                && self.session.settings_without_effect().contains(&key.text)
            {
                findings.say(Level::Note, format!("'{key}' has no effect here"), key.span);
            }
        }
        self.check_options(&declared, &mut findings).await;
        findings.0.sort_by_key(|finding| finding.said.span().map(|span| span.start));
        findings.0
    }

    /// Gives what the statement would run.
    async fn dry_run(&mut self, statement: &Statement, findings: &mut Findings) -> Result<Outcome> {
        let span = statement.0.span;
        if matches!(statement.0.command, Command::StopJob { .. }) {
            return Ok(Outcome::Done);
        }
        let mut outcome = self.session.execute(statement).await?;
        let warnings = match &mut outcome {
            Outcome::Rows(rows) => rows.warnings(),
            Outcome::Insert(insert) => {
                match insert.dry_run().await {
                    Ok(None) => {}
                    Ok(Some(place)) => {
                        findings.say(Level::Note, format!("this job fits {place}"), span)
                    }
                    Err(error) => findings.fail(error.at(span)),
                }
                insert.warnings()
            }
            Outcome::Done | Outcome::Plan(_) => &[],
        };
        warnings.iter().for_each(|warning| findings.say(Level::Warning, warning, span));
        Ok(outcome)
    }

    /// Lists the error of a statement, unless it follows from one that is listed.
    fn blame(&mut self, statement: &sql::Statement, error: Error, findings: &mut Findings) {
        match statement.uses().into_iter().find(|name| self.broken.contains(&name.table.text)) {
            Some(name) => {
                let message = format!("this is not checked, for lack of `{name}`");
                findings.say(Level::Note, message, name.span());
            }
            None => findings.fail(error),
        }
        self.broken.extend(statement.defines().map(|name| name.table.text.clone()));
    }

    /// A run checks a table's options only at its first use, which may be in no statement here.
    async fn check_options(&mut self, declared: &[TableName], findings: &mut Findings) {
        let state = self.session.state();
        for name in declared {
            if let Err(error) = self.session.catalog.check_options(name, &state).await {
                for error in error.into_all().into_iter().map(|it| it.at(name.span())) {
                    let is_listed = |it: &Finding| it.said.span() == error.span();
                    if !findings.0.iter().any(is_listed) {
                        findings.add(Level::Warning, error);
                    }
                }
            }
        }
    }
}
