//! Waiting for a client's events together with an inbox's messages.

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::*;

const EVENTS: u64 = 0;
const MESSAGES: u64 = 1;

#[test]
fn one_epoll_waits_for_state_and_for_messages() {
    let stage = Stage::new();
    let _broker = start_broker(&stage, "broker");
    let (writer, mut feed) = (client(&stage).start().unwrap(), start_publisher(&stage));
    for trigger in [EpollFlags::empty(), EpollFlags::EPOLLET] {
        let topic = format!("limit {trigger:?}");
        let limits = client(&stage).topic(&topic).start().unwrap();
        let mut quotes = subscriber(&stage, "news");
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
        let interest = |source| EpollEvent::new(EpollFlags::EPOLLIN | trigger, source);
        epoll.add(limits.descriptor().unwrap(), interest(EVENTS)).unwrap();
        epoll.add(quotes.descriptor().unwrap(), interest(MESSAGES)).unwrap();

        for round in 1..=50_u64 {
            writer.set(&topic, &round.to_le_bytes(), LONG).unwrap();
            publish(&mut feed, 1);
            let (mut has_limit, mut has_quote) = (false, false);
            while !(has_limit && has_quote) {
                let mut ready = [EpollEvent::empty()];
                assert_eq!(epoll.wait(&mut ready, 60_000_u16), Ok(1));
                if ready[0].data() == EVENTS {
                    while let Some(event) = limits.try_recv() {
                        has_limit |= event.update().is_some_and(|update| number(update) == round);
                    }
                } else {
                    while quotes.try_recv().unwrap().is_some() {
                        has_quote = true;
                    }
                }
            }
        }
    }
}

#[test]
fn the_descriptor_is_readable_only_until_no_event_is_found() {
    let stage = Stage::new();
    let limits = client(&stage).start().unwrap();
    limits.stop();
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
    epoll.add(limits.descriptor().unwrap(), EpollEvent::new(EpollFlags::EPOLLIN, EVENTS)).unwrap();
    let is_readable = || epoll.wait(&mut [EpollEvent::empty()], 0_u8) == Ok(1);
    assert!(is_readable());
    expect(&limits, "Started Stopped");
    assert!(limits.try_recv().is_none() && !is_readable());
}
