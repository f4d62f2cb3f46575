//! What every part of the bridge may use to act.

use crate::alarms::Alarms;
use crate::hosts::Hosts;
use crate::schedule::Schedule;

/// Lets a part tell other hosts, raise an alarm, or ask to be polled soon.
pub(crate) struct Common {
    pub(crate) hosts: Hosts,
    pub(crate) alarms: Alarms,
    pub(crate) schedule: Schedule,
}
