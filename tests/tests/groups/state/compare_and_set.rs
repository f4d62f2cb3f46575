//! Writes on a condition.

use super::*;

#[test]
fn a_value_is_set_only_if_it_was_as_expected() {
    let stage = Stage::new();
    let _broker = start_broker(&stage, "broker");
    let watcher = client(&stage).all_topics().start().unwrap();
    expect(&watcher, "Started Online SyncRequest Whole SyncSuccess");
    let writer = client(&stage).broker("broker").broker("broker").start().unwrap();
    let swap = |old: Option<&str>, new: &str| {
        writer.compare_and_set("a", old.map(str::as_bytes), new, LONG).unwrap()
    };
    assert_eq!([swap(Some(""), "0"), swap(None, ""), swap(None, "0")], [false, true, false]);
    assert_eq!([swap(Some("0"), "0"), swap(Some(""), "1")], [false, true]);
    writer.dispatch(Kind::State, "a", "2").unwrap();
    assert!(swap(Some("2"), "3"));
    writer.dispatch(Kind::Delete, "a", "").unwrap();
    assert_eq!([swap(Some("3"), "0"), swap(None, "4")], [false, true]);
    expect(&watcher, "a= a=1 a=2 a=3 a- a=4");

    let (large, pool) = (vec![7; 8 << 20], stage.open("owner").pool());
    assert!(writer.compare_and_set("a", Some(b"4"), &pool.copy(&large).unwrap(), LONG).unwrap());
    assert!(writer.compare_and_set("a", Some(&large), &large, LONG).unwrap());
    let too_large = vec![7; (8 << 20) + 1];
    assert_says(writer.compare_and_set("a", Some(&too_large), "", LONG).unwrap_err(), &["8388608"]);
}

/// Has a process for each list of brokers raise one counter, 2,000 times in all.
fn count_to_2000(stage: &Stage, lists: [&str; 2]) {
    let mut counters = lists.map(|brokers| {
        stage.spawn_with(brokers, || {
            let client = argument().split(' ').fold(Client::builder(), ClientBuilder::broker);
            let client = client.start().unwrap();
            hear();
            let mut raised = 0;
            while raised < 1000 {
                let old = client.get("count", LONG).unwrap();
                let new = (old.as_ref().map_or(0, number) + 1).to_le_bytes();
                let old = old.as_ref().map(Update::payload);
                raised += u32::from(client.compare_and_set("count", old, &new, LONG).unwrap());
            }
        })
    });
    for counter in &mut counters {
        counter.tell("go");
    }
    for counter in counters {
        counter.succeeds();
    }
    let reader = client(stage).broker("a").start().unwrap();
    assert_eq!(number(&reader.get("count", LONG).unwrap().unwrap()), 2000);
}

#[test]
fn two_processes_lose_none_of_2000_increments() {
    let stage = Stage::new();
    let _broker = start_broker(&stage, "a");
    count_to_2000(&stage, ["a", "a"]);
}

#[test]
fn two_processes_that_ask_different_brokers_lose_none_of_2000_increments() {
    let stage = Stage::new();
    let _brokers = ["a b", "b a"].map(|names| start_broker(&stage, names));
    count_to_2000(&stage, ["a b", "b"]);
}

#[test]
fn it_is_refused_while_a_broker_is_away_and_remembers_through_a_restart() {
    let stage = Stage::new();
    let [a, b] = ["a b", "b a"].map(|names| start_broker(&stage, names));
    let claim = |brokers: &[&str]| {
        let client = brokers.iter().copied().fold(client(&stage), ClientBuilder::broker);
        client.start().unwrap().compare_and_set("owner", None, "me", LONG)
    };
    assert!(claim(&["a"]).unwrap());
    a.kill();
    eventually("b has noticed", || claim(&["b"]).unwrap_err().to_string().contains("a is missing"));
    assert!(claim(&["b", "a"]).unwrap_err().is_gone());
    let _a = start_broker(&stage, "a b");
    assert!(!claim(&["a", "b"]).unwrap());
    b.stop();
    assert_says(claim(&["a"]).unwrap_err(), &["a peer is silent", "nothing was written"]);
    b.resume();
    assert!(!claim(&["b", "a"]).unwrap());
}

#[test]
fn it_is_refused_unless_each_broker_names_all_the_others() {
    let stage = Stage::new();
    let _brokers = ["a", "b"].map(|names| start_broker(&stage, names));
    let refusal = |client: ClientBuilder| {
        client.start().unwrap().compare_and_set("owner", None, "me", LONG).unwrap_err()
    };
    assert_says(refusal(of_both(&stage)), &["the client's brokers to be peers"]);
    let between = start_broker(&stage, "c a b");
    assert_says(refusal(client(&stage).broker("c")), &["name all others", "without c@local"]);
    between.kill();
    assert_says(refusal(client(&stage).broker("a")), &["name all others", "without c@local"]);

    let _chain = ["x y", "y x z", "z y"].map(|names| start_broker(&stage, names));
    for broker in ["y", "x"] {
        assert_says(refusal(client(&stage).broker(broker)), &["name all others"]);
    }
}
