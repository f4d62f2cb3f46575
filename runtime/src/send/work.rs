//! What a publisher asks of its link to a member of a queue: how far the member has come, and to be woken when it has
//! come further.

use super::LinkId;
use crate::control::{End, LinkState};
use crate::types::wait::{PAUSES_PER_ROUND, Spin, pause};
use crate::{Outbox, Priority, Progress};

impl Outbox {
    /// How many messages a link's receiver has finished at a priority. Gives nothing unless that ring is open.
    #[inline]
    pub(crate) fn finished_on(&mut self, link: LinkId, priority: Priority) -> Option<u64> {
        let ring = self.links.get(link).ring(priority)?;
        (!ring.outlet.has_ended()).then(|| ring.finished())
    }

    /// How far a link's receiver has come, and how the link has ended if it has. One broken ring counts as its end.
    pub(crate) fn standing_of(&mut self, link: LinkId) -> (Progress, Option<End>) {
        let mut rings = self.links.get(link).rings.enter();
        rings.settle();
        let end = match rings.state() {
            LinkState::Ended(end) => Some(end),
            _ => rings.by_priority.iter().flatten().find_map(|ring| ring.outlet.end().cloned()),
        };
        (rings.progress(), end)
    }

    /// Asks a link's receiver for a wake-up once it has finished `count` messages at a priority. Returns true if there
    /// is no need to wait for that: it has finished them, or the ring has ended.
    pub(crate) fn ask_for_finish(&mut self, link: LinkId, priority: Priority, count: u64) -> bool {
        let ring = self.links.get(link).ring(priority);
        ring.is_none_or(|mut ring| ring.writer.ask_for_finish(count) || ring.outlet.has_ended())
    }

    /// Pauses between two looks at what receivers have finished. Returns false instead if it is time to sleep.
    pub(crate) fn spin_for_finish(&mut self, spin: &mut Spin) -> bool {
        let goes_on = self.spinner.goes_on(spin);
        if goes_on {
            // Each look takes a line from each receiver.
            pause(PAUSES_PER_ROUND / 4);
        }
        goes_on
    }
}
