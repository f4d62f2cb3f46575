//! Faults to plant between what a sender says that it does and what it does.

use std::fs::File;
use std::hint::black_box;
use std::mem::forget;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Fault {
    WrongByte,
    Duplicate,
    Reordering,
    Loss,
    Hang,
    DescriptorLeak,
    MemoryLeak,
}

impl Fault {
    /// Turns the payloads of a burst into those that are sent.
    pub(super) fn apply(self, payloads: &mut Vec<Vec<u8>>) {
        match self {
            Self::WrongByte => *payloads[0].last_mut().expect("it has a head") ^= 1,
            Self::Duplicate => payloads.insert(0, payloads[0].clone()),
            Self::Reordering => payloads.reverse(),
            Self::Loss => drop(payloads.pop()),
            Self::Hang => loop {
                std::thread::park();
            },
            Self::DescriptorLeak if is_due() => forget(File::open("/dev/null")),
            Self::MemoryLeak if is_due() => forget(black_box(vec![1_u8; 512 << 10])),
            Self::DescriptorLeak | Self::MemoryLeak => {}
        }
    }
}

/// Twenty times a second, so that a leak stays small.
fn is_due() -> bool {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock();
    last.take_if(|last| last.elapsed() > Duration::from_millis(50));
    last.is_none() && last.replace(Instant::now()).is_none()
}
