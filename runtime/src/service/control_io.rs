//! How the decisions of [`control`](crate::control) reach real sockets, files and inboxes.

use super::{Endpoint, Event, Process};
use crate::control::{Delivery, Inbox, Io, Record, Resident, Signal, State};
use crate::types::reference::ProcessId;
use crate::{Address, Ending, Error, Reference};

impl Io for Process {
    type Inbox = Endpoint;

    fn state(&self) -> &State<Endpoint> {
        &self.control
    }

    fn holder(&self, name: &Address) -> Option<Reference> {
        self.rendezvous.find(name).ok()
    }

    fn is_in_reach(&self, worker: &Reference) -> bool {
        let route = self.routes.lock().get(&worker.incarnation().process).cloned();
        // A route that has hung up stays until it has been read to its end.
        !route.is_some_and(|peer| peer.is_dead_or_unreachable()) && self.check_lives(worker).is_ok()
    }

    fn send(&self, worker: &Reference, signal: Signal) -> Delivery {
        match self.route(worker) {
            Ok(Some(peer)) => {
                peer.post(Record::Signal { worker: worker.incarnation().worker, signal }, None);
                // The peer's death may have been dealt with just before.
                if peer.is_dead_or_unreachable() { Delivery::Missing } else { Delivery::Sent }
            }
            Err(Error::NotFound { .. } | Error::Unreachable { .. }) => Delivery::Missing,
            Ok(None) | Err(_) => Delivery::Busy,
        }
    }

    fn send_if_connected(&self, process: ProcessId, worker: u64, signal: Signal) {
        let route = self.routes.lock().get(&process).cloned();
        if let Some(peer) = route {
            peer.post(Record::Signal { worker, signal }, None);
        }
    }

    fn tell_of_absence_after_sockets(&self, worker: Reference) {
        self.after_sockets(move |process| {
            let reason = process.control().tell_of_absence(&worker);
            for layer in process.layers().iter() {
                layer.worker_missing(process, worker.incarnation(), &reason);
            }
        });
    }

    fn guests(&self) -> impl Fn(u64) -> Option<Resident<Endpoint>> {
        self.guest_finder(false)
    }
}

impl Inbox for Endpoint {
    fn reference(&self) -> &Reference {
        &self.reference
    }

    fn tell_in_turn(&self, ending: Ending) {
        self.post(Event::Ending(Box::new(ending), self.number()));
    }

    fn tell_at_once(&self, ending: Ending) {
        self.post(Event::Notice(Error::Ending(Box::new(ending))));
    }

    fn tell_of_misses(&self, notice: Error) {
        self.post(Event::Notice(notice));
    }
}
