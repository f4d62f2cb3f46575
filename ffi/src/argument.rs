//! Checking what C passes in, and shaping what goes back.

use std::any::type_name;
use std::ffi::{CStr, OsStr, c_char};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use bytemuck::CheckedBitPattern;

use crate::status::nw_status::{NW_INVALID, NW_VERSION};
use crate::status::{Failure, Outcome};

/// As a timeout: none.
pub const NW_FOREVER: i64 = -1;

#[cold]
pub(crate) fn invalid(what: &str, problem: &str) -> Failure {
    Failure::new(NW_INVALID, format_args!("the argument `{what}` {problem}"))
}

#[inline(always)]
pub(crate) fn given<T>(pointer: Option<T>, what: &str) -> Outcome<T> {
    pointer.ok_or_else(|| invalid(what, "is null"))
}

pub(crate) fn at<T>(values: &[T], index: usize) -> Outcome<&T> {
    values
        .get(index)
        .ok_or_else(|| invalid("index", &format!("is {index}, and there are {}", values.len())))
}

/// Makes a handle for the caller to own. Nothing is made unless it has a place.
pub(crate) fn make<T>(
    place: Option<&mut *mut T>,
    what: &str,
    value: impl FnOnce() -> Outcome<T>,
) -> Outcome {
    let place = given(place, what)?;
    *place = Box::into_raw(Box::new(value()?));
    Ok(())
}

/// Gives a handle to a caller that may not want it.
pub(crate) fn offer<T>(place: Option<&mut *mut T>, value: T) {
    if let Some(place) = place {
        *place = Box::into_raw(Box::new(value));
    }
}

/// Null, or a C string that lives for `'a`. Only C makes one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn c_str(self) -> Option<&'a CStr> {
        // SAFETY: by the contract, text that is not null ends with a NUL.
        (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    /// Actions change with every message, so the usual ones take no branch on their length.
    #[inline(always)]
    pub(crate) fn get(self, what: &str) -> Outcome<&'a str> {
        let text = given(self.c_str(), what)?;
        if is_short_ascii(text.to_bytes_with_nul()) {
            // SAFETY: ASCII is UTF-8.
            return Ok(unsafe { str::from_utf8_unchecked(text.to_bytes()) });
        }
        utf8(text.to_bytes()).ok_or_else(|| invalid(what, "is not UTF-8"))
    }

    pub(crate) fn optional(self, what: &str) -> Outcome<Option<&'a str>> {
        (!self.is_null()).then(|| self.get(what)).transpose()
    }

    /// A path may hold any bytes.
    pub(crate) fn path(self) -> Option<&'a Path> {
        self.c_str().map(|text| Path::new(OsStr::from_bytes(text.to_bytes())))
    }
}

/// Whether there are 4 to 16 bytes, all of them ASCII.
#[inline(always)]
fn is_short_ascii(bytes: &[u8]) -> bool {
    (4..=16).contains(&bytes.len()) && are_ascii::<4, 4>(bytes)
}

#[inline(never)]
fn utf8(bytes: &[u8]) -> Option<&str> {
    if (16..=64).contains(&bytes.len()) && are_ascii::<16, 4>(bytes) {
        // SAFETY: ASCII is UTF-8.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).ok()
}

/// Reads pieces that overlap where they would pass the end. The bytes fill one piece at least, and all at most.
#[inline(always)]
fn are_ascii<const PIECE_BYTES: usize, const PIECES: usize>(bytes: &[u8]) -> bool {
    let mut bits = 0;
    for number in 0..PIECES {
        let start = (number * PIECE_BYTES).min(bytes.len() - PIECE_BYTES);
        for &word in bytes[start..][..PIECE_BYTES].as_chunks().0 {
            bits |= u32::from_ne_bytes(word);
        }
    }
    bits & 0x8080_8080 == 0
}

/// Text for C to read, in a buffer that is used again.
#[derive(Default)]
pub(crate) struct Terminated(Vec<u8>);

impl Terminated {
    /// The pointer holds until the next call, even if this is moved.
    #[inline(always)]
    pub(crate) fn set(&mut self, text: impl AsRef<[u8]>) -> *const c_char {
        let text = text.as_ref();
        if self
            .0
            .split_last()
            .is_none_or(|(_, held)| held.len() != text.len() || held.iter().ne(text))
        {
            self.replace(text);
        }
        self.0.as_ptr().cast()
    }

    fn replace(&mut self, text: &[u8]) {
        self.0.clear();
        self.0.extend_from_slice(text);
        self.0.push(0);
    }
}

/// An enum, which C can set to any integer.
#[inline(always)]
pub(crate) fn known<T: CheckedBitPattern<Bits = i32>>(value: MaybeUninit<T>) -> Outcome<T> {
    // SAFETY: each of these came from C, as an initialised integer of this size.
    let number = unsafe { value.as_ptr().cast::<i32>().read() };
    bytemuck::checked::try_cast(number).map_err(|_| {
        Failure::new(NW_INVALID, format_args!("{number} is not a value of {}", c_name::<T>()))
    })
}

fn c_name<T>() -> &'static str {
    type_name::<T>().trim_end_matches("<'_>").rsplit("::").next().unwrap_or_default()
}

