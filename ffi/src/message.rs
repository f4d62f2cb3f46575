//! The view of a message, wherever that lies.

use std::cell::RefCell;
use std::ffi::{c_char, c_void};
use std::mem::{ManuallyDrop, transmute};
use std::ptr::{NonNull, from_ref, null, null_mut};

use nearwire::limits::MAX_ALIGN_BYTES;
use nearwire::{Address, Blob, Caller, Message, Packet, PayloadType, Receipt, Reference};

use crate::argument::{Terminated, at, given, invalid};
use crate::numa::only_node;
use crate::outgoing::nw_priority;
use crate::postmark::nw_postmark;
use crate::status::nw_status::NW_MISUSE;
use crate::status::{Failure, Outcome, guard, nw_status};

/// A view of a message. All that it points to is lent for as long as it is.
#[repr(C)]
pub struct nw_message {
    /// It is aligned as any type of its size needs, up to 64.
    pub payload: *const c_void,
    pub payload_bytes: usize,
    pub action: *const c_char,
    /// Without the NUL.
    pub action_bytes: usize,
    pub flag: i64,
    /// Send there to answer. Null in a reply, and for an actor if no worker sent it.
    pub sender: *const Reference,
    /// Whom to reply to. Null unless it is a call.
    pub caller: *const Caller,
    /// The group that it was published to, as `group@domain`, or null.
    pub group: *const c_char,
    /// For a lossy subscription: how many of this publisher's messages were missed just before it. For the latest
    /// of each action: how many it has replaced.
    pub missed: u64,
    /// See `nw_message_blob`.
    pub blob_count: usize,
    /// From `nw_recv`: its number among those of this sender and priority, from 1. Otherwise zero.
    pub sequence: u64,
    /// From `nw_recv`. Otherwise normal.
    pub priority: nw_priority,
    /// The library's own.
    pub internal: *mut c_void,
}

enum Source {
    /// The holder's `message` or `of_batch`, if it has one.
    Ring,
    /// Its holder is a box that the caller owns.
    Reply(Packet),
    /// For the length of a callback.
    Handled(Packet),
}

/// More than a thread usually holds at once.
const MOST_SPARE_REPLIES: usize = 4;

/// Beside the copy of a larger payload, an allocation costs little.
const MOST_SPARE_PAYLOAD_BYTES: usize = 64 << 10;

thread_local! {
    /// The holders of replies that this thread has released.
    #[expect(clippy::vec_box, reason = "the boxes are what is used again")]
    static SPARE_REPLIES: RefCell<Vec<Box<Holder>>> = const { RefCell::new(Vec::new()) };
}

/// A view, with what it points to. It must stay where it is while it is lent.
pub(crate) struct Holder {
    view: nw_message,
    /// It borrows its worker's inbox, or the outbox if it is a reply.
    pub(crate) message: Option<Message<'static>>,
    /// The message that the view shows while a batch's callback runs. The batch owns it, and releases it.
    pub(crate) of_batch: Option<NonNull<Message<'static>>>,
    source: Source,
    caller: Option<Caller>,
    /// That of the packet which an actor is handling.
    postmark: nw_postmark,
    action: Terminated,
    group: Terminated,
    /// Where a payload is copied if it is not aligned, as after a commit of less than was reserved.
    aligned: Vec<u8>,
}

impl Holder {
    pub(crate) fn new() -> Self {
        let view = nw_message {
            payload: null(),
            payload_bytes: 0,
            action: null(),
            action_bytes: 0,
            flag: 0,
            sender: null(),
            caller: null(),
            group: null(),
            missed: 0,
            blob_count: 0,
            sequence: 0,
            priority: nw_priority::NW_PRIORITY_NORMAL,
            internal: null_mut(),
        };
        let (action, group, aligned) = Default::default();
        Self {
            view,
            message: None,
            of_batch: None,
            source: Source::Ring,
            caller: None,
            postmark: nw_postmark::default(),
            action,
            group,
            aligned,
        }
    }

