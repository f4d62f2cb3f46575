//! All that a bridge knows, and the two ways in: a frame, and a step of its main thread.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nearwire::relay::{Directory, Intake, Next, Note, Relay};
use nearwire::{Error, Priority, Severity};
use nearwire_protocol::{BridgeId, Event, Frame, Item, Mesh, PortId};

use crate::alarms::{Alarms, LASTING, PASSING};
use crate::bodies::{Borrowed, Lent};
use crate::exports::Exports;
use crate::inbound::Inflows;
use crate::inspection::Inspections;
use crate::names::Names;
use crate::outbound::Outflows;
use crate::ports::Ports;
use crate::postings::Postings;
use crate::processes::Processes;
use crate::settings::Settings;
use crate::signals::Signals;

/// How many messages are taken before frames go out and others get the lock.
const MESSAGES_PER_STEP: usize = 2048;

/// How many rings that wait for a stream are read again at a time. Most of thousands would wait again.
const RESUMED_AT_ONCE: usize = 64;

/// What gives no event is looked at again after the first, and then ever more seldom.
const FIRST_LOOK: Duration = Duration::from_millis(2);
pub(crate) const RAREST_LOOK: Duration = Duration::from_millis(500);

/// A stream that keeps more is given up. Only news of names, or a million blobs, pass its window at all.
const MOST_QUEUED_BYTES: usize = 256 << 20;

/// Another bridge has done what none does. Its stream is ended, for this cause.
pub(crate) type Violation = &'static str;

/// Another bridge, while it is joined.
#[derive(Default)]
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) lent: Lent,
    pub(crate) borrowed: Borrowed,
    /// The rings that wait for room in the stream, by priority.
    pub(crate) waiting: [VecDeque<u64>; Priority::ALL.len()],
    pub(crate) inflow_count: usize,
    pub(crate) name_count: usize,
    /// The start of its next posting.
    pub(crate) text: Vec<u8>,
}

pub(crate) struct Bridge {
    pub(crate) id: BridgeId,
    pub(crate) name: String,
    pub(crate) blob_budget: Option<usize>,
    pub(crate) mesh: Mesh,
    pub(crate) ports: Ports,
    pub(crate) hosts: BTreeMap<BridgeId, Host>,
    pub(crate) exports: Exports,
    pub(crate) inflows: Inflows,
    pub(crate) outflows: Outflows,
    pub(crate) processes: Processes,
    pub(crate) names: Names,
    pub(crate) postings: Postings,
    pub(crate) signals: Signals,
    pub(crate) inspections: Inspections,
    pub(crate) alarms: Alarms,
    pub(crate) relay: Relay,
    pub(crate) intake: Intake,
    pub(crate) directory: Directory,
    refused_frames: u64,
    /// The next look, and the wait that led to it.
    look: (Instant, Duration),
    /// When the main thread wakes by itself.
    wake_at: Instant,
    has_left: bool,
}

impl Bridge {
    pub(crate) fn open(settings: &Settings, name: &str, ports: Vec<PortId>) -> Result<Self> {
        let (relay, intake, directory) = match Relay::open(settings.dir.clone(), name) {
            Err(Error::NameTaken { rendezvous, .. }) => {
                bail!("a bridge is running at {rendezvous:?} already")
            }
            opened => opened?,
        };
        let (id, now) = (fastrand::u64(..), Instant::now());
        let (hosts, inflows, outflows, processes, names, postings, signals, alarms) =
            Default::default();
        Ok(Self {
            id,
            name: name.into(),
            blob_budget: settings.blob_budget.map(|size| size.as_u64() as usize),
            mesh: Mesh::new(id, name, ports, settings.unreachable_after, now),
            ports: Ports::default(),
            exports: Exports::new(&settings.export),
            hosts,
            inflows,
            outflows,
            processes,
            names,
            postings,
            signals,
            inspections: Inspections::default(),
            alarms,
            relay,
            intake,
            directory,
            refused_frames: 0,
            look: (now, FIRST_LOOK),
            wake_at: now,
            has_left: false,
        })
    }

    /// Does what the rings, the rendezvous and the clock ask for. Gives when the next step is due.
    pub(crate) fn step(&mut self, has_changes: bool) -> Instant {
        if has_changes {
            self.read_directory();
        }
        let is_busy = (0..MESSAGES_PER_STEP).all(|_| match self.intake.next() {
            Some(next) => {
                self.take_next(next);
                true
            }
            None => false,
        });
        let now = Instant::now();
        if now >= self.look.0 {
            let wait = (2 * self.look.1).min(RAREST_LOOK);
            self.look = (now + wait, wait);
            self.look_around(now);
        }
        if now >= self.mesh.next_timeout() {
            for host in self.mesh.handle_timeout(now) {
                self.lose(host, "it has been silent for too long");
            }
        }
        self.flush(now);
        self.wake_at = if is_busy { now } else { self.mesh.next_timeout().min(self.look.0) };
        self.wake_at
    }

