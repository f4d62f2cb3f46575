//! Whatever a peer writes into a table of the latest messages, both ends stay inside it.

#![no_main]

use std::fs::File;
use std::hint::black_box;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use nearwire::Placement;
use nearwire_shm::Segment;
use nearwire_shm::latest::{CONTROL_BYTES, Found, Limits, Reader, Writer};

const LIMITS: Limits = Limits { actions: 4, body_bytes: 256 };
const TABLE_BYTES: usize = CONTROL_BYTES + 2048;

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, u8, u64)>| {
    let (ours, fd) = Segment::create(c"fuzz", TABLE_BYTES, Placement::Interleaved, false).unwrap();
    let mut writer = Writer::create(ours, LIMITS).unwrap();
    let mut reader = Reader::open(Segment::open(fd.as_fd(), TABLE_BYTES).unwrap(), LIMITS).unwrap();
    let (file, revoker) = (File::from(fd.try_clone().unwrap()), writer.revoker());

    let (mut actions, mut copy) = (1, [0; LIMITS.body_bytes]);
    writer.add_action("first").unwrap();
    for (step, small, word) in steps {
        let (body, action) = (&[1; 255][..small.into()], (word % actions) as u32);
        match step % 9 {
            // The control words with the start of the log, or else the entries and the cells.
            part @ 0..2 => {
                let at = usize::from(part) * CONTROL_BYTES + 8 * usize::from(small);
                file.write_all_at(&word.to_ne_bytes(), at as u64).unwrap();
            }
            2 => actions += u64::from(writer.add_action(&"é".repeat(body.len() / 2)).is_ok()),
            3 | 4 if writer.make_room(action, body.len()).is_ok() => {
                black_box((
                    writer.write(action, (0, [word; 3]), body, step % 9 == 4),
                    writer.announce(),
                ));
            }
            3 | 4 => writer.refuse(1),
            5 => _ = black_box(writer.messages().nth(action as usize).map(|id| revoker.revoke(id))),
            6 => _ = black_box((writer.add_text(body), reader.text(word, 255))),
            _ => match reader.take(&mut copy) {
                Ok(Some(Found::Message(taken))) => {
                    assert!(taken.body_bytes <= copy.len());
                    assert!(reader.action(taken.action).len() <= 255);
                }
                Ok(Some(Found::Lost(count))) => assert!(count > 0),
                Ok(None) | Err(_) => _ = black_box((reader.rest(), reader.rounds())),
            },
        }
    }
});
