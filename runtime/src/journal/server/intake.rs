//! The messages that come from no writer: those of groups, and those that any worker sends to the journal's name.
//!
//! Each is finished, and answered if it is a call, only once it is synced. No one sends them again, so a time in which
//! those of a group may have been lost is stored as a gap.

use nearwire_shm::clock::now_ns;

use super::writers::contents;
use crate::journal::store::{Gap, NewMessage, Source, Store};
use crate::send::SendWait;
use crate::types::warn;
use crate::{
    Address, Caller, Envelope, Inbox, Message, Outbox, Receipt, Reference, Result, Severity,
};

/// The reserved cursor that says that the journal has taken in groups before.
const HAS_TAKEN_GROUPS: &str = "#";

const GAP_ALARM: &str = "nearwire.journal_gap";

#[derive(Default)]
pub(super) struct Intake {
    /// The names and patterns of the groups.
    scopes: Vec<String>,
    /// The last sender, and its reference as text.
    sender: Option<(Reference, String)>,
    /// The messages that have yet to be synced.
    unsynced: Vec<Unsynced>,
    /// How many of those have been written.
    written: usize,
    /// The gaps that have yet to be committed.
    gaps: Vec<Gap>,
    /// How many of those the store has in its buffer.
    buffered_gaps: usize,
}

struct Unsynced {
    /// Gone once a message that is no call has been lost. It stays unfinished, by which its sender can learn of that.
    receipt: Option<Receipt>,
    caller: Option<Caller>,
    /// Its position, or why it is not stored.
    outcome: Result<u64, String>,
}

impl Intake {
    /// Call this once the subscriptions are in force.
    pub(super) fn new(scopes: Vec<String>, store: &Store) -> Self {
        let mut intake = Self { scopes, ..Self::default() };
        if store.cursor(HAS_TAKEN_GROUPS).is_some() {
            intake.note_gap_in_all(store.last_time_ns().unwrap_or(0));
        }
        intake
    }

    pub(super) fn needs_commit(&self) -> bool {
        self.written < self.unsynced.len()
    }

    fn note_gap_in_all(&mut self, from_ns: u64) {
        for group in self.scopes.clone() {
            self.note_gap(Gap { group, sender: None, count: None, from_ns, to_ns: now_ns() });
        }
    }

    /// Joins the gap to one of the same group that waits too, so that their number stays bounded while the disk is full.
    fn note_gap(&mut self, gap: Gap) {
        match self.gaps[self.buffered_gaps..].iter_mut().find(|other| other.group == gap.group) {
            Some(other) => {
                other.sender = None;
                other.count = None;
                other.to_ns = gap.to_ns;
            }
            None => self.gaps.push(gap),
        }
    }

    /// Takes a notice of messages that have not come from this sender.
    pub(super) fn note_missed(&mut self, from: &Reference, count: Option<u64>) {
        if self.scopes.is_empty() {
            return;
        }
        let now_ns = now_ns();
        self.note_gap(Gap {
            group: self.scopes.join(", "),
            sender: Some(from.to_string()),
            count,
            from_ns: now_ns,
            to_ns: now_ns,
        });
    }

