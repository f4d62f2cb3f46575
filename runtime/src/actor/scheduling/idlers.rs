//! Which threads of a pool are idle.
//!
//! A thread lies down, then looks for work once more, and only then sleeps. Whoever adds work then
//! looks for a thread to wake. A fence on each side sees to it that one of them finds the other.

use crate::actor::sync::Mutex;
use crate::actor::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::actor::sync::atomic::{AtomicUsize, fence};

pub(crate) struct Idlers<T> {
    /// Latest last.
    threads: Mutex<Vec<T>>,
    /// Their number, to read without the lock. Relaxed everywhere: the fences order it.
    count: AtomicUsize,
}

impl<T: Copy + PartialEq> Idlers<T> {
    pub(crate) fn new() -> Self {
        Self { threads: Mutex::new(Vec::new()), count: AtomicUsize::new(0) }
    }

    #[inline]
    pub(crate) fn lie_down(&self, thread: T) {
        self.change(|threads| threads.push(thread));
        // SeqCst: pairs with the fence in `pick`.
        fence(SeqCst);
    }

    /// Returns false if it has been picked meanwhile.
    #[inline]
    pub(crate) fn get_up(&self, thread: T) -> bool {
        self.change(|threads| {
            threads.iter().position(|&other| other == thread).map(|at| threads.remove(at)).is_some()
        })
    }

    /// Takes the idle thread with the highest score, for the caller to wake.
    #[inline]
    pub(crate) fn pick(&self, score: impl Fn(&T) -> u8) -> Option<T> {
        // SeqCst: pairs with the fence in `lie_down`.
        fence(SeqCst);
        if self.count() == 0 {
            return None;
        }
        self.change(|threads| {
            (0..threads.len()).max_by_key(|&at| score(&threads[at])).map(|at| threads.remove(at))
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
