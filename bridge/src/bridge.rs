//! Hands each event to the part of the bridge that it is for, and takes the steps that span parts.
//!
//! There are two ways in, both under one lock: a [step](Bridge::step) of the main thread, and a
//! [frame](Bridge::take_frame) on one of Zenoh's threads. Each ends by sending what has become due.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail};
use foldhash::HashSet;
use nearwire::relay::{Event, Intake, Location, ProcessKey, Relay, Signal, StandIn};
use nearwire::{Error, Severity};
use nearwire_protocol::{BridgeId, Event as MeshEvent, Frame, Item, Items, PortId};

use crate::alarms::{Alarms, LASTING, PASSING};
use crate::bodies::Borrowed;
use crate::common::Common;
use crate::exports::Exports;
use crate::hosts::Hosts;
use crate::inbound::{FlowKey, Incoming, Inflows, parse_opening};
use crate::inspection::Inspections;
use crate::local::LocalHost;
use crate::outbound::Outflows;
use crate::ports::Ports;
use crate::processes::{Announcement, Processes};
use crate::registry::Registry;
use crate::schedule::Schedule;
use crate::settings::Settings;
use crate::signals::{Header, Signals};
use crate::syncs::Syncs;
use crate::violation::{Violation, parse_reference};

/// How many messages are taken before frames go out and others get the lock.
const MESSAGES_PER_STEP: usize = 2048;

/// A stream that keeps more is given up. Only news of names, or a million blobs, pass its window at all.
const MAX_QUEUED_BYTES: usize = 256 << 20;

pub(crate) struct Bridge {
    /// Empty before the ports have opened, and after [`leave`](Self::leave).
    ports: Ports,
    borrowed: Borrowed,
    inflows: Inflows,
    outflows: Outflows,
    local: LocalHost,
    registry: Registry,
    signals: Signals,
    syncs: Syncs,
    inspections: Inspections,
    common: Common,
    intake: Intake,
    rendezvous: PathBuf,
    refused_frames: u64,
    has_left: bool,
}

impl Bridge {
    pub(crate) fn open(settings: &Settings, name: &str, ports: Vec<PortId>) -> Result<Self> {
        let (relay, intake, directory, outbox) = match Relay::open(settings.dir.clone(), name) {
            Err(Error::NameTaken { rendezvous, .. }) => {
                bail!("a bridge is running at {rendezvous:?} already")
            }
            opened => opened?,
        };
        let now = Instant::now();
        let rendezvous = outbox.domain().rendezvous().to_owned();
        let memory = settings.memory();
        Ok(Self {
            ports: Ports::default(),
            borrowed: Borrowed::default(),
            inflows: Inflows::new(memory),
            outflows: Outflows::default(),
            local: LocalHost {
                processes: Processes::new(relay, memory),
                directory,
                exports: Exports::new(&settings.export),
            },
            registry: Registry::default(),
            signals: Signals::default(),
            syncs: Syncs::default(),
            inspections: Inspections::default(),
            common: Common {
                hosts: Hosts::new(name, ports, settings.unreachable_after, now),
                alarms: Alarms::new(outbox),
                schedule: Schedule::new(now),
            },
            intake,
            rendezvous,
            refused_frames: 0,
            has_left: false,
        })
    }

    pub(crate) fn set_ports(&mut self, ports: Ports) {
        self.ports = ports;
    }

    pub(crate) fn rendezvous(&self) -> &Path {
        &self.rendezvous
    }

    /// A descriptor that is readable when a step is due early, and one that is when the rendezvous has changes.
    pub(crate) fn descriptors(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let intake = self.intake.as_fd().try_clone_to_owned()?;
        Ok((intake, self.local.directory.as_fd().try_clone_to_owned()?))
    }

    /// Whether all that has been taken from the rings is with the other hosts.
    pub(crate) fn is_drained(&self) -> bool {
        self.outflows.is_drained(&self.common.hosts.mesh)
    }

    /// Drops every host, and gives the ports for the caller to close. Later frames are ignored.
    pub(crate) fn leave(&mut self) -> Ports {
        self.has_left = true;
        let mut uncertain = 0;
        for host in self.common.hosts.ids() {
            uncertain += self.drop_host(host);
        }
        if uncertain > 0 {
            tracing::warn!("stopping, and {uncertain} messages or more may not have been handled");
        }
        std::mem::take(&mut self.ports)
    }

