//! Status codes, the last error, and the boundary that no panic crosses.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::io::Write;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytemuck::CheckedBitPattern;
use nearwire::{Error, Priority, Progress, Reason};

use crate::argument::{Text, given, known};
use crate::outgoing::nw_priority;

/// The version of this header. A library with the same soname and a version no lower has all of it.
pub const NW_VERSION_MAJOR: u32 = 0;
pub const NW_VERSION_MINOR: u32 = 1;
pub const NW_VERSION_PATCH: u32 = 0;

/// How a call went. Later versions may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_status {
    NW_OK = 0,
    /// An argument is null, not UTF-8, unknown or ill formed.
    NW_INVALID = 1,
    /// The handle is in no state for this call.
    NW_MISUSE = 2,
    /// An amount is past a limit.
    NW_TOO_LARGE = 3,
    /// Nothing came, or there was no room, in time.
    NW_TIMED_OUT = 4,
    /// A stop, such as `nw_worker_stop`, ended the wait.
    NW_STOPPED = 5,
    /// A ring or a mailbox is full.
    NW_FULL = 6,
    /// The message was dropped, as `NW_WHEN_FULL_DROP` asks.
    NW_DROPPED = 7,
    /// The blob budget is used up.
    NW_OVER_BUDGET = 8,
    /// No live worker has that name.
    NW_NOT_FOUND = 9,
    /// A live worker holds that name.
    NW_NAME_TAKEN = 10,
    /// The receiver or the callee has ended. See `nw_last_progress`.
    NW_ENDED = 11,
    /// The callee will not answer.
    NW_REFUSED = 12,
    /// The payload is not of that declared type.
    NW_WRONG_TYPE = 13,
    /// A monitored worker has ended, or an exit was trapped. See `nw_last_ending`, and receive again.
    NW_ENDING = 14,
    /// This worker is to exit. See `nw_last_ending`, and close it.
    NW_EXITED = 15,
    /// A receive reports something beside the messages, such as a broken link. Log it, and receive again.
    NW_NOTICE = 16,
    /// The peer broke the protocol. The next send makes a new link.
    NW_BROKEN = 17,
    /// The peer, or an option that is set, is of a version that this library does not know.
    NW_VERSION = 18,
    /// The handle was made by the parent of a fork.
    NW_FORKED = 19,
    /// Memory or a thread cannot be placed as asked.
    NW_PLACEMENT = 20,
    /// A system call failed, or the rendezvous cannot be used.
    NW_SYSTEM = 21,
    /// Anything else, and what `nw_fail` returns.
    NW_FAILED = 22,
    /// A fault in nearwire. Close the handles that the call was given.
    NW_INTERNAL = 23,
    /// The topic has no value.
    NW_NO_VALUE = 24,
    /// The receiver's host is out of reach. See `nw_last_progress`. The next send tries again.
    NW_UNREACHABLE = 25,
    /// A journal's folder cannot be used: another journal has it, its files are damaged, or its disk has failed.
    NW_JOURNAL = 26,
    /// A journal has refused appends, as it does when its disk is full. See `nw_last_not_appended`.
    NW_NOT_APPENDED = 27,
    /// A journal has removed messages that its reader had yet to get. See `nw_last_removed`, and receive again.
    NW_REMOVED = 28,
    /// At this place a journal may lack messages of a group. See `nw_last_gap`, and receive again.
    NW_GAP = 29,
}

use nw_status::*;

/// A failure whose text has been left as the last error.
pub(crate) struct Failure(nw_status);

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// It has no destructor, so it works in `atexit` handlers and while a thread ends.
struct Last {
    status: nw_status,
    /// Ends with a NUL.
    text: [u8; 2048],
    /// The text, in place of that, if it is a constant.
    constant: Option<&'static CStr>,
    detail: Option<Detail>,
}

/// What a program can ask of a failure, besides its text.
#[derive(Clone, Copy)]
enum Detail {
    /// Sent and finished, by priority.
    Progress([(u64, u64); Priority::ALL.len()]),
    NotAppended {
        first: u64,
    },
}

