//! PRINTF, with the formats of Java's `String.format`.

use std::fmt::Write;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::prepared::Prepared;
use super::table::FunctionTable;
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::{Any, Text};
use crate::sql::expr::call::{Call, Typed, sql_name};
use crate::sql::expr::cast::render;
use crate::sql::expr::rows::{Cell, Miss};
use crate::sql::expr::time::take_digits;

pub(super) const FUNCTIONS: FunctionTable = &[("PRINTF", printf)];

/// The most that a width or a precision can be.
const MAX_WIDTH: usize = 10_000;

/// `%[position$][flags][width][.precision]conversion`
struct Specifier {
    arg: usize,
    flags: String,
    width: usize,
    precision: Option<usize>,
    conversion: char,
}

enum Piece {
    Literal(char),
    Value(Specifier),
}

/// As in Flink, a value that is missing or that its conversion does not take makes the result NULL.
fn printf(call: Call) -> Result<Typed> {
    let mut params = vec![Any; call.args.len().max(1)];
    params[0] = Text;
    let call = call.takes(&params)?;
    let is_plain = |of: &DataType| {
        of.is_numeric() || matches!(of, DataType::Utf8 | DataType::Boolean | DataType::Null)
    };
    if let Some(arg) = call.args.iter().find(|arg| !is_plain(&arg.of)) {
        let message = format!("PRINTF of {} is not supported", sql_name(&arg.of));
        return Err(Error::unsupported(message).with_help("CAST it to STRING"));
    }
    let (format, count) = (Prepared::new(&call, 0, parse)?, call.args.len());
    call.kernel(DataType::Utf8, move |rows| {
        let texts = (0..count).map(|arg| render(rows.array(arg), rows.zone));
        let texts = texts.collect::<Result<Vec<ArrayRef>>>()?;
        rows.texts(|row, out| {
            format.with(row, |pieces| {
                pieces.iter().try_for_each(|piece| match piece {
                    Piece::Literal(literal) => Ok(out.write_char(*literal)?),
                    Piece::Value(specifier) => {
                        let arg = specifier.arg;
                        let texts = texts.get(arg).ok_or(Miss::Null)?.as_string::<i32>();
                        let text = row.index(arg).ok().map(|index| texts.value(index));
                        specifier.write(text, rows.array(arg).data_type(), out)
                    }
                })
            })
        })
    })
}

fn parse(format: &str) -> Result<Vec<Piece>> {
    let (mut pieces, mut args, mut rest) = (Vec::new(), 0, format);
    while let Some((literal, after)) = rest.split_once('%') {
        pieces.extend(literal.chars().map(Piece::Literal));
        rest = after;
        pieces.push(take_piece(&mut rest, &mut args).ok_or_else(|| {
            Error::unsupported(format!("the format '{format}' is not supported")).with_help(
                format!(
                    "use %s, %b, %d, %x, %o, %f, %e, %n or %%, with the flags `-+ 0,(` \
                 and a width of at most {MAX_WIDTH}"
                ),
            )
        })?);
    }
    pieces.extend(rest.chars().map(Piece::Literal));
    Ok(pieces)
}

/// Takes what follows a `%`. `args` counts the specifiers that name no position.
fn take_piece(text: &mut &str, args: &mut usize) -> Option<Piece> {
    let number = |text: &mut &str, least| {
        take_digits(text, least, 9).map(|n| n as usize).filter(|n| *n <= MAX_WIDTH)
    };
    let mut ahead = *text;
    let position = number(&mut ahead, 1).filter(|n| *n > 0).zip(ahead.strip_prefix('$'));
    let start = position.map_or(*text, |(_, rest)| rest);
    *text = start.trim_start_matches(['-', '+', ' ', '0', ',', '(']);
    let flags = start[..start.len() - text.len()].to_owned();
    let width = number(text, 0)?;
    let mut precision = None;
    if let Some(rest) = text.strip_prefix('.') {
        *text = rest;
        precision = Some(number(text, 1)?);
    }
    let conversion = text.chars().next().filter(|c| "sSbBdxXofeEn%".contains(*c))?;
    *text = &text[1..];
    Some(match conversion {
        'n' => Piece::Literal('\n'),
        '%' => Piece::Literal('%'),
        _ => {
            *args += usize::from(position.is_none());
            let arg = position.map_or(*args, |(arg, _)| arg);
            Piece::Value(Specifier { arg, flags, width, precision, conversion })
        }
    })
}

