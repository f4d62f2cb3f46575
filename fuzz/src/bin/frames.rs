//! Any run of frames is refused or taken, and what a bridge sends in answer is sound.

#![no_main]

use std::time::{Duration, Instant};

use nearwire_protocol::{Event, Frame, Mesh, Transmit};

libfuzzer_sys::fuzz_target!(|frames: Vec<(u8, &[u8])>| {
    let mut now = Instant::now();
    let mut mesh = Mesh::new(1, "host", vec![1, 2], Duration::from_secs(2), now);
    for (step, bytes) in frames {
        now += Duration::from_millis(8) * step.into();
        let bytes = [&b"nw\x01\x00"[..4 * usize::from(step > 0)], bytes].concat();
        let events = Frame::decode(&bytes)
            .and_then(|frame| mesh.handle_frame(now, usize::from(step % 2), frame));
        for event in events.into_iter().flatten() {
            if let Event::Items(from, items) = event {
                items.for_each(|item| mesh.push(from, &item));
            }
        }
        mesh.handle_timeout(now);
        while let Some(Transmit { head, body, .. }) = mesh.poll_transmit(now) {
            Frame::decode(&[&head[..], &body].concat()).expect("our own frames are sound");
        }
    }
});
