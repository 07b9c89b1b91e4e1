//! Hiding the secrets in text.
//!
//! A script that does not parse must be quoted too, and one wrong quote turns all later strings
//! inside out. So options are found by their look, wherever they stand, and whatever is malformed
//! within a list of options is hidden up to the next option.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::harmless::{address_bytes, harmless_bytes};
use super::pattern::pattern;

/// The characters that are never hidden, so that lines and mistakes in quoting still show.
const KEPT: &str = "'\"‘’“”\r\n";

struct Patterns {
    /// Ends where the first option of a list begins.
    list: Regex,
    /// The key of an option in a list, however it is quoted.
    key: Regex,
    /// A whole value, and what may follow it.
    value: Regex,
    /// Where a list makes sense again: at an option, or at its end.
    recovery: Regex,
    /// The key of an option that stands anywhere, such as in a comment.
    lone_key: Regex,
    /// A string, which may lack its end.
    string: Regex,
    /// A `SET`, with its key and its value.
    setting: Regex,
    /// A `CALL`, and an option within one of its strings, as in `'a.b=1,a.c=2'`.
    call: Regex,
    inline_option: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let (quote, key) = (r#"['"`‘’“”]"#, r"[\w.#$/-]+");
    let (single, double) = (r"'(?:[^']|'')*", r#""(?:[^"\\]|\\.)*"#);
    let word = r#"[^\s,;)'"]+"#;
    let sequel = r#"\s*(?:,|--|/\*|\*/|[);](?:[\s);,*]|\z)|\z)|\s+['"]"#;
    Patterns {
        list: pattern(&format!(
            r"(?i)(\b(?:WITH|OPTIONS|SET)\s*\()\s*(?:{quote}\w|{key}\s*=|--|/\*)"
        )),
        key: pattern(&format!(r"^(?:{quote}?({key}){quote}?\s*[=:]|{quote}({key}){quote})\s*")),
        value: pattern(&format!(r#"^({single}'|{double}"|{word})(?:{sequel})"#)),
        recovery: pattern(&format!(
            r"(?i){quote}{key}{quote}\s*=|\)\s*(?:;|\*/|\n|\z|AS\b|LIKE\b)|;[ \t\r]*(?:\n|\z)"
        )),
        lone_key: pattern(&format!(r#"['"]({key})['"]\s*=\s*"#)),
        string: pattern(&format!(r#"^(?:{single}'?|{double}"?)"#)),
        setting: pattern(&format!(
            r#"(?i)\bSET\s+(?:{quote}({key}){quote}?|([\w-]+\.{key})|({key})\s*=)\s*[=:]?\s*((?:{single}'?|{double}"|[^;\n])+)"#
        )),
        call: pattern(&format!(r"(?i)\bCALL\s(?:{single}'?|[^;'])*")),
        inline_option: pattern(&format!(r"[',]\s*([\w-]+\.{key})\s*=([^,']*)")),
    }
});

/// A script with a star for each character that may be of a secret. Lines and columns stay as they are.
pub(crate) fn mask(script: &str) -> String {
    let mut mask = Mask::new(script);
    let mut at = 0;
    while let Some(found) = PATTERNS.list.captures_at(script, at) {
        at = mask.hide_list(found.get(1).map_or(script.len(), |opening| opening.end()));
    }
    for found in PATTERNS.lone_key.captures_iter(script) {
        let start = found.get_match().end();
        if let Some(value) = PATTERNS.string.find(&script[start..]) {
            mask.hide_value(&found[1], start..start + value.end());
        }
    }
    for found in PATTERNS.setting.captures_iter(script) {
        let mut parts = found.iter().skip(1).flatten();
        if let (Some(key), Some(value)) = (parts.next(), parts.next()) {
            mask.hide_value(key.as_str(), value.range());
        }
    }
    for call in PATTERNS.call.find_iter(script) {
        for found in PATTERNS.inline_option.captures_iter(call.as_str()) {
            let end = call.start() + found.get_match().end();
            mask.hide_value(&found[1], end - found[2].len()..end);
        }
    }
    mask.hide_urls();
    mask.apply()
}

/// Any text, with stars for what its URLs may have of secrets.
pub(crate) fn mask_urls(text: String) -> String {
    if !text.contains("://") && !text.contains("jdbc:") {
        return text;
    }
    let mut mask = Mask::new(&text);
    mask.hide_urls();
    mask.apply()
}

struct Mask<'a> {
    text: &'a str,
    /// For each byte of the text.
    is_hidden: Vec<bool>,
}

impl<'a> Mask<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, is_hidden: vec![false; text.len()] }
    }

    fn apply(self) -> String {
        let hide = |(at, c)| if self.is_hidden[at] && !KEPT.contains(c) { '*' } else { c };
        self.text.char_indices().map(hide).collect()
    }

    /// Hides what is secret in the list of options that begins at `at`, and tells where it ends.
    fn hide_list(&mut self, mut at: usize) -> usize {
        let (text, mut comment_end) = (self.text, 0);
        loop {
            let rest = text[at..].trim_start_matches(|c: char| c.is_whitespace() || c == ',');
            at = text.len() - rest.len();
            match rest.as_bytes() {
                [] | [b')' | b';', ..] => return at,
                // A comment here is often an option that is no longer used.
                [b'-', b'-', ..] | [b'/', b'*', ..] | [b'*', b'/', ..] => {
                    if at >= comment_end && !rest.starts_with('*') {
                        let end = rest.find(if rest.starts_with('-') { "\n" } else { "*/" });
                        comment_end = at + end.unwrap_or(rest.len());
                    }
                    at += 2;
                }
                _ if at < comment_end => at = self.hide_option(at..comment_end),
                _ => at = self.hide_option(at..text.len()),
            }
        }
    }

    /// Hides what is secret in the first option `within` a part of a list, and tells where it ends.
    fn hide_option(&mut self, within: Range<usize>) -> usize {
        let text = &self.text[..within.end];
        let (mut key, mut start) = ("", within.start);
        if let Some(found) = PATTERNS.key.captures(&text[start..]) {
            key = found.iter().skip(1).flatten().next().map_or("", |key| key.as_str());
            start += found[0].len();
            if let Some(value) = PATTERNS.value.captures(&text[start..]) {
                self.hide_value(key, start..start + value[1].len());
                return start + value[1].len();
            }
        }
        let end = PATTERNS.recovery.find_at(text, start).map_or(text.len(), |it| it.start());
        let value_end = text[start..end].find([',', '\n']).map_or(end, |bytes| start + bytes);
        self.hide_value(key, start..value_end);
        self.is_hidden[value_end..end].fill(true);
        end
    }

    /// `place` includes any quotes.
    fn hide_value(&mut self, key: &str, place: Range<usize>) {
        let is_around = |c: char| KEPT.contains(c) || c == ' ';
        let rest = self.text[place.clone()].trim_start_matches(is_around);
        let (start, value) = (place.end - rest.len(), rest.trim_end_matches(is_around));
        self.is_hidden[start + harmless_bytes(key, value)..start + value.len()].fill(true);
    }

    /// A URL that is no option's value may well be data, so only its user and parameters count.
    fn hide_urls(&mut self) {
        static URL: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r#"\b(?:jdbc:|[\w+]+://)[^\s'"`]*(?:@|[?;][^\s'"`]*=)[^\s'"`]*"#)
        });
        for url in URL.find_iter(self.text) {
            self.is_hidden[url.start() + address_bytes(url.as_str())..url.end()].fill(true);
        }
    }
}
