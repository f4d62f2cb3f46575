//! The order in which a process reads its connections, and sees to their ends.
//!
//! A process may have several connections to one other: two if both connected at the same moment, and a new one after
//! each outage. Two rules keep what they carry in order:
//!
//! - The news of a hang-up follows all that came on *any* connection from that process. So it waits while one of
//!   those cannot be read for want of a descriptor.
//! - A connection whose hang-up may be an outage is read only when those from before the last outage have been read to
//!   their ends, and their hang-ups have been seen to.
//!
//! The other end of such a connection starts anew after each outage, and its greeting says when. A connection is
//! known by its *token*.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};
use std::{io, mem};

use crate::types::reference::ProcessId;

/// How long the news of a hang-up waits for connections that cannot be accepted. They are most likely strangers', and a
/// program may free its descriptors only on that news.
const ACCEPT_PATIENCE: Duration = Duration::from_secs(2);

/// How far a connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Greeting,
    /// A process has greeted whose hang-up may be an outage. Nothing more is read until the connection is admitted.
    Waiting,
    Records,
    /// Nothing is read. The socket stays open, because closing it would say that we died.
    Refused,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    /// The process at the other end, once that is known.
    pub(crate) id: Option<ProcessId>,
    pub(crate) phase: Phase,
    /// Whether the other process made the connection.
    pub(crate) was_accepted: bool,
    /// Otherwise a hang-up is a death.
    pub(crate) hang_up_is_outage: bool,
    /// When the other end started, if its greeting has said that. Otherwise zero.
    pub(crate) started_ns: u64,
}

impl Status {
    fn may_be_from(&self, id: Option<ProcessId>) -> bool {
        self.phase != Phase::Refused && (self.id.is_none() || self.id == id)
    }
}

/// How a turn at a socket ended.
#[derive(Debug)]
pub(crate) enum Turn {
    /// Nothing is left to read.
    Drained,
    /// More is left.
    Unfinished,
    /// Nothing more can be taken until this process has a descriptor, or memory, to spare.
    Stalled(io::Error),
    /// The peer has hung up, and all that it sent has been read.
    Over,
}

/// The sockets of one process.
pub(crate) trait Sockets {
    /// Accepts one connection.
    fn accept(&mut self) -> Turn;

    /// Accepts all that wait. It includes [`take_own`](Self::take_own).
    fn accept_all(&mut self) -> io::Result<()>;

    /// Afterwards [`tokens`](Self::tokens) also has the connections that other threads have made.
    fn take_own(&mut self) {}

    /// The tokens of the open connections, in any order.
    fn tokens(&self) -> Vec<u64>;

    /// Gives nothing unless the connection is open.
    fn status(&self, token: u64) -> Option<Status>;

    /// Asks the kernel, which knows before the socket has been read to its end.
    fn has_hung_up(&self, token: u64) -> bool;

    /// Handles some of what has come.
    fn read(&mut self, token: u64) -> Turn;

    /// Ends [`Phase::Waiting`].
    fn admit(&mut self, token: u64);

    /// Has the connection carry all that is sent to its process, unless another does.
    fn offer_as_route(&mut self, token: u64);

    /// After [`Turn::Over`]: the connection no longer counts as open.
    fn close(&mut self, token: u64);

    /// After [`close`](Self::close): tells our senders of the hang-up, and lets go of the connection.
    fn end_rings(&mut self, token: u64);

    /// After [`end_rings`](Self::end_rings): tells our watchers that a process is dead, or else `is_lost`.
    fn report_hang_up(&mut self, process: ProcessId, is_lost: bool);
}

#[derive(Debug, Default)]
pub(crate) struct Connections {
    /// The tokens that need a turn.
    due: BTreeSet<u64>,
    is_accept_due: bool,
    /// The connections that have been closed in this round, oldest first.
    closed: VecDeque<(u64, Status)>,
    /// Those whose rings have ended, and whose hang-up is yet to be reported. Oldest first.
    unreported: VecDeque<HangUp>,
}

