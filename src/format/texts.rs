//! A column of values that are still text, and still lie where a reader has found them.

use arrow::array::{Array, BinaryArray, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};

/// Where a value lies among some bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) len: u32,
}

impl Span {
    pub(super) const NULL: Self = Self { start: u32::MAX, len: 0 };
    /// A NULL for which a JSON object has no member.
    pub(super) const MISSING: Self = Self { start: u32::MAX - 1, len: 0 };

    /// The bytes must be fewer than [`MAX_BYTES`].
    #[inline(always)]
    pub(super) fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, len: len as u32 }
    }

    #[inline(always)]
    pub(super) fn is_null(self) -> bool {
        self.start >= Self::MISSING.start
    }

    /// `None` for NULL.
    #[inline(always)]
    pub(super) fn of(self, bytes: &[u8]) -> Option<&[u8]> {
        bytes.get(self.start as usize..self.start as usize + self.len as usize)
    }
}

/// The most bytes that a reader may give spans of. As many may follow for values that it has unescaped.
pub(super) const MAX_BYTES: usize = i32::MAX as usize;

#[derive(Clone, Copy)]
pub(super) struct Texts<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) spans: &'a [Span],
}

impl Texts<'_> {
    /// The values, copied together. They must not overlap.
    pub(super) fn gather(self) -> BinaryArray {
        /// A short value is copied with what follows it, since a fixed length needs no call.
        const COPIED_BYTES: usize = 16;

        let size_bytes: usize = self.spans.iter().map(|span| span.len as usize).sum();
        let (mut values, mut end) = (vec![0; size_bytes + COPIED_BYTES], 0);
        let mut offsets = Vec::with_capacity(self.spans.len() + 1);
        offsets.push(0);
        offsets.extend(self.spans.iter().map(|span| {
            let (rest, len) =
                (self.bytes.get(span.start as usize..).unwrap_or_default(), span.len as usize);
            match rest.first_chunk::<COPIED_BYTES>() {
                Some(bytes) if len <= COPIED_BYTES => {
                    values[end..end + COPIED_BYTES].copy_from_slice(bytes)
                }
                _ => values[end..end + len].copy_from_slice(&rest[..len]),
            }
            end += len;
            end as i32
        }));
        values.truncate(size_bytes);
        BinaryArray::new(OffsetBuffer::new(offsets.into()), values.into(), nulls_of(self.spans))
    }
}

pub(super) fn nulls_of(spans: &[Span]) -> Option<NullBuffer> {
    let has_nulls = spans.iter().fold(false, |has_nulls, span| has_nulls | span.is_null());
    has_nulls.then(|| BooleanBuffer::collect_bool(spans.len(), |row| !spans[row].is_null()).into())
}

/// Where each of `strings` lies in their `value_data`.
pub(super) fn spans_of(strings: &StringArray) -> Vec<Span> {
    let span = |ends: &[i32]| Span::new(ends[0] as usize, (ends[1] - ends[0]) as usize);
    let mut spans = Vec::from_iter(strings.value_offsets().windows(2).map(span));
    if let Some(nulls) = strings.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| spans[row] = Span::NULL);
    }
    spans
}

/// `bytes` as strings, if each is UTF-8.
///
/// Arrow's own check looks at one character after another where text is not ASCII. For Chinese names
/// it takes twice as long as this.
#[expect(unsafe_code)]
pub(super) fn as_strings(bytes: &BinaryArray) -> Option<StringArray> {
    let (offsets, values, nulls) = bytes.clone().into_parts();
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    let all = simdutf8::basic::from_utf8(&values[first..last]).ok()?;
    let is_boundary = |offset: &i32| all.is_char_boundary(*offset as usize - first);
    if !all.is_ascii() && !offsets.iter().all(is_boundary) {
        return None;
    }
    let offsets = match first {
        0 => offsets,
        _ => OffsetBuffer::new(ScalarBuffer::from_iter(offsets.iter().map(|it| it - first as i32))),
    };
    // SAFETY: The offsets and the NULLs are those of a valid array, moved along with its values. Those
    // values are UTF-8, and each offset lies between two characters.
    Some(unsafe {
        StringArray::new_unchecked(offsets, values.slice_with_length(first, last - first), nulls)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_strings_only_if_each_value_is_text_by_itself() {
        let of = |values: &[&[u8]]| {
            as_strings(&BinaryArray::from_iter_values(values).slice(1, values.len() - 1))
        };
        let (city, strings) = ("上海".as_bytes(), StringArray::from(vec!["上海", ""]));
        assert_eq!(of(&[b"\xff", city, b""]), Some(strings));
        assert_eq!(of(&[b"", &city[..2], &city[2..]]), None);
        assert_eq!(of(&[b"", b"\xff"]), None);
    }
}