    // What comes from this host.

    /// Does what the rings, the rendezvous and the clock ask for. Gives when the next step is due.
    pub(crate) fn step(&mut self, has_changes: bool) -> Instant {
        if has_changes {
            self.registry.refresh(&mut self.local, &mut self.common);
        }
        let mut taken = 0;
        while taken < MESSAGES_PER_STEP
            && let Some(event) = self.intake.next_event()
        {
            self.take_event(event);
            taken += 1;
        }
        let now = Instant::now();
        if now >= self.common.schedule.poll_at() {
            self.common.schedule.back_off(now);
            self.poll(now);
        }
        if now >= self.common.hosts.mesh.next_timeout() {
            for host in self.common.hosts.mesh.handle_timeout(now) {
                self.lose(host, "it has been silent for too long");
            }
        }
        self.flush(now);
        let wake_at = if taken == MESSAGES_PER_STEP { now } else { self.next_timeout() };
        self.common.schedule.set_wake_at(wake_at);
        wake_at
    }

    fn next_timeout(&self) -> Instant {
        self.common.hosts.mesh.next_timeout().min(self.common.schedule.poll_at())
    }

    fn take_event(&mut self, event: Event) {
        let Self {
            inflows,
            outflows,
            registry,
            signals,
            syncs,
            inspections,
            local,
            common,
            intake,
            ..
        } = self;
        match event {
            Event::Message { flow, is_control } => {
                if is_control {
                    // A move is committed in the rendezvous, which must cross first.
                    registry.refresh(local, common);
                }
                outflows.forward(flow, intake, local, &mut common.hosts.mesh);
            }
            Event::Opened(opening) => outflows.open(*opening, intake, local, common),
            Event::Ended { flow, missed } => {
                outflows.end(flow, missed, &mut local.processes, &mut common.hosts)
            }
            Event::Notice(notice) => tracing::warn!("{notice}"),
            Event::Signal { from, to, worker, signal } => {
                signals.send(Header { from, to, worker }, signal, intake, local, common);
            }
            Event::Died { process, stand_in } => {
                self.end_local_process(process);
                if let Some(watcher) = stand_in {
                    self.signals.send_death(process, watcher, &self.intake);
                }
            }
            Event::FeedReady { host, flow } => {
                inflows.poll_flow(FlowKey { host, flow }, &mut local.processes, common)
            }
            Event::FeedMoved { host, flow, to } => {
                inflows.note_diverted(FlowKey { host, flow });
                let to = &local.introduce(to, common).to_string();
                common.hosts.push(host, &Item::Moved { flow, to });
            }
            Event::Sync { process, ticket } => {
                local.directory.look_closely();
                registry.refresh(local, common);
                syncs.start(process, ticket, local.processes.relay(), &mut common.hosts);
            }
            Event::CaughtUp { host, ticket } => common.hosts.push(host, &Item::Synced { ticket }),
            Event::Inspect { asker, process } => {
                inspections.send_request(asker, process, &local.processes, &mut common.hosts);
            }
            Event::MeasureDelays { process } => {
                if let Some(host) = local.processes.host_of(process) {
                    common.hosts.push(host, &Item::MeasureDelays { process });
                }
            }
            Event::Report { process, bytes } => {
                inspections.send_report(process, &bytes, &local.exports, &mut common.hosts)
            }
        }
    }

    /// Sees to all that gives no event.
    fn poll(&mut self, now: Instant) {
        self.registry.refresh(&mut self.local, &mut self.common);
        self.retry_stand_ins();
        self.local.processes.retry_following();
        self.registry.retry_telling(&self.local.processes);
        self.syncs.answer_requests(&self.registry, &self.local.processes, &mut self.common);
        let Self { borrowed, inflows, local: LocalHost { processes, .. }, common, .. } = self;
        borrowed.answer_offers(processes, common);
        if borrowed.awaits_memory() || processes.are_pools_swollen() {
            processes.trim_pools();
            borrowed.answer_offers(processes, common);
        }
        // No message waits for the sake of a lossy subscriber.
        if borrowed.awaits_memory() && processes.relay().take_back_lossy() {
            common.schedule.poll_soon();
        }
        inflows.poll(now, processes, common);
        self.common.alarms.poll(now);

        let mut swollen = self.common.hosts.ids();
        swollen.retain(|&host| self.common.hosts.mesh.queued_bytes(host) > MAX_QUEUED_BYTES);
        for host in swollen {
            self.give_up(host, "it takes too little of what there is to tell it");
        }
    }

