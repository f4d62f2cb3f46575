//! What the two halves of a worker share.

use std::sync::Arc;

use crate::service::Endpoint;
use crate::{Domain, Reason};

/// What the two halves of a worker share. Dropping it frees the worker's name, and tells of its end.
#[derive(Debug)]
pub(crate) struct WorkerState {
    pub(crate) domain: Domain,
    pub(crate) endpoint: Arc<Endpoint>,
}

impl WorkerState {
    pub(crate) fn release_name(&self) {
        if let Ok(process) = self.domain.membership.process() {
            process.release_name(&self.endpoint.reference);
        }
    }
}

impl Drop for WorkerState {
    fn drop(&mut self) {
        // A worker does not end when its proxy stops sending.
        if self.endpoint.proxy.is_some() {
            return;
        }
        self.release_name();
        if let Ok(process) = self.domain.membership.process() {
            let unsaid = if std::thread::panicking() {
                Reason::Panicked(String::new())
            } else {
                Reason::Normal
            };
            let reason = self.endpoint.exit.lock().reason.take().unwrap_or(unsaid);
            process.announce_end(self.endpoint.number(), &reason, &[]);
        }
    }
}
