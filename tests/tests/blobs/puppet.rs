//! A process that handles blobs as it is told. Each blob has a number, and all its bytes are that.

use std::collections::BTreeMap;

use crate::*;

pub struct Puppet(pub Child);

impl Puppet {
    pub fn start(stage: &Stage, name: &str) -> Self {
        let mut child = stage.spawn_with(name, obey);
        child.expect("ready");
        Self(child)
    }

    /// Has it carry an order out, and gives its answer.
    #[track_caller]
    pub fn ask(&mut self, order: impl ToString) -> String {
        self.0.tell(order);
        self.0.line()
    }

    #[track_caller]
    pub fn does(&mut self, order: impl ToString) {
        assert_eq!(self.ask(order.to_string()), "done", "{}", order.to_string());
    }
}

fn obey() {
    let name = nearwire_tests::argument();
    let mut worker = Some(open(&name));
    let mut held = BTreeMap::<i64, Blob>::new();
    say("ready");
    loop {
        let order = hear();
        let words: Vec<_> = order.split(' ').collect();
        let number = |at: usize| words[at].parse::<i64>().unwrap();
        let mut answer = "done".to_owned();
        match (words[0], worker.as_mut()) {
            ("make", Some(worker)) => {
                held.insert(number(1), filled(&worker.pool(), number(2) as usize, number(1) as u8));
            }
            // By reference, so that the end of an earlier holder of the name is no news.
            ("send", Some(worker)) => {
                let (to, blobs) =
                    (worker.wait_for(words[2], LONG).unwrap(), [held[&number(1)].clone()]);
                worker.send(&to, with(&blobs).flag(number(1)), b"").unwrap();
            }
            ("recv", Some(worker)) => {
                let message = worker.recv_timeout(LONG).unwrap();
                held.insert(message.flag(), message.blobs()[0].clone());
                answer = message.flag().to_string();
            }
            // An inbox lets go of a dead sender's segments when it next looks.
            ("look", Some(worker)) => assert!(worker.try_recv().unwrap().is_none()),
            ("usage", Some(worker)) => {
                let usage = worker.domain().blob_usage().unwrap();
                answer = format!("{} {}", usage.used_bytes, usage.loans);
            }
            ("drop", _) => drop(held.remove(&number(1)).unwrap()),
            ("check", _) => {
                for (&number, blob) in &held {
                    if blob.bytes().unwrap() != vec![number as u8; blob.len()] {
                        answer = format!("blob {number} has changed");
                    }
                }
            }
            // Its worker closes, with or without the process's stay in the rendezvous.
            ("reopen", Some(old)) => {
                let _stay = old.domain().clone();
                drop(worker.take());
                worker = Some(open(&name));
            }
            ("leave", _) => worker = None,
            ("exit", _) => return,
            _ => panic!("cannot {order}"),
        }
        say(answer);
    }
}
