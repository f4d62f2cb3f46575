//! Keeps what clients make the gateway hold within the memory that its process may use.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use tokio::sync::Notify;
use tonic::Status;

/// How the usable memory is divided. The rest is for rings, threads and passing copies.
pub(crate) struct Shares {
    pub(crate) blobs_bytes: usize,
    /// For the backlogs that may lose events.
    pub(crate) lossy_bytes: usize,
    /// For the other backlogs. The two budgets are apart, so that no subscriber can hold a worker up.
    pub(crate) lossless_bytes: usize,
    /// For requests, for appends until they are confirmed, and for responses that are no streams.
    pub(crate) requests_bytes: usize,
    /// For the latest messages that publishers keep.
    pub(crate) kept_bytes: usize,
}

impl Shares {
    pub(crate) fn of_this_process() -> Self {
        let usable_bytes = nearwire::numa::usable_memory_bytes();
        Self {
            blobs_bytes: (usable_bytes / 4).min(1 << 30),
            lossy_bytes: usable_bytes / 4,
            lossless_bytes: usable_bytes / 8,
            requests_bytes: usable_bytes / 8,
            kept_bytes: usable_bytes / 16,
        }
    }
}

/// A count of bytes in use, with a limit. Threads that race may each pass the limit by one charge.
pub(crate) struct Budget {
    limit_bytes: usize,
    /// Relaxed: it guards no data, and `has_freed` orders a release before the look of a task that it wakes.
    used_bytes: AtomicUsize,
    has_freed: Notify,
}

/// Counts against a budget until it is dropped.
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub(crate) fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit_bytes, used_bytes: 0.into(), has_freed: Notify::new() })
    }

    /// How much must be freed before there is room for `bytes`. An unused budget has room for any size.
    pub(crate) fn lack_bytes(&self, bytes: usize) -> usize {
        let used_bytes = self.used_bytes.load(Ordering::Relaxed);
        (used_bytes + bytes).saturating_sub(self.limit_bytes).min(used_bytes)
    }

    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        self.lack_bytes(bytes) == 0
    }

    /// Waits for a condition, which it checks again whenever a charge is dropped.
    pub(crate) async fn wait_until(&self, is_met: impl Fn() -> bool) {
        loop {
            let freed = self.has_freed.notified();
            if is_met() {
                return;
            }
            freed.await;
        }
    }

    /// Charges the bytes, whether or not there is room.
    pub(crate) fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used_bytes.fetch_add(bytes, Ordering::Relaxed);
        Charge { budget: self.clone(), bytes }
    }

    /// For an RPC, which must not wait for memory: the RPCs that hold it may be waiting for this one.
    pub(crate) fn charge_or_refuse(self: &Arc<Self>, bytes: usize) -> Result<Charge, Status> {
        if self.has_room(bytes) {
            return Ok(self.charge(bytes));
        }
        Err(Status::resource_exhausted(format!(
            "the RPCs under way take all the {} bytes of memory that the gateway has for them: \
             have fewer at once, or give it more memory",
            self.limit_bytes
        )))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        self.budget.has_freed.notify_waiters();
    }
}

/// Keeps a charge for as long as any part of the bytes lives, as it may in the buffers of HTTP/2.
pub(crate) fn attach(bytes: Bytes, charge: impl Send + 'static) -> Bytes {
    struct Charged<C> {
        bytes: Bytes,
        _charge: C,
    }
    impl<C> AsRef<[u8]> for Charged<C> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Charged { bytes, _charge: charge })
}
