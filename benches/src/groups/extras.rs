//! A stream for which nearwire is asked for one thing more: a type, a pattern or send times.

use std::hint::black_box;
use std::time::SystemTime;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use nearwire::{Inbox, Message, Priority, Subscription, Typed, Wait};

use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::TIMEOUT;
use crate::scenario::{Extra, Route};
use crate::side::{Connection, MAX_BATCH, Side};
use crate::systems::nearwire::join_domain;

const ACTION: &str = "measure";

/// A small payload, as a struct that describes its fields.
#[derive(Clone, Copy, Pod, Zeroable, Typed)]
#[repr(C)]
struct Quote {
    time: u64,
    bid: f64,
    ask: f64,
    sizes: [u32; 2],
}

pub fn run(side: &mut Side, route: Route, extra: Extra) -> Result<()> {
    let (own, other) = (side.setup.role.name(), side.setup.role.other().name());
    let mut builder = join_domain(&side.setup)?.worker(own).wait(Wait::Spin);
    if extra == Extra::SendTimes {
        builder = builder.send_times(true);
    }
    let (inbox, mut outbox) = builder.open()?.split();
    match (route, extra) {
        (Route::Direct, _) => {}
        (Route::Group, Extra::Pattern) => {
            inbox.subscribe(Subscription::matching(&format!("{other}/*")))?;
        }
        (Route::Group, _) => inbox.subscribe(&format!("{other}/quotes"))?,
    }
    side.wait_for_other_side()?;
    match route {
        Route::Direct => {
            let peer = outbox.wait_for(other, TIMEOUT)?;
            let mut sender = outbox.to(&peer)?;
            sender.prepare(Priority::Normal)?;
            serve(side, inbox, sender, extra)
        }
        Route::Group => {
            let publisher = outbox.publisher(&format!("{own}/quotes")).open()?;
            serve(side, inbox, publisher, extra)
        }
    }
}

/// Each way to send and read gets its own copy of the timed loops.
fn serve(side: &mut Side, inbox: Inbox, source: impl Source, extra: Extra) -> Result<()> {
    match extra {
        Extra::Nothing | Extra::Pattern => side.serve(Stream { inbox, source, way: Bytes }),
        Extra::DescribedType => side.serve(Stream { inbox, source, way: Described }),
        Extra::SendTimes => side.serve(Stream { inbox, source, way: Timed }),
        Extra::ClockReading => side.serve(Stream { inbox, source, way: ClockReading }),
    }
}

/// A sender or a publisher.
trait Source {
    fn bytes(&mut self, payload: &[u8]) -> nearwire::Result<()>;
    fn quote(&mut self, quote: &Quote) -> nearwire::Result<()>;
}

impl Source for nearwire::Sender<'_> {
    #[inline(always)]
    fn bytes(&mut self, payload: &[u8]) -> nearwire::Result<()> {
        self.send(ACTION, payload).map(drop)
    }

    #[inline(always)]
    fn quote(&mut self, quote: &Quote) -> nearwire::Result<()> {
        self.send_typed(ACTION, quote).map(drop)
    }
}

impl Source for nearwire::Publisher {
    #[inline(always)]
    fn bytes(&mut self, payload: &[u8]) -> nearwire::Result<()> {
        self.publish(ACTION, payload).map(drop)
    }

    #[inline(always)]
    fn quote(&mut self, quote: &Quote) -> nearwire::Result<()> {
        self.publish_typed(ACTION, quote).map(drop)
    }
}

/// How a payload is sent and read.
trait Way {
    #[inline(always)]
    fn send(&self, source: &mut impl Source, stamp: Stamp) -> nearwire::Result<()> {
        source.bytes(&stamp.to_bytes::<SMALL_BYTES>())
    }

    /// Gives no bytes, and so fails the payload's check, if the message lacks what was asked for.
    #[inline(always)]
    fn payload<'m>(&self, message: &'m Message<'_>) -> &'m [u8] {
        message.payload()
    }
}

struct Bytes;

impl Way for Bytes {}

struct Described;

impl Way for Described {
    #[inline(always)]
    fn send(&self, source: &mut impl Source, stamp: Stamp) -> nearwire::Result<()> {
        source.quote(&bytemuck::cast(stamp.to_bytes::<SMALL_BYTES>()))
    }

    #[inline(always)]
    fn payload<'m>(&self, message: &'m Message<'_>) -> &'m [u8] {
        message.typed::<Quote>().map_or(&[], bytemuck::bytes_of)
    }
}

struct Timed;

impl Way for Timed {
    #[inline(always)]
    fn payload<'m>(&self, message: &'m Message<'_>) -> &'m [u8] {
        if black_box(message.sent_ns()).is_some() { message.payload() } else { &[] }
    }
}

struct ClockReading;

impl Way for ClockReading {
    #[inline(always)]
    fn send(&self, source: &mut impl Source, stamp: Stamp) -> nearwire::Result<()> {
        black_box(SystemTime::now());
        Bytes.send(source, stamp)
    }
}

struct Stream<S, W> {
    inbox: Inbox,
    source: S,
    way: W,
}

impl<S: Source, W: Way> Connection<SMALL_BYTES> for Stream<S, W> {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        Ok(self.way.send(&mut self.source, stamp)?)
    }

    #[inline(always)]
    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        read(self.way.payload(&self.inbox.recv()?));
        Ok(())
    }

    #[inline(always)]
    fn recv_batch(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        self.inbox.recv_batch(MAX_BATCH, |message| read(self.way.payload(message)))?;
        Ok(())
    }
}
