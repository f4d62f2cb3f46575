//! Which member of one queue has which message. These are the decisions, with no ring and no clock: what members have
//! done comes in by the `handle_*` methods, and the caller sends what it is told to.
//!
//! A message is a [`Job`], and is in exactly one place: with a member, waiting for one, or set aside.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::pace::Prefetch;
use crate::Priority;
use crate::types::priority::PRIORITIES;

/// A message is set aside once so many members have ended between receiving and finishing it.
pub(super) const MOST_ENDED_MEMBERS: u8 = 3;

/// A member that has unsubscribed keeps its messages for as long as it finishes one within each such time.
pub(super) const LEAVING_TIME: Duration = Duration::from_secs(2);

/// How long a member gets nothing after its link has failed. One that has ended is off the board by then.
const REST: Duration = Duration::from_millis(100);

/// A job moves from list to list, so it is always in a box.
#[derive(Debug)]
pub(super) struct Job<M> {
    pub(super) message: M,
    pub(super) priority: Priority,
    /// Whether it has been sent before, so that a member may have handled it.
    pub(super) is_redelivered: bool,
    ended_members: u8,
}

impl<M> Job<M> {
    pub(super) fn new(message: M, priority: Priority) -> Box<Self> {
        Box::new(Self { message, priority, is_redelivered: false, ended_members: 0 })
    }

    /// Makes a finished job ready for another message.
    #[inline(always)]
    pub(super) fn renew(&mut self, priority: Priority) {
        (self.priority, self.is_redelivered, self.ended_members) = (priority, false, 0);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Ready,
    /// It gets nothing until then.
    Resting(Instant),
    /// It is off the board, and keeps its messages until then.
    Leaving(Instant),
}

/// A member with its messages. `C` is what the caller reaches it by.
#[derive(Debug)]
pub(super) struct Assignee<C, M> {
    pub(super) contact: C,
    standing: Standing,
    prefetch: Prefetch,
    /// How many jobs it has, at all priorities.
    load: usize,
    /// For each priority: how many messages it has finished on its present link, and the jobs that follow those.
    finished: [u64; PRIORITIES],
    jobs: [VecDeque<Box<Job<M>>>; PRIORITIES],
}

impl<C, M> Assignee<C, M> {
    pub(super) fn is_subscribed(&self) -> bool {
        !matches!(self.standing, Standing::Leaving(_))
    }

    pub(super) fn unfinished(&self, priority: Priority) -> u64 {
        self.jobs[priority as usize].len() as u64
    }

    pub(super) fn finished(&self, priority: Priority) -> u64 {
        self.finished[priority as usize]
    }

    /// How many messages its present link has carried.
    pub(super) fn sent(&self, priority: Priority) -> u64 {
        self.finished(priority) + self.unfinished(priority)
    }
}

/// Whom a message is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Choice {
    /// The member with this index.
    Member(usize),
    /// The members that want it have no room, or the queue has no member.
    Full,
    /// The queue has members, and none wants it.
    #[default]
    Unwanted,
}

#[derive(Debug)]
pub(super) struct Assignments<C, M> {
    pub(super) members: Vec<Assignee<C, M>>,
    /// The index at which the next choice starts, so that members with equal loads take turns.
    turn: usize,
    /// The jobs that go to the next members with room, before any new message: first those that have been sent before,
    /// and then those that have not.
    redeliveries: VecDeque<Box<Job<M>>>,
    unsent: VecDeque<Box<Job<M>>>,
    /// The jobs that wait for a new member, because no present one wants them.
    unwanted: Vec<Box<Job<M>>>,
    set_aside: Vec<M>,
}

impl<C, M> Default for Assignments<C, M> {
    fn default() -> Self {
        let (members, redeliveries, unsent, unwanted, set_aside) = Default::default();
        Self { members, turn: 0, redeliveries, unsent, unwanted, set_aside }
    }
}

/// Giving work out.
impl<C, M> Assignments<C, M> {
    /// Chooses the member with the fewest unfinished messages, among those that want a message and have room.
    #[inline(always)]
    pub(super) fn choose(&self, wants: impl Fn(&C) -> bool) -> Choice {
        let (mut chosen, mut least_load) = (None, usize::MAX);
        let mut at = self.turn;
        for _ in 0..self.members.len() {
            if at >= self.members.len() {
                at = 0;
            }
            let member = &self.members[at];
            if member.load < least_load.min(member.prefetch.messages)
                && matches!(member.standing, Standing::Ready)
                && wants(&member.contact)
            {
                (chosen, least_load) = (Some(at), member.load);
            }
            at += 1;
        }
        match chosen {
            Some(at) => Choice::Member(at),
            None => self.why_none(wants),
        }
    }

