//! Unix stream sockets that carry descriptors, never block, never raise SIGPIPE, and are closed in
//! a forked child.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::sys::socket::{
    self, AddressFamily, Backlog, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr,
};

use crate::descriptor::above_standard;
use crate::fork::PrivateFd;

const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

/// The most bytes for one [`Socket::send`]. The kernel queues this many whole or not at all, even
/// with the smallest buffer that it allows.
pub const MAX_SEND_BYTES: usize = 2048;

/// How many connections wait to be accepted, and one more. Each holds a descriptor in flight, of which a user may have
/// only `ulimit -n` in all. That is 1,024 by default, and a stopped process must leave some for the user's other links.
pub const BACKLOG: usize = 1000;

/// A listening or connected socket.
#[derive(Debug)]
pub struct Socket(PrivateFd);

/// What one [`Socket::receive`] got.
#[derive(Debug)]
pub struct Received {
    /// The number of bytes; zero once the peer has hung up and all it sent was read.
    pub bytes: usize,
    /// The descriptor that came with some of them.
    pub fd: Option<OwnedFd>,
}

impl Socket {
    /// Listens at `path`.
    pub fn listen(path: &Path) -> io::Result<Self> {
        let listener = Self::new()?;
        socket::bind(listener.fd()?.as_raw_fd(), &UnixAddr::new(path)?)?;
        socket::listen(&listener.fd()?, Backlog::new(BACKLOG as i32)?)?;
        Ok(listener)
    }

    /// Connects without waiting for the listener to accept. A full backlog gives `WouldBlock`.
    pub fn connect(path: &Path) -> io::Result<Self> {
        let stream = Self::new()?;
        socket::connect(stream.fd()?.as_raw_fd(), &UnixAddr::new(path)?)?;
        Ok(stream)
    }

    fn new() -> io::Result<Self> {
        PrivateFd::open(|| socket::socket(AddressFamily::Unix, SockType::Stream, FLAGS, None))
            .map(Self)
    }

    /// Takes the next connection. At the descriptor limit it fails and the connection stays queued.
    pub fn accept(&self) -> io::Result<Self> {
        let listener = self.fd()?;
        PrivateFd::open(|| socket::accept4(listener, FLAGS)).map(Self)
    }

    /// The descriptor, to poll. Fails in a forked child, or if the program has closed it.
    pub fn fd(&self) -> io::Result<BorrowedFd<'_>> {
        self.0.get()
    }

    /// Queues up to [`MAX_SEND_BYTES`], and a descriptor with them, whole or not at all.
    pub fn send(&self, bytes: &[u8], fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
        assert!(bytes.len() <= MAX_SEND_BYTES);
        let fds = fd.map(|fd| [fd.as_raw_fd()]);
        let control = fds.as_ref().map(|fds| ControlMessage::ScmRights(fds));
        let socket = self.fd()?.as_raw_fd();
        socket::sendmsg::<()>(
            socket,
            &[IoSlice::new(bytes)],
            control.as_slice(),
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(())
    }

    /// Adds all bytes that are queued to `bytes`, and leaves them and their descriptors there.
    pub fn look_ahead(&self, bytes: &mut Vec<u8>) -> io::Result<()> {
        let socket = self.fd()?.as_raw_fd();
        // From an offset of zero on, each peek starts where the last one ended; -1 turns that off.
        let set_offset = |offset: libc::c_int| {
            let (value, size) = ((&raw const offset).cast(), size_of_val(&offset) as _);
            // SAFETY: the value outlives the call, and has the given size.
            let status = unsafe {
                libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_PEEK_OFF, value, size)
            };
            nix::errno::Errno::result(status).map(drop)
        };
        set_offset(0)?;
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = socket::recv(socket, &mut buffer, MsgFlags::MSG_PEEK) {
            bytes.extend(&buffer[..count]);
        }
        Ok(set_offset(-1)?)
    }

    /// Reads bytes, up to and including the first that came with a descriptor. At the descriptor
    /// limit it fails with `EMFILE` and takes nothing from the socket.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<Received> {
        const HEADER_BYTES: usize = size_of::<libc::cmsghdr>();
        /// Room for exactly one descriptor, so that the kernel drops any further ones.
        #[repr(align(8))]
        struct Control([u8; HEADER_BYTES + size_of::<RawFd>()]);

        let socket = self.fd()?.as_raw_fd();
        let mut control = Control([0; _]);
        // A plain read at the descriptor limit would throw the descriptor away, so peek first.
        let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_CMSG_CLOEXEC;
        let (bytes, truncated) = socket::recvmsg::<()>(
            socket,
            &mut [IoSliceMut::new(buffer)],
            Some(&mut control.0),
            flags,
        )
        .map(|message| (message.bytes, message.flags.contains(MsgFlags::MSG_CTRUNC)))?;
        // `nix` hides the descriptors of a truncated message, which would leak them.
        let (header, fd) = control.0.split_last_chunk().expect("the buffer ends in a descriptor");
        let fd = header.iter().any(|&byte| byte != 0).then(|| {
            // SAFETY: no other control message is enabled on our sockets, so the kernel wrote a
            // header only if it also opened this descriptor for us.
            unsafe { OwnedFd::from_raw_fd(RawFd::from_ne_bytes(*fd)) }
        });
        let fd = fd.map(above_standard).transpose()?;
        if truncated && fd.is_none() {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        if bytes == 0 {
            return Ok(Received { bytes, fd: None });
        }
        // A peek that fills the buffer goes on to the descriptor of later bytes. It came with these
        // only if the read, which has no room for one, drops it.
        let buffers = &mut [IoSliceMut::new(&mut buffer[..bytes])];
        let flags = socket::recvmsg::<()>(socket, buffers, None, MsgFlags::empty())?.flags;
        Ok(Received { bytes, fd: fd.filter(|_| flags.contains(MsgFlags::MSG_CTRUNC)) })
    }
}