    /// Sends what has become due.
    fn flush(&mut self, now: Instant) {
        let Self { inflows, registry, signals, local, common, intake, .. } = self;
        signals.release_outgoing(intake, registry, local, common);
        signals.release_incoming(inflows, &mut local.processes);
        self.release_dead_processes();
        let mesh = &mut self.common.hosts.mesh;
        let has_resumed = self.outflows.fill_streams(&mut self.intake, mesh);
        while let Some(transmit) = mesh.poll_transmit(now) {
            self.ports.send(transmit);
        }
        if has_resumed {
            self.intake.wake();
        }
    }

    // What comes from other hosts.

    pub(crate) fn take_frame(&mut self, port: usize, bytes: &[u8]) {
        if self.has_left {
            return;
        }
        let now = Instant::now();
        let mesh = &mut self.common.hosts.mesh;
        match Frame::decode(bytes).and_then(|frame| mesh.handle_frame(now, port, frame)) {
            Ok(events) => {
                for event in events {
                    match event {
                        MeshEvent::Joined(host, name) => self.join(host, name),
                        MeshEvent::Items(host, items) => self.take_items(host, items),
                        MeshEvent::Lost(host) => self.lose(host, "it has given this host up"),
                    }
                }
            }
            Err(refusal) => {
                self.refused_frames += 1;
                let count = self.refused_frames;
                let comment = format_args!("refused {count} frames, the last because {refusal}");
                self.common.alarms.raise("refused_frames", Severity::Warning, PASSING, comment);
            }
        }
        self.flush(now);
        if self.next_timeout() < self.common.schedule.wake_at() {
            self.common.schedule.wake_now(&self.intake);
        }
    }

    fn take_items(&mut self, host: BridgeId, mut items: Items<'_>) {
        let outcome = items.try_for_each(|item| self.take_item(host, item));
        // What came before a violation is delivered all the same.
        self.inflows.announce(&mut self.local.processes, &mut self.common);
        if let Err(violation) = outcome {
            self.refused_frames += 1;
            self.give_up(host, violation);
        }
    }

