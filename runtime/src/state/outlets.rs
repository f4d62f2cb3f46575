//! A client's sending side: a ring to each broker. Any thread may use it, under a lock.

use std::collections::VecDeque;
use std::slice;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use super::frame::{Control, Frame, Place, WRITES, prefix};
use super::record::{Draft, Version};
use crate::send::Publishing;
use crate::types::warn;
use crate::{Envelope, Error, Outbox, Packet, Reference, Result, WhenFull};

pub(super) struct Outlets {
    /// That from which each broker's is made.
    pub(super) outbox: Outbox,
    /// For each broker, while there is one under that name.
    pub(super) outlets: Vec<Option<Outlet>>,
    /// The greatest logical clock that the client has seen.
    pub(super) seen: u64,
    /// The topics of writes that wait for a confirmation, each with the number of its last write.
    pub(super) unconfirmed: HashMap<Box<[u8]>, u64>,
    /// Where a write is put together.
    record: Vec<u8>,
}

pub(super) struct Outlet {
    pub(super) broker: Reference,
    outbox: Outbox,
    /// Frames that the ring could not take yet. Writes come after them.
    pending: VecDeque<Packet>,
    /// Whether it does not answer, so that writes wait for it only if there is no other.
    pub(super) is_silent: bool,
    has_ended: bool,
}

/// How a write went.
pub(super) enum Written {
    Yes,
    /// This broker's ring is full.
    NotYet(Reference),
    NoBroker,
}

impl Outlet {
    /// Returns false if it must be tried again. A broker's end is left to its monitor to report.
    #[inline]
    fn attempt(&mut self, work: impl FnOnce(&mut Outbox) -> Result<()>) -> Result<bool> {
        match work(&mut self.outbox) {
            Ok(()) => Ok(true),
            Err(Error::Full { .. } | Error::TimedOut { .. } | Error::Broken { .. }) => Ok(false),
            Err(error) if error.is_gone() => {
                (self.has_ended, self.pending) = (true, VecDeque::new());
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }

    /// Returns false if frames are still pending.
    #[inline]
    pub(super) fn flush(&mut self, when_full: WhenFull) -> bool {
        while let Some(packet) = self.pending.pop_front() {
            let sent = self.attempt(|outbox| {
                outbox
                    .sender()
                    .when_full(when_full)
                    .send(packet.envelope(), &packet.payload)
                    .map(drop)
            });
            if !sent
                .inspect_err(|error| warn(format_args!("a state client cannot send yet: {error}")))
                .unwrap_or(false)
            {
                self.pending.push_front(packet);
                return false;
            }
        }
        true
    }

    #[inline]
    fn make_ready(
        &mut self,
        when_full: WhenFull,
        envelope: Envelope<'_>,
        bytes: usize,
    ) -> Result<bool> {
        if !self.flush(when_full) {
            return Ok(false);
        }
        self.attempt(|outbox| {
            outbox.sender().when_full(when_full).reserve(envelope, bytes).map(drop)
        })
    }
}

impl Outlets {
    pub(super) fn new(outbox: Outbox, brokers: usize) -> Self {
        Self {
            outbox,
            outlets: (0..brokers).map(|_| None).collect(),
            seen: 0,
            unconfirmed: HashMap::default(),
            record: Vec::new(),
        }
    }

    pub(super) fn connect(&mut self, number: usize, broker: Reference) -> Result<()> {
        self.outbox.monitor(&broker)?;
        let mut outbox = self.outbox.twin(Publishing::default());
        outbox.open_link(&broker, None);
        self.outlets[number] = Some(Outlet {
            broker,
            outbox,
            pending: VecDeque::new(),
            is_silent: false,
            has_ended: false,
        });
        Ok(())
    }

    pub(super) fn post(&mut self, number: usize, frame: &Frame) {
        let mut packet = Packet::default();
        frame.write(&mut packet).expect("our own frames encode");
        let is_get =
            matches!(frame, Frame::Control(control) if matches!(**control, Control::Get { .. }));
        // Gets do not wait for a broker that is stopped, so they must not pile up for it.
        if let Some(outlet) = self.outlets[number]
            .as_mut()
            .filter(|outlet| !is_get || !outlet.is_silent || outlet.pending.is_empty())
        {
            outlet.pending.push_back(packet);
        }
    }

    pub(super) fn live(&mut self) -> impl Iterator<Item = (usize, &mut Outlet)> {
        self.outlets.iter_mut().enumerate().filter_map(|(number, outlet)| {
            Some((number, outlet.as_mut().filter(|outlet| !outlet.has_ended)?))
        })
    }

    /// Sends a write to every broker, once all that answer have room, for which it waits `patience` at
    /// most. It advances `last`, and calls `sent` with each broker that has it.
    #[inline]
    pub(super) fn write(
        &mut self,
        last: &mut Version,
        (draft, wants_confirmation): (Draft<'_>, bool),
        patience: Duration,
        mut sent: impl FnMut(usize),
    ) -> Result<Written> {
        let blobs = draft.value.blob.map_or(&[][..], slice::from_ref);
        let place = if wants_confirmation { Place::ToConfirm } else { Place::InTurn };
        let (envelope, prefix) = (
            Envelope::new(WRITES).blobs(blobs),
            prefix(place, draft.size_bytes(), !blobs.is_empty()),
        );
        let when_full =
            if patience.is_zero() { WhenFull::Fail } else { WhenFull::Timeout(patience) };
        let (mut is_any_ready, mut full) = (false, None);
        for (_, outlet) in self.live() {
            let is_ready = outlet.make_ready(
                if outlet.is_silent { WhenFull::Fail } else { when_full },
                envelope,
                prefix.len() + draft.size_bytes(),
            )?;
            is_any_ready |= is_ready && !outlet.has_ended;
            match (is_ready, outlet.is_silent) {
                (false, false) => return Ok(Written::NotYet(outlet.broker.clone())),
                (false, true) => full = Some(outlet.broker.clone()),
                _ => {}
            }
        }
        if is_any_ready {
            let time_ns = SystemTime::now()
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos() as u64;
            let (version, mut record, mut outcome) =
                (last.next(time_ns, self.seen), std::mem::take(&mut self.record), Ok(()));
            record.extend_from_slice(&prefix);
            draft.write(version, &mut record);
            for (number, outlet) in self.live().filter(|(_, outlet)| outlet.pending.is_empty()) {
                match outlet.attempt(|outbox| {
                    outbox.sender().when_full(WhenFull::Fail).send(envelope, &record).map(drop)
                }) {
                    Ok(true) if !outlet.has_ended => {
                        *last = version;
                        sent(number);
                    }
                    Ok(false) => full = Some(outlet.broker.clone()),
                    other => outcome = other.map(drop),
                }
            }
            record.clear();
            record.shrink_to(64 << 10);
            self.record = record;
            if *last == version {
                if wants_confirmation
                    || !self.unconfirmed.is_empty() && self.unconfirmed.contains_key(draft.topic)
                {
                    self.unconfirmed.insert(draft.topic.into(), version.sequence);
                }
                return Ok(Written::Yes);
            }
            outcome?;
        }
        Ok(full.map_or(Written::NoBroker, Written::NotYet))
    }
}
