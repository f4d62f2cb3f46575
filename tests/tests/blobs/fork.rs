//! What the child of a fork has of its parent's shared memory.

use std::fs;
use std::hint::black_box;

use nearwire::Subscription;
use nix::fcntl::SealFlag;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

use crate::backings::memfd;
use crate::*;

/// Forks. The parent runs `meanwhile`, and only then does the child run `child`, which must not panic.
fn in_child_after(meanwhile: impl FnOnce(), child: impl FnOnce()) {
    let (wait, go) = nix::unistd::pipe().unwrap();
    // SAFETY: the only other thread is nearwire's, and that a child can go on is what is tested.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            drop(go);
            assert_eq!(nix::unistd::read(wait, &mut [0]), Ok(0));
            child();
            std::process::exit(0);
        }
        ForkResult::Parent { child } => {
            meanwhile();
            drop(go);
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        }
    }
}

fn assert_has_no_memfd() {
    assert_eq!(Resources::mappings(Pid::this(), ""), []);
    for entry in fs::read_dir("/proc/self/fd").unwrap() {
        let file = fs::read_link(entry.unwrap().path()).unwrap();
        assert!(!file.to_string_lossy().contains("memfd:"), "{file:?}");
    }
}

#[test]
fn a_child_cannot_read_a_blob_that_its_parent_has_freed_and_used_again() {
    let role = || {
        let worker = open("parent");
        let kept = filled(&worker.pool(), 4096, 1);
        let address = kept.bytes().unwrap().as_ptr();
        let blob = std::cell::Cell::new(Some(kept));
        let reuse = || {
            drop(blob.take());
            assert_eq!(filled(&worker.pool(), 4096, 2).bytes().unwrap().as_ptr(), address);
        };
        in_child_after(reuse, || {
            let blob = blob.take().unwrap();
            assert!(matches!(blob.bytes(), Err(Error::Forked)));
            assert!(matches!(blob.slice(..8).unwrap().plain::<u64>(), Err(Error::Forked)));
            assert!(matches!(blob.pages(), Err(Error::Forked)));
            assert!(blob.descriptor().is_none());
            assert_has_no_memfd();
        });
    };
    Stage::new().spawn(role).succeeds();
}

#[test]
fn a_child_has_nothing_of_received_messages_and_hands_nothing_back() {
    let stage = Stage::new();
    let mut owner = stage.open("owner");
    let mut parent = stage.spawn_ready(|| {
        let mut parent = open("parent");
        parent.subscribe(Subscription::new("news")).unwrap();
        say("ready");
        for _ in 0..3 {
            let message = parent.recv_timeout(LONG).unwrap();
            let mut lent = vec![message.payload()];
            lent.extend(message.blobs().iter().map(|blob| blob.bytes().unwrap()));
            let child = || {
                assert!(black_box(&lent).iter().all(|bytes| bytes.iter().all(|&byte| byte == 0)));
                assert_eq!(message.payload(), b"");
                assert!(matches!(message.text(), Err(Error::Forked)));
                assert!(matches!(message.plain_slice::<u8>(), Err(Error::Forked)));
                assert_has_no_memfd();
                for blob in message.blobs() {
                    assert!(matches!(blob.bytes(), Err(Error::Forked)));
                    let sent = open("child").send("owner", with(std::slice::from_ref(blob)), b"");
                    assert!(matches!(sent, Err(Error::Forked)));
                }
            };
            in_child_after(|| (), child);
            assert!(lent.iter().all(|bytes| bytes.iter().all(|&byte| byte == 1)));
        }
        let blobs = std::cell::Cell::new(receive(&mut parent));
        in_child_after(|| (), || drop(blobs.take()));
        park();
    });
    let sealed = memfd(&[1; 64], SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_WRITE);
    let blobs = [filled(&owner.pool(), 3 * MIB, 1), Backing::descriptor(sealed).unwrap().blob()];
    owner.send("parent", with(&blobs), &[1; 64]).unwrap();
    owner.send("parent", "", &vec![1; MIB]).unwrap();
    let mut news = owner.publisher("news").open().unwrap();
    news.publish("", &[1; 64]).unwrap();
    eventually("the first three are finished", || owner.domain().blob_usage().unwrap().loans == 0);
    owner.send("parent", with(&blobs[..1]), b"").unwrap();
    parent.expect("ready");
    assert_eq!(owner.domain().blob_usage().unwrap().loans, 1);
}

#[test]
fn a_child_cannot_write_into_its_parents_blob_or_reservation() {
    let role = || {
        let (mut source, mut sink) = (open("source"), open("sink"));
        let mut draft = source.pool().allocate(64).unwrap();
        let mut sender = source.to("sink").unwrap();
        let mut slot = sender.reserve("", 64).unwrap();
        let mut places: [&mut [u8]; 2] = [&mut draft, &mut slot];
        places.iter_mut().for_each(|place| place.fill(1));
        in_child_after(|| (), || black_box(places).into_iter().for_each(|place| place.fill(2)));
        slot.commit();
        assert_eq!(sink.recv_timeout(LONG).unwrap().payload(), [1; 64]);
        assert_eq!(*draft, [1; 64]);
    };
    Stage::new().spawn(role).succeeds();
}