    fn take_next(&mut self, next: Next<Note>) {
        match next {
            Next::Message(arrival) => self.forward(arrival),
            Next::Notice(notice) => tracing::warn!("{notice}"),
            Next::Opened(opening) => self.open_outflow(*opening),
            Next::Ended { ring, missed } => self.end_outflow(ring, missed),
            Next::Note(Note::Signal { from, to, worker, signal }) => {
                self.send_signal(from, to, worker, signal)
            }
            Next::Note(Note::Died { process, stand_in: Some(watcher) }) => {
                self.tell_of_death(process, watcher)
            }
            Next::Note(Note::Died { process, stand_in: None }) => self.end_local(process),
            Next::Note(Note::Inspect { asker, process }) => self.send_inspection(asker, process),
            Next::Note(Note::Report { process, bytes }) => self.send_report(process, &bytes),
            Next::Note(Note::Look(key)) => self.tend_inflow(key),
            Next::Note(Note::Moved((host, flow), to)) => {
                let to = &self.introduce(to).to_string();
                self.mesh.push(host, &Item::Moved { flow, to });
            }
            Next::Note(Note::Sync { process, ticket }) => self.start_sync(process, ticket),
            Next::Note(Note::CaughtUp((host, ticket))) => {
                self.mesh.push(host, &Item::Synced { ticket })
            }
        }
    }

    fn look_around(&mut self, now: Instant) {
        if !self.directory.is_watching()
            || self.names.has_unsettled()
            || !self.postings.unsettled.is_empty()
        {
            self.read_directory();
        }
        self.follow_processes();
        self.retry_stand_ins();
        self.tend_inflows(now);
        self.grant_offers();
        self.tend_alarms(now);
        let is_swollen = |host: &BridgeId| self.mesh.queued_bytes(*host) > MOST_QUEUED_BYTES;
        for host in self.hosts.keys().copied().filter(is_swollen).collect::<Vec<_>>() {
            self.give_up(host, "it takes too little of what there is to tell it");
        }
    }

    /// Something has happened that is likely to be followed by more.
    pub(crate) fn look_soon(&mut self) {
        if self.look.1 > FIRST_LOOK {
            self.look = (self.look.0.min(Instant::now() + FIRST_LOOK), FIRST_LOOK);
        }
    }

    pub(crate) fn take_frame(&mut self, port: usize, bytes: &[u8]) {
        if self.has_left {
            return;
        }
        let now = Instant::now();
        match Frame::decode(bytes).and_then(|frame| self.mesh.handle_frame(now, port, frame)) {
            Ok(events) => {
                for event in events {
                    self.take_event(event);
                }
            }
            Err(refusal) => {
                self.refused_frames += 1;
                let count = self.refused_frames;
                self.alarm(
                    "refused_frames",
                    Severity::Warning,
                    PASSING,
                    format_args!("refused {count} frames, the last because {refusal}"),
                );
            }
        }
        self.flush(now);
        let due = self.mesh.next_timeout().min(self.look.0);
        if due < self.wake_at {
            self.wake_soon();
        }
    }

    /// Has the main thread take a step.
    pub(crate) fn wake_soon(&mut self) {
        let now = Instant::now();
        if self.wake_at > now {
            self.wake_at = now;
            self.intake.wake();
        }
    }

    fn take_event(&mut self, event: Event<'_>) {
        match event {
            Event::Joined(host, name) => self.join(host, name),
            Event::Lost(host) => self.lose(host, "it has given this host up"),
            Event::Items(host, mut items) => {
                let taken = items.try_for_each(|item| self.take_item(host, item));
                self.announce_deliveries();
                if let Err(violation) = taken {
                    self.refused_frames += 1;
                    self.give_up(host, violation);
                }
            }
        }
    }

    fn take_item(&mut self, host: BridgeId, item: Item<'_>) -> Result<(), Violation> {
        match item {
            Item::Message { flow, label, action, flag, tag, payload } => {
                return self.take_message((host, flow), label, action, flag, tag, payload);
            }
            Item::Attach { flow, body } => self.attach((host, flow), body)?,
            Item::Label { flow, label, definition } => {
                self.define((host, flow), label, definition)?
            }
            Item::Open { flow, sender, receiver, priority, stream, depth } => {
                self.open_inflow((host, flow), [sender, receiver], priority, stream, depth)?
            }
            Item::Close { flow, missed } => self.close_inflow((host, flow), missed),
            Item::Report { flow, freed_bytes, finished } => {
                self.take_report(host, flow, freed_bytes, finished)
            }
            Item::Closed { flow, finished, end } => self.take_closed(host, flow, finished, end),
            Item::Moved { flow, to } => self.divert(host, flow, &reference(to)?),
            Item::Body { body, bytes } => self.host(host).borrowed.add_small(body, bytes)?,
            Item::Offer { body, process, size_bytes } => {
                self.take_offer(host, body, process, size_bytes)?
            }
            Item::Want { body, is_wanted } => self.host(host).lent.take_answer(body, is_wanted),
            Item::Piece { body, bytes } => self.take_piece(host, body, bytes)?,
            Item::Forget { body } => self.forget_body(host, body),
            Item::Process { process, pid } => self.add_remote(host, process, pid),
            Item::Gone { process } => self.note_gone(host, process),
            Item::Name { holder } => self.take_name(host, reference(holder)?)?,
            Item::Unname { holder } => self.take_unname(host, &reference(holder)?),
            Item::Switch { holder } => self.take_switch(host, reference(holder)?),
            Item::More { bytes } => self.take_text(host, bytes)?,
            Item::Posting { board, process, worker, text } => {
                self.take_posting(host, board, (process, worker), text)?
            }
            Item::Signal { from, to, worker, signal } => {
                self.take_signal(host, from, to, worker, signal)?
            }
            Item::Sync { ticket, process } => self.answer_sync(host, ticket, process),
            Item::Synced { ticket } => self.end_sync(host, Some(ticket)),
            Item::Inspect { process } => self.take_inspection(host, process),
            Item::Inspected { process, report } => self.take_inspected(host, process, report)?,
        }
        Ok(())
    }

