//! Naming workers.

use std::ffi::c_char;

use nearwire::actor::Addr;
use nearwire::{Address, Packet, Reference, Target};

use crate::argument::{Text, given, invalid, make};
use crate::status::{Failure, Outcome, free, guard, nw_status};

/// Enough for any reference or address as text, with its NUL.
pub const NW_TEXT_BYTES: usize = 1024;

/// A worker, by one of its two fields. Make it with `nw_to` or `nw_to_reference`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct nw_target<'a> {
    /// `worker`, `worker@domain`, or a reference as text. A name goes on to the next holder.
    pub name: Text<'a>,
    /// One incarnation. This is the faster.
    pub reference: Option<&'a Reference>,
}

/// A receiver, in either form that C gives it.
pub(crate) trait TargetArgument<'a>: Copy {
    fn target(self) -> Outcome<Target<'a>>;
}

impl<'a> TargetArgument<'a> for nw_target<'a> {
    #[inline(always)]
    fn target(self) -> Outcome<Target<'a>> {
        self.get()
    }
}

impl<'a> TargetArgument<'a> for Option<&'a Reference> {
    #[inline(always)]
    fn target(self) -> Outcome<Target<'a>> {
        Ok(given(self, "to")?.into())
    }
}

impl<'a> nw_target<'a> {
    #[inline(always)]
    pub(crate) fn get(self) -> Outcome<Target<'a>> {
        self.either(Target::from, Target::from)
    }

    pub(crate) fn addr(self) -> Outcome<Addr<Packet>> {
        self.either(|reference| reference.clone().into(), Addr::named)
    }

    #[inline(always)]
    fn either<T>(
        self,
        by_reference: impl FnOnce(&'a Reference) -> T,
        by_name: impl FnOnce(&'a str) -> T,
    ) -> Outcome<T> {
        match self.reference {
            Some(reference) if self.name.is_null() => Ok(by_reference(reference)),
            Some(_) => Err(invalid("target", "has both a name and a reference")),
            None => self.name.get("target").map(by_name),
        }
    }
}

/// # Safety
///
/// Unless `buffer` is null, it has room for `size` bytes.
unsafe fn copy_out(text: &str, buffer: *mut c_char, size: usize) -> Outcome {
    let buffer = given(std::ptr::NonNull::new(buffer.cast::<u8>()), "buffer")?.as_ptr();
    if text.len() >= size {
        let text =
            format_args!("the text takes {} bytes, and the buffer has {size}", text.len() + 1);
        return Err(Failure::new(nw_status::NW_TOO_LARGE, text));
    }
    // SAFETY: there is room for the text and its NUL.
    unsafe {
        buffer.copy_from(text.as_ptr(), text.len());
        buffer.add(text.len()).write(0);
    }
    Ok(())
}

/// Makes a reference that the caller frees, from one that may be lent.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reference_clone(
    reference: Option<&Reference>,
    clone: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| make(clone, "clone", || given(reference.cloned(), "reference")))
}

/// Frees a reference.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reference_free(reference: Option<Box<Reference>>) -> nw_status {
    free(reference)
}

/// Whether two references are to one incarnation.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reference_equal(
    one: Option<&Reference>,
    other: Option<&Reference>,
    is_equal: Option<&mut bool>,
) -> nw_status {
    guard(|| {
        *given(is_equal, "is_equal")? = given(one, "one")? == given(other, "other")?;
        Ok(())
    })
}

/// Writes a reference as text into the caller's buffer, for `nw_reference_parse` in any process.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reference_format(
    reference: Option<&Reference>,
    buffer: *mut c_char,
    buffer_bytes: usize,
) -> nw_status {
    // SAFETY: by the contract, a buffer has its stated size.
    guard(|| unsafe { copy_out(&given(reference, "reference")?.to_string(), buffer, buffer_bytes) })
}

/// Writes `worker@domain` into the caller's buffer, or nothing but a NUL for an unnamed worker.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reference_address(
    reference: Option<&Reference>,
    buffer: *mut c_char,
    buffer_bytes: usize,
) -> nw_status {
    guard(|| {
        let address = given(reference, "reference")?.address().map_or("", Address::as_str);
        // SAFETY: by the contract, a buffer has its stated size.
        unsafe { copy_out(address, buffer, buffer_bytes) }
    })
}

/// Reads what `nw_reference_format` wrote. The caller frees `reference`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reference_parse(
    text: Text<'_>,
    reference: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| make(reference, "reference", || Ok(text.get("text")?.parse()?)))
}
