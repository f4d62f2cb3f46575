//! What has truly happened in a history, and the promises of a move, which are checked against that.

use std::rc::Rc;

use super::network::{Ring, actor_of, index_of};
use super::{ACTORS, PROCESSES};
use crate::types::reference::Incarnation;
use crate::{Ending, Reason, Reference};

#[derive(Default)]
pub(super) struct Promises {
    actors: Vec<ActorRecord>,
    /// By number.
    messages: Vec<MessageRecord>,
    /// Each watcher that has yet to be told, with its target.
    watches: Vec<(Reference, Reference)>,
    is_dead: [bool; PROCESSES],
    had_outage: bool,
    had_deletion: bool,
}

struct ActorRecord {
    /// Where the last commit has put the actor.
    place: Reference,
    /// Each place so far.
    locations: Vec<Incarnation>,
    /// Which of `locations` each system has last sent to.
    routed_to: [usize; PROCESSES],
    /// Whether the copy at `place` has started.
    has_started: bool,
    /// The old and the new process, from the original's decision to commit until the copy starts.
    handover: Option<[usize; 2]>,
    handled: u64,
    /// Each sender, with the last of its messages that the actor has handled.
    last_handled: Vec<(Reference, usize)>,
    /// The dead workers of whose end the actor has been told.
    known_dead: Vec<Reference>,
    last_outcome: Option<Result<(), String>>,
    broken_moves: usize,
    /// Which systems have heard that the actor has ended, or is unreachable.
    is_system_told: [bool; PROCESSES],
    is_said_to_have_ended: bool,
    /// Whether a process was killed while it ran the actor, or passed messages on for it.
    has_lost_process: bool,
    /// Whether a fault during a handover has left the copy no way to know of the commit.
    may_be_discarded: bool,
    /// Which systems have counted a loss because a process that the actor had left ended.
    has_counted_loss: [bool; PROCESSES],
}

struct MessageRecord {
    sender: Reference,
    actor: usize,
    fate: Fate,
    /// Whether it has reached the actor's next place, from the one that it was sent to.
    was_passed_on: bool,
}

/// Where a message was last seen.
enum Fate {
    /// In its sender's private memory.
    Kept,
    /// In the ring that its sender wrote it to.
    Written(Rc<Ring>),
    /// In a mailbox, at a gate, or being passed on.
    Received,
    Handled,
    /// Its send failed, or it was dropped and counted.
    Reported,
}

/// Where an actor runs.
impl Promises {
    pub(super) fn place(&self, actor: usize) -> &Reference {
        &self.actors[actor].place
    }

    pub(super) fn last_outcome(&self, actor: usize) -> Option<Result<(), String>> {
        self.actors[actor].last_outcome.clone()
    }

    pub(super) fn handled(&self, actor: usize) -> u64 {
        self.actors[actor].handled
    }

    pub(super) fn has_waiting_watch(&self) -> bool {
        !self.watches.is_empty()
    }

    fn record(&mut self, actor: &Reference) -> &mut ActorRecord {
        &mut self.actors[actor_of(actor)]
    }

    pub(super) fn note_spawn(&mut self, actor: &Reference) {
        self.actors.push(ActorRecord {
            place: actor.clone(),
            locations: vec![actor.incarnation()],
            routed_to: [0; PROCESSES],
            has_started: true,
            handover: None,
            handled: 0,
            last_handled: Vec::new(),
            known_dead: Vec::new(),
            last_outcome: None,
            broken_moves: 0,
            is_system_told: [false; PROCESSES],
            is_said_to_have_ended: false,
            has_lost_process: false,
            may_be_discarded: false,
            has_counted_loss: [false; PROCESSES],
        });
    }

    /// An actor runs in one place only.
    pub(super) fn check_runs(&self, actor: &Reference) {
        let ActorRecord { place, has_started, .. } = &self.actors[actor_of(actor)];
        let is_there = *has_started && place.incarnation() == actor.incarnation();
        assert!(is_there, "{actor} runs, though the actor is at {place}");
    }

    pub(super) fn note_will_commit(&mut self, original: &Reference, copy: &Reference) {
        self.record(original).handover = Some([index_of(original), index_of(copy)]);
    }

    pub(super) fn note_commit(&mut self, original: &Reference, copy: &Reference) {
        self.check_runs(original);
        let is_dead = self.is_dead[index_of(copy)];
        let record = self.record(original);
        record.place = copy.clone();
        record.locations.push(copy.incarnation());
        record.has_started = false;
        record.has_lost_process |= is_dead;
        record.last_outcome = Some(Ok(()));
    }

