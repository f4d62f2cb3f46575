//! Brokers that keep state on disk.

use nearwire::PayloadType;
use nearwire::state::Value;
use nix::unistd::{ForkResult, fork};

use super::*;

/// As [`start_broker`], with a store that is named for the broker.
fn start_stored(stage: &Stage, names: &str) -> Child {
    let mut broker = stage.spawn_with(format!("{}\n{names}", stage.folder().display()), || {
        let argument = argument();
        let (folder, names) = argument.split_once('\n').unwrap();
        let name = names.split(' ').next().unwrap();
        let broker = names.split(' ').skip(1).fold(Broker::new(), Broker::peer);
        let broker = broker.store(format!("{folder}/{name}")).unwrap().on_ready(|| say("ready"));
        let system = System::builder().threads(1).start().unwrap();
        system.actor().name(name).spawn(broker).unwrap();
        system.wait();
    });
    broker.expect("ready");
    broker
}

fn text(client: &Client, topic: &str) -> Option<String> {
    let update = client.get(topic, LONG).unwrap()?;
    Some(String::from_utf8(update.payload().into()).unwrap())
}

#[test]
fn values_types_blobs_and_deletions_outlast_a_kill() {
    let stage = Stage::new();
    let broker = start_stored(&stage, "broker");
    let writer = client(&stage).start().unwrap();
    let declared = PayloadType::with_schema("Map", "raw", b"schema").unwrap();
    let map = stage.open("owner").pool().copy(&vec![5; 1 << 20]).unwrap();
    writer.set("map", Value::from(&map).payload_type(&declared), LONG).unwrap();
    writer.set("deleted", "1", LONG).unwrap();
    writer.dispatch(Kind::State, "dispatched", "2").unwrap();
    writer.delete("deleted", LONG).unwrap();
    assert!(writer.compare_and_set("owner", None, "me", LONG).unwrap());
    let second = Broker::new().store(stage.folder().join("broker"));
    assert_says(second.unwrap_err(), &["store", "another broker is using it"]);
    broker.kill();

    let _broker = start_stored(&stage, "broker");
    let reader = client(&stage).start().unwrap();
    let map = reader.get("map", LONG).unwrap().unwrap();
    assert_eq!((map.payload_type(), map.writer()), (Some(&declared), writer.uuid()));
    assert!(map.blob().unwrap().bytes().unwrap() == vec![5; 1 << 20]);
    assert_eq!(text(&reader, "deleted"), None);
    assert_eq!(text(&reader, "dispatched").unwrap(), "2");
    assert!(!reader.compare_and_set("owner", None, "you", LONG).unwrap());
    reader.dispatch(Kind::State, "dispatched", "3").unwrap();
    assert_eq!(text(&reader, "dispatched").unwrap(), "3");
}

#[test]
fn no_write_is_confirmed_once_the_store_has_been_removed() {
    let stage = Stage::new();
    let _broker = start_stored(&stage, "broker");
    let writer = client(&stage).start().unwrap();
    writer.set("before", "1", LONG).unwrap();
    std::fs::remove_dir_all(stage.folder().join("broker")).unwrap();
    // The file of another store has the same name.
    let _other = Broker::new().store(stage.folder().join("broker")).unwrap();
    assert_says(writer.set("after", "2", LONG).unwrap_err(), &["state.redb", "removed"]);
}

#[test]
fn a_forked_child_does_not_keep_the_store_from_the_next_broker() {
    let stage = Stage::new();
    let folder = stage.folder().join("store");
    let mut parent = stage.spawn_with(folder.display(), || {
        let broker = Broker::new().store(argument()).unwrap();
        // SAFETY: the child only reads and writes lines, and no other thread of this process does.
        if let ForkResult::Child = unsafe { fork() }.unwrap() {
            std::mem::forget(broker);
            say("forked");
            // The test's end closes the input.
            for _ in std::io::stdin().lines() {
                say("alive");
            }
            return;
        }
        loop {
            std::thread::park();
        }
    });
    parent.expect("forked");
    assert_says(Broker::new().store(&folder).unwrap_err(), &["another broker"]);

    parent.signal(nix::sys::signal::Signal::SIGKILL);
    eventually("the store is free", || Broker::new().store(&folder).is_ok());
    parent.tell("");
    parent.expect("alive");
}

#[test]
fn a_kill_among_many_writers_loses_nothing_that_was_confirmed() {
    let stage = Stage::new();
    let mut confirmed = Vec::new();
    for round in 0..3 {
        let broker = start_stored(&stage, "broker");
        let writer = &client(&stage).start().unwrap();
        let (progress, confirmations) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            for thread in 0..8 {
                let progress = progress.clone();
                scope.spawn(move || {
                    let topics = (0..).map(|number| format!("{round}/{thread}/{number}"));
                    for topic in topics.take_while(|topic| writer.set(topic, topic, LONG).is_ok()) {
                        progress.send(topic).unwrap();
                    }
                });
            }
            drop(progress);
            confirmed.extend(confirmations.iter().take(100));
            broker.kill();
        });
        confirmed.extend(confirmations);
    }
    let _broker = start_stored(&stage, "broker");
    let reader = client(&stage).start().unwrap();
    assert!(confirmed.len() >= 300);
    for topic in confirmed {
        assert_eq!(text(&reader, &topic), Some(topic));
    }
}