    fn take_item(&mut self, host: BridgeId, item: Item<'_>) -> Result<(), Violation> {
        let Self {
            borrowed,
            inflows,
            outflows,
            registry,
            syncs,
            inspections,
            local,
            common,
            intake,
            ..
        } = self;
        let key = |flow| FlowKey { host, flow };
        match item {
            // The flows from that host.
            Item::Message { flow, label, action, flag, tag, postmark, payload } => {
                let message = Incoming { label, action, flag, tag, postmark, payload };
                inflows.take_message(key(flow), message, borrowed, &local.processes)?;
            }
            Item::Attach { flow, body } => inflows.attach(key(flow), body, borrowed)?,
            Item::Description { flow, starts_afresh, bytes } => {
                let description = common.hosts.finish_text(host, bytes)?;
                inflows.describe_type(key(flow), &description, starts_afresh)?;
            }
            Item::Label { flow, label, definition } => {
                inflows.define_label(key(flow), label, definition, registry, local, common)?;
            }
            Item::Open { flow, sender, receiver, priority, stream, depth } => {
                let opening = parse_opening(flow, sender, receiver, priority, stream, depth)?;
                inflows.open(host, opening, registry, local, common)?;
            }
            Item::Close { flow, missed } => {
                inflows.take_close(key(flow), missed, &mut local.processes, common)
            }

            // The flows to that host.
            Item::Report { flow, freed_bytes, released, finished } => {
                outflows.take_report(host, flow, freed_bytes, released, finished, intake);
            }
            Item::Received { flow, received } => {
                outflows.take_received(host, flow, received, intake)
            }
            Item::Measuring { flow, is_on } => outflows.set_measured(host, flow, is_on, intake),
            Item::Closed { flow, finished, end } => {
                outflows.take_report(host, flow, 0, finished, finished, intake);
                outflows.take_closed(host, flow, end, intake, &mut local.processes, common);
            }
            Item::Moved { flow, to } => outflows.divert(host, flow, &parse_reference(to)?, intake),
            Item::Allowance { bytes } => outflows.take_allowance(host, bytes),

            // Bodies.
            Item::Body { body, bytes } => borrowed.take_small(host, body, bytes)?,
            Item::Offer { body, size_bytes } => borrowed.take_offer(host, body, size_bytes)?,
            Item::Offered { process } => {
                borrowed.take_batch(host, process, &mut local.processes, common)?
            }
            Item::Want { body, is_wanted } => outflows.take_want(host, body, is_wanted),
            Item::Piece { body, bytes } => {
                let is_whole = borrowed.take_piece(host, body, bytes)?;
                if is_whole {
                    inflows.poll_awaiting_body(&mut local.processes, common);
                }
            }
            Item::Forget { body } => {
                let has_failed = borrowed.forget(host, body);
                if has_failed {
                    inflows.poll_awaiting_body(&mut local.processes, common);
                }
            }

            // That host's rendezvous.
            Item::Process { process, pid } => {
                self.add_remote_process(Announcement { host, process, pid })
            }
            Item::Gone { process } => local.processes.mark_remote_dead(host, process),
            Item::Name { holder } => {
                registry.names.take_name(host, parse_reference(holder)?, local, common)?
            }
            Item::Unname { holder } => {
                registry.names.take_unname(host, &parse_reference(holder)?, local, common)
            }
            Item::Switch { holder } => {
                registry.take_switch(host, &parse_reference(holder)?, local, common)
            }
            Item::More { bytes } => common.hosts.append_text(host, bytes)?,
            Item::Posting { board, process, worker, text } => {
                let text = common.hosts.finish_text(host, text)?;
                registry.take_posting(
                    host,
                    board,
                    Location { process, worker },
                    &text,
                    local,
                    common,
                );
            }

            // What processes ask of each other.
            Item::Signal { from, to, worker, signal } => {
                self.take_signal(host, Header { from, to, worker }, signal)?
            }
            Item::Sync { ticket, process } => {
                syncs.take_request(host, ticket, process);
                syncs.answer_requests(registry, &local.processes, common);
            }
            Item::Synced { ticket } => syncs.take_answer(host, ticket, local.processes.relay()),
            Item::Inspect { process } => {
                inspections.take_request(host, process, &local.processes, &mut common.hosts)
            }
            Item::MeasureDelays { process } => {
                if local.processes.is_local(process) {
                    local.processes.relay().measure_delays(process);
                }
            }
            Item::Inspected { process, report } => {
                let report = common.hosts.finish_text(host, report)?;
                inspections.take_report(host, process, &report, &local.processes);
            }
        }
        Ok(())
    }

    fn take_signal(
        &mut self,
        host: BridgeId,
        header: Header,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        let Self { inflows, registry, signals, local, common, .. } = self;
        match signals.parse(bytes)? {
            Signal::Down(reason) => {
                let processes = &mut local.processes;
                if processes.host_of(header.from) == Some(host) && processes.is_local(header.to) {
                    // The backlog must include the messages that came in this frame.
                    inflows.announce(processes, common);
                    signals.hold_incoming(header, reason, inflows);
                }
            }
            signal => signals.deliver(host, header, signal, registry, local, common),
        }
        Ok(())
    }

    // Processes that come and go.

    fn add_remote_process(&mut self, announcement: Announcement) {
        if let Some(old_bridge) = self.local.processes.host_of(announcement.process)
            && old_bridge != announcement.host
        {
            self.give_up(old_bridge, "its bridge has started again");
        }
        self.local.processes.add_remote(announcement, &mut self.common);
    }

    /// Stops at the first failure, since the next stand-in would fail for the same cause.
    fn retry_stand_ins(&mut self) {
        while let Some(announcement) = self.local.processes.pop_unstarted() {
            self.add_remote_process(announcement);
            if self.local.processes.host_of(announcement.process).is_none() {
                break;
            }
            self.registry.names.unsettle(announcement.process);
        }
    }