#[derive(Clone, Copy, Debug)]
struct HangUp {
    status: Status,
    patient_until: Instant,
}

/// What came of one turn at each socket that was due.
#[derive(Debug, Default)]
pub(crate) struct Round {
    /// Whether the next round has work at once.
    pub(crate) has_more: bool,
    /// Why a socket could not be read, if one could not.
    pub(crate) stall: Option<io::Error>,
}

impl Round {
    /// Returns true if the socket needs another turn.
    fn note(&mut self, turn: Turn) -> bool {
        match turn {
            Turn::Drained | Turn::Over => return false,
            Turn::Unfinished => self.has_more = true,
            Turn::Stalled(error) => self.stall = Some(error),
        }
        true
    }
}

/// Whether a connection may be read.
enum Admission {
    Granted,
    /// Not before an earlier connection's hang-up has been reported.
    PutOff,
}

impl Connections {
    pub(crate) fn note_readable(&mut self, token: u64) {
        self.due.insert(token);
    }

    pub(crate) fn note_caller(&mut self) {
        self.is_accept_due = true;
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.due.is_empty() && !self.is_accept_due && self.unreported.is_empty()
    }

    pub(crate) fn take_turns(&mut self, sockets: &mut impl Sockets, now: Instant) -> Round {
        let mut round = Round::default();
        for token in mem::take(&mut self.due) {
            if round.note(self.read(sockets, token)) {
                self.due.insert(token);
            }
        }
        // One at a time, so that the connections of ended senders are closed as fast as they come.
        if self.is_accept_due {
            self.is_accept_due = round.note(sockets.accept());
        }
        self.see_to_hang_ups(sockets, now, &mut round);
        round
    }

    /// Each connection stays in its line while others are read, for `admit` to find.
    fn see_to_hang_ups(&mut self, sockets: &mut impl Sockets, now: Instant, round: &mut Round) {
        let mut retries = self.unreported.len();
        loop {
            if let Some(&(token, status)) = self.closed.front() {
                let hang_up = HangUp { status, patient_until: now + ACCEPT_PATIENCE };
                let outcome = self.read_all_from(sockets, hang_up, now);
                self.closed.pop_front();
                // Senders need not wait for rings that cannot be read yet, and this frees a descriptor.
                sockets.end_rings(token);
                round.has_more = true;
                self.report_if_read(sockets, hang_up, outcome, round);
            } else if retries > 0 {
                retries -= 1;
                let hang_up = self.unreported[0];
                let outcome = self.read_all_from(sockets, hang_up, now);
                self.unreported.pop_front();
                self.report_if_read(sockets, hang_up, outcome, round);
            } else {
                return;
            }
        }
    }

    fn report_if_read(
        &mut self,
        sockets: &mut impl Sockets,
        hang_up: HangUp,
        outcome: io::Result<()>,
        round: &mut Round,
    ) {
        match (outcome, hang_up.status.id) {
            (_, None) => {}
            (Ok(()), Some(process)) => {
                sockets.report_hang_up(process, hang_up.status.hang_up_is_outage);
                round.has_more = true;
            }
            (Err(error), Some(_)) => {
                self.unreported.push_back(hang_up);
                round.stall = Some(error);
            }
        }
    }

    fn read(&mut self, sockets: &mut impl Sockets, token: u64) -> Turn {
        let Some(status) = sockets.status(token) else {
            return Turn::Over;
        };
        if status.phase == Phase::Waiting {
            match self.admit(sockets, token, status) {
                Ok(Admission::Granted) => {}
                Ok(Admission::PutOff) => {
                    self.due.insert(token);
                    return Turn::Drained;
                }
                Err(error) => return Turn::Stalled(error),
            }
        }
        // Admitting it has read other connections, and one of those may have had this one read first.
        if sockets.status(token).is_none() {
            return Turn::Over;
        }
        let turn = sockets.read(token);
        if let (Turn::Over, Some(status)) = (&turn, sockets.status(token)) {
            self.closed.push_back((token, status));
            sockets.close(token);
        }
        turn
    }

