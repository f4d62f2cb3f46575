//! Where blobs lie, and blobs of a device's memory.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nearwire::{Backing, Envelope};
use nix::libc;

use crate::machine::last_node;
use crate::*;

const MIB: usize = 1 << 20;

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_blob_lies_on_its_allocators_node_or_a_chosen_one_and_a_large_payload_on_its_receivers() {
    let (stage, last) = (stage(), last_node());
    numa::pin_to_node(0).unwrap();
    let mut sink = stage.open("sink");
    let source = stage.spawn(|| {
        numa::pin_to_node(1).unwrap();
        let mut source = open("source");
        let pool = source.pool();
        let huge = pool.clone().placement(Placement::Strict(last_node())).huge_pages(true);
        let blobs =
            [pool.clone(), pool.node(0), huge].map(|pool| pool.copy(&vec![1; 4 * MIB]).unwrap());
        source.send("sink", Envelope::new("").blobs(&blobs), &vec![2; MIB]).unwrap();
    });
    source.succeeds();
    let message = sink.recv().unwrap();
    let pages = message.blobs().iter().map(|blob| blob.pages().unwrap());
    let found: Vec<_> =
        pages.map(|pages| (pages.only_node().unwrap(), pages.huge_bytes())).collect();
    assert_eq!(found, [(1, 0), (0, 0), (last, 4 * MIB as u64)]);
    assert_eq!(message.payload()[0], 2);
    let table = std::fs::read_to_string("/proc/self/numa_maps").unwrap();
    let address = format!("{:x} ", message.payload().as_ptr().addr());
    assert_says(table.lines().find(|line| line.starts_with(&address)).unwrap(), &[" N0="]);
}

/// From `drm/drm_mode.h` and `drm/drm.h`, as words.
mod drm {
    // Height, width, bits a pixel, flags; then the handle, the pitch and the size.
    nix::ioctl_readwrite!(create_dumb, b'd', 0xb2, [u32; 8]);
    // The handle, flags; then the descriptor.
    nix::ioctl_readwrite!(prime_handle_to_fd, b'd', 0x2d, [u32; 3]);
}

/// 64 KiB of a virtual graphics card's memory.
fn dma_buf() -> OwnedFd {
    let card = File::options().read(true).write(true).open("/dev/dri/card0").unwrap();
    let mut buffer = [128, 128, 32, 0, 0, 0, 0, 0];
    // SAFETY: each array has the size of the request's struct, and the descriptor is new.
    unsafe {
        drm::create_dumb(card.as_raw_fd(), &mut buffer).unwrap();
        let mut export = [buffer[4], (libc::O_RDWR | libc::O_CLOEXEC) as u32, 0];
        drm::prime_handle_to_fd(card.as_raw_fd(), &mut export).unwrap();
        OwnedFd::from_raw_fd(export[2] as i32)
    }
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_dma_buf_is_read_in_place_frame_after_frame() {
    let stage = stage();
    let mut sink = stage.open("sink");
    let camera = stage.spawn(|| {
        let (mut camera, fd) = (open("camera"), dma_buf());
        // SAFETY: a dma-buf keeps its size, and the sink reads only between a send and its release.
        let mut memory = unsafe { memmap2::MmapMut::map_mut(&fd) }.unwrap();
        let backing = Backing::descriptor(fd).unwrap();
        for byte in 1..=3 {
            memory.fill(byte);
            let (tell, told) = std::sync::mpsc::channel();
            let frame = backing.watched_blob(move |release| tell.send(release).unwrap());
            camera.send("sink", Envelope::new("").blobs(&[frame]), b"").unwrap();
            assert_eq!(told.recv_timeout(LONG), Ok(nearwire::Release::Returned));
        }
    });
    let addresses = [1, 2, 3].map(|byte| {
        let message = sink.recv_timeout(LONG).unwrap();
        let bytes = message.blobs()[0].bytes().unwrap();
        assert!(bytes == [byte; 65_536]);
        bytes.as_ptr().addr()
    });
    assert_eq!(addresses, [addresses[0]; 3]);
    camera.succeeds();
}
