//! Finding the end of a value, eight bytes at a time where that is possible.

/// Each of the eight bytes of a word is one, or has only its highest bit.
const ONES: u64 = u64::MAX / 255;
const HIGHS: u64 = ONES << 7;

/// The length of the number that `rest` begins with. What it means is for the converter to judge.
#[inline(always)]
pub(super) fn number(rest: &[u8]) -> Option<usize> {
    let mut length = 0;
    loop {
        if let Some(bytes) = rest[length..].first_chunk() {
            let values = u64::from_le_bytes(*bytes) ^ (ONES * u64::from(b'0'));
            let non_digits = (values.wrapping_add(ONES * (128 - 10)) | values) & HIGHS;
            length += non_digits.trailing_zeros() as usize / 8;
        }
        if !matches!(rest.get(length)?, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E') {
            return Some(length);
        }
        length += 1;
    }
}

/// The length of the text before the closing quote, if it has no escape.
#[inline(always)]
pub(super) fn plain_string(body: &[u8]) -> Option<usize> {
    const SHORT_BYTES: usize = 32;

    let mut length = 0;
    while length < SHORT_BYTES
        && let Some(bytes) = body[length..].first_chunk()
    {
        let equal = |byte: u8| {
            let differences = u64::from_le_bytes(*bytes) ^ (ONES * u64::from(byte));
            differences.wrapping_sub(ONES) & !differences & HIGHS
        };
        let found = equal(b'"') | equal(b'\\');
        length += found.trailing_zeros() as usize / 8;
        if found != 0 {
            return (body[length] == b'"').then_some(length);
        }
    }
    length += match &body[length..] {
        few if few.len() < 8 => few.iter().position(|byte| matches!(byte, b'"' | b'\\'))?,
        rest => memchr::memchr2(b'"', b'\\', rest)?,
    };
    (body[length] == b'"').then_some(length)
}

#[inline(always)]
pub(super) fn after_spaces(line: &[u8], mut at: usize) -> usize {
    while matches!(line.get(at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
        at += 1;
    }
    at
}

/// The length of the text before the closing quote, if all its escapes are valid.
pub(super) fn escaped_string(body: &[u8]) -> Option<usize> {
    let mut length = 0;
    loop {
        length += match &body[length..] {
            [b'"', ..] => return Some(length),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            rest @ [b'\\', ..] => code_unit(rest).map(|_| 6)?,
            rest => memchr::memchr2(b'"', b'\\', rest)?,
        };
    }
}

/// The UTF-16 code unit of the `\uXXXX` that `rest` begins with.
fn code_unit(rest: &[u8]) -> Option<u32> {
    let digits = rest.strip_prefix(b"\\u")?.first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)?))
}

/// Appends the text that the `body` of a string spells. Half a surrogate pair becomes `?`.
pub(super) fn unescape(mut body: &str, out: &mut String) {
    while let Some(at) = body.bytes().position(|byte| byte == b'\\') {
        out.push_str(&body[..at]);
        let escape = &body.as_bytes()[at..];
        let (code, length) = match code_unit(escape) {
            Some(high @ 0xD800..0xDC00)
                if let Some(low @ 0xDC00..0xE000) = code_unit(&escape[6..]) =>
            {
                (0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00), 12)
            }
            Some(unit) => (unit, 6),
            None => match escape[1] {
                b'b' => (0x8, 2),
                b't' => (0x9, 2),
                b'n' => (0xA, 2),
                b'f' => (0xC, 2),
                b'r' => (0xD, 2),
                itself => (itself.into(), 2),
            },
        };
        out.push(char::from_u32(code).unwrap_or('?'));
        body = &body[at + length..];
    }
    out.push_str(body);
}

/// The end of the object or array at `at`, if it is strictly JSON but for its scalars, and not deep.
pub(super) fn skip_nested(bytes: &[u8], at: usize) -> Option<usize> {
    const MAX_DEPTH: u32 = 32;

    skip_value(bytes, at, MAX_DEPTH)
}

#[inline(always)]
fn skip_value(bytes: &[u8], at: usize, depth: u32) -> Option<usize> {
    let length = match &bytes[at..] {
        [b'"', body @ ..] => plain_string(body).or_else(|| escaped_string(body))? + 2,
        rest @ [b'0'..=b'9' | b'-', ..] => number(rest)?,
        [b'{' | b'[', ..] => return skip_members(bytes, at, depth.checked_sub(1)?),
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => 4,
        [b'f', b'a', b'l', b's', b'e', ..] => 5,
        _ => return None,
    };
    Some(at + length)
}

fn skip_members(bytes: &[u8], opening: usize, depth: u32) -> Option<usize> {
    let (closing, mut at) =
        (if bytes[opening] == b'{' { b'}' } else { b']' }, after_spaces(bytes, opening + 1));
    let after = |mark, at| {
        let at = after_spaces(bytes, at);
        (*bytes.get(at)? == mark).then(|| after_spaces(bytes, at + 1))
    };
    if *bytes.get(at)? == closing {
        return Some(at + 1);
    }
    loop {
        if closing == b'}' {
            at = after(
                b':',
                bytes.get(at).filter(|it| **it == b'"').and(skip_value(bytes, at, 0))?,
            )?;
        }
        at = after_spaces(bytes, skip_value(bytes, at, depth)?);
        if *bytes.get(at)? == closing {
            return Some(at + 1);
        }
        at = after(b',', at)?;
    }
}
