//! An outbox's table of links, found by reference or by name.

use foldhash::HashMap;
use slab::Slab;

use super::link::Link;
use crate::Reference;
use crate::types::reference::Incarnation;
use crate::types::sparse_table::{Entry, SparseTable};
use crate::types::text_key::{NO_OUTLINE, TextKey, is_short, long_texts_are_equal};

/// How many ended links are kept, to tell a later send how far their receivers came.
const ENDED_LINKS_KEPT: usize = 1024;

/// The fewest new links between two tidyings.
const LINKS_PER_TIDYING: usize = 32;

/// How many references are remembered for each link, on average.
const REFERENCES_PER_LINK: usize = 16;

/// A link's place in its outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LinkId(u32);

impl LinkId {
    #[inline(always)]
    fn slot(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Default)]
pub(super) struct Links {
    all: Slab<Link>,
    /// The link that a [`Sender`](super::Sender) uses.
    pub(super) current: LinkId,
    /// The references that have been used. Several may be of one receiver.
    resolved: SparseTable<Resolved>,
    by_receiver: HashMap<Incarnation, LinkId>,
    by_name: SparseTable<Named>,
    /// How many links may be made before the next tidying.
    until_tidying: usize,
}

/// The link that the reference with this serial leads to.
#[derive(Clone, Copy, Debug)]
struct Resolved {
    serial: u64,
    link: LinkId,
}

/// In a serial: it stands for the reference's reply address.
const FOR_REPLIES: u64 = 1 << 63;

const NO_LINK: LinkId = LinkId(u32::MAX);

impl Entry for Resolved {
    const EMPTY: Self = Self { serial: 0, link: NO_LINK };

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.serial == 0
    }

    /// References that were made together so never collide.
    fn hash(&self) -> u64 {
        self.serial
    }
}

#[derive(Clone, Copy, Debug)]
struct Named {
    key: TextKey,
    link: LinkId,
}

impl Entry for Named {
    const EMPTY: Self =
        Self { key: TextKey { words: [0; 2], outline: NO_OUTLINE, hash: 0 }, link: NO_LINK };

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.link == NO_LINK
    }

    fn hash(&self) -> u64 {
        self.key.hash
    }
}

impl Links {
    #[inline(always)]
    pub(super) fn get(&mut self, id: LinkId) -> &mut Link {
        &mut self.all[id.slot()]
    }

    pub(super) fn try_get(&mut self, id: LinkId) -> Option<&mut Link> {
        self.all.get_mut(id.slot())
    }

    #[inline(always)]
    pub(super) fn current(&self) -> &Link {
        &self.all[self.current.slot()]
    }

    #[inline(always)]
    pub(super) fn current_mut(&mut self) -> &mut Link {
        self.get(self.current)
    }

    /// The link to `receiver`, if this very reference, or a clone of it, has been used lately.
    #[inline(always)]
    pub(super) fn find(&self, receiver: &Reference) -> Option<LinkId> {
        self.find_resolved(receiver.serial())
    }

    /// The same for the link that takes the replies to a caller.
    #[inline(always)]
    pub(super) fn find_for_replies(&self, caller: &Reference) -> Option<LinkId> {
        self.find_resolved(caller.serial() | FOR_REPLIES)
    }

    #[inline(always)]
    fn find_resolved(&self, serial: u64) -> Option<LinkId> {
        Some(self.resolved.find(serial, |resolved| resolved.serial == serial)?.link)
    }

    #[inline(always)]
    pub(super) fn find_by_name(&self, name: &str) -> Option<LinkId> {
        if is_short(name.as_bytes()) {
            self.look_up(name.as_bytes())
        } else {
            self.look_up_long(name.as_bytes())
        }
    }

    /// A function of its own, or each place that sends would have a copy.
    #[inline(never)]
    fn look_up_long(&self, name: &[u8]) -> Option<LinkId> {
        self.look_up(name)
    }

