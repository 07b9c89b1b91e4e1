//! Sorting strings of bytes, such as rows in Arrow's row format.
//!
//! Most bits of such rows are the same in all of them: the marks of values that are not NULL, and
//! the high bits of numbers. The first bits that differ go into one integer, together with the
//! row's position. Integers sort several times as fast as strings.
//!
//! ```text
//! rows    01 80 00 00 2a 01 80 00 00 07       integers    2a 07 | 0
//!         01 80 00 00 13 01 80 00 00 09                   13 09 | 1
//! ```

/// How many words at the start of each row are looked at. Rows that agree in them are compared whole.
const WORDS: usize = 12;
const WORDS_AT_ONCE: usize = 4;

/// Fewer rows than this that agree in their integers are compared whole too.
const MANY_TIES: usize = 32;

/// The bits of one word, from the highest to the lowest in which any two rows differ.
#[derive(Clone, Copy)]
struct BitRange {
    word: usize,
    shift: u32,
    bits: u32,
}

/// The positions of `rows`, in the order of their bytes. Equal rows keep their order.
///
/// No row may be the beginning of another, which holds for those of one `RowConverter`.
pub fn byte_order(rows: &[&[u8]]) -> Vec<u32> {
    let position_bits = usize::BITS - rows.len().leading_zeros();
    let (ranges, is_whole) = differing_bits(rows, u64::BITS - position_bits);
    let pack = |(row, position): (&&[u8], u64)| {
        let key = ranges.iter().fold(0, |key, range| {
            key << range.bits | word(row, range.word) >> range.shift & ((1 << range.bits) - 1)
        });
        key << position_bits | position
    };
    let mut packed = Vec::from_iter(rows.iter().zip(0..).map(pack));
    packed.sort_unstable();
    let mut order =
        Vec::from_iter(packed.iter().map(|it| (it & ((1 << position_bits) - 1)) as u32));
    if is_whole {
        return order;
    }
    let mut rest = order.as_mut_slice();
    for ties in packed.chunk_by(|a, b| a >> position_bits == b >> position_bits) {
        let tied;
        (tied, rest) = rest.split_at_mut(ties.len());
        if tied.len() < MANY_TIES || ranges.is_empty() {
            tied.sort_by_key(|at| rows[*at as usize]);
        } else {
            // They agree in the bits that were packed, which leaves room for the next ones.
            let within = byte_order(&Vec::from_iter(tied.iter().map(|at| rows[*at as usize])));
            let sorted = Vec::from_iter(within.into_iter().map(|at| tied[at as usize]));
            tied.copy_from_slice(&sorted);
        }
    }
    order
}

/// The first bits in which the rows differ, up to `room` of them, and whether there are no more.
fn differing_bits(rows: &[&[u8]], mut room: u32) -> (Vec<BitRange>, bool) {
    let words = rows.iter().map(|row| row.len()).max().unwrap_or(0).div_ceil(8);
    let mut ranges = Vec::new();
    let masks_from = |at: usize| {
        let (first, mut masks) = (words_from(rows[0], at), [0; WORDS_AT_ONCE]);
        for words in rows.iter().map(|row| words_from(row, at)) {
            (0..WORDS_AT_ONCE).for_each(|step| masks[step] |= words[step] ^ first[step]);
        }
        masks
    };
    for (at, mask) in (0..words.min(WORDS)).step_by(WORDS_AT_ONCE).flat_map(masks_from).enumerate()
    {
        let (high, low) = (u64::BITS - mask.leading_zeros(), mask.trailing_zeros());
        let bits = high.saturating_sub(low).min(room);
        ranges.extend((bits > 0).then(|| BitRange { word: at, shift: high - bits, bits }));
        if high.saturating_sub(low) > room {
            return (ranges, false);
        }
        room -= bits;
    }
    (ranges, words <= WORDS)
}

#[inline(always)]
fn words_from(row: &[u8], at: usize) -> [u64; WORDS_AT_ONCE] {
    match row.as_chunks().0.get(at..).and_then(<[_]>::first_chunk) {
        Some(&[a, b, c, d]) => [a, b, c, d].map(u64::from_be_bytes),
        None => [word(row, at), word(row, at + 1), word(row, at + 2), word(row, at + 3)],
    }
}

/// The eight bytes from `8 * at` on, as a number that compares as they do. Zeros follow the row's end.
#[inline(always)]
fn word(row: &[u8], at: usize) -> u64 {
    match row.last_chunk() {
        _ if let Some(bytes) = row.get(8 * at..).and_then(<[u8]>::first_chunk) => {
            u64::from_be_bytes(*bytes)
        }
        Some(last) => u64::from_be_bytes(*last).unbounded_shl(8 * (8 * at + 8 - row.len()) as u32),
        None => (0..8).fold(0, |word, byte| {
            word << 8 | u64::from(row.get(8 * at + byte).copied().unwrap_or(0))
        }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn rows_come_in_the_order_of_a_stable_sort(
            shared in 0..110_usize,
            spread in prop::sample::select(vec![2_u8, 5, 255]),
            tails in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..24), 0..200),
            most in 0..24_usize,
        ) {
            // The only zero ends each row, so that none begins another.
            let row = |tail: &Vec<u8>| {
                let tail = tail.iter().take(most).map(|byte| 1 + byte % spread);
                Vec::from_iter(std::iter::repeat_n(7, shared).chain(tail).chain([0]))
            };
            let rows = Vec::from_iter(tails.iter().map(row));
            let mut expected = Vec::from_iter(0..rows.len() as u32);
            expected.sort_by_key(|at| &rows[*at as usize]);
            prop_assert_eq!(byte_order(&Vec::from_iter(rows.iter().map(Vec::as_slice))), expected);
        }
    }
}
