//! A job whose ranks are on two hosts.

use std::collections::BTreeMap;

use nearwire_dataflow::{Launcher, Lines};
use nearwire_tests::argument;

use crate::*;

#[path = "../../../dataflow/examples/wordcount/algorithm.rs"]
mod wordcount;

#[test]
fn a_job_on_two_hosts_equals_a_plain_count() {
    let (a, b) = pair();
    let words = (0..300_000u64).map(|it| format!("w{}", it * it % 100_003));
    let (mut expected, mut text) = (BTreeMap::new(), String::new());
    for (number, word) in words.enumerate() {
        text += &(word.clone() + if number % 9 == 0 { "\n" } else { " " });
        *expected.entry(word.into_bytes()).or_insert(0) += 1;
    }
    let path = a.stage.folder().join("text");
    std::fs::write(&path, text).unwrap();
    let play = |host: &Host, rank| {
        Launcher::new(3).domain(&host.domain()).join("count", rank, |job| {
            let (mut words, mut rows) = (wordcount::count(job, Lines::new([&path]))?, vec![]);
            words.execute(|word| rows.push((word.key().to_vec(), *word)))?;
            job.gather(rows)
        })
    };
    std::thread::scope(|scope| {
        let others = [(&b, 1), (&b, 2)].map(|(host, rank)| scope.spawn(move || play(host, rank)));
        let mut rows = play(&a, 0).unwrap();
        rows.sort();
        assert!(rows == Vec::from_iter(expected));
        others.into_iter().for_each(|other| assert!(other.join().unwrap().unwrap().is_empty()));
    });
}

#[test]
fn a_rank_on_another_host_is_named_when_it_dies_or_is_cut_off() {
    for (kills_bridge, heard) in [(false, "rank 1 died"), (true, "rank 1 is unreachable")] {
        let (a, mut b) = pair_with("--unreachable-after 2s", "--unreachable-after 2s");
        let [mut near, mut far] = [(&a, 0), (&b, 1)].map(|(host, rank)| {
            host.stage.spawn_with(rank, || {
                let launcher = Launcher::new(2).domain(&domain());
                let outcome = launcher.join::<()>("steps", argument().parse().unwrap(), |job| {
                    job.barrier()?;
                    say("in");
                    loop {
                        job.step()?;
                    }
                });
                say(outcome.unwrap_err());
            })
        });
        [&mut near, &mut far].into_iter().for_each(|rank| rank.expect("in"));
        if kills_bridge {
            b.kill();
            far.expect("rank 0 is unreachable");
        }
        far.kill();
        near.expect(heard);
    }
}
