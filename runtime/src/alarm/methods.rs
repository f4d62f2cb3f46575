//! The methods by which a worker raises and lowers its alarms.

use super::{Alarm, Severity};
use crate::{Outbox, Result, Worker};

impl Outbox {
    /// Raises an alarm in this worker's domain, or changes the worker's alarm of that name. Other processes can see the
    /// alarm once this returns.
    pub fn raise_alarm(&self, name: &str, severity: Severity, comment: &str) -> Result<()> {
        let process = self.domain().membership.process()?;
        super::raise(process, Alarm::new(self.reference(), name, severity, comment)?)
    }

    /// Lowers one of this worker's alarms. Returns false if it was not raised.
    pub fn lower_alarm(&self, name: &str) -> Result<bool> {
        super::lower(self.domain().membership.process()?, self.endpoint().number(), name)
    }
}

impl Worker {
    /// Short for [`Outbox::raise_alarm`].
    pub fn raise_alarm(&self, name: &str, severity: Severity, comment: &str) -> Result<()> {
        self.outbox.raise_alarm(name, severity, comment)
    }

    /// Short for [`Outbox::lower_alarm`].
    pub fn lower_alarm(&self, name: &str) -> Result<bool> {
        self.outbox.lower_alarm(name)
    }
}
