//! A writer's appends, from when they are made until they are confirmed.
//!
//! Each has a number. After each opening the journal says which it has, and the writer sends the rest again.

use std::collections::VecDeque;
use std::time::Duration;

use uuid::Uuid;

use super::Appended;
use crate::journal::background::Client;
use crate::journal::connection::{Connection, News, RETRY_INTERVAL};
use crate::journal::frame::{self, APPEND, Answer, Append, Claim, RESERVED, Request};
use crate::types::wait::Deadline;
use crate::{Blob, Envelope, Error, PayloadType, Reference, Result};

/// While so much is under way, an append waits.
const MOST_BYTES_UNDER_WAY: usize = 64 << 20;

/// What an append takes besides its frame and its blobs.
const OVERHEAD_BYTES: usize = size_of::<Kept>() + 16;

/// The buffers of small frames are used again, up to so many.
const MOST_SPARES: usize = 1 << 16;
const MOST_SPARE_BYTES: usize = 512;

/// A stream of appends looks for confirmations after each so many.
const APPENDS_PER_LOOK: u64 = 64;

#[derive(Debug)]
pub(super) struct Appends {
    connection: Connection,
    name: String,
    sender: String,
    /// Tells this writer from others of the same name.
    token: u64,
    /// [`Claim::Keep`] once the writer has been open.
    claim: Claim,
    /// The number of the last append that is confirmed. Those in `kept` follow it.
    confirmed: u64,
    kept: VecDeque<Kept>,
    kept_bytes: usize,
    /// How many of the kept appends have been sent since the last opening.
    sent: usize,
    spares: Vec<Vec<u8>>,
    /// All that there have been, in order. An [`Appended`] has the index of the first that can concern it.
    refusals: Vec<Refusal>,
    /// Whether the program has yet to hear of the last refusal.
    has_news_of_refusal: bool,
    /// Why the journal will take no more from this writer.
    denial: Option<String>,
    /// Whether an append has been settled, or the writer has failed, since the program last [looked](Self::look).
    /// Receiving clears the descriptor, whoever does it, so the descriptor is signalled again while this is set.
    has_unseen_change: bool,
}

#[derive(Debug)]
struct Kept {
    frame: Vec<u8>,
    blobs: Vec<Blob>,
    carrier: Option<PayloadType>,
}

#[derive(Debug)]
struct Refusal {
    first: u64,
    problem: Box<str>,
}

impl Kept {
    fn size_bytes(&self) -> usize {
        OVERHEAD_BYTES + self.frame.len() + self.blobs.iter().map(Blob::len).sum::<usize>()
    }
}

impl Refusal {
    fn error(&self) -> Error {
        Error::NotAppended { first: self.first, problem: self.problem.clone() }
    }
}

