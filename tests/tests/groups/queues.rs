//! Queues: each message goes to one of the subscribers that share a name.

mod actors;
mod kills;

use nearwire::Priority;

use crate::*;

fn in_queue(prefetch: usize) -> Subscription<'static> {
    Subscription::new("jobs").queue("q").prefetch(prefetch)
}

fn publisher_that(stage: &Stage, when_full: WhenFull) -> Publisher {
    let worker = stage.domain().unnamed().open().unwrap();
    worker.publisher("jobs").when_full(when_full).open().unwrap()
}

#[track_caller]
fn publish_all(publisher: &mut Publisher, flags: std::ops::Range<i64>) {
    for flag in flags {
        publisher.publish(numbered(flag), b"").unwrap();
    }
}

/// The next message's flag, and whether it is marked as redelivered.
#[track_caller]
fn job(worker: &mut Worker) -> (i64, bool) {
    let message = worker.recv_timeout(LONG).unwrap();
    (message.flag(), message.is_redelivered())
}

#[track_caller]
fn alarm(stage: &Stage, name: &str) -> String {
    let domain = stage.domain();
    let find = || domain.alarms().unwrap().into_iter().find(|alarm| alarm.name == name);
    eventually("the alarm is raised", || find().is_some());
    find().unwrap().comment
}

/// A member in another process, which receives so many messages and holds them.
fn start_holder(stage: &Stage, count: usize) -> Child {
    let mut holder = stage.spawn_with(count, || {
        let mut worker = Worker::unnamed().unwrap();
        worker.subscribe(in_queue(10)).unwrap();
        say("ready");
        for _ in 0..argument().parse().unwrap() {
            let _receipt = worker.recv().unwrap().hold();
        }
        park();
    });
    holder.expect("ready");
    holder
}

#[test]
fn each_queue_gets_a_message_once_and_other_subscribers_get_everything() {
    let stage = Stage::new();
    let mut members: Vec<_> = (0..3).map(|_| subscriber(&stage, in_queue(10))).collect();
    let mut other_queue = subscriber(&stage, Subscription::new("jobs").queue("r").prefetch(30));
    let mut watchers = [subscriber(&stage, "jobs"), subscriber(&stage, "jobs")];
    let mut publisher = publisher(&stage, "jobs");
    assert_eq!(publisher.subscribers().unwrap(), 6);
    for flag in 0..30 {
        assert_eq!(publisher.publish(numbered(flag), b"").unwrap(), 4);
    }
    assert_eq!(publisher.unfinished().unwrap(), 60);

    let mut flags = Vec::new();
    for member in &mut members {
        for _ in 0..10 {
            let message = member.recv_timeout(LONG).unwrap();
            assert!(message.is_from_queue() && !message.is_redelivered());
            assert_eq!(message.group().unwrap().as_str(), "jobs@local");
            assert_eq!(message.published(), Some(message.flag() as u64 + 1));
            flags.push(message.flag());
        }
    }
    flags.sort_unstable();
    assert!(flags.into_iter().eq(0..30));
    for worker in watchers.iter_mut().chain([&mut other_queue]) {
        assert!((0..30).all(|expected| flag(worker) == expected));
    }
    publisher.close(LONG).unwrap();
    assert!(members.iter_mut().all(|member| member.try_recv().unwrap().is_none()));
}

#[test]
fn a_member_that_is_busy_gets_no_more_than_one_that_is_free() {
    let stage = Stage::new();
    let mut slow = subscriber(&stage, in_queue(50));
    let mut publisher = publisher(&stage, "jobs");
    publish_all(&mut publisher, 0..1);
    let mut quick = subscriber(&stage, Subscription::new("jobs").queue("q"));
    for expected in 1..100 {
        publish_all(&mut publisher, expected..expected + 1);
        assert_eq!(flag(&mut quick), expected);
        // In a quick stream the publisher would look less often.
        publisher.unfinished().unwrap();
    }
    assert_eq!(flag(&mut slow), 0);
    assert!(slow.try_recv().unwrap().is_none());
}

