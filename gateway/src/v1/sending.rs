//! The sending half of a client's worker.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use nearwire::limits::MIN_RING_BYTES;
use nearwire::{Domain, Inbox, Outbox, Priority, Progress, Publisher, Reference, Worker};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::block_in_place;
use tokio::time::sleep;
use tonic::Status;

use super::kept::Kept;
use super::messages;
use crate::context::Context;
use crate::memory::Budget;
use crate::proto::v1::Message;
use crate::types::Types;
use crate::{limits, status};

/// Blobs take no room in a ring, so one receiver that stops reading could tie up the whole budget.
/// A message with blobs therefore waits while as many as would take this are still in its rings.
const LENT_BYTES: u64 = 32 << 20;

/// How often it looks whether they have left.
const NAP: Duration = Duration::from_millis(2);

/// Its waits have no deadline of their own: each is dropped with its RPC.
pub(super) struct Sending {
    publishers: HashMap<String, Publisher>,
    /// For each group whose publisher keeps the latest message of each action.
    kept: HashMap<String, Kept>,
    kept_budget: Arc<Budget>,
    /// For each group: how many of its messages a client has been told were set aside.
    told_set_aside: HashMap<String, u64>,
    pub(super) outbox: Outbox,
    /// The inbox, if no stream reads it.
    pub(super) unread: Option<Inbox>,
    pub(super) types: Arc<Types>,
    _place: OwnedSemaphorePermit,
}

fn open_worker(own: &Domain, name: &str, send_times: bool) -> nearwire::Result<Worker> {
    let builder = match name.split_once('@') {
        _ if name.is_empty() => own.unnamed(),
        None => own.worker(name),
        Some((name, other)) => {
            Domain::builder().rendezvous(own.rendezvous()).name(other).join()?.worker(name)
        }
    };
    builder.send_times(send_times).open()
}

/// How many messages are in the rings. Those that the receiver holds are not, and it may never finish them.
fn unreleased(progress: &Progress) -> u64 {
    Priority::ALL.into_iter().map(|each| progress.sent(each) - progress.released(each)).sum()
}

impl Sending {
    /// Opens a worker, which is unnamed if the name is empty.
    pub(super) fn open(context: &Context, name: &str) -> Result<(Inbox, Self), Status> {
        Self::open_with(context, name, false)
    }

    /// The same for a worker that may ask for the send times of the messages to it.
    pub(super) fn open_with(
        context: &Context,
        name: &str,
        send_times: bool,
    ) -> Result<(Inbox, Self), Status> {
        let _place = context.workers.take()?;
        let (inbox, outbox) =
            open_worker(&context.domain, name, send_times).map_err(status::of)?.split();
        Ok((
            inbox,
            Self {
                publishers: HashMap::new(),
                kept: HashMap::new(),
                kept_budget: context.kept_budget.clone(),
                told_set_aside: HashMap::new(),
                outbox,
                unread: None,
                types: context.types.clone(),
                _place,
            },
        ))
    }

    pub(super) async fn wait_for(&mut self, target: &str, waits: bool) -> Result<(), Status> {
        // A link that exists spares the look-up.
        if waits && self.outbox.to(target).is_err() {
            self.outbox.wait_for_async(target, Duration::MAX).await.map_err(status::of)?;
        }
        Ok(())
    }

    pub(super) async fn send(&mut self, target: &str, message: &Message) -> Result<(), Status> {
        let declared = message.declared(&self.types)?;
        let (envelope, pool) = (message.envelope(declared.as_ref())?, self.outbox.pool());
        let blob_bytes = message.blobs.iter().map(Bytes::len).sum::<usize>() as u64;
        let mut sender = self.outbox.to(target).map_err(status::of)?;
        while blob_bytes > 0 && unreleased(&sender.progress()) * blob_bytes >= LENT_BYTES {
            // That sends nothing, but fails if the receiver has ended.
            sender.reserve_async(message.envelope(None)?, 0).await.map(drop).map_err(status::of)?;
            sleep(NAP).await;
        }
        let blobs = message.share_blobs(&pool).await?;
        sender
            .send_async(envelope.blobs(&blobs), &message.payload)
            .await
            .map(drop)
            .map_err(status::of)
    }

