//! News of ends, which waits until all that its worker had sent has been received.

use std::collections::VecDeque;

use super::ring::Ring;
use super::slots::Slots;
use crate::{Ending, Error};

/// An ending, and the rings that it waits for: each as its slot, its key and a position to pass.
type Waiting = (Box<Ending>, Vec<(usize, u64, u64)>);

#[derive(Debug, Default)]
pub(super) struct Endings(Vec<Waiting>);

impl Endings {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the slots of the rings that must be read first.
    pub(super) fn add(
        &mut self,
        ending: Box<Ending>,
        inbox: u64,
        slots: &mut Slots<Ring>,
    ) -> Vec<usize> {
        let (location, host) = (ending.worker.incarnation(), ending.worker.host_number());
        let rings: Vec<_> = (0..slots.end())
            .filter_map(|slot| {
                let Ring { inlet, reader, .. } = slots.get_mut(slot)?;
                let sender = inlet.sender.incarnation();
                let is_its = sender.process == location.process && sender.worker == host;
                // A ring to another guest may be held, and is not ours to wait for.
                (is_its && [inbox, ending.to].contains(&inlet.to) && reader.is_ready())
                    .then(|| (slot, inlet.key, reader.end()))
            })
            .collect();
        let slots = rings.iter().map(|&(slot, ..)| slot).collect();
        self.0.push((ending, rings));
        slots
    }

    /// Turns those that need wait no longer into notices. Returns true if there was one.
    #[cold]
    pub(super) fn release(
        &mut self,
        slots: &mut Slots<Ring>,
        notices: &mut VecDeque<Error>,
    ) -> bool {
        let before = notices.len();
        let due = self.0.extract_if(.., |(_, rings)| {
            rings.retain(|&(slot, key, end)| {
                slots.get_mut(slot).is_some_and(|Ring { inlet, reader, .. }| {
                    inlet.key == key && reader.position() < end && reader.is_ready()
                })
            });
            rings.is_empty()
        });
        notices.extend(due.map(|(ending, _)| Error::Ending(ending)));
        notices.len() > before
    }
}
