use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::call::Replies;
use super::link::Link;
use super::links::Links;
use crate::address::{Aim, Parsed};
use crate::process::Mailbox;
use crate::wait::{Deadline, Naps, Spinner};
use crate::worker::Stay;
use crate::{
    Address, Domain, Envelope, Error, Reference, Result, Sender, Sent, StopHandle, Target, Wait,
};

/// The sending half of a [`Worker`](crate::Worker).
///
/// The first send to a receiver at a priority makes a ring to it, which takes some system calls.
/// Later ones take none while the receiver is awake, and never allocate.
///
/// Dropping it loses nothing: what was sent is still delivered.
#[derive(Debug)]
pub struct Outbox {
    /// The link last used, which is out of `links`.
    pub(super) current: Option<Box<Link>>,
    pub(super) links: Arc<Mutex<Links>>,
    pub(super) spinner: Spinner,
    /// Where values are encoded.
    #[cfg(feature = "serde")]
    pub(super) scratch: Vec<u8>,
    /// Where the replies to its calls come, from the first call on.
    pub(super) replies: Option<Box<Replies>>,
    pub(super) publishing: Publishing,
    pub(super) stay: Arc<Stay>,
}

/// What marks the outbox that a publisher has for one subscriber.
#[derive(Clone, Debug, Default)]
pub(crate) struct Publishing {
    pub(crate) group: Option<Arc<Address>>,
    /// If its rings are lossy.
    pub(crate) depth: Option<u32>,
    /// What tells its rings from the sender's others, if it has no group.
    pub(crate) stream: u32,
}

impl Outbox {
    pub(crate) fn new(stay: Arc<Stay>, wait: Wait) -> Self {
        Self {
            current: None,
            links: Arc::default(),
            spinner: Spinner::new(wait),
            #[cfg(feature = "serde")]
            scratch: Vec::new(),
            replies: None,
            publishing: Publishing::default(),
            stay,
        }
    }

    /// Another outbox of the same worker, with rings of its own to `receiver`.
    pub(crate) fn twin(&self, publishing: Publishing, receiver: Option<&Reference>) -> Self {
        let mut twin = Self::new(self.stay.clone(), self.spinner.wait());
        twin.publishing = publishing;
        twin.exchange(|links| receiver.map(|receiver| links.take(receiver)));
        twin
    }

