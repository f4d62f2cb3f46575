//! Aeron's C client and media driver over `aeron:ipc`, a stream each way.
//!
//! Terms have their default 64 MiB, are not sparse, and are touched in advance. A sender claims
//! room in an exclusive publication and writes in place; a receiver polls the image directly.

use std::ffi::CString;
use std::hint::spin_loop;
use std::os::unix::ffi::OsStringExt;
use std::thread::{sleep, yield_now};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusteron_media_driver::bindings::aeron_threading_mode_t;
use rusteron_media_driver::{
    AERON_IPC_STREAM, Aeron, AeronBufferClaim, AeronContext, AeronDriver, AeronDriverContext,
    AeronExclusivePublication, AeronIdleStrategyKind, AeronImage, AeronSubscription, Handlers,
};

use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::{PATIENCE, Role};
use crate::side::{BATCH, Door, Link, Side};

/// A claim must fit in one frame, and the default frame holds under 1.4 KiB.
const MTU_BYTES: usize = 8192;

/// The driver is stopped during other systems' passes, and must not be taken for dead.
const LIVENESS: Duration = Duration::from_secs(3600);

pub fn run<const BYTES: usize>(side: &mut Side) -> Result<()> {
    let role = side.setup.role;
    if role == Role::Service {
        return drive(side, true).context("running the media driver");
    }
    let aeron = connect(side)?;
    let stream_to = |role: Role| 1 + role as i32;
    let subscription = aeron
        .async_add_subscription(AERON_IPC_STREAM, stream_to(role), Handlers::NONE, Handlers::NONE)?
        .poll_blocking(PATIENCE)
        .context("subscribing")?;
    let publication = aeron
        .async_add_exclusive_publication(AERON_IPC_STREAM, stream_to(role.other()))?
        .poll_blocking(PATIENCE)
        .context("adding a publication")?;
    let image = loop {
        match subscription.image_at_index(0) {
            Some(image) if publication.is_connected() => break image,
            _ => sleep(Duration::from_millis(1)),
        }
    };
    let claim = AeronBufferClaim::new_zeroed_on_stack();
    side.serve::<BYTES>(Streams { publication, claim, image })
}

/// Meets the other side, and starts a client that touches its terms in advance.
pub fn connect(side: &mut Side) -> Result<Aeron> {
    let context = meet(side)?;
    context.set_pre_touch_mapped_memory(true)?;
    let aeron = Aeron::new(&context).context("connecting to the media driver")?;
    side.start_threads(|| Ok(aeron.start()?))?;
    Ok(aeron)
}

/// For the quickest start, terms are sparse unless they must be resident, and each side runs its client's
/// conductor itself: that thread would sleep between its looks.
pub fn run_door(side: &mut Side, is_resident: bool) -> Result<()> {
    if side.setup.role == Role::Service {
        return drive(side, is_resident).context("running the media driver");
    }
    let context = meet(side)?;
    context.set_use_conductor_agent_invoker(true)?;
    let mut client = Client { aeron: Aeron::new(&context)?, subscription: None };
    client.aeron.start()?;
    if side.setup.role == Role::Follower {
        let (aeron, none) = (&client.aeron, (Handlers::NONE, Handlers::NONE));
        let adding = aeron.async_add_subscription(AERON_IPC_STREAM, 1, none.0, none.1)?;
        client.subscription = Some(client.until(|| Ok(adding.poll()?))?);
    }
    side.serve_door(client)
}

struct Client {
    subscription: Option<AeronSubscription>,
    aeron: Aeron,
}

impl Client {
    /// It yields, because the driver may need this CPU.
    fn until<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        loop {
            self.aeron.main_do_work()?;
            match attempt()? {
                Some(done) => return Ok(done),
                None => yield_now(),
            }
        }
    }
}

impl Door for Client {
    type Sender = AeronExclusivePublication;

    fn open(&mut self, payload: &[u8; SMALL_BYTES]) -> Result<Self::Sender> {
        let adding = self.aeron.async_add_exclusive_publication(AERON_IPC_STREAM, 1)?;
        let publication = self.until(|| Ok(adding.poll()?))?;
        self.until(|| match publication.offer(payload) {
            Err(refusal) if refusal.is_retryable() => Ok(None),
            offered => Ok(Some(offered?)),
        })?;
        Ok(publication)
    }

    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        let subscription = self.subscription.as_ref().context("only the follower subscribes")?;
        self.until(|| Ok((subscription.poll_fn(|payload, _| read(payload), 1)? > 0).then_some(())))
    }
}

fn folder(side: &Side) -> Result<CString> {
    Ok(CString::new(side.setup.folder.join("aeron").into_os_string().into_vec())?)
}

fn meet(side: &mut Side) -> Result<AeronContext> {
    side.meet()?;
    let context = AeronContext::new()?;
    context.set_dir(&folder(side)?)?;
    context.set_driver_timeout_ms(LIVENESS.as_millis() as u64)?;
    Ok(context)
}

/// The conductor raises the senders' limits and cleans their terms. It spins, as in Aeron's
/// low-latency script, if it has a CPU to itself, and otherwise backs off to leave the sides theirs.
pub fn drive(side: &mut Side, is_resident: bool) -> Result<()> {
    let context = AeronDriverContext::new()?;
    context.set_dir(&folder(side)?)?;
    context.set_term_buffer_sparse_file(!is_resident)?;
    context.set_ipc_mtu_length(MTU_BYTES)?;
    context.set_client_liveness_timeout_ns(LIVENESS.as_nanos() as u64)?;
    context.set_publication_unblock_timeout_ns(2 * LIVENESS.as_nanos() as u64)?;
    // The driver's other two agents serve only UDP, and need no threads of their own.
    context.set_threading_mode(aeron_threading_mode_t::AERON_THREADING_MODE_SHARED)?;
    if !side.setup.cpus.spare.is_empty() {
        context.set_shared_idle_strategy_kind(AeronIdleStrategyKind::BusySpin)?;
    }
    let driver = AeronDriver::new(&context)?;
    driver.start(true)?;
    side.report_ready()?;
    loop {
        driver.main_idle_strategy(driver.main_do_work()?);
    }
}

struct Streams {
    publication: AeronExclusivePublication,
    claim: AeronBufferClaim,
    image: AeronImage,
}

impl Streams {
    /// Idles as Aeron's `noop` strategy does: a pause between polls slows its round trip.
    #[inline(always)]
    fn poll(&mut self, limit: usize, mut read: impl FnMut(&[u8])) -> Result<()> {
        while self.image.poll_fn(|payload, _| read(payload), limit).context("polling")? == 0 {}
        Ok(())
    }
}

impl<const BYTES: usize> Link<BYTES> for Streams {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        while let Err(refusal) = self.publication.try_claim(BYTES, &self.claim) {
            ensure!(refusal.is_retryable(), "claiming {BYTES} bytes: {refusal}");
            spin_loop();
        }
        stamp.write(&mut self.claim.data_mut()[..BYTES]);
        self.claim.commit().context("committing")?;
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, read: impl FnMut(&[u8])) -> Result<()> {
        self.poll(1, read)
    }

    #[inline(always)]
    fn recv_batch(&mut self, read: impl FnMut(&[u8])) -> Result<()> {
        self.poll(BATCH, read)
    }
}
