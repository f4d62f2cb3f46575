//! Taking one message to each subscriber of a publisher that is not an actor.
//!
//! The general way has two halves: first every ring is made ready, and then each is written. It notes a [`Plan`] for
//! the message if one ring at most was involved, and later messages for the same subscribers go straight there.

use super::history::Kept;
use super::member::{Member, Source};
use super::queues::NoRoom;
use super::roster::Roster;
use super::sharing::Sharing;
use crate::limits::MIN_RING_BYTES;
use crate::message::label::{Caption, Label, Way};
use crate::message::postmark::Postmark;
use crate::send::{LinkId, Readiness, SharedRing};
use crate::service::lossy::Line;
use crate::types::priority::PRIORITIES;
use crate::{Envelope, Error, Outbox, Packet, Priority, Result, WhenFull};

#[repr(C)]
pub(super) struct Fanout {
    /// Whether its subscribers' attention is called only by [`announce`](Self::announce).
    pub(super) is_batch: bool,
    pub(super) roster: Roster,
    pub(super) levels: [Level; PRIORITIES],
    /// Whether the message that is being published goes into the shared rings.
    uses_shared: bool,
    /// Under [`WhenFull::Drop`] a full ring is skipped, which a shared one cannot be.
    may_share: bool,
    pub(super) dropped: u64,
    /// The buffer for a reservation that cannot be written straight into one ring.
    pub(super) draft: Draft,
}

#[derive(Default)]
pub(super) struct Draft {
    /// The action, flag, type and blobs. The payload is in `lines`.
    pub(super) heading: Packet,
    pub(super) priority: Priority,
    pub(super) lines: Vec<Line>,
}

/// What a publisher has for one priority.
#[derive(Debug, Default)]
pub(super) struct Level {
    plans: Plans,
    pub(super) sharing: Sharing,
}

/// The plans of one priority.
#[derive(Debug, Default)]
struct Plans {
    /// The plan of every message, if no member has a filter.
    common: Plan,
    /// A copy of `common`, or `General` if there is a history to keep.
    quick: Plan,
    /// If a member has a filter: a plan for each action, by its label's number in the roster's verdicts.
    /// `epoch` is that of those labels.
    by_action: Vec<Plan>,
    epoch: u64,
}

impl Plans {
    fn clear(&mut self) {
        (self.common, self.quick) = (Plan::General, Plan::General);
        self.by_action.clear();
    }

    fn set(&mut self, label: Label, plan: Plan) {
        if std::mem::replace(&mut self.epoch, label.epoch) != label.epoch {
            self.by_action.clear();
        }
        let number = usize::from(label.number);
        if self.by_action.len() <= number {
            self.by_action.resize(number + 1, Plan::General);
        }
        self.by_action[number] = plan;
    }
}

/// Where inline messages go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Plan {
    /// To several rings, a lossy one or a queue, or it is not known yet.
    #[default]
    General,
    Nowhere,
    /// Into the only shared ring.
    Shared,
    /// Into this link's own ring.
    Own(LinkId),
    /// Into the table of the member with this index, who takes the latest of each action.
    Latest(u32),
}

impl Member {
    /// Sends a message that is being published. Returns false if it was dropped.
    #[inline]
    fn publish(
        &mut self,
        outbox: &mut Outbox,
        source: &Source,
        when_full: WhenFull,
        envelope: Envelope<'_>,
        payload: &[u8],
    ) -> Result<bool> {
        if self.depth.is_some() {
            return self.overwrite(outbox, source, envelope, payload).map(|()| true);
        }
        // Only under `WhenFull::Drop` can the history still be owed, and this message must not overtake that.
        if self.is_behind && !self.owed.is_empty() {
            self.sender(outbox).count_dropped(envelope.priority);
            return Ok(false);
        }
        self.send(outbox, when_full, envelope, payload)
    }

    /// Sends to a member that is not lossy. Returns false if the message was dropped.
    #[inline]
    fn send(
        &self,
        outbox: &mut Outbox,
        when_full: WhenFull,
        envelope: Envelope<'_>,
        payload: &[u8],
    ) -> Result<bool> {
        let mut sender = self.sender(outbox).when_full(when_full);
        // A large one is announced at once: a copy for the next subscriber may have to wait for this one's budget.
        if payload.len() <= MIN_RING_BYTES / 4 && envelope.blobs.is_empty() {
            sender = sender.unannounced();
        }
        sender.send(envelope, payload).map(|sent| !sent.is_dropped())
    }

