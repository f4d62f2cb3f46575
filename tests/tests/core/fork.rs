//! A fork without exec.

use nearwire_tests::{Stage, assert_says};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::*;

fn is_child() -> Option<nix::unistd::Pid> {
    // SAFETY: the only other thread is nearwire's, and that a child can go on is what is tested.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => None,
        ForkResult::Parent { child } => Some(child),
    }
}

#[test]
fn a_forked_child_does_not_hide_its_parents_death_and_can_join_afresh() {
    let stage = Stage::new();
    let mut observer = stage.open("observer");
    let mut parent = stage.spawn(|| {
        let mut worker = open("parent");
        worker.send("observer", "parent", b"").unwrap();
        drop(worker.recv().unwrap());
        if is_child().is_some() {
            park();
        }
        let domain = worker.domain().clone();
        let failures = [
            worker.send("observer", "", b"").err(),
            worker.send("another", "", b"").err(),
            worker.recv().err(),
            worker.try_recv().err(),
            worker.inbox().descriptor().err(),
            worker.wait_for("observer", LONG).err(),
            domain.unnamed().open().err(),
        ];
        assert!(failures.iter().all(|error| matches!(error, Some(Error::Forked))), "{failures:?}");
        let mut child = open("child");
        child.send("observer", "child", b"").unwrap();
        drop(child.recv_timeout(LONG).unwrap());
        drop(worker);
        open("parent").send("observer", "successor", b"").unwrap();
    });
    assert_eq!(observer.recv().unwrap().action(), "parent");
    observer.send("parent", "", b"").unwrap();
    parent.expect("ready");
    assert_eq!(observer.recv().unwrap().action(), "child");

    parent.kill();
    assert_says(send_until_failure(&mut observer, "parent"), &["parent@local", "died"]);
    observer.send("child", "", b"").unwrap();
    assert_eq!(observer.recv().unwrap().action(), "successor");
}

#[test]
fn a_forked_child_that_drops_what_it_inherited_disturbs_nothing() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    stage
        .spawn(|| {
            let (mut inbox, mut outbox) = open("parent").split();
            outbox.send("echo", "", b"held").unwrap();
            let message = inbox.recv().unwrap();
            let mut sender = outbox.to("echo").unwrap();
            let slot = sender.reserve("", 0).unwrap();
            let Some(child) = is_child() else {
                assert!(slot.commit().is_dropped());
                drop(message);
                inbox.stop_handle().stop();
                return drop((inbox, outbox));
            };
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
            assert_eq!((message.payload(), message.sequence()), (&b"held"[..], 1));
            drop((slot, message));
            outbox.send("echo", "", b"after").unwrap();
            assert_eq!(inbox.recv().unwrap().payload(), b"after");
            assert_eq!(outbox.domain().find("parent").unwrap(), *inbox.reference());
        })
        .succeeds();
}
