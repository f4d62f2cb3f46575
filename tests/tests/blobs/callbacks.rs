//! Users' code that the end of a blob sets off.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use nearwire::{Custom, Release};
use nix::unistd::Pid;

use crate::*;

fn watched(on_release: impl FnOnce(Release) + Send + Sync + 'static) -> Blob {
    Backing::custom("none", 0, b"", []).unwrap().watched_blob(on_release)
}

/// Says when it is dropped, and then blocks until the gate's sender has gone.
struct Blocking {
    entered: mpsc::Sender<()>,
    gate: Mutex<mpsc::Receiver<()>>,
}

impl Custom for Blocking {}

impl Drop for Blocking {
    fn drop(&mut self) {
        let _ = self.entered.send(());
        let _ = self.gate.get_mut().unwrap().recv();
    }
}

/// The value, what hears that its drop has begun, and what holds that up.
fn blocking() -> (Blocking, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((entered, has_entered), (hold, gate)) = (mpsc::channel(), mpsc::channel());
    (Blocking { entered, gate: Mutex::new(gate) }, has_entered, hold)
}

/// Only a process whose service thread runs can take a link from a new one.
fn assert_takes_a_new_link(stage: &Stage, owner: &mut Worker) {
    stage.spawn(|| _ = open("newcomer").send("owner", "new", b"").unwrap()).succeeds();
    assert_eq!(owner.recv_timeout(LONG).unwrap().action(), "new");
}

#[test]
fn a_release_callback_that_blocks_or_panics_holds_up_neither_links_nor_other_callbacks() {
    let stage = Stage::new();
    let (mut owner, mut holder) = (stage.open("owner"), Puppet::start(&stage, "holder"));
    let (blocking, has_entered, _hold) = blocking();
    let (tell, told) = mpsc::channel();
    let blobs = [
        watched(move |_| drop(blocking)),
        watched(|_| panic!("on purpose")),
        watched(move |release| tell.send(release).unwrap()),
    ];
    for blob in blobs {
        owner.send("holder", with(&[blob]), b"").unwrap();
        holder.ask("recv");
        holder.does("drop 0");
    }
    has_entered.recv_timeout(LONG).unwrap();
    assert_takes_a_new_link(&stage, &mut owner);
    assert_eq!(told.recv_timeout(LONG), Ok(Release::Returned));
}

#[test]
fn a_custom_kind_whose_drop_blocks_holds_up_no_link() {
    let stage = Stage::new();
    let mut owner = stage.open("owner");
    let (blocking, has_entered, _hold) = blocking();
    let once = Mutex::new(Some(blocking));
    Backing::register("blocking", move |_| Ok(once.lock().unwrap().take().unwrap())).unwrap();
    let source = stage.spawn_ready(|| {
        let (mut source, backing) =
            (open("source"), Backing::custom("blocking", 0, b"", []).unwrap());
        source.send("owner", with(&[backing.blob()]), b"").unwrap();
        park();
    });
    receive(&mut owner)[0].custom::<Blocking>().unwrap();
    source.kill();
    eventually("the kind is dropped", || {
        assert!(owner.try_recv().unwrap().is_none());
        has_entered.try_recv().is_ok()
    });
    assert_takes_a_new_link(&stage, &mut owner);
}

#[test]
fn a_release_callback_may_send_and_the_last_handle_waits_for_it_and_its_thread() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let source = stage.spawn(|| {
        let (mut worker, (tell, told)) = (open("source"), mpsc::channel());
        let other = Mutex::new(open("other"));
        let sends = watched(move |_| {
            other.into_inner().unwrap().send("sink", "released", b"").unwrap();
            tell.send(()).unwrap();
        });
        worker.send("source", with(&[sends]), b"").unwrap();
        receive(&mut worker);
        told.recv_timeout(LONG).unwrap();

        let (tell, told) = mpsc::channel();
        drop(watched(move |_| {
            std::thread::sleep(Duration::from_millis(50));
            tell.send(()).unwrap();
        }));
        drop(worker);
        told.try_recv().unwrap();
        // The kernel lists a thread for a moment after it has been joined.
        eventually("one thread is left", || Resources::of(Pid::this()).threads == 1);
    });
    assert_eq!(sink.recv_timeout(LONG).unwrap().action(), "released");
    source.succeeds();
}

#[test]
fn a_release_callback_may_hold_the_last_handle() {
    let stage = Stage::new();
    let (mut owner, mut holder) = (stage.open("owner"), Puppet::start(&stage, "holder"));
    let domain = owner.domain().clone();
    let blob = watched(move |_| drop(domain));
    owner.send("holder", with(&[blob]), b"").unwrap();
    holder.ask("recv");
    drop(owner);
    holder.does("drop 0");
    eventually("only the holder is left", || stage.entries().len() == 2);
}

#[test]
fn a_logger_that_blocks_holds_up_no_link() {
    let stage = Stage::new();
    let mut owner = stage.spawn_ready(|| {
        let stuck = || -> std::io::Sink {
            say("logging");
            loop {
                std::thread::park();
            }
        };
        tracing_subscriber::fmt().with_writer(stuck).init();
        let mut owner = open("owner");
        say("ready");
        say(owner.recv_timeout(LONG).unwrap().action());
        std::process::exit(0);
    });
    let process = stage.entries().into_iter().find(|entry| entry.starts_with("process."));
    let mut stranger =
        UnixStream::connect(stage.rendezvous().join(process.unwrap()).join("socket")).unwrap();
    stranger.write_all(&[0xff; 256]).unwrap();
    owner.expect("logging");
    stage.open("newcomer").send("owner", "new", b"").unwrap();
    owner.expect("new");
}
