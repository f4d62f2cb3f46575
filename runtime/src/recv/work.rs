//! The messages of a queue that are handled after they have left their ring, as an actor's are.

use std::sync::Arc;

use nearwire_shm::ring::Finisher;

use crate::Message;
use crate::service::Waker;

/// Who tells the writer of a ring how far the work on its messages has come.
#[derive(Debug)]
pub(super) struct Reporter {
    finisher: Finisher,
    writer: Waker,
}

/// One message of a queue, whose publisher gives it to another member unless it is [finished](Self::finish). Those of
/// one ring must be begun and finished in their order.
#[derive(Clone, Debug)]
pub(crate) struct Work {
    reporter: Arc<Reporter>,
    sequence: u64,
}

impl Work {
    /// From now on, the member's end counts against the message.
    pub(crate) fn begin(&self) {
        self.reporter.finisher.show_received(self.sequence);
    }

    pub(crate) fn finish(&self) {
        if self.reporter.finisher.finish(self.sequence) {
            self.reporter.writer.wake();
        }
    }
}

impl Message<'_> {
    /// Frees the room of a message that is [from a queue](Self::is_from_queue), and leaves the message unfinished.
    pub(crate) fn into_work(self) -> Work {
        let sequence = self.sequence();
        let ring = &mut *std::mem::ManuallyDrop::new(self).ring;
        let reporter = ring.reporter.get_or_insert_with(|| {
            Arc::new(Reporter { finisher: ring.reader.finisher(), writer: ring.inlet.waker() })
        });
        let work = Work { reporter: reporter.clone(), sequence };
        ring.pass_on();
        work
    }
}
