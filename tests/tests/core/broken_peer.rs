//! A broken peer loses its link, and harms no other.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nearwire::LAYOUT_VERSION;
use nearwire_shm::ring::{CONTROL_BYTES, Header, Kind};
use nearwire_tests::{Child, Resources, Stage, argument, assert_says, eventually, scribble};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::impostor::{Impostor, segment};
use crate::*;

/// A role: "echo", which also says each notice.
fn reporting_echo() {
    let (mut inbox, mut outbox) = open("echo").split();
    say("ready");
    loop {
        match inbox.recv() {
            Ok(message) if message.action() == "mute" => {}
            Ok(message) => drop(outbox.send(message.sender(), "", message.payload())),
            Err(notice) if notice.is_notice() => say(notice),
            Err(error) => panic!("{error}"),
        }
    }
}

/// The receiver, and a sound peer that is linked to it.
fn scene(stage: &Stage) -> (Child, Worker, Impostor) {
    let echo = stage.spawn_ready(reporting_echo);
    let mut sound = stage.open("sound");
    assert_echoes(&mut sound, b"before");
    let impostor = Impostor::connect(stage, &sound.wait_for("echo", LONG).unwrap());
    (echo, sound, impostor)
}

#[test]
fn a_ring_that_its_sender_scribbles_over_closes_with_an_error_on_both_sides() {
    let stage = Stage::new();
    let (mut echo, mut sound, _) = scene(&stage);
    for pattern in ["random", "zeros", "ones"] {
        echo.stop();
        let mut vandal = stage.spawn_with(pattern, || {
            let mut vandal = open("vandal");
            vandal.send("echo", "mute", b"").unwrap();
            let (mut random, pattern) = (fastrand::Rng::with_seed(1), argument());
            scribble("nearwire-ring", CONTROL_BYTES as u64..u64::MAX, || match &*pattern {
                "random" => random.u8(..),
                "zeros" => 0,
                _ => 0xff,
            });
            say("ready");
            let mut sender = vandal.to("echo").unwrap();
            let error = std::iter::repeat_with(|| sender.send("mute", b"")).find_map(Result::err);
            assert_says(error.unwrap(), &["echo@local", "is broken", "no valid record"]);
            assert_echoes(&mut vandal, b"on a new link");
        });
        vandal.expect("ready");
        echo.resume();
        assert_says(echo.line(), &["vandal@local", "is broken", "no valid record"]);
        assert_echoes(&mut sound, b"after");
        vandal.succeeds();
    }
}

#[test]
fn a_ring_that_its_receiver_scribbles_over_fails_the_send() {
    let stage = Stage::new();
    let mut vandal = stage.spawn_ready(|| {
        let mut vandal = open_small(&Domain::join().unwrap(), "vandal");
        say("ready");
        drop(vandal.recv().unwrap());
        scribble("nearwire-ring", 0..u64::MAX, || 0xff);
        park();
    });
    let (_echo, mut sound, _) = scene(&stage);
    sound.send("vandal", "", b"").unwrap();
    vandal.expect("ready");
    assert_says(send_until_failure(&mut sound, "vandal"), &["vandal@local", "is broken"]);
    assert_echoes(&mut sound, b"after");
}

#[test]
fn a_sender_that_scribbles_over_the_doorbell_only_delays_the_others() {
    let stage = Stage::new();
    let (echo, mut sound, _) = scene(&stage);
    let mut vandal = stage.spawn_ready(|| {
        let mut vandal = open("vandal");
        assert_echoes(&mut vandal, b"");
        say("ready");
        loop {
            let byte = hear().parse().unwrap();
            scribble("nearwire-doorbell", 0..u64::MAX, || byte);
            say("done");
        }
    });
    for byte in [0, 0xff] {
        echo.wait_until_asleep();
        vandal.tell(byte);
        vandal.expect("done");
        assert_echoes(&mut sound, b"after");
    }
}

#[test]
fn a_segment_that_could_fault_or_is_no_ring_is_refused() {
    let stage = Stage::new();
    let (mut echo, mut sound, impostor) = scene(&stage);
    let mut impostor = impostor.greet(LAYOUT_VERSION);
    let bytes = sound.reference().ring_bytes();
    let unsealed = File::from(memfd_create("unsealed", MFdFlags::MFD_ALLOW_SEALING).unwrap());
    let file = tempfile::tempfile().unwrap();
    [&unsealed, &file].into_iter().for_each(|file| file.set_len(bytes as u64).unwrap());
    let newer = File::from(impostor.ring().1);
    newer.write_all_at(&77_u64.to_ne_bytes(), 8).unwrap();
    let offers = [
        (unsealed.into(), "sealed"),
        (file.into(), "sealed"),
        (std::io::pipe().unwrap().0.into(), "sealed"),
        (segment(4096).1, "has 4096 bytes instead of"),
        (segment(bytes).1, "overwritten"),
        (newer.into(), "layout version 77 and this process has version 2"),
    ];
    for (fd, cause) in offers {
        impostor.offer(fd);
        assert_says(echo.line(), &["impostor@local", "is broken", cause]);
        assert_echoes(&mut sound, b"after");
    }
}

#[test]
fn the_ring_after_a_broken_one_does_not_call_the_lost_messages_finished() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let mut impostor = Impostor::connect(&stage, sink.reference()).greet(LAYOUT_VERSION);
    let ((mut broken, broken_fd), (next, next_fd)) = (impostor.ring(), impostor.ring());
    broken.reserve(Header { kind: Kind::Definition, label: 0, flag: 0 }, "", 0).send(b"");
    impostor.offer(broken_fd);
    impostor.offer_next(next_fd, 5);
    // A report is made only when all that was on the sockets has been taken.
    sink.domain().inspect(LONG).unwrap();
    assert_says(sink.recv_timeout(LONG).unwrap_err(), &["impostor@local", "is broken"]);
    assert!(sink.try_recv().unwrap().is_none());
    assert_eq!(next.finished(), 0);
}

