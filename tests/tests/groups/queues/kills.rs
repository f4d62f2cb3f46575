//! Members in other processes, killed at random.

use std::fs::{self, OpenOptions};
use std::io::Write;

use super::*;

const MESSAGES: i64 = 6000;
const MEMBERS: usize = 3;

/// Appends each message's flag and mark to a file, with one write, before it finishes the message.
fn start_member(stage: &Stage, prefetch: usize) -> Child {
    let log = stage.folder().join("log");
    let mut member = stage.spawn_with(format!("{prefetch} {}", log.display()), || {
        let arguments = argument();
        let (prefetch, log) = arguments.split_once(' ').unwrap();
        let mut log = OpenOptions::new().create(true).append(true).open(log).unwrap();
        let mut worker = Worker::unnamed().unwrap();
        worker.subscribe(in_queue(prefetch.parse().unwrap())).unwrap();
        say("ready");
        loop {
            let message = worker.recv().unwrap();
            let bytes = message.flag().to_le_bytes();
            assert!(message.blobs().iter().all(|blob| blob.bytes().unwrap() == bytes));
            assert_eq!(message.blobs().len(), usize::from(message.flag() % 5 == 0));
            // Lines of one size never cross a page, so a kill cannot cut one short.
            let line = format!("{:05} {}\n", message.flag(), u8::from(message.is_redelivered()));
            log.write_all(line.as_bytes()).unwrap();
        }
    });
    member.expect("ready");
    member
}

#[test]
fn each_message_is_finished_at_least_once_and_twice_only_if_marked() {
    let (stage, mut random) = (Stage::new(), fastrand::Rng::with_seed(5));
    let mut members: Vec<_> = (0..MEMBERS).map(|_| start_member(&stage, 20)).collect();
    let worker = stage.open("boss");
    let mut publisher = worker.publisher("jobs").open().unwrap();
    // The kills come from another thread, so that they also meet a publisher that is sending or waiting.
    let (ask_for_kill, kills) = mpsc::sync_channel(0);
    let mut stride = fastrand::Rng::with_seed(6);
    let publishing = std::thread::spawn(move || {
        for flag in 0..MESSAGES {
            let blob = (flag % 5 == 0).then(|| worker.pool().copy(&flag.to_le_bytes()).unwrap());
            let priority = if flag % 3 == 0 { Priority::High } else { Priority::Normal };
            let envelope = numbered(flag).priority(priority).blobs(blob.as_slice());
            assert_eq!(publisher.publish(envelope, b"").unwrap(), 1);
            if stride.u32(..200) == 0 {
                ask_for_kill.send(()).unwrap();
            }
        }
        drop(ask_for_kill);
        publisher.wait_for_queues(LONG).unwrap();
        publisher.set_aside()
    });
    for () in kills {
        let victim = members.swap_remove(random.usize(..MEMBERS));
        // A member that is stopped first is sure to die with work.
        if random.bool() {
            victim.stop();
        }
        members.push(start_member(&stage, random.usize(1..40)));
        victim.kill();
    }
    let set_aside = publishing.join().unwrap();

    let mut copies = vec![[0; 2]; MESSAGES as usize];
    for line in fs::read_to_string(stage.folder().join("log")).unwrap().lines() {
        let (flag, mark) = line.split_once(' ').unwrap();
        copies[flag.parse::<usize>().unwrap()][mark.parse::<usize>().unwrap()] += 1;
    }
    let missing = copies.iter().filter(|&&copies| copies == [0, 0]).count();
    // By bad luck three kills could meet one message, which the publisher then owns up to.
    assert!(
        missing as u64 <= set_aside && set_aside <= 1,
        "{missing} missing, {set_aside} set aside"
    );
    assert!(copies.iter().all(|&[unmarked, _]| unmarked <= 1));
    assert!(copies.iter().any(|&[_, marked]| marked > 0), "no kill has met any work");
}
