//! JSON lines whose members come in the order of the line before, parsed straight to their types.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::ByCity;

fn after<'a>(line: &'a [u8], expected: &str) -> &'a [u8] {
    line.strip_prefix(expected.as_bytes()).expect("a line is not like the others")
}

/// Passes over up to sixteen digits, a word at a time.
fn skip_digits(rest: &[u8]) -> &[u8] {
    const ONES: u128 = u128::MAX / 255;
    let values = u128::from_le_bytes(*rest.first_chunk().unwrap()) ^ (ONES * u128::from(b'0'));
    let others = (values.wrapping_add(ONES * 118) | values) & (ONES << 7);
    &rest[others.trailing_zeros() as usize / 8..]
}

/// Up to seven digits, without a branch on how many they are. Gives their value and their count.
fn digits(rest: &[u8]) -> (i64, usize) {
    const ONES: u64 = u64::MAX / 255;
    let values = u64::from_le_bytes(*rest.first_chunk().unwrap()) ^ (ONES * u64::from(b'0'));
    let count = ((values.wrapping_add(ONES * 118) | values) & (ONES << 7)).trailing_zeros() / 8;
    let mut v = values.unbounded_shl(64 - 8 * count);
    v = (v.wrapping_mul(10) + (v >> 8)) & 0x00ff_00ff_00ff_00ff;
    v = (v.wrapping_mul(100) + (v >> 16)) & 0x0000_ffff_0000_ffff;
    ((v.wrapping_mul(10_000) + (v >> 32)) as u32 as i64, count as usize)
}

/// What follows a point, if there is one, scaled to `scale` digits.
fn fraction(rest: &[u8], scale: usize) -> (i64, &[u8]) {
    let [b'.', rest @ ..] = rest else { return (0, rest) };
    let (value, count) = digits(rest);
    (value * [1, 10, 100, 1000][scale - count], &rest[count..])
}

/// The start of a minute that is written as `2026-01-01 00:00`.
#[cold]
fn minute_ms(text: &[u8; 16]) -> i64 {
    let at =
        |from: usize, to: usize| str::from_utf8(&text[from..to]).unwrap().parse::<i64>().unwrap();
    let (year, month) = (at(0, 4) - i64::from(at(5, 7) < 3), (at(5, 7) + 9) % 12);
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + at(8, 10)
        - 719_469;
    ((days * 24 + at(11, 13)) * 60 + at(14, 16)) * 60_000
}

pub fn read(path: &Path, by_city: &mut ByCity) {
    let (mut file, mut block, mut kept) = (File::open(path).unwrap(), vec![0; (1 << 18) + 32], 0);
    let (mut times, mut cities, mut cents) = (Vec::new(), Vec::new(), Vec::new());
    let mut minute = ([0; 16], 0);
    loop {
        let filled = kept + file.read(&mut block[kept..1 << 18]).unwrap();
        let Some(last) = memchr::memrchr(b'\n', &block[..filled]) else { return };
        simdutf8::basic::from_utf8(&block[..last]).unwrap();
        let mut rest = &block[..];
        while block.len() - rest.len() < last {
            rest = skip_digits(after(rest, "{\"order_id\":"));
            rest = skip_digits(after(rest, ",\"user_id\":"));
            rest = skip_digits(after(rest, ",\"product_id\":"));
            rest = after(rest, ",\"city\":\"");
            let (city, tail) = rest.split_at(memchr::memchr2(b'"', b'\\', rest).unwrap());
            cities.push(by_city.id(city));
            rest = after(tail, "\",\"amount\":");
            let (whole, count) = digits(rest);
            let (part, tail) = fraction(&rest[count..], 2);
            cents.push(whole * 100 + part);
            let (text, tail) = after(tail, ",\"order_time\":\"").split_first_chunk().unwrap();
            if minute.0 != *text {
                minute = (*text, minute_ms(text));
            }
            let (ms, end) = fraction(&tail[3..], 3);
            times.push(minute.1 + digits(after(tail, ":")).0 * 1000 + ms);
            rest = after(end, "\"}\n");
        }
        by_city.add(&times, &cities, &cents);
        times.clear();
        cities.clear();
        cents.clear();
        block.copy_within(last + 1..filled, 0);
        kept = filled - last - 1;
    }
}
