//! Queues whose members are on other hosts.

use nearwire::Subscription;

use crate::*;

fn in_queue(prefetch: usize) -> Subscription<'static> {
    Subscription::new("jobs").queue("q").prefetch(prefetch)
}

fn member(host: &Host, prefetch: usize) -> Worker {
    let worker = host.domain().unnamed().open().unwrap();
    worker.subscribe(in_queue(prefetch)).unwrap();
    worker
}

#[test]
fn members_on_both_hosts_share_the_work_and_the_publisher_learns_what_is_finished() {
    let (a, b) = pair();
    let (mut near, mut far) = (member(&a, 1), member(&b, 1));
    let mut publisher = a.open("boss").publisher("jobs").open().unwrap();
    publisher.wait_for_subscribers(2, LONG).unwrap();
    let publishing = std::thread::spawn(move || {
        for number in 0..200 {
            assert_eq!(publisher.publish(numbered(number), b"").unwrap(), 1);
        }
        publisher.close(LONG).unwrap();
    });
    // The near member stays busy with one message, so the far one gets all the others.
    let busy = near.recv_timeout(LONG).unwrap();
    for number in (0..200).filter(|&number| number != busy.flag()) {
        let message = far.recv_timeout(LONG).unwrap();
        assert_eq!((message.flag(), message.published()), (number, Some(number as u64 + 1)));
        assert!(message.is_from_queue() && !message.is_redelivered());
    }
    drop(busy);
    publishing.join().unwrap();
}

#[test]
fn a_message_that_ends_members_of_another_host_is_set_aside_and_the_next_is_redelivered() {
    let (a, b) = pair();
    let worker = a.open("boss");
    let mut publisher = worker.publisher("jobs").open().unwrap();
    for round in 0..3 {
        let mut victim = b.stage.spawn_ready(|| {
            let mut worker = domain().unnamed().open().unwrap();
            worker.subscribe(in_queue(2)).unwrap();
            say("ready");
            let message = worker.recv().unwrap();
            say(message.flag());
            hear();
        });
        if round == 0 {
            publisher.wait_for_subscribers(1, LONG).unwrap();
            let blobs = [worker.pool().copy(&patterned(100_000, 1)).unwrap()];
            publisher.publish(numbered(0), b"").unwrap();
            publisher.publish(numbered(1).blobs(&blobs), b"").unwrap();
        }
        victim.expect("0");
        victim.kill();
    }
    let mut heir = member(&b, 1);
    let message = heir.recv_timeout(LONG).unwrap();
    assert_eq!((message.flag(), message.is_redelivered()), (1, true));
    assert!(message.blobs()[0].bytes().unwrap() == patterned(100_000, 1));
    drop(message);
    publisher.wait_for_queues(LONG).unwrap();
    assert_eq!(publisher.set_aside(), 1);
}

#[test]
fn an_outage_has_a_members_work_go_to_another_and_the_member_serves_again_after_it() {
    let (mut a, b) = pair();
    let mut far = member(&b, 1);
    let mut publisher = a.open("boss").publisher("jobs").open().unwrap();
    publisher.wait_for_subscribers(1, LONG).unwrap();
    publisher.publish(numbered(0), b"").unwrap();
    let _receipt = far.recv_timeout(LONG).unwrap().hold();
    let mut near = member(&a, 1);
    a.kill();
    assert!(near.recv_timeout(LONG).unwrap().is_redelivered());
    drop(near);

    a.restart();
    publisher.publish(numbered(1), b"").unwrap();
    let flag = loop {
        match far.recv_timeout(LONG) {
            Err(notice) if notice.is_notice() => {}
            received => break received.unwrap().flag(),
        }
    };
    assert_eq!(flag, 1);
    publisher.close(LONG).unwrap();
}