#[test]
fn a_long_stream_of_all_sizes_is_shared_out_whole() {
    const COUNT: i64 = 20_000;
    let stage = Stage::new();
    let size_of = |flag: i64| if flag % 1000 == 0 { 300_000 } else { flag as usize % 700 };
    let members = [None, None, Some(1), Some(5000)].map(|prefetch| {
        let queue = Subscription::new("jobs").queue("q");
        subscriber(&stage, prefetch.map_or(queue, |prefetch| queue.prefetch(prefetch)))
    });
    let stops = members.each_ref().map(Worker::stop_handle);
    let threads = members.map(|mut member| {
        std::thread::spawn(move || {
            let mut flags = Vec::new();
            while let Ok(message) = member.recv() {
                assert!(message.payload() == vec![message.flag() as u8; size_of(message.flag())]);
                assert!(flags.last() < Some(&message.flag()));
                flags.push(message.flag());
            }
            flags
        })
    });
    let mut publisher = publisher(&stage, "jobs");
    for flag in 0..COUNT {
        let payload = vec![flag as u8; size_of(flag)];
        if flag % 7 == 0 {
            let mut place = publisher.reserve(numbered(flag), payload.len()).unwrap();
            place.copy_from_slice(&payload);
            assert_eq!(place.commit().unwrap(), 1);
        } else {
            assert_eq!(publisher.batch().publish(numbered(flag), &payload).unwrap(), 1);
        }
    }
    publisher.close(LONG).unwrap();
    stops.iter().for_each(nearwire::StopHandle::stop);
    let mut flags: Vec<_> = threads.into_iter().flat_map(|it| it.join().unwrap()).collect();
    flags.sort_unstable();
    assert!(flags.into_iter().eq(0..COUNT));
}

#[test]
fn when_full_decides_while_the_members_are_at_their_prefetch_or_there_is_none() {
    let stage = Stage::new();
    let mut fails = publisher_that(&stage, WhenFull::Fail);
    let mut drops = publisher_that(&stage, WhenFull::Drop);
    let mut times_out = publisher_that(&stage, WhenFull::Timeout(SHORT));
    assert_eq!(fails.publish("unseen", b"").unwrap(), 0);
    let (mut member, mut watcher) = (subscriber(&stage, in_queue(2)), subscriber(&stage, "jobs"));
    for publisher in [&mut fails, &mut drops, &mut times_out] {
        publish_all(publisher, 0..2);
    }
    let mut assert_full = || {
        let error = fails.publish("never", b"").unwrap_err();
        assert!(matches!(error, Error::Full { .. }));
        assert_says(error, &["the queue \"q\" has no free member"]);
        assert!(matches!(times_out.publish("never", b""), Err(Error::TimedOut { .. })));
        assert_eq!(drops.publish("watched", b"").unwrap(), 1);
    };
    assert_full();
    (0..6).for_each(|_| _ = flag(&mut member));
    drop(member);
    assert_full();
    assert_eq!(drops.dropped(), 2);
    assert_says(alarm(&stage, "nearwire.dropped"), &["\"q\"", "no free member"]);
    assert!((0..8).all(|_| watcher.recv_timeout(LONG).unwrap().action() != "never"));
    assert!(watcher.try_recv().unwrap().is_none());
}

#[test]
fn a_publisher_waits_for_the_next_member_of_a_queue_that_it_has_seen() {
    let stage = Stage::new();
    let first = subscriber(&stage, in_queue(1));
    let mut publisher = publisher(&stage, "jobs");
    publish_all(&mut publisher, 0..1);
    drop(first);
    let publishing = std::thread::spawn(move || {
        publish_all(&mut publisher, 1..3);
        publisher.close(LONG).unwrap();
    });
    assert_says(alarm(&stage, "nearwire.throttled"), &["the queue \"q\""]);
    let mut second = subscriber(&stage, in_queue(1));
    assert_eq!([(); 3].map(|()| job(&mut second)), [(0, true), (1, false), (2, false)]);
    publishing.join().unwrap();
}

