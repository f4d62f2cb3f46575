//! Any bytes in a name's entry or in a posting are refused or read.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use nearwire::Reference;
use nearwire_fuzz::{DOMAIN, expand};

/// A live worker, and the file of its name.
static ENTRY: LazyLock<(Reference, PathBuf)> = LazyLock::new(|| {
    let worker = Box::leak(Box::new(DOMAIN.worker("a").open().unwrap()));
    let paths = |folder: PathBuf| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_name = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with("name.");
    let name = paths(DOMAIN.rendezvous().into()).find(is_name).unwrap();
    (worker.reference().clone(), paths(name).next().unwrap())
});

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<&[u8]>)| {
    let ((holder, entry), (kept, parts)) = (&*ENTRY, input);
    let parts = Vec::from_iter(parts.into_iter().map(expand));
    let sound = holder.to_string().into_bytes();
    let bytes = [&sound[..sound.len().min(kept.into())], &parts.concat()].concat();
    fs::write(entry, &bytes).unwrap();
    if let Ok(found) = DOMAIN.find("a") {
        assert_eq!(found.address(), holder.address());
    }

    nearwire::fuzzing::posting(&parts.concat());
    // Every second part gets its length before it, as a text has in a posting.
    let mut body = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        if index % 2 == 1 {
            body.push(part.len() as u8);
        }
        body.extend(part);
    }
    nearwire::fuzzing::posting(&body);
});
