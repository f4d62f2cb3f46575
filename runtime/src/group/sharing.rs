//! Decides which of a publisher's subscribers read a shared ring, at one priority. A shared ring lets the publisher
//! write a message once rather than once for each subscriber.
//!
//! Subscribers can share if they have no filter and are not lossy, because those get every message and hold the
//! publisher up anyway. Two or more with the same placement share a ring. A seat is only an optimisation: a subscriber
//! that has none, for whatever reason, gets a copy in its own ring.

use foldhash::HashSet;

use super::member::Member;
use super::member_set::MemberSet;
use super::roster::Roster;
use crate::Priority;
use crate::send::{LinkId, SharedRing};
use crate::types::reference::RingSpec;

/// A subscriber that could not be seated is tried again after this many publications. The interval then doubles, up to
/// `LAST_RETRY`.
const FIRST_RETRY: u32 = 256;
const LAST_RETRY: u32 = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Sharing {
    pub(super) rings: Vec<SharedRing>,
    /// The members that have no seat.
    pub(super) unseated: MemberSet,
    /// Whether `rings` and `unseated` are up to date with the roster.
    pub(super) is_arranged: bool,
    /// Set while a member that could have a seat has none. Holds the number of publications until the next try, and the
    /// number between two tries.
    retry: Option<(u32, u32)>,
}

impl Member {
    /// The member's link, if the member could share a ring.
    fn sharing_link(&self) -> Option<LinkId> {
        // An actor cannot share: its system pauses a sender by leaving that sender's ring unread, and the actor may
        // move.
        let is_able =
            self.depth.is_none() && !self.has_filter() && self.reference.guest().is_none();
        self.link.filter(|_| is_able && self.is_in_step() && !self.is_gone)
    }
}

impl Sharing {
    /// Unseats the members that have left or can no longer share, and closes the rings that are of no further use.
    pub(super) fn dismiss(&mut self, roster: &mut Roster) {
        self.is_arranged = false;
        if self.rings.is_empty() {
            return;
        }
        let sharing: HashSet<LinkId> =
            roster.members.iter().filter_map(Member::sharing_link).collect();
        self.rings.retain_mut(|ring| {
            ring.keep_seats(&mut roster.outbox, |link| sharing.contains(&link));
            let is_kept = ring.seat_count() > 0 && !ring.needs_replacing();
            if !is_kept {
                ring.send_readers_back(&mut roster.outbox);
            }
            is_kept
        });
    }

    /// Counts a publication, and says whether the seats must be [arranged](Self::arrange) before it.
    #[inline]
    pub(super) fn is_due(&mut self) -> bool {
        if let Some((left, _)) = &mut self.retry {
            *left = left.saturating_sub(1);
        }
        !self.is_arranged || matches!(self.retry, Some((0, _)))
    }

    /// Whether some member is yet to get the seat that it could have.
    pub(super) fn will_retry(&self) -> bool {
        self.retry.is_some()
    }

    /// Brings the seats up to date with the roster. If `may_share` is false, no further member is seated.
    #[cold]
    pub(super) fn arrange(&mut self, roster: &mut Roster, priority: Priority, may_share: bool) {
        let interval = match self.retry {
            Some((_, interval)) if self.is_arranged => (2 * interval).min(LAST_RETRY),
            _ => FIRST_RETRY,
        };
        self.dismiss(roster);
        let mut is_complete = true;
        if may_share {
            for (spec, links) in links_by_placement(roster) {
                is_complete &= self.seat(roster, spec, priority, &links);
            }
        }
        let seated: HashSet<LinkId> = self.rings.iter().flat_map(SharedRing::links).collect();
        let is_unseated =
            |at: usize| roster.members[at].link.is_none_or(|link| !seated.contains(&link));
        self.unseated = MemberSet::of(roster.members.len(), is_unseated);
        self.retry = (!is_complete).then_some((interval, interval));
        self.is_arranged = true;
    }

    /// Seats the links of one placement. Returns false if some were left out that are worth trying again.
    fn seat(
        &mut self,
        roster: &mut Roster,
        spec: RingSpec,
        priority: Priority,
        links: &[LinkId],
    ) -> bool {
        let found = self.rings.iter().position(|ring| can_share(ring.spec(), spec));
        let seated: HashSet<LinkId> =
            found.into_iter().flat_map(|at| self.rings[at].links()).collect();
        let newcomers: Vec<LinkId> =
            links.iter().copied().filter(|link| !seated.contains(link)).collect();
        if newcomers.is_empty() || links.len() < 2 {
            return true;
        }
        if let Some(at) = found {
            let ring = &mut self.rings[at];
            if ring.is_open() && ring.spec().bytes >= spec.bytes {
                ring.seat(&mut roster.outbox, &newcomers);
                return ring.seat_count() == links.len();
            }
            // The ring is too small or can seat no one else. Replacing it costs work for every seat, so that waits
            // until the newcomers number a quarter of the seated.
            if 4 * newcomers.len() < seated.len() {
                return true;
            }
        }
        let Ok(mut ring) = SharedRing::new(&roster.outbox, spec, priority) else {
            return false;
        };
        if let Some(at) = found {
            self.rings.swap_remove(at).send_readers_back(&mut roster.outbox);
        }
        ring.seat(&mut roster.outbox, links);
        let seat_count = ring.seat_count();
        if seat_count > 0 {
            self.rings.push(ring);
        }
        seat_count == links.len()
    }
}

/// The links that could share a ring, grouped by all that they ask of it but its size. Each group's spec has the largest ring size
/// that any of its members allows.
fn links_by_placement(roster: &mut Roster) -> Vec<(RingSpec, Vec<LinkId>)> {
    let mut links_by_placement: Vec<(RingSpec, Vec<LinkId>)> = Vec::new();
    for member in &roster.members {
        let Some(link) = member.sharing_link() else {
            continue;
        };
        if roster.members.len() < 2 || roster.outbox.leads_to_another_host(link) {
            continue;
        }
        let own = member.reference.ring();
        match links_by_placement.iter_mut().find(|(spec, _)| can_share(*spec, own)) {
            Some((spec, links)) => {
                spec.bytes = spec.bytes.max(own.bytes);
                links.push(link);
            }
            None => links_by_placement.push((own, vec![link])),
        }
    }
    links_by_placement
}

/// Those who want send times have a ring of their own, so that the others need not read longer records.
fn can_share(one: RingSpec, other: RingSpec) -> bool {
    RingSpec { bytes: other.bytes, ..one } == other
}
