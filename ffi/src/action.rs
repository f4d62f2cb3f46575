//! Actions, as text or by handle.

use nearwire::{Action, Envelope};

use crate::argument::{Text, given, make};
use crate::status::{Outcome, free, guard, nw_status};

/// An action, in either form that C gives it.
pub(crate) trait ActionArgument<'a>: Copy {
    fn envelope(self) -> Outcome<Envelope<'a>>;
}

impl<'a> ActionArgument<'a> for Text<'a> {
    #[inline(always)]
    fn envelope(self) -> Outcome<Envelope<'a>> {
        self.get("action").map(Envelope::new)
    }
}

impl<'a> ActionArgument<'a> for Option<&'a Action> {
    #[inline(always)]
    fn envelope(self) -> Outcome<Envelope<'a>> {
        Ok(given(self, "action")?.envelope())
    }
}

/// Makes a handle for any text of up to 255 bytes. The functions whose names end in `_action` take
/// it, and so need not read the text. It serves any worker or publisher, on any threads at once, and
/// the receiver sees no difference. The caller frees `action`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_action_new(text: Text<'_>, action: Option<&mut *mut Action>) -> nw_status {
    guard(|| make(action, "action", || Ok(Action::new(text.get("text")?)?)))
}

/// Frees an action.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_action_free(action: Option<Box<Action>>) -> nw_status {
    free(action)
}
