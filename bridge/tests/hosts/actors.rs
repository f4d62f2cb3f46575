//! Actors, and their moves between hosts.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nearwire::actor::{Actor, Addr, Context, Movable, Outcome, System};
use serde::{Deserialize, Serialize};

use crate::*;

pub fn system(domain: &Domain) -> System {
    let system = System::builder().domain(domain).threads(1).start().unwrap();
    system.register::<Counter>();
    system
}

/// Takes each sender's numbers in order, and answers a call with how many it has had and where it is.
#[derive(Default, Serialize, Deserialize)]
pub struct Counter([u64; 9]);

impl Actor for Counter {
    type Message = Option<(usize, u64)>;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        Ok(cx.subscribe("numbers")?)
    }

    fn receive(&mut self, message: Self::Message, cx: &mut Context<Self>) -> Outcome {
        match message {
            Some((sender, number)) => {
                assert_eq!(number, self.0[sender], "from {sender}");
                self.0[sender] += 1;
            }
            None => cx.reply((self.0, cx.domain().host()?)),
        }
        Ok(())
    }
}

impl Movable for Counter {
    const KIND: &str = "counter";
}

pub fn ask(system: &System) -> ([u64; 9], String) {
    system.call(&Addr::<Option<(usize, u64)>>::named("counter"), None, LONG).unwrap()
}

#[test]
fn an_actor_moves_round_three_hosts_while_workers_and_actors_on_each_send_to_it() {
    let endpoint = endpoint();
    let hosts = [("a", "listen"), ("b", "connect"), ("c", "connect")]
        .map(|(name, how)| Host::start(&format!("--host {name} --{how} {endpoint}")));
    let systems = hosts.each_ref().map(|host| system(&host.domain()));
    let counter = systems[0].actor().name("counter").spawn_movable(Counter::default()).unwrap();
    for (host, other) in
        hosts.iter().flat_map(|host| systems.iter().map(move |other| (host, other)))
    {
        host.open_for("counter").wait_for(other.reference(), LONG).unwrap();
    }
    let mut watcher = hosts[2].open("watcher");
    watcher.monitor("counter").unwrap();
    let is_over = &AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let senders = [0, 1, 2, 3, 4, 5, 6, 7, 8].map(|sender| {
            let (mut worker, system) =
                (hosts[sender % 3].open_for("counter"), &systems[sender % 3]);
            let addr = Addr::<Option<(usize, u64)>>::named("counter");
            let mut publisher = worker.publisher("numbers").open().unwrap();
            scope.spawn(move || {
                let mut number = 0;
                while !is_over.load(SeqCst) {
                    match sender {
                        6.. => assert_eq!(
                            publisher.publish_serde("", &Some((sender, number))).unwrap(),
                            1
                        ),
                        0..3 => {
                            _ = worker
                                .to("counter")
                                .unwrap()
                                .send_serde("", &Some((sender, number)))
                                .unwrap()
                        }
                        _ => system.send(&addr, Some((sender, number))).unwrap(),
                    }
                    number += 1;
                    std::thread::sleep(Duration::from_micros(500));
                }
                number
            })
        });
        let moves = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for to in [1, 2, 0, 2, 1, 0, 1] {
                std::thread::sleep(SHORT / 4);
                systems[0].move_to(&counter, systems[to].reference(), LONG).unwrap();
                assert_eq!(ask(&systems[0]).1, ["a", "b", "c"][to]);
            }
        }));
        is_over.store(true, SeqCst);
        moves.unwrap();
        senders.map(|sender| sender.join().unwrap())
    });
    eventually("all has been handled", || ask(&systems[2]).0 == sent);
    systems[0].exit("counter", Reason::Shutdown).unwrap();
    assert_eq!(ending(&mut watcher), Reason::Shutdown);
    for host in &hosts {
        eventually("the name is free", || host.domain().find("counter").is_err());
        assert!(!host.log().contains("warning"), "{}", host.log());
    }
}

