//! One ring into an inbox: its records, turned into messages.

use std::time::{Duration, Instant};

use nearwire_shm::LINE_BYTES;
use nearwire_shm::fork::Origin;
use nearwire_shm::ring::{Header, Kind, Reader};

use super::parcel::Parcel;
use crate::Error;
use crate::blob::Unready;
use crate::label::Label;
use crate::limits::ACTIONS_PER_RING;
use crate::lossy::Taker;
use crate::process::Inlet;
use crate::wait::{PAUSES_PER_ROUND, pause};

/// A burst of so many shows a stream.
const STREAM_MESSAGES: u64 = 16;

/// After so many messages with no wait between them, a reader looks how far ahead its writer is.
const RUN_MESSAGES: u64 = 256;

/// A thousand times what a store takes to leave its core. No processor bounds that, so the service thread's
/// sweep stands behind it.
const STORE_PATIENCE: Duration = Duration::from_millis(1);

/// What has become of a [promise to poll](Reader::promise_to_poll).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Promise {
    None,
    Given,
    /// With a time after that, once the clock has been read.
    TakenBack(Option<Instant>),
}

/// Why a ring has no message to give, though it has a record.
pub(super) enum Trouble {
    Broken(Box<str>),
    /// A message was left out.
    Skipped(Error),
    /// The next message must wait.
    Delayed(Error),
}

impl From<&str> for Trouble {
    fn from(cause: &str) -> Self {
        Self::Broken(cause.into())
    }
}

#[derive(Debug)]
pub(super) struct Ring {
    pub(super) reader: Reader,
    pub(super) parcel: Parcel,
    /// If it carries only the tokens of a lossy ring.
    pub(super) taker: Option<Box<Taker>>,
    /// That of the message last found. Its action is in `actions`.
    pub(super) header: Header,
    /// How many messages have been released.
    pub(super) released: u64,
    /// By number. The first is always the empty one.
    pub(super) actions: Vec<Label>,
    pub(super) inlet: Inlet,
    origin: Origin,
    /// Whether it is polled. If not, its writer rings the doorbell.
    pub(super) is_active: bool,
    /// Whether it is left alone until its guest has room again.
    pub(super) is_held: bool,
    /// The slot and key of the ring that waits for this one to end.
    pub(super) sequel: Option<(usize, u64)>,
    /// Whether its writer has finished.
    pub(super) is_retired: bool,
    /// Whether its publisher has become unreachable.
    pub(super) is_cut_off: bool,
    /// `released`, at the last tidying.
    pub(super) released_before: u64,
    /// `released`, when the ring was last found empty.
    released_when_empty: u64,
    /// The value of `released` at which to look how far ahead the writer is.
    next_look: u64,
    promise: Promise,
}

impl Ring {
    pub(super) fn new(inlet: Inlet, reader: Reader, taker: Option<Box<Taker>>) -> Self {
        Self {
            reader,
            taker,
            parcel: Parcel::default(),
            header: Header::default(),
            released: inlet.taken,
            actions: vec![Label::default()],
            origin: Origin::here(),
            sequel: None,
            is_active: false,
            is_held: false,
            is_retired: false,
            is_cut_off: false,
            released_before: inlet.taken,
            released_when_empty: inlet.taken,
            next_look: inlet.taken.wrapping_add(RUN_MESSAGES),
            promise: Promise::None,
            inlet,
        }
    }

    /// Whether the next record is a sound message. Gives nothing if there is no record.
    #[inline(always)]
    pub(super) fn find_message_at_once(&mut self) -> Option<bool> {
        Some(self.reader.peek_message()?.is_some_and(|header| self.accept(header)))
    }

    /// Whether a message is next.
    #[inline(always)]
    pub(super) fn find_message(&mut self) -> Result<bool, Box<Trouble>> {
        match self.find_message_at_once() {
            Some(false) => self.find_other_message().map_err(Box::new),
            found => Ok(found.is_some()),
        }
    }

    #[inline(always)]
    fn accept(&mut self, header: Header) -> bool {
        let is_defined = (header.action as usize) < self.actions.len();
        if is_defined {
            self.header = header;
        }
        is_defined && header.kind == Kind::Message
    }

    /// The usual case of a message with blobs: says whether one is next, and all of them known.
    #[inline(never)]
    pub(super) fn load_at_once(&mut self) -> bool {
        if !self.parcel.is_loaded
            && let Ok(Some(header @ Header { kind: Kind::Parcel, .. })) = self.reader.peek()
            && (header.action as usize) < self.actions.len()
            && self.parcel.try_load(self.reader.payload(), false, &self.inlet.debts).is_ok()
        {
            (self.header, self.inlet.taken) = (header, self.released + 1);
        }
        self.parcel.is_loaded
    }

    /// Sees to records that define actions, and to messages with blobs.
    #[inline(never)]
    fn find_other_message(&mut self) -> Result<bool, Trouble> {
        if self.parcel.is_loaded {
            return Ok(true);
        }
        // One lap at most, or a writer that defines actions for ever would keep us here.
        for _ in 0..self.reader.segment().size_bytes() / LINE_BYTES {
            match self
                .reader
                .peek()
                .map_err(|corrupt| Trouble::Broken(corrupt.to_string().into()))?
            {
                None => break,
                Some(header) if self.accept(header) => return Ok(true),
                Some(Header { kind: Kind::Action, action, .. }) => self.define(action as usize)?,
                Some(Header { kind: Kind::Token, action, .. })
                    if (action as usize) < self.actions.len() =>
                {
                    if self.take_lossy()? {
                        return Ok(true);
                    }
                }
                Some(Header { kind, action, .. }) if (action as usize) < self.actions.len() => {
                    return self.load(kind == Kind::Spill).map(|()| true);
                }
                Some(_) => return Err("it used an action that it had not defined".into()),
            }
        }
        Ok(false)
    }

