//! Copies of a few bytes, at offsets that are in bounds in ways that the compiler cannot see.

/// # Safety
///
/// The chunk lies inside `bytes`.
#[inline(always)]
pub(super) unsafe fn chunk_at<const BYTES: usize>(bytes: &[u8], start: usize) -> [u8; BYTES] {
    debug_assert!(start + BYTES <= bytes.len());
    // SAFETY: the caller's promise. An array of bytes needs no alignment.
    unsafe { bytes.as_ptr().add(start).cast::<[u8; BYTES]>().read() }
}

/// # Safety
///
/// The chunk lies inside `bytes`.
#[inline(always)]
pub(super) unsafe fn put_chunk_at<const BYTES: usize>(
    bytes: &mut [u8],
    start: usize,
    chunk: [u8; BYTES],
) {
    debug_assert!(start + BYTES <= bytes.len());
    // SAFETY: the caller's promise. An array of bytes needs no alignment.
    unsafe { bytes.as_mut_ptr().add(start).cast::<[u8; BYTES]>().write(chunk) }
}

/// Copies a payload to a place of its length.
///
/// # Panics
///
/// If the lengths differ.
#[inline(always)]
pub fn copy_payload(payload: &[u8], place: &mut [u8]) {
    if !(8..=32).contains(&payload.len()) || place.len() != payload.len() {
        return place.copy_from_slice(payload);
    }
    // A small payload was usually just built word by word, and a wider load would have to wait until those stores
    // have left the core's buffer. The words overlap, so that no branch depends on the length.
    for start in [0, 8, 16, 24].map(|start: usize| start.min(payload.len() - 8)) {
        // SAFETY: both slices have eight bytes from `start`.
        unsafe { put_chunk_at(place, start, unmerged(chunk_at(payload, start))) };
    }
}

/// Keeps the compiler from joining this word's copy with others into a wider one.
#[inline(always)]
fn unmerged(word: [u8; 8]) -> [u8; 8] {
    let mut word = u64::from_ne_bytes(word);
    // SAFETY: the assembly is only a comment.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) word, options(pure, nomem, nostack, preserves_flags));
    }
    word.to_ne_bytes()
}
