//! Warnings on standard error. Text from clients is always written with `{:?}`, and so escaped.

use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{FilterExt, dynamic_filter_fn, filter_fn};
use tracing_subscriber::prelude::*;

/// Clients can cause warnings at will, so there are only so many in each period.
const MOST_WARNINGS: u32 = 100;
const PERIOD: Duration = Duration::from_secs(10);

pub(crate) fn start() {
    let period = Mutex::new((Instant::now(), 0_u32));
    let has_room = dynamic_filter_fn(move |_, _| {
        let (began, count) = &mut *period.lock();
        if began.elapsed() > PERIOD {
            (*began, *count) = (Instant::now(), 0);
        }
        *count = count.saturating_add(1);
        if *count == MOST_WARNINGS + 1 {
            nearwire_program::note(format_args!("too many warnings: silent for up to {PERIOD:?}"));
        }
        *count <= MOST_WARNINGS
    });
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = lines.with_ansi(false).without_time().with_target(false).with_level(false);
    tracing_subscriber::registry().with(lines.with_filter(filter_fn(matters).and(has_room))).init();
}

/// tonic tells why it could not accept a client only at the debug level.
fn matters(event: &Metadata<'_>) -> bool {
    *event.level() <= Level::WARN || event.target() == "tonic::transport::server::io_stream"
}