impl Detail {
    fn of(error: &Error) -> Option<Self> {
        match error {
            Error::Ended { progress, .. }
            | Error::Broken { progress: Some(progress), .. }
            | Error::Unreachable { progress: Some(progress), .. } => {
                Some(Self::Progress(Priority::ALL.map(|priority| counts(progress, priority))))
            }
            Error::NotAppended { first, .. } => Some(Self::NotAppended { first: *first }),
            _ => None,
        }
    }
}

impl Last {
    fn text(&self) -> &CStr {
        self.constant.or_else(|| CStr::from_bytes_until_nul(&self.text).ok()).unwrap_or_default()
    }
}

thread_local! {
    static LAST: RefCell<Last> =
        const { RefCell::new(Last { status: NW_OK, text: [0; _], constant: None, detail: None }) };
}

impl Failure {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(status: nw_status, text: impl Display) -> Self {
        LAST.with_borrow_mut(|last| {
            let most_bytes = last.text.len() - 1;
            let mut rest = &mut last.text[..most_bytes];
            // What does not fit is cut.
            let _ = write!(rest, "{text}");
            let written = most_bytes - rest.len();
            let whole = last.text[..written].utf8_chunks().next().map_or(0, |it| it.valid().len());
            (last.text[whole], last.status, last.detail) = (0, status, None);
            last.constant = None;
        });
        Self(status)
    }

    /// For a failure that is part of ordinary traffic, and so must be cheap.
    #[inline]
    pub(crate) fn constant(status: nw_status, text: &'static CStr) -> Self {
        LAST.with_borrow_mut(|last| {
            (last.status, last.constant, last.detail) = (status, Some(text), None);
        });
        Self(status)
    }

    pub(crate) fn status(self) -> nw_status {
        self.0
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let failure = Self::new(status_of(&error), &error);
        LAST.with_borrow_mut(|last| last.detail = Detail::of(&error));
        failure
    }
}

impl From<nearwire::numa::Error> for Failure {
    fn from(error: nearwire::numa::Error) -> Self {
        Error::from(error).into()
    }
}

pub(crate) fn counts(progress: &Progress, priority: Priority) -> (u64, u64) {
    (progress.sent(priority), progress.finished(priority))
}

fn status_of(error: &Error) -> nw_status {
    match error {
        Error::InvalidName { .. }
        | Error::InvalidRingSize { .. }
        | Error::InvalidAlignment { .. }
        | Error::InvalidFilter { .. }
        | Error::InvalidOption { .. }
        | Error::Blob { .. } => NW_INVALID,
        Error::OwnRingFull { .. } | Error::OwnCall { .. } | Error::WrongInbox { .. } => NW_MISUSE,
        Error::TooLarge { .. } => NW_TOO_LARGE,
        Error::TimedOut { .. } => NW_TIMED_OUT,
        Error::Stopped => NW_STOPPED,
        Error::Full { .. } | Error::MailboxFull { .. } | Error::NotReading { .. } => NW_FULL,
        Error::OverBudget { .. } => NW_OVER_BUDGET,
        Error::NotFound { .. } => NW_NOT_FOUND,
        Error::NameTaken { .. } => NW_NAME_TAKEN,
        Error::Unreachable { .. } | Error::Unanswered { reason: Reason::Unreachable, .. } => {
            NW_UNREACHABLE
        }
        Error::Ended { .. } | Error::Gone { .. } | Error::Unanswered { .. } => NW_ENDED,
        Error::Refused { .. } => NW_REFUSED,
        Error::WrongType { .. } | Error::WrongElementType { .. } => NW_WRONG_TYPE,
        Error::Ending(_) => NW_ENDING,
        Error::Exited(_) => NW_EXITED,
        Error::Broken { .. } => NW_BROKEN,
        Error::Version { .. } => NW_VERSION,
        Error::Forked => NW_FORKED,
        Error::Placement(_) => NW_PLACEMENT,
        Error::System { .. }
        | Error::OutOfDescriptors { .. }
        | Error::Rendezvous { .. }
        | Error::Store { .. }
        | Error::Backing { .. } => NW_SYSTEM,
        Error::Journal { .. } => NW_JOURNAL,
        Error::NotAppended { .. } => NW_NOT_APPENDED,
        Error::Removed { .. } => NW_REMOVED,
        Error::Gap { .. } => NW_GAP,
        _ => NW_FAILED,
    }
}

