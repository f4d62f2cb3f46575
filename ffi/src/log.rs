//! The runtime's warnings, as a callback.

use std::ffi::{c_char, c_void};
use std::fmt::{Debug, Write};
use std::sync::OnceLock;

use parking_lot::RwLock;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::argument::Terminated;
use crate::status::{Failure, guard, nw_status};

/// Takes one warning: a line of UTF-8, lent for the call. Several threads may call it at once, the
/// library's own among them, so it must not block or call the library.
pub type nw_log_fn = Option<unsafe extern "C" fn(data: *mut c_void, text: *const c_char)>;

/// The second part is the exposed address of the callback's data.
static CALLBACK: RwLock<(nw_log_fn, usize)> = RwLock::new((None, 0));

struct Forwarder;

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| _ = write!(text, "{value:?}"));
        if let (Some(callback), data) = *CALLBACK.read() {
            // SAFETY: `nw_set_log` was given the two together, and the lock keeps them in force.
            unsafe {
                callback(
                    std::ptr::with_exposed_provenance_mut(data),
                    Terminated::default().set(text),
                )
            };
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// Has warnings go to `callback`, or nowhere if that is null, as at first. Once this returns, the
/// last callback is not running and never will, so its data may be freed.
///
/// Threads: any, but not from the callback.
#[unsafe(no_mangle)]
pub extern "C" fn nw_set_log(callback: nw_log_fn, data: *mut c_void) -> nw_status {
    static IS_FORWARDING: OnceLock<bool> = OnceLock::new();
    guard(|| {
        if !IS_FORWARDING.get_or_init(|| tracing::subscriber::set_global_default(Forwarder).is_ok())
        {
            return Err(Failure::new(nw_status::NW_MISUSE, "Rust code has taken the warnings"));
        }
        *CALLBACK.write() = (callback, data.expose_provenance());
        Ok(())
    })
}
