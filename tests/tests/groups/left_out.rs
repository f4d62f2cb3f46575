//! A publisher that cannot make a subscriber's ring.

use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::*;

/// More than a limited publisher can map.
const HUGE_RING_BYTES: usize = 256 << 20;

fn set_limit(resource: Resource, limit: Option<u64>) {
    let (_, most) = getrlimit(resource).unwrap();
    setrlimit(resource, limit.unwrap_or(most), most).unwrap();
}

/// Has all further memory locked, within a limit that holds for this thread even if it is root's.
fn lock_memory_within(limit_bytes: u64) {
    const VERSION_3: u32 = 0x2008_0522;
    const CAP_IPC_LOCK: u32 = 14;
    // The second is the effective, permitted and inheritable sets, for each half of the capabilities.
    let (mut header, mut sets) = ([VERSION_3, 0], [0_u32; 6]);
    let (_, most) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap();
    set_limit(Resource::RLIMIT_MEMLOCK, Some(limit_bytes.min(most)));
    // SAFETY: the two arrays have the sizes that version 3 reads and writes.
    unsafe {
        assert_eq!(libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets), 0);
        sets[0] &= !(1 << CAP_IPC_LOCK);
        assert_eq!(libc::syscall(libc::SYS_capset, &raw mut header, &raw const sets), 0);
        assert_eq!(libc::mlockall(libc::MCL_FUTURE), 0);
    }
}

/// In a role: takes the limit that it hears of upon itself, and has `publish` publish so many as it hears otherwise.
fn obey(mut publish: impl FnMut(i64) -> usize) {
    say("ready");
    let (mut flags, mut files) = (0.., Vec::new());
    loop {
        let mut reached = 0;
        match hear().as_str() {
            "memory" => {
                let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
                let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
                set_limit(Resource::RLIMIT_AS, Some(pages * 4096 + (160 << 20)));
            }
            "locked memory" => lock_memory_within(4 << 20),
            "file size" => set_limit(Resource::RLIMIT_FSIZE, Some(1 << 20)),
            "descriptors" => {
                set_limit(Resource::RLIMIT_NOFILE, Some(64));
                // Twice, since the service thread may have a file open for a moment.
                for _ in 0..2 {
                    files.extend(std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()));
                    std::thread::sleep(SHORT);
                }
            }
            "none" => {
                files.clear();
                // SAFETY: it takes no pointer.
                assert_eq!(unsafe { libc::munlockall() }, 0);
                set_limit(Resource::RLIMIT_AS, None);
                set_limit(Resource::RLIMIT_FSIZE, None);
            }
            count => reached = flags.by_ref().take(count.parse().unwrap()).map(&mut publish).sum(),
        }
        say(reached);
    }
}

fn plain_publisher() {
    let mut publisher = open("publisher").publisher("news").open().unwrap();
    obey(|flag| publisher.publish(numbered(flag), b"").unwrap());
}

fn actor_publisher() {
    struct Source;
    impl Actor for Source {
        type Message = i64;

        fn receive(&mut self, flag: i64, cx: &mut Context<Self>) -> Outcome {
            let mut packet = Packet::default();
            packet.flag = flag;
            let reached = cx.publish("news", &packet)?;
            cx.reply(reached);
            Ok(())
        }
    }
    let system = System::builder().threads(1).start().unwrap();
    let source = system.actor().name("publisher").spawn(Source).unwrap();
    obey(|flag| system.call(&source, flag, LONG).unwrap());
}

/// Gives how many messages have reached a subscriber, summed over the subscribers.
fn order(publisher: &mut Child, what: impl ToString) -> usize {
    publisher.tell(what);
    publisher.line().parse().unwrap()
}

fn huge_subscriber(stage: &Stage, subscription: Subscription<'_>) -> Worker {
    let worker = stage.domain().unnamed().ring_bytes(HUGE_RING_BYTES).open().unwrap();
    worker.subscribe(subscription).unwrap();
    worker
}

/// Asserts that notices come which name the publisher and the cause, and count so many messages.
#[track_caller]
fn assert_told(worker: &mut Worker, mut missed: u64, cause: &str) {
    while missed > 0 {
        let notice = worker.recv_timeout(LONG).unwrap_err();
        assert_says(&notice, &["publisher", "news@local", cause]);
        let Error::Missed { count, .. } = notice else { panic!("{notice}") };
        missed -= count;
    }
}

