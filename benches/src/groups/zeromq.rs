//! ZeroMQ's PUB and SUB over `ipc://`: directly, or for state by way of `zmq_proxy` in a third process.
//! There is no high-water mark, so nothing is dropped. A topic is the start of a message.

use anyhow::{Context, Result};
use zmq::{Message, Socket, SocketType};

use super::{Fan, Publisher, Subscriber, TOPICS, topic};
use crate::payload::{SMALL_BYTES, Size, Stamp};
use crate::protocol::Role;
use crate::side::Side;

pub fn publish(side: &mut Side, count: usize) -> Result<()> {
    let (setup, context) = (side.setup.clone(), zmq::Context::new());
    let (role, has_proxy) = (setup.role, matches!(setup.size, Size::State));
    let endpoint = |name: &str| format!("ipc://{}", setup.folder.join(name).display());
    let open = |kind: SocketType| -> Result<Socket> {
        let socket = context.socket(kind).context("making a socket")?;
        socket.set_sndhwm(0).and_then(|()| socket.set_rcvhwm(0))?;
        Ok(socket)
    };
    // The I/O thread starts with the first socket. This kind shows the subscriptions.
    let publisher = side.start_threads(|| open(zmq::XPUB))?;
    publisher.set_xpub_verbose(true)?;
    if role == Role::Service {
        let front = open(zmq::XSUB)?;
        front
            .bind(&endpoint("front"))
            .and_then(|()| publisher.bind(&endpoint("back")))
            .context("binding")?;
        side.report_ready()?;
        return zmq::proxy(&front, &publisher).context("running the proxy");
    }
    if !has_proxy {
        publisher.bind(&endpoint(role.name())).context("binding")?;
    }
    side.meet()?;
    if has_proxy {
        publisher.connect(&endpoint("front")).context("connecting")?;
    }
    let topic_bytes = if has_proxy { 8 } else { 0 };
    let subscribe = |_| {
        let socket = open(zmq::SUB)?;
        socket.set_subscribe(&topic(role.other(), 0)[..topic_bytes.min(1)])?;
        socket
            .connect(&endpoint(if has_proxy { "back" } else { role.other().name() }))
            .context("connecting")?;
        Ok(Sub { socket, message: Message::new(), topic_bytes })
    };
    let subscribers = (0..count).map(subscribe).collect::<Result<_>>()?;
    let awaited = match (setup.size, role) {
        (Size::Published(count), Role::Lead) => count,
        (Size::State, _) => 2,
        _ => 1,
    };
    (0..awaited)
        .try_for_each(|_| publisher.recv_bytes(0).map(drop))
        .context("waiting for subscribers")?;
    side.serve(Fan { publisher: Pub { socket: publisher, role, topic_bytes }, subscribers })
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
