//! Finding the end of a number or a string, eight bytes at a time.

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
