//! A position in one statement's tokens, and the small phrases that statements share.

use std::fmt::Display;

use datafusion::common::Span;
use datafusion::sql::sqlparser::ast::{Expr, Query};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::depth::MAX_NESTING;
use super::dialect::FlinkDialect;
use super::name::{DatabaseName, Name, TableName};
use super::text::{Text, lower_first, span_of};
use crate::error::{Error, Result};
use crate::options::Options;

/// The words with which a statement can begin.
pub(in crate::sql) const FIRST_WORDS: [&str; 15] = [
    "ALTER", "CALL", "CREATE", "DESCRIBE", "DROP", "EXPLAIN", "INSERT", "RESET", "SELECT", "SET",
    "SHOW", "STOP", "USE", "VALUES", "WITH",
];

pub(in crate::sql) struct Cursor<'a> {
    parser: Parser<'a>,
    dialect: &'a FlinkDialect,
    text: &'a Text<'a>,
    /// The parser's tokens: no blanks or comments.
    tokens: Vec<TokenWithSpan>,
    /// The place of the last token before any semicolon, which may be a hint.
    end: Option<Span>,
}

fn parser<'a>(dialect: &'a FlinkDialect, tokens: &[TokenWithSpan]) -> Parser<'a> {
    // A bracket costs sqlparser up to three levels.
    Parser::new(dialect)
        .with_recursion_limit(4 * MAX_NESTING)
        .with_tokens_with_locations(tokens.to_vec())
}

fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(w) if w.quote_style.is_none() && w.value.eq_ignore_ascii_case(word))
}

impl<'a> Cursor<'a> {
    pub(in crate::sql) fn new(
        dialect: &'a FlinkDialect,
        text: &'a Text<'a>,
        tokens: &[TokenWithSpan],
    ) -> Self {
        let end = tokens.iter().rfind(|it| it.token != Token::SemiColon).and_then(span_of);
        let mut tokens = tokens.to_vec();
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        Self { parser: parser(dialect, &tokens), dialect, text, tokens, end }
    }

    /// Ends the statement before `words`, if they are yet to come, and gives a cursor for the rest.
    /// That keeps sqlparser from taking a clause after a query for an alias or a join's condition.
    pub(in crate::sql) fn split_off(&mut self, words: &str) -> Option<Self> {
        let (taken, words) = (self.parser.index(), Vec::from_iter(words.split(' ')));
        let matches = |tokens: &[TokenWithSpan]| {
            tokens.iter().zip(&words).all(|(it, word)| is_word(&it.token, word))
        };
        let at = taken + self.tokens.get(taken..)?.windows(words.len()).position(matches)?;
        let rest = Self::new(self.dialect, self.text, &self.tokens.split_off(at));
        self.end = rest.next_span().map(|next| Span::new(next.start, next.start));
        self.parser = parser(self.dialect, &self.tokens);
        (0..taken).for_each(|_| self.advance());
        Some(rest)
    }

    /// All the statement's tokens but blanks and comments.
    pub(in crate::sql) fn tokens(&self) -> &[TokenWithSpan] {
        &self.tokens
    }

    pub(in crate::sql) fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    pub(in crate::sql) fn advance(&mut self) {
        self.parser.advance_token();
    }

    pub(in crate::sql) fn at_end(&self) -> bool {
        matches!(self.peek(0), Token::SemiColon | Token::EOF)
    }

    /// The place of the next token, or of the last when there is no next.
    pub(in crate::sql) fn next_span(&self) -> Option<Span> {
        span_of(self.parser.peek_token_ref()).or_else(|| span_of(self.tokens.last()?))
    }

    /// From `start` to the end of the last token taken.
    pub(in crate::sql) fn span_since(&self, start: Option<Span>) -> Option<Span> {
        Some(start?.union_opt(&span_of(self.parser.get_current_token())))
    }

