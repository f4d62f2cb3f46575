//! Alarms: a worker's word that something is wrong, for any process to list or watch.

mod methods;
mod posting;
mod raised;
mod value;
mod watch;

#[cfg(any(feature = "relay", fuzzing))]
pub(crate) use posting::AlarmPosting;
#[cfg(feature = "relay")]
pub(crate) use posting::board;
pub(crate) use raised::{Alarms, lower, raise, raised_by};
pub use value::{Alarm, Severity};
pub use watch::{AlarmChange, AlarmWatch};