#[test]
fn what_a_dead_member_had_goes_to_another_with_its_blobs_while_the_publisher_is_idle() {
    let stage = Stage::new();
    let mut holder = start_holder(&stage, 2);
    let worker = stage.open("camera");
    let mut publisher = worker.publisher("jobs").open().unwrap();
    for flag in 0..5 {
        let blobs = [worker.pool().copy(&[flag as u8; 10_000]).unwrap()];
        publisher.publish(numbered(flag).priority(Priority::High).blobs(&blobs), b"frame").unwrap();
    }
    holder.expect("ready");
    let mut heir = subscriber(&stage, in_queue(1));
    holder.kill();
    for flag in 0..5 {
        let message = heir.recv_timeout(LONG).unwrap();
        assert!(message.is_redelivered() && message.priority() == Priority::High);
        assert_eq!((message.flag(), message.published()), (flag, Some(flag as u64 + 1)));
        assert_eq!(message.payload(), b"frame");
        assert!(message.blobs()[0].bytes().unwrap() == [flag as u8; 10_000]);
    }
    eventually("the blobs are free", || worker.domain().blob_usage().unwrap().used_bytes == 0);
}

#[test]
fn a_message_that_has_ended_three_members_is_set_aside_and_those_behind_it_are_not() {
    let stage = Stage::new();
    let mut publisher = publisher(&stage, "jobs");
    for round in 0..3 {
        let mut holder = start_holder(&stage, 1);
        if round == 0 {
            publisher.publish(Envelope::new("poison").flag(0), b"").unwrap();
            publish_all(&mut publisher, 1..4);
        }
        holder.expect("ready");
        holder.kill();
    }
    assert_says(alarm(&stage, "nearwire.set_aside"), &["\"poison\"", "message 1 ", "\"q\""]);
    let mut heir = subscriber(&stage, in_queue(1));
    assert_eq!([(); 3].map(|()| job(&mut heir)), [(1, true), (2, true), (3, true)]);
    publisher.wait_for_queues(LONG).unwrap();
    assert_eq!(publisher.set_aside(), 1);
}

#[test]
fn members_that_end_without_receiving_a_message_are_not_held_against_it() {
    let stage = Stage::new();
    let mut publisher = publisher(&stage, "jobs");
    for round in 0..4 {
        let holder = start_holder(&stage, 0);
        if round == 0 {
            publish_all(&mut publisher, 0..1);
        }
        eventually("the member has the message", || {
            let links = stage.domain().inspect(SHORT).unwrap().links;
            publisher.unfinished().unwrap() == 1 && links.iter().any(|link| link.queued == 1)
        });
        holder.kill();
    }
    assert_eq!(job(&mut subscriber(&stage, in_queue(1))), (0, true));
    assert_eq!(publisher.set_aside(), 0);
}

#[test]
fn a_member_that_unsubscribes_may_finish_what_it_has_and_the_rest_goes_to_another() {
    let stage = Stage::new();
    let mut leaver = subscriber(&stage, in_queue(3));
    let mut publisher = publisher(&stage, "jobs");
    publish_all(&mut publisher, 0..3);
    let mut heir = subscriber(&stage, in_queue(3));
    assert_eq!(job(&mut leaver), (0, false));
    leaver.unsubscribe("jobs").unwrap();
    assert_eq!(publisher.subscribers().unwrap(), 1);
    assert_eq!(job(&mut leaver), (1, false));
    assert_eq!(job(&mut heir), (2, true));
    publisher.close(LONG).unwrap();
}