    /// Whether `words`, separated by spaces, come next in any case and without quotes.
    pub(in crate::sql) fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| is_word(self.peek(ahead), word))
    }

    pub(in crate::sql) fn sees_query(&self, ahead: usize) -> bool {
        let token = self.peek(ahead);
        *token == Token::LParen
            || ["SELECT", "WITH", "VALUES", "TABLE"].iter().any(|word| is_word(token, word))
    }

    pub(in crate::sql) fn eat(&mut self, words: &str) -> bool {
        let found = self.sees(words);
        if found {
            words.split(' ').for_each(|_| self.advance());
        }
        found
    }

    pub(in crate::sql) fn eat_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub(in crate::sql) fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    pub(in crate::sql) fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.eat_token(token) { Ok(()) } else { Err(self.expected(format_args!("`{token}`"))) }
    }

    pub(in crate::sql) fn expected(&self, what: impl Display) -> Error {
        let found = describe(self.peek(0));
        Error::script(format!("expected {what}, found {found}")).at(self.next_span())
    }

    /// Refuses `feature` as unsupported if `words` come next.
    pub(in crate::sql) fn refuse(&mut self, words: &str, feature: impl Display) -> Result<()> {
        let start = self.next_span();
        if self.eat(words) {
            let error = Error::unsupported(format!("{feature} is not supported"));
            return Err(error.at(self.span_since(start)));
        }
        Ok(())
    }

    /// Checks that nothing is left over.
    pub(in crate::sql) fn finish(&self) -> Result<()> {
        if self.at_end() { Ok(()) } else { Err(self.trailing()) }
    }

    fn trailing(&self) -> Error {
        let error = self.expected("the end of the statement");
        if *self.peek(0) == Token::Div {
            return error.with_help("a file takes single quotes, as in FROM 'data/orders.csv'");
        }
        let begins_another = FIRST_WORDS.iter().any(|word| self.sees(word));
        if begins_another { error.with_help("is a `;` missing before this?") } else { error }
    }

    pub(in crate::sql) fn name(&mut self) -> Result<Name> {
        let Token::Word(word) = self.peek(0) else { return Err(self.expected("a name")) };
        if word.value.is_empty() {
            return Err(Error::script("a name cannot be empty").at(self.next_span()));
        }
        let name = name_at(&word.value, self.next_span());
        self.advance();
        Ok(name)
    }

    pub(in crate::sql) fn database_name(&mut self) -> Result<DatabaseName> {
        let first = self.name()?;
        if self.eat_token(&Token::Period) {
            return Ok(DatabaseName { catalog: Some(first), database: self.name()? });
        }
        Ok(DatabaseName { catalog: None, database: first })
    }

    pub(in crate::sql) fn table_name(&mut self) -> Result<TableName> {
        let mut parts = vec![self.name()?];
        while self.eat_token(&Token::Period) {
            parts.push(self.name()?);
        }
        TableName::from_parts(parts)
    }

    pub(in crate::sql) fn string(&mut self) -> Result<Name> {
        // Spark's DDL may use double quotes.
        let (Token::SingleQuotedString(text)
        | Token::UnicodeStringLiteral(text)
        | Token::DoubleQuotedString(text)) = self.peek(0)
        else {
            return Err(self.expected("a string in single quotes"));
        };
        let string = name_at(text, self.next_span());
        self.advance();
        Ok(string)
    }

    /// A string, a number, a boolean or a typed string such as `DATE '2026-01-01'`, as text.
    pub(in crate::sql) fn literal(&mut self) -> Result<Name> {
        let start = self.next_span();
        let sign = if self.eat_token(&Token::Minus) { "-" } else { "" };
        let text = match self.peek(0) {
            Token::Number(digits, _) => format!("{sign}{digits}"),
            _ if !sign.is_empty() => return Err(self.expected("a number")),
            token if self.sees("TRUE") || self.sees("FALSE") => token.to_string().to_lowercase(),
            _ => {
                ["DATE", "TIME", "TIMESTAMP"].iter().any(|word| self.eat(word));
                return self.string();
            }
        };
        self.advance();
        Ok(name_at(text, self.span_since(start)))
    }

    pub(in crate::sql) fn comment(&mut self) -> Result<Option<String>> {
        self.eat("COMMENT").then(|| Ok(self.string()?.text)).transpose()
    }

    /// A key or a value of `SET`: a string, or else all the text up to `end`.
    pub(in crate::sql) fn setting_part(&mut self, what: &str, end: Option<&Token>) -> Result<Name> {
        if matches!(self.peek(0), Token::SingleQuotedString(_)) {
            return self.string();
        }
        if self.at_end() || Some(self.peek(0)) == end {
            return Err(self.expected(what));
        }
        let start = self.next_span();
        // It ends with its line, so that a missing `;` cannot swallow the next statement.
        let line = |span: Option<Span>| span.map(|span| span.start.line);
        while !self.at_end() && Some(self.peek(0)) != end && line(self.next_span()) == line(start) {
            self.advance();
        }
        let span = self.span_since(start);
        Ok(name_at(self.text.slice(span), span))
    }

    /// `(item, …)`
    pub(in crate::sql) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while !self.eat_token(&Token::RParen) {
            if !self.eat_token(&Token::Comma) {
                return Err(self.expected("`,` or `)`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `('key' = 'value', …)`
    pub(in crate::sql) fn options(&mut self, options: &mut Options) -> Result<()> {
        if self.parser.consume_tokens(&[Token::LParen, Token::RParen]) {
            return Ok(());
        }
        self.list(|cursor| {
            let key = cursor.string()?;
            cursor.expect_token(&Token::Eq)?;
            let value = cursor.string()?;
            options.insert(&key.text, &value.text, cursor.span_since(key.span));
            Ok(())
        })?;
        Ok(())
    }

    /// Parses an expression, and gives its text and its place too.
    pub(in crate::sql) fn expression(&mut self) -> Result<(Expr, &'a str, Option<Span>)> {
        let start = self.next_span();
        let ast = self.parser.parse_expr().map_err(|error| self.syntax_error(&error, start))?;
        let span = self.span_since(start);
        Ok((ast, self.text.slice(span), span))
    }

    /// Parses the query with which the statement ends, and gives its text too.
    pub(in crate::sql) fn query(&mut self) -> Result<(Box<Query>, &'a str)> {
        let start = self.next_span();
        self.refuse("TABLE", "TABLE as a query").map_err(|e| e.with_help("write SELECT * FROM"))?;
        let ast = self.parser.parse_query().map_err(|error| {
            let error = self.syntax_error(&error, start);
            self.blame_subquery(error)
        })?;
        // A syntax error comes before any complaint about what the query means.
        if !self.at_end() {
            return Err(self.trailing());
        }
        Ok((ast, self.text.slice(start.map(|start| start.union_opt(&self.end)))))
    }

    /// When a subquery in FROM has a mistake, sqlparser backs up, tries it as a join, and reports
    /// that failure instead. The attempt that gets furthest is the one that the writer meant.
    fn blame_subquery(&self, mut error: Error) -> Error {
        let place = |error: &Error| error.span().map(|span| span.start);
        for (at, pair) in self.tokens.windows(2).enumerate() {
            let opens_query = pair[0].token == Token::LParen
                && ["SELECT", "WITH", "VALUES"].iter().any(|word| is_word(&pair[1].token, word));
            if !opens_query || Some(pair[0].span.start.into()) > place(&error) {
                continue;
            }
            let dialect = FlinkDialect::new(self.tokens.len());
            let mut inner = parser(&dialect, &self.tokens[at + 1..]);
            if let Err(failure) =
                inner.parse_query().and_then(|_| inner.expect_token(&Token::RParen))
            {
                let candidate = self.syntax_error(&failure, None);
                if place(&candidate) >= place(&error) {
                    error = candidate;
                }
            }
        }
        error
    }

    /// sqlparser gives the place of an error only as the end of its message.
    fn syntax_error(&self, error: &ParserError, start: Option<Span>) -> Error {
        let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error
        else {
            return Error::script("this is nested too deeply to be parsed").at(start);
        };
        let located = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            let start = Location::new(line.parse().ok()?, column.parse().ok()?);
            Some((message, self.tokens.iter().find(|token| token.span.start == start)?))
        });
        let (message, found) = match located {
            Some((message, token)) => (message, Some(token)),
            None => (message.as_str(), None),
        };
        let expected = message.strip_prefix("Expected: ").and_then(|m| m.split_once(", found: "));
        match (expected, found) {
            (Some((what, _)), _) => {
                let quote = if what.contains(char::is_alphabetic) { "" } else { "`" };
                let token = describe(found.map_or(&Token::EOF, |found| &found.token));
                Error::script(format!("expected {quote}{what}{quote}, found {token}"))
                    .at(found.or(self.tokens.last()).and_then(span_of))
            }
            (None, Some(found)) => Error::script(lower_first(message)).at(span_of(found)),
            (None, None) => Error::script(lower_first(message)).at(self.next_span()),
        }
    }
}

fn describe(token: &Token) -> String {
    match token {
        Token::EOF => "the end of the text".to_owned(),
        Token::SingleQuotedString(_) | Token::DoubleQuotedString(_) => "a string".to_owned(),
        Token::Word(word) => format!("`{}`", word.value),
        Token::Char(c @ ('‘' | '’' | '“' | '”')) => {
            format!("the curly quote `{c}` in place of `'`")
        }
        Token::Char(c) if c.escape_debug().len() > 2 => {
            format!("the invisible character U+{:04X}", u32::from(*c))
        }
        Token::Char('\0') => "a NUL character".to_owned(),
        other => format!("`{other}`"),
    }
}

fn name_at(text: impl Into<String>, span: Option<Span>) -> Name {
    Name { text: text.into(), span }
}
