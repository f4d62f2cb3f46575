//! Gets and confirmed writes, until each broker that can be reached has answered.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Update;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Request {
    /// By its sequence number.
    Write(u64),
    Get(u64),
}

#[derive(Debug)]
pub(super) enum Answer {
    /// With the clock of the value that it lost to everywhere, if it did.
    Confirmed(Option<u64>),
    /// It may be a tombstone.
    Value(Option<Update>),
    /// These three name a broker.
    Refused(usize, String),
    Ended(usize),
    TimedOut(usize),
}

#[derive(Default)]
pub(super) struct Requests {
    open: BTreeMap<Request, Open>,
    pub(super) done: Vec<(Request, Answer)>,
}

struct Open {
    awaited: Vec<usize>,
    best: Option<Answer>,
    /// The last broker that ended before it answered.
    ended: usize,
    deadline: Instant,
}

impl Requests {
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn add(&mut self, request: Request, awaited: Vec<usize>, deadline: Instant) {
        self.open.insert(request, Open { awaited, best: None, ended: 0, deadline });
    }

    /// Returns false if no one waits for it.
    pub(super) fn answer(
        &mut self,
        request: Request,
        broker: usize,
        answer: Answer,
        is_silent: impl Fn(usize) -> bool,
    ) -> bool {
        let Some(open) = self.open.get_mut(&request) else {
            return false;
        };
        open.awaited.retain(|&other| other != broker);
        let version =
            |value: &Option<Update>| value.as_ref().map(|update| update.record.view().version());
        open.best = Some(match (open.best.take(), answer) {
            (Some(Answer::Confirmed(one)), Answer::Confirmed(other)) => {
                Answer::Confirmed(one.zip(other).map(|(one, other)| one.max(other)))
            }
            (Some(Answer::Value(one)), Answer::Value(other)) if version(&one) > version(&other) => {
                Answer::Value(one)
            }
            (Some(refusal @ Answer::Refused(..)), _) => refusal,
            (_, answer) => answer,
        });
        if open.awaited.iter().copied().all(is_silent) {
            self.done.extend(
                self.open.remove(&request).and_then(|open| open.best).map(|best| (request, best)),
            );
        }
        true
    }

    pub(super) fn note_end(&mut self, broker: usize) {
        for open in self.open.values_mut().filter(|open| open.awaited.contains(&broker)) {
            open.awaited.retain(|&other| other != broker);
            open.ended = broker;
        }
    }

    /// Ends those that need wait no longer.
    pub(super) fn review(&mut self, now: Instant, is_silent: impl Fn(usize) -> bool) {
        self.open.retain(|&request, Open { awaited, best, ended, deadline }| {
            let answer = match (
                best.take_if(|_| awaited.iter().all(|&broker| is_silent(broker))),
                awaited.first(),
            ) {
                (Some(best), _) => best,
                (None, None) => Answer::Ended(*ended),
                (None, Some(&broker)) if now >= *deadline => Answer::TimedOut(broker),
                _ => return true,
            };
            self.done.push((request, answer));
            false
        });
    }
}