#[test]
fn a_held_message_is_unfinished_and_a_publisher_that_goes_before_that_says_so() {
    let stage = Stage::new();
    let (mut member, worker) = (subscriber(&stage, in_queue(5)), stage.open("boss"));
    let mut publisher = worker.publisher("jobs").open().unwrap();
    publish_all(&mut publisher, 0..1);
    let receipt = member.recv_timeout(LONG).unwrap().hold();
    assert!(matches!(publisher.wait_for_queues(SHORT), Err(Error::TimedOut { .. })));
    member.inbox().finish(&receipt).unwrap();
    publisher.wait_for_queues(LONG).unwrap();

    publish_all(&mut publisher, 1..3);
    drop(publisher);
    assert_says(alarm(&stage, "nearwire.unfinished"), &["\"q\" had 2 messages unfinished"]);
    assert_eq!([flag(&mut member), flag(&mut member)], [1, 2]);
}

#[test]
fn a_member_that_gets_over_a_panic_gets_further_messages() {
    let stage = Stage::new();
    let mut member = subscriber(&stage, in_queue(1));
    let mut publisher = publisher(&stage, "jobs");
    let publishing = std::thread::spawn(move || publish_all(&mut publisher, 0..2));
    let handle = std::panic::AssertUnwindSafe(|| {
        let _message = member.recv_timeout(LONG).unwrap();
        std::panic::resume_unwind(Box::new(()));
    });
    assert!(std::panic::catch_unwind(handle).is_err());
    assert_eq!(job(&mut member), (1, false));
    publishing.join().unwrap();
}

#[test]
fn members_may_have_filters_and_patterns_and_get_no_history() {
    let stage = Stage::new();
    let worker = stage.open("boss");
    let mut publisher = worker.publisher("jobs").history(5).open().unwrap();
    publisher.publish("a", b"before").unwrap();
    let mut a = subscriber(&stage, in_queue(5).filter("^a"));
    let mut b = subscriber(&stage, Subscription::matching("job*").queue("q").filter("^b"));
    let reached = ["a", "b", "c", "b"].map(|action| publisher.publish(action, b"after").unwrap());
    assert_eq!(reached, [1, 1, 0, 1]);
    for (member, action, count) in [(&mut a, "a", 1), (&mut b, "b", 2)] {
        for _ in 0..count {
            let message = member.recv_timeout(LONG).unwrap();
            assert_eq!((message.action(), message.payload()), (action, &b"after"[..]));
        }
    }
    publisher.close(LONG).unwrap();
}

#[test]
fn options_that_make_no_sense_for_a_queue_are_refused() {
    let stage = Stage::new();
    let worker = stage.open("member");
    let jobs = Subscription::new("jobs");
    for (subscription, cause) in [
        (jobs.prefetch(1), "only a member of a queue"),
        (in_queue(0), "at least 1"),
        (in_queue(nearwire::limits::MAX_PREFETCH + 1), "past the limit"),
        (in_queue(1).lossy(1), "cannot be lossy"),
        (in_queue(1).latest(), "only the latest"),
        (jobs.queue(""), "queue name"),
    ] {
        assert_says(worker.subscribe(subscription).unwrap_err(), &[cause]);
    }
    worker.subscribe(in_queue(1)).unwrap();
    let mut publisher = worker.publisher("jobs").open().unwrap();
    publish_all(&mut publisher, 0..1);
    assert!(matches!(publisher.publish("", b""), Err(Error::OwnRingFull { .. })));
}

#[tokio::test]
async fn async_code_waits_for_a_member_and_for_the_finish() {
    let stage = Stage::new();
    let mut member = subscriber(&stage, in_queue(1));
    let mut publisher = publisher(&stage, "jobs");
    let publishing = async {
        for flag in 0..20 {
            assert_eq!(publisher.publish_async(numbered(flag), b"").await.unwrap(), 1);
        }
        publisher.wait_for_queues_async(LONG).await.unwrap();
        assert_eq!(publisher.unfinished().unwrap(), 0);
    };
    let receiving = async {
        for flag in 0..20 {
            assert_eq!(member.inbox().recv_async().await.unwrap().flag(), flag);
        }
    };
    tokio::join!(publishing, receiving);
}
