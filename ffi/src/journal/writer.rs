//! Appending to a journal.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;

use nearwire::journal::{Appended, Writer, WriterBuilder};

use crate::argument::{self, Builder, Text, given, make, timeout};
use crate::outgoing::{Outgoing, nw_send_options};
use crate::send::outbox;
use crate::status::nw_status::NW_FULL;
use crate::status::{Failure, Outcome, guard, nw_status};
use crate::stop::{self, Stopper};
use crate::worker::nw_worker;

/// Appends messages to a journal: each once and in order, through any restart of that. It keeps
/// each until the journal has *confirmed* it, which means that it is on disk.
pub struct nw_writer {
    writer: UnsafeCell<Writer>,
    stopper: Stopper,
}

#[expect(clippy::mut_from_ref, reason = "the contract gives a writer to one call at a time")]
fn usable(writer: Option<&nw_writer>) -> Outcome<&mut Writer> {
    // SAFETY: by the contract no other call is using the writer, and each asks for it once.
    Ok(unsafe { &mut *given(writer, "writer")?.writer.get() })
}

/// Options of a writer.
#[repr(C)]
pub struct nw_writer_options<'a> {
    pub struct_size: usize,
    /// A lasting name. `nw_writer_confirmed` then tells how far the last writer of that name had come. If that one is
    /// still open, it fails from now on with `NW_REFUSED`.
    pub name: Text<'a>,
    /// How long an append waits while too much is under way. The default is for ever.
    pub append_timeout_ns: i64,
}

/// Stands for an append that may still be under way.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct nw_appended {
    /// Its number among those of its writer, from 1.
    pub number: u64,
    /// The library's own.
    pub internal: usize,
}

impl From<Appended> for nw_appended {
    fn from(appended: Appended) -> Self {
        let (number, internal) = appended.into_parts();
        Self { number, internal }
    }
}

impl From<nw_appended> for Appended {
    fn from(appended: nw_appended) -> Self {
        Self::from_parts(appended.number, appended.internal)
    }
}

/// Opens a writer whose messages come from `worker`, and which may outlive that. It waits for
/// `timeout_ns` for a journal that is not there. The caller closes `writer`.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_writer_open(
    worker: Option<&nw_worker>,
    journal: Text<'_>,
    options: *const nw_writer_options<'_>,
    timeout_ns: i64,
    writer: Option<&mut *mut nw_writer>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on options.
        let options = unsafe { argument::options(options) }?;
        let mut builder = Writer::builder(outbox(worker)?, journal.get("journal")?).with_time(
            options.append_timeout_ns,
            "append_timeout_ns",
            WriterBuilder::append_timeout,
        )?;
        if let Some(name) = options.name.optional("name")? {
            builder = builder.name(name);
        }
        make(writer, "writer", || {
            let writer = builder.open(timeout(timeout_ns, "timeout_ns")?)?;
            Ok(nw_writer { stopper: Stopper::new(writer.stop_handle()), writer: writer.into() })
        })
    })
}

/// Appends a message, and does not wait for its confirmation. It waits only while 64 MiB are under
/// way. Of the options, the flag, the type and the blobs count. `appended` may be null.
///
/// An append that fails has appended nothing. If the journal has refused earlier ones, it fails once
/// with `NW_NOT_APPENDED`, so that no message overtakes those.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_writer_append(
    writer: Option<&nw_writer>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    appended: Option<&mut nw_appended>,
) -> nw_status {
    let append = |message: Outgoing<'_>| {
        message.refuse_when_full()?;
        give(appended, usable(writer)?.append(message.envelope, message.payload)?);
        Ok(())
    };
    // SAFETY: the contract on buffers and options.
    guard(|| unsafe {
        Outgoing::with(action, (payload, payload_bytes), options, &mut Vec::new(), append)
    })
}

