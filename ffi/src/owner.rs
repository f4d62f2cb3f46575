//! Keeping a value beside what borrows from it.

use std::ptr::NonNull;

/// A box that claims no sole access when it is moved. What borrows from it must be dropped first.
pub(crate) struct Owner<T>(NonNull<T>);

impl<T> Owner<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Box::leak(Box::new(value)).into())
    }

    /// # Safety
    ///
    /// Nothing else borrows the value while the result is in use, and that ends before this is dropped.
    #[inline(always)]
    pub(crate) unsafe fn lend<'a>(&self) -> &'a mut T {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.0.as_ptr() }
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and what borrowed from it is gone.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
