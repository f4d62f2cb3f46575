//! Alarms: a worker's word that something is wrong, for any process to list or watch.

mod raised;
mod value;
mod watch;

pub(crate) use raised::{Alarms, lower, raise, raised_by};
pub use value::{Alarm, Severity};
#[cfg(any(feature = "relay", fuzzing))]
pub(crate) use value::{AlarmPosting, board};
pub use watch::{AlarmChange, AlarmWatch};
