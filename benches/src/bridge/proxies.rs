//! Two TCP proxies on loopback, which stand for two network paths. One can stop forwarding while it
//! keeps its connections open, as a failed network does.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{io, thread};

/// Both atomics are used with `Relaxed`, since they guard no other data.
struct Proxy {
    address: SocketAddr,
    forwarded_bytes: AtomicUsize,
    is_silent: AtomicBool,
}

/// The two proxies. Their threads end only with the process.
pub struct Proxies([Arc<Proxy>; 2]);

impl Proxies {
    pub fn start(target: SocketAddr) -> io::Result<Self> {
        Ok(Self([start_proxy(target)?, start_proxy(target)?]))
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.0.iter().map(|proxy| proxy.address).collect()
    }

    pub fn silence_the_busier(&self) {
        let busier = self.0.iter().max_by_key(|proxy| proxy.forwarded_bytes.load(Relaxed));
        busier.expect("there are two").is_silent.store(true, Relaxed);
    }
}

fn start_proxy(target: SocketAddr) -> io::Result<Arc<Proxy>> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let proxy = Arc::new(Proxy {
        address: listener.local_addr()?,
        forwarded_bytes: AtomicUsize::new(0),
        is_silent: AtomicBool::new(false),
    });
    let shared = proxy.clone();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            // A failure closes `near`, and whoever connected will try again.
            let _ = forward(&near, target, &shared);
        }
    });
    Ok(proxy)
}

/// Connects to `target`, and starts a thread that copies bytes for each direction.
fn forward(near: &TcpStream, target: SocketAddr, proxy: &Arc<Proxy>) -> io::Result<()> {
    let far = &TcpStream::connect(target)?;
    for (from, to) in [(near, far), (far, near)] {
        let (mut from, mut to, proxy) = (from.try_clone()?, to.try_clone()?, proxy.clone());
        to.set_nodelay(true)?;
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                proxy.forwarded_bytes.fetch_add(count, Relaxed);
                while proxy.is_silent.load(Relaxed) {
                    thread::park();
                }
                let _ = to.write_all(&buffer[..count]);
            }
        });
    }
    Ok(())
}
