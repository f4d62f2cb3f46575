use std::sync::Arc;
use std::time::Duration;

use nearwire_shm::Segment;
use nearwire_shm::doorbell::{self, Doorbell};

use crate::limits::{DEFAULT_RING_BYTES, MAX_RING_BYTES, MIN_RING_BYTES};
use crate::process::{Mailbox, Trouble};
use crate::reference::{Guest, RingSpec};
use crate::send::Publishing;
use crate::{
    Address, Domain, Envelope, Error, Inbox, Message, Outbox, Packet, Placement, Pool, Reason,
    Reference, Result, Sender, Sent, StopHandle, Target, Wait, numa,
};

/// One party to messages: an [`Inbox`] and an [`Outbox`] under one name.
///
/// A message borrows the inbox, so to send while holding one, [`split`](Self::split) the worker:
///
/// ```no_run
/// let (mut inbox, mut outbox) = nearwire::Worker::open("echo")?.split();
/// loop {
///     let message = inbox.recv()?;
///     outbox.send(message.sender(), message.envelope(), message.payload())?;
/// }
/// # Ok::<(), nearwire::Error>(())
/// ```
///
/// Dropping it frees the name. What it sent is still delivered.
#[derive(Debug)]
pub struct Worker {
    name: NameFirst,
    pub(crate) inbox: Inbox,
    pub(crate) outbox: Outbox,
}

impl Worker {
    /// Opens `name` in the environment's domain, with no option set. See [`Domain::worker`].
    pub fn open(name: &str) -> Result<Self> {
        Domain::join()?.worker(name).open()
    }

    /// Opens a worker with no name in the environment's domain. See [`Domain::unnamed`].
    pub fn unnamed() -> Result<Self> {
        Domain::join()?.unnamed().open()
    }

    /// This incarnation.
    pub fn reference(&self) -> &Reference {
        self.inbox.reference()
    }

    /// The domain that it was opened in.
    pub fn domain(&self) -> &Domain {
        self.outbox.domain()
    }

    /// A handle that ends this worker's waits, in both halves.
    pub fn stop_handle(&self) -> StopHandle {
        self.inbox.stop_handle()
    }

    /// The receiving half, which has every way to receive.
    pub fn inbox(&mut self) -> &mut Inbox {
        &mut self.inbox
    }

    /// The sending half, which has every way to send.
    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// Both halves at once, to send while holding a message.
    pub fn halves(&mut self) -> (&mut Inbox, &mut Outbox) {
        (&mut self.inbox, &mut self.outbox)
    }

    /// Parts the halves, which may go to different threads. The name is held until both are
    /// dropped; senders are told that the worker has closed when the inbox is.
    pub fn split(mut self) -> (Inbox, Outbox) {
        self.name.0 = None;
        (self.inbox, self.outbox)
    }

    /// Short for [`Inbox::recv`].
    #[inline(always)]
    pub fn recv(&mut self) -> Result<Message<'_>> {
        self.inbox.recv()
    }

    /// Short for [`Inbox::recv_timeout`].
    #[inline(always)]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Message<'_>> {
        self.inbox.recv_timeout(timeout)
    }

    /// Short for [`Inbox::try_recv`].
    #[inline(always)]
    pub fn try_recv(&mut self) -> Result<Option<Message<'_>>> {
        self.inbox.try_recv()
    }

    /// Short for [`Outbox::send`].
    #[inline(always)]
    pub fn send<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<Sent> {
        self.outbox.send(target, envelope, payload)
    }

    /// Short for [`Outbox::to`].
    #[inline(always)]
    pub fn to<'t>(&mut self, target: impl Into<Target<'t>>) -> Result<Sender<'_>> {
        self.outbox.to(target)
    }

    /// Short for [`Outbox::call_in_place`].
    #[inline(always)]
    pub fn call_in_place<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
        timeout: Duration,
    ) -> Result<Message<'_>> {
        self.outbox.call_in_place(target, envelope, payload, timeout)
    }

    /// Short for [`Outbox::call`].
    #[inline(always)]
    pub fn call<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
        timeout: Duration,
    ) -> Result<Packet> {
        self.outbox.call(target, envelope, payload, timeout)
    }

    /// Short for [`Outbox::monitor`].
    pub fn monitor<'t>(&self, target: impl Into<Target<'t>>) -> Result<Reference> {
        self.outbox.monitor(target)
    }

    /// Short for [`Outbox::pool`].
    pub fn pool(&self) -> Pool {
        self.outbox.pool()
    }

    /// Short for [`Outbox::wait_for`].
    pub fn wait_for<'t>(
        &mut self,
        target: impl Into<Target<'t>>,
        timeout: Duration,
    ) -> Result<Reference> {
        self.outbox.wait_for(target, timeout)
    }
}

/// Sets a worker up. The options for rings are those for rings *to* it.
#[derive(Debug)]
#[must_use]
pub struct WorkerBuilder {
    domain: Domain,
    name: Option<String>,
    placement: Option<Placement>,
    ring_bytes: usize,
    huge_pages: bool,
    wait: Wait,
    /// Whether it takes the rings of guests.
    pub(crate) is_host: bool,
}

