//! Waiting for the end of the library's own threads.

use std::thread::{self, JoinHandle};

/// Waits for a thread's end, unless it is the calling thread, whose work may have held the last handle.
pub(crate) fn join(handle: JoinHandle<()>) {
    if handle.thread().id() != thread::current().id() {
        // A panic of the thread has been reported by the panic hook.
        let _ = handle.join();
    }
}