#[test]
fn a_peer_with_an_old_store_brings_no_deleted_value_back() {
    let stage = Stage::new();
    let [a, b] = ["a b", "b a"].map(|names| start_stored(&stage, names));
    let writer = of_both(&stage).start().unwrap();
    writer.set("deleted", "1", LONG).unwrap();
    assert!(writer.compare_and_set("count", None, "1", LONG).unwrap());
    b.kill();
    writer.delete("deleted", LONG).unwrap();
    a.kill();

    let _brokers = ["b a", "a b"].map(|names| start_stored(&stage, names));
    let reader = client(&stage).broker("b").start().unwrap();
    assert!(reader.compare_and_set("count", Some(b"1"), "2", LONG).unwrap());
    eventually("b has the deletion", || text(&reader, "deleted").is_none());
}

#[test]
fn a_broker_that_ends_in_order_stores_all_and_frees_its_folder() {
    let stage = Stage::new();
    let folder = stage.folder().join("store");
    for round in 0..3_u64 {
        let system = System::builder().domain(&stage.domain()).threads(1).start().unwrap();
        system.actor().name("broker").spawn(Broker::new().store(&folder).unwrap()).unwrap();
        let writer = client(&stage).start().unwrap();
        let last = || writer.get("last", LONG).unwrap().as_ref().map_or(0, number);
        assert_eq!(last(), round * 1000);
        for step in 1..=1000 {
            writer.dispatch(Kind::State, "last", &(round * 1000 + step).to_le_bytes()).unwrap();
        }
        assert_eq!(last(), round * 1000 + 1000);
        system.shutdown();
    }
}

#[test]
fn a_store_that_holds_more_than_the_limits_allow_fails_the_spawn() {
    let stage = Stage::new();
    let broker = start_stored(&stage, "broker");
    let writer = client(&stage).start().unwrap();
    for topic in ["a", "b"] {
        writer.set(topic, "1", LONG).unwrap();
    }
    broker.kill();

    let system = System::builder().domain(&stage.domain()).threads(1).start().unwrap();
    let stored = || Broker::new().store(stage.folder().join("broker")).unwrap();
    assert_says(system.spawn(stored().max_topics(1)).unwrap_err(), &["store", "of 1 topics"]);
    assert_says(system.spawn(stored().max_bytes(40)).unwrap_err(), &["store", "of 40 bytes"]);
    system.spawn(stored().max_topics(2)).unwrap();
    system.shutdown();
}

#[test]
fn a_blob_in_a_file_is_stored_in_its_turn_and_one_that_cannot_be_read_replaces_nothing() {
    let stage = Stage::new();
    let broker = start_stored(&stage, "broker");
    let [whole, cut] = ["whole", "cut"].map(|name| {
        let path = stage.folder().join(name);
        std::fs::write(&path, [7; 8192]).unwrap();
        nearwire::Backing::descriptor(std::fs::File::open(path).unwrap()).unwrap().blob()
    });
    std::fs::write(stage.folder().join("cut"), [7]).unwrap();

    let (writer, watcher) =
        (client(&stage).start().unwrap(), client(&stage).topic("a").start().unwrap());
    let mut events = std::iter::repeat_with(|| watcher.recv_timeout(LONG).unwrap());
    events.find(|event| matches!(event, Event::SyncSuccess));
    writer.dispatch(Kind::State, "a", &whole).unwrap();
    writer.set("a", "bytes", LONG).unwrap();
    let mut has_blob = events.filter_map(|event| Some(event.update()?.blob().is_some()));
    assert_eq!([has_blob.next(), has_blob.next()], [Some(true), Some(false)]);
    assert_says(writer.set("a", &cut, LONG).unwrap_err(), &["unreadable"]);
    assert!(writer.compare_and_set("b", None, &whole, LONG).unwrap());
    broker.kill();

    let _broker = start_stored(&stage, "broker");
    let reader = client(&stage).start().unwrap();
    assert_eq!(text(&reader, "a").unwrap(), "bytes");
    assert!(reader.get("b", LONG).unwrap().unwrap().blob().unwrap().bytes().unwrap() == [7; 8192]);
}

#[test]
fn each_of_many_writes_under_way_is_woken_by_its_own_answer_alone() {
    use std::sync::mpsc::{Sender, channel};
    use std::task::{Context, Wake, Waker};

    struct Numbered(usize, Sender<usize>);
    impl Wake for Numbered {
        fn wake(self: std::sync::Arc<Self>) {
            self.1.send(self.0).unwrap();
        }
    }

    let stage = Stage::new();
    let _broker = start_stored(&stage, "broker");
    let writer = client(&stage).start().unwrap();
    writer.set("first", "1", LONG).unwrap();
    let (wake, woken) = channel();
    let mut sets: Vec<_> =
        (0..200).map(|number| Box::pin(writer.set_async(number.to_string(), "1", LONG))).collect();
    let mut is_done = |number: usize| {
        let waker = Waker::from(std::sync::Arc::new(Numbered(number, wake.clone())));
        sets[number].as_mut().poll(&mut Context::from_waker(&waker)).map(Result::unwrap).is_ready()
    };
    let under_way = (0..200).filter(|&number| !is_done(number)).count();
    for _ in 0..under_way {
        assert!(is_done(woken.recv_timeout(LONG).unwrap()));
    }
}