/// # Safety
///
/// Unless `start` is null, it leads to `count` values that live for `'a`.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(start: *const T, count: usize, what: &str) -> Outcome<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() => Err(invalid(what, "is null")),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(invalid(what, "is larger than memory"))
        }
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}

/// Copies a struct of options from a caller of any version. What that lacks is zero.
///
/// # Safety
///
/// All zeros must be a `T`, whose first field is its size. Unless `options` is null, it leads to that
/// many bytes of one.
#[inline(always)]
pub(crate) unsafe fn options<T>(options: *const T) -> Outcome<T> {
    // SAFETY: the caller's promises.
    unsafe {
        match options.cast::<usize>().as_ref() {
            None => Ok(std::mem::zeroed()),
            Some(&size) if size == size_of::<T>() => Ok(options.read()),
            Some(&size) => resize(options, size),
        }
    }
}

/// # Safety
///
/// As for [`options`].
#[cold]
unsafe fn resize<T>(options: *const T, size: usize) -> Outcome<T> {
    /// Far more than any version's struct. Past it, the size was never set.
    const MOST_BYTES: usize = 1024;
    let name = c_name::<T>();
    if !(1..=MOST_BYTES).contains(&size) || !size.is_multiple_of(size_of::<usize>()) {
        let text = format_args!("the struct_size of a {name} is {size}: start it with NW_OPTIONS");
        return Err(Failure::new(NW_INVALID, text));
    }
    let (start, mut copy, shared) =
        (options.cast::<u8>(), MaybeUninit::<T>::zeroed(), size.min(size_of::<T>()));
    // SAFETY: both have `shared` bytes, the rest of the copy is zero, and the caller's has `size`.
    let (copy, unknown) = unsafe {
        start.copy_to_nonoverlapping(copy.as_mut_ptr().cast(), shared);
        (copy.assume_init(), std::slice::from_raw_parts(start.add(shared), size - shared))
    };
    if unknown.iter().any(|&byte| byte != 0) {
        let text = format_args!("a {name} sets an option that this library lacks: upgrade it");
        return Err(Failure::new(NW_VERSION, text));
    }
    Ok(copy)
}

#[inline(always)]
pub(crate) fn timeout(nanoseconds: i64, what: &str) -> Outcome<Duration> {
    match nanoseconds {
        0.. => Ok(Duration::from_nanos(nanoseconds as u64)),
        NW_FOREVER => Ok(Duration::MAX),
        _ => Err(invalid(what, "is negative, and not NW_FOREVER")),
    }
}

/// Builders, set from options in which zero means the default.
pub(crate) trait Builder: Sized {
    fn with<T: Default + PartialEq>(self, value: T, set: impl FnOnce(Self, T) -> Self) -> Self {
        if value == T::default() { self } else { set(self, value) }
    }

    fn with_time(
        self,
        nanoseconds: i64,
        what: &str,
        set: impl FnOnce(Self, Duration) -> Self,
    ) -> Outcome<Self> {
        Ok(self.with(timeout(nanoseconds, what)?, set))
    }
}

impl<B> Builder for B {}
