//! Monitors, links and exit requests, for plain workers.

use crate::{Outbox, Reason, Reference, Result, Target, Via};

impl Outbox {
    /// Has a receive fail once with the notice [`Error::Ending`](crate::Error::Ending) when `target`
    /// ends, after all that it sent here. Gives the incarnation that is monitored.
    ///
    /// A name that no one holds is an error; a reference that has ended gives its notice at once.
    pub fn monitor<'t>(&self, target: impl Into<Target<'t>>) -> Result<Reference> {
        let (target, endpoint) = (self.domain().resolve(target.into())?, self.endpoint());
        self.domain().check_takes_requests(&target)?;
        self.domain().membership.process()?.control().watch(
            endpoint,
            endpoint.number(),
            &target,
            Via::Monitor,
        );
        Ok(target)
    }

    /// Ends a monitor. No notice comes of it afterwards.
    pub fn unmonitor(&self, target: &Reference) -> Result<()> {
        self.domain().membership.process()?.control().unwatch(
            self.endpoint().number(),
            target,
            Via::Monitor,
        );
        Ok(())
    }

    /// Ties two workers' fates: if one ends for any reason but [`Reason::Normal`], the other exits too,
    /// unless it [traps exits](Self::trap_exits).
    ///
    /// For a plain worker, to exit is that a receive fails with
    /// [`Error::Exited`](crate::Error::Exited), and the worker is [stopped](crate::StopHandle). Once
    /// dropped, it has ended for that reason.
    pub fn link<'t>(&self, target: impl Into<Target<'t>>) -> Result<Reference> {
        let target = self.domain().resolve(target.into())?;
        self.domain().check_takes_requests(&target)?;
        self.domain().membership.process()?.control().link(
            self.endpoint(),
            self.reference(),
            &target,
        );
        Ok(target)
    }

    /// Ends a link, for both sides.
    pub fn unlink(&self, target: &Reference) -> Result<()> {
        self.domain().membership.process()?.control().unlink(self.reference(), target);
        Ok(())
    }

    /// Asks a worker to exit. The request overtakes messages.
    pub fn exit<'t>(&self, target: impl Into<Target<'t>>, reason: Reason) -> Result<()> {
        let target = self.domain().find(target)?;
        self.domain().check_takes_requests(&target)?;
        self.domain().membership.process()?.control().request_exit(
            self.reference(),
            &target,
            reason,
        );
        Ok(())
    }

    /// Has the ends of linked workers, and exit requests other than [`Reason::Killed`], come as the
    /// notice [`Error::Ending`](crate::Error::Ending).
    pub fn trap_exits(&self, traps_exits: bool) {
        self.endpoint().exit.lock().traps_exits = traps_exits;
    }

    /// Chooses what others hear when this worker is dropped. The default is [`Reason::Normal`], or
    /// [`Reason::Panicked`] during a panic.
    pub fn set_reason(&self, reason: Reason) {
        self.endpoint().exit.lock().reason = Some(reason);
    }
}
