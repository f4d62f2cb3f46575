//! A TCP path on loopback that counts its bytes, and can be cut.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::*;

#[derive(Default)]
struct State {
    bytes: usize,
    is_cut: bool,
    sockets: Vec<TcpStream>,
}

pub struct Wire {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Wire {
    pub fn to(target: &str) -> Self {
        let wire = Self { endpoint: endpoint(), state: Arc::default() };
        let (listener, target) =
            (TcpListener::bind(&wire.endpoint[4..]).unwrap(), target[4..].to_owned());
        let weak = Arc::downgrade(&wire.state);
        thread::spawn(move || {
            while let (Ok((near, _)), Some(state)) = (listener.accept(), weak.upgrade()) {
                let (Ok(far), false) = (TcpStream::connect(&target), state.lock().unwrap().is_cut)
                else {
                    continue;
                };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to, state) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), state.clone());
                    to.set_nodelay(true).unwrap();
                    state.lock().unwrap().sockets.push(to.try_clone().unwrap());
                    thread::spawn(move || {
                        let mut buffer = vec![0; 1 << 16];
                        while let Ok(count @ 1..) = from.read(&mut buffer) {
                            state.lock().unwrap().bytes += count;
                            let _ = to.write_all(&buffer[..count]);
                        }
                        to.shutdown(Shutdown::Both)
                    });
                }
            }
        });
        wire
    }

    /// The hosts `a` and `b`, joined by a wire.
    pub fn pair(flags: &str) -> (Host, Host, Self) {
        let endpoint = endpoint();
        let (a, wire) =
            (Host::start(&format!("--host a --listen {endpoint} {flags}")), Self::to(&endpoint));
        let b = Host::start(&format!("--host b --connect {} {flags}", wire.endpoint));
        a.says("joined");
        b.says("joined");
        (a, b, wire)
    }

    pub fn bytes(&self) -> usize {
        self.state.lock().unwrap().bytes
    }

    /// Ends its connections, and with `is_cut` refuses further ones.
    pub fn reset(&self, is_cut: bool) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = is_cut;
        state.sockets.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.reset(true);
        // Its thread ends at its next connection.
        self.state = Arc::default();
        let _ = TcpStream::connect(&self.endpoint[4..]);
    }
}
