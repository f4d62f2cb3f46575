//! ZeroMQ's PUB and SUB over `ipc://`: directly for groups, and through `zmq_proxy` in the daemon
//! for state. There is no high-water mark, so nothing is dropped. A topic is the start of a
//! message. A queue is one PUSH socket with several PULL sockets, which block and never drop.

use anyhow::{Context, Result};
use zmq::{Message, Socket, SocketType};

use super::queue::{self, Members};
use super::{GroupConnection, Publisher, Subscriber, TOPICS, subscribers_in, topic};
use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::Role;
use crate::side::{MAX_BATCH, Side};
use crate::systems::zeromq::HIGH_WATER_MARK;

const TOPIC_BYTES: usize = 8;

pub fn run_group(side: &mut Side, in_follower: usize) -> Result<()> {
    let role = side.setup.role;
    let context = zmq::Context::new();
    let socket = open_publisher(side, &context)?;
    socket.bind(&endpoint(side, role.name())).context("binding")?;
    side.wait_for_other_side()?;
    let mut subscribers = Vec::new();
    for _ in 0..subscribers_in(role, in_follower) {
        let socket = subscribe(&context, &endpoint(side, role.other().name()), b"")?;
        subscribers.push(Sub { socket, message: Message::new(), topic_bytes: 0 });
    }
    wait_for_subscriptions(&socket, subscribers_in(role.other(), in_follower))?;
    side.serve(GroupConnection { publisher: Pub { socket, role, topic_bytes: 0 }, subscribers })
}

pub fn run_queue(side: &mut Side, in_follower: usize) -> Result<()> {
    let role = side.setup.role;
    let context = zmq::Context::new();
    let socket = side.start_threads(|| open(&context, zmq::PUSH))?;
    socket.set_sndhwm(HIGH_WATER_MARK)?;
    socket.bind(&endpoint(side, role.name())).context("binding")?;
    side.wait_for_other_side()?;
    let mut subscribers = Vec::new();
    for _ in 0..subscribers_in(role, in_follower) {
        let socket = open(&context, zmq::PULL)?;
        socket.set_rcvhwm(HIGH_WATER_MARK)?;
        socket.connect(&endpoint(side, role.other().name())).context("connecting")?;
        subscribers.push(Sub { socket, message: Message::new(), topic_bytes: 0 });
    }
    let publisher = Pub { socket, role, topic_bytes: 0 };
    match role {
        Role::Lead => side.serve(GroupConnection { publisher, subscribers }),
        _ => queue::follow(side, subscribers, publisher),
    }
}

pub fn run_state_updates(side: &mut Side) -> Result<()> {
    let role = side.setup.role;
    let context = zmq::Context::new();
    let socket = open_publisher(side, &context)?;
    if role == Role::Daemon {
        let front = open(&context, zmq::XSUB)?;
        front.bind(&endpoint(side, "front")).context("binding")?;
        socket.bind(&endpoint(side, "back")).context("binding")?;
        side.report_ready()?;
        return zmq::proxy(&front, &socket).context("running the proxy");
    }
    side.wait_for_other_side()?;
    socket.connect(&endpoint(side, "front")).context("connecting")?;
    // All of the other side's topics start with the same byte.
    let prefix = &topic(role.other(), 0)[..1];
    let subscriber = Sub {
        socket: subscribe(&context, &endpoint(side, "back"), prefix)?,
        message: Message::new(),
        topic_bytes: TOPIC_BYTES,
    };
    // The proxy passes on the subscriptions of both sides.
    wait_for_subscriptions(&socket, 2)?;
    let publisher = Pub { socket, role, topic_bytes: TOPIC_BYTES };
    side.serve(GroupConnection { publisher, subscribers: vec![subscriber] })
}

fn endpoint(side: &Side, name: &str) -> String {
    format!("ipc://{}", side.setup.folder.join(name).display())
}

fn open(context: &zmq::Context, kind: SocketType) -> Result<Socket> {
    let socket = context.socket(kind).context("making a socket")?;
    socket.set_sndhwm(0)?;
    socket.set_rcvhwm(0)?;
    Ok(socket)
}

/// Opens an XPUB socket, which unlike PUB receives each subscription. It must be the context's
/// first socket, since that starts the I/O thread.
fn open_publisher(side: &Side, context: &zmq::Context) -> Result<Socket> {
    let socket = side.start_threads(|| open(context, zmq::XPUB))?;
    socket.set_xpub_verbose(true)?;
    Ok(socket)
}

fn subscribe(context: &zmq::Context, endpoint: &str, prefix: &[u8]) -> Result<Socket> {
    let socket = open(context, zmq::SUB)?;
    socket.set_subscribe(prefix)?;
    socket.connect(endpoint).context("connecting")?;
    Ok(socket)
}

/// A publisher drops what it sends before a subscription has reached it.
fn wait_for_subscriptions(publisher: &Socket, count: usize) -> Result<()> {
    for _ in 0..count {
        publisher.recv_bytes(0).context("waiting for subscribers")?;
    }
    Ok(())
}

struct Pub {
    socket: Socket,
    role: Role,
    topic_bytes: usize,
}

impl Publisher for Pub {
    #[inline(always)]
    fn publish(&mut self, stamp: Stamp) -> Result<()> {
        let mut message = Message::with_size(self.topic_bytes + SMALL_BYTES);
        let (start, payload) = message.split_at_mut(self.topic_bytes);
        start.copy_from_slice(&topic(self.role, stamp.sequence % TOPICS)[..self.topic_bytes]);
        stamp.write(payload);
        self.socket.send(message, 0).context("sending")
    }
}

struct Sub {
    socket: Socket,
    message: Message,
    topic_bytes: usize,
}

impl Subscriber for Sub {
    #[inline(always)]
    fn recv(&mut self, limit: usize, mut read: impl FnMut(&[u8])) -> Result<usize> {
        for count in 0..limit {
            match self.socket.recv(&mut self.message, if count == 0 { 0 } else { zmq::DONTWAIT }) {
                Err(zmq::Error::EAGAIN) => return Ok(count),
                received => received.context("receiving")?,
            }
            read(&self.message[self.topic_bytes..]);
        }
        Ok(limit)
    }
}

impl Members for Vec<Sub> {
    /// Polls only when no member has anything, since that takes system calls.
    #[inline(always)]
    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        let mut has_received = false;
        for Sub { socket, message, .. } in self.iter_mut() {
            for _ in 0..MAX_BATCH {
                match socket.recv(message, zmq::DONTWAIT) {
                    Err(zmq::Error::EAGAIN) => break,
                    received => received.context("receiving")?,
                }
                has_received = true;
                read(message);
            }
        }
        if !has_received {
            let mut items =
                Vec::from_iter(self.iter().map(|it| it.socket.as_poll_item(zmq::POLLIN)));
            zmq::poll(&mut items, -1).context("polling")?;
        }
        Ok(())
    }
}
