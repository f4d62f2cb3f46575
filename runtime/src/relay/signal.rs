//! A signal, as it crosses between hosts: in the format of `postcard`.

use super::Signal;
use crate::Reason;

impl Signal {
    /// Encodes the signal, with the text of its reason cut to what others are told.
    pub fn into_bytes(mut self) -> Vec<u8> {
        if let Self::Down(reason) | Self::Exit { reason, .. } = &mut self {
            *reason = reason.shortened();
        }
        postcard::to_allocvec(&self).expect("every signal can be encoded")
    }

    /// Gives nothing if the bytes are malformed, or hold a signal that no process sends.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        match postcard::take_from_bytes(bytes).ok()? {
            (Self::Exit { reason: Reason::Moved(_), .. }, _) => None,
            (signal, rest) => rest.is_empty().then_some(signal),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LAYOUT_VERSION, Reference};

    fn worker() -> Reference {
        format!("a@b@v{LAYOUT_VERSION}-{:032x}.7-8192-i", 1).parse().unwrap()
    }

    #[test]
    fn a_long_reason_crosses_shortened() {
        let reason = Reason::Failed("é".repeat(100_000));
        let bytes = Signal::Down(reason.clone()).into_bytes();
        assert_eq!(Signal::parse(&bytes), Some(Signal::Down(reason.shortened())));
    }

    #[test]
    fn a_move_is_a_reason_for_an_end_but_not_for_an_exit() {
        let down = Signal::Down(Reason::Moved(worker()));
        assert_eq!(Signal::parse(&down.clone().into_bytes()), Some(down));
        let exit = Signal::Exit { from: worker(), reason: Reason::Moved(worker()) };
        assert_eq!(Signal::parse(&exit.into_bytes()), None);
    }
}