    /// Reads the connections from before an outage to their ends, so that a waiting one cannot overtake them. They
    /// have all hung up before a later one is made.
    fn admit(
        &mut self,
        sockets: &mut impl Sockets,
        token: u64,
        status: Status,
    ) -> io::Result<Admission> {
        let is_live = !sockets.has_hung_up(token);
        // A connection that we have made may have passed earlier ones, which wait to be accepted.
        if let Err(error) = sockets.accept_all()
            && !status.was_accepted
        {
            return Err(error);
        }
        for (started_ns, other) in self.hung_up_from(sockets, status.id) {
            if is_live && other != token || started_ns < status.started_ns {
                self.read_to_end(sockets, other)?;
            }
        }
        // Reporting that hang-up would end the monitors and links which this connection brings.
        let mut unreported = self
            .closed
            .iter()
            .map(|(_, closed)| closed)
            .chain(self.unreported.iter().map(|hang_up| &hang_up.status));
        if is_live && unreported.any(|other| other.id == status.id && other.hang_up_is_outage) {
            return Ok(Admission::PutOff);
        }
        sockets.admit(token);
        // When it greeted, a connection from before the outage may still have been the route.
        sockets.offer_as_route(token);
        Ok(Admission::Granted)
    }

    /// The open connections of a process that have hung up, each with when its other end started. Oldest first.
    fn hung_up_from(
        &mut self,
        sockets: &mut impl Sockets,
        id: Option<ProcessId>,
    ) -> BTreeSet<(u64, u64)> {
        let mut found = BTreeSet::new();
        for token in sockets.tokens() {
            let Some(status) = sockets.status(token).filter(|status| status.may_be_from(id)) else {
                continue;
            };
            if !sockets.has_hung_up(token) {
                continue;
            }
            if status.phase == Phase::Greeting {
                // Only its greeting says whose it is. The rest of it has a later turn.
                self.read(sockets, token);
                self.due.insert(token);
            }
            if let Some(status) = sockets.status(token).filter(|status| status.may_be_from(id)) {
                found.insert((status.started_ns, token));
            }
        }
        found
    }

    fn read_to_end(&mut self, sockets: &mut impl Sockets, token: u64) -> io::Result<()> {
        loop {
            match self.read(sockets, token) {
                Turn::Unfinished => {}
                Turn::Stalled(error) => return Err(error),
                Turn::Drained | Turn::Over => return Ok(()),
            }
        }
    }

    /// Reads every connection of a process that has hung up, so that the news of that follows its rings.
    fn read_all_from(
        &mut self,
        sockets: &mut impl Sockets,
        hang_up: HangUp,
        now: Instant,
    ) -> io::Result<()> {
        // A process makes no second connection, so only beside one of ours can another wait to be accepted. A crowd
        // that waits is then left there, where it takes none of this process's descriptors.
        let mut outcome = Ok(());
        if hang_up.status.was_accepted && hang_up.status.started_ns == 0 {
            sockets.take_own();
        } else {
            outcome = sockets.accept_all();
        }
        if hang_up.status.was_accepted || now >= hang_up.patient_until {
            outcome = Ok(());
        }
        let may_be_its = |status: Option<Status>| {
            status.is_some_and(|status| status.may_be_from(hang_up.status.id))
        };
        let mut tokens = sockets.tokens();
        tokens.sort_unstable();
        for token in tokens {
            let mut turn = Turn::Unfinished;
            // A connection's greeting may show that it is another process's.
            while may_be_its(sockets.status(token)) {
                match turn {
                    Turn::Unfinished => turn = self.read(sockets, token),
                    Turn::Stalled(error) => {
                        outcome = Err(error);
                        break;
                    }
                    Turn::Drained | Turn::Over => break,
                }
                self.due.insert(token);
            }
        }
        outcome
    }
}
