//! Which threads of a pool are idle.
//!
//! A thread adds itself here, then checks for work once more, and only then sleeps. Whoever adds work
//! then checks here for a thread to wake. A fence on each side ensures that one finds the other.

use crate::actor::sync::Mutex;
use crate::actor::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::actor::sync::atomic::{AtomicUsize, fence};

pub(crate) struct Idlers<T> {
    /// In the order in which they became idle.
    threads: Mutex<Vec<T>>,
    /// The length of `threads`, to read without the lock. Relaxed everywhere: the fences order it.
    count: AtomicUsize,
}

impl<T: Copy + PartialEq> Idlers<T> {
    pub(crate) fn new() -> Self {
        Self { threads: Mutex::new(Vec::new()), count: AtomicUsize::new(0) }
    }

    #[inline]
    pub(crate) fn add(&self, thread: T) {
        self.change(|threads| threads.push(thread));
        // SeqCst: pairs with the fence in `pick`.
        fence(SeqCst);
    }

    /// Removes a thread that is awake again, unless `pick` has removed that thread already.
    #[inline]
    pub(crate) fn remove(&self, thread: T) {
        self.change(|threads| {
            if let Some(index) = threads.iter().position(|&other| other == thread) {
                threads.remove(index);
            }
        });
    }

    /// Takes the idle thread with the highest score, for the caller to wake.
    #[inline]
    pub(crate) fn pick(&self, score: impl Fn(&T) -> u8) -> Option<T> {
        // SeqCst: pairs with the fence in `add`.
        fence(SeqCst);
        if self.count() == 0 {
            return None;
        }
        self.change(|threads| {
            let best = (0..threads.len()).max_by_key(|&index| score(&threads[index]))?;
            Some(threads.remove(best))
        })
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub(crate) fn any(&self, test: impl Fn(&T) -> bool) -> bool {
        self.count() > 0 && self.threads.lock().iter().any(test)
    }

    #[inline]
    fn change<R>(&self, change: impl FnOnce(&mut Vec<T>) -> R) -> R {
        let mut threads = self.threads.lock();
        let outcome = change(&mut threads);
        self.count.store(threads.len(), Relaxed);
        outcome
    }
}
