//! The threads that serve one actor each. All are joined, so that none runs on once its system has shut down.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle, Thread, ThreadId};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::types::threads::join;

#[derive(Default)]
pub(crate) struct OwnThreads(Arc<Mutex<Handles>>);

#[derive(Default)]
struct Handles {
    working: HashMap<ThreadId, JoinHandle<()>>,
    /// The thread that finished its work last. Each joins the one before it, so only one stack waits to be freed.
    last_finished: Option<JoinHandle<()>>,
}

impl OwnThreads {
    pub(crate) fn spawn(
        &self,
        name: &str,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<Thread> {
        let shared = self.0.clone();
        // The lock is held until the handle is in place, since the thread looks for it when it has finished.
        let mut handles = self.0.lock();
        let handle = thread::Builder::new().name(name.into()).spawn(move || {
            work();
            let before = shared.lock().note_finished(thread::current().id());
            if let Some(before) = before {
                join(before);
            }
        })?;
        let thread = handle.thread().clone();
        handles.working.insert(thread.id(), handle);
        Ok(thread)
    }

    /// Takes every thread, for the caller to join.
    pub(crate) fn take_all(&self) -> Vec<JoinHandle<()>> {
        let Handles { working, last_finished } = std::mem::take(&mut *self.0.lock());
        working.into_values().chain(last_finished).collect()
    }
}

impl Handles {
    /// Gives the thread that the finished one must join.
    fn note_finished(&mut self, thread: ThreadId) -> Option<JoinHandle<()>> {
        let handle = self.working.remove(&thread)?;
        self.last_finished.replace(handle)
    }
}
