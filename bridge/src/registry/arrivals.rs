//! Gives an actor that has moved to this host its entry in the rendezvous.

use nearwire::relay::NameKey;
use nearwire::{Reference, Severity};
use nearwire_protocol::{BridgeId, Item};

use super::names::Names;
use crate::alarms::PASSING;
use crate::common::Common;
use crate::local::LocalHost;

/// An actor whose move to this host is committed.
pub(super) struct Arrival {
    pub(super) actor: Reference,
    pub(super) old_host: BridgeId,
}

/// What has come of a try at giving an actor its entry.
#[derive(PartialEq, Eq)]
#[must_use]
pub(super) enum Admission {
    Admitted,
    /// The loss has been reported.
    Lost,
    /// The entry could not be made, but the actor may live: the rendezvous may only have been deleted.
    Undecided,
}

impl Arrival {
    /// Gives the actor its entry, or reports it as lost.
    pub(super) fn admit(
        &self,
        names: &mut Names,
        local: &mut LocalHost,
        common: &mut Common,
    ) -> Admission {
        let key = NameKey::of(&self.actor);
        let given = match local.directory.holder(key) {
            Ok(Some(holder)) if holder != self.actor => {
                self.report_loss("its name is taken", local, common);
                return Admission::Lost;
            }
            Ok(holder) => local.directory.give_name(holder.as_ref(), &self.actor),
            Err(error) => Err(error),
        };
        match given {
            Ok(()) => {
                if self.actor.address().is_none() {
                    names.add_moved_in(key);
                }
                Admission::Admitted
            }
            Err(error) if local.directory.is_name_withdrawn(&self.actor) => {
                self.report_loss(&error.to_string(), local, common);
                Admission::Lost
            }
            Err(_) => Admission::Undecided,
        }
    }

    /// Tells the hosts that know of the actor that it has ended, and raises an alarm.
    pub(super) fn report_loss(&self, cause: &str, local: &LocalHost, common: &mut Common) {
        let unname = Item::Unname { holder: &self.actor.to_string() };
        if local.exports.has(&self.actor) {
            common.hosts.broadcast(&unname);
        } else {
            common.hosts.push(self.old_host, &unname);
        }
        let comment = format!("the actor {:?} was lost as it moved here: {cause}", self.actor);
        common.alarms.raise("dropped", Severity::Error, PASSING, comment);
    }
}
