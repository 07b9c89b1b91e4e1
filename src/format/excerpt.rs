//! Quoting data in messages.

/// A value as a message shows it: quoted, on one line, and cut if long.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const MAX_CHARS: usize = 60;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * (MAX_CHARS + 1))]);
    let mut shown = String::new();
    for c in text.chars().take(MAX_CHARS) {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    let more = if text.chars().nth(MAX_CHARS).is_some() { "…" } else { "" };
    format!("'{shown}{more}'")
}
