//! The Rust in the README and the manual, word for word.

use std::fs;
use std::time::Duration;

use nearwire::actor::{Addr, Outcome, System};
use nearwire::state::{Broker, Client};
use nearwire::{AlarmChange, Domain, ElementType, Envelope, Severity, Subscription, Worker};
use nearwire_tests::{Child, LONG, Stage, eventually, open, say};

fn play(example: impl FnOnce() -> Outcome) {
    example().unwrap();
}

fn prints(mut child: Child, line: &str) {
    child.expect(line);
    child.succeeds();
}

#[test]
fn each_block_is_in_a_test() {
    let (root, squeeze) = (concat!(env!("CARGO_MANIFEST_DIR"), "/.."), |it: &str| {
        it.replace([' ', '\n', '{', '}', ','], "")
    });
    let read = |path: &str| fs::read_to_string(format!("{root}/{path}")).unwrap();
    let tests =
        squeeze(&(read("tests/tests/manual.rs") + &read("dataflow/tests/jobs/examples.rs")));
    let pages = fs::read_dir(format!("{root}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().unwrap() == "md");
    let manual =
        String::from_iter(pages.map(|path| fs::read_to_string(path).unwrap())) + &read("README.md");
    let blocks = manual.split("```rust\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let paragraphs = Vec::from_iter(blocks.flat_map(|block| block.split("\n\n")));
    assert!(paragraphs.len() > 10);
    for paragraph in paragraphs {
        assert!(tests.contains(&squeeze(paragraph)), "no test runs:\n{paragraph}");
    }
}

#[test]
fn hello() {
    let stage = Stage::new();
    let greeter = stage.spawn(|| {
        play(|| {
            // One process:
            let mut worker = nearwire::Worker::open("greeter")?;
            let message = worker.recv()?;
            println!("{}: {}", message.action(), message.text()?);
            Ok(())
        })
    });
    eventually("it is there", || stage.domain().find("greeter").is_ok());
    let _sender = stage.spawn(|| {
        play(|| {
            // Another:
            let mut worker = nearwire::Worker::unnamed()?;
            worker.send("greeter", "greet", b"hello")?;
            Ok(())
        })
    });
    prints(greeter, "greet: hello");
}

#[test]
fn echo() {
    let stage = Stage::new();
    let mut echo = stage.spawn(|| {
        play(|| {
            let (mut inbox, mut outbox) = nearwire::Worker::open("echo")?.split();
            loop {
                let message = inbox.recv()?;
                match message.caller() {
                    Some(caller) => outbox.reply(&caller, "echo", message.payload())?,
                    None => println!("{}", message.text()?),
                }
            }
        })
    });
    let mut caller = stage.open("caller");
    caller.wait_for("echo", LONG).unwrap();
    assert_eq!(caller.call("echo", "", b"back", LONG).unwrap().payload, b"back");
    caller.send("echo", "", b"printed").unwrap();
    echo.expect("printed");
}

#[test]
fn blobs() {
    let stage = Stage::new();
    let pipeline = stage.spawn(|| {
        play(|| {
            let (mut worker, mut viewer) = (open("camera"), open("viewer"));
            let (mut inbox, mut outbox) = open("filter").split();
            // The camera:
            let mut frame = worker.pool().allocate(8 << 20)?;
            frame.fill(0x80);
            worker.send("filter", Envelope::new("frame").blobs(&[frame.freeze()]), b"")?;

            // The filter reads it, and sends it on. `envelope` includes the blobs.
            let message = inbox.recv()?;
            let pixels: &[u8] = message.blobs()[0].bytes()?;
            outbox.send("viewer", message.envelope(), b"")?;
            say(viewer.recv()?.blobs()[0].bytes()? == pixels && pixels[99] == 0x80);
            Ok(())
        })
    });
    prints(pipeline, "true");
}

#[test]
fn actors() {
    let stage = Stage::new();
    let adder = stage.spawn(|| {
        play(|| {
            let system = System::start()?;
            let mut total = 0;
            system.actor().name("adder").spawn_fn(move |term: u64, cx| {
                total += term;
                cx.reply(total);
                Ok(())
            })?;

            // Here, or in any other process:
            let sum: u64 = system.call(&Addr::named("adder"), 2_u64, Duration::from_secs(5))?;
            say(sum);
            Ok(())
        })
    });
    prints(adder, "2");
}

#[test]
fn supervisors() {
    use nearwire::Reason;
    use nearwire::actor::{Child, Strategy, Supervisor};
    let stage = Stage::new();
    let service = stage.spawn(|| {
        play(|| {
            let system = System::start()?;
            let child = Child::actor(|actor| {
                actor.name("fragile").spawn_fn(|(): (), _| Err("it broke".into()))
            });
            let supervisor = system.spawn(Supervisor::new(Strategy::OneForOne).child(child))?;

            for _ in 0..6 {
                let fragile = system.wait_for("fragile", LONG)?;
                system.send(&fragile.clone().into(), ())?;
                assert_eq!(system.wait_for_end(&fragile)?, Reason::Failed("it broke".into()));
            }
            // It ends only by giving up, or when it is asked to: exit with a status that says which.
            let has_failed = system.wait_for_end(&supervisor)? != Reason::Shutdown;

            say(has_failed);
            Ok(())
        })
    });
    prints(service, "true");
}

#[test]
fn groups() {
    let stage = Stage::new();
    let subscriber = stage.spawn(|| {
        play(|| {
            // Any number of these:
            let mut worker = Worker::unnamed()?;
            worker.subscribe(Subscription::new("quotes").filter("^(AAPL|MSFT)$"))?;
            let message = worker.recv()?;
            say(message.text()?);
            Ok(())
        })
    });
    let publisher = stage.spawn(|| {
        play(|| {
            // And of these:
            let mut quotes = Worker::unnamed()?.publisher("quotes").open()?;
            quotes.wait_for_subscribers(1, Duration::from_secs(5))?;
            quotes.publish("AAPL", b"227.5")?;
            Ok(())
        })
    });
    publisher.succeeds();
    prints(subscriber, "227.5");
}

#[test]
fn patterns() {
    let stage = Stage::new();
    let viewer = stage.spawn(|| {
        play(|| {
            let mut worker = Worker::unnamed()?;
            worker.subscribe(Subscription::matching("camera/*").lossy(1))?;
            let message = worker.recv()?;
            if let Some(group) = message.group() {
                println!("from {group}");
            }
            Ok(())
        })
    });
    let mut camera = stage.open("camera").publisher("camera/left").open().unwrap();
    camera.wait_for_subscribers(1, LONG).unwrap();
    camera.publish("frame", b"pixels").unwrap();
    prints(viewer, "from camera/left@local");
}

#[test]
fn latest() {
    let stage = Stage::new();
    let program = stage.spawn(|| {
        play(|| {
            let mut screen = Worker::unnamed()?;
            screen.subscribe(Subscription::new("quotes").latest())?;

            let mut quotes = Worker::unnamed()?.publisher("quotes").keep_latest().open()?;
            quotes.publish("AAPL", b"227.5")?;

            quotes.publish("AAPL", b"227.75")?;
            say(screen.recv()?.text()?);
            Ok(())
        })
    });
    prints(program, "227.75");
}

#[test]
fn queues() {
    let stage = Stage::new();
    let member = stage.spawn(|| {
        play(|| {
            // Any number of these:
            let mut worker = Worker::unnamed()?;
            worker.subscribe(Subscription::new("frames").queue("detect").prefetch(1))?;
            let frame = worker.recv()?;
            println!("{} bytes, sent before: {}", frame.payload().len(), frame.is_redelivered());
            drop(frame); // Now it is finished.
            Ok(())
        })
    });
    let publisher = stage.spawn(|| {
        play(|| {
            // And of these:
            let mut frames = Worker::unnamed()?.publisher("frames").open()?;
            frames.wait_for_subscribers(1, Duration::from_secs(5))?;
            frames.publish("frame", b"pixels")?;
            frames.close(Duration::from_secs(60))?;
            Ok(())
        })
    });
    publisher.succeeds();
    prints(member, "6 bytes, sent before: false");
}

#[test]
fn types() {
    use nearwire::PayloadType;
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable, nearwire::Typed)]
    #[nearwire(name = "market.Quote")]
    #[repr(C)]
    struct Quote {
        bid: f64,
        ask: f64,
        sizes: [u32; 2],
    }

    let stage = Stage::new();
    let program = stage.spawn(|| {
        play(|| {
            let (mut worker, mut book) = (open("feed"), open("book"));
            worker.send_typed("book", "AAPL", &Quote { bid: 227.5, ask: 227.75, sizes: [3, 5] })?;
            let bid = book.recv()?.typed::<Quote>()?.bid;
            assert_eq!(bid, 227.5);

            let note = PayloadType::with_schema("Note", "jsonschema", br#"{"type": "string"}"#)?;
            worker.send("book", Envelope::new("note").payload_type(&note), br#""halted""#)?;

            let message = book.recv()?;
            if let Some(schema) = message.payload_type().and_then(PayloadType::schema) {
                println!(
                    "{} is {} bytes of {}",
                    schema.name(),
                    schema.bytes().len(),
                    schema.encoding()
                );
            }
            Ok(())
        })
    });
    prints(program, "Note is 18 bytes of jsonschema");
}

#[test]
fn arrays() {
    let stage = Stage::new();
    let program = stage.spawn(|| {
        play(|| {
            let (mut worker, mut viewer) = (open("camera"), open("viewer"));
            let mut spectrum = worker.pool().allocate_array(&ElementType::COMPLEX64, &[512])?;
            spectrum.plain_slice_mut::<[f32; 2]>()?.fill([1.0, 0.0]);

            let spectrum = spectrum.freeze();
            ElementType::COMPLEX64.check(spectrum.element_type())?;
            let [real, imaginary] = spectrum.plain_slice::<[f32; 2]>()?[0];
            assert_eq!((real, imaginary), (1.0, 0.0));

            let mut frame = worker.pool().array::<u8>(&[1080, 1920, 3])?;
            frame.fill(0x80);
            worker.send("viewer", Envelope::new("frame").blobs(&[frame.freeze().into()]), b"")?;

            let image = viewer.recv()?.blobs()[0].array()?;
            println!("{:?} {}", image.shape(), image.values::<u8>()?[0]);
            Ok(())
        })
    });
    prints(program, "[1080, 1920, 3] 128");
}

#[test]
fn state() {
    let stage = Stage::new();
    let system = System::builder().domain(&stage.domain()).start().unwrap();
    system.actor().name("broker").spawn(Broker::new()).unwrap();
    let client = stage.spawn(|| {
        play(|| {
            let client = Client::builder().all_topics().start()?;
            client.set("arm/angle", b"90", Duration::from_secs(5))?;
            while let Some(event) = client.recv_timeout(Duration::from_secs(1)) {
                if let Some(update) = event.update() {
                    println!(
                        "{} = {}",
                        update.topic().escape_ascii(),
                        update.payload().escape_ascii()
                    );
                }
            }
            Ok(())
        })
    });
    prints(client, "arm/angle = 90");
}

#[test]
fn alarms() {
    let stage = Stage::new();
    let motor = stage.spawn(|| {
        play(|| {
            let (domain, worker) = (Domain::join()?, open("motor"));
            worker.raise_alarm("motor.hot", Severity::Error, "94 °C")?;

            // Anywhere in the domain:
            let standing = domain.alarms()?;
            let mut watch = domain.watch_alarms()?;
            let change = watch.recv_timeout(Duration::from_secs(1))?;

            worker.lower_alarm("motor.hot")?;
            assert!(matches!(change, Some(AlarmChange::Raised(alarm)) if standing[0] == alarm));
            say(matches!(watch.recv_timeout(LONG)?, Some(AlarmChange::Lowered(_))));
            Ok(())
        })
    });
    prints(motor, "true");
}

#[test]
fn journal() {
    use nearwire::journal::{Journal, Reader, Writer};

    let stage = Stage::new();
    let child = stage.spawn_with(stage.folder().join("orders").display(), || {
        play(|| {
            let (folder, timeout) = (nearwire_tests::argument(), LONG);
            let journal = Journal::builder("orders", folder).start()?;

            // In any process:
            let worker = Worker::unnamed()?;
            let mut writer = Writer::builder(&worker, "orders").name("desk").open(timeout)?;
            let appended = writer.append("buy", b"100 AAPL")?;
            writer.wait(appended, timeout)?; // Now it is on disk.

            let mut reader =
                Reader::builder(worker.domain(), "orders").cursor("risk").open(timeout)?;
            let entry = reader.recv()?;
            println!("{}: {}", entry.position(), entry.action());
            Ok(journal.close()?)
        })
    });
    prints(child, "0: buy");
}
