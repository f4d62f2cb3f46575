//! Telling the processes that listen to a board of a change.

use foldhash::HashSet;
use nearwire_shm::news;
use uuid::Uuid;

use super::pages::Place;
use crate::Result;
use crate::control::Record;
use crate::rendezvous::{Board, Kind, Posting, Subject, posting};
use crate::service::Process;
use crate::types::reference::ProcessId;
use crate::types::wait::{Backoff, Deadline};
use crate::types::warn;

impl Process {
    /// As [`tell_listeners`](Self::tell_listeners), but waits for none.
    pub(crate) fn tell_listeners_soon(&self, board: Board) {
        if let Err(error) = self.tell_listeners(board, None) {
            warn(format_args!("others may not hear of a change: {error}"));
        }
    }

    /// Has each listener find news from now on. One that cannot be reached through `/proc` must take note
    /// itself. Returns false if one has not by the deadline.
    pub(crate) fn tell_listeners(&self, board: Board, deadline: Option<Deadline>) -> Result<bool> {
        if let Some(deadline) = deadline
            && !self
                .rendezvous
                .wait_for_return_until(Subject::Board(board, Kind::Listener), deadline)
        {
            return Ok(false);
        }
        let fresh_value = Uuid::new_v4().as_u64_pair().1;
        let mut untold = Vec::new();
        for listener in self.rendezvous.postings(board, Kind::Listener)? {
            let process = listener.owner.process;
            if process == self.id {
                self.note_change(board);
            } else if change_news_of(&listener, fresh_value) {
                // For the listeners that wait, rather than poll. If the socket is full, their next tick finds the news.
                if let Ok(Some(peer)) = self.route_to(process) {
                    let _ = peer.hand_over(Record::Changed { board, ticket: 0 }, None);
                }
            } else if deadline.is_some() {
                untold.push(process);
            } else {
                self.send_change(process, board, 0);
            }
        }
        Ok(deadline.is_none_or(|deadline| self.wait_until_noted(&untold, board, deadline)))
    }

    /// Returns false if the process cannot take a connection.
    fn send_change(&self, process: ProcessId, board: Board, ticket: u64) -> bool {
        let Ok(Some(peer)) = self.route_to(process) else {
            return false;
        };
        peer.post(Record::Changed { board, ticket }, None);
        true
    }

    /// Tells processes of a change by their sockets. Returns false if a live one has not answered by the deadline.
    fn wait_until_noted(&self, processes: &[ProcessId], board: Board, deadline: Deadline) -> bool {
        struct Request {
            process: ProcessId,
            ticket: u64,
            is_sent: bool,
        }
        let request = |&process| Request { process, ticket: self.next_number(), is_sent: false };
        let mut awaited: Vec<_> = processes.iter().map(request).collect();
        let tickets: Vec<_> = awaited.iter().map(|request| request.ticket).collect();
        self.boards.unnoted.lock().extend(&tickets);
        let mut backoff = Backoff::new();
        while !awaited.is_empty()
            && let Some(interval) = backoff.next(deadline)
        {
            for request in awaited.iter_mut().filter(|request| !request.is_sent) {
                request.is_sent = self.send_change(request.process, board, request.ticket);
            }
            awaited.retain(|request| self.rendezvous.is_alive(request.process).unwrap_or(true));
            let mut unnoted = self.boards.unnoted.lock();
            let is_any_awaited = |unnoted: &mut HashSet<u64>| {
                awaited.iter().any(|request| unnoted.contains(&request.ticket))
            };
            self.boards.noted.wait_while_for(&mut unnoted, is_any_awaited, interval);
            awaited.retain(|request| unnoted.contains(&request.ticket));
        }
        let mut unnoted = self.boards.unnoted.lock();
        for ticket in tickets {
            unnoted.remove(&ticket);
        }
        awaited.is_empty()
    }

    pub(in crate::service) fn take_noted(&self, ticket: u64) {
        self.boards.unnoted.lock().remove(&ticket);
        self.boards.noted.notify_all();
    }
}

/// Changes a listener's word through `/proc`, in each news page that has it. Returns false if that is refused.
fn change_news_of(listener: &Posting, value: u64) -> bool {
    let Some(places) = posting::decode::<Vec<Place>>(&listener.body) else {
        return false;
    };
    let token = listener.owner.process.into_bytes();
    places.into_iter().all(|(page, index)| news::tell(page, token, index, value).is_ok())
}
