//! Traffic through Aeron, set up as in [`systems::aeron`](crate::systems::aeron).
//!
//! Each pair of sender and receiver has an exclusive publication, and one back if it makes round
//! trips. In a group, each sender has one publication, to which all receivers subscribe. The kind
//! of a message travels in its payload, at no cost. Whichever way nearwire is told to send and
//! receive, Aeron writes in place and takes a stream in batches.

use std::ffi::CString;
use std::hint::spin_loop;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusteron_media_driver::{
    Aeron, AeronBufferClaim, AeronExclusivePublication, AeronImage, AeronSubscription,
};

use super::checker::Checker;
use super::contents::Contents;
use super::script::Script;
use super::{Received, Receivers, Senders, loops};
use crate::protocol::{Role, TIMEOUT};
use crate::scenario::Traffic;
use crate::side::{MAX_BATCH, Side};
use crate::systems::aeron::{Terms, run_driver, start_client, subscribe};

const DEFAULT_TERM_BYTES: usize = 64 << 20;
const TERMS_PER_PUBLICATION: usize = 3;

/// The most that the terms of a case may take. It allows 16 publications with default terms.
const BUDGET_BYTES: usize = 3 << 30;

pub fn run(side: &mut Side, traffic: Traffic) -> Result<()> {
    let role = side.setup.role;
    if role == Role::Daemon {
        return run_driver(side, Terms::Resident).context("running the media driver");
    }
    let script = Script::new(traffic);
    let aeron = start_client(side)?;
    let streams = Streams::open(&aeron, &traffic, role)?;
    match role {
        Role::Lead => loops::lead(side, &script, streams),
        _ => loops::follow(side, &script, streams),
    }
}

/// Terms are halved until they fit the budget. Of the cases as they stand, only `rtt-mixed` needs
/// that: its 24 publications get terms of 32 MiB. Side by side on a Zen 3, its round trips took the
/// same time, within 2%, with terms of 8, 32 and 64 MiB.
fn term_bytes(publications: usize) -> usize {
    let mut term_bytes = DEFAULT_TERM_BYTES;
    while publications * TERMS_PER_PUBLICATION * term_bytes > BUDGET_BYTES {
        term_bytes /= 2;
    }
    term_bytes
}

/// One side's publications and images. The streams in each direction are numbered by
/// [`stream_index`]. One-way traffic has only the first stream back, by which the follower notifies
/// the lead.
struct Streams {
    /// Indexed by stream.
    publications: Vec<AeronExclusivePublication>,
    /// In the lead, indexed by stream. In the follower, each image comes with its receiver's
    /// number.
    images: Vec<(usize, AeronImage)>,
    claim: AeronBufferClaim,
    senders: usize,
    /// Kept open for their images.
    _subscriptions: Vec<(usize, AeronSubscription)>,
}

#[inline(always)]
fn stream_index(sender: usize, receiver: usize, senders: usize) -> usize {
    receiver * senders + sender
}

fn stream_id(from: Role, stream: usize) -> i32 {
    1 + 2 * stream as i32 + from as i32
}

impl Streams {
    fn open(aeron: &Aeron, traffic: &Traffic, role: Role) -> Result<Self> {
        let streams_out = traffic.senders * traffic.destinations();
        let streams_back = if traffic.round_trip.is_some() { streams_out } else { 1 };

        let mut subscriptions = Vec::new();
        if role == Role::Lead {
            for stream in 0..streams_back {
                subscriptions.push((0, subscribe(aeron, stream_id(Role::Follower, stream))?));
            }
        } else {
            for receiver in 0..traffic.receivers {
                let destination = if traffic.is_group { 0 } else { receiver };
                for sender in 0..traffic.senders {
                    let id =
                        stream_id(Role::Lead, stream_index(sender, destination, traffic.senders));
                    subscriptions.push((receiver, subscribe(aeron, id)?));
                }
            }
        }

        let term_bytes = term_bytes(streams_out + streams_back);
        let channel = CString::new(format!("aeron:ipc?term-length={term_bytes}"))?;
        let mut publications = Vec::new();
        let own_streams = if role == Role::Lead { streams_out } else { streams_back };
        for stream in 0..own_streams {
            let adding =
                aeron.async_add_exclusive_publication(&channel, stream_id(role, stream))?;
            publications.push(adding.poll_blocking(TIMEOUT).context("adding a publication")?);
        }

        let mut images = Vec::new();
        for (receiver, subscription) in &subscriptions {
            images.push((*receiver, wait_for_image(subscription)));
        }
        Ok(Self {
            publications,
            images,
            claim: AeronBufferClaim::new_zeroed_on_stack(),
            senders: traffic.senders,
            _subscriptions: subscriptions,
        })
    }
}