    #[inline]
    fn load(&mut self, is_spilled: bool) -> Result<(), Trouble> {
        let (from, sequence) = (&self.inlet.sender, self.released + 1);
        let cause = match self.parcel.load(self.reader.payload(), is_spilled, &self.inlet) {
            Ok(()) => {
                self.inlet.taken = sequence;
                return Ok(());
            }
            Err(Unready::Short(cause)) => {
                return Err(Trouble::Delayed(Error::Delayed {
                    from: from.clone(),
                    cause: cause.into(),
                }));
            }
            Err(Unready::Unknown) => "a blob's segment was never sent".into(),
            Err(Unready::Unsound(cause)) => cause,
        };
        let notice = Error::Skipped { from: from.clone(), sequence, cause };
        self.inlet.taken = sequence;
        self.abandon();
        Err(Trouble::Skipped(notice))
    }

    fn define(&mut self, number: usize) -> Result<(), &'static str> {
        let is_next = (1..ACTIONS_PER_RING).contains(&number) && number <= self.actions.len();
        let label = Label::parse(self.reader.payload())
            .filter(|_| is_next)
            .ok_or("it defined a malformed action")?;
        // Numbers are given in order, so a lower one starts them again.
        self.actions.truncate(number);
        self.actions.push(label);
        self.reader.release();
        Ok(())
    }

    /// Gives the message last found back to the writer.
    #[inline(always)]
    pub(super) fn release(&mut self) {
        if self.parcel.is_loaded {
            std::hint::cold_path();
            let is_copy = self.parcel.is_copy;
            self.parcel.unload();
            if is_copy {
                // Its token stays, for those that may follow.
                self.released += 1;
                if !self.origin.is_inherited() {
                    self.reader.finish(self.released);
                }
                return;
            }
        }
        if self.origin.is_inherited() || std::thread::panicking() {
            return self.abandon();
        }
        self.released += 1;
        self.reader.finish(self.released);
        self.reader.release();
        if self.reader.is_wanted() {
            self.wake_writer();
        }
    }

    /// For a bridge: frees the message's room, and leaves it to count as finished later.
    #[inline]
    pub(super) fn pass_on(&mut self) {
        let is_copy = self.parcel.is_copy;
        if self.parcel.is_loaded {
            self.parcel.unload();
        }
        self.released += 1;
        if !is_copy {
            self.reader.release();
            if self.reader.is_wanted() {
                self.wake_writer();
            }
        }
    }

    /// Moves past a message without counting it as finished. A forked child touches nothing.
    #[cold]
    #[inline(never)]
    fn abandon(&mut self) {
        if !self.origin.is_inherited() {
            self.released += 1;
            self.reader.release();
        }
    }

    /// How many pauses to make, having found the ring empty.
    ///
    /// A reader right behind a streaming writer takes each line away before it is written, which
    /// slows the writer fourfold. So after a burst it falls back, for about as long as that took,
    /// and a round at most.
    #[inline(always)]
    pub(super) fn pauses_when_empty(&mut self, never_sleeps: bool) -> u32 {
        let burst = self.released - std::mem::replace(&mut self.released_when_empty, self.released);
        self.next_look = self.released.wrapping_add(RUN_MESSAGES);
        if burst >= STREAM_MESSAGES && never_sleeps && self.promise != Promise::Given {
            std::hint::cold_path();
            self.reader.promise_to_poll();
            self.promise = Promise::Given;
        }
        (2 * burst.saturating_sub(1)).min(PAUSES_PER_ROUND.into()) as u32
    }

    /// Falls back, too, if it has long found a message each time and the writer is only just ahead. A
    /// reader can slow its writer so much that it keeps step with it, and never finds the ring empty.
    #[inline(always)]
    pub(super) fn keep_distance(&mut self) {
        if self.released >= self.next_look {
            self.look_ahead();
        }
    }

    #[cold]
    #[inline(never)]
    fn look_ahead(&mut self) {
        let lead_bytes = self.reader.end() - self.reader.position();
        let near_bytes =
            (RUN_MESSAGES * LINE_BYTES as u64).min(self.reader.segment().size_bytes() as u64 / 8);
        // What a lossy subscriber reads is not in this ring.
        if lead_bytes < near_bytes && self.taker.is_none() {
            pause(PAUSES_PER_ROUND);
        }
        // A look takes a line from the writer, so a long lead puts the next one off.
        let run = RUN_MESSAGES.max(lead_bytes / LINE_BYTES as u64 / 2);
        self.next_look = self.released.wrapping_add(run);
    }

    /// Stops polling, unless a record is there or may be about to show.
    pub(super) fn go_quiet(&mut self, bit: u16) -> bool {
        self.promise = match self.promise {
            Promise::Given => Promise::TakenBack(None),
            Promise::TakenBack(None) => Promise::TakenBack(Some(Instant::now())),
            Promise::TakenBack(Some(at)) if at.elapsed() < STORE_PATIENCE => return false,
            _ => Promise::None,
        };
        let is_quiet = self.reader.go_quiet(bit);
        self.wake_writer();
        is_quiet && self.promise == Promise::None
    }

    #[cold]
    #[inline(never)]
    fn wake_writer(&mut self) {
        if self.reader.owes_wake_up() {
            self.inlet.offer_room();
        }
    }
}
