//! The thread that tends a process's sockets. It never blocks on a peer.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io, mem};

use foldhash::{HashMap, HashSet};
use nearwire_shm::socket::{BACKLOG, Socket};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;

use super::connection::{Connection, Turn};
use super::{Attention, Peer, Process, warn};
use crate::error::is_out_of_descriptors;
use crate::reference::ProcessId;
use crate::{Error, Result};

/// How often the rendezvous is looked at. A user has too few inotify instances for one a process.
const TICK: Duration = Duration::from_millis(500);

/// A bridge may have thousands of stand-ins, and is idle all the same.
const STAND_IN_TICK: Duration = Duration::from_secs(4);

const TICKS_PER_SWEEP: u64 = 2;

/// The kernel gives no sign when a descriptor becomes free.
const RETRY: Duration = Duration::from_millis(10);

/// More than it takes to accept every waiting connection and read a full socket from each.
const ROUNDS_TO_CATCH_UP: usize = 4 * BACKLOG;

/// Tokens for epoll. Any other is a connection's number.
const CALL: u64 = u64::MAX;
const LISTENERS: u64 = u64::MAX - 1;

/// Where any thread hands sockets to the service thread.
#[derive(Debug)]
pub(super) struct Switchboard {
    epoll: Epoll,
    call: EventFd,
    /// Locked while a socket is added to `epoll`, so that it is here before its first event is.
    fresh: Mutex<Fresh>,
}

type Errand = Box<dyn FnOnce(&Process) + Send>;

#[derive(Default)]
struct Fresh {
    is_stopping: bool,
    errands: Vec<Errand>,
    listeners: Vec<Socket>,
    connections: Vec<(u64, Arc<Mutex<Connection>>)>,
}

impl fmt::Debug for Fresh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fresh").finish_non_exhaustive()
    }
}

impl Switchboard {
    pub(super) fn new() -> Result<Self> {
        let open = || {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            let call = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
            // Each write is an edge, so it need never be read.
            epoll.add(&call, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, CALL))?;
            nix::Result::Ok(Self { epoll, call, fresh: Mutex::default() })
        };
        open().map_err(|errno| Error::system("joining", errno))
    }

    pub(super) fn add_listener(&self, listener: Socket) -> Result<()> {
        let mut fresh = self.fresh.lock();
        self.watch(&listener, LISTENERS).map_err(|error| Error::system("joining", error))?;
        fresh.listeners.push(listener);
        Ok(())
    }

    /// If we made it, `called` is its process, and whether that is on another host.
    pub(super) fn add_connection(
        &self,
        process: &Process,
        socket: Socket,
        called: Option<(ProcessId, bool)>,
    ) -> Result<Arc<Peer>> {
        let connection = Connection::new(process, socket, called.map(|(id, _)| id));
        let peer = connection.lock().peer.clone();
        peer.set_remote(called.is_some_and(|(_, is_remote)| is_remote));
        let token = peer.number;
        let mut fresh = self.fresh.lock();
        self.watch(&connection.lock().socket, token)
            .map_err(|error| Error::system("linking", error))?;
        fresh.connections.push((token, connection));
        Ok(peer)
    }

    fn watch(&self, socket: &Socket, token: u64) -> io::Result<()> {
        let events = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
        Ok(self.epoll.add(socket.fd()?, EpollEvent::new(events, token))?)
    }

    /// Closing would not be enough while a child between `vfork` and `exec` holds the socket.
    fn unwatch(&self, socket: &Socket) {
        let _ = socket.fd().map(|fd| self.epoll.delete(fd));
    }

    pub(super) fn add_errand(&self, errand: Errand) {
        self.fresh.lock().errands.push(errand);
        self.call();
    }

    pub(super) fn stop(&self) {
        self.fresh.lock().is_stopping = true;
        self.call();
    }

    pub(super) fn call(&self) {
        self.call.write(1).expect("an eventfd counts to 2^64");
    }
}

/// Serves until [`Switchboard::stop`], and then leaves the rendezvous.
pub(super) fn run(process: &Process) {
    let mut service = Service {
        process,
        listeners: Vec::new(),
        outdated_listeners: 0,
        connections: HashMap::default(),
        due: HashSet::default(),
        over: VecDeque::new(),
        is_stalled: false,
        is_stopping: false,
        errands: Vec::new(),
    };
    let tick = if process.is_stand_in() { STAND_IN_TICK } else { TICK };
    let (mut ticks, mut next_tick) = (0, Instant::now() + tick);
    let mut longest_wait = tick;
    while !service.is_stopping {
        service.wait(next_tick.saturating_duration_since(Instant::now()).min(longest_wait));
        if service.is_stopping {
            break;
        }
        longest_wait = service.take_turns();
        if !service.errands.is_empty() {
            longest_wait = service.run_errands();
        }
        process.do_chores();
        if Instant::now() >= next_tick {
            let has_changed = process.tend_entry();
            process.tend_boards(has_changed);
            process.tend_alarms();
            process.loans.reap();
            process.retry_signals();
            let delayed = mem::take(&mut *process.delayed.lock());
            delayed.iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.call(Attention::Audit));
            ticks += 1;
            if ticks % TICKS_PER_SWEEP == 0 {
                service.sweep();
            }
            next_tick = Instant::now() + tick;
        }
    }
    let has_died = process.crossing.has_died.get().is_some();
    if has_died {
        // Those that are still waiting must hear of it too.
        service.accept_all();
    }
    service.take_fresh();
    service.connections.values().for_each(|connection| connection.lock().leave(has_died));
    drop(service);
    process.leave();
}

