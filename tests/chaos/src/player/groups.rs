//! Every player publishes to one group, and subscribes to it twice: lossless and lossy.

use std::collections::HashSet;

use nearwire::{Envelope, Error, Subscription};

use super::{Player, RING_BYTES};
use crate::fact::{Fact, Life};
use crate::pattern;

const GROUP: &str = "news";

pub(super) fn publish(mut player: Player) {
    let worker = player.domain.unnamed().open().unwrap();
    let mut publisher = worker.publisher(GROUP).open().unwrap();
    for number in 1.. {
        player.next_turn(60);
        let (head, random) = ([player.life.into(), 0, 0, number, 0], &mut player.random);
        let mut make = || pattern::make(pattern::length(random), head);
        let blob = (number % 8 == 0).then(|| worker.pool().copy(&make()).unwrap());
        publisher.publish(Envelope::new("story").blobs(blob.as_slice()), &make()).unwrap();
        Fact::Published { by: player.life, number }.tell();
    }
}

pub(super) fn subscribe(player: &Player, depth: Option<usize>) {
    let mut worker = player.domain.unnamed().ring_bytes(RING_BYTES).open().unwrap();
    worker
        .subscribe(depth.into_iter().fold(Subscription::new(GROUP), Subscription::lossy))
        .unwrap();
    let mut cut_off = HashSet::new();
    loop {
        let message = match worker.recv() {
            Err(Error::Unreachable { peer, .. }) => {
                cut_off.insert(peer);
                continue;
            }
            Err(Error::Missed { .. }) if depth.is_some() => continue,
            message => message.unwrap(),
        };
        let head @ [from, _, _, number, _] = pattern::check(message.payload());
        for blob in message.blobs() {
            assert_eq!(pattern::check(blob.bytes().unwrap()), head, "wrong blob");
        }
        let (missed, gap_is_told) =
            (depth.map(|_| message.missed()), cut_off.remove(message.sender()));
        Fact::Heard { by: player.life, from: from as Life, number, missed, gap_is_told }.tell();
    }
}
