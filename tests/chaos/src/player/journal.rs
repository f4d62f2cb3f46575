//! Each host has a journal. Every player appends to one as a named writer, and reads that one with a cursor.

use std::time::Duration;

use nearwire::journal::{Journal, Reader, Writer};
use nearwire::{Envelope, Error};

use super::{HOSTS, Player, SLOTS};
use crate::fact::{Fact, JournalFact, Life, Order};
use crate::pattern;

/// Small, so that kills meet the start of a segment and the removal of one.
const MAX_BYTES: u64 = 8 << 20;

/// Writers and readers must go on by themselves through any outage. The checker finds one that hangs.
const FOR_EVER: Duration = Duration::MAX;

/// The first half of the players use their own host's journal, and the others that across the bridge.
fn journal_of(player: &Player) -> usize {
    (player.slot + usize::from(player.slot >= SLOTS / 2)) % HOSTS
}

fn name(journal: usize) -> String {
    format!("journal-{journal}")
}

fn tell(player: &Player, fact: JournalFact) {
    Fact::Journal { journal: journal_of(player), slot: player.slot, by: player.life, fact }.tell();
}

pub(super) fn serve(player: &Player, folder: &std::path::Path) -> Journal {
    let builder = Journal::builder(name(player.slot), folder.join(name(player.slot)));
    builder.domain(&player.domain).max_bytes(MAX_BYTES).start().unwrap()
}

pub(super) fn write(mut player: Player) {
    let worker = player.domain.unnamed().open().unwrap();
    let builder = Writer::builder(&worker, &name(journal_of(&player)));
    let mut writer = builder.name(format!("writer-{}", player.slot)).open(FOR_EVER).unwrap();
    let mut number = writer.confirmed().unwrap();
    tell(&player, JournalFact::Resumed { number });
    loop {
        player.next_turn(100);
        for _ in 0..player.random.u32(1..4) {
            number += 1;
            let head = [player.life.into(), player.slot as u64, 0, number, 0];
            let mut make = || pattern::make(pattern::length(&mut player.random), head);
            let blob = number.is_multiple_of(8).then(|| worker.pool().copy(&make()).unwrap());
            let appended = writer.append(Envelope::new("order").blobs(blob.as_slice()), &make());
            assert_eq!(appended.unwrap().number(), number, "wrong number of an append");
        }
        // Otherwise the appends stay under way, with no call to drive them.
        if player.random.bool() {
            writer.flush(FOR_EVER).unwrap();
            tell(&player, JournalFact::Confirmed { number });
        }
    }
}

pub(super) fn read(mut player: Player) {
    let builder = Reader::builder(&player.domain, &name(journal_of(&player)));
    let mut reader = builder.cursor(format!("reader-{}", player.slot)).open(FOR_EVER).unwrap();
    tell(&player, JournalFact::Opened { position: reader.position() });
    loop {
        match reader.recv() {
            Err(Error::Removed { first, next, .. }) => {
                tell(&player, JournalFact::Removed { first, next })
            }
            entry => {
                let entry = entry.unwrap();
                let head @ [by, slot, _, number, _] = pattern::check(entry.payload());
                let blob_heads = Vec::from_iter(entry.blobs().map(pattern::check));
                assert_eq!(
                    blob_heads,
                    number.is_multiple_of(8).then_some(head).as_slice(),
                    "wrong blob"
                );
                let order = Order { slot: slot as usize, by: by as Life, number };
                tell(&player, JournalFact::Read { position: entry.position(), order });
            }
        }
        if player.random.u32(..20) == 0 {
            reader.save_cursor(FOR_EVER).unwrap();
            tell(&player, JournalFact::Saved { position: reader.position() });
        }
    }
}
