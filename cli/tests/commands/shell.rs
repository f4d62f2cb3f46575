//! `shell`, with scripts. `tests/tools` has it on a terminal.

use nearwire::actor::{Actor, Context, Movable, Outcome as Handled, System};
use nearwire::{Error, Packet};

use crate::*;

fn script(stage: &Stage, text: &str) -> Outcome {
    run(stage, &["shell", "me"], text.as_bytes())
}

#[test]
fn a_script_sends_calls_subscribes_and_reads_state_however_it_was_saved() {
    let stage = Stage::new();
    let mut sink = stage.open("a sink");
    let others = [["echo", "echo"], ["broker", "broker"]].map(|it| start_ready(&stage, &it));
    let plain = "# A note\nsend 'a sink' two  words --action go\n\ncall echo -5 # why\n\
        subscribe news --filter ^hot\npublish news cold\npublish news \"a\tb\" --action hot\nwait\n\
        send me hello\nwait\nstate set speed 3\nstate get speed\nstate list\nquit\nnonsense\n";
    let printed = "-5\nmessage in news@local from me@local [hot]: a\\tb\n\
        message from me@local: hello\n3\nspeed\t3\n";
    for text in [plain.into(), format!("\u{feff}{}", plain.replace('\n', " \r\n"))] {
        assert_eq!(script(&stage, &text).text(), printed);
        let message = sink.recv_timeout(LONG).unwrap();
        assert_eq!((message.action(), message.payload()), ("go", &b"two words"[..]));
    }
    assert_says(script(&stage, "list\nhelp").text(), &["echo@local", "me@local", "unsubscribe"]);
    others.into_iter().for_each(Running::kill);
}

#[test]
fn a_script_ends_at_its_first_failure_and_names_the_line() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    for (line, cause) in [
        ("send nobody x", "nobody"),
        ("sned sink x", "sned"),
        ("send", "<ADDRESS>"),
        ("send sink 'x", "quote"),
        ("wait --timeout 10ms", "timed out"),
        ("unsubscribe news", "news"),
        ("move sink sink", "movable"),
        ("state watch", "never end"),
        ("ls\rls", "carriage return"),
        ("l\0s\0", "UTF-8"),
    ] {
        script(&stage, &format!("\n{line}\nsend sink late")).failed(&["line 2", cause]);
    }
    assert!(sink.try_recv().unwrap().is_none());
}

#[test]
fn it_monitors_links_and_ends_others_but_its_own_end_harms_no_one() {
    let stage = Stage::new();
    let system = System::builder().domain(&stage.domain()).threads(1).start().unwrap();
    for name in ["a", "b", "c", "d"] {
        system.actor().name(name).spawn_fn(|_: Packet, _| Ok(())).unwrap();
    }
    let text = "monitor a\nlink b\nmonitor c\nunmonitor c\nexit c\nexit a\nwait\nexit b killed\nwait\n\
        link d\nlink plain";
    let mut plain = stage.open("plain");
    assert_eq!(script(&stage, text).text(), "a@local ended: shutdown\nb@local ended: killed\n");
    let silence = plain.recv_timeout(std::time::Duration::from_millis(100)).map(drop);
    assert!(matches!(silence, Err(Error::TimedOut { .. })), "{silence:?}");
    eventually("only one is left", || system.counts().actors == 1);
    assert!(system.info("d").is_ok());
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Counter(u32);

impl Actor for Counter {
    type Message = Packet;

    fn receive(&mut self, _: Packet, cx: &mut Context<Self>) -> Handled {
        self.0 += 1;
        cx.reply(Packet::new("", format!("{} in {}", self.0, std::process::id())));
        Ok(())
    }
}

impl Movable for Counter {
    const KIND: &'static str = "counter";
}

#[test]
fn it_moves_an_actor_to_another_process() {
    let stage = Stage::new();
    let system = System::builder().domain(&stage.domain()).threads(1).start().unwrap();
    system.actor().name("counter").spawn_movable(Counter(0)).unwrap();
    let other = stage.spawn_ready(|| {
        let system = System::start().unwrap();
        system.register::<Counter>();
        system.actor().name("there").spawn_fn(|(): (), _| Ok(())).unwrap();
        nearwire_tests::park()
    });
    let printed = script(&stage, "call counter\nmove counter there\ncall counter").text();
    assert_eq!(printed, format!("1 in {}\n2 in {}\n", std::process::id(), other.pid()));
}
