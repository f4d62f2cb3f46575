//! Handles that come and go with each message, whose boxes are used again.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::thread::LocalKey;

/// More than a thread usually holds at once, in a few KiB.
const MOST_KEPT: usize = 256;

pub(crate) struct Spares<T>(RefCell<Vec<Box<MaybeUninit<T>>>>);

impl<T> Spares<T> {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }
}

/// A thread that is ending has no spares any more, and uses the allocator.
#[inline]
pub(crate) fn wrap<T>(spares: &'static LocalKey<Spares<T>>, value: T) -> *mut T {
    let spare = spares.try_with(|spares| spares.0.borrow_mut().pop()).ok().flatten();
    Box::into_raw(Box::write(spare.unwrap_or_else(Box::new_uninit), value))
}

#[inline]
pub(crate) fn unwrap<T>(spares: &'static LocalKey<Spares<T>>, handle: Box<T>) -> T {
    let handle = Box::into_raw(handle);
    // SAFETY: the value is moved out once, and the box no longer claims to hold one.
    let (value, empty) = unsafe { (handle.read(), Box::from_raw(handle.cast())) };
    let _ = spares.try_with(|spares| {
        let mut spares = spares.0.borrow_mut();
        if spares.len() < MOST_KEPT {
            spares.push(empty);
        }
    });
    value
}
