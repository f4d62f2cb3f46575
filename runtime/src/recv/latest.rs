//! Receiving from a [table](crate::service::latest) of the latest message of each action. As on any lossy link, each
//! message is a private copy.

use std::time::Instant;

use nearwire_shm::latest::{Found, Taken};
use nearwire_shm::ring::Kind;
use nearwire_shm::{Corrupt, LINE_BYTES};

use super::ring::{Ring, STORE_DELAY, Setback};
use crate::PayloadType;
use crate::message::postmark::Postmark;
use crate::service::latest::{KIND_BITS, Polling, TableReader};
use crate::service::lossy::Store;
use crate::types::payload_type::MAX_ENCODED_BYTES;

/// A table whose reader has not caught up within so many messages gets a promise to poll. Taking that back costs the
/// reader [`STORE_DELAY`] of polling, which is thus some 30 ns for each message at most.
const MESSAGES_FOR_PROMISE: u64 = 1 << 15;

/// A reader that has read so much of types forgets them, and starts again. So does a bridge that it passes them to.
const KEPT_TYPES_BYTES: usize = 256 << 10;

/// Why a table loses messages.
pub(super) const CAUSE_OF_LOSS: &str = "the latest of each action could not be kept: there were too many actions or \
    bytes, or their publisher was an actor that has moved";

impl TableReader {
    /// Spares a busy writer its fence.
    fn count_towards_promise(&mut self, messages: u64) {
        let since_rest = match self.polling {
            Polling::NotPromised(before) => before + messages,
            Polling::Promised => return,
            Polling::TakenBack(_) => messages,
        };
        if since_rest >= MESSAGES_FOR_PROMISE {
            self.reader.promise_to_poll();
            self.polling = Polling::Promised;
        } else if let Polling::NotPromised(_) = self.polling {
            self.polling = Polling::NotPromised(since_rest);
        }
    }

    /// Asks to be told of the next message. Returns false if the caller must look again instead.
    fn rest(&mut self) -> bool {
        match self.polling {
            Polling::Promised => {
                self.reader.take_promise_back();
                self.polling = Polling::TakenBack(Instant::now());
                false
            }
            Polling::TakenBack(at) if at.elapsed() < STORE_DELAY => false,
            Polling::TakenBack(_) | Polling::NotPromised(_) => {
                self.polling = Polling::NotPromised(0);
                self.reader.rest()
            }
        }
    }

    /// The type that the table keeps at a place.
    fn declared_type(&mut self, place: u32) -> Result<Option<PayloadType>, Corrupt> {
        if place == 0 {
            return Ok(None);
        }
        if let Some(known) = self.types.get(&place) {
            return Ok(Some(known.clone()));
        }
        let text = self.reader.text(place.into(), MAX_ENCODED_BYTES)?;
        let declared = PayloadType::decode(&text).ok_or(Corrupt::Table)?;
        if self.types_bytes > KEPT_TYPES_BYTES {
            (self.types, self.types_bytes, self.forwarded) = Default::default();
        }
        self.types_bytes += text.len().next_multiple_of(LINE_BYTES);
        self.types.insert(place, declared.clone());
        Ok(Some(declared))
    }
}

impl Ring {
    /// With a token next: loads a message, or else passes the token unless more has come.
    pub(super) fn take_latest(&mut self) -> Result<bool, Setback> {
        let Self { lossy: Some(lossy), attachments, inlet, debts, .. } = self else {
            unreachable!("the caller has found a table");
        };
        let Store::Table(table) = &mut lossy.store else {
            unreachable!("the caller has found a table");
        };
        let broken = |corrupt: Corrupt| Setback::Broken(corrupt.to_string().into());
        table.restraint.wait();
        let found = table.reader.take(bytemuck::cast_slice_mut(&mut lossy.copy)).map_err(broken)?;
        let Taken { sequence, action, missed, note, words, body_bytes } = match found {
            Some(Found::Message(taken)) => taken,
            Some(Found::Lost(count)) => {
                table.lost += count;
                self.released += count;
                lossy.note_misses(inlet);
                return Ok(false);
            }
            None => {
                if table.rest() {
                    self.reader.release();
                }
                return Ok(false);
            }
        };
        let look = || (Instant::now(), table.reader.written());
        table.restraint.count_message(table.reader.action_count(), look);
        table.count_towards_promise(1 + missed);
        // Actions take turns, so an earlier message may still be unread. Its loans come back as a pin's do.
        inlet.taken = inlet.taken.max(sequence);
        let type_place = note & !KIND_BITS;
        if type_place != table.type_place {
            lossy.payload_type = table.declared_type(type_place).map_err(broken)?;
            table.type_place = type_place;
        }
        let record = &bytemuck::cast_slice(&lossy.copy)[..body_bytes];
        let kind = [Kind::Attachments, Kind::Spill];
        let kind = kind.into_iter().find(|&kind| kind as u32 == note & KIND_BITS);
        if !attachments.load_copy(record, kind, inlet, debts) {
            table.lost += 1 + missed;
            self.released += 1 + missed;
            lossy.note_misses(inlet);
            return Ok(false);
        }
        let [flag, postmark @ ..] = words;
        lossy.action_with_nul.clear();
        lossy.action_with_nul.extend([table.reader.action(action), "\0"]);
        (lossy.flag, lossy.missed) = (flag as i64, missed);
        self.released += missed;
        inlet.metered.meter.gauge.note_copied(self.released + 1);
        if missed > 0 {
            inlet.metered.meter.gauge.add_missed(missed);
            self.reader.finish(self.released);
        }
        self.set_postmark(Postmark::from_words(postmark));
        Ok(true)
    }
}
