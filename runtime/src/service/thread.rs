//! The loop of the service thread. It never blocks on a peer.

use std::sync::Weak;
use std::time::{Duration, Instant};
use std::{io, mem};

use nearwire_shm::socket::BACKLOG;
use nix::sys::epoll::{EpollEvent, EpollFlags};

use super::poller::{LISTENERS, WAKE_UP};
use super::sockets::ServiceSockets;
use super::{Attention, Event, Process};
use crate::Error;
use crate::control::Connections;
use crate::types::error::is_out_of_descriptors;
use crate::types::warn;

const TICKS_PER_SWEEP: u64 = 2;

/// The kernel gives no sign when a descriptor becomes free.
const RETRY: Duration = Duration::from_millis(10);

/// A new attempt that fails is made again so soon, and then at twice the interval each time.
const FIRST_ATTEMPT_INTERVAL: Duration = Duration::from_millis(1);

/// More than it takes to accept every waiting connection and read a full socket from each.
const ROUNDS_TO_CATCH_UP: usize = 4 * BACKLOG;

/// Serves until the poller is stopped, and then leaves the rendezvous.
pub(super) fn run(process: &Process) {
    let sockets = ServiceSockets::new(process);
    let mut service = Service {
        process,
        sockets,
        connections: Connections::default(),
        is_stalled: false,
        failed_attempts: 0,
        attempt_interval: FIRST_ATTEMPT_INTERVAL,
        ticks: 0,
    };
    let tick = process.profile.tick;
    let (mut next_tick, mut longest_wait) = (Instant::now() + tick, tick);
    while process.poller.is_intact() {
        service.wait(next_tick.saturating_duration_since(Instant::now()).min(longest_wait));
        let is_tick_due = Instant::now() >= next_tick;
        if service.sockets.is_stopping || is_tick_due && !service.has_its_descriptors() {
            break;
        }
        longest_wait = service.take_turns();
        if !service.sockets.after_sockets.is_empty() {
            longest_wait = service.catch_up_and_run_tasks();
        }
        longest_wait = longest_wait.min(service.make_attempts());
        if is_tick_due {
            service.tick();
            next_tick = Instant::now() + tick;
        }
        if service.sockets.is_stopping {
            break;
        }
    }
    if !service.has_its_descriptors() {
        service.give_up();
    }
    service.sockets.hang_up();
    process.leave();
}

struct Service<'a> {
    process: &'a Process,
    sockets: ServiceSockets<'a>,
    connections: Connections,
    /// Whether a socket cannot be read for want of a descriptor or of memory.
    is_stalled: bool,
    /// How many attempts failed when they were last made, and how long the wait after that was to be.
    failed_attempts: usize,
    attempt_interval: Duration,
    ticks: u64,
}

impl Service<'_> {
    /// Returns true if anything has woken it.
    fn wait(&mut self, timeout: Duration) -> bool {
        let mut events = [EpollEvent::empty(); 64];
        let events = self.process.poller.wait(&mut events, timeout);
        self.sockets.take_handed();
        for event in events {
            match event.data() {
                WAKE_UP => {}
                LISTENERS => self.connections.note_caller(),
                token => {
                    if event.events().contains(EpollFlags::EPOLLHUP) {
                        self.sockets.note_hang_up(token);
                    }
                    self.connections.note_readable(token);
                }
            }
        }
        !events.is_empty()
    }

    /// Gives each socket that is due a turn, and says how long the next wait may be.
    fn take_turns(&mut self) -> Duration {
        let round = self.connections.take_turns(&mut self.sockets, Instant::now());
        if let Some(error) = &round.stall {
            self.sockets.note_stall();
            if !self.is_stalled {
                self.report_stall(error);
            }
        }
        self.is_stalled = round.stall.is_some() || self.is_stalled && !self.connections.is_idle();
        match (round.has_more, round.stall) {
            (true, _) => Duration::ZERO,
            (false, Some(_)) => RETRY,
            (false, None) => Duration::MAX,
        }
    }

    /// Says how long the next wait may be.
    fn catch_up_and_run_tasks(&mut self) -> Duration {
        let tasks = mem::take(&mut self.sockets.after_sockets);
        for _ in 0..ROUNDS_TO_CATCH_UP {
            if !self.wait(Duration::ZERO) && self.connections.is_idle() {
                break;
            }
            self.take_turns();
            if self.is_stalled {
                self.sockets.after_sockets.splice(..0, tasks);
                return RETRY;
            }
        }
        for task in tasks {
            task(self.process);
        }
        Duration::ZERO
    }

    /// Makes the attempts that are [repeated until done](Process::repeat_until_done), and says how long the next wait
    /// may be.
    fn make_attempts(&mut self) -> Duration {
        let attempts = &mut self.sockets.attempts;
        let has_new = attempts.len() > self.failed_attempts;
        attempts.retain_mut(|attempt| !attempt());
        self.failed_attempts = attempts.len();
        self.attempt_interval =
            if has_new { FIRST_ATTEMPT_INTERVAL } else { self.attempt_interval.saturating_mul(2) };
        if attempts.is_empty() { Duration::MAX } else { self.attempt_interval }
    }

    fn has_its_descriptors(&self) -> bool {
        self.process.poller.is_intact() && self.sockets.are_intact()
    }

    /// The program has closed a descriptor of ours, so peers may take this process for dead. Everything fails from now
    /// on.
    fn give_up(&mut self) {
        let (process, cause) = (self.process, Error::DescriptorClosed.to_string());
        warn(format_args!("{cause}"));
        process.note_closed_descriptor();
        self.sockets.break_links(&cause);
        let endpoints: Vec<_> = process.endpoints.lock().values().cloned().collect();
        for endpoint in &endpoints {
            endpoint.post(Event::Notice(Error::DescriptorClosed));
            endpoint.wake_outbox();
        }
        // Other descriptors may have gone too. Their numbers may be the program's by now, so they are never closed.
        mem::forget((process.downgrade().upgrade(), endpoints));
    }

    fn report_stall(&self, error: &io::Error) {
        if !is_out_of_descriptors(error.raw_os_error()) {
            return warn(format_args!("new links are waiting: {error}"));
        }
        for endpoint in self.process.endpoints.lock().values() {
            endpoint.call(Attention::OutOfDescriptors);
        }
    }

    fn tick(&mut self) {
        let process = self.process;
        let is_shared_otherwise = process.tend_names();
        process.tend_signs();
        process.tend_boards(is_shared_otherwise);
        for layer in process.layers().iter() {
            layer.tick(process);
        }
        process.control().retry_signals();
        let delayed = mem::take(&mut *process.delayed.lock());
        for endpoint in delayed.iter().filter_map(Weak::upgrade) {
            endpoint.call(Attention::Audit);
        }
        self.ticks += 1;
        if self.ticks.is_multiple_of(TICKS_PER_SWEEP) {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        self.sockets.sweep();
        let local = self.process.routes.lock()[&self.process.id].clone();
        local.sweep();
        for layer in self.process.layers().iter() {
            layer.sweep();
        }
        self.process.meters.sample(self.process);
    }
}
