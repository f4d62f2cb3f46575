//! The one error type.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::limits::{MAX_ALIGN_BYTES, MAX_BLOB_ALIGN_BYTES, MAX_RING_BYTES, MIN_RING_BYTES};
use crate::{Address, Ending, LAYOUT_VERSION, PayloadType, Progress, Reason, Reference, numa};

/// What every fallible call returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The text is one line, and escapes whatever came from outside.
///
/// Except after [`Forked`](Self::Forked) and [`DescriptorClosed`](Self::DescriptorClosed), the worker stays usable. A
/// send that fails has queued nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text shows what its fields are")]
pub enum Error {
    /// A name, address or reference is not well formed.
    #[error("the {what} {text:?} {problem}")]
    #[non_exhaustive]
    InvalidName { what: &'static str, text: Box<str>, problem: Box<str> },

    /// A ring size is out of range.
    #[error("a ring of {bytes} bytes is out of range: choose {MIN_RING_BYTES} to {MAX_RING_BYTES}")]
    #[non_exhaustive]
    InvalidRingSize { bytes: usize },

    /// A number is not a [`Priority`](crate::Priority).
    #[error("there is no priority {priority}: choose 0 (first) to 3")]
    #[non_exhaustive]
    InvalidPriority { priority: u8 },

    /// An amount is past one of the [`limits`](crate::limits).
    #[error("{amount} {what} are past the limit of {limit}")]
    #[non_exhaustive]
    TooLarge { what: &'static str, amount: usize, limit: usize },

    /// A blob, or a payload that is too large for its ring, does not fit the budget: now, or ever.
    #[error(
        "a blob of {need_bytes} bytes does not fit the budget of {budget_bytes}, of which \
         {pooled_bytes} are taken: have blobs dropped sooner, or raise the budget"
    )]
    #[non_exhaustive]
    OverBudget { need_bytes: usize, budget_bytes: usize, pooled_bytes: usize },

