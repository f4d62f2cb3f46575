//! A lock that costs its one [`Owner`] two plain stores and a load, and a rare [`Visitor`] a system call.
//!
//! It lets the service thread tidy up what a worker has left idle, with no locked instruction on the path of a
//! message.
//!
//! # Why it is sound
//!
//! The owner stores `is_busy` and then loads `state`. A visitor marks `state` and then loads `is_busy`.
//! With a full fence between the two steps on each side, one of them would see the other. Here the visitor pays for
//! both: `membarrier` returns only once every running thread of the process has passed a full fence, so the owner
//! need only keep the compiler from swapping its steps.
//!
//! Where `membarrier` is refused, `state` stays marked, and the owner passes through the visitors' mutex each time.

use std::cell::UnsafeCell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, PoisonError, Weak};
#[cfg(not(loom))]
use std::sync::{Mutex, MutexGuard};

#[cfg(loom)]
use loom::sync::{Mutex, MutexGuard};

use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::atomic::{AtomicBool, AtomicU32};
use crate::fork::Origin;

/// Marks a lock's state. No process has been forked so often.
const VISITED: u32 = 1 << 31;

#[repr(C)]
struct Lock<T, U> {
    /// Written by the owner. While it is set, no visit begins.
    is_busy: AtomicBool,
    /// The origin's number, perhaps with [`VISITED`]. So one comparison tells the owner that there has been no fork,
    /// and that there is no visit. Written by a visitor that holds `visit`.
    state: AtomicU32,
    /// What any thread may use at any time. It lies beside the words that the owner uses anyway.
    unlocked: U,
    has_barrier: bool,
    origin: Origin,
    /// Held for the length of a visit.
    visit: Mutex<()>,
    /// The owner drops it, and leaves `is_busy` set for good.
    value: UnsafeCell<ManuallyDrop<T>>,
}

// SAFETY: the protocol above gives the value to one thread at a time, and the unlocked part is only ever shared.
unsafe impl<T: Send, U: Sync> Sync for Lock<T, U> {}

impl<T, U> AsRef<U> for Lock<T, U> {
    fn as_ref(&self) -> &U {
        &self.unlocked
    }
}

impl<T, U> Lock<T, U> {
    fn exclude_visitors(&self) -> MutexGuard<'_, ()> {
        self.visit.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps visitors out, and waits for one that is in. Returns false in a forked child.
    #[inline(always)]
    fn enter(&self) -> bool {
        // Relaxed: the barrier orders it before the load.
        self.is_busy.store(true, Relaxed);
        barrier::light();
        // Acquire: pairs with the end of the last visit.
        self.state.load(Acquire) == Origin::number_here() || self.wait_for_visitor()
    }

    #[cold]
    #[inline(never)]
    fn wait_for_visitor(&self) -> bool {
        // A forked child has no visitor, and one in the parent may have held the mutex.
        if self.origin.is_inherited() {
            return false;
        }
        drop(self.exclude_visitors());
        true
    }

    /// # Safety
    ///
    /// The owner has [entered](Self::enter), and has no other borrow of the value.
    #[inline(always)]
    unsafe fn guard(&self) -> Entered<'_, T> {
        // SAFETY: no visit is going on or can begin.
        Entered { value: unsafe { &mut **self.value.get() }, is_busy: &self.is_busy }
    }
}

/// A lock's state between visits.
fn resting_state(origin: Origin, has_barrier: bool) -> u32 {
    if has_barrier { origin.number() } else { origin.number() | VISITED }
}

/// The side that uses the value all the time.
///
/// In a forked child the value may be half changed by a visit, so the caller must ask
/// [`is_inherited`](Self::is_inherited) first, or use [`try_enter`](Self::try_enter).
///
/// It may have an *unlocked part* `U`, such as counters, which other threads read with no visit.
pub struct Owner<T, U = ()>(Arc<Lock<T, U>>);

impl<T> Owner<T> {
    /// Puts a value under a lock.
    pub fn new(value: T) -> Self {
        Self::with_unlocked(value, ())
    }
}

impl<T: Send + 'static, U: Send + Sync + 'static> Owner<T, U> {
    /// Leads any thread to the unlocked part, until the owner is dropped.
    pub fn share_unlocked(&self) -> Weak<dyn AsRef<U> + Send + Sync> {
        Arc::<Lock<T, U>>::downgrade(&self.0)
    }
}

impl<T, U> Owner<T, U> {
    /// Puts a value under a lock, and another beside it.
    pub fn with_unlocked(value: T, unlocked: U) -> Self {
        let (origin, has_barrier) = (Origin::here(), barrier::is_available());
        Self(Arc::new(Lock {
            is_busy: AtomicBool::new(false),
            state: AtomicU32::new(resting_state(origin, has_barrier)),
            unlocked,
            has_barrier,
            origin,
            visit: Mutex::new(()),
            value: UnsafeCell::new(ManuallyDrop::new(value)),
        }))
    }

