//! The view of a journal's message.

use std::ffi::{c_char, c_void};
use std::ptr::{from_ref, null};

use nearwire::journal::Entry;
use nearwire::{PayloadType, Reference};

use crate::argument::{Terminated, given, invalid};
use crate::payload_type::copy_value;
use crate::status::nw_status::NW_MISUSE;
use crate::status::{Failure, Outcome, guard, nw_status};

/// The bytes of one of an entry's blobs. They have no alignment.
#[repr(C)]
pub struct nw_entry_blob {
    pub bytes: *const c_void,
    pub size_bytes: usize,
}

/// A view of a journal's message. All that it points to is lent for as long as it is.
#[repr(C)]
pub struct nw_entry {
    /// Its place in the journal, from 0.
    pub position: u64,
    /// It has no alignment. See `nw_entry_read`.
    pub payload: *const c_void,
    pub payload_bytes: usize,
    pub action: *const c_char,
    /// Without the NUL.
    pub action_bytes: usize,
    pub flag: i64,
    /// Null if the sender declared none.
    pub payload_type: *const PayloadType,
    pub blobs: *const nw_entry_blob,
    pub blob_count: usize,
    /// The address of the worker that sent it, or its printed reference if it had no name.
    pub sender_name: *const c_char,
    /// The group that it was published to, as `group@domain`, or null.
    pub group: *const c_char,
    /// Its number among those of its writer, or its publisher's count. Zero if it has neither.
    pub number: u64,
    /// When it was appended or published, in nanoseconds since 1970 by its sender's clock.
    pub sent_ns: u64,
    /// When the journal wrote it, by the journal's clock. That never goes back.
    pub written_ns: u64,
    /// The library's own.
    pub internal: *mut c_void,
}

/// A view, with what it points to. It must stay where it is while it is lent.
#[derive(Default)]
pub(super) struct EntryHolder {
    view: Option<nw_entry>,
    /// It borrows its reader.
    entry: Option<Entry<'static>>,
    blobs: Vec<nw_entry_blob>,
    action: Terminated,
    sender_name: Terminated,
    group: Terminated,
}

impl EntryHolder {
    pub(super) fn is_lending(&self) -> bool {
        self.entry.is_some()
    }

    /// Keeps an entry, and has the view show it.
    ///
    /// # Safety
    ///
    /// `holder` is valid, and nothing else refers to it.
    pub(super) unsafe fn lend(holder: *mut Self, entry: Entry<'static>) -> *const nw_entry {
        // SAFETY: the caller's promise.
        let this = unsafe { &mut *holder };
        let entry = &*this.entry.insert(entry);
        this.blobs.clear();
        for blob in entry.blobs() {
            this.blobs.push(nw_entry_blob { bytes: blob.as_ptr().cast(), size_bytes: blob.len() });
        }
        this.view.insert(nw_entry {
            position: entry.position(),
            payload: entry.payload().as_ptr().cast(),
            payload_bytes: entry.payload().len(),
            action: this.action.set(entry.action()),
            action_bytes: entry.action().len(),
            flag: entry.flag(),
            payload_type: entry.payload_type().map_or(null(), from_ref),
            blobs: this.blobs.as_ptr(),
            blob_count: this.blobs.len(),
            sender_name: this.sender_name.set(entry.sender_name()),
            group: entry.group().map_or(null(), |group| this.group.set(group)),
            number: entry.number().unwrap_or(0),
            sent_ns: entry.sent_ns(),
            written_ns: entry.written_ns(),
            internal: holder.cast(),
        })
    }
}

impl Drop for EntryHolder {
    /// A program that closes its reader in the middle of an entry has not finished that.
    fn drop(&mut self) {
        if let Some(entry) = &mut self.entry {
            entry.hold();
        }
    }
}

/// Where the holder of a view keeps its entry.
///
/// # Safety
///
/// `view` is null or from a reader that is open, and no other call is using that reader.
unsafe fn place_of<'a>(view: *const nw_entry) -> Outcome<&'a mut Option<Entry<'static>>> {
    // SAFETY: the caller's promise. No reference to the view is kept.
    let holder = given(unsafe { view.as_ref() }, "entry")?.internal.cast::<EntryHolder>();
    // SAFETY: so its holder is where it was.
    let holder = unsafe { holder.as_mut() };
    Ok(&mut holder.ok_or_else(|| invalid("entry", "is not from the library"))?.entry)
}

/// # Safety
///
/// As for [`place_of`].
unsafe fn lent<'a>(view: *const nw_entry) -> Outcome<&'a mut Entry<'static>> {
    // SAFETY: the caller's promise.
    unsafe { place_of(view) }?.as_mut().ok_or_else(released)
}

fn released() -> Failure {
    Failure::new(NW_MISUSE, "the entry has been released")
}

/// Gives an entry back. Unless it is held, that finishes it, which moves the reader's cursor past it.
///
/// Threads: the one that is using its reader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_entry_release(entry: *const nw_entry) -> nw_status {
    guard(|| {
        if entry.is_null() {
            return Ok(());
        }
        // SAFETY: the contract on views and threads.
        unsafe { place_of(entry) }?.take().map(drop).ok_or_else(released)
    })
}

/// Keeps this entry and the later ones unfinished, until `nw_reader_finish_held` or
/// `nw_reader_finish_before`. It must still be released.
///
/// Threads: the one that is using its reader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_entry_hold(entry: *const nw_entry) -> nw_status {
    // SAFETY: the contract on views and threads.
    guard(|| unsafe { lent(entry) }.map(Entry::hold))
}

/// The worker that sent an entry, which the caller frees. It is null if that ran a release with
/// another layout.
///
/// Threads: the one that is using its reader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_entry_sender(
    entry: *const nw_entry,
    sender: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| {
        let place = given(sender, "sender")?;
        // SAFETY: the contract on views and threads.
        let sender = unsafe { lent(entry) }?.sender();
        *place = sender.map_or(std::ptr::null_mut(), |sender| Box::into_raw(Box::new(sender)));
        Ok(())
    })
}

/// Whether `nw_entry_read` would accept this type.
///
/// Threads: the one that is using its reader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_entry_is(
    entry: *const nw_entry,
    payload_type: Option<&PayloadType>,
    is_of_type: Option<&mut bool>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on views and threads.
        let (entry, wanted) = (unsafe { lent(entry) }?, given(payload_type, "payload_type")?);
        *given(is_of_type, "is_of_type")? =
            wanted.accepts(entry.payload_type(), entry.payload().len());
        Ok(())
    })
}

/// Copies the payload into a value of a declared type, whose size is `value_bytes`. It fails as
/// `nw_message_check` does.
///
/// Threads: the one that is using its reader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_entry_read(
    entry: *const nw_entry,
    payload_type: Option<&PayloadType>,
    value: *mut c_void,
    value_bytes: usize,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on views and threads.
        let entry = unsafe { lent(entry) }?;
        let stored = (entry.payload(), entry.payload_type());
        // SAFETY: the contract on buffers.
        unsafe { copy_value(stored, payload_type, value, value_bytes) }
    })
}