    /// A failed move leaves the actor where it was.
    pub(super) fn note_failed_move(&mut self, original: &Reference, problem: String) {
        self.check_runs(original);
        let record = self.record(original);
        record.handover = None;
        record.may_be_discarded = false;
        record.last_outcome = Some(Err(problem));
    }

    pub(super) fn note_start(&mut self, copy: &Reference, handled: u64) {
        let record = self.record(copy);
        assert!(!record.has_started, "{copy} starts, though {} runs", record.place);
        assert_eq!(handled, record.handled, "{copy} starts from an earlier state");
        record.has_started = true;
        record.handover = None;
        record.may_be_discarded = false;
        self.check_runs(copy);
    }

    pub(super) fn note_broken_move(&mut self, actor: &Reference) {
        let had_outage = self.had_outage;
        let record = self.record(actor);
        assert!(had_outage || record.has_lost_process, "nothing has broken the move of {actor}");
        record.broken_moves += 1;
    }
}

/// Faults, and what they excuse.
impl Promises {
    /// `moved` are the actors for which the process passed messages on.
    pub(super) fn note_kill(&mut self, index: usize, moved: &[Reference]) {
        self.is_dead[index] = true;
        for record in &mut self.actors {
            let was_handing_over =
                !record.has_started && record.handover.is_some_and(|[old, _]| old == index);
            record.has_lost_process |= was_handing_over
                || index_of(&record.place) == index
                || moved.contains(&record.place);
        }
        self.excuse_lost_entries();
    }

    pub(super) fn note_deletion(&mut self) {
        self.had_deletion = true;
        self.excuse_lost_entries();
    }

    /// A copy cannot know of the commit if its old process is dead, and its entry is gone or has never come.
    fn excuse_lost_entries(&mut self) {
        for record in &mut self.actors {
            let is_old_dead = record.handover.is_some_and(|[old, _]| self.is_dead[old]);
            record.may_be_discarded |= is_old_dead && (self.had_deletion || self.had_outage);
        }
    }

    pub(super) fn note_outage(&mut self) {
        self.had_outage = true;
        self.excuse_lost_entries();
    }

    /// Whether a live actor may have been out of a sender's sight.
    fn may_have_hidden(&self) -> bool {
        self.had_outage || self.had_deletion
    }
}

/// Messages.
impl Promises {
    /// Gives the message its number.
    pub(super) fn note_send(&mut self, sender: &Reference, actor: usize) -> usize {
        self.messages.push(MessageRecord {
            sender: sender.clone(),
            actor,
            fate: Fate::Received,
            was_passed_on: false,
        });
        self.messages.len() - 1
    }

    pub(super) fn note_kept(&mut self, number: usize) {
        self.messages[number].fate = Fate::Kept;
    }

    pub(super) fn note_written(&mut self, number: usize, ring: &Rc<Ring>) {
        self.messages[number].fate = Fate::Written(ring.clone());
    }

    pub(super) fn note_received(&mut self, number: usize) {
        self.messages[number].fate = Fate::Received;
    }

    pub(super) fn note_passed_on(&mut self, number: usize) {
        self.messages[number].was_passed_on = true;
    }

    /// A send fails only if its actor has ended, or may be out of sight.
    pub(super) fn note_failed_send(&mut self, number: usize) {
        let place = self.place(self.messages[number].actor);
        assert!(self.is_dead[index_of(place)] || self.may_have_hidden(), "a send to {place} fails");
        self.messages[number].fate = Fate::Reported;
    }

    /// A system never goes back to an actor's earlier place.
    pub(super) fn note_routed(&mut self, index: usize, location: Incarnation) {
        for record in &mut self.actors {
            if let Some(moves) = record.locations.iter().position(|&known| known == location) {
                assert!(
                    moves >= record.routed_to[index],
                    "process {index} goes back to {location}"
                );
                record.routed_to[index] = moves;
            }
        }
    }

    pub(super) fn note_dropped(&mut self, number: usize) {
        self.messages[number].fate = Fate::Reported;
    }

    /// A system counts what is unread in its ring only if the reader is dead.
    pub(super) fn note_unread_counted(&mut self, ring: &Rc<Ring>) {
        assert!(
            self.is_dead[ring.reader()],
            "what a live process has yet to read is counted as lost"
        );
        for message in &mut self.messages {
            if matches!(&message.fate, Fate::Written(written_to) if Rc::ptr_eq(written_to, ring)) {
                message.fate = Fate::Reported;
            }
        }
    }

