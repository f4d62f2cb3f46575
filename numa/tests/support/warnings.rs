//! Collecting the crate's warnings.

use std::fmt::Debug;
use std::sync::mpsc::{self, Sender};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

/// The warnings that this thread gives during `work`. Each is given once per process, so call this
/// within [`in_own_process`](super::in_own_process).
pub fn warnings_of(work: impl FnOnce()) -> Vec<String> {
    let (sender, receiver) = mpsc::channel();
    tracing::subscriber::with_default(Collector(sender), work);
    receiver.try_iter().collect()
}

struct Collector(Sender<String>);

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, text: &dyn Debug| self.0.send(format!("{text:?}")).unwrap());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
