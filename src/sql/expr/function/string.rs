//! Functions of strings. Positions count characters, from 1.

use std::fmt::Write;

use arrow::datatypes::{DataType, Int32Type};
use datafusion::functions::string::{lower, upper};

use super::table::FunctionTable;
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::{Any, Bytes, Integer, Text};
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::rows::{Cell, MAX_TEXT_BYTES, Miss, Row, too_much_text};

pub(super) const FUNCTIONS: FunctionTable = &[
    ("CHAR_LENGTH", char_length),
    ("CHARACTER_LENGTH", char_length),
    ("UPPER", |call| call.takes(&[Text])?.stock(upper(), DataType::Utf8)),
    ("LOWER", |call| call.takes(&[Text])?.stock(lower(), DataType::Utf8)),
    ("INITCAP", init_cap),
    ("CONCAT", concat),
    ("CONCAT_WS", concat_with_separator),
    ("SUBSTRING", substring),
    ("SUBSTR", substring),
    ("LEFT", |call| {
        call.takes(&[Text, Integer])?.slice(|row| Ok(cut(row.text(0)?, row.integer(1)?).0))
    }),
    ("RIGHT", right),
    ("TRIM", |call| trim(call, true, true)),
    ("BTRIM", |call| trim(call, true, true)),
    ("LTRIM", |call| trim(call, true, false)),
    ("RTRIM", |call| trim(call, false, true)),
    ("LPAD", pad),
    ("RPAD", pad),
    ("REPEAT", repeat),
    ("REPLACE", replace),
    ("REVERSE", |call| {
        let call = call.takes(&[Text])?;
        call.text(|row, out| row.text(0).map(|text| out.extend(text.chars().rev())))
    }),
    ("OVERLAY", overlay),
    ("TRANSLATE", translate),
    ("LOCATE", locate),
    ("POSITION", locate),
    ("INSTR", instr),
    ("STARTSWITH", |call| {
        call.takes(&[Bytes, Bytes])?.predicate(|row| Ok(row.bytes(0)?.starts_with(row.bytes(1)?)))
    }),
    ("ENDSWITH", |call| {
        call.takes(&[Bytes, Bytes])?.predicate(|row| Ok(row.bytes(0)?.ends_with(row.bytes(1)?)))
    }),
    ("SPLIT_INDEX", split_index),
    ("SPLIT", split),
    ("ELT", elt),
    ("ASCII", ascii),
    ("CHR", chr),
    ("IS_DIGIT", |call| classify(call, |text| text.chars().all(is_digit))),
    ("IS_ALPHA", |call| classify(call, |text| text.chars().all(char::is_alphabetic))),
    ("IS_DECIMAL", |call| classify(call, is_decimal)),
];

