//! Between strings and bytes.

use super::prepared::Prepared;
use super::table::FunctionTable;
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::{Bytes, Text};
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::rows::Miss;

pub(super) const FUNCTIONS: FunctionTable =
    &[("ENCODE", encode), ("DECODE", decode), ("UNHEX", unhex)];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Charset {
    /// A byte for each character, up to this one.
    Narrow(u8),
    Utf8,
    /// Begins with a byte order mark.
    Utf16,
    Utf16Be,
    Utf16Le,
}

impl Charset {
    fn parse(name: &str) -> Result<Self> {
        Ok(match name.to_uppercase().replace(['-', '_'], "").as_str() {
            "USASCII" | "ASCII" => Self::Narrow(0x7f),
            "ISO88591" | "LATIN1" => Self::Narrow(0xff),
            "UTF8" => Self::Utf8,
            "UTF16" => Self::Utf16,
            "UTF16BE" => Self::Utf16Be,
            "UTF16LE" => Self::Utf16Le,
            _ => {
                return Err(Error::unsupported(format!(
                    "the character set '{name}' is not supported"
                ))
                .with_help("use UTF-8, UTF-16, UTF-16BE, UTF-16LE, US-ASCII or ISO-8859-1"));
            }
        })
    }

    /// A character that the set lacks becomes `?`.
    fn encode(self, text: &str, out: &mut Vec<u8>) {
        match self {
            Self::Narrow(last) => {
                out.extend(text.chars().map(|next| {
                    u8::try_from(next).ok().filter(|byte| *byte <= last).unwrap_or(b'?')
                }))
            }
            Self::Utf8 => out.extend(text.bytes()),
            Self::Utf16Le => out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Utf16 | Self::Utf16Be => {
                let mark = (self == Self::Utf16 && !text.is_empty()).then_some(0xfeff);
                out.extend(mark.into_iter().chain(text.encode_utf16()).flat_map(u16::to_be_bytes));
            }
        }
    }

    /// Bytes that mean nothing become U+FFFD.
    fn decode(self, bytes: &[u8], out: &mut String) {
        const UNKNOWN: char = char::REPLACEMENT_CHARACTER;
        match (self, bytes) {
            (Self::Narrow(last), _) => {
                out.extend(bytes.iter().map(|&b| if b <= last { b.into() } else { UNKNOWN }));
            }
            (Self::Utf8, _) => out.push_str(&String::from_utf8_lossy(bytes)),
            (Self::Utf16, [0xff, 0xfe, rest @ ..]) => Self::Utf16Le.decode(rest, out),
            (Self::Utf16, [0xfe, 0xff, rest @ ..]) => Self::Utf16Be.decode(rest, out),
            _ => {
                let unit =
                    if self == Self::Utf16Le { u16::from_le_bytes } else { u16::from_be_bytes };
                let (pairs, odd) = bytes.as_chunks();
                let chars = char::decode_utf16(pairs.iter().copied().map(unit));
                out.extend(chars.map(|c| c.unwrap_or(UNKNOWN)).chain(odd.iter().map(|_| UNKNOWN)));
            }
        }
    }
}

fn encode(call: Call) -> Result<Typed> {
    let call = call.takes(&[Text, Text])?;
    let charset = Prepared::new(&call, 1, Charset::parse)?;
    call.bytes(move |row, out| {
        charset.with(row, |charset| row.text(0).map(|text| charset.encode(text, out)))
    })
}

fn decode(call: Call) -> Result<Typed> {
    let call = call.takes(&[Bytes, Text])?;
    let charset = Prepared::new(&call, 1, Charset::parse)?;
    call.text(move |row, out| {
        charset.with(row, |charset| row.bytes(0).map(|bytes| charset.decode(bytes, out)))
    })
}

/// Of an odd number of digits, Flink takes the first for 0.
fn unhex(call: Call) -> Result<Typed> {
    call.takes(&[Text])?.bytes(|row, out| {
        let digit = |byte: u8| char::from(byte).to_digit(16).ok_or(Miss::Null);
        let (odd, pairs) = row.text(0)?.as_bytes().as_rchunks();
        for first in odd {
            out.push(digit(*first).map(|_| 0)?);
        }
        for [high, low] in pairs {
            out.push((digit(*high)? * 16 + digit(*low)?) as u8);
        }
        Ok(())
    })
}
