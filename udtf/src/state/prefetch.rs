//! Asking the processor for memory before it is needed.
//!
//! State that is not in the cache costs a cache miss for each key. A loop that knows its next keys
//! can overlap many of those misses.

use std::collections::VecDeque;

const LINE_BYTES: usize = 64;

/// What this many rows need fits in the processor's cache.
pub(crate) const CACHED_ROWS: usize = 16 << 10;

/// Starts to load `items[at]` into the cache. `at` may be past the end.
#[inline(always)]
pub(crate) fn prefetch<T>(items: &[T], at: usize) {
    let first = items.as_ptr().wrapping_add(at).cast::<u8>();
    prefetch_line(first);
    if size_of::<T>() > 16 {
        prefetch_line(first.wrapping_add(size_of::<T>() - 1));
    }
}

/// Starts to load all of `items`, which memory delivers faster in their order than in any other.
#[inline]
pub(crate) fn prefetch_all<T>(items: &[T]) {
    let first = items.as_ptr().cast::<u8>();
    (0..size_of_val(items))
        .step_by(LINE_BYTES)
        .for_each(|at| prefetch_line(first.wrapping_add(at)));
}

/// Starts to load the first item of `queue`, and the place after its last one.
#[inline(always)]
pub(crate) fn prefetch_ends<T>(queue: &VecDeque<T>) {
    // The address of a queue with no memory is not mapped, which is slow.
    if queue.capacity() > 0 {
        let (front, _) = queue.as_slices();
        prefetch(front, 0);
        prefetch(front, front.len());
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[allow(
    unsafe_code,
    reason = "safe code can only load, which waits; docs/architecture.md has the gain"
)]
fn prefetch_line(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE. The instruction is a hint, which changes no memory
    // and does not fault, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const u8) {}
