//! Regular expressions in Java's syntax, run by an engine that takes linear time.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{MapBuilder, MapFieldNames, StringBuilder};
use arrow::datatypes::{DataType, Int32Type};
use regex::Regex;

use super::prepared::Prepared;
use super::table::FunctionTable;
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::{Integer, Text};
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::rows::{Cell, Miss, Row, append_text, settle};
use crate::types::SqlType;

pub(super) const FUNCTIONS: FunctionTable = &[
    ("REGEXP", |call| {
        let (call, regex) = prepare(call.takes(&[Text, Text])?)?;
        call.predicate(move |row| regex.with(row, |regex| Ok(regex.is_match(row.text(0)?))))
    }),
    ("REGEXP_EXTRACT", extract),
    ("REGEXP_SUBSTR", |call| extract(call.takes(&[Text, Text])?)),
    ("REGEXP_EXTRACT_ALL", extract_all),
    ("REGEXP_REPLACE", replace),
    ("REGEXP_COUNT", |call| measure(call, |regex, text| matches(regex, text).count())),
    ("REGEXP_INSTR", |call| {
        measure(call, |regex, text| {
            regex.find(text).map_or(0, |found| text[..found.start()].encode_utf16().count() + 1)
        })
    }),
    ("STR_TO_MAP", to_map),
    ("similar", similar),
];

fn prepare(call: Call) -> Result<(Call, Prepared<Regex>)> {
    let regex = Prepared::new(&call, 1, compile)?;
    Ok((call, regex))
}

/// `text SIMILAR TO pattern [ESCAPE character]`
fn similar(call: Call) -> Result<Typed> {
    let mut call = call.takes_optional(&[Text, Text], &[Text])?;
    let pattern =
        Call::new("similar_pattern", call.args.split_off(1), call.site).text(|row, out| {
            let escape = if row.arity() > 1 { Some(row.text(1)?.parse()) } else { None };
            let escape =
                escape.transpose().map_err(|_| Error::script("ESCAPE takes one character"))?;
            Ok(translate_similar(row.text(0)?, escape, out)?)
        })?;
    call.args.push(pattern.evaluate().transpose()?.unwrap_or(pattern));
    let (call, regex) = prepare(call)?;
    call.predicate(move |row| regex.with(row, |regex| Ok(regex.is_match(row.text(0)?))))
}

/// SQL's regular expression as one of Java's for the whole text. In Flink `.` is any character.
fn translate_similar(pattern: &str, escape: Option<char>, out: &mut String) -> Result<()> {
    let mut classes = 0_usize;
    let mut chars = pattern.chars();
    out.push_str("^(?:");
    while let Some(next) = chars.next() {
        match next {
            _ if Some(next) == escape => {
                let is_special = |c: &char| *c == next || "[]()|^-+*_%?{}".contains(*c);
                let escaped = chars.next().filter(is_special).ok_or_else(|| {
                    Error::script(format!(
                        "in '{pattern}', {next} must precede a special character"
                    ))
                })?;
                out.push_str(&regex::escape(&escaped.to_string()));
            }
            '[' if classes > 0 && chars.as_str().starts_with(':') => {
                let (name, rest) = chars.as_str().split_once(']').unwrap_or_default();
                match name {
                    ":SPACE:" => out.push(' '),
                    ":WHITESPACE:" => out.push_str("[:space:]"),
                    _ => out.extend(["[", &name.to_lowercase(), "]"]),
                }
                chars = rest.chars();
            }
            '_' if classes == 0 => out.push('.'),
            '%' if classes == 0 => out.push_str("[\\s\\S]*"),
            '\\' | '$' => out.extend(['\\', next]),
            _ => {
                classes = (classes + usize::from(next == '[')).saturating_sub((next == ']').into());
                out.push(next);
            }
        }
    }
    out.push_str(")$");
    Ok(())
}