fn wait_for_image(subscription: &AeronSubscription) -> AeronImage {
    loop {
        match subscription.image_at_index(0) {
            Some(image) => return image,
            None => sleep(Duration::from_millis(1)),
        }
    }
}

/// Claims `bytes`, waiting for room if it must, and commits them once `write` has filled them.
#[inline(always)]
fn publish(
    publication: &AeronExclusivePublication,
    claim: &mut AeronBufferClaim,
    bytes: usize,
    write: impl FnOnce(&mut [u8]),
) -> Result<()> {
    while let Err(refusal) = publication.try_claim(bytes, claim) {
        ensure!(refusal.is_retryable(), "claiming {bytes} bytes: {refusal}");
        spin_loop();
    }
    write(claim.data_mut());
    claim.commit().context("committing")?;
    Ok(())
}

/// Waits for one message. It idles as Aeron's `noop` strategy does.
#[inline(always)]
fn receive_one(image: &AeronImage, mut read: impl FnMut(&[u8])) -> Result<()> {
    while image.poll_fn(|payload, _| read(payload), 1).context("polling")? == 0 {}
    Ok(())
}

impl Senders for Streams {
    #[inline(always)]
    fn send<const IS_SMALL: bool>(&mut self, contents: Contents<IS_SMALL>) -> Result<()> {
        let step = contents.step();
        let publication =
            &self.publications[stream_index(step.sender(), step.receiver(), self.senders)];
        publish(publication, &mut self.claim, contents.bytes(), |buffer| {
            contents.write(buffer);
        })
    }

    /// Polls only the image on which the echo will come.
    #[inline(always)]
    fn round_trip<const IS_SMALL: bool>(
        &mut self,
        contents: Contents<IS_SMALL>,
        check: impl Fn(Received<'_>) -> bool,
    ) -> Result<bool> {
        self.send(contents)?;
        let step = contents.step();
        let (_, image) = &self.images[stream_index(step.sender(), step.receiver(), self.senders)];
        let mut is_echo = false;
        receive_one(image, |payload| is_echo = check(Received { payload, action: None }))?;
        Ok(is_echo)
    }

    fn wait_for_follower(&mut self) -> Result<()> {
        receive_one(&self.images[0].1, |_| {})
    }
}

impl Receivers for Streams {
    #[inline(always)]
    fn receive(&mut self, mut read: impl FnMut(usize, Received<'_>)) -> Result<()> {
        for &(receiver, ref image) in &self.images {
            let handle = |payload: &[u8], _| read(receiver, Received { payload, action: None });
            image.poll_fn(handle, MAX_BATCH).context("polling")?;
        }
        Ok(())
    }

    #[inline(always)]
    fn echo<const IS_SMALL: bool>(&mut self, checker: &mut Checker<'_, IS_SMALL>) -> Result<()> {
        for (&(receiver, ref image), publication) in self.images.iter().zip(&self.publications) {
            let mut checked = None;
            let handle = |payload: &[u8], _| {
                checked = checker.check(receiver, Received { payload, action: None });
            };
            image.poll_fn(handle, 1).context("polling")?;
            if let Some(contents) = checked {
                publish(publication, &mut self.claim, contents.bytes(), |buffer| {
                    contents.write(buffer);
                })?;
            }
        }
        Ok(())
    }

    fn notify_lead(&mut self) -> Result<()> {
        publish(&self.publications[0], &mut self.claim, 0, |_| {})
    }
}
