//! `/*+ … */` hints, which sqlparser takes for comments.

use std::collections::BTreeMap;
use std::mem::take;

use datafusion::common::{Location, Span};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{self, Token, TokenWithSpan, Whitespace, Word};

use super::cursor::Cursor;
use super::dialect::FlinkDialect;
use super::text::{Text, span_of};
use crate::error::{Error, Result};
use crate::options::{Options, nearest};

/// Hints that choose how Flink runs a query. The rows stay the same.
const ADVICE: [&str; 6] =
    ["BROADCAST", "LOOKUP", "MULTI_JOIN", "NEST_LOOP", "SHUFFLE_HASH", "SHUFFLE_MERGE"];

/// The one option of `LOOKUP` that would change the rows.
const RETRY: &str = "retry-predicate";

/// A statement's hints, by the end of the word that each follows.
#[derive(Debug, Default)]
pub(in crate::sql) struct Hints(BTreeMap<Location, Hint>);

#[derive(Debug, Default)]
struct Hint {
    options: Options,
    /// The TTL of each table.
    ttl: Options,
    span: Option<Span>,
}

impl Hints {
    /// Finds the hints. A quoted path that has one becomes a word, because only words keep their
    /// place when sqlparser reads them as names.
    pub(in crate::sql) fn collect(text: &Text, tokens: &mut [TokenWithSpan]) -> Result<Self> {
        let mut hints = Self::default();
        let mut subject = 0;
        for at in 0..tokens.len() {
            let Token::Whitespace(blank) = &tokens[at].token else {
                subject = at;
                continue;
            };
            let Whitespace::MultiLineComment(comment) = blank else { continue };
            let Some(body) = comment.strip_prefix('+') else { continue };
            let span = span_of(&tokens[at]);
            let hint = hints.0.entry(tokens[subject].span.end.into()).or_default();
            parse(text, body, tokens[at].span.start, hint).map_err(|e| e.at(span))?;
            hint.span = span;
            if let Token::SingleQuotedString(path) = &tokens[subject].token {
                let (value, keyword) = (path.clone(), Keyword::NoKeyword);
                tokens[subject].token =
                    Token::Word(Word { value, quote_style: Some('\''), keyword });
            }
        }
        Ok(hints)
    }

    /// The options that follow the name at `span`.
    pub(in crate::sql) fn take(&mut self, span: Option<Span>) -> Options {
        self.after(span).map(|hint| take(&mut hint.options)).unwrap_or_default()
    }

    /// The TTLs that follow the SELECT at `span`.
    pub(in crate::sql) fn take_ttl(&mut self, span: Option<Span>) -> Options {
        self.after(span).map(|hint| take(&mut hint.ttl)).unwrap_or_default()
    }

    fn after(&mut self, span: Option<Span>) -> Option<&mut Hint> {
        self.0.get_mut(&span?.end)
    }

    /// Refuses a hint that nothing took.
    pub(in crate::sql) fn finish(&self) -> Result<()> {
        for Hint { options, ttl, span } in self.0.values() {
            let (message, help) = match (options.iter().next(), ttl.iter().next()) {
                (Some(_), _) => (
                    "an OPTIONS hint must follow the name of a table",
                    "as in: FROM orders /*+ OPTIONS('key' = 'value') */ AS o",
                ),
                (_, Some(_)) => (
                    "a STATE_TTL hint must follow SELECT",
                    "as in: SELECT /*+ STATE_TTL('orders' = '1 d') */ city, COUNT(*)",
                ),
                (None, None) => continue,
            };
            return Err(Error::script(message).at(*span).with_help(help));
        }
        Ok(())
    }
}

/// Parses the `body` of the comment that begins at `start`, and adds it to `hint`.
fn parse(text: &Text, body: &str, start: tokenizer::Location, hint: &mut Hint) -> Result<()> {
    let in_script = |at: tokenizer::Location| match at.line {
        1 => {
            tokenizer::Location::new(start.line, start.column + "/*+".len() as u64 + at.column - 1)
        }
        _ => tokenizer::Location::new(start.line + at.line - 1, at.column),
    };
    let mut tokens = Text::new(body).tokenize().map_err(|error| error.moved_to(None))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    for token in &mut tokens {
        token.span = tokenizer::Span::new(in_script(token.span.start), in_script(token.span.end));
    }
    let dialect = FlinkDialect::new(tokens.len());
    let mut cursor = Cursor::new(&dialect, text, &tokens);
    while *cursor.peek(0) != Token::EOF {
        if cursor.eat("OPTIONS") {
            cursor.options(&mut hint.options)?;
        } else if cursor.eat("STATE_TTL") {
            cursor.options(&mut hint.ttl)?;
        } else if ADVICE.iter().any(|advice| cursor.eat(advice)) {
            if cursor.eat_token(&Token::LParen) {
                while !matches!(cursor.peek(0), Token::RParen | Token::EOF) {
                    if matches!(cursor.peek(0), Token::SingleQuotedString(key) if key == RETRY) {
                        return Err(Error::unsupported("retrying a lookup that finds no row is not supported")
                            .with_help("use LEFT JOIN, or an interval join with the stream of the table's rows"));
                    }
                    cursor.advance();
                }
                cursor.expect_token(&Token::RParen)?;
            }
        } else {
            let name = cursor.name()?;
            let error = Error::script(format!("there is no hint `{name}`")).at(name.span);
            return Err(
                match nearest(&name.text, ADVICE.into_iter().chain(["OPTIONS", "STATE_TTL"])) {
                    Some(known) => error.with_help(format!("did you mean {known}?")),
                    None => error,
                },
            );
        }
        cursor.eat_token(&Token::Comma);
    }
    Ok(())
}