const HUGE_PAGE_BYTES: usize = 2 << 20;

impl WorkerBuilder {
    pub(crate) fn new(domain: Domain, name: Option<&str>) -> Self {
        Self {
            domain,
            name: name.map(str::to_owned),
            placement: None,
            ring_bytes: DEFAULT_RING_BYTES,
            huge_pages: false,
            wait: Wait::default(),
            is_host: false,
        }
    }

    /// Where rings go. The default prefers the node that the opening thread runs on, so pin that
    /// thread first, with [`numa::pin_to_cpu`] or [`numa::pin_to_node`].
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement: Some(placement), ..self }
    }

    /// Short for a [`Placement::Preferred`].
    pub fn node(self, node: u32) -> Self {
        self.placement(Placement::Preferred(node))
    }

    /// The size that each ring may grow to, within the [`limits`](crate::limits), rounded up to 4 KiB. A payload
    /// of half of it or more travels as a blob.
    pub fn ring_bytes(self, ring_bytes: usize) -> Self {
        Self { ring_bytes, ..self }
    }

    /// Backs rings with huge pages, and rounds their size up to 2 MiB.
    pub fn huge_pages(self, huge_pages: bool) -> Self {
        Self { huge_pages, ..self }
    }

    /// How the worker waits.
    pub fn wait(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    /// Opens the worker. Others can reach it from the moment that this returns.
    pub fn open(self) -> Result<Worker> {
        let Self { domain, name, placement, ring_bytes, huge_pages, wait, is_host } = self;
        let process = domain.membership.process()?;
        let address = match &name {
            Some(name) => Address::new(name, domain.name())?,
            None => Address::unchecked("", domain.name()),
        };
        if !(MIN_RING_BYTES..=MAX_RING_BYTES).contains(&ring_bytes) {
            return Err(Error::InvalidRingSize { bytes: ring_bytes });
        }
        let bytes =
            ring_bytes.next_multiple_of(if huge_pages { HUGE_PAGE_BYTES } else { MIN_RING_BYTES });
        let placement = placement.unwrap_or_else(|| Placement::Preferred(numa::current_node()));
        let ring = RingSpec { bytes, placement, huge_pages };
        let incarnation = process.next_incarnation(&domain);
        let guest = is_host.then_some(Guest {
            host: incarnation.worker,
            threshold: 1,
            limit: 1,
            past: None,
        });

        // The inbox comes first: a sender may link as soon as the name is there.
        let inbox = open_inbox(domain, Reference::new(incarnation, address, ring, guest), wait)?;
        let stay = inbox.stay().clone();
        stay.domain.membership.process.claim_name(&stay.mailbox.reference, &stay.mailbox)?;
        Ok(Worker {
            name: NameFirst(Some(stay.clone())),
            inbox,
            outbox: Outbox::new(stay, wait, Publishing::default()),
        })
    }
}

pub(crate) fn open_inbox(domain: Domain, reference: Reference, wait: Wait) -> Result<Inbox> {
    // Placing the doorbell also refuses, now, a placement that no ring could have.
    let (segment, fd) = Segment::create(
        c"nearwire-doorbell",
        doorbell::SEGMENT_BYTES,
        reference.placement(),
        false,
    )
    .map_err(|error| Error::segment("opening a worker", error))?;
    if let Some(miss) = segment.miss() {
        domain.membership.process.report(&reference, Trouble::Placement, format_args!("{miss}"));
    }
    let doorbell = Doorbell::create(segment);
    let mailbox = Arc::new(Mailbox::new(reference, doorbell.button(), fd));
    Ok(Inbox::new(Arc::new(Stay { domain, mailbox }), doorbell, wait))
}

/// What the two halves of a worker share. The name goes with it.
#[derive(Debug)]
pub(crate) struct Stay {
    pub(crate) domain: Domain,
    pub(crate) mailbox: Arc<Mailbox>,
}

/// Frees the name before the inbox closes, so that whoever hears of that can take it.
#[derive(Debug)]
struct NameFirst(Option<Arc<Stay>>);

impl Drop for NameFirst {
    fn drop(&mut self) {
        self.0.iter().for_each(|stay| stay.release_name());
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        // A voice ends nothing by falling silent.
        if self.mailbox.voice.is_some() {
            return;
        }
        self.release_name();
        if let Ok(process) = self.domain.membership.process() {
            let unsaid = if std::thread::panicking() {
                Reason::Panicked(String::new())
            } else {
                Reason::Normal
            };
            let reason = self.mailbox.fate.lock().reason.take().unwrap_or(unsaid);
            process.announce_end(self.mailbox.number(), &reason, &[]);
        }
    }
}

impl Stay {
    fn release_name(&self) {
        if let Ok(process) = self.domain.membership.process() {
            process.release_name(&self.mailbox.reference);
        }
    }
}
