//! The bridge's own alarms.

use crate::hosts::BRIDGE_NAME;
use crate::{Address, Alarm, Outbox, Reference, Result, Severity, alarm};

/// Raises alarms in the name of the bridge's worker, on this host alone.
#[derive(Debug)]
pub struct AlarmSource(pub(super) Outbox);

impl AlarmSource {
    /// Raises an alarm in a domain, which the bridge need not have joined.
    pub fn raise(&self, domain: &str, name: &str, severity: Severity, comment: &str) -> Result<()> {
        let own = self.0.reference();
        let address = Address::new(BRIDGE_NAME, domain)?;
        let origin = Reference::new(own.incarnation(), address, own.ring(), None);
        let alarm = Alarm::new(&origin, name, severity, comment)?;
        alarm::raise(&self.0.domain().membership.process, alarm)
    }

    /// Lowers an alarm in every domain.
    pub fn lower(&self, name: &str) -> Result<bool> {
        self.0.lower_alarm(name)
    }
}