    #[cold]
    fn why_none(&self, wants: impl Fn(&C) -> bool) -> Choice {
        let is_unwanted = self.subscribers().next().is_some() && !self.subscribers().any(wants);
        if is_unwanted { Choice::Unwanted } else { Choice::Full }
    }

    /// Takes note that a job has been sent to a member.
    #[inline(always)]
    pub(super) fn assign(&mut self, at: usize, job: Box<Job<M>>) {
        let member = &mut self.members[at];
        member.jobs[job.priority as usize].push_back(job);
        member.load += 1;
        self.turn = at + 1;
    }

    /// Has a new job wait for a member.
    pub(super) fn postpone(&mut self, job: Box<Job<M>>) {
        self.unsent.push_back(job);
    }

    /// Gives the next waiting job that a member has room for, with that member. The caller must
    /// [assign](Self::assign) the job, [put it back](Self::put_back) or [set it aside](Self::set_aside).
    pub(super) fn poll_waiting(
        &mut self,
        wants: impl Fn(&C, &M) -> bool,
    ) -> Option<(usize, Box<Job<M>>)> {
        loop {
            let job = self.redeliveries.pop_front().or_else(|| self.unsent.pop_front())?;
            match self.choose(|contact| wants(contact, &job.message)) {
                Choice::Member(at) => return Some((at, job)),
                Choice::Full => {
                    self.put_back(job);
                    return None;
                }
                Choice::Unwanted => self.unwanted.push(job),
            }
        }
    }

    /// Has a job wait ahead of the others of its kind.
    pub(super) fn put_back(&mut self, job: Box<Job<M>>) {
        let jobs = if job.is_redelivered { &mut self.redeliveries } else { &mut self.unsent };
        jobs.push_front(job);
    }

    /// Puts back the jobs that no member has wanted, which are older than those that wait.
    fn offer_unwanted_again(&mut self) {
        while let Some(job) = self.unwanted.pop() {
            self.put_back(job);
        }
    }

    pub(super) fn set_aside(&mut self, message: M) {
        self.set_aside.push(message);
    }

    /// Gives a message that no further member will get.
    pub(super) fn poll_set_aside(&mut self) -> Option<M> {
        self.set_aside.pop()
    }

    /// How many jobs must go before a new message may.
    #[inline(always)]
    pub(super) fn waiting(&self) -> usize {
        self.redeliveries.len() + self.unsent.len()
    }

    /// How many jobs no member has.
    pub(super) fn unassigned(&self) -> usize {
        self.waiting() + self.unwanted.len()
    }

    pub(super) fn unfinished(&self) -> usize {
        self.unassigned() + self.members.iter().map(|member| member.load).sum::<usize>()
    }

    pub(super) fn subscribers(&self) -> impl Iterator<Item = &C> {
        self.members.iter().filter(|member| member.is_subscribed()).map(|member| &member.contact)
    }

    /// Whether only [time](Self::handle_time) will change a member's standing.
    pub(super) fn awaits_time(&self) -> bool {
        self.members.iter().any(|member| member.standing != Standing::Ready)
    }
}

/// What members do.
impl<C, M> Assignments<C, M> {
    /// A new member has subscribed. `prefetch` is `None` for the default.
    pub(super) fn handle_new_member(&mut self, contact: C, prefetch: Option<usize>, now: Instant) {
        self.members.push(Assignee {
            contact,
            standing: Standing::Ready,
            prefetch: Prefetch::new(prefetch, now),
            load: 0,
            finished: [0; PRIORITIES],
            jobs: Default::default(),
        });
        self.offer_unwanted_again();
    }

    /// A known member is on the board, perhaps again or with other terms.
    pub(super) fn handle_listed(&mut self, at: usize, prefetch: Option<usize>, now: Instant) {
        let member = &mut self.members[at];
        if !member.is_subscribed() {
            member.standing = Standing::Ready;
        }
        if member.prefetch.chosen() != prefetch {
            member.prefetch = Prefetch::new(prefetch, now);
        }
        self.offer_unwanted_again();
    }

    /// A member is off the board. It may have ended, or it may go on to finish what it has.
    pub(super) fn handle_unlisted(&mut self, at: usize, now: Instant) {
        let member = &mut self.members[at];
        if member.is_subscribed() {
            member.standing = Standing::Leaving(now + LEAVING_TIME);
        }
    }

