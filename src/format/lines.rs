//! Lines of text, which may end in LF, CRLF or CR.

/// Counts LF, CRLF and lone CR.
pub(crate) fn count_line_breaks(bytes: &[u8]) -> u64 {
    let lone_cr = memchr::memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', bytes).count() + lone_cr.count()) as u64
}

/// The length up to the last line break. A final CR does not count, as its LF may be yet to come.
pub(super) fn whole_lines(bytes: &[u8]) -> usize {
    let settled = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    memchr::memrchr2(b'\n', b'\r', settled).map_or(0, |at| at + 1)
}

/// The lines of a block that are not blank, each with its offset.
pub(crate) fn filled_lines(block: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    memchr::memchr2_iter(b'\n', b'\r', block).chain([block.len()]).filter_map(move |end| {
        let start = std::mem::replace(&mut next, end + 1);
        Some((start, block[start..end].trim_ascii())).filter(|(_, line)| !line.is_empty())
    })
}
