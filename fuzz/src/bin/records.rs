//! Any records in a ring are received or reported, and the receiver's other links go on.

#![no_main]

use std::hint::black_box;

use nearwire::Envelope;
use nearwire_fuzz::{DOMAIN, expand};

/// A kind, a label, an action, a flag, a tag and a payload.
type Record<'a> = (u8, u8, &'a str, i64, u64, &'a [u8]);

libfuzzer_sys::fuzz_target!(|records: Vec<Record<'_>>| {
    let open = || DOMAIN.unnamed().ring_bytes(8 << 10).open().unwrap();
    let (mut receiver, mut broken, mut sound) = (open(), open(), open());
    let to = receiver.reference().clone();
    // So that a handle can name a segment.
    let blobs = [broken.pool().copy(&[7; 100]).unwrap()];
    let mut sender = broken.to(&to).unwrap();
    sender.send(Envelope::new("first").blobs(&blobs), b"").unwrap();
    for (kind, label, action, flag, tag, payload) in records {
        sender.forge(kind, label.into(), action, (flag, tag), &expand(payload));
        nearwire::fuzzing::state(flag, payload, &blobs);
    }
    sound.send(&to, "sound", b"").unwrap();

    let mut has_come = false;
    while let Some(received) = receiver.try_recv().transpose() {
        match received {
            Ok(message) => {
                has_come |= message.sender() == sound.reference() && message.action() == "sound";
                let blobs = message.blobs().iter().map(|blob| blob.bytes().map(<[u8]>::to_vec));
                black_box((format!("{message:?}"), message.text().ok(), Vec::from_iter(blobs)));
                black_box((message.caller(), message.group(), message.plain::<u64>().ok()));
            }
            Err(notice) => assert!(notice.is_notice(), "{notice}"),
        }
    }
    assert!(has_come);
});
