//! Reading a journal.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::time::{Duration, SystemTime};

use bytemuck::CheckedBitPattern;
use nearwire::journal::{Reader, Start};
use nearwire::{Domain, Error};

use super::entry::{EntryHolder, nw_entry};
use crate::argument::{self, Terminated, Text, given, invalid, known, make, timeout};
use crate::owner::Owner;
use crate::status::nw_status::{NW_MISUSE, NW_TIMED_OUT};
use crate::status::{Failure, Outcome, free, guard, nw_status};
use crate::stop::{self, Stopper};

/// Where a reader begins.
#[derive(Clone, Copy, Debug, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_start {
    /// At the oldest message that the journal has.
    NW_START_BEGINNING = 0,
    /// At the next message to be appended.
    NW_START_END = 1,
    NW_START_POSITION = 2,
    /// At the first message that the journal has written at a time or later.
    NW_START_TIME = 3,
}

/// Options of a reader.
#[repr(C)]
pub struct nw_reader_options<'a> {
    pub struct_size: usize,
    /// The default is the environment's.
    pub domain: Option<&'a Domain>,
    /// Has the journal keep the reader's position under this name. If it has one already, the reader begins there.
    pub cursor: Text<'a>,
    /// For `NW_START_POSITION`.
    pub position: u64,
    /// For `NW_START_TIME`: nanoseconds since 1970.
    pub time_ns: u64,
    pub start: MaybeUninit<nw_start>,
    /// Not zero to hold all entries from the first, as `nw_entry_hold` does.
    pub hold: u32,
}

impl nw_reader_options<'_> {
    fn start(&self) -> Outcome<Start> {
        match (known(self.start)?, self.position, self.time_ns) {
            (nw_start::NW_START_BEGINNING, 0, 0) => Ok(Start::Beginning),
            (nw_start::NW_START_END, 0, 0) => Ok(Start::End),
            (nw_start::NW_START_POSITION, position, 0) => Ok(Start::Position(position)),
            (nw_start::NW_START_TIME, 0, time_ns) => {
                Ok(Start::Time(SystemTime::UNIX_EPOCH + Duration::from_nanos(time_ns)))
            }
            _ => Err(invalid(
                "start",
                "must be NW_START_POSITION for a position, and NW_START_TIME for a time_ns",
            )),
        }
    }
}

/// A view of a place where a journal may lack messages, because it was away, cut off or out of room.
#[repr(C)]
pub struct nw_gap {
    /// The group or the pattern.
    pub group: *const c_char,
    /// How many messages are missing, or zero if that is not known.
    pub count: u64,
    /// In nanoseconds since 1970.
    pub from_ns: u64,
    pub to_ns: u64,
}

/// Reads a journal's messages at its own pace, and then follows it. It goes on by itself after a
/// restart of the journal, with nothing missed or repeated.
pub struct nw_reader {
    /// Its entry borrows from `reader`, so it is dropped first.
    holder: UnsafeCell<EntryHolder>,
    notices: UnsafeCell<Notices>,
    domain: Domain,
    stopper: Stopper,
    reader: Owner<Reader>,
}

/// The last notice of each kind.
#[derive(Default)]
struct Notices {
    /// The first position that was missed, and the next that was not.
    removed: Option<(u64, u64)>,
    gap: Option<nw_gap>,
    group: Terminated,
}

impl nw_reader {
    /// Each function asks once at most. It fails while an entry borrows the reader.
    fn usable<'r>(&self) -> Outcome<&'r mut Reader> {
        // The child of a fork would otherwise get the entries that its parent had fetched.
        self.domain.check_process()?;
        // SAFETY: by the contract no other call is using the reader.
        if unsafe { &*self.holder.get() }.is_lending() {
            return Err(Failure::new(NW_MISUSE, "the reader has lent an entry: release it first"));
        }
        // SAFETY: no entry borrows it, and one that will is dropped before it.
        Ok(unsafe { self.reader.lend() })
    }

    fn notices(&self) -> &Notices {
        // SAFETY: by the contract no other call is using the reader.
        unsafe { &*self.notices.get() }
    }

    #[cold]
    fn fail(&self, error: Error) -> Failure {
        // SAFETY: by the contract no other call is using the reader, and the last gap was lent until now.
        let notices = unsafe { &mut *self.notices.get() };
        match error {
            Error::Removed { first, next, .. } => notices.removed = Some((first, next)),
            Error::Gap { ref group, count, from_ns, to_ns, .. } => {
                let (group, count) = (notices.group.set(&**group), count.unwrap_or(0));
                notices.gap = Some(nw_gap { group, count, from_ns, to_ns });
            }
            _ => {}
        }
        error.into()
    }
}

fn usable<'r>(reader: Option<&nw_reader>) -> Outcome<&'r mut Reader> {
    given(reader, "reader")?.usable()
}

/// Opens a reader. It waits for `timeout_ns` for a journal that is not there. The caller closes
/// `reader`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reader_open(
    journal: Text<'_>,
    options: *const nw_reader_options<'_>,
    timeout_ns: i64,
    reader: Option<&mut *mut nw_reader>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on options.
        let options = unsafe { argument::options(options) }?;
        make(reader, "reader", || {
            let (journal, domain) =
                (journal.get("journal")?, crate::domain::or_default(options.domain)?);
            let mut builder = Reader::builder(&domain, journal).start(options.start()?);
            if let Some(cursor) = options.cursor.optional("cursor")? {
                builder = builder.cursor(cursor);
            }
            let mut reader = builder.open(timeout(timeout_ns, "timeout_ns")?)?;
            if options.hold != 0 {
                reader.hold();
            }
            let ((holder, notices), stopper) =
                (Default::default(), Stopper::new(reader.stop_handle()));
            Ok(nw_reader { holder, notices, domain, stopper, reader: Owner::new(reader) })
        })
    })
}

