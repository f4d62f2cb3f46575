//! Two TCP paths on loopback, of which one can go silent with no word to either end.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{io, thread};

/// Relaxed, both: they guard no other data.
#[derive(Default)]
struct Path {
    bytes: AtomicUsize,
    is_silent: AtomicBool,
}

/// Their threads end with the process.
pub struct Paths(Vec<(SocketAddr, Arc<Path>)>);

impl Paths {
    pub fn to(target: SocketAddr) -> io::Result<Self> {
        let open = |_| {
            let (listener, path) = (TcpListener::bind("127.0.0.1:0")?, Arc::<Path>::default());
            let opened = (listener.local_addr()?, path.clone());
            thread::spawn(move || {
                listener.incoming().flatten().for_each(|near| _ = carry(&near, target, &path))
            });
            Ok(opened)
        };
        (0..2).map(open).collect::<io::Result<_>>().map(Self)
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.0.iter().map(|path| path.0).collect()
    }

    pub fn silence_the_busier(&self) {
        let busier = self.0.iter().map(|path| &path.1).max_by_key(|path| path.bytes.load(Relaxed));
        busier.inspect(|path| path.is_silent.store(true, Relaxed));
    }
}

fn carry(near: &TcpStream, target: SocketAddr, path: &Arc<Path>) -> io::Result<()> {
    let far = &TcpStream::connect(target)?;
    for (from, to) in [(near, far), (far, near)] {
        let (mut from, mut to, path) = (from.try_clone()?, to.try_clone()?, path.clone());
        to.set_nodelay(true)?;
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                path.bytes.fetch_add(count, Relaxed);
                while path.is_silent.load(Relaxed) {
                    thread::park();
                }
                let _ = to.write_all(&buffer[..count]);
            }
        });
    }
    Ok(())
}