#[test]
fn the_others_go_on_and_the_subscriber_is_told_and_later_served() {
    let news = Subscription::new("news");
    let cases: [(fn(), _, _, _); 6] = [
        (plain_publisher, news, "memory", "memory"),
        (plain_publisher, news.lossy(4), "memory", "memory"),
        (plain_publisher, news, "locked memory", "ulimit -l"),
        (plain_publisher, news, "file size", "ulimit -f"),
        (actor_publisher, news, "memory", "memory"),
        (actor_publisher, news.lossy(4), "memory", "memory"),
    ];
    for (role, subscription, limit, cause) in cases {
        let stage = Stage::new();
        let mut publisher = stage.spawn_ready(role);
        let mut others = [(); 2].map(|()| subscriber(&stage, "news"));
        assert_eq!(order(&mut publisher, 1), 2);
        order(&mut publisher, limit);
        let mut huge = huge_subscriber(&stage, subscription);
        assert_eq!(order(&mut publisher, 20), 40);
        assert_told(&mut huge, 20, cause);
        assert_eq!(order(&mut publisher, 5), 10);
        order(&mut publisher, "none");
        assert_eq!(order(&mut publisher, 1), 3);
        assert_told(&mut huge, 5, cause);
        assert_eq!(flag(&mut huge), 26);
        for other in &mut others {
            (0..27).for_each(|number| assert_eq!(flag(other), number));
        }
    }
}

#[test]
fn with_no_descriptor_to_read_the_board_the_others_go_on_and_the_newcomer_is_told_later() {
    let stage = Stage::new();
    let (mut publisher, mut other) =
        (stage.spawn_ready(plain_publisher), subscriber(&stage, "news"));
    assert_eq!(order(&mut publisher, 1), 1);
    assert_eq!(flag(&mut other), 0);
    order(&mut publisher, "descriptors");
    let mut newcomer = subscriber(&stage, "news");
    assert_eq!(order(&mut publisher, 20), 20);
    (1..21).for_each(|number| assert_eq!(flag(&mut other), number));
    order(&mut publisher, "none");
    assert_told(&mut newcomer, 20, "descriptors");
    assert_eq!(order(&mut publisher, 1), 2);
    assert_eq!(flag(&mut newcomer), 21);
}

#[test]
fn an_actor_is_told_what_it_has_missed() {
    struct Sink(mpsc::Sender<Option<Error>>);
    impl Actor for Sink {
        type Message = Packet;

        fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
            cx.subscribe("news")?;
            Ok(self.0.send(None)?)
        }

        fn receive(&mut self, _: Packet, _: &mut Context<Self>) -> Outcome {
            Ok(self.0.send(None)?)
        }

        fn missed(&mut self, notice: Error, _: &mut Context<Self>) -> Outcome {
            Ok(self.0.send(Some(notice))?)
        }
    }
    let stage = Stage::new();
    let mut publisher = stage.spawn(|| {
        let mut publisher = open("publisher").publisher("news").open().unwrap();
        hear();
        assert_eq!(publisher.subscribers().unwrap(), 1);
        set_limit(Resource::RLIMIT_FSIZE, Some(4096));
        assert_eq!(publisher.publish("", b"").unwrap(), 0);
        set_limit(Resource::RLIMIT_FSIZE, None);
        assert_eq!(publisher.publish("", b"").unwrap(), 1);
    });
    let (system, (sender, heard)) = (system(&stage), mpsc::channel());
    system.spawn(Sink(sender)).unwrap();
    next(&heard);
    publisher.tell("");
    publisher.succeeds();
    let notice = [next(&heard), next(&heard)].into_iter().flatten().next().unwrap();
    assert!(matches!(notice, Error::Missed { count: 1, cause: Some(_), .. }), "{notice}");
}

#[test]
fn a_shared_ring_that_cannot_grow_fails_no_publication_and_its_readers_are_told() {
    let stage = Stage::new();
    let mut workers = [(); 2].map(|()| subscriber(&stage, "news"));
    let publisher = stage.spawn(|| {
        let mut publisher = open("publisher").publisher("news").open().unwrap();
        assert_eq!(publisher.publish(numbered(0), b"").unwrap(), 2);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let filter = SeccompFilter::new(
                    [(libc::SYS_madvise, Vec::new())].into(),
                    SeccompAction::Allow,
                    SeccompAction::Errno(libc::ENOMEM as u32),
                    std::env::consts::ARCH.try_into().unwrap(),
                );
                seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
                assert_eq!(publisher.publish(numbered(1), &[7; 50_000]).unwrap(), 0);
                assert_eq!(publisher.publish(numbered(2), b"").unwrap(), 2);
            });
        });
        assert_eq!(publisher.publish(numbered(3), &[7; 50_000]).unwrap(), 2);
    });
    publisher.succeeds();
    for worker in &mut workers {
        let (mut flags, mut missed) = (Vec::new(), 0);
        while flags.len() + missed < 4 {
            match worker.recv_timeout(LONG) {
                Ok(message) => flags.push(message.flag()),
                Err(Error::Missed { count, cause: Some(_), .. }) => missed += count as usize,
                Err(error) => panic!("{error}"),
            }
        }
        assert_eq!(flags, [0, 2, 3]);
    }
}
