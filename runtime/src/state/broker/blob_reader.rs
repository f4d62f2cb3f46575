//! A thread that reads the blobs which lie in files, before a broker with a store takes their writes.
//!
//! A write whose blob cannot be read must be refused before it replaces a value. So its frame goes through this thread
//! first, and all that comes from the same sender meanwhile goes after it, to keep the order. Other senders do not wait.

use foldhash::HashMap;

use super::background::Background;
use crate::state::frame::Frame;
use crate::{Reference, Result};

/// Once so much has been put aside, the broker takes no more until some has come back.
const MOST_BYTES: usize = 32 << 20;

/// What each input counts beside its writes, and each blob for its descriptor.
const INPUT_BYTES: usize = 256;
const BLOB_BYTES: usize = 128 << 10;

/// What a broker gets from a sender.
pub(super) enum Input {
    Frame(Frame),
    End,
}

impl Input {
    fn size_bytes(&self) -> usize {
        let Self::Frame(frame) = self else { return INPUT_BYTES };
        INPUT_BYTES + frame.writes_bytes() + frame.blobs().len() * BLOB_BYTES
    }
}

pub(super) struct BlobReader {
    thread: Background<(Reference, Input), (Reference, Input)>,
    /// How many inputs of each sender have been put aside.
    counts: HashMap<Reference, usize>,
    /// The size of all those.
    size_bytes: usize,
}

impl BlobReader {
    /// A blob of more than `most_blob_bytes` will be refused for its size, and is not read.
    pub(super) fn start(most_blob_bytes: usize) -> Result<Self> {
        let thread = Background::start("nearwire-blobs", move |jobs, reports| {
            for (sender, input) in jobs {
                if let Input::Frame(frame) = &input {
                    for blob in frame.blobs() {
                        if blob.is_unread_file() && blob.len() <= most_blob_bytes {
                            // The blob keeps the bytes. If there are none, the table refuses it.
                            let _ = blob.bytes();
                        }
                    }
                }
                reports.add((sender, input));
            }
        })?;
        Ok(Self { thread, counts: HashMap::default(), size_bytes: 0 })
    }

    pub(super) fn has_any_from(&self, sender: &Reference) -> bool {
        !self.is_empty() && self.counts.contains_key(sender)
    }

    pub(super) fn must_put_aside(&self, sender: &Reference, frame: &Frame) -> bool {
        self.has_any_from(sender) || frame.blobs().iter().any(|blob| blob.is_unread_file())
    }

    pub(super) fn put_aside(&mut self, sender: Reference, input: Input) {
        *self.counts.entry(sender.clone()).or_default() += 1;
        self.size_bytes += input.size_bytes();
        self.thread.send((sender, input));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.size_bytes > MOST_BYTES
    }

    /// Waits for the oldest input to come back, which is for [`finish`](Self::finish).
    pub(super) fn next(&self) -> impl Future<Output = (Reference, Input)> + Send + use<> {
        self.thread.next_report()
    }

    pub(super) fn finish(&mut self, sender: &Reference, input: &Input) {
        self.size_bytes -= input.size_bytes();
        let count = self.counts.get_mut(sender).expect("the input was put aside");
        *count -= 1;
        if *count == 0 {
            self.counts.remove(sender);
        }
    }
}
