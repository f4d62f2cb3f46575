//! `send --blob` and `recv --save-blobs`.

use std::fs;

use crate::*;

#[test]
fn files_arrive_as_they_were_when_send_returned_under_new_names_of_ours() {
    let stage = Stage::new();
    let path = |name: &str| stage.folder().join(name).into_os_string().into_string().unwrap();
    let large: Vec<_> = (0..20_000_000_u32).map(|at| (at % 251) as u8).collect();
    fs::write(path("large"), &large).unwrap();
    fs::write(path("empty"), "").unwrap();
    fs::create_dir(path("saved")).unwrap();
    fs::write(path("saved/blob-000002"), "mine").unwrap();

    let sink = start_ready(
        &stage,
        &["recv", "sink", "--count", "1", "--json", "--save-blobs", &path("saved")],
    );
    let id = nix::unistd::Pid::from_raw(sink.process.id() as i32);
    nix::sys::signal::kill(id, nix::sys::signal::SIGSTOP).unwrap();
    let blobs = ["--blob", &path("large"), "--blob", &path("empty"), "--blob", "/dev/stdin"];
    run(&stage, &[&["send", "sink", "text"][..], &blobs].concat(), b"piped").succeeded();
    fs::write(path("large"), "changed").unwrap();
    nix::sys::signal::kill(id, nix::sys::signal::SIGCONT).unwrap();

    let message = sink.finish(b"").objects().remove(0);
    let expected = [(1, &large[..]), (3, b""), (4, b"piped")].map(|(number, bytes)| {
        let path = path(&format!("saved/blob-00000{number}"));
        assert!(fs::read(&path).unwrap() == bytes);
        json!({"bytes": bytes.len(), "path": path})
    });
    assert_eq!((&message["payload"], &message["blobs"]), (&json!("text"), &json!(expected)));
    assert_eq!(fs::read(path("saved/blob-000002")).unwrap(), b"mine");
    assert_eq!(fs::read_dir(path("saved")).unwrap().count(), 4);
}

#[test]
fn a_file_that_cannot_be_sent_or_a_folder_that_cannot_be_used_fails_with_the_cause() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let file = env!("CARGO_BIN_EXE_nearwire");
    for (arguments, cause) in [
        (&["--blob", "missing"][..], "\"missing\": No such file"),
        (&["--blob", "/"], "directory"),
        (&["--blob", file, "--blob-budget", "64KiB"], "budget of 65536"),
        (&["--blob", "/dev/zero", "--blob-budget", "64KiB"], "budget of 65536"),
    ] {
        run(&stage, &[&["send", "sink", ""], arguments].concat(), b"").failed(&[cause]);
    }
    assert!(sink.try_recv().unwrap().is_none());
    run(&stage, &["recv", "other", "--save-blobs", file], b"").failed(&["cannot save blobs in"]);
}

#[test]
fn a_blob_that_cannot_be_read_is_reported_and_the_others_are_saved() {
    let stage = Stage::new();
    let folder = stage.folder().join("saved");
    let sink = start_ready(
        &stage,
        &["recv", "sink", "--count", "1", "--save-blobs", folder.to_str().unwrap()],
    );
    let mut source = stage.open("source");
    let blobs = [
        nearwire::Backing::custom("gpu", 1, b"", []).unwrap().blob(),
        source.pool().copy(b"good").unwrap(),
    ];
    source.send("sink", nearwire::Envelope::new("").blobs(&blobs), b"text").unwrap();
    let outcome = sink.finish(b"");
    assert_eq!((outcome.status, &outcome.stdout[..]), (0, &b"text\n"[..]));
    assert_says(outcome.stderr, &["not saved", "\"gpu\"", "saved 4 bytes"]);
    assert_eq!(fs::read(folder.join("blob-000001")).unwrap(), b"good");
}

#[test]
fn a_npy_file_is_sent_as_an_array_whose_shape_and_type_are_shown() {
    let stage = Stage::new();
    let path = |name: &str| stage.folder().join(name).into_os_string().into_string().unwrap();
    let array = stage.open("maker").pool().array::<f32>(&[4, 5]).unwrap().freeze();
    let bytes = array.blob().bytes().unwrap();
    fs::write(path("whole.npy"), bytes).unwrap();
    fs::write(path("cut.npy"), &bytes[..130]).unwrap();

    let sink = start_ready(&stage, &["recv", "sink", "--count", "1", "--json"]);
    run(&stage, &["send", "sink", "", "--blob", &path("whole.npy")], b"").succeeded();
    let expected = json!([{"bytes": 208, "shape": [4, 5], "dtype": "float32"}]);
    assert_eq!(sink.finish(b"").objects()[0]["blobs"], expected);

    let viewer = start_ready(&stage, &["sub", "frames", "--count", "1"]);
    let blobs = ["--blob", &path("whole.npy"), "--blob", &path("cut.npy")];
    run(&stage, &[&["pub", "frames", "text"][..], &blobs].concat(), b"").succeeded();
    let outcome = viewer.finish(b"");
    assert_eq!((outcome.status, &*outcome.stdout), (0, &b"text\n"[..]));
    assert_says(outcome.stderr, &["array of shape [4, 5] and dtype float32", "need 80 bytes"]);
}