/// Waits for the next message, and lends it until `nw_entry_release`. Until then the reader does
/// nothing else. A timeout of zero only looks. Any other ends with `NW_NOT_FOUND`, in the place of
/// `NW_TIMED_OUT`, if the journal is away.
///
/// After either of those, `NW_REMOVED` or `NW_GAP`, receive again.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reader_recv(
    reader: Option<&nw_reader>,
    timeout_ns: i64,
    entry: Option<&mut *const nw_entry>,
) -> nw_status {
    guard(|| {
        let (handle, place) = (given(reader, "reader")?, given(entry, "entry")?);
        let received = match timeout(timeout_ns, "timeout_ns")? {
            Duration::ZERO => handle.usable()?.try_recv(),
            timeout => handle.usable()?.recv_timeout(timeout).map(Some),
        };
        let entry = received.map_err(|error| handle.fail(error))?;
        let entry = entry.ok_or_else(|| Failure::constant(NW_TIMED_OUT, c"no entry is there"))?;
        // SAFETY: the reader was free, so the holder is empty and its view is not lent.
        *place = unsafe { EntryHolder::lend(handle.holder.get(), entry) };
        Ok(())
    })
}

/// After `NW_REMOVED`: the reader has missed the positions from `first` up to `next`, where it goes on.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_removed(
    reader: Option<&nw_reader>,
    first: Option<&mut u64>,
    next: Option<&mut u64>,
) -> nw_status {
    guard(|| {
        let (first, next) = (given(first, "first")?, given(next, "next")?);
        let none = || Failure::new(NW_MISUSE, "no receive of this reader has given NW_REMOVED");
        (*first, *next) = given(reader, "reader")?.notices().removed.ok_or_else(none)?;
        Ok(())
    })
}

/// After `NW_GAP`: lends the gap until the reader's next receive.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_gap(
    reader: Option<&nw_reader>,
    gap: Option<&mut *const nw_gap>,
) -> nw_status {
    guard(|| {
        let place = given(gap, "gap")?;
        let none = || Failure::new(NW_MISUSE, "no receive of this reader has given NW_GAP");
        *place = given(reader, "reader")?.notices().gap.as_ref().ok_or_else(none)?;
        Ok(())
    })
}

/// The position of the reader's next message.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reader_position(
    reader: Option<&nw_reader>,
    position: Option<&mut u64>,
) -> nw_status {
    guard(|| {
        *given(position, "position")? = usable(reader)?.position();
        Ok(())
    })
}

/// The position that the journal's next message was to have when the reader opened. A reader that
/// has come so far has caught up.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reader_end_at_opening(
    reader: Option<&nw_reader>,
    position: Option<&mut u64>,
) -> nw_status {
    guard(|| {
        *given(position, "position")? = usable(reader)?.end_at_opening();
        Ok(())
    })
}

/// Finishes the entries that are held. Later ones are finished by their release again.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reader_finish_held(reader: Option<&nw_reader>) -> nw_status {
    guard(|| Ok(usable(reader)?.finish_held()?))
}

/// Finishes the held entries before a position. Those from there on stay held.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reader_finish_before(reader: Option<&nw_reader>, position: u64) -> nw_status {
    guard(|| Ok(usable(reader)?.finish_before(position)?))
}

/// Waits until the cursor is on disk, past all that is finished. Without this, it gets there within
/// about 200 ms.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reader_save_cursor(reader: Option<&nw_reader>, timeout_ns: i64) -> nw_status {
    guard(|| Ok(usable(reader)?.save_cursor(timeout(timeout_ns, "timeout_ns")?)?))
}

/// A descriptor that is readable whenever there may be something to receive. Before each wait, call
/// `nw_reader_recv` with a timeout of zero until that gives `NW_TIMED_OUT`. It is the reader's: never
/// read or close it.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reader_descriptor(
    reader: Option<&nw_reader>,
    descriptor: Option<&mut c_int>,
) -> nw_status {
    guard(|| {
        *given(descriptor, "descriptor")? = usable(reader)?.descriptor()?.as_raw_fd();
        Ok(())
    })
}

/// Ends the reader's waits with `NW_STOPPED`, now and until it resumes.
///
/// Threads: any, and signal handlers. The thread whose wait it ends may close the reader at once.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reader_stop(reader: Option<&nw_reader>) -> nw_status {
    Stopper::stop(reader.map(|reader| &reader.stopper))
}

/// Lets a stopped reader wait again.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_reader_resume(reader: Option<&nw_reader>) -> nw_status {
    guard(|| given(reader, "reader").map(|reader| reader.stopper.resume()))
}

/// Closes a reader. An entry that it has lent goes with it, and stays unfinished.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reader_close(reader: *mut nw_reader) -> nw_status {
    // SAFETY: the contract on handles.
    free(unsafe { stop::take(reader, |reader| &reader.stopper) })
}
