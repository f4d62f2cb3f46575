//! The production mailbox and idle list of actors, on loom's locks and atomics. A lost wake-up shows
//! as a deadlock, and two runners at once as a race.

#[path = "../src/actor/scheduling/idlers.rs"]
#[expect(dead_code, reason = "the models need only part of it")]
mod idlers;
#[path = "../src/actor/mail/mailbox.rs"]
#[expect(dead_code, reason = "the models need only part of it")]
mod mailbox;

/// The production files import `crate::actor::sync`.
mod actor {
    pub(crate) use super::sync;
}

mod sync {
    pub use loom::sync::atomic;

    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::AtomicUsize;
use loom::sync::atomic::Ordering::Relaxed;
use loom::thread;

use crate::idlers::Idlers;
use crate::mailbox::{Limits, Mailbox, Order};

const NORMAL_PRIORITY: usize = 2;

struct Actor {
    mailbox: Mailbox<u8, u8, ()>,
    /// Stands for the actor's state: loom fails the model if two threads touch this at once.
    state: UnsafeCell<()>,
    handled: AtomicUsize,
}

impl Actor {
    fn run(&self) {
        while self.mailbox.pop(true, 8, &mut Vec::new()).is_some() {
            // Relaxed: the count is read after the joins.
            self.state.with_mut(|_| self.handled.fetch_add(1, Relaxed));
        }
    }
}

#[test]
fn whoever_is_told_to_schedule_is_the_only_runner_and_nothing_is_left_behind() {
    loom::model(|| {
        let actor = Arc::new(Actor {
            mailbox: Mailbox::new(),
            state: UnsafeCell::new(()),
            handled: AtomicUsize::new(0),
        });
        let senders = [false, true].map(|is_event| {
            let actor = actor.clone();
            thread::spawn(move || {
                let must_schedule = if is_event {
                    actor.mailbox.push_event(0, Order::Overtaking).unwrap()
                } else {
                    actor.mailbox.push(0, NORMAL_PRIORITY, Limits::NONE, || None).unwrap()
                };
                if must_schedule {
                    actor.run();
                }
            })
        });
        actor.run();
        for sender in senders {
            sender.join().unwrap();
        }
        assert_eq!(actor.handled.load(Relaxed), 2);
    });
}

#[test]
fn a_sender_that_was_paused_is_released_once_the_mailbox_has_drained() {
    loom::model(|| {
        let mailbox = Arc::new(Mailbox::<u8, (), ()>::new());
        let other = mailbox.clone();
        let sender = thread::spawn(move || {
            let mut pauses = 0;
            for _ in 0..2 {
                let pause = || {
                    pauses += 1;
                    Some(())
                };
                other.push(0, NORMAL_PRIORITY, Limits { threshold: 1, limit: 8 }, pause).unwrap();
            }
            pauses
        });
        let mut released = Vec::new();
        mailbox.pop(true, 1, &mut released);
        let pauses = sender.join().unwrap();
        while mailbox.pop(true, 1, &mut released).is_some() {}
        assert_eq!(released.len(), pauses);
    });
}

#[test]
fn a_thread_that_goes_idle_finds_the_work_or_is_woken() {
    struct Pool {
        idlers: Idlers<u8>,
        queued: AtomicUsize,
    }

    loom::model(|| {
        let pool = Arc::new(Pool { idlers: Idlers::new(), queued: AtomicUsize::new(0) });
        let other = pool.clone();
        let sleeper = thread::current();
        thread::spawn(move || {
            // Relaxed, here and below, as in the scheduler: the fences must order the accesses.
            other.queued.store(1, Relaxed);
            if other.idlers.pick(|_| 0).is_some() {
                sleeper.unpark();
            }
        });
        pool.idlers.add(0);
        if pool.queued.load(Relaxed) == 0 {
            thread::park();
        }
        pool.idlers.remove(0);
        assert_eq!(pool.queued.load(Relaxed), 1);
    });
}
