//! Receiving on a [lossy](crate::service::lossy) link: each message is a private copy.

use std::time::Duration;

use nearwire_shm::lossy::Taken;
use nearwire_shm::ring::Kind;

use super::latest::CAUSE_OF_LOSS;
use super::ring::{MALFORMED_TYPE, Ring, Setback};
use crate::control::Signal;
use crate::limits::MAX_ACTION_BYTES;
use crate::message::postmark::Postmark;
use crate::service::lossy::{HAS_DESCRIPTIONS, HAS_POSTMARK, Store};
use crate::{Error, PayloadType};

const MALFORMED: &str = "it sent a malformed action";

/// How long misses wait for a message to tell of them, before a notice does.
const NOTICE_DELAY: Duration = Duration::from_millis(400);

impl Ring {
    /// With a token next: loads a message, or else passes the token unless more has come.
    pub(super) fn take_lossy(&mut self) -> Result<bool, Setback> {
        let Self { lossy: Some(lossy), attachments, inlet, debts, .. } = self else {
            return Err("it sent a token on a ring that is not lossy".into());
        };
        let Store::Ring(reader, types) = &mut lossy.store else {
            return self.take_latest();
        };
        let Some(Taken { sequence, flag, note, body_bytes }) =
            reader.take(bytemuck::cast_slice_mut(&mut lossy.copy))
        else {
            if self.reader.payload() == HAS_DESCRIPTIONS {
                types.catch_up(|| reader.head() > reader.passed()).ok_or(MALFORMED_TYPE)?;
            }
            if reader.rest() {
                self.reader.release();
            }
            if reader.passed() > self.released {
                lossy.note_misses(inlet);
            }
            return Ok(false);
        };
        let body = &bytemuck::cast_slice(&lossy.copy)[..body_bytes];
        let (body, postmark) = if note & HAS_POSTMARK == 0 {
            (body, Postmark::counted(sequence.wrapping_add(self.reader.flag() as u64)))
        } else {
            let (body, &postmark) = body.split_last_chunk().ok_or(MALFORMED)?;
            (body, Postmark::from_bytes(postmark))
        };
        let note = note & !HAS_POSTMARK;
        // The note's low half is the length of the type and action, which end the body. Its high half is the
        // record's kind.
        let (record, type_and_action) = body
            .len()
            .checked_sub(note as u16 as usize)
            .map(|record_bytes| body.split_at(record_bytes))
            .ok_or(MALFORMED)?;
        let action = match lossy
            .payload_type
            .as_ref()
            .and_then(|declared| declared.strip(type_and_action))
        {
            Some(action) => action,
            None => {
                let (declared, action) =
                    PayloadType::read(type_and_action, |fingerprint| types.find(fingerprint))
                        .ok_or(MALFORMED_TYPE)?;
                lossy.payload_type = declared;
                action
            }
        };
        let action = str::from_utf8(action)
            .ok()
            .filter(|text| text.len() <= MAX_ACTION_BYTES)
            .ok_or(MALFORMED)?;
        let missed = (sequence - 1)
            .checked_sub(self.released)
            .ok_or("it sent a message among its tokens")?;
        inlet.taken = sequence;
        let kind =
            [Kind::Attachments, Kind::Spill].into_iter().find(|&kind| kind as u32 == note >> 16);
        if !attachments.load_copy(record, kind, inlet, debts) {
            return Ok(false);
        }
        lossy.action_with_nul.clear();
        lossy.action_with_nul.extend([action, "\0"]);
        (lossy.flag, lossy.missed, self.released) = (flag, missed, sequence - 1);
        lossy.missing_since = None;
        inlet.metered.meter.gauge.note_copied(sequence);
        if lossy.missed > 0 {
            inlet.metered.meter.gauge.add_missed(missed);
            self.reader.finish(self.released);
        }
        self.set_postmark(postmark);
        Ok(true)
    }

    /// How far it has been read, and how far it must be to pass all that it holds now. A token may
    /// stay for ever, so a lossy ring counts in messages, and a table in rounds.
    pub(super) fn span(&self) -> (u64, u64) {
        match self.store() {
            Some(Store::Ring(reader, _)) => (self.released, reader.head()),
            Some(Store::Table(table)) => {
                let (begun, over) = table.reader.rounds();
                // A round's last message may have been taken, and not yet received.
                (if self.attachments.is_loaded { begun - 1 } else { over }, begun + 1)
            }
            None => self.reader.span(),
        }
    }

    fn store(&self) -> Option<&Store> {
        self.lossy.as_ref().map(|lossy| &lossy.store)
    }

    /// Why messages were missed, if that is not in the nature of the link.
    fn cause_of_misses(&self) -> Option<&'static str> {
        matches!(self.store(), Some(Store::Table(_))).then_some(CAUSE_OF_LOSS)
    }

    /// For an audit: the notice of misses that no message has come after for a while, as when the last message of an
    /// idle publisher was taken back. If the ring `is_forwarded`, its true receiver is told instead.
    pub(super) fn overdue_misses(&mut self, is_forwarded: bool) -> Option<Error> {
        let lossy = self.lossy.as_mut()?;
        lossy.awaits_audit = lossy.missing_since.is_some_and(|at| at.elapsed() < NOTICE_DELAY);
        if lossy.awaits_audit {
            self.inlet.call_back();
            return None;
        }
        lossy.missing_since.take()?;
        let count = match &mut lossy.store {
            Store::Ring(reader, _) => {
                reader.passed() - std::mem::replace(&mut self.released, reader.passed())
            }
            Store::Table(table) => std::mem::take(&mut table.lost),
        };
        self.inlet.metered.meter.gauge.add_missed(count);
        if is_forwarded {
            let from = self.inlet.sender.clone();
            let cause = self.cause_of_misses().map(Into::into);
            self.inlet.forward_signal(Signal::Missed { from, count, cause });
            return None;
        }
        self.reader.finish(self.released);
        self.notice_of_misses(count)
    }

    /// For a ring that has ended: the notice of misses that no message came after.
    pub(super) fn last_misses(&self) -> Option<Error> {
        self.notice_of_misses(self.missed_at_end())
    }

    fn notice_of_misses(&self, count: u64) -> Option<Error> {
        let (from, to) = (&self.inlet.sender, self.inlet.to);
        let cause = || self.cause_of_misses().map(Into::into);
        (count > 0).then(|| Error::Missed { from: from.clone(), count, cause: cause(), to })
    }

    pub(super) fn missed_at_end(&self) -> u64 {
        match self.store() {
            Some(Store::Ring(reader, _)) => reader.head().saturating_sub(self.released),
            Some(Store::Table(table)) => table.lost + table.reader.untold_refusals(),
            None => 0,
        }
    }
}