impl Specifier {
    /// Writes a value of type `of`, from what CAST to STRING makes of it.
    fn write(&self, text: Option<&str>, of: &DataType, out: &mut String) -> Cell<()> {
        let word = |word: &str| word.chars().take(self.precision.unwrap_or(usize::MAX)).collect();
        let body: String = match (self.conversion.to_ascii_lowercase(), text) {
            ('s' | 'b', _) if self.flags.contains(|flag| flag != '-') => return Err(Miss::Null),
            ('s' | 'b', Some(text)) if *of == DataType::Boolean => word(&text.to_lowercase()),
            ('b', _) => word(if text.is_some() { "true" } else { "false" }),
            ('s', Some(text)) => word(text),
            (_, None) => word("null"),
            ('d', Some(text)) if of.is_integer() && self.precision.is_none() => self.signed(text),
            (base @ ('x' | 'o'), Some(text)) if of.is_integer() && self.precision.is_none() => {
                let unused = 64 - 8 * of.primitive_width().unwrap_or(8);
                let bits =
                    (text.parse::<i64>().map_err(|_| Miss::Null)? as u64) << unused >> unused;
                self.signed(&if base == 'x' { format!("{bits:x}") } else { format!("{bits:o}") })
            }
            ('f' | 'e', Some(text)) if of.is_floating() => self.float(text, of)?,
            _ => return Err(Miss::Null),
        };
        let body = if self.conversion.is_uppercase() { body.to_uppercase() } else { body };
        Ok(match self.flags.contains('-') {
            true => write!(out, "{body:<0$}", self.width),
            false => write!(out, "{body:>0$}", self.width),
        }?)
    }

    /// Java rounds the shortest digits of a double half up, and not its exact value.
    fn float(&self, text: &str, of: &DataType) -> Cell<String> {
        let value = match of {
            DataType::Float32 => text.parse::<f32>().map(f64::from),
            _ => text.parse(),
        };
        let Some(value) = value.ok().filter(|value| value.is_finite()) else {
            return Ok(text.to_owned());
        };
        let shortest = format!("{:e}", value.abs());
        let (mantissa, exponent) = shortest.split_once('e').ok_or(Miss::Null)?;
        let (digits, places) = (mantissa.replace('.', ""), self.precision.unwrap_or(6));
        let mut exponent = exponent.parse::<i64>().map_err(|_| Miss::Null)?;
        let is_plain = self.conversion == 'f';
        let kept = places as i64 + 1 + if is_plain { exponent } else { 0 };
        let mut digits = format!("{:0>1$}", rounded(&digits, kept), places + 1);
        if !is_plain && digits.len() > places + 1 {
            digits.pop();
            exponent += 1;
        }
        if places > 0 {
            digits.insert(digits.len() - places, '.');
        }
        if !is_plain {
            write!(digits, "e{exponent:+03}")?;
        }
        Ok(self.signed(&format!("{}{digits}", if value.is_sign_negative() { "-" } else { "" })))
    }

    /// A number with the sign, the commas and the zeros that the flags ask for.
    fn signed(&self, number: &str) -> String {
        let has = |flag| self.flags.contains(flag);
        let (before, after) = match number.starts_with('-') {
            true if has('(') => ("(", ")"),
            true => ("-", ""),
            false if has('+') => ("+", ""),
            false => (if has(' ') { " " } else { "" }, ""),
        };
        let mut digits = number.trim_start_matches('-').to_owned();
        if has(',') {
            let whole = digits.bytes().take_while(u8::is_ascii_digit).count();
            (3..whole).step_by(3).for_each(|from_end| digits.insert(whole - from_end, ','));
        }
        let width =
            if has('0') { self.width.saturating_sub(before.len() + after.len()) } else { 0 };
        format!("{before}{digits:0>width$}{after}")
    }
}

/// The first `count` of at most 17 digits, rounded half up or filled with zeros.
fn rounded(digits: &str, count: i64) -> String {
    let Ok(count) = usize::try_from(count) else { return String::new() };
    match digits.split_at_checked(count) {
        Some((kept, rest)) if rest >= "5" => (kept.parse::<u64>().unwrap_or(0) + 1).to_string(),
        Some((kept, _)) => kept.to_owned(),
        None => format!("{digits:0<count$}"),
    }
}
