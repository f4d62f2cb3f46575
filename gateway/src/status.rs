//! The gRPC status of each of the runtime's errors.

use nearwire::Error;
use tonic::{Code, Status};

/// Clients refuse a status whose text, once percent-encoded, nears 8 KiB.
const MAX_TEXT_BYTES: usize = 2000;

/// The metadata that [`after`] sets.
pub(crate) const DONE: &str = "nearwire-done";

pub(crate) fn of(error: Error) -> Status {
    let code = match &error {
        Error::InvalidName { .. }
        | Error::InvalidFilter { .. }
        | Error::InvalidOption { .. }
        | Error::TooLarge { .. }
        | Error::WrongType { .. }
        | Error::OwnCall { .. } => Code::InvalidArgument,
        Error::NotFound { .. } => Code::NotFound,
        Error::NameTaken { .. } => Code::AlreadyExists,
        Error::OverBudget { .. }
        | Error::OutOfDescriptors { .. }
        | Error::MailboxFull { .. }
        | Error::NotAppended { .. }
        | Error::NotReading { .. }
        | Error::OwnRingFull { .. } => Code::ResourceExhausted,
        Error::Refused { .. } | Error::Version { .. } => Code::FailedPrecondition,
        Error::TimedOut { .. } => Code::DeadlineExceeded,
        Error::Unreachable { .. } => Code::Unavailable,
        Error::Stopped => return Status::aborted("the worker that acts has ended"),
        Error::Exited(_) | Error::Broken { .. } => Code::Aborted,
        Error::Blob { .. } => Code::DataLoss,
        _ if error.is_gone() => Code::Aborted,
        _ => Code::Internal,
    };
    let text = error.to_string();
    Status::new(code, &text[..text.floor_char_boundary(MAX_TEXT_BYTES)])
}

/// For the failure of a state client, where NOT_FOUND would seem to be about the topic.
pub(crate) fn of_state(error: Error) -> Status {
    if error.is_gone() { no_broker(&error) } else { of(error) }
}

pub(crate) fn no_broker(cause: &Error) -> Status {
    Status::unavailable(format!("no broker answers: {cause}"))
}

pub(crate) fn shutting_down() -> Status {
    Status::unavailable("the gateway is shutting down")
}

/// For a stream of requests that fails: says how many were `done` before, in words and as metadata.
pub(crate) fn after(done: u64, failure: &Status) -> Status {
    let text = format!("{}; {done} earlier in this stream were done", failure.message());
    let mut status = Status::new(failure.code(), text);
    status.metadata_mut().insert(DONE, done.into());
    status
}
