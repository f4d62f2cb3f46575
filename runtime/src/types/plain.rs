//! Bytes as plain data. Each call fails with what is wrong with the bytes.

use bytemuck::Pod;

#[inline]
pub(crate) fn one<T: Pod>(bytes: &[u8]) -> Result<&T, String> {
    bytemuck::try_from_bytes(bytes).map_err(|_| problem::<T>(bytes))
}

#[inline]
pub(crate) fn many<T: Pod>(bytes: &[u8]) -> Result<&[T], String> {
    match bytes {
        // No bytes need not be aligned.
        [] => Ok(&[]),
        _ => bytemuck::try_cast_slice(bytes).map_err(|_| problem::<T>(bytes)),
    }
}

#[cold]
fn problem<T>(bytes: &[u8]) -> String {
    let (size, align) = (size_of::<T>(), align_of::<T>());
    match bytes.as_ptr().addr().is_multiple_of(align) {
        false if bytes.len().is_multiple_of(size) => format!("it is not aligned to {align}"),
        _ => format!("it has {} bytes, and one value takes {size}", bytes.len()),
    }
}