impl Appends {
    pub(super) fn new(connection: Connection, sender: &Reference, name: Option<String>) -> Self {
        let random = Uuid::new_v4();
        Self {
            connection,
            name: name.unwrap_or_else(|| format!("{RESERVED}{}", random.simple())),
            sender: sender.to_string(),
            token: random.as_u64_pair().1,
            claim: Claim::TakeFrom(None),
            confirmed: 0,
            kept: VecDeque::new(),
            kept_bytes: 0,
            sent: 0,
            spares: Vec::new(),
            refusals: Vec::new(),
            has_news_of_refusal: false,
            denial: None,
            has_unseen_change: false,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.connection.is_open()
    }

    pub(super) fn confirmed(&self) -> u64 {
        self.confirmed
    }

    pub(super) fn settlements(&self) -> u64 {
        self.confirmed + self.refusals.len() as u64
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.kept.is_empty()
    }

    pub(super) fn under_way(&self) -> usize {
        self.kept.len()
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.kept_bytes < MOST_BYTES_UNDER_WAY
    }

    /// Whether an append has been confirmed or refused.
    pub(super) fn is_settled(&self, appended: Appended) -> bool {
        appended.number <= self.confirmed || appended.refusals < self.refusals.len()
    }

    /// Fails if an append that is settled was refused.
    pub(super) fn check_not_refused(&mut self, appended: Appended) -> Result<()> {
        match self.refusals.get(appended.refusals) {
            Some(refusal) if appended.number >= refusal.first => {
                if appended.refusals + 1 == self.refusals.len() {
                    self.has_news_of_refusal = false;
                }
                Err(refusal.error())
            }
            _ => Ok(()),
        }
    }

    /// Fails once after each refusal, unless a wait has.
    #[inline]
    pub(super) fn report_refusal(&mut self) -> Result<()> {
        match self.refusals.last() {
            Some(refusal) if self.has_news_of_refusal => {
                self.has_news_of_refusal = false;
                Err(refusal.error())
            }
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn add(
        &mut self,
        envelope: &Envelope<'_>,
        payload: &[u8],
        sent_ns: u64,
    ) -> Result<Appended> {
        if self.next_number().is_multiple_of(APPENDS_PER_LOOK)
            || !self.is_open()
            || self.denial.is_some()
        {
            self.advance(Duration::ZERO)?;
        }
        self.report_refusal()?;
        let number = self.next_number();
        let mut frame = self.spares.pop().unwrap_or_default();
        Append { number, sent_ns, flag: envelope.flag, action: envelope.action, payload }
            .encode(&mut frame);
        self.connection.worker.check_payload_fits(frame.len())?;
        // A blob that cannot be read must fail this append, rather than the later send. An empty slice shows that.
        for blob in envelope.blobs {
            blob.slice(..0)?.bytes()?;
        }
        let carrier = envelope.payload_type.map(PayloadType::carrier);
        let kept = Kept { frame, blobs: envelope.blobs.to_vec(), carrier };
        self.kept_bytes += kept.size_bytes();
        self.kept.push_back(kept);
        // The append is under way whatever comes of this, and the next call meets any failure again.
        if self.sent + 1 == self.kept.len() {
            let _ = self.send_unsent();
        }
        Ok(Appended { number, refusals: self.refusals.len() })
    }

    fn next_number(&self) -> u64 {
        self.confirmed + self.kept.len() as u64 + 1
    }

    pub(super) fn wait_until(
        &mut self,
        deadline: Deadline,
        awaited: &'static str,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        let mut most = Duration::ZERO;
        while !is_done(self) {
            self.advance(most)?;
            most = deadline.remaining().unwrap_or(Duration::MAX);
            if most.is_zero() && !is_done(self) {
                return Err(self.connection.timed_out(awaited));
            }
        }
        Ok(())
    }

    /// Says whether `is_done` holds, without waiting. If not, the descriptor is clear until something changes.
    pub(super) fn look(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<bool> {
        if is_done(self) {
            return Ok(true);
        }
        let outcome = self.exchange(Duration::ZERO);
        let is_done = is_done(self);
        self.has_unseen_change = is_done || outcome.is_err();
        self.signal_unseen_change();
        if is_done { Ok(true) } else { outcome.map(|()| false) }
    }

    /// Takes the journal's answers, having waited up to `most` for one, and sends what can be sent.
    pub(super) fn advance(&mut self, most: Duration) -> Result<()> {
        let outcome = self.exchange(most);
        self.has_unseen_change |= outcome.is_err();
        self.signal_unseen_change();
        outcome
    }

    fn signal_unseen_change(&mut self) {
        if self.has_unseen_change {
            self.connection.signal_descriptor();
        }
    }

    /// As [`advance`](Self::advance), but it may leave the descriptor clear.
    fn exchange(&mut self, mut most: Duration) -> Result<()> {
        if !self.is_open() || self.sent < self.kept.len() {
            most = most.min(RETRY_INTERVAL);
        }
        while self.denial.is_none() {
            // Only the first receive waits.
            let answer = match self.connection.receive(std::mem::take(&mut most))? {
                News::Nothing => break,
                News::Answer(answer) => Some(answer),
                News::Break => None,
                News::Chunk(_) | News::Stale => continue,
            };
            match answer {
                Some(answer) => self.take_answer(answer),
                None => self.connection.start_again(),
            }
        }
        if let Some(problem) = &self.denial {
            return Err(self.connection.denial(problem));
        }
        if self.is_open() {
            return self.send_unsent();
        }
        self.connection.open_if_due(|attempt| Request::Write {
            attempt,
            name: self.name.clone(),
            sender: self.sender.clone(),
            token: self.token,
            claim: self.claim,
        })
    }

    fn take_answer(&mut self, answer: Answer) {
        match answer {
            Answer::Writing { attempt, last } if self.connection.awaits(attempt) => {
                self.connection.accept();
                self.resume_after(last);
            }
            Answer::Denied { attempt, problem } if attempt == self.connection.attempt() => {
                self.denial = Some(problem)
            }
            Answer::NameHeld { attempt, token } if self.connection.awaits(attempt) => {
                self.claim = Claim::TakeFrom(Some(token));
                self.connection.start_again();
            }
            // Any other answer before `Writing` is to an earlier opening.
            _ if !self.is_open() => {}
            Answer::Confirmed { last } => self.confirm(last),
            Answer::NotAppended { last, problem } => self.take_refusal(last, problem),
            Answer::OpenAgain => self.connection.start_again(),
            _ => {}
        }
    }

    fn resume_after(&mut self, last: u64) {
        if self.claim != Claim::Keep {
            self.claim = Claim::Keep;
            self.confirmed = last;
        }
        self.confirm(last);
        self.sent = 0;
    }

    fn confirm(&mut self, last: u64) {
        if !(self.confirmed..self.next_number()).contains(&last) {
            let confirmed = self.confirmed;
            self.denial = Some(format!(
                "it has {last} of this writer's messages, though {confirmed} were confirmed: its files have changed"
            ));
            return;
        }
        let count = (last - self.confirmed) as usize;
        self.has_unseen_change |= count > 0;
        for mut kept in self.kept.drain(..count) {
            self.kept_bytes -= kept.size_bytes();
            if kept.frame.capacity() <= MOST_SPARE_BYTES && self.spares.len() < MOST_SPARES {
                kept.frame.clear();
                self.spares.push(kept.frame);
            }
        }
        self.confirmed = last;
        self.sent = self.sent.saturating_sub(count);
    }

    fn take_refusal(&mut self, last: u64, problem: String) {
        self.confirm(last);
        if self.denial.is_some() {
            return;
        }
        if !self.kept.is_empty() {
            self.refusals.push(Refusal { first: last + 1, problem: problem.into() });
            self.has_news_of_refusal = true;
            self.has_unseen_change = true;
        }
        self.kept.clear();
        self.kept_bytes = 0;
        self.sent = 0;
        self.connection.start_again();
    }

    #[inline]
    fn send_unsent(&mut self) -> Result<()> {
        while let Some(Kept { frame, blobs, carrier }) = self.kept.get(self.sent) {
            let envelope =
                Envelope { payload_type: carrier.as_ref(), ..frame::envelope(APPEND).blobs(blobs) };
            if !self.connection.is_open() || !self.connection.send(envelope, frame)? {
                break;
            }
            self.sent += 1;
        }
        Ok(())
    }
}

impl Client for Appends {
    fn go_on(&mut self) -> bool {
        if self.kept.is_empty() {
            return false;
        }
        // The program's next call meets any failure again.
        let goes_on = self.advance(Duration::ZERO).is_ok();
        // Receiving may have taken a stop's signal.
        if self.connection.worker.stop_handle().is_stopped() {
            self.connection.signal_descriptor();
        }
        goes_on
    }

    fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