    /// The sender to the receiver that a twin was made for.
    #[inline(always)]
    pub(crate) fn sender(&mut self) -> Sender<'_> {
        Sender::new(self, false)
    }

    /// The incarnation that its messages come from.
    pub fn reference(&self) -> &Reference {
        &self.stay.mailbox.reference
    }

    pub(crate) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.stay.mailbox
    }

    /// The domain in which bare names are looked for.
    pub fn domain(&self) -> &Domain {
        &self.stay.domain
    }

    /// A handle that ends this worker's waits, in both halves.
    pub fn stop_handle(&self) -> StopHandle {
        StopHandle(self.stay.mailbox.clone())
    }

    /// Copies a message into the ring to `target`, waiting for room if need be. Short for
    /// [`to`](Self::to) and [`Sender::send`].
    #[inline]
    pub fn send<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<Sent> {
        self.to(target)?.send(envelope, payload)
    }

    /// For bindings: sends at normal priority with flag 0, if the last message went to this very reference
    /// and there is nothing else to do. `is_action` must accept only text, and gets the last action.
    #[doc(hidden)]
    #[inline(always)]
    pub fn send_again(
        &mut self,
        to: &Reference,
        is_action: impl FnOnce(&[u8]) -> bool,
        payload: &[u8],
    ) -> bool {
        let link = self.current.as_mut().filter(|link| link.receiver == *to);
        match link.and_then(|link| link.rings[crate::Priority::Normal as usize].as_mut()) {
            Some(ring)
                if ring.writer.has_room(payload.len())
                    && is_action(&ring.label)
                    && ring.is_open() =>
            {
                super::slot::send_plain(ring, payload);
                true
            }
            _ => false,
        }
    }

    /// Chooses a receiver. A name is looked up the first time, and again after its holder's end
    /// has been reported.
    #[inline]
    pub fn to<'t>(&mut self, target: impl Into<Target<'t>>) -> Result<Sender<'_>> {
        let target = target.into();
        let follows_name = match (target.0, &self.current) {
            (Aim::Reference(receiver), Some(link)) if link.receiver == *receiver => false,
            (Aim::Text(text), Some(link)) if link.name.as_deref() == Some(text) => true,
            _ => self.switch(target)?,
        };
        Ok(Sender::new(self, follows_name))
    }

    /// Waits until a worker holds the name, or a reference is within reach, and gives that incarnation.
    /// After `timeout` it fails with [`Error::NotFound`] or [`Error::Unreachable`]. It looks at least
    /// every 25 ms.
    pub fn wait_for<'t>(
        &mut self,
        target: impl Into<Target<'t>>,
        timeout: Duration,
    ) -> Result<Reference> {
        let (target, deadline, mut naps) = (target.into(), Deadline::after(timeout), Naps::new());
        loop {
            let ticket = self.stay.mailbox.room.ticket();
            match self.look_for(target, naps.next(deadline))? {
                Ok(found) => return Ok(found),
                Err(nap) => self.stay.mailbox.room.wait(ticket, Some(nap)),
            }
        }
    }

    /// The worker, or else the nap to take before looking again.
    pub(super) fn look_for(
        &self,
        target: Target<'_>,
        nap: Option<Duration>,
    ) -> Result<Result<Reference, Duration>> {
        match self.domain().find(target) {
            Err(error @ (Error::NotFound { .. } | Error::Unreachable { .. })) => {
                match self.stay.mailbox.is_stopped() {
                    true => Err(Error::Stopped),
                    false => nap.map(Err).ok_or(error),
                }
            }
            found => found.map(Ok),
        }
    }

    /// Makes the link to `target` the current one, and says whether a name led there. After an
    /// error the current link is what it was.
    pub(super) fn switch(&mut self, target: Target<'_>) -> Result<bool> {
        self.stay.domain.membership.process()?;
        let text = match target.0 {
            Aim::Reference(receiver) => {
                if self.current.as_ref().is_none_or(|link| link.receiver != *receiver) {
                    self.exchange(|links| Some(links.take(receiver)));
                }
                return Ok(false);
            }
            Aim::Text(text) => text,
        };
        let domain = self.stay.domain.name();
        let bare = text.strip_suffix(domain).and_then(|rest| rest.strip_suffix('@'));
        let name = bare.filter(|bare| !bare.contains('@')).unwrap_or(text);
        if self.current.as_ref().is_some_and(|link| link.name.as_deref() == Some(name))
            || self.exchange(|links| links.take_by_name(name))
        {
            return Ok(true);
        }
        let address = match target.parse(self.stay.domain.name())? {
            Parsed::Name(address) => address,
            Parsed::Reference(receiver) => return self.switch((&receiver).into()),
        };
        let receiver = self.stay.domain.find(&address)?;
        self.switch((&receiver).into())?;
        let link = self.current.as_mut().expect("just switched to");
        // The entry of an ended worker may stay a moment longer.
        if link.has_ended()
            && !link.is_cut_off()
            && link.receiver.incarnation() == receiver.incarnation()
        {
            return Err(self.stay.domain.membership.process.rendezvous.not_found(address));
        }
        self.links.lock().name(link, name);
        Ok(true)
    }

    /// Swaps the current link for the one that `take` gives, if it gives one.
    fn exchange(&mut self, take: impl FnOnce(&mut Links) -> Option<Box<Link>>) -> bool {
        let mut links = self.links.lock();
        let Some(link) = take(&mut links) else {
            return false;
        };
        let leftovers = self.current.replace(link).map(|old| links.put_back(old));
        drop(links);
        drop(leftovers);
        true
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        if self.stay.mailbox.origin.is_inherited() {
            // The parent's service thread may have been changing them.
            std::mem::forget(self.links.clone());
        }
    }
}