    /// Keeps a message, and has the view show it.
    ///
    /// # Safety
    ///
    /// `holder` is valid and has no message, and nothing else refers to it. What the message borrows is left alone
    /// until it is taken out again.
    #[inline(always)]
    pub(crate) unsafe fn lend(holder: *mut Self, message: Message<'_>) -> *mut nw_message {
        // SAFETY: the caller's promises.
        unsafe {
            // It is not dropped if the look at it panics, which spares the usual path a cleanup.
            let mut message =
                ManuallyDrop::new(transmute::<Message<'_>, Message<'static>>(message));
            if is_simple(&message) {
                (*holder).view.show(&mut message, holder);
            } else {
                Self::show_any_message(holder, &mut message);
            }
            (&raw mut (*holder).message).write(Some(ManuallyDrop::into_inner(message)));
            &raw mut (*holder).view
        }
    }

    /// Has the view show a batch's message while `callback` runs. `is_like_last` is the hint of `Inbox::drain`.
    ///
    /// # Safety
    ///
    /// `holder` is valid and has no message, and nothing else refers to it. `callback` does not unwind.
    #[inline(always)]
    pub(crate) unsafe fn lend_for_call(
        holder: *mut Self,
        message: &mut Message<'_>,
        is_like_last: bool,
        callback: impl FnOnce(*const nw_message),
    ) {
        // SAFETY: the caller's promises. The pointer to the message is gone before its borrow ends.
        unsafe {
            let payload = message.payload();
            if is_like_last && is_aligned(payload) {
                (*holder).view.show_own_parts(from_ref(payload), message);
            } else {
                Self::show_any_message(holder, message);
            }
            (*holder).of_batch = Some(NonNull::from(message).cast());
            callback(&raw const (*holder).view);
            (*holder).of_batch = None;
        }
    }

    /// # Safety
    ///
    /// `holder` is valid, and nothing else refers to it.
    #[inline(never)]
    unsafe fn show_any_message(holder: *mut Self, message: &mut Message<'_>) {
        // SAFETY: the caller's promise.
        let this = unsafe { &mut *holder };
        let view = &mut this.view;
        view.show(message, holder);
        view.payload = aligned(message.payload(), &mut this.aligned).as_ptr().cast();
        view.caller = message.caller().map_or(null(), |caller| this.caller.insert(caller));
        (view.missed, view.blob_count) = (message.missed(), message.blobs().len());
    }

