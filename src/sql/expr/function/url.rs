//! Functions of URLs. Parts come back as written, which a normalizing parser would not allow.

use percent_encoding::percent_decode_str;
use url::form_urlencoded::byte_serialize;

use super::table::FunctionTable;
use crate::error::Result;
use crate::sql::expr::call::Param::Text;
use crate::sql::expr::call::{Call, Typed};
use crate::sql::expr::rows::Miss;

/// The schemes that Java's URL class knows. A URL with another has no parts.
const SCHEMES: [&str; 6] = ["http", "https", "ftp", "file", "mailto", "jar"];

pub(super) const FUNCTIONS: FunctionTable = &[
    ("PARSE_URL", parse_url),
    ("URL_ENCODE", |call| {
        let call = call.takes(&[Text])?;
        call.text(|row, out| row.text(0).map(|text| out.extend(byte_serialize(text.as_bytes()))))
    }),
    ("URL_DECODE", decode),
];

fn parse_url(call: Call) -> Result<Typed> {
    call.takes_optional(&[Text, Text], &[Text])?.slice(|row| {
        let name = row.text(1)?;
        let part = part(row.text(0)?, name).ok_or(Miss::Null)?;
        if row.arity() == 2 {
            return Ok(part);
        }
        let key = row.text(2)?;
        let value = part.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
        value.filter(|_| name == "QUERY").ok_or(Miss::Null)
    })
}

fn part<'a>(url: &'a str, name: &str) -> Option<&'a str> {
    let split = |text: &'a str, at: char| {
        text.split_once(at).map_or((text, None), |(before, after)| (before, Some(after)))
    };
    let (scheme, rest) = url.trim().split_once(':')?;
    let scheme = SCHEMES.into_iter().find(|known| known.eq_ignore_ascii_case(scheme))?;
    let (rest, fragment) = split(rest, '#');
    let (authority, file) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())),
        None => ("", rest),
    };
    let (user, address) =
        authority.split_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port),
        _ => (address, ""),
    };
    if !port.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (path, query) = split(file, '?');
    match name {
        "PROTOCOL" => Some(scheme),
        "AUTHORITY" => Some(authority),
        "USERINFO" => user,
        "HOST" => Some(host),
        "FILE" => Some(file),
        "PATH" => Some(path),
        "QUERY" => query,
        "REF" => fragment,
        _ => None,
    }
}

/// NULL if a `%` lacks its two digits.
fn decode(call: Call) -> Result<Typed> {
    call.takes(&[Text])?.text(|row, out| {
        let text = row.text(0)?;
        let is_escape =
            |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        if !text.split('%').skip(1).all(is_escape) {
            return Err(Miss::Null);
        }
        for (position, word) in text.split('+').enumerate() {
            out.push_str(if position > 0 { " " } else { "" });
            out.push_str(&percent_decode_str(word).decode_utf8_lossy());
        }
        Ok(())
    })
}
