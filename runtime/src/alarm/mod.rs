//! Alarms: a worker's word that something is wrong, for any process to list or watch.

mod methods;
mod posting;
mod raised;
mod value;
mod watch;

#[cfg(feature = "relay")]
pub(crate) use posting::{AlarmPosting, board};
pub(crate) use raised::{Alarms, lower, raise, raised_by};
pub use value::{Alarm, Severity};
pub use watch::{AlarmChange, AlarmWatch};