    /// Sends a message of the history. A ring that is too small for it is followed by a larger one.
    #[cold]
    fn send_past(&self, outbox: &mut Outbox, when_full: WhenFull, past: &Kept) -> Result<()> {
        let (envelope, payload) = (past.envelope(), &past.packet.payload);
        let mut sender = self.sender(outbox);
        if sender.lacks_room(envelope, payload.len()) {
            sender.grow(past.priority);
        }
        let sent = self.send(outbox, when_full, envelope, payload);
        self.sender(outbox).announce();
        sent.map(drop)
    }
}

impl Fanout {
    pub(super) fn new(roster: Roster, when_full: WhenFull) -> Self {
        let (levels, draft, may_share) =
            (Default::default(), Draft::default(), when_full != WhenFull::Drop);
        Self { is_batch: false, roster, levels, uses_shared: false, may_share, dropped: 0, draft }
    }

    /// Reads the group's board if it has changed, and updates the members.
    #[inline]
    pub(super) fn refresh(&mut self) -> Result<()> {
        if self.roster.refresh()? {
            self.note_change();
        }
        Ok(())
    }

    /// After a change among the members.
    #[cold]
    pub(super) fn note_change(&mut self) {
        for level in &mut self.levels {
            level.plans.clear();
            level.sharing.dismiss(&mut self.roster);
        }
    }

    /// The plan for a message, if that is plain.
    #[inline(always)]
    pub(super) fn plan(&mut self, envelope: &Envelope<'_>) -> Plan {
        let plans = &self.levels[envelope.priority as usize].plans;
        if self.roster.listener.has_news() {
            return Plan::General;
        }
        let Some(verdicts) = &mut self.roster.verdicts else {
            return plans.common;
        };
        let label = verdicts.label_of(envelope).filter(|label| label.epoch == plans.epoch);
        let plan = label.and_then(|label| plans.by_action.get(usize::from(label.number)));
        plan.copied().unwrap_or_default()
    }

    /// The ring that [`Plan::Shared`] stands for.
    #[inline(always)]
    pub(super) fn shared_ring(&mut self, priority: Priority) -> Option<&mut SharedRing> {
        self.levels[priority as usize].sharing.rings.first_mut()
    }

    /// The plan for a message that has a quick [`Way`], unless something else needs seeing to.
    #[inline(always)]
    pub(super) fn quick_plan(&self, priority: Priority) -> Plan {
        if self.roster.listener.has_news() {
            Plan::General
        } else {
            self.levels[priority as usize].plans.quick
        }
    }

