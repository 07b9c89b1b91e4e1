//! Asking the processor for memory before it is needed.
//!
//! State that is not in the cache costs a wait for each key that is met. A loop that knows its next
//! keys can have many of those waits under way at once.

/// Starts to load `items[at]` into the cache. `at` may be past the end.
#[inline(always)]
pub(crate) fn prefetch<T>(items: &[T], at: usize) {
    let first = items.as_ptr().wrapping_add(at).cast::<u8>();
    prefetch_line(first);
    if size_of::<T>() > 16 {
        prefetch_line(first.wrapping_add(size_of::<T>() - 1));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[allow(
    unsafe_code,
    reason = "safe code can only load, which waits; docs/performance.md has the gain"
)]
fn prefetch_line(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE. The instruction is a hint, which changes no memory and
    // does not fault, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const u8) {}