    /// The message that the view shows, if that lies in a ring.
    #[inline(always)]
    pub(crate) fn message_in_ring(&self) -> Option<&Message<'static>> {
        // SAFETY: a batch leaves its message alone for as long as the holder points to that.
        self.message.as_ref().or(self.of_batch.map(|message| unsafe { message.as_ref() }))
    }

    /// As [`lend`](Self::lend), with only what any other reply shows.
    ///
    /// # Safety
    ///
    /// The same.
    #[inline(always)]
    pub(crate) unsafe fn lend_reply(holder: *mut Self, reply: Message<'_>) -> *const nw_message {
        // SAFETY: the caller's promises.
        unsafe {
            let view = Self::lend(holder, reply);
            ((*view).sender, (*view).sequence) = (null(), 0);
            view
        }
    }

    /// # Safety
    ///
    /// `holder` is valid, and nothing else refers to it.
    unsafe fn lend_packet<'a>(holder: *mut Self, source: Source) -> &'a mut nw_message {
        // SAFETY: the caller's promise.
        let this = unsafe { &mut *holder };
        this.source = source;
        let (Source::Reply(packet) | Source::Handled(packet)) = &this.source else {
            unreachable!("it is given a packet");
        };
        let (view, payload) = (&mut this.view, aligned(&packet.payload, &mut this.aligned));
        (view.payload, view.payload_bytes) = (payload.as_ptr().cast(), payload.len());
        (view.action, view.action_bytes) = (this.action.set(&packet.action), packet.action.len());
        (view.flag, view.blob_count, view.internal) =
            (packet.flag, packet.blobs.len(), holder.cast());
        (view.sender, view.caller, view.group, view.missed) = (null(), null(), null(), 0);
        view
    }

    /// A view for the caller to release.
    pub(crate) fn give(reply: Packet) -> *const nw_message {
        // SAFETY: nothing else has the box.
        unsafe { Self::lend_packet(Box::into_raw(Self::spare()), Source::Reply(reply)) }
    }

    /// The same for a copy, which goes into the buffers of an earlier reply.
    pub(crate) fn give_copy(reply: &Message<'_>) -> *const nw_message {
        let mut holder = Self::spare();
        let mut packet = match std::mem::replace(&mut holder.source, Source::Ring) {
            Source::Reply(packet) => packet,
            _ => Packet::default(),
        };
        reply.action().clone_into(&mut packet.action);
        reply.payload().clone_into(&mut packet.payload);
        packet.blobs.extend_from_slice(reply.blobs());
        (packet.flag, packet.payload_type) = (reply.flag(), reply.payload_type().cloned());
        // SAFETY: nothing else has the box.
        unsafe { Self::lend_packet(Box::into_raw(holder), Source::Reply(packet)) }
    }

    /// A thread that is ending has no spares any more, and uses the allocator.
    fn spare() -> Box<Self> {
        let spare = SPARE_REPLIES.try_with(|spares| spares.borrow_mut().pop());
        spare.ok().flatten().unwrap_or_else(|| Box::new(Self::new()))
    }

    /// Lets go of a reply's blobs, and keeps its buffers for the next unless they are large.
    fn recycle(mut self: Box<Self>) {
        let Source::Reply(packet) = &mut self.source else { return };
        packet.blobs.clear();
        if packet.payload.capacity() <= MOST_SPARE_PAYLOAD_BYTES {
            let _ = SPARE_REPLIES.try_with(|spares| {
                let mut spares = spares.borrow_mut();
                if spares.len() < MOST_SPARE_REPLIES {
                    spares.push(self);
                }
            });
        }
    }

    /// Lends a packet to a callback.
    pub(crate) fn show<T>(
        &mut self,
        packet: Packet,
        origin: Origin<'_>,
        callback: impl FnOnce(*const nw_message) -> T,
    ) -> T {
        let group = origin.group.map_or(null(), |group| self.group.set(group.as_str()));
        self.postmark = origin.postmark;
        // SAFETY: `self` is not used again until the callback has returned.
        let view = unsafe { Self::lend_packet(self, Source::Handled(packet)) };
        (view.sender, view.caller) =
            (origin.sender.map_or(null(), from_ref), origin.caller.map_or(null(), from_ref));
        (view.group, view.missed) = (group, origin.missed);
        let outcome = callback(view);
        (self.source, self.aligned) = (Source::Ring, Vec::new());
        outcome
    }
}

/// Where an actor's message comes from.
#[derive(Default)]
pub(crate) struct Origin<'a> {
    pub(crate) sender: Option<&'a Reference>,
    pub(crate) caller: Option<&'a Caller>,
    pub(crate) group: Option<&'a Address>,
    pub(crate) missed: u64,
    pub(crate) postmark: nw_postmark,
}

#[inline(always)]
fn align_bytes(payload: &[u8]) -> usize {
    1 << (payload.len() | MAX_ALIGN_BYTES).trailing_zeros()
}

#[inline(always)]
fn is_aligned(payload: &[u8]) -> bool {
    payload.as_ptr().addr() & (align_bytes(payload) - 1) == 0 || payload.is_empty()
}

/// Whether a message has no blobs, no caller and none missed, and its payload is aligned.
#[inline(always)]
fn is_simple(message: &Message<'_>) -> bool {
    message.blobs().is_empty()
        && message.missed() == 0
        && message.caller().is_none()
        && is_aligned(message.payload())
}

#[inline(always)]
fn aligned<'a>(payload: &'a [u8], spare: &'a mut Vec<u8>) -> &'a [u8] {
    if is_aligned(payload) { payload } else { realign(payload, spare) }
}

#[cold]
#[inline(never)]
fn realign<'a>(payload: &[u8], spare: &'a mut Vec<u8>) -> &'a [u8] {
    let align_bytes = align_bytes(payload);
    spare.resize(payload.len() + align_bytes, 0);
    let start = spare.as_ptr().addr().wrapping_neg() % align_bytes;
    let copy = &mut spare[start..][..payload.len()];
    copy.copy_from_slice(payload);
    copy
}

