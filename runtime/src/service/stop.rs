//! Ending a worker's waits from outside.

use std::sync::Arc;

use nix::errno::Errno;

use super::Endpoint;

/// Ends a worker's waits from another thread or a signal handler.
///
/// After [`stop`](Self::stop), and until [`resume`](Self::resume), each receive that may wait and
/// each send that would have to fails with [`Error::Stopped`](crate::Error::Stopped). Nothing is
/// half sent and nothing is lost: `try_recv`, and sends that find room, go on working.
#[derive(Clone, Debug)]
pub struct StopHandle(pub(crate) Arc<Endpoint>);

impl StopHandle {
    /// Ends the current wait and later ones. It is async-signal-safe, and keeps `errno`.
    pub fn stop(&self) {
        if !self.0.origin.is_inherited() {
            let errno = Errno::last_raw();
            self.0.stop();
            Errno::set_raw(errno);
        }
    }

    /// Lets the worker wait again.
    pub fn resume(&self) {
        self.0.resume();
    }

    /// Whether the worker is stopped, for a loop that never has to wait.
    pub fn is_stopped(&self) -> bool {
        self.0.is_stopped()
    }
}
