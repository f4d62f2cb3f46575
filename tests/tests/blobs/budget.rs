//! The bound on a process's pools, and giving memory back.

use std::time::Duration;

use crate::*;

#[test]
fn past_the_budget_an_allocation_fails_with_the_need_and_the_limit_or_waits() {
    let stage = Stage::new();
    let (mut owner, mut holder) = (stage.open("owner"), Puppet::start(&stage, "holder"));
    owner.domain().set_blob_budget(2 * MIB).unwrap();
    let pool = owner.pool();
    let error = pool.allocate(3 * MIB).unwrap_err();
    assert!(
        matches!(error, Error::OverBudget { need_bytes, budget_bytes, .. } if (need_bytes, budget_bytes) == (3 * MIB, 2 * MIB))
    );
    assert_says(owner.send("holder", "", &vec![0; 3 * MIB]).unwrap_err(), &["budget of 2097152"]);

    owner.send("holder", with(&[filled(&pool, 2 * MIB, 0)]), b"").unwrap();
    holder.ask("recv");
    for when_full in [WhenFull::Fail, WhenFull::Timeout(Duration::from_millis(30))] {
        assert_says(
            pool.clone().when_full(when_full).allocate(MIB).unwrap_err(),
            &["1048576", "2097152"],
        );
        let error =
            owner.to("holder").unwrap().when_full(when_full).send("", &vec![0; MIB]).unwrap_err();
        assert!(matches!(error, Error::OverBudget { .. }), "{error}");
    }
    assert!(
        owner
            .to("holder")
            .unwrap()
            .when_full(WhenFull::Drop)
            .send("", &vec![0; MIB])
            .unwrap()
            .is_dropped()
    );
    owner.stop_handle().stop();
    assert!(matches!(pool.allocate(MIB), Err(Error::Stopped)));
    owner.stop_handle().resume();

    let waiter = std::thread::spawn(move || pool.allocate(MIB).unwrap().len());
    holder.does("drop 0");
    assert_eq!(waiter.join().unwrap(), MIB);
}

#[tokio::test]
async fn an_async_allocation_lets_the_task_run_that_frees_a_blob() {
    let stage = Stage::new();
    let worker = stage.open("worker");
    worker.domain().set_blob_budget(MIB).unwrap();
    let (pool, first) = (worker.pool(), worker.pool().allocate(MIB).unwrap());
    let (second, ()) = tokio::join!(pool.allocate_async(MIB), async {
        tokio::task::yield_now().await;
        drop(first);
    });
    assert_eq!(second.unwrap().len(), MIB);
}

#[test]
fn a_budget_of_one_frame_keeps_flowing_through_idle_forwarders() {
    let stage = Stage::new();
    let mut owner = stage.open("owner");
    let [mut b, mut c, mut d] = ["b", "c", "d"].map(|name| Puppet::start(&stage, name));
    owner.domain().set_blob_budget(MIB).unwrap();
    // Left to their ticks, the forwarders would take most of a second for each.
    let pool = owner.pool().when_full(WhenFull::Deadline(std::time::Instant::now() + LONG));
    for _ in 0..300 {
        owner.send("b", with(&[filled(&pool, MIB, 0)]), b"").unwrap();
        for (forwarder, next) in [(&mut b, "c"), (&mut c, "d")] {
            forwarder.ask("recv");
            forwarder.does(format!("send 0 {next}"));
            forwarder.does("drop 0");
        }
        d.ask("recv");
        d.does("drop 0");
    }
}

#[test]
fn idle_segments_go_back_to_the_kernel_in_every_process_that_saw_them() {
    let stage = Stage::new();
    let mut all = ["a", "b", "c"].map(|name| Puppet::start(&stage, name));
    all[0].does("make 1 1000000");
    for (from, to) in [(0, "b"), (1, "c")] {
        all[from].does(format!("send 1 {to}"));
        all[from + 1].ask("recv");
        all[from + 1].does("check");
    }
    assert!(all.iter().all(|puppet| segments(&puppet.0) > 0));
    let descriptors = all[2].0.resources().descriptors;
    all.iter_mut().for_each(|puppet| puppet.does("drop 1"));
    eventually("they are unmapped", || all.iter().all(|puppet| segments(&puppet.0) == 0));
    eventually("they are closed", || all[2].0.resources().descriptors == descriptors - 1);
}

#[test]
fn large_payloads_to_a_stopped_receiver_fill_its_ring_and_not_the_budget() {
    let stage = Stage::new();
    let (mut source, sink) = (stage.open("source"), Puppet::start(&stage, "sink"));
    sink.0.stop();
    let (mut sender, payload) =
        (source.to("sink").unwrap().when_full(WhenFull::Fail), vec![0; MIB]);
    let error = std::iter::repeat_with(|| sender.send("", &payload)).find_map(Result::err).unwrap();
    assert!(matches!(error, Error::Full { .. }), "{error}");
    assert!((20 * MIB..=24 * MIB).contains(&source.domain().blob_usage().unwrap().used_bytes));
}

#[test]
fn blobs_of_ever_changing_sizes_keep_the_pool_level() {
    let stage = Stage::new();
    let worker = stage.open("worker");
    let (mut random, mut held) = (fastrand::Rng::with_seed(1), Vec::new());
    for round in 0..50_000 {
        let align = 1 << random.u32(..=12);
        let mut blob = worker.pool().align(align).allocate(random.usize(1..100_000)).unwrap();
        assert!(blob.as_ptr().addr().is_multiple_of(align));
        let last = blob.len() - 1;
        (blob[0], blob[last]) = (round as u8, round as u8);
        held.push((round as u8, blob));
        if held.len() > 100 {
            let (byte, blob) = held.swap_remove(random.usize(..held.len()));
            assert_eq!([blob[0], blob[blob.len() - 1]], [byte; 2]);
        }
    }
    // About 5 MB are in use at any time.
    assert!(worker.domain().blob_usage().unwrap().pooled_bytes <= 16 * MIB);
}

#[test]
fn a_payload_that_its_own_blobs_leave_no_room_for_is_refused_at_once() {
    let stage = Stage::new();
    let (mut source, _sink) = (stage.open("source"), stage.open("sink"));
    source.domain().set_blob_budget(MIB).unwrap();
    let blobs = [filled(&source.pool(), MIB / 2, 0)];
    let error = source.send("sink", with(&blobs), &vec![0; MIB / 2]).unwrap_err();
    assert!(matches!(error, Error::OverBudget { .. }), "{error}");
}