    /// Withdraws a dead process's names and postings at once. Its stand-ins on other hosts stay for what it has sent.
    fn end_local_process(&mut self, process: ProcessKey) {
        self.inspections.forget(process);
        if self.local.processes.mark_local_dead(process) {
            self.syncs.forget(process);
            self.registry.withdraw(process, &mut self.local, &mut self.common);
        }
    }

    /// Forgets the dead processes that no flow or signal waits for.
    fn release_dead_processes(&mut self) {
        if !self.local.processes.take_dead_check() {
            return;
        }
        let with_flows: HashSet<_> =
            self.outflows.senders().chain(self.inflows.processes()).collect();
        let is_awaited = |process| with_flows.contains(&process) || self.signals.awaits(process);
        for process in self.local.processes.extract_dead(is_awaited) {
            match self.forget_process(process) {
                Some(stand_in) => stand_in.end_as_dead(),
                None => {
                    self.local.processes.remove_local(process, &mut self.common.hosts);
                    self.local.exports.forget(process);
                }
            }
        }
    }

    /// Ends any inspection of a process. For one of another host, drops all that leads to it and gives its stand-in.
    fn forget_process(&mut self, process: ProcessKey) -> Option<StandIn> {
        self.inspections.forget(process);
        let stand_in = self.local.processes.remove_remote(process)?;
        self.signals.forget(process);
        self.outflows.drop_to_process(process, &mut self.intake);
        Some(stand_in)
    }

    // Hosts that come and go.

    fn join(&mut self, host: BridgeId, name: String) {
        let Common { hosts, alarms, .. } = &mut self.common;
        nearwire_program::note(format_args!("joined the host {name:?}"));
        alarms.lower(&format!("unreachable.{name}"));
        if name == hosts.own_name() {
            let comment = format_args!(
                "the host name {name:?} is another bridge's too: give each its own with --host"
            );
            alarms.raise("duplicate_host", Severity::Error, LASTING, comment);
        }
        hosts.add(host, name);
        self.divide_allowance();
        let hosts = &mut self.common.hosts;
        self.outflows.add_host(host, hosts);
        self.borrowed.add_host(host);
        self.local.processes.send_all(host, hosts);
        self.registry.send_all(host, hosts);
    }

    /// Ends the stream with a host from this side.
    fn give_up(&mut self, host: BridgeId, cause: &str) {
        self.common.hosts.mesh.give_up(host);
        self.lose(host, cause);
    }

    /// Drops a host whose stream has ended, and raises the alarm.
    fn lose(&mut self, host: BridgeId, cause: &str) {
        if !self.common.hosts.is_joined(host) {
            return;
        }
        let name = self.common.hosts.name(host).to_owned();
        let uncertain = self.drop_host(host);

        let Common { hosts, alarms, .. } = &mut self.common;
        if !hosts.has_one_named(hosts.own_name()) {
            alarms.lower("duplicate_host");
        }
        let mut comment = format!("the host {name:?} is unreachable: {cause}");
        if uncertain > 0 {
            comment += &format!("; {uncertain} messages or more may not have been handled");
        }
        // A bridge that has started again may be joined already.
        let lifetime = if hosts.has_one_named(&name) { PASSING } else { LASTING };
        alarms.raise(&format!("unreachable.{name}"), Severity::Error, lifetime, comment);
    }

    /// Ends all that came from a host or led there, so that the processes here find it unreachable.
    /// Gives how many messages to the host are not known to be finished.
    fn drop_host(&mut self, host: BridgeId) -> u64 {
        self.registry.names.drop_host(host, &mut self.local, &mut self.common);
        self.inflows.drop_host(host);
        let uncertain = self.outflows.drop_to_host(host, &mut self.intake);
        self.local.processes.forget_unstarted(host);
        for process in self.local.processes.remotes_of(host) {
            // The stand-in's hang-up says that its process is unreachable.
            drop(self.forget_process(process));
        }
        self.syncs.drop_host(host, self.local.processes.relay());
        self.outflows.remove_host(host);
        self.borrowed.remove_host(host);
        self.common.hosts.remove(host);
        self.divide_allowance();
        uncertain
    }

    fn divide_allowance(&mut self) {
        let hosts = &mut self.common.hosts;
        let bytes = self.local.processes.memory().allowance_bytes(hosts.ids().len());
        self.outflows.set_allowance(bytes, hosts);
    }
}
