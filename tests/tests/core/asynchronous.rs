//! Async send and receive, on a runtime of one thread.

use std::time::Duration;

use nearwire_tests::Stage;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use crate::*;

#[tokio::test]
async fn a_send_to_a_full_ring_lets_other_tasks_run_and_can_be_dropped() {
    const COUNT: i64 = 2000;
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(small_sink);
    let mut source = stage.open("source");
    let mut flag = fill(source.to("sink").unwrap());
    let other_task = tokio::spawn(sleep(Duration::from_millis(20)));
    tokio::select! {
        sent = source.outbox().send_async("sink", "never", b"") => panic!("{sent:?}"),
        done = other_task => done.unwrap(),
    }
    sink.tell(COUNT);
    while flag < COUNT {
        tokio::select! {
            sent = source.outbox().send_async("sink", number(flag), b"") => flag = sent.unwrap().sequence() as i64,
            () = yield_now() => {}
        }
    }
    finish_sink(sink);
}

#[tokio::test]
async fn a_dropped_receive_takes_nothing() {
    let stage = Stage::new();
    let mut sink = open_small(&stage.domain(), "sink");
    timeout(Duration::from_millis(10), sink.inbox().recv_async()).await.unwrap_err();
    let source = stage.spawn(|| send_numbers(&mut open("source"), "sink", 0..5000));
    let mut next = 0;
    while next < 5000 {
        tokio::select! {
            message = sink.inbox().recv_async() => {
                assert_eq!(message.unwrap().flag(), next);
                next += 1;
            }
            () = yield_now() => {}
        }
    }
    source.succeeds();
}

#[tokio::test]
async fn two_tasks_on_one_thread_stream_through_a_small_ring() {
    let stage = Stage::new();
    let (domain, mut source) = (stage.domain(), stage.open("source"));
    let sending = tokio::spawn(async move {
        let sink = source.outbox().wait_for_async("sink", LONG).await.unwrap();
        let mut sender = source.to(&sink).unwrap();
        for flag in 0..5000_i64 {
            sender.send_serde_async(number(flag), &flag).await.unwrap();
            sender.reserve_async(number(flag), 100).await.unwrap().commit();
        }
    });
    yield_now().await;
    let receiving = tokio::spawn(async move {
        let mut sink = open_small(&domain, "sink");
        for flag in 0..5000 {
            assert_eq!(sink.inbox().recv_async().await.unwrap().decode::<i64>().unwrap(), flag);
            assert_eq!(sink.inbox().recv_async().await.unwrap().flag(), flag);
        }
    });
    sending.await.unwrap();
    receiving.await.unwrap();
}

#[tokio::test]
async fn a_stop_or_a_death_ends_an_async_wait() {
    let stage = Stage::new();
    let sink = stage.spawn_ready(small_sink);
    let mut worker = stage.open("worker");
    let stop = worker.stop_handle();
    fill(worker.to("sink").unwrap());
    let (mut inbox, mut outbox) = worker.split();
    let (received, sent, ()) =
        tokio::join!(inbox.recv_async(), outbox.send_async("sink", "", b""), async {
            yield_now().await;
            stop.stop();
        });
    assert!(matches!((received, sent), (Err(Error::Stopped), Err(Error::Stopped))));

    stop.resume();
    let (sent, ()) = tokio::join!(outbox.send_async("sink", "", b""), async { sink.kill() });
    assert!(matches!(sent, Err(Error::Ended { died: true, .. })));
}

#[test]
fn an_inbox_may_go_from_one_runtime_to_the_next() {
    let stage = Stage::new();
    let [mut sink, mut source] = ["sink", "source"].map(|name| stage.open(name));
    for flag in 0..3 {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (message, ()) = runtime.block_on(async {
            tokio::join!(sink.inbox().recv_async(), async {
                send_numbers(&mut source, "sink", flag..flag + 1)
            })
        });
        assert_eq!(message.unwrap().flag(), flag);
    }
}