    /// Each message is handled once, in its sender's order, and before the news of its sender's end.
    pub(super) fn note_handled(&mut self, actor: &Reference, number: usize, handled: u64) {
        self.check_runs(actor);
        let MessageRecord { sender, fate, .. } = &mut self.messages[number];
        assert!(
            matches!(fate, Fate::Received),
            "message {number} is handled twice, or after it was reported"
        );
        *fate = Fate::Handled;

        let record = &mut self.actors[actor_of(actor)];
        record.handled += 1;
        assert_eq!(handled, record.handled, "{actor} has lost some of its state");
        assert!(
            !record.known_dead.contains(sender),
            "message {number} follows the news of its sender's end"
        );
        match record.last_handled.iter_mut().find(|(known, _)| known == sender) {
            Some((_, last)) => {
                assert!(*last < number, "message {last} has overtaken message {number}");
                *last = number;
            }
            None => record.last_handled.push((sender.clone(), number)),
        }
    }

    /// Whether anyone can learn that a message may be lost.
    fn is_loss_told(&self, message: &MessageRecord) -> bool {
        let record = &self.actors[message.actor];
        match &message.fate {
            Fate::Handled | Fate::Reported => true,
            Fate::Kept => self.is_dead[index_of(&message.sender)],
            // A ring's writer learns how far its reader came. A system reports that only after an outage.
            Fate::Written(ring) if !ring.sender.is_system() || ring.connection.is_lost.get() => {
                true
            }
            // Only its sender and its reader know of an unconfirmed message, and both may be killed.
            Fate::Written(ring)
                if self.may_have_hidden()
                    && self.is_dead[ring.reader()]
                    && self.is_dead[index_of(&ring.sender)] =>
            {
                true
            }
            Fate::Written(_) | Fate::Received => {
                let sender = index_of(&message.sender);
                let is_sender_told =
                    record.is_system_told[sender] || record.has_counted_loss[sender];
                // A sender follows its message only as far as the actor's next place. A plain worker does so by its
                // ring.
                let is_out_of_sight = self.is_dead[sender]
                    || self.had_outage
                    || message.was_passed_on
                    || message.sender.guest().is_none();
                is_sender_told || (is_out_of_sight && record.broken_moves > 0)
            }
        }
    }
}

/// Watches.
impl Promises {
    pub(super) fn note_watch(&mut self, watcher: &Reference, target: &Reference) {
        self.watches.push((watcher.clone(), target.clone()));
    }

    pub(super) fn note_notice(&mut self, watcher: &Reference, ending: &Ending) {
        let worker = &ending.worker;
        self.watches.retain(|watch| (&watch.0, &watch.1) != (watcher, worker));
        if worker.can_move() {
            self.record(worker).is_said_to_have_ended = true;
            return;
        }
        self.check_runs(watcher);
        if ending.reason == Reason::Died || !self.had_outage {
            assert!(self.is_dead[index_of(worker)], "{worker} lives, and is said to have ended");
            self.record(watcher).known_dead.push(worker.clone());
        }
    }

    pub(super) fn note_loss_counted(&mut self, index: usize, actor: &Reference) {
        assert!(self.had_outage || self.is_dead.contains(&true), "nothing can have been lost");
        self.record(actor).has_counted_loss[index] = true;
    }

    /// Notes that a system has failed its calls to a worker.
    pub(super) fn note_system_told(&mut self, index: usize, worker: &Reference) {
        if worker.can_move() {
            let record = self.record(worker);
            record.is_system_told[index] = true;
            record.is_said_to_have_ended = true;
        }
    }
}

/// The end of a history.
impl Promises {
    /// `lives` says which actors are still there.
    pub(super) fn check_at_rest(&self, lives: [bool; ACTORS]) {
        for (record, lives) in self.actors.iter().zip(lives) {
            let place = &record.place;
            if lives {
                assert!(
                    !record.is_said_to_have_ended || self.may_have_hidden(),
                    "{place} is said to have ended"
                );
            } else {
                assert!(
                    self.is_dead[index_of(place)] || record.may_be_discarded,
                    "{place} is lost in its move"
                );
            }
        }
        for (number, message) in self.messages.iter().enumerate() {
            if matches!(message.fate, Fate::Handled) || !lives[message.actor] {
                continue;
            }
            let has_cause = self.may_have_hidden()
                || self.actors[message.actor].has_lost_process
                || matches!(message.fate, Fate::Kept);
            assert!(has_cause, "message {number} is not handled, though no fault was in its way");
            assert!(self.is_loss_told(message), "message {number} is lost in silence");
        }
        let is_there = |worker: &Reference| {
            if worker.can_move() {
                lives[actor_of(worker)]
            } else {
                !self.is_dead[index_of(worker)]
            }
        };
        for (watcher, target) in &self.watches {
            assert!(
                !is_there(watcher) || is_there(target),
                "{watcher} never hears of the end of {target}"
            );
        }
    }
}
