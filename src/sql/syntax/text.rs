//! A script's text, and its tokens.

use datafusion::common::{Location, Span};
use datafusion::sql::sqlparser::tokenizer::{self, Token, TokenWithSpan, Tokenizer};

use super::dialect::FlinkDialect;
use crate::error::{Error, Result};

/// Text that can be addressed by line and column, both counted in characters from one.
pub(crate) struct Text<'a> {
    text: &'a str,
    line_starts: Vec<usize>,
}

impl<'a> Text<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let later_lines = text.match_indices('\n').map(|(at, _)| at + 1);
        Self { text, line_starts: std::iter::once(0).chain(later_lines).collect() }
    }

    /// The bytes that `span` covers, if it lies in this text.
    pub(crate) fn range(&self, span: Span) -> Option<std::ops::Range<usize>> {
        let (start, end) = (self.offset(span.start)?, self.offset(span.end)?);
        (start <= end).then_some(start..end)
    }

    /// Like [`Self::range`], with the brackets at its ends, which sqlparser leaves out of a span.
    pub(crate) fn underline(&self, span: Span) -> Option<std::ops::Range<usize>> {
        let mut range = self.range(span)?;
        let (mut unopened, mut unclosed) = (0, 0);
        for token in Text::new(&self.text[range.clone()]).tokenize().unwrap_or_default() {
            match token.token {
                Token::LParen | Token::LBracket => unclosed += 1,
                Token::RParen | Token::RBracket if unclosed > 0 => unclosed -= 1,
                Token::RParen | Token::RBracket => unopened += 1,
                _ => {}
            }
        }
        for _ in 0..unopened {
            let before = self.text[..range.start].trim_end().strip_suffix(['(', '[']);
            range.start = before.map_or(range.start, str::len);
        }
        for _ in 0..unclosed {
            let after = self.text[range.end..].trim_start().strip_prefix([')', ']']);
            range.end = after.map_or(range.end, |after| self.text.len() - after.len());
        }
        Some(range)
    }

    pub(crate) fn slice(&self, span: Option<Span>) -> &'a str {
        span.and_then(|span| self.range(span)).map_or("", |range| &self.text[range])
    }

    fn offset(&self, location: Location) -> Option<usize> {
        let start = *self.line_starts.get((location.line as usize).checked_sub(1)?)?;
        let offsets = self.text[start..].char_indices().map(|(at, _)| start + at);
        offsets.chain([self.text.len()]).nth((location.column as usize).checked_sub(1)?)
    }

    pub(in crate::sql) fn tokenize(&self) -> Result<Vec<TokenWithSpan>> {
        let mut tokens = Vec::new();
        let dialect = FlinkDialect::new(0);
        if let Err(error) =
            Tokenizer::new(&dialect, self.text).tokenize_with_location_into_buf(&mut tokens)
        {
            // The token that could not be finished begins where the last good one ends.
            let start = tokens.last().map_or(tokenizer::Location::new(1, 1), |last| last.span.end);
            let end = tokenizer::Location::new(start.line, start.column + 1);
            let span = Span::new(start.into(), end.into());
            return Err(Error::script(lower_first(&error.message)).at(span));
        }
        Ok(tokens.into_iter().flat_map(split_shift).flatten().collect())
    }
}

pub(super) fn span_of(token: &TokenWithSpan) -> Option<Span> {
    Span::try_from_sqlparser_span(token.span)
}

/// Flink has no `>>` operator: those characters close two types, as in `ARRAY<ARRAY<INT>>`.
fn split_shift(token: TokenWithSpan) -> [Option<TokenWithSpan>; 2] {
    if token.token != Token::ShiftRight {
        return [Some(token), None];
    }
    let tokenizer::Span { start, end } = token.span;
    let middle = tokenizer::Location::new(start.line, start.column + 1);
    [(start, middle), (middle, end)].map(|(from, to)| Some(TokenWithSpan::at(Token::Gt, from, to)))
}

/// Makes one of sqlparser's sentences begin as our messages do.
pub(super) fn lower_first(message: &str) -> String {
    let mut chars = message.chars();
    match (chars.next(), chars.clone().next()) {
        (Some(first), Some(second)) if second.is_lowercase() => {
            first.to_lowercase().chain(chars).collect()
        }
        _ => message.to_owned(),
    }
}
