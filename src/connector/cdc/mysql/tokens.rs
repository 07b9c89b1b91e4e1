//! The words of a MySQL statement, as far as they tell which tables and columns it changes.
//!
//! A parser of whole statements would have to know all that every release accepts.

use std::sync::LazyLock;

use regex::Regex;

/// A comment that is not run, the marks around one that is, a quoted text, a word, or a sign.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let skipped = r"/\*M?![0-9]*|\*/|/\*.*?\*/|(?:--\s|#)[^\n]*";
    let quoted = r#"`(?:[^`]|``)*`|"(?:[^"\\]|\\.|"")*"|'(?:[^'\\]|\\.|'')*'"#;
    Regex::new(&format!(r"(?s){skipped}|{quoted}|[0-9A-Za-z_$\x{{80}}-\x{{10FFFF}}]+|\S"))
        .expect("the pattern is valid")
});

/// The tokens of `sql`, with their quotes.
pub(super) fn tokens(sql: &str) -> impl Iterator<Item = &str> {
    let is_comment = |token: &str| ["/*", "*/", "--", "#"].iter().any(|it| token.starts_with(it));
    TOKEN.find_iter(sql).map(|it| it.as_str()).filter(move |it| !is_comment(it))
}

/// A name or a string, without its quotes.
pub(super) fn unquoted(token: &str) -> String {
    let Some(quote) = token.chars().next().filter(|it| token.len() > 1 && "`\"'".contains(*it))
    else {
        return token.to_owned();
    };
    let (mut text, mut chars) = (String::new(), token[1..token.len() - 1].chars());
    while let Some(next) = chars.next() {
        text.extend(match next {
            '\\' if quote == '\'' => chars.next().map(|escaped| match escaped {
                'n' => '\n',
                'r' => '\r',
                '0' => '\0',
                'Z' => '\x1a',
                other => other,
            }),
            _ if next == quote => chars.next(),
            _ => Some(next),
        });
    }
    text
}

/// The tokens of a statement that are yet to be read.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tokens<'a>(pub(super) &'a [&'a str]);

impl<'a> Tokens<'a> {
    /// Takes `words`, if they come next.
    pub(super) fn take(&mut self, words: &str) -> bool {
        let mut rest = self.0.iter();
        let is_next = words
            .split(' ')
            .all(|word| rest.next().is_some_and(|it| it.eq_ignore_ascii_case(word)));
        if is_next {
            self.0 = rest.as_slice();
        }
        is_next
    }

    /// Takes any number of `choices`, and tells whether there was one.
    pub(super) fn take_any(&mut self, choices: &[&str]) -> bool {
        let before = self.0.len();
        while choices.iter().any(|words| self.take(words)) {}
        self.0.len() < before
    }

    /// Whether one of `choices` comes next.
    pub(super) fn starts_with(mut self, choices: &[&str]) -> bool {
        self.take_any(choices)
    }

    pub(super) fn name(&mut self) -> Option<String> {
        self.0.split_off_first().map(|it| unquoted(it))
    }

    /// The tokens before the first `word` that is in no parentheses, and those after it.
    pub(super) fn split_at(self, word: &str) -> (Self, Option<Self>) {
        let mut depth = 0;
        let is_it = |token: &&str| {
            let is_it = depth == 0 && token.eq_ignore_ascii_case(word);
            depth += i32::from(*token == "(") - i32::from(*token == ")");
            is_it
        };
        match self.0.iter().position(is_it) {
            Some(at) => (Self(&self.0[..at]), Some(Self(&self.0[at + 1..]))),
            None => (self, None),
        }
    }

    /// The items of a list that has commas.
    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        let mut rest = Some(self);
        std::iter::from_fn(move || {
            let item;
            (item, rest) = rest?.split_at(",");
            Some(item)
        })
    }

    /// What is in the parentheses that come next.
    pub(super) fn parenthesized(mut self) -> Option<Self> {
        self.take("(").then(|| self.split_at(")").0)
    }
}