    /// Publishes a message that has a quick [`Way`], if that needs no preparing, and gives to how many.
    #[inline(always)]
    pub(super) fn publish_quickly(
        &mut self,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<usize> {
        let Envelope { action, flag, priority, .. } = *envelope;
        match envelope.way(payload.len()) {
            Way::Short => self.follow(
                self.quick_plan(priority),
                Caption::with_default_label(envelope),
                envelope,
                payload,
            ),
            Way::Long => self.publish_long(action, payload, flag, priority),
            Way::Typed => {
                let caption = self.roster.outbox.labels.recent_caption(envelope)?;
                self.follow(self.quick_plan(priority), caption, envelope, payload)
            }
            Way::TypedLong => {
                let label = self.roster.outbox.labels.recent_caption(envelope)?.label;
                self.publish_typed_long(label, action, payload, (flag, priority))
            }
            Way::Other => None,
        }
    }

    /// Its parts come one by one, and so in registers.
    #[inline(never)]
    fn publish_long(
        &mut self,
        action: &str,
        payload: &[u8],
        flag: i64,
        priority: Priority,
    ) -> Option<usize> {
        let envelope = Envelope::new(action).flag(flag).priority(priority);
        // The caller knows this, but the compiler does not.
        if envelope.way(payload.len()) != Way::Long {
            return None;
        }
        self.follow(
            self.quick_plan(priority),
            Caption::with_default_label(&envelope),
            &envelope,
            payload,
        )
    }

    /// As [`publish_long`](Self::publish_long), for a message whose type has this label.
    #[inline(never)]
    fn publish_typed_long(
        &mut self,
        label: Label,
        action: &str,
        payload: &[u8],
        (flag, priority): (i64, Priority),
    ) -> Option<usize> {
        let envelope = Envelope::new(action).flag(flag).priority(priority);
        if envelope.way(payload.len()) != Way::Long {
            return None;
        }
        let caption = Caption { label, ..Caption::with_default_label(&envelope) };
        self.follow(self.quick_plan(priority), caption, &envelope, payload)
    }

    /// Publishes any inline record by a plan, if that needs no preparing, and gives to how many.
    #[inline(always)]
    pub(super) fn publish_at_once(
        &mut self,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<usize> {
        let has_history = self.roster.has_history();
        if has_history {
            self.roster.check_room_in_history(envelope).ok()?;
        }
        let plan = match self.plan(envelope) {
            Plan::General if self.roster.queues.is_some() => {
                return self.publish_to_sole_queue(envelope, payload).then_some(1);
            }
            Plan::General => return None,
            Plan::Latest(at) => return self.replace_latest(at as usize, envelope, payload),
            Plan::Nowhere => {
                envelope.check(payload.len()).ok()?;
                self.roster.types.note(envelope);
                if has_history {
                    let postmark = self.roster.next_postmark();
                    self.roster.remember(&envelope.postmarked(&postmark), payload);
                }
                self.roster.published += 1;
                return Some(0);
            }
            plan => plan,
        };
        let caption = self.roster.outbox.labels.caption_if_inline(envelope, payload.len())?;
        if !has_history && let Some(count) = self.follow(plan, caption, envelope, payload) {
            return Some(count);
        }
        // Copies, or the originals would be put on the stack before each message.
        self.follow_any_with_postmark(plan, Caption { ..caption }, envelope, payload)
    }

    /// Writes a message into the one ring that a plan has, if that is ready and needs no postmark, and gives for how many
    /// subscribers.
    #[inline(always)]
    fn follow(
        &mut self,
        plan: Plan,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<usize> {
        let (published, is_batch) = (self.roster.published + 1, self.is_batch);
        if let Plan::Own(link) = plan {
            self.roster.outbox.send_on(link, caption, envelope, payload, (published, is_batch))?;
            self.roster.published = published;
            return Some(1);
        }
        let ring = self.levels[envelope.priority as usize].sharing.rings.first_mut()?;
        if plan != Plan::Shared || !ring.is_ready_to_publish(caption, payload.len(), published) {
            return None;
        }
        ring.write(caption, envelope.flag, payload);
        self.roster.published = published;
        if !is_batch {
            ring.announce();
        }
        Some(ring.seat_count())
    }

    /// For the service thread: frees what ended subscribers have left, and helps those that are behind. It never waits.
    /// Returns false if the board cannot be read.
    pub(super) fn tend(&mut self) -> bool {
        let is_read = self.refresh().is_ok();
        let was_owed = self.roster.is_anyone_owed();
        self.roster.catch_up(|member, outbox, past| member.send_past(outbox, WhenFull::Fail, past));
        if was_owed {
            self.note_history_sent();
        }
        is_read
    }

    /// Sends the history that is owed to those who want a message, and are not lossy.
    #[cold]
    fn send_history(&mut self, when_full: WhenFull, envelope: &Envelope<'_>) -> Result<()> {
        self.announce_batch();
        self.roster.choose(envelope, None);
        // The history is never dropped: it stays owed.
        let may_drop = when_full == WhenFull::Drop;
        let when_full = if may_drop { WhenFull::Fail } else { when_full };
        for turn in 0..self.roster.chosen.len() {
            let at = self.roster.chosen[turn];
            if self.roster.members[at].depth.is_some() || self.roster.members[at].owed.is_empty() {
                continue;
            }
            let sent = self
                .roster
                .send_owed(at, |member, outbox, past| member.send_past(outbox, when_full, past));
            match sent {
                Ok(()) => self.note_history_sent(),
                Err(Error::Full { .. } | Error::OverBudget { .. }) if may_drop => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A member that has had its history may share a ring.
    fn note_history_sent(&mut self) {
        for level in &mut self.levels {
            level.plans.clear();
            level.sharing.is_arranged = false;
        }
    }

    /// Publishes any message. Streams with send times, to a table or to a queue each have a short way from here.
    #[inline(never)]
    pub(super) fn publish(
        &mut self,
        when_full: WhenFull,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Result<usize> {
        match self.publish_by_short_way(envelope, payload) {
            Some(count) => Ok(count),
            None => self.publish_otherwise(when_full, envelope, payload),
        }
    }

    #[inline(always)]
    pub(super) fn publish_by_short_way(
        &mut self,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<usize> {
        match self.quick_plan(envelope.priority) {
            Plan::Latest(at) => self.replace_latest(at as usize, envelope, payload),
            plan @ (Plan::Own(_) | Plan::Shared) => {
                self.follow_short_with_postmark(plan, envelope, payload)
            }
            Plan::General if self.roster.queues.is_some() => {
                self.publish_to_sole_queue(envelope, payload).then_some(1)
            }
            Plan::General | Plan::Nowhere => None,
        }
    }

    #[inline(never)]
    fn publish_otherwise(
        &mut self,
        when_full: WhenFull,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Result<usize> {
        match self.publish_at_once(envelope, payload) {
            Some(count) => Ok(count),
            None => self.publish_generally(when_full, envelope, payload),
        }
    }

    #[inline(never)]
    fn publish_generally(
        &mut self,
        when_full: WhenFull,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Result<usize> {
        let when_full = when_full.for_one_message();
        self.make_ready(when_full, envelope, payload.len())?;
        self.send(when_full, envelope, payload)
    }

    /// The first half of a publication, after which nothing has been queued of it.
    #[inline]
    pub(super) fn make_ready(
        &mut self,
        when_full: WhenFull,
        envelope: &Envelope<'_>,
        bytes: usize,
    ) -> Result<()> {
        envelope.check(bytes)?;
        self.roster.check_room_in_history(envelope)?;
        self.roster.types.note(envelope);
        // The rings need room for a postmark, whose contents are known only once they have it.
        let postmark = Postmark::default();
        let envelope = &envelope.postmarked(&postmark);
        loop {
            if self.roster.refresh_or_go_on()? {
                self.note_change();
            }
            if self.roster.queues.is_some() {
                self.make_queues_ready(when_full, envelope, bytes)?;
            }
            if self.roster.is_anyone_owed() {
                self.send_history(when_full, envelope)?;
            }
            if self.make_shared_ready(when_full, envelope, bytes)? == Readiness::Ready {
                break;
            }
            self.note_change();
        }
        let sharing = &self.levels[envelope.priority as usize].sharing;
        self.roster.choose(envelope, self.uses_shared.then_some(&sharing.unseated));
        for turn in 0..self.roster.chosen.len() {
            let at = self.roster.chosen[turn];
            let (member, outbox) = (&self.roster.members[at], &mut self.roster.outbox);
            if member.depth.is_some()
                || when_full == WhenFull::Drop
                || member.sender(outbox).is_ready(envelope, bytes)
            {
                continue;
            }
            self.announce_batch();
            self.roster.reach(at, (envelope.priority, bytes), |member, outbox, _| {
                member.sender(outbox).when_full(when_full).reserve(*envelope, bytes).map(drop)
            })?;
        }
        self.note_plan(envelope);
        Ok(())
    }

    /// Readies the shared rings for a message. If it cannot go in them, sends their readers back to their own rings.
    #[inline]
    fn make_shared_ready(
        &mut self,
        when_full: WhenFull,
        envelope: &Envelope<'_>,
        bytes: usize,
    ) -> Result<Readiness> {
        let priority = envelope.priority as usize;
        let level = &mut self.levels[priority];
        if level.sharing.is_due() {
            level.plans.clear();
            level.sharing.arrange(&mut self.roster, envelope.priority, self.may_share);
        }
        let fits = |ring: &SharedRing| bytes <= ring.max_inline_bytes();
        self.uses_shared = envelope.blobs.is_empty() && level.sharing.rings.iter().all(fits);
        let caption = self.roster.outbox.labels.caption_or_add(envelope, bytes);
        for at in 0..level.sharing.rings.len() {
            if self.uses_shared && !self.levels[priority].sharing.rings[at].is_ready(caption, bytes)
            {
                self.announce_batch();
                let ring = &mut self.levels[priority].sharing.rings[at];
                match ring.make_ready(&mut self.roster.outbox, when_full, envelope, bytes)? {
                    Readiness::Ready => {}
                    Readiness::Changed => return Ok(Readiness::Changed),
                    Readiness::CannotGrow => self.uses_shared = false,
                }
            }
        }
        if !self.uses_shared {
            for ring in &mut self.levels[priority].sharing.rings {
                ring.send_readers_back(&mut self.roster.outbox);
            }
        }
        Ok(Readiness::Ready)
    }

    #[inline]
    fn note_plan(&mut self, envelope: &Envelope<'_>) {
        let level = &mut self.levels[envelope.priority as usize];
        if !self.uses_shared || level.sharing.will_retry() || self.roster.queues.is_some() {
            return;
        }
        let plan = match (&level.sharing.rings[..], &self.roster.chosen[..]) {
            ([], []) => Plan::Nowhere,
            ([_], []) => Plan::Shared,
            ([], &[at]) => match &self.roster.members[at] {
                member @ Member { depth: None, link: Some(link), .. } if member.is_in_step() => {
                    Plan::Own(*link)
                }
                member if member.takes_latest() => Plan::Latest(at as u32),
                _ => return,
            },
            _ => return,
        };
        let has_history = self.roster.has_history();
        match &mut self.roster.verdicts {
            None if has_history => level.plans.common = plan,
            None => (level.plans.common, level.plans.quick) = (plan, plan),
            Some(verdicts) => {
                if let Some(label) = verdicts.label_of(envelope) {
                    level.plans.set(label, plan);
                }
            }
        }
    }

    /// The second half of a publication. Gives how many subscribers it reached.
    #[inline]
    pub(super) fn send(
        &mut self,
        when_full: WhenFull,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Result<usize> {
        let Self { roster, levels, .. } = self;
        let postmark = roster.count_message();
        let envelope = &envelope.postmarked(&postmark);
        let shared_rings = if self.uses_shared {
            &mut levels[envelope.priority as usize].sharing.rings[..]
        } else {
            &mut []
        };
        let mut count = 0;
        for ring in &mut *shared_rings {
            let caption = roster.outbox.labels.caption_or_add(envelope, payload.len());
            ring.write_postmarked(caption, envelope, payload);
            count += ring.seat_count();
        }
        let tally = roster.fan_out((envelope.priority, payload.len()), |member, outbox, source| {
            member.publish(outbox, source, when_full, *envelope, payload)
        });
        if let Some(queues) = &mut roster.queues {
            let taken = queues.send(envelope, payload, NoRoom::Drop, self.is_batch);
            count += taken.queued;
            self.dropped += taken.dropped;
        }
        // After all commits, so that their lines cross together.
        if !self.is_batch {
            for ring in shared_rings.iter_mut() {
                ring.announce();
            }
            for &at in &roster.chosen {
                roster.members[at].sender(&mut roster.outbox).announce_at(envelope.priority);
            }
        }
        roster.remember(envelope, payload);
        self.dropped += tally.dropped;
        tally.failure.map_or(Ok(count + tally.queued), Err)
    }

    /// Before what may be a wait: the subscribers that are not waited for must not be left asleep.
    #[inline]
    pub(super) fn announce_batch(&mut self) {
        if self.is_batch {
            self.announce();
        }
    }

    /// Sees to it that every subscriber will find all that has been published.
    pub(super) fn announce(&mut self) {
        if let Some(queues) = &mut self.roster.queues {
            queues.announce();
        }
        for (priority, level) in Priority::ALL.into_iter().zip(&mut self.levels) {
            let Sharing { rings, unseated, is_arranged, .. } = &mut level.sharing;
            for ring in rings.iter_mut() {
                ring.announce();
            }
            for (at, member) in self.roster.members.iter().enumerate() {
                if !*is_arranged || unseated.contains(at) {
                    member.sender(&mut self.roster.outbox).announce_at(priority);
                }
            }
        }
    }

    /// Makes the rings to the present subscribers for a priority, at their full size.
    pub(super) fn prepare(&mut self, when_full: WhenFull, priority: Priority) -> Result<()> {
        self.refresh()?;
        if let Some(queues) = &mut self.roster.queues {
            queues.prepare(priority)?;
        }
        let level = &mut self.levels[priority as usize];
        level.plans.clear();
        level.sharing.arrange(&mut self.roster, priority, self.may_share);
        level.sharing.rings.iter_mut().try_for_each(SharedRing::allocate_all)?;
        for at in (0..self.roster.members.len()).filter(|&at| level.sharing.unseated.contains(at)) {
            self.roster.reach(at, (priority, 0), |member, outbox, _| {
                member.sender(outbox).when_full(when_full).prepare(priority)
            })?;
        }
        Ok(())
    }

    /// For a caller that found the ring to `slow` full and waits by itself: has it woken when there is room.
    pub(super) fn ask_for_room(
        &mut self,
        slow: &crate::Reference,
        envelope: &Envelope<'_>,
        bytes: usize,
        is_long: crate::types::wait::Deadline,
    ) -> Option<crate::service::waits::Blocked> {
        let Roster { members, outbox, .. } = &mut self.roster;
        // As in `make_ready`, which found too little room.
        let postmark = Postmark::default();
        let envelope = &envelope.postmarked(&postmark);
        let member =
            members.iter().find(|member| member.reference == *slow && member.owed.is_empty())?;
        let rings = &mut self.levels[envelope.priority as usize].sharing.rings;
        let seated_in =
            rings.iter_mut().find(|ring| ring.links().any(|link| Some(link) == member.link));
        let Some(ring) = seated_in.filter(|_| self.uses_shared) else {
            return Some(member.sender(outbox).ask_for_room(*envelope, bytes, is_long));
        };
        let blocked = ring.ask_for_room(outbox, envelope, bytes, is_long);
        if blocked.is_none() {
            outbox.endpoint().wake_outbox();
        }
        blocked
    }
}