    pub(super) async fn call(
        &mut self,
        target: &str,
        message: &Message,
    ) -> Result<Message, Status> {
        let declared = message.declared(&self.types)?;
        let (envelope, pool) = (message.envelope(declared.as_ref())?, self.outbox.pool());
        let blobs = message.share_blobs(&pool).await?;
        let reply =
            self.outbox.call_async(target, envelope.blobs(&blobs), &message.payload, Duration::MAX);
        messages::reply(&reply.await.map_err(status::of)?, &self.types)
    }

    /// Gives how many subscribers it reached.
    pub(super) async fn publish(
        &mut self,
        group: &str,
        message: &Message,
        keeps_latest: bool,
    ) -> Result<usize, Status> {
        let declared = message.declared(&self.types)?;
        let (envelope, pool) = (message.envelope(declared.as_ref())?, self.outbox.pool());
        if !self.publishers.contains_key(group) {
            limits::check("groups for one worker", self.publishers.len() + 1, limits::MAX_GROUPS)?;
            let builder = self.outbox.publisher(group);
            let builder = if keeps_latest { builder.keep_latest() } else { builder };
            self.publishers.insert(group.into(), builder.open().map_err(status::of)?);
            if keeps_latest {
                self.kept.insert(group.into(), Kept::new(&self.kept_budget));
            }
        }
        let kept = self.kept.get_mut(group);
        match &kept {
            Some(kept) => kept.check_room(message)?,
            None if keeps_latest => {
                return Err(Status::failed_precondition(
                    "keep_latest must be set on a worker's first message to a group",
                ));
            }
            None => {}
        }
        let blobs = message.share_blobs(&pool).await?;
        let publisher = self.publishers.get_mut(group).expect("it was just opened");
        let mut publishing =
            pin!(publisher.publish_async(envelope.blobs(&blobs), &message.payload));
        // A payload that is too large for a ring holds the thread if the budget runs out halfway.
        let may_block = message.payload.len() > MIN_RING_BYTES / 4;
        let reached = poll_fn(|cx| match may_block {
            true => block_in_place(|| publishing.as_mut().poll(cx)),
            false => publishing.as_mut().poll(cx),
        });
        let reached = reached.await.map_err(status::of)?;
        if let Some(kept) = kept {
            kept.replace(message);
        }
        Ok(reached)
    }

    /// Waits until a group's queues have finished, and gives how many messages were set aside since the last such wait.
    pub(super) async fn wait_for_queues(&mut self, group: &str) -> Result<u64, Status> {
        let Some(publisher) = self.publishers.get_mut(group) else {
            return Ok(0);
        };
        publisher.wait_for_queues_async(Duration::MAX).await.map_err(status::of)?;
        let set_aside = publisher.set_aside();
        Ok(set_aside - self.told_set_aside.insert(group.into(), set_aside).unwrap_or(0))
    }

    /// The same for each group that it has published to.
    pub(super) async fn wait_for_all_queues(&mut self) -> Result<u64, Status> {
        let mut set_aside = 0;
        for group in Vec::from_iter(self.publishers.keys().cloned()) {
            set_aside += self.wait_for_queues(&group).await?;
        }
        Ok(set_aside)
    }

    pub(super) async fn monitor(&mut self, target: &str, waits: bool) -> Result<Reference, Status> {
        let monitored = match waits {
            true => self
                .outbox
                .wait_for_async(target, Duration::MAX)
                .await
                .and_then(|found| self.outbox.monitor(&found)),
            false => self.outbox.monitor(target),
        };
        monitored.map_err(status::of)
    }
}
