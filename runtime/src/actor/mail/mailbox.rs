//! What waits for an actor, and whether the actor is scheduled.
//!
//! One lock guards both. Whoever adds the first work to an idle mailbox is told to schedule the
//! actor, and the *runner*, the thread that then takes the turn, marks the mailbox idle when no work
//! is left. So an actor has one runner at a time, and is never idle with work that it would take.

use std::collections::VecDeque;

use crate::actor::sync::Mutex;

/// The priority of most inputs, whose queue is not boxed.
const NORMAL: usize = 2;

/// An emptied queue gives back memory until its capacity is down to this.
const CAPACITY_KEPT: usize = 64;

/// `I` is an input, which counts against the [`Limits`]. `E` is an event, which does not, and which
/// even a paused actor takes. `P` is a paused sender. They are parameters for the loom models.
pub(crate) struct Mailbox<I, E, P>(Mutex<State<I, E, P>>);

struct State<I, E, P> {
    /// The inputs of [`NORMAL`] priority.
    normal: VecDeque<Stamped<I>>,
    extras: Option<Box<Extras<I, E, P>>>,
    /// The stamp of the latest input.
    last_stamp: u64,
    /// How many inputs wait, and the most that ever have.
    queued: u32,
    most_queued: u32,
    is_scheduled: bool,
    /// As the runner last said. While this is false, only an event gets the actor scheduled.
    takes_inputs: bool,
    is_closed: bool,
}

/// The queues that most mailboxes never need, boxed to keep an idle actor small.
struct Extras<I, E, P> {
    /// Inputs, the most urgent queue first. The queue for [`NORMAL`] stays empty.
    by_priority: [VecDeque<Stamped<I>>; 4],
    overtaking_events: VecDeque<E>,
    /// Each event has the stamp of the last input that came before the event.
    ordered_events: VecDeque<Stamped<E>>,
    paused: Vec<P>,
}

/// Stamps rise with each input, and so give the order of arrival across queues.
struct Stamped<T> {
    stamp: u64,
    value: T,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// With this many inputs queued, the sender of another is paused.
    pub(crate) threshold: u32,
    /// With this many inputs queued, another is refused.
    pub(crate) limit: u32,
}

impl Limits {
    pub(crate) const NONE: Self = Self { threshold: u32::MAX, limit: u32::MAX };
}

/// When an event is taken, relative to the inputs.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    Overtaking,
    /// After all inputs that are queued now, whatever their priority.
    AfterInputs,
}

pub(crate) enum Next<I, E> {
    Input(I),
    Event(E),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Full,
    Closed,
}

/// What a closed mailbox held.
pub(crate) struct Leftovers<I, E, P> {
    /// Each with its priority, in the order of arrival.
    pub(crate) inputs: Vec<(usize, I)>,
    pub(crate) events: Vec<E>,
    pub(crate) paused: Vec<P>,
}

/// The state of a mailbox at one moment.
pub(crate) struct Snapshot {
    pub(crate) queued: u32,
    pub(crate) most_queued: u32,
    pub(crate) is_scheduled: bool,
    pub(crate) takes_inputs: bool,
}

impl<I, E, P> Mailbox<I, E, P> {
    /// A new mailbox counts as scheduled, so whoever spawns the actor must give it a first turn.
    pub(crate) fn new() -> Self {
        Self(Mutex::new(State {
            normal: VecDeque::new(),
            extras: None,
            last_stamp: 0,
            queued: 0,
            most_queued: 0,
            is_scheduled: true,
            takes_inputs: true,
            is_closed: false,
        }))
    }

    /// Adds an input, and returns whether the caller must schedule the actor. From the threshold
    /// on, `pause_sender` is asked whom to pause.
    #[inline]
    pub(crate) fn push(
        &self,
        input: I,
        priority: usize,
        limits: Limits,
        pause_sender: impl FnOnce() -> Option<P>,
    ) -> Result<bool, (I, Refusal)> {
        let state = &mut *self.0.lock();
        if state.is_closed {
            return Err((input, Refusal::Closed));
        }
        if state.queued >= limits.limit {
            return Err((input, Refusal::Full));
        }
        if state.queued >= limits.threshold
            && let Some(sender) = pause_sender()
        {
            state.extras().paused.push(sender);
        }
        state.last_stamp += 1;
        state.queued += 1;
        state.most_queued = state.most_queued.max(state.queued);
        let input = Stamped { stamp: state.last_stamp, value: input };
        match priority {
            NORMAL => state.normal.push_back(input),
            _ => state.extras().by_priority[priority].push_back(input),
        }
        Ok(state.takes_inputs && state.mark_scheduled())
    }