    /// A pool was asked for an alignment that it does not offer.
    #[error(
        "a blob cannot be aligned to {align_bytes}: choose a power of two up to {MAX_BLOB_ALIGN_BYTES}"
    )]
    #[non_exhaustive]
    InvalidAlignment { align_bytes: usize },

    /// A file or a descriptor cannot back a blob.
    #[error("cannot make a blob of {what}: {cause}")]
    #[non_exhaustive]
    Backing { what: Box<str>, cause: io::Error },

    /// A blob cannot be read, or used, as asked.
    #[error("cannot use a blob: {problem}")]
    #[non_exhaustive]
    Blob { problem: Box<str> },

    /// A message was left out, because its blobs make no sense. The sender's later ones follow.
    #[error("left out message {sequence} from {}: {cause}", .from.display_name())]
    #[non_exhaustive]
    Skipped { from: Reference, sequence: u64, cause: Box<str> },

    /// A subscriber has missed messages that no later one [tells of](crate::Message::missed). With a `cause`, their
    /// publisher could not send them, and goes on when it can. Otherwise the subscriber was too slow for them.
    #[error("missed the last {count} messages from {}{}", .from.display_name(), .cause.as_ref().map_or(
        String::new(), |cause| format!(": {cause:?}")
    ))]
    #[non_exhaustive]
    Missed {
        from: Reference,
        count: u64,
        cause: Option<Box<str>>,
        /// The subscriber's number, by which a system finds its actor.
        #[doc(hidden)]
        to: u64,
    },

    /// A subscription's filter is not a regular expression that can be used.
    #[error("the filter {filter:?} cannot be used: {problem}")]
    #[non_exhaustive]
    InvalidFilter { filter: Box<str>, problem: Box<str> },

    /// A message must wait, with its sender's later ones, because this process is short of
    /// descriptors or memory for its blobs. It is tried again twice a second.
    #[error("a message from {} is waiting: {cause}", .from.display_name())]
    #[non_exhaustive]
    Delayed { from: Reference, cause: Box<Error> },

    /// A plain type needs more alignment than a ring offers.
    #[error(
        "{type_name} needs an alignment of {align_bytes} bytes, and a ring offers {MAX_ALIGN_BYTES}"
    )]
    #[non_exhaustive]
    Alignment { type_name: &'static str, align_bytes: usize },

    /// A value could not be serialised.
    #[error("cannot encode {type_name}: {problem:?}")]
    #[non_exhaustive]
    Encode { type_name: &'static str, problem: Box<str> },

    /// A payload is not of the type that it was read as.
    #[error("the payload from {} is not {type_name}: {problem:?}", .from.display_name())]
    #[non_exhaustive]
    Decode { from: Reference, type_name: &'static str, problem: Box<str> },

    /// A payload is not of the declared type that it was sent or read as.
    #[error("a payload of {found} is not a {wanted}")]
    #[non_exhaustive]
    WrongType { wanted: PayloadType, found: Box<str> },

    /// An array's elements are not of the type that they were read as.
    #[error("an array of {found} cannot be read as {wanted}")]
    #[non_exhaustive]
    WrongElementType { wanted: Box<str>, found: Box<str> },

    /// A live worker holds the name.
    #[error(
        "the name {address:?} is taken by a live worker in {rendezvous:?}: close it or choose another"
    )]
    #[non_exhaustive]
    NameTaken { address: Address, rendezvous: Box<std::path::Path> },

    /// Another worker took this one's name, while the rendezvous was deleted or their hosts were cut
    /// off. Its links go on, and its reference still reaches it.
    #[error(
        "the name {address:?} went to another worker, on another host or while the rendezvous was deleted"
    )]
    #[non_exhaustive]
    NameLost { address: Address },

    /// No live worker has that name, or that reference.
    #[error(
        "no worker {:?} in the domain {:?} at {rendezvous:?}: \
         start it, or give both sides the same user, NEARWIRE_DIR and NEARWIRE_DOMAIN",
        .address.worker(), .address.domain()
    )]
    #[non_exhaustive]
    NotFound { address: Address, rendezvous: Box<std::path::Path> },

    /// The rendezvous, or something in it, cannot be used.
    #[error("cannot use the rendezvous at {path:?}: {problem}")]
    #[non_exhaustive]
    Rendezvous { path: PathBuf, problem: Box<str> },

    /// A broker's [store](crate::state::Broker::store) cannot be opened.
    #[cfg(feature = "actors")]
    #[error("cannot use the store in {folder:?}: {problem}")]
    #[non_exhaustive]
    Store { folder: PathBuf, problem: Box<str> },

    /// The receiver is gone: it closed, or its process `died`.
    #[error("the receiver {} {}; {progress}", .to.display_name(), if *.died { "died" } else { "has closed" })]
    #[non_exhaustive]
    Ended { to: Reference, died: bool, progress: Box<Progress> },

    /// The peer's host, or a bridge on the way, is out of reach. The peer may be alive. A sender gets
    /// its `progress`, and its next send tries again. A subscriber gets this as a notice, with none.
    #[error("{} is unreachable{}", .peer.display_name(), .progress.as_ref().map_or(
        ": what it publishes meanwhile is missed".into(), |progress| format!("; {progress}")
    ))]
    #[non_exhaustive]
    Unreachable { peer: Reference, progress: Option<Box<Progress>> },

    /// The peer broke the protocol, and its link was closed. Other links go on. A sender gets its
    /// `progress`, and its next send makes a new link.
    #[error("the link with {} is broken: {cause}", .peer.display_name())]
    #[non_exhaustive]
    Broken { peer: Reference, cause: Box<str>, progress: Option<Box<Progress>> },

    /// The peer runs a release that this one cannot talk to.
    #[error(
        "{peer:?} has layout version {theirs} and this process has version {LAYOUT_VERSION}: \
         build both with one release of nearwire"
    )]
    #[non_exhaustive]
    Version { peer: Box<str>, theirs: u32 },

    /// The ring is full, or a `queue` has no member with room, and the sender chose not to wait. With a queue, `to` is
    /// one of its present or last members.
    #[error("{}", match .queue {
        None => format!("the ring to {} is full", .to.display_name()),
        Some(queue) => format!("the queue {queue:?} has no free member"),
    })]
    #[non_exhaustive]
    Full { to: Reference, queue: Option<Box<str>> },

    /// Too many monitors, exit links and exit requests wait for a process that is stopped.
    #[error("the process of {} is stopped, and too many requests wait for it: continue or end it", .to.display_name())]
    #[non_exhaustive]
    NotReading { to: Reference },

    /// A worker would have waited for room that only it can make.
    #[error("{} would wait for ever on its own full ring: receive first", .worker.display_name())]
    #[non_exhaustive]
    OwnRingFull { worker: Reference },

    /// A monitored worker has ended, or an exit was trapped.
    #[error("{0}")]
    Ending(Box<Ending>),

    /// This worker is to exit, because it was asked to or a linked one has ended. Drop it.
    #[error("exiting, because {0}")]
    Exited(Box<Ending>),

    /// The callee ended, or became unreachable, before it replied.
    #[error("{} {} before it replied ({reason})", .callee.display_name(), if *.reason == Reason::Unreachable { "was cut off" } else { "ended" })]
    #[non_exhaustive]
    Unanswered { callee: Reference, reason: Reason },

    /// The callee will not answer: for example, the message is not of its type.
    #[error("{} refused: {problem:?}", .callee.display_name())]
    #[non_exhaustive]
    Refused { callee: Reference, problem: Box<str> },

    /// A worker would have waited for a reply that only it can give.
    #[error("{} cannot call itself: send instead", .worker.display_name())]
    #[non_exhaustive]
    OwnCall { worker: Reference },

    /// A [`Receipt`](crate::Receipt) was given to another inbox than the one that holds its message.
    #[error("{} does not hold that message: give the receipt to the worker that received it", .worker.display_name())]
    #[non_exhaustive]
    WrongInbox { worker: Reference },

    /// An actor sent to a worker that has ended. A monitor says why.
    #[error("the receiver {} has ended", .to.display_name())]
    #[non_exhaustive]
    Gone { to: Reference },

    /// An actor's mailbox is at its hard limit.
    #[error("the mailbox of {} is at its limit of {limit} messages", .to.display_name())]
    #[non_exhaustive]
    MailboxFull { to: Reference, limit: u32 },

    /// A journal's folder cannot be used: another journal has it, its files are damaged, or its disk has failed.
    #[error("the journal in {folder:?}: {problem}")]
    #[non_exhaustive]
    Journal { folder: PathBuf, problem: Box<str> },

    /// A journal has refused a writer's appends, from the one with the number `first` on, as it does when its disk is
    /// full. None of those is stored. The writer's next append has that number again.
    #[error("the journal has refused the appends from number {first} on: {problem:?}")]
    #[non_exhaustive]
    NotAppended { first: u64, problem: Box<str> },

    /// A reader has missed the messages at the positions from `first` up to `next`, where it goes on, because the
    /// journal has removed them.
    #[error("missed {} messages, at the positions {first} to {}, which the journal has removed", .next - .first, .next - 1)]
    #[non_exhaustive]
    Removed { first: u64, next: u64 },

    /// At this place, a journal may lack messages of a group or a pattern: it was away, cut off or out of room between
    /// these times, in nanoseconds since 1970.
    #[error("a gap: the journal {} messages of {group:?}", .count.map_or("may have missed".into(), |count| format!("missed {count}")))]
    #[non_exhaustive]
    Gap { group: Box<str>, count: Option<u64>, from_ns: u64, to_ns: u64 },

    /// Something cannot be set up as asked.
    #[error("cannot set that up: {problem}")]
    #[non_exhaustive]
    InvalidOption { problem: &'static str },

    /// The deadline came first.
    #[error("timed out waiting for {awaited} {}", .worker.display_name())]
    #[non_exhaustive]
    TimedOut { awaited: &'static str, worker: Reference },

    /// A [`StopHandle`](crate::StopHandle) ended the wait.
    #[error("the wait was stopped")]
    Stopped,

    /// The handle was made before a `fork`, and this is the child.
    #[error("this handle belongs to the parent of a fork: join again in the child")]
    Forked,

    /// The program has closed a descriptor that nearwire had opened, as `closefrom` does. Others take its workers for
    /// dead, and each is [stopped](Self::Stopped) once it has received this.
    #[error(
        "this program has closed a file descriptor that belongs to nearwire: \
         close descriptors before opening a worker, or open the workers again"
    )]
    DescriptorClosed,

    /// The process or the system has no file descriptor left. Nothing is lost: free one and retry.
    #[error("out of file descriptors while {doing}: close some or raise the limit (ulimit -n)")]
    #[non_exhaustive]
    OutOfDescriptors { doing: &'static str },

    /// Memory could not be placed as asked.
    #[error(transparent)]
    Placement(#[from] numa::Error),

    /// Any other failure of a system call.
    #[error("{cause} while {doing}")]
    #[non_exhaustive]
    System { doing: &'static str, cause: io::Error },
}

impl Error {
    /// Whether the worker sent to is not there: it never was, has ended, or is unreachable.
    pub fn is_gone(&self) -> bool {
        matches!(
            self,
            Self::NotFound { .. }
                | Self::Ended { .. }
                | Self::Gone { .. }
                | Self::Unreachable { .. }
                | Self::Unanswered { .. }
        )
    }

    /// Whether a receive failed only to report something beside the messages, such as one broken
    /// link. A server logs these and receives again.
    pub fn is_notice(&self) -> bool {
        matches!(
            self,
            Self::Ending(_)
                | Self::Broken { .. }
                | Self::Unreachable { progress: None, .. }
                | Self::Skipped { .. }
                | Self::Missed { .. }
                | Self::Delayed { .. }
                | Self::Removed { .. }
                | Self::Gap { .. }
                | Self::NameLost { .. }
                | Self::OutOfDescriptors { .. }
        )
    }

    /// Whether the same call may work once this process has more descriptors or memory.
    pub(crate) fn is_shortage(&self) -> bool {
        match self {
            Self::OutOfDescriptors { .. } => true,
            Self::Placement(numa::Error::MappingLimit { .. }) => true,
            Self::Placement(error) => error.os_error() == Some(Errno::ENOMEM as i32),
            _ => false,
        }
    }

    pub(crate) fn check_limit(what: &'static str, amount: usize, limit: usize) -> Result<()> {
        if amount > limit { Err(Self::TooLarge { what, amount, limit }) } else { Ok(()) }
    }

    pub(crate) fn refused(callee: &Reference, problem: &[u8]) -> Self {
        let problem =
            String::from_utf8_lossy(&Vec::from(&problem[..problem.len().min(1024)])).into();
        Self::Refused { callee: callee.clone(), problem }
    }

    pub(crate) fn blob(problem: impl Into<Box<str>>) -> Self {
        Self::Blob { problem: problem.into() }
    }

    pub(crate) fn unreadable(error: nearwire_shm::Error) -> Self {
        Self::blob(error.to_string())
    }

    pub(crate) fn system(doing: &'static str, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        if is_out_of_descriptors(cause.raw_os_error()) {
            return Self::OutOfDescriptors { doing };
        }
        if cause.raw_os_error() == Some(Errno::EBADF as i32) {
            return Self::DescriptorClosed;
        }
        Self::System { doing, cause }
    }

    /// For a failure of this process to make or inspect a segment.
    pub(crate) fn segment(doing: &'static str, error: nearwire_shm::Error) -> Self {
        match error {
            nearwire_shm::Error::System { source, .. } => Self::system(doing, source),
            nearwire_shm::Error::Placement(error) => Self::numa(doing, error),
            other => Self::system(doing, io::Error::other(other)),
        }
    }

    pub(crate) fn numa(doing: &'static str, error: numa::Error) -> Self {
        if is_out_of_descriptors(error.os_error()) {
            return Self::OutOfDescriptors { doing };
        }
        Self::Placement(error)
    }
}

pub(crate) fn is_out_of_descriptors(errno: Option<i32>) -> bool {
    matches!(errno.map(Errno::from_raw), Some(Errno::EMFILE | Errno::ENFILE))
}