/// As `nw_writer_append`, but fails with `NW_FULL` rather than wait for room.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_writer_try_append(
    writer: Option<&nw_writer>,
    action: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    options: *const nw_send_options<'_>,
    appended: Option<&mut nw_appended>,
) -> nw_status {
    let append = |message: Outgoing<'_>| {
        message.refuse_when_full()?;
        let full = || Failure::constant(NW_FULL, c"the writer has as much under way as it may");
        let made = usable(writer)?.try_append(message.envelope, message.payload)?;
        give(appended, made.ok_or_else(full)?);
        Ok(())
    };
    // SAFETY: the contract on buffers and options.
    guard(|| unsafe {
        Outgoing::with(action, (payload, payload_bytes), options, &mut Vec::new(), append)
    })
}

fn give(place: Option<&mut nw_appended>, appended: Appended) {
    if let Some(place) = place {
        *place = appended.into();
    }
}

/// Waits until an append is confirmed, and so all before it. It fails with `NW_NOT_APPENDED` if the
/// journal has refused that append. After the timeout it fails with `NW_TIMED_OUT`, or with
/// `NW_NOT_FOUND` if the journal is away. The append is then still under way.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_writer_wait(
    writer: Option<&nw_writer>,
    appended: nw_appended,
    timeout_ns: i64,
) -> nw_status {
    guard(|| Ok(usable(writer)?.wait(appended.into(), timeout(timeout_ns, "timeout_ns")?)?))
}

/// Whether an append is confirmed, with no wait. It fails with `NW_NOT_APPENDED` if it was refused.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_writer_is_confirmed(
    writer: Option<&nw_writer>,
    appended: nw_appended,
    is_confirmed: Option<&mut bool>,
) -> nw_status {
    guard(|| {
        let place = given(is_confirmed, "is_confirmed")?;
        *place = usable(writer)?.is_confirmed(appended.into())?;
        Ok(())
    })
}

/// Waits until all appends are confirmed. It fails as `nw_writer_wait` does.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_writer_flush(writer: Option<&nw_writer>, timeout_ns: i64) -> nw_status {
    guard(|| Ok(usable(writer)?.flush(timeout(timeout_ns, "timeout_ns")?)?))
}

/// The number of the last append that is confirmed, or zero. Right after opening, that is how far
/// the last writer of this name had come.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_writer_confirmed(
    writer: Option<&nw_writer>,
    number: Option<&mut u64>,
) -> nw_status {
    guard(|| {
        let place = given(number, "number")?;
        *place = usable(writer)?.confirmed()?;
        Ok(())
    })
}

/// A descriptor that is readable whenever a confirmation, a refusal or room may have come. When it
/// is, call `nw_writer_confirmed`, and then see to all that waits. It is the writer's: never read or
/// close it.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_writer_descriptor(
    writer: Option<&nw_writer>,
    descriptor: Option<&mut c_int>,
) -> nw_status {
    guard(|| {
        *given(descriptor, "descriptor")? = usable(writer)?.descriptor()?.as_raw_fd();
        Ok(())
    })
}

/// Ends the writer's waits with `NW_STOPPED`, now and until it resumes. Its appends stay under way.
///
/// Threads: any, and signal handlers. The thread whose wait it ends may close the writer at once.
#[unsafe(no_mangle)]
pub extern "C" fn nw_writer_stop(writer: Option<&nw_writer>) -> nw_status {
    Stopper::stop(writer.map(|writer| &writer.stopper))
}

/// Lets a stopped writer wait again.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_writer_resume(writer: Option<&nw_writer>) -> nw_status {
    guard(|| given(writer, "writer").map(|writer| writer.stopper.resume()))
}

/// Waits as `nw_writer_flush` does. The handle is gone whatever comes of that, and what is then
/// unconfirmed may be lost.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_writer_close(writer: *mut nw_writer, timeout_ns: i64) -> nw_status {
    guard(|| {
        // SAFETY: the contract on handles.
        let Some(handle) = (unsafe { stop::take(writer, |writer| &writer.stopper) }) else {
            return Ok(());
        };
        Ok(handle.writer.into_inner().close(timeout(timeout_ns, "timeout_ns")?)?)
    })
}