/// The first `count` characters, and the rest.
fn cut(text: &str, count: i64) -> (&str, &str) {
    let count = usize::try_from(count).unwrap_or(0);
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

fn char_length(call: Call) -> Result<Typed> {
    call.takes(&[Text])?.number::<Int32Type>(|row| Ok(length(row.text(0)?) as i32))
}

/// Words are runs of ASCII letters and digits.
fn init_cap(call: Call) -> Result<Typed> {
    call.takes(&[Text])?.text(|row, out| {
        let mut in_word = false;
        for next in row.text(0)?.chars() {
            out.push(if in_word { next.to_ascii_lowercase() } else { next.to_ascii_uppercase() });
            in_word = next.is_ascii_alphanumeric();
        }
        Ok(())
    })
}

fn concat(call: Call) -> Result<Typed> {
    call.takes_many(Text, 1)?.text(|row, out| {
        (0..row.arity()).try_for_each(|arg| row.text(arg).map(|text| out.push_str(text)))
    })
}

fn concat_with_separator(call: Call) -> Result<Typed> {
    call.takes_many(Text, 1)?.text(|row, out| {
        let separator = row.text(0)?;
        for (position, text) in (1..row.arity()).filter_map(|arg| row.text(arg).ok()).enumerate() {
            out.extend([if position > 0 { separator } else { "" }, text]);
        }
        Ok(())
    })
}

/// Position 0 is the first character too, and a negative position counts from the end.
fn substring(call: Call) -> Result<Typed> {
    call.takes_optional(&[Text, Integer], &[Integer])?.or_default(2, i64::MAX).slice(|row| {
        let (text, from, count) = (row.text(0)?, row.integer(1)?, row.integer(2)?);
        let skipped = if from < 0 { length(text) + from } else { (from - 1).max(0) };
        match (skipped, count) {
            (_, ..0) => Err(Miss::Null),
            (..0, _) => Ok(""),
            _ => Ok(cut(cut(text, skipped).1, count).0),
        }
    })
}

fn right(call: Call) -> Result<Typed> {
    call.takes(&[Text, Integer])?.slice(|row| {
        let text = row.text(0)?;
        Ok(cut(text, length(text).saturating_sub(row.integer(1)?)).1)
    })
}

fn trim(call: Call, start: bool, end: bool) -> Result<Typed> {
    call.takes_optional(&[Text], &[Text])?.or_default(1, " ").slice(move |row| {
        let (text, unwanted) = (row.text(0)?, row.text(1)?);
        let text = if start { text.trim_start_matches(|c| unwanted.contains(c)) } else { text };
        Ok(if end { text.trim_end_matches(|c| unwanted.contains(c)) } else { text })
    })
}

/// Refuses a result too long to keep before it is built.
fn check_size(count: i64, bytes_each: usize) -> Cell<usize> {
    let count = usize::try_from(count).unwrap_or(0);
    if count.saturating_mul(bytes_each) > MAX_TEXT_BYTES {
        return Err(too_much_text().into());
    }
    Ok(count)
}

fn pad(call: Call) -> Result<Typed> {
    let at_start = call.name == "LPAD";
    call.takes(&[Text, Integer, Text])?.text(move |row, out| {
        let (text, wanted, padding) = (row.text(0)?, row.integer(1)?, row.text(2)?);
        if wanted < 0 || padding.is_empty() {
            return Err(Miss::Null);
        }
        let text = cut(text, wanted).0;
        let missing = check_size(wanted - length(text), 1)?;
        out.push_str(if at_start { "" } else { text });
        out.extend(padding.chars().cycle().take(missing));
        out.push_str(if at_start { text } else { "" });
        Ok(())
    })
}

fn repeat(call: Call) -> Result<Typed> {
    call.takes(&[Text, Integer])?.text(|row, out| {
        let (text, count) = (row.text(0)?, row.integer(1)?);
        let count = if text.is_empty() { 0 } else { check_size(count, text.len())? };
        out.extend(std::iter::repeat_n(text, count));
        Ok(())
    })
}

fn replace(call: Call) -> Result<Typed> {
    call.takes(&[Text, Text, Text])?.text(|row, out| {
        let (text, old, new) = (row.text(0)?, row.text(1)?, row.text(2)?);
        for (position, part) in text.split(old).enumerate() {
            out.extend([if position > 0 { new } else { "" }, part]);
        }
        Ok(())
    })
}

/// A position outside the text leaves it as it is.
fn overlay(call: Call) -> Result<Typed> {
    call.takes_optional(&[Text, Text, Integer], &[Integer])?.text(|row, out| {
        let (text, new, from) = (row.text(0)?, row.text(1)?, row.integer(2)?);
        let count = if row.arity() > 3 { row.integer(3)? } else { length(new) };
        if from < 1 || from > length(text) {
            return Ok(out.write_str(text)?);
        }
        let (before, rest) = cut(text, from - 1);
        out.extend([before, new, if count > 0 { cut(rest, count).1 } else { "" }]);
        Ok(())
    })
}

fn translate(call: Call) -> Result<Typed> {
    call.takes(&[Text, Text, Text])?.text(|row, out| {
        let (old, new) = (row.text(1).unwrap_or(""), row.text(2).unwrap_or(""));
        out.extend(row.text(0)?.chars().filter_map(|next| {
            old.chars().position(|c| c == next).map_or(Some(next), |at| new.chars().nth(at))
        }));
        Ok(())
    })
}

fn locate(call: Call) -> Result<Typed> {
    let call = call.takes_optional(&[Text, Text], &[Integer])?.or_default(2, 1_i64);
    call.number::<Int32Type>(|row| {
        let (wanted, text, from) = (row.text(0)?, row.text(1)?, row.integer(2)?);
        if wanted.is_empty() {
            return Ok(1);
        }
        let (before, rest) = cut(text, from.saturating_sub(1));
        Ok(rest.find(wanted).map_or(0, |at| length(&text[..before.len() + at]) as i32 + 1))
    })
}

/// `INSTR(text, part, from, n)`: the nth match, backwards from the end if `from` is negative.
fn instr(call: Call) -> Result<Typed> {
    let mut call = call.takes_optional(&[Text, Text], &[Integer, Integer])?;
    if call.args.len() == 2 {
        call.args.reverse();
        return locate(Call { name: "LOCATE", ..call });
    }
    call.or_default(3, 1_i64).number::<Int32Type>(|row| {
        let (text, wanted, from) = (row.text(0)?, row.text(1)?, row.integer(2)?);
        let Ok(skipped) = usize::try_from(row.integer(3)?.saturating_sub(1)) else {
            return Err(Error::data("matches count from 1").into());
        };
        let starts = text.char_indices().zip(1_i64..);
        let starts = starts.filter(|((at, _), _)| text[*at..].starts_with(wanted)).map(|s| s.1);
        let found = match from {
            0 => None,
            1.. => starts.filter(|start| *start >= from).nth(skipped),
            _ => {
                let last = (length(text) + 2 - length(wanted)).saturating_add(from);
                let before: Vec<_> = starts.take_while(|start| *start <= last).collect();
                before.into_iter().nth_back(skipped)
            }
        };
        Ok(found.unwrap_or(0) as i32)
    })
}

/// The index counts from 0. An empty separator stands for white space, and a number from 1 to 255
/// for the character with that code.
fn split_index(mut call: Call) -> Result<Typed> {
    if call.type_of(1).is_integer() {
        let code = Call::new("separator", vec![call.args[1].clone()], call.site);
        call.args[1] = code.takes(&[Integer])?.text(|row, out| {
            let code = u8::try_from(row.integer(0)?).ok().filter(|code| *code > 0);
            Ok(out.write_char(code.ok_or(Miss::Null)?.into())?)
        })?;
    }
    call.takes(&[Text, Text, Integer])?.slice(|row| {
        let (text, separator) = (row.text(0)?, row.text(1)?);
        let index = usize::try_from(row.integer(2)?).map_err(|_| Miss::Null)?;
        let part = match separator {
            _ if text.is_empty() => None,
            "" => text.split(char::is_whitespace).nth(index),
            _ => text.split(separator).nth(index),
        };
        part.ok_or(Miss::Null)
    })
}

/// An empty separator splits after every character.
fn split(call: Call) -> Result<Typed> {
    call.takes(&[Text, Text])?.kernel(DataType::new_list(DataType::Utf8, true), |rows| {
        rows.text_lists(|row| {
            let (text, separator) = (row.text(0)?, row.text(1)?);
            let keeps_empty = !separator.is_empty() && !text.is_empty();
            Ok(text.split(separator).filter(move |part| keeps_empty || !part.is_empty()).map(Some))
        })
    })
}

fn elt(call: Call) -> Result<Typed> {
    fn chosen(row: Row) -> Cell<usize> {
        let arg = usize::try_from(row.integer(0)?).ok();
        arg.filter(|arg| (1..row.arity()).contains(arg)).ok_or(Miss::Null)
    }
    let has_bytes = call.args.iter().any(|arg| arg.of == DataType::Binary);
    let mut params = vec![if has_bytes { Bytes } else { Text }; call.args.len().max(2)];
    params[0] = Integer;
    let call = call.takes(&params)?;
    if has_bytes {
        return call.bytes(|row, out| row.bytes(chosen(row)?).map(|bytes| out.extend(bytes)));
    }
    call.slice(|row| row.text(chosen(row)?))
}

/// The first byte, with a sign.
fn ascii(call: Call) -> Result<Typed> {
    let first = |text: &str| text.bytes().next().map_or(0, |byte| i32::from(byte as i8));
    call.takes(&[Text])?.number::<Int32Type>(move |row| row.text(0).map(first))
}

fn chr(call: Call) -> Result<Typed> {
    call.takes(&[Integer])?.text(|row, out| {
        let code = row.integer(0)?;
        out.extend((code >= 0).then_some(char::from(code as u8)));
        Ok(())
    })
}

/// False for NULL and for an empty string. As in Flink, a number is judged by its type alone.
fn classify(call: Call, test: fn(&str) -> bool) -> Result<Typed> {
    let call = call.takes(&[Any])?;
    let of = call.type_of(0);
    if of.is_numeric() {
        let passes = match call.name {
            "IS_DIGIT" => of.is_integer(),
            "IS_DECIMAL" => !of.is_decimal(),
            _ => false,
        };
        return call.predicate(move |row| Ok(passes && row.index(0).is_ok()));
    }
    let call = call.takes(&[Text])?;
    call.predicate(move |row| Ok(row.text(0).is_ok_and(|text| !text.is_empty() && test(text))))
}

/// ASCII and full-width digits.
fn is_digit(next: char) -> bool {
    matches!(next, '0'..='9' | '０'..='９')
}

fn is_decimal(text: &str) -> bool {
    crate::sql::expr::cast::parse_float::<f64>(text).is_ok()
}