    #[inline(always)]
    fn look_up(&self, name: &[u8]) -> Option<LinkId> {
        let key = TextKey::of(name);
        let named = self.by_name.find(
            key.hash,
            #[inline(always)]
            |named| {
                if named.key.outline != key.outline {
                    return false;
                }
                if is_short(name) {
                    return named.key.words[0] == key.words[0]
                        && named.key.words[1] == key.words[1];
                }
                let own = self.all[named.link.slot()].name.as_deref().unwrap_or_default();
                long_texts_are_equal(name, own.as_bytes())
            },
        );
        Some(named?.link)
    }

    /// The link to `receiver`, which is made if there is none.
    pub(super) fn find_or_add(&mut self, receiver: &Reference) -> LinkId {
        self.find(receiver).unwrap_or_else(|| self.resolve(receiver.serial(), receiver))
    }

    /// The link for the replies to a caller, for which [`find_for_replies`](Self::find_for_replies) has found none.
    pub(super) fn add_for_replies(&mut self, caller: &Reference) -> LinkId {
        self.resolve(caller.serial() | FOR_REPLIES, &caller.reply_address())
    }

    fn resolve(&mut self, serial: u64, receiver: &Reference) -> LinkId {
        let known = self.by_receiver.get(&receiver.identity()).copied();
        let link = known.unwrap_or_else(|| self.add_listed(receiver));
        // A program may parse a new reference for each message.
        if self.resolved.len() > REFERENCES_PER_LINK * self.all.len() {
            self.resolved.clear();
        }
        self.resolved.insert(Resolved { serial, link });
        link
    }

    fn add_listed(&mut self, receiver: &Reference) -> LinkId {
        if self.until_tidying == 0 {
            self.tidy();
        }
        self.until_tidying -= 1;
        let id = LinkId(self.all.insert(Link::new(receiver.clone(), true, None)) as u32);
        self.by_receiver.insert(receiver.identity(), id);
        id
    }

    /// Adds a link that is found by its id alone, and stays until it is removed.
    pub(super) fn add_unlisted(&mut self, receiver: &Reference, depth: Option<u32>) -> LinkId {
        LinkId(self.all.insert(Link::new(receiver.clone(), false, depth)) as u32)
    }

    pub(super) fn remove_unlisted(&mut self, id: LinkId) {
        self.all.remove(id.slot());
    }

    /// Has a name lead to a link.
    pub(super) fn name(&mut self, id: LinkId, name: &str) {
        self.unname(id);
        self.get(id).name = Some(name.into());
        self.by_name.insert(Named { key: TextKey::of(name.as_bytes()), link: id });
    }

    pub(super) fn unname(&mut self, id: LinkId) {
        if let Some(name) = self.get(id).name.take() {
            self.by_name.remove(TextKey::of(name.as_bytes()).hash, |named| named.link == id);
        }
    }

    /// Forgets the links that have nothing to report, and the oldest of those that have ended.
    fn tidy(&mut self) {
        let (mut forgotten, mut ended) = (Vec::new(), Vec::new());
        for (slot, link) in &mut self.all {
            if !link.is_listed || slot == self.current.slot() {
                continue;
            }
            let mut rings = link.rings.enter();
            rings.settle();
            match rings.ended_at() {
                Some(time) => ended.push((time, slot)),
                None if rings.is_empty() && link.dropped == 0 => forgotten.push(slot),
                None => {}
            }
        }
        ended.sort_unstable();
        ended.truncate(ended.len().saturating_sub(ENDED_LINKS_KEPT));
        forgotten.extend(ended.into_iter().map(|(_, slot)| slot));
        for slot in forgotten {
            self.unname(LinkId(slot as u32));
            self.by_receiver.remove(&self.all.remove(slot).receiver.identity());
        }
        self.resolved.clear();
        // A tidying looks at every link, so it must wait for a share of as many new ones.
        self.until_tidying = LINKS_PER_TIDYING.max(self.all.len() / 8);
    }
}
