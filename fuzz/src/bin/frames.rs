//! Any run of frames is refused or taken, and what a bridge sends in answer is sound.

#![no_main]

use std::time::{Duration, Instant};

use nearwire_protocol::{Event, Frame, Mesh, Transmit, VERSION};

libfuzzer_sys::fuzz_target!(|frames: Vec<(u8, &[u8])>| {
    let mut now = Instant::now();
    let mut mesh = Mesh::new(1, "host", vec![1, 2], Duration::from_secs(2), now);
    for (step, bytes) in frames {
        now += Duration::from_millis(8) * step.into();
        // Most frames get a sound start, so that the fuzzer reaches what follows it.
        let bytes = if step > 0 {
            [&b"nw"[..], &VERSION.to_le_bytes(), bytes].concat()
        } else {
            bytes.to_vec()
        };
        let events = Frame::decode(&bytes)
            .and_then(|frame| mesh.handle_frame(now, usize::from(step % 2), frame));
        for event in events.into_iter().flatten() {
            if let Event::Items(from, items) = event {
                for item in items {
                    mesh.push(from, &item);
                }
            }
        }
        mesh.handle_timeout(now);
        while let Some(Transmit { head, body, .. }) = mesh.poll_transmit(now) {
            Frame::decode(&[&head[..], &body].concat()).expect("our own frames are sound");
        }
    }
});
