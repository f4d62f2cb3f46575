//! Owners, forwarders and borrowers that end.

use crate::*;

/// Takes and overwrites all that the pool will give, so that any reuse shows.
fn churn(owner: &Worker) {
    for _ in 0..3 {
        let _all: Vec<_> = (0..40).map(|_| filled(&owner.pool(), 65_536, 0xee)).collect();
    }
}

#[test]
fn the_bytes_outlive_their_creator_whether_held_or_still_queued() {
    for end in ["exit", "leave", "kill"] {
        let stage = Stage::new();
        let [mut a, mut b] = ["a", "b"].map(|name| Puppet::start(&stage, name));
        b.0.stop();
        for order in ["make 1 100", "make 2 3000000", "send 1 b", "send 2 b", "drop 1", "drop 2"] {
            a.does(order);
        }
        match end {
            "exit" => (a.0.tell("exit"), a.0.succeeds()).1,
            "leave" => a.does("leave"),
            _ => a.0.kill(),
        }
        b.0.resume();
        assert_eq!([b.ask("recv"), b.ask("recv")], ["1", "2"]);
        for order in ["check", "drop 1", "drop 2"] {
            b.does(order);
        }
        eventually("its memory is freed", || b.ask("look") == "done" && segments(&b.0) == 0);
    }
}

#[test]
fn a_forwarded_blob_never_changes_whichever_forwarder_ends_and_however() {
    for (victim, end) in
        [0, 1].into_iter().flat_map(|at| ["exit", "leave", "kill"].map(|end| (at, end)))
    {
        let stage = Stage::new();
        let mut owner = stage.open("a");
        let mut chain = Vec::from(["b", "c", "d"].map(|name| Puppet::start(&stage, name)));
        owner.send("b", with(&[filled(&owner.pool(), 65_536, 1)]).flag(1), b"").unwrap();
        for (forwarder, next) in chain.iter_mut().zip(["c", "d"]) {
            forwarder.ask("recv");
            forwarder.does(format!("send 1 {next}"));
            forwarder.does("drop 1");
        }
        let mut d = chain.pop().unwrap();
        d.ask("recv");
        match end {
            "exit" => chain[victim].0.tell("exit"),
            "leave" => chain[victim].does("leave"),
            _ => chain.remove(victim).0.kill(),
        }
        await_all_back(owner.domain());
        assert_eq!(owner.domain().blob_usage().unwrap().pooled_bytes, 0, "it is retired");
        churn(&owner);
        d.does("check");
    }
}

#[test]
fn a_borrower_that_leaves_the_rendezvous_may_go_on_reading() {
    let stage = Stage::new();
    let (mut owner, mut borrower) = (stage.open("owner"), Puppet::start(&stage, "borrower"));
    owner.send("borrower", with(&[filled(&owner.pool(), 65_536, 1)]).flag(1), b"").unwrap();
    borrower.ask("recv");
    borrower.does("leave");
    await_all_back(owner.domain());
    churn(&owner);
    borrower.does("check");
}

#[test]
fn a_worker_that_closes_hands_back_what_was_queued_and_keeps_what_it_took() {
    for sender_closes_first in [false, true] {
        let stage = Stage::new();
        let (owner, mut borrower) = (stage.open("owner"), Puppet::start(&stage, "borrower"));
        let mut source = stage.open("source");
        for number in 1..=3 {
            source
                .send(
                    "borrower",
                    with(&[filled(&owner.pool(), 65_536, number)]).flag(number.into()),
                    b"",
                )
                .unwrap();
        }
        let _source = (!sender_closes_first).then_some(source);
        borrower.ask("recv");
        borrower.does("reopen");
        eventually("two are back", || owner.domain().blob_usage().unwrap().used_bytes == 65_536);
        churn(&owner);
        borrower.does("check");
    }
}

#[test]
fn an_owner_stays_level_while_1000_receivers_are_killed_with_blobs_held_and_queued() {
    let stage = Stage::new();
    let mut owner = stage.spawn(|| {
        let mut owner = open("owner");
        loop {
            hear();
            await_all_back(owner.domain());
            let victim = owner.wait_for("victim", LONG).unwrap();
            for _ in 0..4 {
                owner
                    .send(&victim, with(&[owner.pool().allocate(MIB).unwrap().freeze()]), b"")
                    .unwrap();
            }
            say(owner.domain().blob_usage().unwrap().pooled_bytes);
        }
    });
    let mut levels = (0..1000).map(|_| {
        let mut victim = Puppet::start(&stage, "victim");
        owner.tell("");
        assert_eq!(owner.line(), (4 * MIB).to_string());
        victim.ask("recv");
        owner.resources()
    });
    let (first, last) = (levels.next().unwrap(), levels.last().unwrap());
    assert!(
        last.descriptors <= first.descriptors + 1 && last.segments <= first.segments + 2,
        "{first:?} {last:?}"
    );
}
