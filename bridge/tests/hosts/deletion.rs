//! The rendezvous is deleted under a bridge.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};

use nearwire::actor::System;
use nearwire::state::{Broker, Client};
use nearwire::{AlarmChange, Severity};

use crate::*;

fn delete(host: &Host) {
    // A process may put its entries back before the folder is empty.
    eventually("it is deleted", || fs::remove_dir_all(host.stage.rendezvous()).is_ok());
}

/// Waits until `to` has all that the bridge of `from` has seen so far.
fn catch_up(from: &Host, to: &Host) {
    for _ in 0..2 {
        let name = format!("mark {}", fastrand::u64(..));
        let _mark = from.open(&name);
        to.open_for(&name);
    }
}

#[test]
fn nothing_is_missed_or_ends_while_either_rendezvous_is_deleted_again_and_again() {
    let (a, b) = pair();
    let mut oven = b.stage.spawn_ready(|| {
        let mut oven = open("oven");
        oven.raise_alarm("hot", Severity::Critical, "").unwrap();
        oven.subscribe("news").unwrap();
        say("ready");
        for number in 0.. {
            let message = oven.recv_timeout(LONG).unwrap();
            assert_eq!(message.flag(), number);
            if message.payload() == [0] {
                break;
            }
        }
        say("whole");
        hear();
    });
    let system = System::builder().domain(&b.domain()).threads(1).start().unwrap();
    system.actor().name("broker").spawn(Broker::new()).unwrap();
    a.open_for("broker");
    let client = Client::builder().domain(&a.domain()).broker("broker").start().unwrap();
    client.set("round", b"", LONG).unwrap();
    let mut watcher = a.open_for("oven");
    watcher.monitor("oven").unwrap();
    let mut alarms = a.domain().watch_alarms().unwrap();
    assert!(matches!(alarms.recv_timeout(LONG).unwrap(), Some(AlarmChange::Raised(_))));
    let mut publisher = watcher.publisher("news").open().unwrap();
    publisher.wait_for_subscribers(1, LONG).unwrap();

    std::thread::scope(|scope| {
        let (_going, stop) = mpsc::channel::<()>();
        scope.spawn(move || {
            for number in 0.. {
                let goes_on =
                    stop.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout);
                assert_eq!(publisher.publish(numbered(number), &[goes_on.into()]).unwrap(), 1);
                if !goes_on {
                    break;
                }
            }
        });
        for round in 0..24 {
            delete([&a, &b][round % 2]);
            let written = client.set("round", &[round as u8], LONG);
            assert!(written.is_ok(), "round {round}: {written:?}");
            if round % 6 == 5 {
                a.domain().find("oven").unwrap();
                assert!(matches!(a.domain().worker("oven").open(), Err(Error::NameTaken { .. })));
                catch_up(&b, &a);
            }
        }
    });
    oven.expect("whole");
    assert!(watcher.try_recv().unwrap().is_none());
    assert!(alarms.recv_timeout(Duration::ZERO).unwrap().is_none());
    oven.kill();
    assert_eq!(ending(&mut watcher), Reason::Died);
}

#[test]
fn at_no_step_of_a_deletion_is_an_entry_taken_for_withdrawn() {
    let (a, b) = pair();
    let mut oven = b.stage.spawn_ready(|| {
        let mut oven = open("oven");
        oven.raise_alarm("hot", Severity::Critical, "").unwrap();
        oven.subscribe("news").unwrap();
        say("ready");
        assert_eq!([(); 3].map(|()| flag(&mut oven)), [0, 1, 2]);
        let _stay = domain();
        drop(oven);
        park()
    });
    let source = a.open_for("oven");
    let mut publisher = source.publisher("news").open().unwrap();
    publisher.wait_for_subscribers(1, LONG).unwrap();
    oven.stop();
    for (number, prefixes) in (0..).zip([&["name.", "board."][..], &["process."], &["generation"]])
    {
        for name in b.stage.entries() {
            if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
                let _ = fs::remove_dir_all(b.stage.rendezvous().join(name));
            }
        }
        catch_up(&b, &a);
        b.domain().find(&a.domain().find("oven").unwrap()).unwrap();
        assert_eq!(a.domain().alarms().unwrap().len(), 1);
        assert_eq!(publisher.publish(numbered(number), b"").unwrap(), 1);
    }
    oven.resume();
    oven.expect("ready");
    eventually("the name is withdrawn", || a.domain().find("oven").is_err());
    eventually("the alarm is withdrawn", || a.domain().alarms().unwrap().is_empty());
}

#[test]
fn what_is_withdrawn_while_the_rendezvous_is_missing_goes_on_other_hosts_too() {
    let (a, b) = pair();
    let (leaver, _stay) = (b.open("leaver"), b.domain());
    leaver.subscribe("news").unwrap();
    let source = a.open_for("leaver");
    let mut publisher = source.publisher("news").open().unwrap();
    publisher.wait_for_subscribers(1, LONG).unwrap();
    delete(&b);
    drop(leaver);
    eventually("the name is withdrawn", || a.domain().find("leaver").is_err());
    eventually("the subscription is withdrawn", || publisher.subscribers().unwrap() == 0);
}

#[test]
fn a_new_publisher_finds_a_subscriber_of_another_host_straight_after_a_deletion() {
    let (a, b) = pair();
    let mut subscriber = b.open("subscriber");
    subscriber.subscribe("news").unwrap();
    a.open("source").publisher("news").open().unwrap().wait_for_subscribers(1, LONG).unwrap();
    for (number, host) in (0..).zip([&a, &b]) {
        delete(host);
        let mut publisher = a.open("source").publisher("news").open().unwrap();
        assert_eq!(publisher.publish(numbered(number), b"").unwrap(), 1);
        assert_eq!(flag(&mut subscriber), number);
    }
}

#[test]
fn a_worker_that_is_not_exported_keeps_its_name_through_a_deletion() {
    let (a, b) = pair_with("", "--export mark*");
    let own = b.stage.spawn_ready(|| {
        let mut own = open("twin");
        say("ready");
        assert_eq!(flag(&mut own), 1);
    });
    let _other = a.open("twin");
    catch_up(&a, &b);
    let reference = b.domain().find("twin").unwrap();
    own.stop();
    delete(&b);
    catch_up(&a, &b);
    own.resume();
    let mut source = b.open_for("twin");
    assert_eq!(b.domain().find("twin").unwrap(), reference);
    source.send("twin", numbered(1), b"").unwrap();
    own.succeeds();
}
