//! Actors as the publishers of queues. An actor cannot wait, so its messages wait in its roster while a queue has no
//! room, and it is paused as by any receiver. Its system sees through what is unfinished when it ends or moves.

use std::time::Duration;

use super::scheduling::timers::{Reminder, after};
use super::spawn::{DEFAULT_LIMIT, DEFAULT_THRESHOLD};
use super::system_state::SystemState;
use super::{Actor, Context};
use crate::group::Roster;
use crate::types::wait::{Backoff, Deadline};
use crate::{Envelope, Result};

/// The rosters of actors that have left a system, while their queues have unfinished messages.
pub(crate) struct ClosingRosters {
    rosters: Vec<Roster>,
    /// How many messages were unfinished at the last look. While that stays, the looks become rarer.
    unfinished: usize,
    backoff: Backoff,
}

impl Default for ClosingRosters {
    fn default() -> Self {
        Self { rosters: Vec::new(), unfinished: 0, backoff: Backoff::new() }
    }
}

impl ClosingRosters {
    pub(crate) fn is_empty(&self) -> bool {
        self.rosters.is_empty()
    }
}

impl SystemState {
    /// Takes over those of an actor's rosters that have unfinished messages, and drops the others.
    pub(crate) fn close_rosters(&self, rosters: impl IntoIterator<Item = Roster>) {
        for mut roster in rosters {
            if let Some(queues) = &mut roster.queues {
                queues.report_as_system();
            }
            if roster.unfinished() > 0 {
                let mut closing = self.closing_rosters.lock();
                if closing.is_empty() {
                    self.timers.set(self, after(Duration::ZERO), Reminder::TendClosingRosters);
                }
                closing.rosters.push(roster);
            }
        }
    }

    pub(crate) fn tend_closing_rosters(&self) {
        let (mut closing, mut unfinished) = (self.closing_rosters.lock(), 0);
        closing.rosters.retain_mut(|roster| {
            // If the board cannot be read just now, the known members go on.
            let _ = roster.refresh();
            let count = roster.unfinished();
            unfinished += count;
            count > 0
        });
        if std::mem::replace(&mut closing.unfinished, unfinished) != unfinished {
            closing.backoff = Backoff::new();
        }
        if unfinished > 0
            && let Some(interval) = closing.backoff.next(Deadline::NEVER)
        {
            self.timers.set(self, after(interval), Reminder::TendClosingRosters);
        }
    }
}

/// Chooses a member in each queue that has room for a message. Fails if too many messages wait for a queue already.
pub(super) fn make_queues_ready(
    roster: &mut Roster,
    envelope: &Envelope<'_>,
    payload_bytes: usize,
) -> Result<()> {
    let Some(queues) = &mut roster.queues else {
        return Ok(());
    };
    let has_room = queues.make_ready(envelope, payload_bytes)?;
    if !has_room && queues.most_waiting() >= DEFAULT_LIMIT as usize {
        return Err(queues.full());
    }
    Ok(())
}

impl<A: Actor> Context<'_, A> {
    /// As [`Publisher::unfinished`](crate::Publisher::unfinished), for what this actor has published to a group from its
    /// present system.
    pub fn unfinished(&mut self, group: &str) -> Result<usize> {
        self.with_roster(group, |_, roster| Ok(roster.unfinished()))
    }

    /// Pauses the actor once many of its messages wait for a queue, and resumes it once half of those have gone.
    pub(super) fn follow_queues(&mut self, roster: &Roster) {
        let Some(queues) = &roster.queues else {
            return;
        };
        let (header, waiting) = (&self.cell.header, queues.most_waiting());
        if waiting <= DEFAULT_THRESHOLD as usize / 2 {
            self.end_pause(queues.identity());
        } else if waiting >= DEFAULT_THRESHOLD as usize
            && !self.state.extras().pauses.contains_key(&queues.identity())
        {
            let deadline = after(header.pause_timeout);
            self.state.extras().pauses.insert(queues.identity(), Some(deadline));
            header.throttled.set_running(true);
            header.system.timers.set(&header.system, deadline, Reminder::Recheck(header.number()));
        }
    }
}