fn released() -> Failure {
    Failure::new(NW_MISUSE, "the message has been released")
}

fn in_no_ring() -> Failure {
    Failure::new(NW_MISUSE, "the message is in no ring")
}

impl nw_message {
    /// Shows a message. That is all there is to it if the message is [simple](is_simple).
    #[inline(always)]
    fn show(&mut self, message: &mut Message<'_>, holder: *mut Holder) {
        let (sender, priority): (*const Reference, _) =
            (message.sender(), message.priority().into());
        let group = message.group().map_or(null(), |it| it.as_bytes_with_nul().as_ptr().cast());
        self.show_own_parts(from_ref(message.payload()), message);
        (self.sender, self.group, self.priority) = (sender, group, priority);
        (self.caller, self.missed, self.blob_count, self.internal) = (null(), 0, 0, holder.cast());
    }

    /// Shows all in which a message can differ from the last, if `Inbox::drain` says that it is like that one.
    #[inline(always)]
    fn show_own_parts(&mut self, payload: *const [u8], message: &mut Message<'_>) {
        let (flag, sequence) = (message.flag(), message.sequence());
        let action = message.action_with_nul();
        (self.action, self.action_bytes) = (action.as_ptr().cast(), action.len() - 1);
        (self.payload, self.payload_bytes) = (payload.cast(), payload.len());
        (self.flag, self.sequence) = (flag, sequence);
    }

    #[inline(always)]
    fn holder(message: Option<&Self>) -> Outcome<&Holder> {
        // SAFETY: by the contract a view is still lent, and so its holder is where it was.
        let holder = unsafe { given(message, "message")?.internal.cast::<Holder>().as_ref() };
        holder.ok_or_else(|| invalid("message", "is not from the library"))
    }

    pub(crate) fn postmark(message: Option<&Self>) -> Outcome<nw_postmark> {
        let holder = Self::holder(message)?;
        match (holder.message_in_ring(), &holder.source) {
            (Some(message), _) => Ok(nw_postmark::of_message(message)),
            (None, Source::Handled(_)) => Ok(holder.postmark),
            (None, Source::Reply(_)) => Ok(nw_postmark::default()),
            (None, Source::Ring) => Err(released()),
        }
    }

    #[inline(always)]
    fn parts(message: Option<&Self>) -> Outcome<(&[Blob], Option<&PayloadType>)> {
        let holder = Self::holder(message)?;
        match (holder.message_in_ring(), &holder.source) {
            (Some(message), _) => Ok((message.blobs(), message.payload_type())),
            (None, Source::Reply(packet) | Source::Handled(packet)) => {
                Ok((&packet.blobs, packet.payload_type.as_ref()))
            }
            _ => Err(released()),
        }
    }
}

/// # Safety
///
/// `holder` is null, or that of a view which is still lent and which no other call is using.
#[cold]
#[inline(never)]
unsafe fn release_other(holder: *mut Holder) -> Outcome {
    // SAFETY: the caller's promise.
    match unsafe { holder.as_ref() }.map(|holder| (&holder.source, holder.of_batch.is_some())) {
        // SAFETY: the holder of such a reply is a box that the caller owns.
        Some((Source::Reply(_), _)) => unsafe { Box::from_raw(holder) }.recycle(),
        Some((Source::Handled(_), _) | (_, true)) => {
            return Err(Failure::new(NW_MISUSE, "a callback's message is released for it"));
        }
        Some((Source::Ring, false)) => return Err(released()),
        None => return Err(invalid("message", "is not from the library")),
    }
    Ok(())
}

/// Gives back a message from `nw_recv`, which counts it as finished, or a reply.
///
/// Threads: the receiving half; the sending half for a reply in place; any for another reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_message_release(message: *const nw_message) -> nw_status {
    guard(|| {
        // SAFETY: by the contract the view is still lent. No reference to it is kept.
        let Some(holder) = unsafe { message.as_ref() }.map(|view| view.internal.cast::<Holder>())
        else {
            return Ok(());
        };
        // SAFETY: so its holder is where it was, and no other call is using it.
        match unsafe { holder.as_mut() }.and_then(|holder| holder.message.take()) {
            Some(message) => {
                message.release();
                Ok(())
            }
            // SAFETY: likewise.
            None => unsafe { release_other(holder) },
        }
    })
}