    /// The other side.
    pub fn visitor(&self) -> Visitor<T, U> {
        Visitor(Arc::downgrade(&self.0))
    }

    /// Whether this is a forked child of the process that made it.
    #[inline(always)]
    pub fn is_inherited(&self) -> bool {
        self.0.origin.is_inherited()
    }

    /// Gives the value, and keeps visitors out until the guard is dropped.
    #[inline(always)]
    pub fn enter(&mut self) -> Entered<'_, T> {
        self.0.enter();
        // SAFETY: `&mut self` excludes the owner's other borrows.
        unsafe { self.0.guard() }
    }

    /// The same, but gives nothing in a forked child.
    #[inline(always)]
    pub fn try_enter(&mut self) -> Option<Entered<'_, T>> {
        // SAFETY: `&mut self` excludes the owner's other borrows.
        if self.0.enter() { Some(unsafe { self.0.guard() }) } else { None }
    }

    /// As [`try_enter`](Self::try_enter), and also gives the unlocked part.
    #[inline(always)]
    pub fn try_enter_with_unlocked(&mut self) -> Option<(Entered<'_, T>, &U)> {
        let lock = &*self.0;
        // SAFETY: `&mut self` excludes the owner's other borrows.
        if lock.enter() { Some((unsafe { lock.guard() }, &lock.unlocked)) } else { None }
    }

    /// As [`enter`](Self::enter), but visitors stay out until [`leave`](Self::leave) or the end of a later guard.
    #[inline(always)]
    pub fn hold(&mut self) -> &mut T {
        let mut entered = ManuallyDrop::new(self.enter());
        let value: *mut T = &raw mut **entered;
        // SAFETY: the guard is never dropped, and what lets visitors in again needs `&mut self`.
        unsafe { &mut *value }
    }

    /// Lets visitors in again.
    #[inline(always)]
    pub fn leave(&mut self) {
        // Release: our use of the value comes before a visitor's.
        self.0.is_busy.store(false, Release);
    }

    /// Looks at the value through a shared reference, which takes the mutex. Gives nothing in a forked child.
    pub fn look<R>(&self, look: impl FnOnce(&T) -> R) -> Option<R> {
        if self.is_inherited() {
            return None;
        }
        let _visit = self.0.exclude_visitors();
        // SAFETY: the mutex excludes visitors and other looks, and `&self` the owner's mutable borrows.
        Some(look(unsafe { &*self.0.value.get() }))
    }
}

impl<T, U> Drop for Owner<T, U> {
    fn drop(&mut self) {
        // Relaxed: a forked child has one thread, and no visit can begin in it.
        if self.is_inherited() && self.0.state.load(Relaxed) & VISITED != 0 {
            return;
        }
        self.hold();
        // SAFETY: `is_busy` now stays set, so no one uses the value again.
        unsafe { ManuallyDrop::drop(&mut *self.0.value.get()) };
    }
}

impl<T, U> fmt::Debug for Owner<T, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}

/// The owner's access to the value, or to a part of it.
#[derive(Debug)]
pub struct Entered<'a, T> {
    /// A pointer, because a reference would claim the value until the guard's drop has returned.
    value: *mut T,
    is_busy: &'a AtomicBool,
}

// SAFETY: it stands for a `&mut T`.
unsafe impl<T: Send> Send for Entered<'_, T> {}
// SAFETY: it stands for a `&mut T`.
unsafe impl<T: Sync> Sync for Entered<'_, T> {}

impl<'a, T> Entered<'a, T> {
    /// Narrows the guard to a part of the value, if `choose` finds one.
    #[inline(always)]
    pub fn narrow<U>(
        mut self,
        choose: impl FnOnce(&mut T) -> Option<&mut U>,
    ) -> Option<Entered<'a, U>> {
        let value: *mut U = choose(&mut self)?;
        let is_busy = ManuallyDrop::new(self).is_busy;
        Some(Entered { value, is_busy })
    }

    /// Goes on into a lock that is a part of the value, if `enter` finds one, and keeps another part beside it.
    #[inline(always)]
    pub fn nest<V: 'a, U>(
        self,
        enter: impl FnOnce(&mut T) -> Option<(&mut V, Entered<'_, U>)>,
    ) -> Option<Nested<'a, V, U>>
    where
        T: 'a,
    {
        // SAFETY: only the two disjoint parts can keep this borrow. The inner guard is dropped before the outer one,
        // which takes the place of `self`.
        let (value, inner) = enter(unsafe { &mut *self.value })?;
        let outer = Entered { value, is_busy: ManuallyDrop::new(self).is_busy };
        Some(Nested { inner, outer })
    }
}

