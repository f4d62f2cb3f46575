//! Gets, confirmed writes and proposals, until each broker that can be reached has answered.

use std::collections::BTreeMap;
use std::time::Instant;

use smallvec::SmallVec;

use crate::state::Update;

/// Most clients have one or two brokers.
pub(in crate::state) type BrokerNumbers = SmallVec<[usize; 2]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::state) enum Request {
    /// A confirmed write, by its sequence number.
    Write(u64),
    /// A get, by its number among the session's gets and proposals.
    Get(u64),
    /// A compare-and-set, by its number among the same.
    Proposal(u64),
}

#[derive(Debug)]
pub(in crate::state) enum Answer {
    /// If the write lost to another writer's value at every broker, `lost_to` is that value's clock.
    Confirmed {
        lost_to: Option<u64>,
    },
    /// A topic's latest write, which may be a tombstone.
    Value(Option<Update>),
    /// One broker has this value, and another has nothing, perhaps because it has forgotten the deletion.
    Disputed(Update),
    /// Whether a compare-and-set has written its value.
    Decided {
        is_written: bool,
    },
    Refused {
        broker: usize,
        problem: String,
    },
    Ended {
        broker: usize,
    },
    TimedOut {
        broker: usize,
    },
}

impl Answer {
    /// Combines two brokers' answers to one request. A refusal prevails, and of two values the later.
    fn combine(self, next: Self) -> Self {
        let later = |one: Update, other: Update| {
            if one.write.view().version() > other.write.view().version() { one } else { other }
        };
        match (self, next) {
            (Self::Confirmed { lost_to: one }, Self::Confirmed { lost_to: other }) => {
                Self::Confirmed { lost_to: one.zip(other).map(|(one, other)| one.max(other)) }
            }
            (Self::Value(Some(one)), Self::Value(Some(other))) => {
                Self::Value(Some(later(one, other)))
            }
            (Self::Disputed(one), Self::Value(Some(other))) => Self::Disputed(later(one, other)),
            (Self::Value(Some(one)) | Self::Disputed(one), Self::Value(None))
            | (Self::Value(None), Self::Value(Some(one))) => Self::Disputed(one),
            (refusal @ Self::Refused { .. }, _) => refusal,
            (_, next) => next,
        }
    }
}

#[derive(Default)]
pub(in crate::state) struct Requests {
    open: BTreeMap<Request, OpenRequest>,
    /// The final answers, which the caller must take.
    pub(in crate::state) done: Vec<(Request, Answer)>,
}

struct OpenRequest {
    /// The brokers that have yet to answer.
    awaited: BrokerNumbers,
    /// The answers so far, combined.
    answer: Option<Answer>,
    /// The last broker that ended before it answered.
    last_ended: usize,
    deadline: Instant,
}

impl OpenRequest {
    /// The final answer, or nothing if the request must go on waiting.
    fn conclude(&mut self, now: Instant, is_silent: impl Fn(usize) -> bool) -> Option<Answer> {
        if self.answer.is_some() && self.awaited.iter().copied().all(is_silent) {
            return self.answer.take();
        }
        match self.awaited.first() {
            None => Some(Answer::Ended { broker: self.last_ended }),
            Some(&broker) if now >= self.deadline => Some(Answer::TimedOut { broker }),
            Some(_) => None,
        }
    }
}

impl Requests {
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(in crate::state) fn add(
        &mut self,
        request: Request,
        awaited: impl Into<BrokerNumbers>,
        deadline: Instant,
    ) {
        let awaited = awaited.into();
        self.open.insert(request, OpenRequest { awaited, answer: None, last_ended: 0, deadline });
    }

    /// The writes that are open, among those with the sequence numbers from `first` to `last`.
    pub(super) fn open_writes(&self, first: u64, last: u64) -> Vec<Request> {
        let from_first = self.open.range(Request::Write(first)..).map(|(&request, _)| request);
        from_first.take_while(|&request| request <= Request::Write(last)).collect()
    }

    /// Takes in one broker's answer. Returns false if the request is not open.
    pub(super) fn add_answer(
        &mut self,
        request: Request,
        broker: usize,
        answer: Answer,
        is_silent: impl Fn(usize) -> bool,
    ) -> bool {
        let Some(open) = self.open.get_mut(&request) else {
            return false;
        };
        open.awaited.retain(|&mut other| other != broker);
        let answer = match open.answer.take() {
            Some(earlier) => earlier.combine(answer),
            None => answer,
        };
        if open.awaited.iter().copied().all(is_silent) {
            self.open.remove(&request);
            self.done.push((request, answer));
        } else {
            open.answer = Some(answer);
        }
        true
    }

    /// Stops waiting for a broker that has ended.
    pub(super) fn mark_ended(&mut self, broker: usize) {
        for open in self.open.values_mut().filter(|open| open.awaited.contains(&broker)) {
            open.awaited.retain(|&mut other| other != broker);
            open.last_ended = broker;
        }
    }

    /// Moves the requests that need wait no longer to `done`.
    pub(super) fn finish_due(&mut self, now: Instant, is_silent: impl Fn(usize) -> bool) {
        self.open.retain(|&request, open| {
            let Some(answer) = open.conclude(now, &is_silent) else {
                return true;
            };
            self.done.push((request, answer));
            false
        });
    }
}