/// Keeps a message from `nw_recv` or `nw_recv_batch` unfinished until `receipt` is given to
/// `nw_finish`. Releasing the message still frees its room, so copy what must outlive it. If the
/// receiver ends first, its sender is told that this message and later ones may not have been handled.
///
/// Threads: the receiving half, while no other call is using the message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_message_hold(
    message: *const nw_message,
    receipt: Option<&mut *mut Receipt>,
) -> nw_status {
    guard(|| {
        let place = given(receipt, "receipt")?;
        // SAFETY: by the contract the view is still lent. No reference to it is kept.
        let holder = given(unsafe { message.as_ref() }, "message")?.internal.cast::<Holder>();
        // SAFETY: so its holder is where it was, and no other call is using it.
        let holder = unsafe { holder.as_mut() };
        let holder = holder.ok_or_else(|| invalid("message", "is not from the library"))?;
        // SAFETY: a batch leaves its message alone for as long as the holder points to that.
        let of_batch = holder.of_batch.map(|mut message| unsafe { message.as_mut() });
        let missing = if matches!(holder.source, Source::Ring) { released } else { in_no_ring };
        let message = holder.message.as_mut().or(of_batch).ok_or_else(missing)?;
        *place = Box::into_raw(Box::new(message.hold()));
        Ok(())
    })
}

/// Lends one of a message's blobs for as long as the message. Clone it to keep it.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_message_blob(
    message: Option<&nw_message>,
    index: usize,
    blob: Option<&mut *const Blob>,
) -> nw_status {
    guard(|| {
        *given(blob, "blob")? = at(nw_message::parts(message)?.0, index)?;
        Ok(())
    })
}

/// Lends the type that the sender declared, for as long as the message lasts. That is null if it
/// declared none.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_message_type(
    message: Option<&nw_message>,
    payload_type: Option<&mut *const PayloadType>,
) -> nw_status {
    guard(|| {
        let declared = nw_message::parts(message)?.1;
        *given(payload_type, "payload_type")? =
            declared.map_or(std::ptr::null(), std::ptr::from_ref);
        Ok(())
    })
}

/// Fails with `NW_WRONG_TYPE`, naming both and any field that differs, unless the sender declared
/// this type or one that adds fields at its end. The payload then starts with one such value, and
/// is aligned for it. Foreign schemas need only have the same name and encoding.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_message_check(
    message: Option<&nw_message>,
    payload_type: Option<&PayloadType>,
) -> nw_status {
    guard(|| {
        let (declared, payload_bytes) =
            (nw_message::parts(message)?.1, given(message, "message")?.payload_bytes);
        Ok(given(payload_type, "payload_type")?.check(declared, payload_bytes)?)
    })
}

/// Whether `nw_message_check` would succeed: the cheap way to tell several types apart.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_message_is(
    message: Option<&nw_message>,
    payload_type: Option<&PayloadType>,
    is_of_type: Option<&mut bool>,
) -> nw_status {
    guard(|| {
        let (wanted, declared) =
            (given(payload_type, "payload_type")?, nw_message::parts(message)?.1);
        *given(is_of_type, "is_of_type")? =
            wanted.accepts(declared, given(message, "message")?.payload_bytes);
        Ok(())
    })
}

/// Asks the kernel which node holds the ring of a message from `nw_recv`. It is -1 for several.
///
/// Threads: the receiving half.
#[unsafe(no_mangle)]
pub extern "C" fn nw_message_node(
    message: Option<&nw_message>,
    node: Option<&mut i64>,
) -> nw_status {
    guard(|| {
        let message = nw_message::holder(message)?.message_in_ring().ok_or_else(in_no_ring)?;
        *given(node, "node")? = only_node(&message.pages()?);
        Ok(())
    })
}