#[test]
fn an_actor_stays_if_it_is_in_the_domain_local_or_its_name_is_not_exported() {
    let (a, b) = pair_with("", "--export door");
    let (here, there) = (system(&a.domain_named("local")), system(&b.domain()));
    let counter = here.actor().name("counter").spawn_movable(Counter::default()).unwrap();
    there.actor().name("door").spawn(Counter::default()).unwrap();
    a.open_for("door");
    assert_says(
        here.move_to(&counter, there.reference(), LONG).unwrap_err(),
        &["stays on its host"],
    );
    assert_eq!(ask(&here).1, "a");
    let open = system(&a.domain());
    let counter = open.actor().name("counter").spawn_movable(Counter::default()).unwrap();
    assert_says(open.move_to(&counter, "door", LONG).unwrap_err(), &["exported"]);
    assert_eq!(ask(&open).1, "a");
}

#[test]
fn actors_throttle_each_other_and_go_on_after_an_outage() {
    let (a, b, wire) = Wire::pair("--unreachable-after 3s");
    let (here, there) = (system(&a.domain()), system(&b.domain()));
    let spawned = there.actor().name("counter").mailbox(8, 64).spawn(Counter::default()).unwrap();
    let counter = Addr::<Option<(usize, u64)>>::from(spawned.reference().unwrap().clone());
    a.open_for("counter");
    (0..2000).for_each(|number| here.send(&counter, Some((0, number))).unwrap());
    assert_eq!(ask(&here).0[0], 2000);
    wire.reset(true);
    let call = || here.call::<_, ([u64; 9], String)>(&counter, None, LONG);
    assert_says(call().unwrap_err(), &["unreachable"]);
    assert_says(call().unwrap_err(), &["unreachable"]);
    wire.reset(false);
    eventually("it answers again", || call().is_ok());
}

/// Takes numbers in order, slowly, and answers a call with how many it has had.
#[derive(Serialize, Deserialize)]
struct Reader(u64);

impl Actor for Reader {
    type Message = Option<(u64, String)>;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        Ok(cx.subscribe("pages")?)
    }

    fn receive(&mut self, message: Self::Message, cx: &mut Context<Self>) -> Outcome {
        match message {
            Some((number, _)) => {
                assert_eq!(number, self.0);
                self.0 += 1;
                std::thread::sleep(Duration::from_micros(500));
            }
            None => cx.reply(self.0),
        }
        Ok(())
    }
}

impl Movable for Reader {
    const KIND: &str = "reader";
}

#[test]
fn an_actor_moves_while_a_history_of_many_rings_comes_from_another_host() {
    const PAGES: u64 = 4000;
    let (a, b) = pair();
    let mut publisher = a.open("press").publisher("pages").history(PAGES as usize).open().unwrap();
    for number in 0..PAGES {
        publisher.publish_serde("", &Some((number, "x".repeat(2000)))).unwrap();
    }
    let systems = [(); 2].map(|()| system(&b.domain()));
    systems.iter().for_each(System::register::<Reader>);
    let reader = systems[0].actor().mailbox(8, 1 << 16).spawn_movable(Reader(0)).unwrap();
    let count = || systems[0].call::<_, u64>(&reader, None, LONG).unwrap();
    eventually("it has begun", || count() > 0);
    // The second must wait until the publisher has followed the first.
    for to in [1, 0] {
        systems[0].move_to(&reader, systems[to].reference(), LONG).unwrap();
    }
    eventually("it has read all", || count() == PAGES);
}

#[test]
fn a_link_that_breaks_in_a_ring_with_next_rings_is_reported() {
    let (a, b) = pair_with("", "--blob-budget 1MiB");
    let (system, mut sink) = (system(&a.domain()), b.open("sink"));
    let to = Addr::<String>::from(system.wait_for("sink", LONG).unwrap());
    system.send(&to, String::new()).unwrap();
    sink.recv_timeout(LONG).unwrap();
    // So that the first ring is still being read when the other bridge refuses what is in it.
    b.signal(nix::sys::signal::Signal::SIGSTOP);
    let burst = system.actor().spawn_fn(move |(): (), cx| {
        let sizes = [10_000; 30].into_iter().chain([2 << 20]).chain([10_000; 300]);
        sizes.for_each(|size| cx.send(&to, "x".repeat(size)).unwrap());
        cx.reply(());
        Ok(())
    });
    system.call::<(), ()>(&burst.unwrap(), (), LONG).unwrap();
    b.signal(nix::sys::signal::Signal::SIGCONT);
    let mut error = None;
    eventually("a send fails", || {
        while let Ok(Some(_)) = sink.try_recv() {}
        error = system.send(&Addr::named("sink"), String::new()).err();
        error.is_some()
    });
    assert_says(error.unwrap().error, &["--blob-budget"]);
}
