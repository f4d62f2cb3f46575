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
use crate::mailbox::{Mailbox, Next};

#[test]
fn whoever_is_told_to_schedule_is_the_only_runner_and_nothing_is_left_behind() {
    loom::model(|| {
        let actor =
            Arc::new((Mailbox::<u8, u8, ()>::new(), UnsafeCell::new(()), AtomicUsize::new(0)));
        let run =
            |(mailbox, state, handled): &(Mailbox<u8, u8, ()>, UnsafeCell<()>, AtomicUsize)| {
                while let Some(Next::Letter(_) | Next::Signal(_)) =
                    mailbox.pop(true, 8, &mut Vec::new())
                {
                    // Relaxed: it is read after the joins.
                    state.with_mut(|_| handled.fetch_add(1, Relaxed));
                }
            };
        let senders = [false, true].map(|is_signal| {
            let actor = actor.clone();
            thread::spawn(move || {
                let added = if is_signal {
                    actor.0.signal(0, false).ok()
                } else {
                    actor.0.push(0, 2, (8, 8), || None).ok()
                };
                if added.unwrap() {
                    run(&actor);
                }
            })
        });
        run(&actor);
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        assert_eq!(actor.2.load(Relaxed), 2);
    });
}

#[test]
fn a_sender_that_was_paused_is_released_once_the_mailbox_has_drained() {
    loom::model(|| {
        let mailbox = Arc::new(Mailbox::<u8, (), ()>::new());
        let other = mailbox.clone();
        let sender = thread::spawn(move || {
            let mut pauses = 0;
            (0..2).for_each(|_| {
                assert!(
                    other
                        .push(0, 2, (1, 8), || {
                            pauses += 1;
                            Some(())
                        })
                        .is_ok()
                )
            });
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
fn a_thread_that_lies_down_finds_the_work_or_is_woken() {
    loom::model(|| {
        let pool = Arc::new((Idlers::new(), AtomicUsize::new(0)));
        let (other, sleeper) = (pool.clone(), thread::current());
        thread::spawn(move || {
            // Relaxed, here and below, as in the scheduler: the fences must order it.
            other.1.store(1, Relaxed);
            if other.0.pick(|_| 0).is_some() {
                sleeper.unpark();
            }
        });
        pool.0.lie_down(0);
        if pool.1.load(Relaxed) == 0 {
            thread::park();
        }
        pool.0.get_up(0);
        assert_eq!(pool.1.load(Relaxed), 1);
    });
}
