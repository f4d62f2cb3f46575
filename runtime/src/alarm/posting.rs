//! How a process's alarms are written as the fields of a posting on their domain's board.

use std::time::{Duration, SystemTime};

use super::{Alarm, Severity};
use crate::rendezvous::Board;

/// How many fields one alarm takes.
const FIELDS: usize = 5;

/// The board on which processes post their alarms in a domain.
pub(crate) fn board(domain: &str) -> Board {
    Board::new("alarms", domain)
}

/// One process's item on a domain's [`board`].
#[derive(Debug, Default)]
pub(crate) struct AlarmPosting {
    pub(crate) raised: Vec<Alarm>,
    /// The last few changes, oldest first. The flag is true if the alarm was raised, and false if lowered.
    pub(crate) changes: Vec<(bool, Alarm)>,
    /// How many changes there have ever been.
    pub(crate) change_count: u64,
}

impl AlarmPosting {
    /// The count of changes, a field with a `+` or `-` for each listed change, the alarms of those changes,
    /// and then the alarms that are raised.
    pub(crate) fn to_fields(&self) -> Vec<String> {
        let signs = self.changes.iter().map(|&(is_raised, _)| if is_raised { '+' } else { '-' });
        let alarms = self.changes.iter().map(|(_, alarm)| alarm).chain(&self.raised);
        [self.change_count.to_string(), signs.collect()]
            .into_iter()
            .chain(alarms.flat_map(Alarm::to_fields))
            .collect()
    }

    pub(crate) fn from_fields(fields: &[String]) -> Option<Self> {
        let ([change_count, signs], alarms) = fields.split_first_chunk()?;
        let mut alarms = alarms.as_chunks().0.iter().map(Alarm::from_fields);
        let mut changes = Vec::new();
        for sign in signs.chars() {
            let Some(Some(alarm)) = alarms.next() else {
                return None;
            };
            changes.push((sign == '+', alarm));
        }
        Some(Self {
            changes,
            raised: alarms.collect::<Option<_>>()?,
            change_count: change_count.parse().ok()?,
        })
    }
}

impl Alarm {
    fn to_fields(&self) -> [String; FIELDS] {
        let nanoseconds =
            self.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        [
            self.origin.to_string(),
            self.name.clone(),
            self.severity.to_string(),
            nanoseconds.to_string(),
            self.comment.clone(),
        ]
    }

    fn from_fields([origin, name, severity, time, comment]: &[String; FIELDS]) -> Option<Self> {
        let mut severities =
            [Severity::Info, Severity::Warning, Severity::Error, Severity::Critical].into_iter();
        Some(Self {
            origin: origin.parse().ok()?,
            name: name.clone(),
            severity: severities.find(|each| each.name() == severity)?,
            time: SystemTime::UNIX_EPOCH + Duration::from_nanos(time.parse().ok()?),
            comment: comment.clone(),
        })
    }
}
