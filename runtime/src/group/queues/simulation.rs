//! [`Assignments`] against members that join, work, stall, leave and die at random. A seed replays any failure.
//!
//! The publisher learns of everything late and in any order, as it does from rings and the board.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::assignments::{Assignments, Choice, Job, LEAVING_TIME, MOST_ENDED_MEMBERS};
use crate::Priority;
use crate::types::priority::PRIORITIES;

/// A member's ring for one priority.
#[derive(Default)]
struct Ring {
    unfinished: VecDeque<usize>,
    finished: u64,
    received: u64,
}

struct Member {
    prefetch: usize,
    /// It wants only the messages whose number this divides.
    divisor: usize,
    rings: [Ring; PRIORITIES],
    is_alive: bool,
    is_listed: bool,
}

#[derive(Default)]
struct Fate {
    /// Whether it kills each member that tries to finish it.
    is_poison: bool,
    times_sent: u32,
    times_finished: u32,
    /// How many members have died between receiving and finishing it.
    deaths: u8,
    is_set_aside: bool,
}

struct World {
    random: fastrand::Rng,
    now: Instant,
    assignments: Assignments<usize, usize>,
    members: Vec<Member>,
    fates: Vec<Fate>,
}

impl World {
    fn add_member(&mut self, divisor: usize) {
        let prefetch = self.random.usize(1..6);
        self.assignments.handle_new_member(self.members.len(), Some(prefetch), self.now);
        let rings = Default::default();
        self.members.push(Member { prefetch, divisor, rings, is_alive: true, is_listed: true });
    }

    fn publish(&mut self) {
        let number = self.fates.len();
        let wants = |&member: &usize| number.is_multiple_of(self.members[member].divisor);
        if self.assignments.waiting() == 0
            && let Choice::Member(at) = self.assignments.choose(wants)
        {
            self.fates.push(Fate { is_poison: self.random.u8(..40) == 0, ..Fate::default() });
            let priority = Priority::ALL[self.random.usize(1..3)];
            self.send(at, Job::new(number, priority));
        }
    }

    fn send(&mut self, at: usize, job: Box<Job<usize>>) {
        let member = &mut self.members[self.assignments.members[at].contact];
        let fate = &mut self.fates[job.message];
        assert_eq!(job.is_redelivered, fate.times_sent > 0, "just the later copies are marked");
        assert!(!fate.is_set_aside && job.message.is_multiple_of(member.divisor));
        fate.times_sent += 1;
        member.rings[job.priority as usize].unfinished.push_back(job.message);
        let unfinished: usize = member.rings.iter().map(|ring| ring.unfinished.len()).sum();
        assert!(unfinished <= member.prefetch);
        self.assignments.assign(at, job);
    }

    /// A member receives its next message of a priority, or finishes its oldest.
    fn work(&mut self, member: usize) {
        if !self.members[member].is_alive {
            return;
        }
        let ring = &mut self.members[member].rings[self.random.usize(1..3)];
        let held = (ring.received - ring.finished) as usize;
        if held < ring.unfinished.len() && (held == 0 || self.random.u8(..4) == 0) {
            ring.received += 1;
        } else if let Some(&number) = ring.unfinished.front() {
            if self.fates[number].is_poison {
                return self.kill(member);
            }
            ring.unfinished.pop_front();
            ring.finished += 1;
            self.fates[number].times_finished += 1;
        }
    }

    fn kill(&mut self, member: usize) {
        let member = &mut self.members[member];
        if !std::mem::replace(&mut member.is_alive, false) {
            return;
        }
        for ring in &member.rings {
            for &number in ring.unfinished.iter().take((ring.received - ring.finished) as usize) {
                self.fates[number].deaths += 1;
            }
        }
    }

    /// The publisher looks at one member's link.
    fn look_at(&mut self, at: usize) {
        let member = &mut self.members[self.assignments.members[at].contact];
        for priority in Priority::ALL {
            let count = (priority, member.rings[priority as usize].finished);
            let check = |job: Box<Job<usize>>| assert!(self.fates[job.message].times_finished > 0);
            self.assignments.handle_finished(at, count, self.now, check);
        }
        if !member.is_alive {
            let received = member.rings.each_ref().map(|ring| ring.received);
            self.assignments.handle_end(at, received, self.now);
            member.rings = Default::default();
        }
    }

