//! A process's alarms, as the body of its posting on their domain's board.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Alarm;
use crate::limits::{MAX_ALARMS, MAX_COMMENT_BYTES, MAX_NAME_BYTES};
use crate::rendezvous::{Board, posting};
use crate::types::unnamed::MAX_PROGRAM_BYTES;

/// How many of the latest changes a posting lists. A watcher that is further behind misses some changes.
pub(super) const CHANGES_KEPT: usize = 64;

/// The board on which processes post their alarms in a domain.
pub(crate) fn board(domain: &str) -> Board {
    Board::new("alarms", domain)
}

/// One process's item on a domain's [`board`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct AlarmPosting {
    pub(crate) raised: Vec<Alarm>,
    /// The last few changes, oldest first. The flag is true if the alarm was raised, and false if lowered.
    pub(crate) changes: Vec<(bool, Alarm)>,
    /// How many changes there have ever been.
    pub(crate) change_count: u64,
}

impl AlarmPosting {
    /// Gives nothing if the body is malformed, or past a limit.
    pub(crate) fn parse(body: &[u8]) -> Option<Self> {
        let posting: Self = posting::decode(body)?;
        let is_sound = posting.raised.len() <= MAX_ALARMS
            && posting.changes.len() <= CHANGES_KEPT
            && posting.alarms().all(is_sound);
        is_sound.then_some(posting)
    }

    /// The alarms that are raised, and those of the changes.
    pub(crate) fn alarms(&self) -> impl Iterator<Item = &Alarm> {
        self.raised.iter().chain(self.changes.iter().map(|(_, alarm)| alarm))
    }
}

/// A time must fit 64 bits of nanoseconds, so that whoever shows an alarm can convert and print it.
pub(super) fn is_sound(alarm: &Alarm) -> bool {
    let since_epoch = alarm.time.duration_since(SystemTime::UNIX_EPOCH);
    alarm.name.len() <= MAX_NAME_BYTES
        && alarm.comment.len() <= MAX_COMMENT_BYTES
        && alarm.program.len() <= MAX_PROGRAM_BYTES
        && since_epoch.is_ok_and(|since| u64::try_from(since.as_nanos()).is_ok())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{LAYOUT_VERSION, Severity};

    #[test]
    fn alarms_past_a_limit_are_refused() {
        let is_taken = |raised, changes| {
            let posting = AlarmPosting { raised, changes, change_count: 1 };
            AlarmPosting::parse(&posting::encode(&posting)).is_some()
        };
        let origin = format!("a@b@v{LAYOUT_VERSION}-{:032x}.7-8192-i", 1).parse().unwrap();
        let (name, comment) = ("n".repeat(MAX_NAME_BYTES), "c".repeat(MAX_COMMENT_BYTES));
        let largest = Alarm::new(&origin, &name, Severity::Info, &comment).unwrap();
        let change = (true, largest.clone());
        assert!(is_taken(vec![largest.clone(); MAX_ALARMS], vec![change.clone(); CHANGES_KEPT]));
        assert!(!is_taken(vec![largest.clone(); MAX_ALARMS + 1], Vec::new()));
        assert!(!is_taken(Vec::new(), vec![change; CHANGES_KEPT + 1]));
        for unsound in [
            Alarm { name: name + "n", ..largest.clone() },
            Alarm { comment: comment + "c", ..largest.clone() },
            Alarm { time: SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 40), ..largest },
        ] {
            assert!(!is_taken(vec![unsound.clone()], Vec::new()));
            assert!(!is_taken(Vec::new(), vec![(false, unsound)]));
        }
    }
}
