//! Moving an actor to another system.
//!
//! 1. The actor stops taking messages, and waits until its calls have ended and all that it sent has
//!    been received. Otherwise what the actor sends from its new place could overtake those messages.
//! 2. The old system sends an **offer** with the actor's state. The new system makes a copy that does
//!    not run yet, and **accepts**.
//! 3. The old system switches the actor's entry in the rendezvous to the copy. This is the commit. The
//!    old system then passes on the mailbox, and all that comes later.
//! 4. The old system says **decide**, as it also does when it gives up. On that word, or on the old
//!    system's end, the copy reads the entry, and starts or is discarded. If the word is that the move
//!    was committed, the copy restores an entry that has been deleted since. If an outage takes the
//!    word, the copy is **in doubt**: it repeats its acceptance until the old system answers or ends.
//! 5. The old system has each sender change over, and tells the new system which are still **behind**.
//!    The new system holds back what comes directly from those senders. When none is left, the old
//!    system forgets the actor, and the actor may move again. Until a sender knows that its messages
//!    have been **passed on**, it takes the old system's end to have lost them.
//!
//! | Part | Is decided in [`protocol`] by | Is carried out by |
//! |---|---|---|
//! | the original, in steps 1 to 4 | `Phase` | [`leaving`] |
//! | the copy, in steps 2 and 4 | `Phase` | [`arriving`] |
//! | the old system, in step 5 | `Departures` | [`departure`], [`forwarding`], [`holding`] |
//! | the new system, in step 5 | `Gates` | [`gate`] |
//!
//! [`dispatch`] hands each message between the systems to one of those, and [`migration`] holds an actor's own state.

pub(super) mod arriving;
mod departure;
mod dispatch;
mod forwarding;
pub(super) mod gate;
pub(super) mod holding;
mod leaving;
pub(super) mod migration;
pub(super) mod protocol;
#[cfg(test)]
mod simulation;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Reference;
use crate::actor::Actor;
use crate::actor::delivery::SenderInfo;
use crate::types::cbor;

/// An actor whose state can be carried to another process. Its messages must be able to cross too.
///
/// `init` runs only where it was spawned, and `terminate` only where it ends.
pub trait Movable: Actor + Serialize + DeserializeOwned {
    /// The name by which systems that have [registered](crate::actor::System::register) this type know it.
    const KIND: &'static str;
}

/// Saves and loads a [`Movable`] actor, for code that knows only that the type is an [`Actor`].
pub(crate) struct Codec<A> {
    pub(crate) kind: &'static str,
    pub(crate) save: fn(&A) -> Result<Vec<u8>, String>,
    pub(crate) load: fn(&[u8]) -> Result<A, String>,
}

impl<A: Movable> Codec<A> {
    pub(crate) fn of() -> &'static Self {
        &const {
            let save = |actor: &A| {
                let mut bytes = Vec::new();
                cbor::encode(actor, &mut bytes).map(|()| bytes)
            };
            Self { kind: A::KIND, save, load: cbor::decode }
        }
    }
}

/// Whether an actor's name came through with a message that the actor sent. A bridge takes the name
/// off a sender that the bridge does not export.
fn is_exported(actor: &Reference, sender_info: &SenderInfo) -> bool {
    sender_info.from.as_ref().is_none_or(|from| from != actor || from.address() == actor.address())
}
