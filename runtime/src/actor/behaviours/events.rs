//! An event manager: one actor that shows each event to a changing set of handlers.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::actor::cell::{Cell, wake_if};
use crate::actor::delivery::{Callback, Input, gone};
use crate::actor::turn::catch_panic;
use crate::actor::{Actor, Addr, Context, Outcome, Payload, System};
use crate::{Error, Reason, Result};

/// One of an [`EventManager`]'s handlers. A closure is one.
pub trait EventHandler<E>: Send + 'static {
    /// Handles an event. A handler that fails or panics is removed.
    fn event(&mut self, event: &E) -> Outcome;

    /// Runs once the handler has been removed: with [`Reason::Normal`] on request, with its own failure, or
    /// with the reason of the manager's end.
    fn removed(&mut self, reason: &Reason) {
        let _ = reason;
    }
}

impl<E, F: FnMut(&E) -> Outcome + Send + 'static> EventHandler<E> for F {
    fn event(&mut self, event: &E) -> Outcome {
        self(event)
    }
}

/// Names a handler that was [added](System::add_handler).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct HandlerId(u64);

/// An actor that hands each message to its handlers, in the order in which they were added.
pub struct EventManager<E> {
    handlers: Vec<(HandlerId, Box<dyn EventHandler<E>>)>,
    observer: Option<Addr<(HandlerId, Reason)>>,
}

impl<E: Payload> EventManager<E> {
    /// A manager with no handler yet.
    pub fn new() -> Self {
        Self { handlers: Vec::new(), observer: None }
    }

    /// Has each handler that fails reported to `observer`, besides a warning through `tracing`.
    #[must_use]
    pub fn report_to(self, observer: Addr<(HandlerId, Reason)>) -> Self {
        Self { observer: Some(observer), ..self }
    }
}

impl<E: Payload> Default for EventManager<E> {
    fn default() -> Self {
        Self::new()
    }
}

/// Tells a handler that it has been removed, and drops it.
fn dismiss<E: 'static>(mut handler: Box<dyn EventHandler<E>>, reason: &Reason) {
    // A panic has been reported by the panic hook.
    let _ = catch_unwind(AssertUnwindSafe(move || handler.removed(reason)));
}

impl<E: Payload> Actor for EventManager<E> {
    type Message = E;

    fn receive(&mut self, event: E, cx: &mut Context<Self>) -> Outcome {
        let mut index = 0;
        while let Some((_, handler)) = self.handlers.get_mut(index) {
            let Err(reason) = catch_panic(|| handler.event(&event)) else {
                index += 1;
                continue;
            };
            let (id, handler) = self.handlers.remove(index);
            tracing::warn!("{} removed a handler ({reason})", cx.reference().display_name());
            dismiss(handler, &reason);
            if let Some(observer) = &self.observer {
                // The warning stands, whatever became of the observer.
                let _ = cx.send(observer, (id, reason));
            }
        }
        // A call is how a sender waits for the handlers.
        cx.reply(());
        Ok(())
    }

    fn terminate(&mut self, reason: &Reason, _: &mut Context<Self>) {
        for (_, handler) in self.handlers.drain(..) {
            dismiss(handler, reason);
        }
    }
}

impl System {
    /// Adds a handler to an [`EventManager`] of this system, for the events sent from now on.
    pub fn add_handler<E: Payload>(
        &self,
        manager: &Addr<E>,
        handler: impl EventHandler<E>,
    ) -> Result<HandlerId> {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        // Relaxed: the numbers need only differ.
        let id = HandlerId(NUMBERS.fetch_add(1, Relaxed));
        self.send_callback(
            manager,
            Box::new(move |manager, _| {
                manager.handlers.push((id, Box::new(handler)));
                Ok(())
            }),
        )?;
        Ok(id)
    }

    /// Removes a handler, once it has had the events sent so far.
    pub fn remove_handler<E: Payload>(&self, manager: &Addr<E>, id: HandlerId) -> Result<()> {
        self.send_callback(
            manager,
            Box::new(move |manager, _| {
                let removed = manager.handlers.extract_if(.., |(other, _)| *other == id);
                for (_, handler) in removed {
                    dismiss(handler, &Reason::Normal);
                }
                Ok(())
            }),
        )
    }

    /// Has a manager of this system run `callback`, in order with its events.
    fn send_callback<E: Payload>(
        &self,
        manager: &Addr<E>,
        callback: Callback<EventManager<E>>,
    ) -> Result<()> {
        let task = self.task(manager.into())?;
        let reference = &task.header().reference;
        let any: &dyn Any = &*task;
        let Some(cell) = any.downcast_ref::<Cell<EventManager<E>>>() else {
            return Err(Error::Refused {
                callee: reference.clone(),
                problem: "it is not a manager of such events".into(),
            });
        };
        let must_wake =
            cell.add_without_limit(Input::Callback(callback)).map_err(|_| gone(reference))?;
        wake_if(must_wake, &task);
        Ok(())
    }
}

impl<E> fmt::Debug for EventManager<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventManager").field("handlers", &self.handlers.len()).finish()
    }
}
