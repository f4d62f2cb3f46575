//! Checks messages, answers calls, keeps blobs for a while, and monitors its senders.

use std::collections::{HashMap, VecDeque};
use std::sync::mpsc::SyncSender;

use nearwire::{Blob, Error, Reason};

use super::{Player, RING_BYTES};
use crate::fact::{Fact, Life, Stream, id};
use crate::pattern;

/// Each is checked again when it is let go, in case its owner has used its memory meanwhile.
const KEPT_BLOBS: usize = 8;

pub(super) fn run(mut player: Player, to_forward: SyncSender<Blob>) {
    let builder = player.domain.worker(&format!("player-{}", player.slot)).ring_bytes(RING_BYTES);
    let (mut inbox, mut outbox) = builder.open().unwrap().split();
    let own = id(inbox.reference());
    Fact::opened(player.life, inbox.reference()).tell();
    let (mut monitored, mut kept) = (HashMap::new(), VecDeque::<Blob>::new());
    loop {
        let message = match inbox.recv() {
            Err(Error::Ending(ending)) => {
                let sender = monitored.remove(&ending.worker).expect("one notice for a monitor");
                match ending.reason {
                    Reason::Died | Reason::NotFound => Fact::Buried { watcher: own, sender }.tell(),
                    Reason::Unreachable => {
                        Fact::Watching { watcher: own, sender, is_on: false }.tell()
                    }
                    reason => panic!("a sender has ended: {reason}"),
                }
                continue;
            }
            message => message.unwrap(),
        };
        let [from, to, epoch, number, _] = pattern::check(message.payload());
        if let Some(caller) = message.caller() {
            super::unless_gone(outbox.reply(&caller, message.envelope(), message.payload()));
            continue;
        }
        assert_eq!((to, message.flag()), (own, message.action().len() as i64), "wrong byte");
        let (from, priority) = (from as Life, message.priority() as u8);
        Fact::Received { stream: Stream { from, to, priority, epoch: epoch as u32 }, number }
            .tell();
        if monitored.insert(message.sender().clone(), from).is_none() {
            Fact::Watching { watcher: own, sender: from, is_on: true }.tell();
            outbox.monitor(message.sender()).unwrap();
        }
        for blob in message.blobs() {
            pattern::check(blob.bytes().unwrap());
            if player.random.bool() {
                let _ = to_forward.try_send(blob.clone());
            }
            kept.push_back(blob.clone());
            if kept.len() > KEPT_BLOBS {
                pattern::check(kept.pop_front().unwrap().bytes().unwrap());
            }
        }
    }
}