    /// It must be joined.
    pub(crate) fn host(&mut self, host: BridgeId) -> &mut Host {
        self.hosts.get_mut(&host).expect("it is joined")
    }

    pub(crate) fn broadcast(&mut self, item: &Item<'_>) {
        for &host in self.hosts.keys() {
            self.mesh.push(host, item);
        }
    }

    /// Sends what has become due.
    fn flush(&mut self, now: Instant) {
        self.release_downs();
        self.release_processes();
        let mut has_resumed = false;
        for (&id, host) in &mut self.hosts {
            host.lent.send(&mut self.mesh, id);
            let next = || {
                self.mesh
                    .has_room(id, false)
                    .then(|| host.waiting.iter_mut().find_map(VecDeque::pop_front))?
            };
            for ring in std::iter::from_fn(next).take(RESUMED_AT_ONCE) {
                self.intake.resume(ring);
                has_resumed = true;
            }
        }
        while let Some(transmit) = self.mesh.poll_transmit(now) {
            self.ports.send(transmit);
        }
        if has_resumed {
            self.intake.wake();
        }
    }

    fn join(&mut self, id: BridgeId, name: String) {
        nearwire_program::note(format_args!("joined the host {name:?}"));
        self.lower_alarm(&format!("unreachable.{name}"));
        if name == self.name {
            let comment = format_args!(
                "the host name {name:?} is another bridge's too: give each its own with --host"
            );
            self.alarm("duplicate_host", Severity::Error, LASTING, comment);
        }
        self.hosts.insert(id, Host { name, ..Host::default() });
        self.tell_processes(id);
        self.tell_names(id);
        self.tell_postings(id);
    }

    pub(crate) fn give_up(&mut self, host: BridgeId, cause: &str) {
        self.mesh.give_up(host);
        self.lose(host, cause);
    }

    /// Ends all that came from a host or led there, so that those concerned find it unreachable.
    fn lose(&mut self, id: BridgeId, cause: &str) {
        let Some(name) = self.hosts.get(&id).map(|host| host.name.clone()) else {
            return;
        };
        let uncertain = self.drop_host(id);
        if self.hosts.values().all(|host| host.name != self.name) {
            self.lower_alarm("duplicate_host");
        }
        let loss = if uncertain > 0 {
            format!("; {uncertain} messages or more may not have been handled")
        } else {
            String::new()
        };
        // A bridge that has started again may be joined already.
        let stands =
            if self.hosts.values().any(|host| host.name == name) { PASSING } else { LASTING };
        self.alarm(
            &format!("unreachable.{name}"),
            Severity::Error,
            stands,
            format_args!("the host {name:?} is unreachable: {cause}{loss}"),
        );
    }

    /// Gives how many messages to it are not known to be finished.
    fn drop_host(&mut self, id: BridgeId) -> u64 {
        self.drop_names(id);
        self.drop_inflows(id);
        let uncertain = self.drop_outflows(|outflow| outflow.host == id);
        self.drop_remotes(id);
        self.end_sync(id, None);
        self.hosts.remove(&id);
        uncertain
    }

    /// Whether all that it has taken from the rings is with the other hosts.
    pub(crate) fn is_drained(&self) -> bool {
        self.hosts.iter().all(|(&id, host)| self.mesh.queued_bytes(id) == 0 && host.lent.is_empty())
    }

    /// The last step.
    pub(crate) fn leave(&mut self) {
        self.has_left = true;
        let uncertain: u64 = self
            .hosts
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .map(|host| self.drop_host(host))
            .sum();
        if uncertain > 0 {
            tracing::warn!("stopping, and {uncertain} messages or more may not have been handled");
        }
    }
}

pub(crate) fn reference(text: &str) -> Result<nearwire::Reference, Violation> {
    text.parse().map_err(|error| match error {
        Error::Version { .. } => {
            "its processes have another layout version: run one release on every host"
        }
        _ => "it sent a malformed reference",
    })
}