/// Group 0, the default, is the whole match.
fn extract(call: Call) -> Result<Typed> {
    let (call, regex) =
        prepare(call.takes_optional(&[Text, Text], &[Integer])?.or_default(2, 0_i64))?;
    call.slice(move |row| {
        regex.with(row, |regex| {
            let group = group(row, regex)?;
            let text = row.text(0)?;
            let found = match group {
                0 => regex.find(text),
                _ => regex.captures(text).and_then(|groups| groups.get(group)),
            };
            found.map(|found| found.as_str()).ok_or(Miss::Null)
        })
    })
}

fn group(row: Row, regex: &Regex) -> Cell<usize> {
    usize::try_from(row.integer(2)?).ok().filter(|&n| n < regex.captures_len()).ok_or(Miss::Null)
}

fn extract_all(call: Call) -> Result<Typed> {
    let (call, regex) =
        prepare(call.takes_optional(&[Text, Text], &[Integer])?.or_default(2, 1_i64))?;
    call.kernel(DataType::new_list(DataType::Utf8, true), move |rows| {
        rows.text_lists(|row| {
            regex.with(row, |regex| {
                let group = group(row, regex)?;
                let text = row.text(0)?;
                let found = matches(regex, text).map(|whole| match group {
                    0 => Some(&text[whole]),
                    _ => Some(regex.captures_at(text, whole.start)?.get(group)?.as_str()),
                });
                Ok(found.collect::<Vec<_>>().into_iter())
            })
        })
    })
}

/// The replacement is plain text: `$1` is not a group.
fn replace(call: Call) -> Result<Typed> {
    let (call, regex) = prepare(call.takes(&[Text, Text, Text])?)?;
    call.text(move |row, out| {
        let (text, new) = (row.text(0)?, row.text(2)?);
        regex.with(row, |regex| {
            let mut copied = 0;
            for found in matches(regex, text) {
                out.extend([&text[copied..found.start], new]);
                copied = found.end;
            }
            Ok(out.write_str(&text[copied..])?)
        })
    })
}

/// Like `find_iter`, but as in Java an empty match may directly follow another match.
fn matches<'a>(regex: &'a Regex, text: &'a str) -> impl Iterator<Item = Range<usize>> {
    let mut from = Some(0);
    std::iter::from_fn(move || {
        let found = regex.find_at(text, from?)?.range();
        from = match found.is_empty() {
            true => text[found.end..].chars().next().map(|next| found.end + next.len_utf8()),
            false => Some(found.end),
        };
        Some(found)
    })
}

fn measure(call: Call, count: fn(&Regex, &str) -> usize) -> Result<Typed> {
    let (call, regex) = prepare(call.takes(&[Text, Text])?)?;
    call.number::<Int32Type>(move |row| {
        regex.with(row, |regex| Ok(count(regex, row.text(0)?) as i32))
    })
}

/// Both separators are regular expressions. Of two entries with one key, the later stays.
fn to_map(call: Call) -> Result<Typed> {
    let call = call.takes_optional(&[Text], &[Text, Text])?.or_default(1, ",").or_default(2, "=");
    let (outer, inner) = (Prepared::new(&call, 1, compile)?, Prepared::new(&call, 2, compile)?);
    let of = SqlType::Map(Box::new(SqlType::STRING), Box::new(SqlType::STRING)).to_arrow();
    call.kernel(of, move |rows| {
        let [entry, key, value] = ["entries", "key", "value"].map(str::to_owned);
        let names = Some(MapFieldNames { entry, key, value });
        let mut maps = MapBuilder::new(names, StringBuilder::new(), StringBuilder::new());
        for row in rows.iter() {
            let found = outer.with(row, |outer| {
                inner.with(row, |inner| Ok(entries(row.text(0)?, outer, inner)))
            });
            let found = settle(found)?;
            for (key, value) in found.iter().flatten() {
                append_text(maps.keys(), Some(key))?;
                append_text(maps.values(), *value)?;
            }
            maps.append(found.is_some())?;
        }
        Ok(Arc::new(maps.finish()))
    })
}

