//! Clients and brokers whose time of day is wrong.

use std::sync::atomic::AtomicI64;

use nix::libc;

use super::*;

/// By how much this process's time of day is wrong. Only roles set it.
static SKEW_SECONDS: AtomicI64 = AtomicI64::new(0);

const HOUR: i64 = 3600;

/// Takes the place of the C library's function in this executable, since no namespace has a time of day of its own.
///
/// # Safety
///
/// `time` must be writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> i32 {
    // SAFETY: the caller gives a writable `timespec`, and the kernel has filled it if the call has worked.
    unsafe {
        let status = libc::syscall(libc::SYS_clock_gettime, clock as libc::c_long, time) as i32;
        if status == 0 && clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += SKEW_SECONDS.load(Relaxed);
        }
        status
    }
}

fn set_skew(seconds: i64) {
    let before = std::time::SystemTime::now();
    let has_changed = SKEW_SECONDS.swap(seconds, Relaxed) != seconds;
    let change = before.elapsed().unwrap_or_else(|error| error.duration());
    assert_eq!(change.as_secs() > HOUR as u64 / 2, has_changed);
}

/// A process with a client of "a" and "b". For each line it takes that as its skew, and dispatches it as the value.
/// The client starts only at the first line.
fn start_writer(stage: &Stage) -> Child {
    stage.spawn(|| {
        let client = Client::builder().broker("a").broker("b").build().unwrap();
        loop {
            let skew = hear();
            set_skew(skew.parse().unwrap());
            client.start().unwrap();
            client.dispatch(Kind::State, "topic", &skew).unwrap();
            say("sent");
        }
    })
}

fn dispatch(writer: &mut Child, skew_seconds: i64) {
    writer.tell(skew_seconds);
    writer.expect("sent");
}

#[track_caller]
fn wait_for_value(client: &Client, value: impl ToString) {
    eventually(&format!("the value is {}", value.to_string()), || {
        let update = client.get("topic", LONG).unwrap();
        update.is_some_and(|update| update.payload() == value.to_string().as_bytes())
    });
}

#[test]
fn a_write_holds_if_its_clock_is_behind_and_its_writer_is_killed_before_any_welcome() {
    let stage = Stage::new();
    let brokers = [start_broker(&stage, "a"), start_broker(&stage, "b a")];
    let reader = of_both(&stage).start().unwrap();
    reader.set("topic", "earlier", LONG).unwrap();
    brokers.iter().for_each(Child::stop);
    let mut writer = start_writer(&stage);
    dispatch(&mut writer, -HOUR);
    writer.kill();
    brokers.iter().for_each(Child::resume);
    wait_for_value(&reader, -HOUR);
}

#[test]
fn writers_take_turns_through_a_failover_whether_their_clocks_are_behind_ahead_or_stepped() {
    let stage = Stage::new();
    let a = start_broker(&stage, "a");
    let _b = stage.spawn_ready(|| {
        set_skew(5 * HOUR);
        let system = System::start().unwrap();
        system.actor().name("b").spawn(Broker::new().peer("a").on_ready(|| say("ready"))).unwrap();
        system.wait();
    });
    let right = of_both(&stage).start().unwrap();
    let mut writers = [start_writer(&stage), start_writer(&stage)];
    let mut take_turns = |skews: [i64; 2]| {
        for (writer, skew) in writers.iter_mut().zip(skews) {
            dispatch(writer, skew);
            wait_for_value(&right, skew);
            right.dispatch(Kind::State, "topic", "right").unwrap();
            wait_for_value(&right, "right");
        }
    };
    take_turns([10 * HOUR, -HOUR]);
    take_turns([-20 * HOUR, 20 * HOUR]);
    a.kill();
    take_turns([30 * HOUR, -30 * HOUR]);
}

#[test]
fn a_new_write_wins_against_a_stored_one_though_the_time_of_day_has_gone_back() {
    let stage = Stage::new();
    for skew in [10 * HOUR, -HOUR] {
        let mut broker = stage.spawn_with(stage.folder().join("store").display(), || {
            set_skew(hear().parse().unwrap());
            let broker = Broker::new().store(argument()).unwrap().on_ready(|| say("ready"));
            let system = System::builder().threads(1).start().unwrap();
            system.actor().name("broker").spawn(broker).unwrap();
            system.wait();
        });
        broker.tell(skew);
        broker.expect("ready");
        // Unlike `set`, a dispatch is not made again if it loses.
        let writer = client(&stage).start().unwrap();
        writer.dispatch(Kind::State, "topic", &skew.to_string()).unwrap();
        writer.set("later", "", LONG).unwrap();
        wait_for_value(&writer, skew);
    }
}