    /// Adds an event, and returns whether the caller must schedule the actor. A closed mailbox
    /// gives the event back.
    pub(crate) fn push_event(&self, event: E, order: Order) -> Result<bool, E> {
        let state = &mut *self.0.lock();
        if state.is_closed {
            return Err(event);
        }
        match order {
            Order::Overtaking => state.extras().overtaking_events.push_back(event),
            Order::AfterInputs => {
                let event = Stamped { stamp: state.last_stamp, value: event };
                state.extras().ordered_events.push_back(event);
            }
        }
        Ok(state.mark_scheduled())
    }

    /// Takes the next event or input. Only the runner may call this, and a runner that gets `None`
    /// is the runner no more. Paused senders that may go on are added to `released`.
    #[inline]
    pub(crate) fn pop(
        &self,
        takes_inputs: bool,
        threshold: u32,
        released: &mut Vec<P>,
    ) -> Option<Next<I, E>> {
        let state = &mut *self.0.lock();
        state.takes_inputs = takes_inputs;
        let mut queue = &mut state.normal;
        if let Some(extras) = &mut state.extras {
            if let Some(event) = extras.pop_event(queue) {
                return Some(Next::Event(event));
            }
            // The input that is about to be taken brings the mailbox down to half the threshold.
            if takes_inputs && state.queued <= threshold / 2 + 1 {
                released.append(&mut extras.paused);
            }
            queue = extras.most_urgent_queue(queue);
        }
        if takes_inputs && let Some(input) = queue.pop_front() {
            state.queued -= 1;
            return Some(Next::Input(input.value));
        }
        state.is_scheduled = false;
        state.shrink();
        None
    }

    /// Refuses everything from now on. The mailbox stays marked as scheduled, so that no one
    /// schedules the actor again.
    pub(crate) fn close(&self) -> Leftovers<I, E, P> {
        let state = &mut *self.0.lock();
        state.is_closed = true;
        state.queued = 0;
        let mut extras = state.extras.take().map_or_else(Extras::new, |extras| *extras);
        extras.by_priority[NORMAL] = std::mem::take(&mut state.normal);

        let mut inputs = Vec::new();
        for (priority, queue) in extras.by_priority.into_iter().enumerate() {
            inputs.extend(queue.into_iter().map(|input| (priority, input)));
        }
        inputs.sort_by_key(|(_, input)| input.stamp);
        let ordered_events = extras.ordered_events.into_iter().map(|event| event.value);
        Leftovers {
            inputs: inputs.into_iter().map(|(priority, input)| (priority, input.value)).collect(),
            events: extras.overtaking_events.into_iter().chain(ordered_events).collect(),
            paused: extras.paused,
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let State { queued, most_queued, is_scheduled, takes_inputs, .. } = *self.0.lock();
        Snapshot { queued, most_queued, is_scheduled, takes_inputs }
    }
}

impl<I, E, P> State<I, E, P> {
    fn extras(&mut self) -> &mut Extras<I, E, P> {
        self.extras.get_or_insert_with(|| Box::new(Extras::new()))
    }

    /// Returns true if the mailbox was idle until now.
    #[inline]
    fn mark_scheduled(&mut self) -> bool {
        !std::mem::replace(&mut self.is_scheduled, true)
    }

    /// Gives back memory that an empty mailbox does not need.
    #[inline]
    fn shrink(&mut self) {
        if self.queued > 0 {
            return;
        }
        if let Some(extras) = &self.extras
            && extras.ordered_events.is_empty()
            && extras.paused.is_empty()
        {
            self.extras = None;
        }
        if self.normal.capacity() > CAPACITY_KEPT {
            self.normal.shrink_to(self.normal.capacity() / 2);
        }
    }
}

impl<I, E, P> Extras<I, E, P> {
    fn new() -> Self {
        Self {
            by_priority: Default::default(),
            overtaking_events: VecDeque::new(),
            ordered_events: VecDeque::new(),
            paused: Vec::new(),
        }
    }

    /// Takes an overtaking event, or else an ordered one that no earlier input waits before.
    #[inline]
    fn pop_event(&mut self, normal: &VecDeque<Stamped<I>>) -> Option<E> {
        if let Some(event) = self.overtaking_events.pop_front() {
            return Some(event);
        }
        let stamp = self.ordered_events.front()?.stamp;
        let mut oldest_inputs = self.by_priority.iter().chain([normal]).filter_map(VecDeque::front);
        if oldest_inputs.any(|input| input.stamp <= stamp) {
            return None;
        }
        self.ordered_events.pop_front().map(|event| event.value)
    }

    /// The most urgent queue that has an input, or else `normal`.
    #[inline]
    fn most_urgent_queue<'a>(
        &'a mut self,
        normal: &'a mut VecDeque<Stamped<I>>,
    ) -> &'a mut VecDeque<Stamped<I>> {
        let levels = if normal.is_empty() { self.by_priority.len() } else { NORMAL };
        self.by_priority[..levels].iter_mut().find(|queue| !queue.is_empty()).unwrap_or(normal)
    }
}