    /// A member says that it has finished `count` messages of a priority on its link. `recycle` gets those for which
    /// that is news.
    #[inline]
    pub(super) fn handle_finished(
        &mut self,
        at: usize,
        (priority, count): (Priority, u64),
        now: Instant,
        mut recycle: impl FnMut(Box<Job<M>>),
    ) {
        let member = &mut self.members[at];
        let news = count.saturating_sub(member.finished(priority)).min(member.unfinished(priority));
        for job in member.jobs[priority as usize].drain(..news as usize) {
            recycle(job);
        }
        member.finished[priority as usize] += news;
        member.load -= news as usize;
        member.prefetch.note_finished(news as usize, now);
        if news > 0 && !member.is_subscribed() {
            member.standing = Standing::Leaving(now + LEAVING_TIME);
        }
    }

    /// A member's ring cannot take a message just now. It is tried again at the next [time](Self::handle_time).
    pub(super) fn handle_full_ring(&mut self, at: usize, now: Instant) {
        self.rest(at, now);
    }

    /// A member cannot be sent to, though it may still finish what it has.
    pub(super) fn handle_failure(&mut self, at: usize, now: Instant) {
        self.rest(at, now + REST);
    }

    fn rest(&mut self, at: usize, until: Instant) {
        let member = &mut self.members[at];
        if member.is_subscribed() {
            member.standing = Standing::Resting(until);
        }
    }

    /// A member's link has ended, and the caller has [told](Self::handle_finished) of all that was finished on it. The
    /// member's next link counts from zero. The end counts against the messages up to `received`, at each priority.
    pub(super) fn handle_end(&mut self, at: usize, received: [u64; PRIORITIES], now: Instant) {
        self.take_back(at, received);
        self.handle_failure(at, now);
    }

    fn take_back(&mut self, at: usize, received: [u64; PRIORITIES]) {
        let member = &mut self.members[at];
        for (priority, jobs) in member.jobs.iter_mut().enumerate() {
            for (sequence, mut job) in (member.finished[priority] + 1..).zip(jobs.drain(..)) {
                job.is_redelivered = true;
                job.ended_members += u8::from(sequence <= received[priority]);
                if job.ended_members < MOST_ENDED_MEMBERS {
                    self.redeliveries.push_back(job);
                } else {
                    self.set_aside.push(job.message);
                }
            }
        }
        (member.finished, member.load) = ([0; PRIORITIES], 0);
    }

    /// Ends the rests that are over. Removes the members that have left, and have finished or run out of time: `close`
    /// gets their contacts. The indices of the others may change.
    pub(super) fn handle_time(&mut self, now: Instant, mut close: impl FnMut(C)) {
        for at in (0..self.members.len()).rev() {
            let member = &mut self.members[at];
            match member.standing {
                Standing::Resting(until) if until <= now => member.standing = Standing::Ready,
                Standing::Leaving(until) if until <= now || member.load == 0 => {
                    self.take_back(at, [0; PRIORITIES]);
                    close(self.members.swap_remove(at).contact);
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redeliveries_go_before_the_new_jobs_that_wait() {
        let (mut queue, now) = (Assignments::<(), u32>::default(), Instant::now());
        let job = |number| Job::new(number, Priority::Normal);
        queue.handle_new_member((), Some(2), now);
        queue.assign(0, job(0));
        queue.assign(0, job(1));
        queue.postpone(job(3));
        queue.handle_end(0, [0; PRIORITIES], now);
        // As when it is the sending of a new job that finds the member's end.
        queue.put_back(job(2));
        queue.handle_new_member((), Some(4), now);
        let sent = std::iter::from_fn(|| queue.poll_waiting(|(), _| true));
        let sent: Vec<_> = sent.map(|(_, job)| (job.message, job.is_redelivered)).collect();
        assert_eq!(sent, [(0, true), (1, true), (2, false), (3, false)]);
    }

    #[test]
    fn jobs_that_no_member_has_wanted_keep_their_place_for_the_next_member() {
        let (mut queue, now) = (Assignments::<u32, u32>::default(), Instant::now());
        let is_at_least = |least: &u32, number: &u32| number >= least;
        queue.handle_new_member(2, Some(1), now);
        (0..4).for_each(|number| queue.postpone(Job::new(number, Priority::Normal)));
        let (at, job) = queue.poll_waiting(is_at_least).unwrap();
        queue.assign(at, job);
        queue.handle_new_member(0, Some(4), now);
        let sent = std::iter::from_fn(|| queue.poll_waiting(is_at_least));
        assert_eq!(sent.map(|(_, job)| job.message).collect::<Vec<_>>(), [0, 1, 3]);
    }
}