#[test]
fn a_bad_action_breaks_its_ring() {
    let stage = Stage::new();
    let (mut echo, mut sound, impostor) = scene(&stage);
    let mut impostor = impostor.greet(LAYOUT_VERSION);
    let records: [(_, _, &[u8]); 4] = [
        (Kind::Definition, 0, b""),
        (Kind::Definition, 0, b"\x05zero"),
        (Kind::Definition, 1, b"\x01\xff"),
        (Kind::Definition, 1, b"\x01x and no context"),
    ];
    for (kind, label, payload) in records {
        let (mut writer, fd) = impostor.ring();
        writer.reserve(Header { kind, label, flag: 0 }, "", payload.len()).send(payload);
        impostor.offer(fd);
        assert_says(echo.line(), &["impostor@local", "action"]);
    }
    for action in ["twelve bytes", "an action that passes the record's head"] {
        let (mut writer, fd) = impostor.ring();
        let mut reservation = writer.reserve(Header::default(), action, 0);
        // The tag lies where the action goes on, and this one is no text.
        reservation.set_tag(u64::MAX);
        reservation.commit();
        impostor.offer(fd);
        assert_says(echo.line(), &["impostor@local", "no valid record"]);
    }
    assert_echoes(&mut sound, b"after");
}

#[test]
fn garbage_on_a_socket_breaks_only_the_links_made_on_it() {
    let stage = Stage::new();
    let (mut echo, mut sound, stranger) = scene(&stage);
    stranger.socket.send(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", None).unwrap();
    let receiver = sound.wait_for("echo", LONG).unwrap();
    // The doorbell of the way back comes over the socket, maybe after the echo.
    eventually("it has two rings and two doorbells", || echo.resources().segments == 4);
    let before = echo.resources();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50 {
        let mut impostor = Impostor::connect(&stage, &receiver).greet(LAYOUT_VERSION);
        impostor.offer(impostor.ring().1);
        let mut garbage = [0; 2048];
        for _ in 0..4 {
            random.fill(&mut garbage);
            impostor
                .socket
                .send(&garbage, Some(std::os::fd::AsFd::as_fd(&std::io::stdin())))
                .unwrap();
        }
        assert_says(echo.line(), &["impostor@local", "is broken"]);
        assert_echoes(&mut sound, b"after");
    }
    drop(stranger);
    eventually("nothing has leaked", || {
        let now = echo.resources();
        now.descriptors <= before.descriptors && now.segments == before.segments
    });
}

#[test]
fn a_peer_that_connects_with_another_layout_version_is_told_both() {
    let stage = Stage::new();
    let (_echo, mut sound, impostor) = scene(&stage);
    let impostor = impostor.greet(77);
    let mut answer = Vec::new();
    eventually("it is refused", || {
        let mut buffer = [0; 4096];
        let bytes = impostor.socket.receive(&mut buffer).map_or(0, |received| received.bytes);
        answer.extend(&buffer[..bytes]);
        answer.len() > 28
    });
    assert_eq!(answer[..12], [&b"nearwire"[..], &LAYOUT_VERSION.to_ne_bytes()].concat());
    assert_says(String::from_utf8_lossy(&answer), &["version 77", "version 2"]);
    assert_echoes(&mut sound, b"after");
}

#[test]
fn a_name_held_by_another_layout_version_is_an_error_with_both() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    let name = stage.entries().into_iter().find(|entry| entry.starts_with("name.")).unwrap();
    let entry = stage.rendezvous().join(name).read_dir().unwrap().next().unwrap().unwrap().path();
    fs::write(entry, "echo@local@v77-what it may be then").unwrap();
    let error = stage.open("worker").send("echo", "", b"").unwrap_err();
    assert!(matches!(error, Error::Version { theirs: 77, .. }));
    assert_says(error, &["echo@local", "version 77", "version 2"]);
    assert!(matches!(stage.domain().worker("echo").open(), Err(Error::NameTaken { .. })));
}

#[test]
fn a_logger_that_panics_does_not_end_the_service() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(|| {
        std::panic::set_hook(Box::new(|_| ()));
        tracing_subscriber::fmt().with_writer(|| -> std::io::Stderr { panic!() }).init();
        echo();
    });
    let receiver = stage.domain().find("echo").unwrap();
    let impostor = Impostor::connect(&stage, &receiver).greet(LAYOUT_VERSION + 1);
    eventually("it is answered", || impostor.socket.receive(&mut [0; 64]).is_ok());
    assert_echoes(&mut stage.open("sound"), b"");
}

#[test]
fn a_broken_ring_in_an_idle_link_goes_with_its_receivers_process() {
    let stage = Stage::new();
    let mut server = stage.spawn_ready(|| {
        let mut server = open("server");
        say("ready");
        hear();
        server.send("victim", "", b"").unwrap();
        scribble("nearwire-ring", 0..8, || 0xff);
        server.send("server", "", b"").unwrap();
        park();
    });
    let mut victim = stage.spawn_ready(|| {
        let mut victim = open("victim");
        say("ready");
        assert!(victim.recv().unwrap_err().is_notice());
        park();
    });
    victim.stop();
    server.tell("");
    server.expect("ready");
    let rings = || Resources::mappings(server.pid(), "nearwire-ring").len();
    let before = rings();
    victim.resume();
    victim.expect("ready");
    victim.kill();
    eventually("the ring is freed", || rings() == before - 1);
}