struct Service<'a> {
    process: &'a Process,
    /// Oldest first. There are several only after the rendezvous was deleted.
    listeners: Vec<Socket>,
    /// How many of them were replaced before the last sweep, so that no connect is on its way.
    outdated_listeners: usize,
    connections: HashMap<u64, Arc<Mutex<Connection>>>,
    /// The tokens that need a turn.
    due: HashSet<u64>,
    /// Connections that have been read to their end, and whose death is yet to be told.
    over: VecDeque<Arc<Mutex<Connection>>>,
    is_stalled: bool,
    is_stopping: bool,
    errands: Vec<Errand>,
}

impl Service<'_> {
    /// Returns true if any socket has news.
    fn wait(&mut self, timeout: Duration) -> bool {
        let switchboard = &self.process.switchboard;
        let mut events = [EpollEvent::empty(); 64];
        let timeout = timeout.as_micros().div_ceil(1000) as u16;
        // It fails only with EINTR, after the process was stopped.
        let count = switchboard.epoll.wait(&mut events, timeout).unwrap_or(0);
        self.take_fresh();
        for event in &events[..count] {
            if event.events().contains(EpollFlags::EPOLLHUP)
                && let Some(connection) = self.connections.get_mut(&event.data())
            {
                connection.lock().note_hang_up();
            }
            self.due.insert(event.data());
        }
        self.due.remove(&CALL);
        count > 0
    }

    /// Catches up with the sockets first. Says how long the next wait may be.
    fn run_errands(&mut self) -> Duration {
        let errands = mem::take(&mut self.errands);
        for _ in 0..ROUNDS_TO_CATCH_UP {
            if !self.wait(Duration::ZERO) && self.due.is_empty() {
                break;
            }
            self.take_turns();
            if self.is_stalled {
                self.errands.splice(..0, errands);
                return RETRY;
            }
        }
        errands.into_iter().for_each(|errand| errand(self.process));
        Duration::ZERO
    }

    fn take_fresh(&mut self) {
        let fresh = mem::take(&mut *self.process.switchboard.fresh.lock());
        self.is_stopping |= fresh.is_stopping;
        self.errands.extend(fresh.errands);
        self.listeners.extend(fresh.listeners);
        self.connections.extend(fresh.connections);
    }

    /// Gives each socket that is due a turn, and says how long the next wait may be.
    fn take_turns(&mut self) -> Duration {
        let (mut longest_wait, mut stall) = (Duration::MAX, None);
        for token in mem::take(&mut self.due) {
            match if token == LISTENERS { self.accept() } else { self.read(token) } {
                Turn::Drained | Turn::Over => continue,
                Turn::Unfinished => longest_wait = Duration::ZERO,
                Turn::Stalled(error) => {
                    longest_wait = longest_wait.min(RETRY);
                    stall = Some(error);
                }
            }
            self.due.insert(token);
        }
        // It stays in line until it is buried, for `admit` to find.
        while let Some(id) = self.over.front().map(|connection| connection.lock().id) {
            self.read_twins(id);
            self.over.pop_front().inspect(|connection| connection.lock().bury(self.process));
            longest_wait = Duration::ZERO;
        }
        if let Some(error) = stall.as_ref().filter(|_| !self.is_stalled) {
            self.report_stall(error);
        }
        self.is_stalled = stall.is_some() || self.is_stalled && !self.due.is_empty();
        longest_wait
    }

    fn read(&mut self, token: u64) -> Turn {
        match self.admit(token) {
            Ok(true) => {}
            Ok(false) => {
                self.due.insert(token);
                return Turn::Drained;
            }
            Err(error) => return Turn::Stalled(error),
        }
        let Some(connection) = self.connections.get_mut(&token) else {
            return Turn::Over;
        };
        let turn = connection.lock().take_turn(self.process);
        if let Turn::Over = turn {
            self.process.switchboard.unwatch(&connection.lock().socket);
            self.over.extend(self.connections.remove(&token));
        }
        turn
    }

    /// If a stand-in's connection is waiting, reads those from before an outage to their ends, so that
    /// its messages cannot overtake theirs. A stand-in hangs up before the next for its process starts.
    ///
    /// Returns false while one of those is yet to be buried, which would end this one's monitors and links.
    fn admit(&mut self, token: u64) -> io::Result<bool> {
        let Some(connection) = self.connections.get(&token).filter(|it| it.lock().is_waiting())
        else {
            return Ok(true);
        };
        let connection = connection.clone();
        let id = connection.lock().id;
        let is_over = has_hung_up(&connection.lock().socket);
        // One that we have made may have passed others that wait to be accepted.
        if let Some(error) = self.accept_all()
            && !is_over
            && !connection.lock().was_accepted
        {
            return Err(error);
        }
        // Tokens rise as connections are accepted or made.
        let is_before = |other: u64, it: &Connection| {
            (other < token || other > token && !is_over)
                && it.may_be_from(id)
                && has_hung_up(&it.socket)
        };
        let before = self.connections.iter().filter(|&(&other, it)| is_before(other, &it.lock()));
        let mut before: Vec<_> = before.map(|(&other, _)| other).collect();
        before.sort_unstable();
        for other in before {
            loop {
                match self.read(other) {
                    Turn::Unfinished => {}
                    Turn::Stalled(error) => return Err(error),
                    Turn::Drained | Turn::Over => break,
                }
            }
        }
        let is_lost = |it: &Connection| it.id == id && it.peer.is_remote();
        if !is_over && self.over.iter().any(|it| is_lost(&it.lock())) {
            return Ok(false);
        }
        connection.lock().admit(self.process);
        Ok(true)
    }

    /// Reads any other connection of a dead process, so that news of its death follows its rings.
    /// Two processes that connect at the same moment have two.
    fn read_twins(&mut self, dead: Option<ProcessId>) {
        self.accept_all();
        let is_twin = |connection: &Mutex<Connection>| connection.lock().may_be_from(dead);
        let twins = self.connections.iter().filter(|(_, connection)| is_twin(connection));
        for token in twins.map(|(&token, _)| token).collect::<Vec<_>>() {
            while matches!(self.read(token), Turn::Unfinished) && is_twin(&self.connections[&token])
            {
            }
            self.due.insert(token);
        }
    }

    /// Gives what has kept it from that, if anything.
    fn accept_all(&mut self) -> Option<io::Error> {
        let last = (0..=BACKLOG).map(|_| self.accept()).find(|it| !matches!(it, Turn::Unfinished));
        self.take_fresh();
        if let Some(Turn::Stalled(error)) = last { Some(error) } else { None }
    }

    /// Accepts one connection, so that those of ended senders are closed as fast as they come.
    fn accept(&mut self) -> Turn {
        // At the descriptor limit `accept` fails even if no one is waiting.
        let Some(listener) = self.listeners.iter().find(|listener| is_readable(listener)) else {
            return Turn::Drained;
        };
        let switchboard = &self.process.switchboard;
        // The last descriptor must stay free, or no connection could deliver a ring and finish.
        let spare = switchboard.call.as_fd().try_clone_to_owned();
        match spare.and_then(|_spare| listener.accept()) {
            Ok(socket) => {
                if let Err(error) = switchboard.add_connection(self.process, socket, None) {
                    warn(format_args!("lost a connection: {error}"));
                }
                Turn::Unfinished
            }
            Err(error) => Turn::Stalled(error),
        }
    }

    fn report_stall(&self, error: &io::Error) {
        if is_out_of_descriptors(error.raw_os_error()) {
            let mailboxes = self.process.mailboxes.lock();
            mailboxes.values().for_each(|mailbox| mailbox.call(Attention::OutOfDescriptors));
        } else {
            warn(format_args!("new links are waiting: {error}"));
        }
    }

    fn sweep(&mut self) {
        self.connections.values().for_each(|connection| connection.lock().peer.sweep());
        let local = self.process.routes.lock()[&self.process.id].clone();
        local.sweep();
        self.process.store.sweep();
        self.process.survey.meters.sample();
        if !self.listeners[..self.outdated_listeners].iter().any(is_readable) {
            for listener in self.listeners.drain(..self.outdated_listeners) {
                self.process.switchboard.unwatch(&listener);
            }
            self.outdated_listeners = self.listeners.len().saturating_sub(1);
        }
    }
}

fn is_readable(socket: &Socket) -> bool {
    shows(socket, PollFlags::POLLIN)
}

/// A hang-up is reported unasked.
pub(super) fn has_hung_up(socket: &Socket) -> bool {
    shows(socket, PollFlags::empty())
}

fn shows(socket: &Socket, events: PollFlags) -> bool {
    socket.fd().is_ok_and(|fd| poll(&mut [PollFd::new(fd, events)], PollTimeout::ZERO) != Ok(0))
}