    fn read_board(&mut self) {
        for at in 0..self.assignments.members.len() {
            let member = &self.members[self.assignments.members[at].contact];
            if member.is_alive && member.is_listed {
                self.assignments.handle_listed(at, Some(member.prefetch), self.now);
            } else {
                self.assignments.handle_unlisted(at, self.now);
            }
        }
    }

    fn tend(&mut self) {
        self.assignments.handle_time(self.now, drop);
        while let Some(number) = self.assignments.poll_set_aside() {
            let fate = &mut self.fates[number];
            assert!(fate.deaths >= MOST_ENDED_MEMBERS, "it was blamed without being received");
            assert!(!std::mem::replace(&mut fate.is_set_aside, true));
        }
        while let Some((at, job)) = self
            .assignments
            .poll_waiting(|&member, number| number.is_multiple_of(self.members[member].divisor))
        {
            if self.random.u8(..10) == 0 {
                self.assignments.put_back(job);
                self.assignments.handle_full_ring(at, self.now);
            } else {
                self.send(at, job);
            }
        }
    }

    fn take_any_step(&mut self) {
        let known = self.assignments.members.len();
        let at = (known > 0).then(|| self.random.usize(..known));
        // A member that the publisher has given up may still be working.
        let recent = self.members.len().saturating_sub(8)..self.members.len();
        let member = self.random.usize(recent);
        match (self.random.u8(..100), at) {
            (0..25, _) => self.publish(),
            (25..65, _) => self.work(member),
            (65..80, Some(at)) => self.look_at(at),
            (80..88, _) => self.tend(),
            (88..92, _) => self.read_board(),
            (92..95, _) => self.now += Duration::from_millis(self.random.u64(..1000)),
            (95..97, _) => {
                let divisor = if self.random.u8(..4) == 0 { 2 } else { 1 };
                self.add_member(divisor);
            }
            (97, _) => self.kill(member),
            (98, _) => self.members[member].is_listed ^= true,
            (99, Some(at)) => self.assignments.handle_failure(at, self.now),
            _ => {}
        }
    }

    /// Has all members work, and replaces those that die, until nothing is unfinished.
    fn settle(&mut self) {
        for _ in 0..10_000 {
            if self.assignments.unfinished() == 0 {
                return;
            }
            let takes_all =
                |member: &Member| member.is_alive && member.is_listed && member.divisor == 1;
            if !self.members.iter().any(takes_all) || self.assignments.subscribers().count() < 3 {
                self.add_member(1);
            }
            self.read_board();
            for at in 0..self.assignments.members.len() {
                self.work(self.assignments.members[at].contact);
                self.look_at(at);
            }
            self.now += LEAVING_TIME / 20;
            self.tend();
        }
        panic!("{} messages were never finished", self.assignments.unfinished());
    }
}

#[test]
fn each_message_is_finished_or_set_aside_whatever_the_members_do() {
    let (mut redelivered, mut set_aside) = (0, 0);
    for seed in 0..200 {
        println!("seed {seed}");
        let mut world = World {
            random: fastrand::Rng::with_seed(seed),
            now: Instant::now(),
            assignments: Assignments::default(),
            members: Vec::new(),
            fates: Vec::new(),
        };
        world.add_member(1);
        for _ in 0..1500 {
            world.take_any_step();
        }
        world.add_member(1);
        world.settle();
        world.tend();
        for fate in &world.fates {
            assert!(fate.times_finished > 0 || fate.is_set_aside);
            assert!(fate.times_finished <= fate.times_sent);
            redelivered += u32::from(fate.times_sent > 1);
            set_aside += u32::from(fate.is_set_aside);
        }
    }
    assert!(redelivered > 1000 && set_aside > 100, "{redelivered} and {set_aside} are too few");
}

#[test]
fn the_member_with_the_least_unfinished_work_is_chosen_within_its_prefetch() {
    let (mut assignments, now) = (Assignments::default(), Instant::now());
    for (name, prefetch) in [('a', 3), ('b', 1), ('c', 2)] {
        assignments.handle_new_member(name, Some(prefetch), now);
    }
    let give_all = |assignments: &mut Assignments<char, ()>| {
        let mut names = String::new();
        while let Choice::Member(at) = assignments.choose(|_| true) {
            names.push(assignments.members[at].contact);
            assignments.assign(at, Job::new((), Priority::Normal));
        }
        names
    };
    assert_eq!(give_all(&mut assignments), "abcaca");
    assignments.handle_finished(0, (Priority::Normal, 1), now, drop);
    assignments.handle_finished(2, (Priority::Normal, 2), now, drop);
    assert_eq!(give_all(&mut assignments), "cca");
}