/// The owner's access to a value under two locks, one inside the other.
#[derive(Debug)]
pub struct Nested<'a, T, U> {
    inner: Entered<'a, U>,
    outer: Entered<'a, T>,
}

impl<T, U> Nested<'_, T, U> {
    /// The part of the outer value that was kept.
    #[inline(always)]
    pub fn outer(&mut self) -> &mut T {
        &mut self.outer
    }
}

impl<T, U> Deref for Nested<'_, T, U> {
    type Target = U;

    #[inline(always)]
    fn deref(&self) -> &U {
        &self.inner
    }
}

impl<T, U> DerefMut for Nested<'_, T, U> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut U {
        &mut self.inner
    }
}

/// Gives the guard that `enter` finds within `outer`, or else `outer` itself. The borrow checker cannot yet see that
/// a borrow which is returned on one path has ended on the other.
#[inline(always)]
pub fn enter_or_give_back<'a, O, T>(
    outer: &'a mut O,
    enter: impl for<'b> FnOnce(&'b mut O) -> Option<Entered<'b, T>>,
) -> Result<Entered<'a, T>, &'a mut O> {
    let outer: *mut O = outer;
    // SAFETY: `enter` works for any lifetime, so its borrow can live on only in the guard. With no guard it has
    // ended, and just one of the two borrows is in use at a time.
    unsafe { enter(&mut *outer).ok_or_else(|| &mut *outer) }
}

impl<T> Deref for Entered<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard has the value to itself while it lives.
        unsafe { &*self.value }
    }
}

impl<T> DerefMut for Entered<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard has the value to itself while it lives.
        unsafe { &mut *self.value }
    }
}

impl<T> Drop for Entered<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: our use of the value comes before a visitor's.
        self.is_busy.store(false, Release);
    }
}

/// The side that uses the value now and then, from any thread.
pub struct Visitor<T, U = ()>(Weak<Lock<T, U>>);

/// What came of a visit.
#[derive(Debug, PartialEq, Eq)]
pub enum Visit<R> {
    /// It was made, with this result.
    Made(R),
    /// The owner is using the value.
    Busy,
    /// The owner has been dropped.
    Gone,
}

impl<T, U> Visitor<T, U> {
    /// Runs `work` on the value, unless the owner is using it. An owner that comes meanwhile waits.
    pub fn visit<R>(&self, work: impl FnOnce(&mut T) -> R) -> Visit<R> {
        let Some(lock) = self.0.upgrade() else {
            return Visit::Gone;
        };
        // Relaxed: this look only spares a busy owner the barrier.
        if lock.is_busy.load(Relaxed) {
            return Visit::Busy;
        }
        let _visit = lock.exclude_visitors();
        // Relaxed: the barrier orders it before the load.
        lock.state.store(lock.origin.number() | VISITED, Relaxed);
        let is_ordered = !lock.has_barrier || barrier::heavy();
        // Acquire: pairs with the owner's leaving.
        let outcome = if is_ordered && !lock.is_busy.load(Acquire) {
            // SAFETY: the owner is out, and waits for the mutex if it comes.
            Visit::Made(work(unsafe { &mut *lock.value.get() }))
        } else {
            Visit::Busy
        };
        // Release: our use of the value comes before the owner's.
        lock.state.store(resting_state(lock.origin, lock.has_barrier), Release);
        outcome
    }
}

impl<T, U> fmt::Debug for Visitor<T, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visitor").finish_non_exhaustive()
    }
}

/// The two halves of a full fence.
#[cfg(not(loom))]
mod barrier {
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::compiler_fence;

    use libc::{
        MEMBARRIER_CMD_PRIVATE_EXPEDITED, MEMBARRIER_CMD_QUERY,
        MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, c_int, c_long,
    };

    fn membarrier(command: c_int) -> c_long {
        // SAFETY: it takes no pointer.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
    }

    pub(super) fn is_available() -> bool {
        let commands = membarrier(MEMBARRIER_CMD_QUERY);
        commands > 0 && commands & c_long::from(MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0
    }

    #[inline(always)]
    pub(super) fn light() {
        // SeqCst: the store must stay before the load.
        compiler_fence(SeqCst);
    }

    /// Returns false if the kernel refuses. Registering takes milliseconds, so it is left to the first visit.
    pub(super) fn heavy() -> bool {
        membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0
            || membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0
                && membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0
    }
}

/// loom knows no `membarrier`, so each half is what the two amount to.
#[cfg(loom)]
mod barrier {
    use crate::atomic::Ordering::SeqCst;
    use crate::atomic::fence;

    pub(super) fn is_available() -> bool {
        true
    }

    pub(super) fn light() {
        fence(SeqCst);
    }

    pub(super) fn heavy() -> bool {
        fence(SeqCst);
        true
    }
}
