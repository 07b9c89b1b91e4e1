//! Asking the processor for memory before it is needed.
//!
//! State that is larger than the caches costs a wait for each key that is met. A loop that knows
//! its next keys can have many of those waits under way at once.

/// Starts to load the first bytes of `value` into the cache.
#[inline(always)]
#[allow(
    unsafe_code,
    reason = "safe code can only load, which waits; docs/performance.md has the gain"
)]
pub(crate) fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE. The instruction is a hint, which changes no memory and
    // cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}