    pub(super) fn append(&mut self, store: &mut Store, message: &mut Message<'_>) {
        self.buffer_gaps(store);
        if self.sender.as_ref().is_none_or(|(last, _)| last != message.sender()) {
            self.sender = Some((message.sender().clone(), message.sender().to_string()));
        }
        let (_, sender) = self.sender.as_ref().expect("it has just been set");
        let group = message.group().map(Address::as_str);
        let number = message.published().unwrap_or(0);
        let priority = group.map_or(0, |_| message.priority() as u8);
        // After a restart or an outage, a publisher gives its history again. The time tells a message that is stored
        // from one of a publisher that has been opened again, and so counts from 1.
        if let Some(group) = group
            && message.is_history()
            && let Some(last) = store.last_of_publisher(sender, group, priority)
            && number <= last.number
            && message.sent_ns() <= Some(last.sent_ns)
        {
            return;
        }
        let outcome = contents(message.blobs(), message.payload().len()).map(|blobs| {
            let source =
                Source { sender, group, priority, writer: None, declared: message.payload_type() };
            let sent_ns = message.sent_ns().unwrap_or_else(now_ns);
            let (flag, action, payload) = (message.flag(), message.action(), message.payload());
            store.append(
                &source,
                &NewMessage { number, sent_ns, flag, action, payload, blobs: &blobs },
            )
        });
        let receipt = message.hold();
        match (outcome, message.caller()) {
            (Err(problem), None) => {
                warn(format_args!(
                    "the journal has left out a message from {}: {problem}",
                    message.sender().display_name()
                ));
                self.note_missed(message.sender(), Some(1));
            }
            (outcome, caller) => {
                self.unsynced.push(Unsynced { receipt: Some(receipt), caller, outcome })
            }
        }
    }

    /// Puts the gaps before the messages that follow them.
    fn buffer_gaps(&mut self, store: &mut Store) {
        for gap in &self.gaps[self.buffered_gaps..] {
            store.note_gap(gap);
        }
        self.buffered_gaps = self.gaps.len();
    }

    pub(super) fn before_commit(&mut self, store: &mut Store) {
        self.buffer_gaps(store);
        if !self.scopes.is_empty()
            && store.cursor(HAS_TAKEN_GROUPS).is_none()
            && store.has_room_for_cursor(HAS_TAKEN_GROUPS)
        {
            store.set_cursor(HAS_TAKEN_GROUPS, Some(0));
        }
    }

    /// The store has undone all since the last commit.
    pub(super) fn refuse_uncommitted(&mut self, store: &Store, problem: &str) {
        self.buffered_gaps = 0;
        for gap in std::mem::take(&mut self.gaps) {
            self.note_gap(gap);
        }
        let mut has_lost_any = false;
        for undone in &mut self.unsynced[self.written..] {
            undone.outcome = Err(problem.into());
            if undone.caller.is_none() {
                undone.receipt = None;
                has_lost_any = true;
            }
        }
        if has_lost_any {
            self.note_gap_in_all(store.last_time_ns().unwrap_or(0));
        }
    }

    /// After a sync: finishes and answers all that has been written or refused.
    pub(super) fn answer(&mut self, inbox: &mut Inbox, outbox: &mut Outbox) -> Result<()> {
        let written = std::mem::take(&mut self.written);
        for Unsynced { receipt, caller, outcome } in self.unsynced.drain(..written) {
            if let Some(receipt) = &receipt {
                inbox.finish(receipt)?;
            }
            let Some(caller) = caller else { continue };
            let wait = &mut SendWait::default();
            // A caller that has ended, or does not read its replies, goes without.
            let _ = match outcome {
                Ok(position) => outbox.reply_step(
                    &caller,
                    Envelope::new(""),
                    position.to_string().as_bytes(),
                    wait,
                ),
                Err(problem) => outbox.refuse_step(&caller, problem.as_bytes(), wait),
            };
        }
        Ok(())
    }

    /// After a write: raises the alarm for any gaps, and forgets them if they have been stored.
    pub(super) fn after_commit(&mut self, outbox: &Outbox, is_stored: bool) {
        self.written = self.unsynced.len();
        if !self.gaps.is_empty() {
            let groups = Vec::from_iter(self.gaps.iter().map(|gap| gap.group.as_str())).join(", ");
            let groups = &groups[..groups.floor_char_boundary(400)];
            // Without the alarm, the gap is still in the journal.
            let _ = outbox.raise_alarm(
                GAP_ALARM,
                Severity::Warning,
                &format!("it may have missed messages of {groups}"),
            );
        }
        if is_stored {
            self.gaps.clear();
            self.buffered_gaps = 0;
        }
    }
}
