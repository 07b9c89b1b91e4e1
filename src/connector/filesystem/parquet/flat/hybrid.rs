//! Parquet's encoding of levels and of positions in a dictionary: a mix of runs of one value, and
//! of values that are packed into a few bits each.

use bytes::{Buf, Bytes};
use parquet::errors::Result;

use crate::connector::filesystem::parquet::footer::damaged;

/// Packed values come in groups of eight, so that a group has as many bytes as a value has bits.
const GROUP: usize = 8;

/// How many groups are unpacked at once.
const GROUPS_AT_ONCE: usize = 128;

/// The bytes that unpacking one group looks at: the widest group, and a word.
const REACH: usize = 40;

pub(super) enum Run<'a> {
    Repeated { value: u32, count: usize },
    Packed(&'a [u32]),
}

impl Run<'_> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Repeated { count, .. } => *count,
            Self::Packed(values) => values.len(),
        }
    }
}

#[derive(Default)]
pub(super) struct Hybrid {
    rest: Bytes,
    bits: usize,
    /// What is left of a run of one value.
    repeated: (u32, usize),
    /// What is left of a packed run: `unpacked[given..]`, and more `groups` at the start of `rest`.
    unpacked: Vec<u32>,
    given: usize,
    groups: usize,
}

impl Hybrid {
    /// Goes on with `bytes`, whose values have `bits` bits.
    pub(super) fn reset(&mut self, bytes: Bytes, bits: u8) -> Result<()> {
        if u32::from(bits) > u32::BITS {
            return Err(damaged("a page has positions of more than 32 bits"));
        }
        (self.rest, self.bits) = (bytes, bits.into());
        (self.repeated, self.given, self.groups) = ((0, 0), self.unpacked.len(), 0);
        Ok(())
    }

    /// Gives the next `count` values to `take`.
    pub(super) fn read(
        &mut self,
        mut count: usize,
        mut take: impl FnMut(Run) -> Result<()>,
    ) -> Result<()> {
        while count > 0 {
            let run = if let (value, left @ 1..) = self.repeated {
                self.repeated.1 -= left.min(count);
                Run::Repeated { value, count: left.min(count) }
            } else if self.given < self.unpacked.len() {
                let start = self.given;
                self.given = self.unpacked.len().min(start + count);
                Run::Packed(&self.unpacked[start..self.given])
            } else {
                self.advance().ok_or_else(|| damaged("a page has fewer values than it states"))?;
                continue;
            };
            count -= run.len();
            take(run)?;
        }
        Ok(())
    }

    fn advance(&mut self) -> Option<()> {
        if self.groups > 0 {
            return self.unpack();
        }
        let length = self.rest.iter().take(5).position(|byte| *byte < 0x80)? + 1;
        let header =
            self.rest[..length].iter().rfold(0, |all, byte| all << 7 | usize::from(byte & 0x7F));
        self.rest.advance(length);
        match (header & 1 == 1, header >> 1) {
            (true, count) if self.bits == 0 => self.repeated = (0, count * GROUP),
            (true, count) => self.groups = count,
            (false, count) => {
                let value = self.rest.get(..self.bits.div_ceil(8))?;
                self.repeated = (value.iter().rfold(0, |all, it| all << 8 | u32::from(*it)), count);
                self.rest.advance(value.len());
            }
        }
        Some(())
    }

    fn unpack(&mut self) -> Option<()> {
        let groups = self.groups.min(GROUPS_AT_ONCE);
        // A writer need not fill the last group of a page.
        let bytes = self.rest.len().min(groups * self.bits);
        self.unpacked.resize(groups * GROUP, 0);
        macro_rules! by_bits {
            ($($bits:literal)*) => {
                match self.bits {
                    $($bits => unpack::<$bits>(&self.rest, &mut self.unpacked),)*
                    _ => return None,
                }
            };
        }
        by_bits!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
        self.unpacked.truncate(bytes * 8 / self.bits);
        self.rest.advance(bytes);
        (self.given, self.groups) = (0, self.groups - groups);
        (bytes > 0).then_some(())
    }
}

/// With a constant width, each value is a load, a shift and a mask.
fn unpack<const BITS: usize>(bytes: &[u8], values: &mut [u32]) {
    let mut padded = [0; REACH];
    for (group, values) in values.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
        let rest = bytes.get(group * BITS..).unwrap_or_default();
        let packed = rest.first_chunk::<REACH>().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        *values = std::array::from_fn(|at| {
            let word = packed[at * BITS / 8..].first_chunk().copied().unwrap_or_default();
            (u64::from_le_bytes(word) >> (at * BITS % 8) & ((1 << BITS) - 1)) as u32
        });
    }
}
