//! A journal's writers and readers in event loops: by their descriptors, and on tokio.

use std::os::fd::BorrowedFd;

use nearwire::journal::{self, Reader, Start, Writer};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::time::timeout;

use crate::journal::{append_all, builder, next, reader, spawn, writer};
use crate::{Duration, Error, LONG, SHORT, Stage, eventually, numbered};

/// An append of this size leaves no room for another.
const FILLING_BYTES: usize = 64 << 20;

fn is_readable(descriptor: nearwire::Result<BorrowedFd<'_>>, patience: Duration) -> bool {
    let mut polled = [PollFd::new(descriptor.unwrap(), PollFlags::POLLIN)];
    poll(&mut polled, PollTimeout::try_from(patience).unwrap()) == Ok(1)
}

#[test]
fn a_writers_descriptor_tells_of_a_confirmation_whoever_has_taken_it() {
    let stage = Stage::new();
    let running = spawn(&stage);
    let mut writer = writer(&stage);
    writer.descriptor().unwrap();
    for is_taken_by_a_call in [false, true] {
        running.stop();
        let appended = writer.try_append("order", b"").unwrap().unwrap();
        assert!(!writer.is_confirmed(appended).unwrap());
        eventually("the descriptor is clear", || {
            writer.confirmed().unwrap();
            !is_readable(writer.descriptor(), Duration::ZERO)
        });
        running.resume();
        if is_taken_by_a_call {
            writer.flush(LONG).unwrap();
        }
        assert!(is_readable(writer.descriptor(), LONG));
        // Nothing shows when the background thread has had its turn, which comes several times in this while.
        std::thread::sleep(2 * SHORT);
        while !writer.is_confirmed(appended).unwrap() {
            assert!(is_readable(writer.descriptor(), LONG));
        }
        assert!(is_readable(writer.descriptor(), Duration::ZERO));
    }
}

#[test]
fn a_polled_writer_gets_room_after_a_restart_and_hears_of_a_refusal() {
    let stage = Stage::new();
    let running = spawn(&stage);
    let mut writer = writer(&stage);
    running.kill();
    writer.try_append("order", &vec![0; FILLING_BYTES]).unwrap().unwrap();
    assert_eq!(writer.try_append("order", b"").unwrap(), None);

    let mut running = spawn(&stage);
    while writer.try_append("order", b"").unwrap().is_none() {
        assert!(is_readable(writer.descriptor(), LONG));
    }
    writer.flush(LONG).unwrap();
    running.tell(1 << 20);
    running.expect("ready");
    let refused = writer.try_append("order", &vec![0; 9 << 20]).unwrap().unwrap();
    while matches!(writer.is_confirmed(refused), Ok(false)) {
        assert!(is_readable(writer.descriptor(), LONG));
    }
    assert!(matches!(writer.is_confirmed(refused), Err(Error::NotAppended { first: 3, .. })));
}

#[test]
fn a_readers_descriptor_tells_of_a_message_that_came_while_it_saved_its_cursor() {
    let stage = Stage::new();
    let _running = builder(&stage).start().unwrap();
    let mut reader = Reader::builder(&stage.domain(), "orders").cursor("risk").open(LONG).unwrap();
    reader.descriptor().unwrap();
    assert!(reader.try_recv().unwrap().is_none());
    append_all(&mut writer(&stage), 0..1, b"");
    assert!(is_readable(reader.descriptor(), LONG));
    reader.save_cursor(LONG).unwrap();
    assert!(is_readable(reader.descriptor(), LONG));
    assert_eq!(next(&mut reader), (0, 0));
}

#[test]
fn a_readers_descriptor_still_tells_of_the_rest_of_a_chunk_after_a_save() {
    let stage = Stage::new();
    let _running = builder(&stage).start().unwrap();
    let mut writer = writer(&stage);
    let mut reader = Reader::builder(&stage.domain(), "orders").cursor("risk").open(LONG).unwrap();
    reader.descriptor().unwrap();
    assert!(reader.recv_until_end(LONG).unwrap().is_none());
    // A burst shares a commit, and so a chunk.
    append_all(&mut writer, 0..100, b"");
    for position in 0..99 {
        assert_eq!(next(&mut reader).0, position);
    }
    reader.save_cursor(LONG).unwrap();
    assert!(is_readable(reader.descriptor(), SHORT) || reader.try_recv().unwrap().is_none());
}