/// The body of every function.
#[inline(always)]
pub(crate) fn guard(work: impl FnOnce() -> Outcome) -> nw_status {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => NW_OK,
        Ok(Err(failure)) => failure.status(),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
            Failure::new(NW_INTERNAL, format_args!("a fault in nearwire: {text}")).status()
        }
    }
}

/// The body of every function that frees a handle.
pub(crate) fn free<T>(handle: Option<Box<T>>) -> nw_status {
    guard(|| {
        drop(handle);
        Ok(())
    })
}

/// Runs a callback. If that returns the status of a call that it made, it fails with that call's text.
pub(crate) fn call_back(callback: impl FnOnce() -> i32) -> Result<(), String> {
    LAST.with_borrow_mut(|last| last.status = NW_OK);
    match callback() {
        0 => Ok(()),
        status => LAST.with_borrow(|last| match last.status as i32 == status {
            true => Err(last.text().to_string_lossy().into()),
            false => Err(format!("a callback returned {status}")),
        }),
    }
}

/// The text of this thread's last failure: one line of UTF-8, never null. It is the library's, and
/// stays until this thread's next failure.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_error() -> *const c_char {
    LAST.with_borrow(|last| last.text().as_ptr())
}

/// After a send has failed with `NW_ENDED`, `NW_BROKEN` or `NW_UNREACHABLE`: how many messages of a
/// priority were sent to that receiver, and how many it had finished. It may or may not have handled
/// the rest.
///
/// Threads: that of the send, before its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_progress(
    priority: MaybeUninit<nw_priority>,
    sent: Option<&mut u64>,
    finished: Option<&mut u64>,
) -> nw_status {
    guard(|| {
        let (sent, finished) = (given(sent, "sent")?, given(finished, "finished")?);
        let priority = Priority::from(known(priority)?);
        let Some(Detail::Progress(progress)) = LAST.with_borrow(|last| last.detail) else {
            return Err(Failure::new(NW_MISUSE, "the last failure was not a receiver's end"));
        };
        (*sent, *finished) = progress[priority as usize];
        Ok(())
    })
}

/// After a writer has failed with `NW_NOT_APPENDED`: the number of the first append that was refused.
/// None from there on is stored, and the writer's next append has that number again.
///
/// Threads: that of the failure, before its next.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_not_appended(first: Option<&mut u64>) -> nw_status {
    guard(|| {
        let place = given(first, "first")?;
        let Some(Detail::NotAppended { first }) = LAST.with_borrow(|last| last.detail) else {
            return Err(Failure::new(NW_MISUSE, "the last failure was not NW_NOT_APPENDED"));
        };
        *place = first;
        Ok(())
    })
}

/// Makes a copy of `text` the last error, and returns `NW_FAILED`: for a callback to return.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_fail(text: Text<'_>) -> nw_status {
    // A copy, because it may be the last error itself. Whatever it holds, it is better than none.
    let text = text.c_str().map_or("no reason".into(), |text| text.to_string_lossy().into_owned());
    Failure::new(NW_FAILED, text.replace(char::is_control, " ")).status()
}

/// The version of the library that is loaded.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_version(
    major: Option<&mut u32>,
    minor: Option<&mut u32>,
    patch: Option<&mut u32>,
) -> nw_status {
    guard(|| {
        let parts = (given(major, "major")?, given(minor, "minor")?, given(patch, "patch")?);
        (*parts.0, *parts.1, *parts.2) = (NW_VERSION_MAJOR, NW_VERSION_MINOR, NW_VERSION_PATCH);
        Ok(())
    })
}
