//! Alarms.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr::null;
use std::time::UNIX_EPOCH;

use bytemuck::CheckedBitPattern;
use nearwire::{Alarm, AlarmChange, AlarmWatch, Domain, Reference, Severity};

use crate::argument::{Terminated, Text, at, given, known, make, timeout};
use crate::send::outbox;
use crate::status::{Failure, free, guard, nw_status};
use crate::worker::nw_worker;

/// How bad it is.
#[derive(Clone, Copy, Debug, CheckedBitPattern)]
#[repr(i32)]
pub enum nw_severity {
    NW_SEVERITY_INFO = 0,
    NW_SEVERITY_WARNING = 1,
    NW_SEVERITY_ERROR = 2,
    NW_SEVERITY_CRITICAL = 3,
}

use nw_severity::*;

impl From<nw_severity> for Severity {
    fn from(severity: nw_severity) -> Self {
        match severity {
            NW_SEVERITY_INFO => Self::Info,
            NW_SEVERITY_WARNING => Self::Warning,
            NW_SEVERITY_ERROR => Self::Error,
            NW_SEVERITY_CRITICAL => Self::Critical,
        }
    }
}

/// A view of an alarm.
#[repr(C)]
pub struct nw_alarm {
    pub origin: *const Reference,
    pub name: *const c_char,
    pub comment: *const c_char,
    /// Since 1970.
    pub time_ns: i64,
    pub severity: nw_severity,
    /// False if a watch reports that it was lowered, or that its origin has ended.
    pub is_raised: bool,
    /// For people: the origin's address, or else its program and pid.
    pub origin_name: *const c_char,
}

struct AlarmView {
    view: nw_alarm,
    origin: Reference,
    _texts: [Terminated; 3],
}

impl AlarmView {
    fn new(alarm: Alarm, is_raised: bool) -> Box<Self> {
        let [mut origin_name, mut name, mut comment] = <[Terminated; 3]>::default();
        let view = nw_alarm {
            origin: null(),
            origin_name: origin_name.set(alarm.origin_name()),
            name: name.set(alarm.name),
            comment: comment.set(alarm.comment),
            time_ns: alarm.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64,
            severity: match alarm.severity {
                Severity::Info => NW_SEVERITY_INFO,
                Severity::Warning => NW_SEVERITY_WARNING,
                Severity::Error => NW_SEVERITY_ERROR,
                _ => NW_SEVERITY_CRITICAL,
            },
            is_raised,
        };
        let mut this =
            Box::new(Self { view, origin: alarm.origin, _texts: [origin_name, name, comment] });
        this.view.origin = &this.origin;
        this
    }
}

/// The alarms that stood at one time.
#[expect(clippy::vec_box, reason = "each view points into its own box")]
pub struct nw_alarms(Vec<Box<AlarmView>>);

/// The changes of a domain's alarms.
pub struct nw_alarm_watch {
    watch: AlarmWatch,
    last: Option<Box<AlarmView>>,
}

/// Raises an alarm, or changes the one that this worker has under that name. `comment` may be null.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_raise_alarm(
    worker: Option<&nw_worker>,
    name: Text<'_>,
    severity: MaybeUninit<nw_severity>,
    comment: Text<'_>,
) -> nw_status {
    guard(|| {
        let comment = comment.optional("comment")?.unwrap_or_default();
        Ok(outbox(worker)?.raise_alarm(name.get("name")?, known(severity)?.into(), comment)?)
    })
}

/// Lowers one of this worker's alarms, if it is raised.
///
/// Threads: the sending half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_lower_alarm(worker: Option<&nw_worker>, name: Text<'_>) -> nw_status {
    guard(|| Ok(outbox(worker)?.lower_alarm(name.get("name")?).map(drop)?))
}

/// Lists the alarms that stand in a domain, the worst first. The caller frees `alarms`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_alarms_list(
    domain: Option<&Domain>,
    alarms: Option<&mut *mut nw_alarms>,
    count: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        make(alarms, "alarms", || {
            let (count, alarms) = (given(count, "count")?, given(domain, "domain")?.alarms()?);
            *count = alarms.len();
            Ok(nw_alarms(alarms.into_iter().map(|alarm| AlarmView::new(alarm, true)).collect()))
        })
    })
}

/// Lends an alarm until the list is freed.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_alarms_get(
    alarms: Option<&nw_alarms>,
    index: usize,
    alarm: Option<&mut *const nw_alarm>,
) -> nw_status {
    guard(|| {
        *given(alarm, "alarm")? = &at(&given(alarms, "alarms")?.0, index)?.view;
        Ok(())
    })
}

/// Frees a list.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_alarms_free(alarms: Option<Box<nw_alarms>>) -> nw_status {
    free(alarms)
}

/// Starts following a domain's alarms. Those that stand now come first. The caller closes `watch`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_alarm_watch_open(
    domain: Option<&Domain>,
    watch: Option<&mut *mut nw_alarm_watch>,
) -> nw_status {
    guard(|| {
        make(watch, "watch", || {
            Ok(nw_alarm_watch { watch: given(domain, "domain")?.watch_alarms()?, last: None })
        })
    })
}

/// Waits for the next change, and lends it until the next call.
///
/// Threads: one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn nw_alarm_watch_recv(
    watch: Option<&mut nw_alarm_watch>,
    timeout_ns: i64,
    alarm: Option<&mut *const nw_alarm>,
) -> nw_status {
    guard(|| {
        let (nw_alarm_watch { watch, last }, place) =
            (given(watch, "watch")?, given(alarm, "alarm")?);
        let view = match watch.recv_timeout(timeout(timeout_ns, "timeout_ns")?)? {
            Some(AlarmChange::Raised(alarm)) => AlarmView::new(alarm, true),
            Some(AlarmChange::Lowered(alarm)) => AlarmView::new(alarm, false),
            _ => return Err(Failure::new(nw_status::NW_TIMED_OUT, "no alarm has changed")),
        };
        *place = &last.insert(view).view;
        Ok(())
    })
}

/// Closes a watch.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_alarm_watch_close(watch: Option<Box<nw_alarm_watch>>) -> nw_status {
    free(watch)
}