#[tokio::test]
async fn a_stop_ends_async_receiving_though_messages_are_left() {
    let stage = Stage::new();
    let _running = builder(&stage).start().unwrap();
    append_all(&mut writer(&stage), 0..2, b"");
    let mut reader = reader(&stage, Start::Beginning);
    assert_eq!(next(&mut reader), (0, 0));
    reader.stop_handle().stop();
    assert!(matches!(reader.recv_async().await, Err(Error::Stopped)));
    reader.stop_handle().resume();
    assert_eq!(timeout(LONG, reader.recv_async()).await.unwrap().unwrap().position(), 1);
}

#[tokio::test]
async fn tasks_on_one_thread_write_and_read_through_a_restart() {
    const COUNT: i64 = 2000;
    let stage = Stage::new();
    let running = spawn(&stage);
    let mut reader = Reader::builder(&stage.domain(), "orders").cursor("risk").open(LONG).unwrap();
    let mut writer = writer(&stage);
    let reading = tokio::spawn(async move {
        for flag in 0..COUNT {
            let mut entry = loop {
                match reader.recv_async().await {
                    Err(Error::Gap { .. }) => {}
                    entry => break entry.unwrap(),
                }
            };
            assert_eq!(entry.flag(), flag);
            entry.hold();
        }
        reader.finish_before(1500).unwrap();
        reader.save_cursor_async(LONG).await.unwrap();
    });
    let first = writer.append_async(numbered(0), b"").await.unwrap();
    writer.wait_async(first, LONG).await.unwrap();
    running.kill();
    for flag in 1..COUNT {
        writer.append_async(numbered(flag), b"").await.unwrap();
    }
    assert!(writer.flush_async(SHORT).await.unwrap_err().is_gone());
    let _running = spawn(&stage);
    tokio::spawn(async move { writer.flush_async(LONG).await }).await.unwrap().unwrap();
    timeout(LONG, reading).await.unwrap().unwrap();
    assert_eq!(journal::info(&stage.domain(), "orders", LONG).unwrap().cursors["risk"], 1500);
}

#[tokio::test]
async fn async_waits_end_by_cancelling_a_timeout_or_a_stop_and_change_nothing() {
    let stage = Stage::new();
    let (running, worker) = (spawn(&stage), stage.open("desk"));
    let mut reader = reader(&stage, Start::Beginning);
    let builder = Writer::builder(&worker, "orders").append_timeout(SHORT);
    let mut writer = builder.open(LONG).unwrap();
    running.stop();
    let filling = writer.append_async(numbered(0), &vec![0; FILLING_BYTES]).await.unwrap();
    assert!(timeout(Duration::ZERO, writer.append_async(numbered(-1), b"")).await.is_err());
    assert!(matches!(writer.append_async(numbered(-2), b"").await, Err(Error::TimedOut { .. })));
    assert!(timeout(SHORT, reader.recv_async()).await.is_err());

    let stops = [writer.stop_handle(), reader.stop_handle()];
    let (confirmed, received, ()) =
        tokio::join!(writer.wait_async(filling, LONG), timeout(LONG, reader.recv_async()), async {
            tokio::task::yield_now().await;
            stops.iter().for_each(nearwire::StopHandle::stop);
        });
    assert!(matches!(confirmed, Err(Error::Stopped)));
    assert!(matches!(received, Ok(Err(Error::Stopped))));
    drop(received);

    stops.iter().for_each(nearwire::StopHandle::resume);
    running.resume();
    writer.flush_async(LONG).await.unwrap();
    assert_eq!(writer.append_async(numbered(1), b"").await.unwrap().number(), 2);
    assert_eq!([next(&mut reader), next(&mut reader)], [(0, 0), (1, 1)]);
}