fn entries<'a>(text: &'a str, outer: &Regex, inner: &Regex) -> Vec<(&'a str, Option<&'a str>)> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for separator in separators(outer, text) {
        parts.push(&text[start..separator.start]);
        start = separator.end;
    }
    parts.push(&text[start..]);
    while parts.pop_if(|last| last.is_empty()).is_some() {}
    let mut seen = std::collections::HashSet::new();
    let entries = parts.into_iter().rev().map(|part| match separators(inner, part).next() {
        Some(separator) => (&part[..separator.start], Some(&part[separator.end..])),
        None => (part, None),
    });
    let mut entries: Vec<_> = entries.filter(|(key, _)| seen.insert(*key)).collect();
    entries.reverse();
    entries
}

/// The matches at which Java splits a text: all but an empty one at its start.
fn separators<'a>(regex: &'a Regex, text: &'a str) -> impl Iterator<Item = Range<usize>> {
    matches(regex, text).filter(|found| found.end > 0)
}

fn compile(pattern: &str) -> Result<Regex> {
    let refuse = |cause: &str| {
        Error::unsupported(format!("cannot use the regular expression '{pattern}': {cause}"))
    };
    Regex::new(&translate(pattern).map_err(refuse)?).map_err(|error| {
        // The last line has the cause; those before it draw the translated pattern.
        let message = error.to_string();
        refuse(message.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

/// Rewrites what Java and the `regex` crate both accept, but read differently.
fn translate(pattern: &str) -> Result<String, &'static str> {
    let dot_takes_all = pattern
        .split("(?")
        .skip(1)
        .any(|group| group.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 's'));
    let mut out = String::new();
    let (mut rest, mut classes, mut after_quantifier) = (pattern, 0_usize, false);
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match next {
            '\\' => rest = escape(rest, &mut out),
            '+' if after_quantifier => return Err("possessive quantifiers are not supported"),
            '.' if classes == 0 && !dot_takes_all => out.push_str(r"[^\n\r\x85\u2028\u2029]"),
            '~' => out.push_str(r"\~"),
            _ => out.push(next),
        }
        match next {
            '[' => classes += 1,
            ']' => classes = classes.saturating_sub(1),
            _ => {}
        }
        after_quantifier = classes == 0 && matches!(next, '*' | '+' | '?' | '}');
    }
    Ok(out)
}

/// Translates what follows a backslash, and returns what is left. Java's classes are ASCII.
fn escape<'a>(text: &'a str, out: &mut String) -> &'a str {
    const POSIX: [&str; 13] = [
        "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank",
        "Cntrl", "XDigit", "Space",
    ];
    let Some(next) = text.chars().next() else {
        out.push('\\');
        return text;
    };
    let rest = &text[next.len_utf8()..];
    let braced = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
    let class = |name: &str| format!("[[:{}{name}:]]", if next.is_uppercase() { "^" } else { "" });
    let (translated, rest) = match (next, braced) {
        ('d' | 'D', _) => (class("digit"), rest),
        ('w' | 'W', _) => (class("word"), rest),
        ('s' | 'S', _) => (class("space"), rest),
        ('p' | 'P', Some((name, rest))) if POSIX.contains(&name) => {
            (class(&name.to_lowercase()), rest)
        }
        ('p' | 'P' | 'x', Some((name, rest))) => (format!("\\{next}{{{name}}}"), rest),
        ('Q', _) => {
            let (quoted, rest) = rest.split_once("\\E").unwrap_or((rest, ""));
            (regex::escape(quoted), rest)
        }
        _ if next.is_ascii_alphanumeric() => (format!("\\{next}"), rest),
        _ => (regex::escape(&next.to_string()), rest),
    };
    out.push_str(&translated);
    rest
}
