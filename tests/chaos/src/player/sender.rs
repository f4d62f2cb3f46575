//! Sends numbered messages at every priority, with blobs of its own and of others.

use std::sync::mpsc::Receiver;
use std::time::Duration;

use nearwire::{Blob, Envelope, Error, Priority, Reference, WhenFull, Worker};

use super::{Fault, Player, SLOTS, unless_gone};
use crate::fact::{Fact, Life, Stream, id};
use crate::pattern;

/// One epoch with one receiver.
struct Link {
    from: Life,
    to: Reference,
    epoch: u32,
    sent: [u64; 4],
}

pub(super) fn run(mut player: Player, forwarded: Receiver<Blob>, plant: Option<Fault>) {
    let mut worker = player.domain.unnamed().open().unwrap();
    let pool = worker.pool().when_full(WhenFull::Timeout(Duration::from_millis(50)));
    let mut links: [Option<Link>; SLOTS] = Default::default();
    for epoch in 1.. {
        let slot = player.next_turn(10);
        let Player { domain, random, life, .. } = &mut player;
        let find = || unless_gone(domain.find(&format!("player-{slot}")));
        let new = |to| Link { from: *life, to, epoch, sent: [0; 4] };
        let Some(mut link) = links[slot].take().or_else(|| find().map(new)) else { continue };

        let mut blobs = Vec::from_iter(forwarded.try_recv());
        blobs.iter().for_each(|_| Fact::Forwarded.tell());
        if random.u32(..4) == 0 {
            match pool.allocate(pattern::length(random)) {
                Err(Error::OverBudget { .. }) => {}
                blob => {
                    let mut blob = blob.unwrap();
                    pattern::fill(&mut blob, [random.u64(..); 5]);
                    blobs.push(blob.freeze());
                }
            }
        }
        match link.send_burst(&mut worker, random, &blobs, plant) {
            Ok(()) => links[slot] = Some(link),
            Err(error) => link.report(error),
        }
    }
}

impl Link {
    fn stream(&self, priority: Priority) -> Stream {
        Stream { from: self.from, to: id(&self.to), priority: priority as u8, epoch: self.epoch }
    }

    fn send_burst(
        &mut self,
        worker: &mut Worker,
        random: &mut fastrand::Rng,
        mut blobs: &[Blob],
        plant: Option<Fault>,
    ) -> Result<(), Error> {
        let priority = random.choice(Priority::ALL).unwrap();
        let (stream, sent) = (self.stream(priority), &mut self.sent[priority as usize]);
        let numbers = *sent + 1..=*sent + random.u64(1..8);
        let head = |number| [stream.from.into(), stream.to, stream.epoch.into(), number, 0];
        let payloads = numbers.clone().map(|it| pattern::make(pattern::length(random), head(it)));
        let mut payloads = Vec::from_iter(payloads);
        plant.inspect(|fault| fault.apply(&mut payloads));
        for payload in payloads {
            let action = ["", "a", "another"][random.usize(..3)];
            let envelope = Envelope::new(action).priority(priority).flag(action.len() as i64);
            worker.send(&self.to, envelope.blobs(std::mem::take(&mut blobs)), &payload)?;
            *sent += 1;
            Fact::Sent { stream, number: *sent }.tell();
        }
        *sent = *numbers.end();
        Ok(())
    }

    /// An error with no progress claims that nothing was left in doubt.
    fn report(self, error: Error) {
        let (progress, has_died) = match error {
            Error::Ended { progress, died, .. } => (Some(progress), died),
            Error::Unreachable { progress, .. } => (progress, false),
            Error::NotFound { .. } => (None, false),
            error => panic!("{error}"),
        };
        for (priority, sent) in Priority::ALL.into_iter().zip(self.sent).filter(|it| it.1 > 0) {
            let in_doubt =
                progress.as_ref().map_or(0, |it| it.sent(priority) - it.finished(priority));
            Fact::Cut { stream: self.stream(priority), finished: sent - in_doubt, has_died }.tell();
        }
    }
}
