//! What waits for an actor, and whether it is scheduled.
//!
//! One lock guards both, so whoever adds the first work to an idle mailbox is told to schedule it,
//! and the runner that finds none left marks it idle. So it has one runner at a time, and is never
//! idle with work that it would take.

use std::collections::VecDeque;

use crate::actor::sync::Mutex;

/// The priority of most letters, whose queue is not boxed.
const NORMAL: usize = 2;

/// An emptied queue gives back what it has grown by beyond this.
const CAPACITY_KEPT: usize = 64;

/// `L` is a letter, which counts against the limits. `S` is a signal, which overtakes all letters,
/// or a notice, which follows all earlier ones. `W` is a sender that was paused.
pub(crate) struct Mailbox<L, S, W>(Mutex<State<L, S, W>>);

struct State<L, S, W> {
    /// Each has a stamp, which says what came first.
    normal: VecDeque<(u64, L)>,
    rare: Option<Box<Rare<L, S, W>>>,
    stamp: u64,
    letters: u32,
    most_letters: u32,
    is_scheduled: bool,
    /// What its runner said last. If not, only signals and notices get it scheduled.
    takes_letters: bool,
    is_closed: bool,
}

struct Rare<L, S, W> {
    /// That for [`NORMAL`] stays empty.
    by_priority: [VecDeque<(u64, L)>; 4],
    signals: VecDeque<S>,
    notices: VecDeque<(u64, S)>,
    paused: Vec<W>,
}

pub(crate) enum Next<L, S> {
    Letter(L),
    Signal(S),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Full,
    Closed,
}

/// What a closed mailbox held.
pub(crate) struct Leftovers<L, S, W> {
    /// Each with its priority, in the order in which they came.
    pub(crate) letters: Vec<(usize, L)>,
    pub(crate) signals: Vec<S>,
    pub(crate) paused: Vec<W>,
}

impl<L, S, W> Mailbox<L, S, W> {
    /// It starts as scheduled.
    pub(crate) fn new() -> Self {
        let (normal, rare) = Default::default();
        Self(Mutex::new(State {
            normal,
            rare,
            stamp: 0,
            letters: 0,
            most_letters: 0,
            is_scheduled: true,
            takes_letters: true,
            is_closed: false,
        }))
    }

    /// Adds a letter, unless `limit` are there. If `threshold` were, asks `sender` whom to pause.
    /// Says whether the caller must schedule the actor.
    #[inline]
    pub(crate) fn push(
        &self,
        letter: L,
        priority: usize,
        (threshold, limit): (u32, u32),
        sender: impl FnOnce() -> Option<W>,
    ) -> Result<bool, (L, Refusal)> {
        let state = &mut *self.0.lock();
        if state.is_closed || state.letters >= limit {
            return Err((letter, if state.is_closed { Refusal::Closed } else { Refusal::Full }));
        }
        if let Some(sender) = (state.letters >= threshold).then(sender).flatten() {
            state.rare().paused.push(sender);
        }
        state.stamp += 1;
        state.letters += 1;
        state.most_letters = state.most_letters.max(state.letters);
        let letter = (state.stamp, letter);
        match priority {
            NORMAL => state.normal.push_back(letter),
            _ => state.rare().by_priority[priority].push_back(letter),
        }
        Ok(state.takes_letters && state.schedule())
    }

    /// Adds a signal or a notice, as `push` does a letter.
    pub(crate) fn signal(&self, signal: S, is_notice: bool) -> Result<bool, S> {
        let state = &mut *self.0.lock();
        let stamp = state.stamp;
        match (state.is_closed, is_notice) {
            (true, _) => return Err(signal),
            (_, true) => state.rare().notices.push_back((stamp, signal)),
            (_, false) => state.rare().signals.push_back(signal),
        }
        Ok(state.schedule())
    }

    /// For the runner alone. When it gets nothing, it is the runner no more. Senders that may go on
    /// are added to `released`.
    #[inline]
    pub(crate) fn pop(
        &self,
        takes_letters: bool,
        threshold: u32,
        released: &mut Vec<W>,
    ) -> Option<Next<L, S>> {
        let state = &mut *self.0.lock();
        state.takes_letters = takes_letters;
        let mut queue = &mut state.normal;
        if let Some(rare) = &mut state.rare {
            let Rare { by_priority, signals, notices, paused } = &mut **rare;
            let is_due = |(stamp, _): &mut (u64, S)| {
                by_priority
                    .iter()
                    .chain([&*queue])
                    .filter_map(VecDeque::front)
                    .all(|letter| letter.0 > *stamp)
            };
            if let Some(signal) =
                signals.pop_front().or_else(|| Some(notices.pop_front_if(is_due)?.1))
            {
                return Some(Next::Signal(signal));
            }
            if takes_letters && state.letters <= threshold / 2 + 1 {
                released.append(paused);
            }
            let levels = if queue.is_empty() { by_priority.len() } else { NORMAL };
            queue =
                by_priority[..levels].iter_mut().find(|queue| !queue.is_empty()).unwrap_or(queue);
        }
        let Some((_, letter)) = queue.pop_front_if(|_| takes_letters) else {
            state.is_scheduled = false;
            state.shrink();
            return None;
        };
        state.letters -= 1;
        Some(Next::Letter(letter))
    }

    /// Refuses all from now on, and stays scheduled, so that no one schedules it again.
    pub(crate) fn close(&self) -> Leftovers<L, S, W> {
        let state = &mut *self.0.lock();
        (state.is_closed, state.letters) = (true, 0);
        let normal = std::mem::take(&mut state.normal);
        let Rare { mut by_priority, signals, notices, paused } =
            state.rare.take().map_or_else(Rare::new, |rare| *rare);
        by_priority[NORMAL] = normal;
        let mut letters: Vec<_> = (by_priority.into_iter().enumerate())
            .flat_map(|(priority, queue)| {
                queue.into_iter().map(move |(stamp, letter)| (stamp, priority, letter))
            })
            .collect();
        letters.sort_by_key(|&(stamp, ..)| stamp);
        Leftovers {
            letters: letters.into_iter().map(|(_, priority, letter)| (priority, letter)).collect(),
            signals: signals
                .into_iter()
                .chain(notices.into_iter().map(|(_, notice)| notice))
                .collect(),
            paused,
        }
    }

    /// How many letters wait, and the most that ever have.
    pub(crate) fn depths(&self) -> [u32; 2] {
        let state = self.0.lock();
        [state.letters, state.most_letters]
    }

    /// How many letters wait, whether it is scheduled, and whether it takes letters.
    pub(crate) fn look(&self) -> (u32, bool, bool) {
        let state = self.0.lock();
        (state.letters, state.is_scheduled, state.takes_letters)
    }
}

impl<L, S, W> State<L, S, W> {
    fn rare(&mut self) -> &mut Rare<L, S, W> {
        self.rare.get_or_insert_with(|| Box::new(Rare::new()))
    }

    #[inline]
    fn schedule(&mut self) -> bool {
        !std::mem::replace(&mut self.is_scheduled, true)
    }

    #[inline]
    fn shrink(&mut self) {
        if self.letters == 0 {
            self.rare.take_if(|rare| rare.notices.is_empty() && rare.paused.is_empty());
            if self.normal.capacity() > CAPACITY_KEPT {
                self.normal.shrink_to(self.normal.capacity() / 2);
            }
        }
    }
}

impl<L, S, W> Rare<L, S, W> {
    fn new() -> Self {
        let (by_priority, signals, notices, paused) = Default::default();
        Self { by_priority, signals, notices, paused }
    }
}
