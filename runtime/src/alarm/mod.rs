//! Alarms: a worker's word that something is wrong, for any process to list or watch.

mod comment;
mod methods;
mod posting;
mod raised;
mod value;
mod watch;

#[cfg(feature = "relay")]
pub(crate) use posting::{AlarmPosting, board};
#[cfg(feature = "actors")]
pub(crate) use raised::raised_by;
pub(crate) use raised::{Alarms, lower, raise};
pub use value::{Alarm, Severity};
pub use watch::{AlarmChange, AlarmWatch};
