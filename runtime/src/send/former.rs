//! The rings that a link has left behind when its receiver moved, until their messages have been passed on.
//!
//! A sender goes on to an actor's new place at once. The old process finishes each message that is left in its rings as
//! it passes that on. If the old process ends first, the sender must be told how far it had got.

use super::link::progress_of;
use super::ring::Ring;
use crate::control::End;
use crate::types::priority::PRIORITIES;
use crate::{Progress, Reference, Result};

#[derive(Debug, Default)]
pub(super) struct FormerRings {
    /// Whether rings are kept at all. A publisher's are not: a group's sender is told of no subscriber's end.
    is_wanted: bool,
    /// The rings to each earlier place, by priority.
    places: Vec<[Option<Ring>; PRIORITIES]>,
    /// How an earlier place has ended with messages unfinished, until the sender is told.
    loss: Option<(End, Progress)>,
}

impl FormerRings {
    pub(super) fn new(is_wanted: bool) -> Self {
        Self { is_wanted, ..Self::default() }
    }

    pub(super) fn add(&mut self, rings: [Option<Ring>; PRIORITIES]) {
        if !self.is_wanted || progress_of(&rings).unfinished() == 0 {
            return;
        }
        for ring in rings.iter().flatten() {
            ring.outlet.retire(None);
        }
        self.places.push(rings);
    }

    /// Frees the rings that are finished, or never will be. Returns true if none is left.
    pub(super) fn review(&mut self) -> bool {
        self.places.retain(|rings| {
            // The end is read first, since the counts are final only once it is known.
            let end = rings.iter().flatten().find_map(|ring| ring.outlet.end_of_process());
            let progress = progress_of(rings);
            match end {
                _ if progress.unfinished() == 0 => false,
                Some(end) => {
                    self.loss.get_or_insert((end, progress));
                    false
                }
                None => true,
            }
        });
        self.places.is_empty()
    }

    /// Fails, once, if messages to `receiver` may have been lost at an earlier place.
    #[inline]
    pub(super) fn check(&mut self, receiver: &Reference) -> Result<()> {
        if !self.places.is_empty() {
            self.review();
        }
        match self.loss.take() {
            Some((end, progress)) => Err(end.to_error(receiver, progress)),
            None => Ok(()),
        }
    }
}
