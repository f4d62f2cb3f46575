//! Where blobs lie, and blobs of a device's memory.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nearwire::{Backing, Envelope, WhenFull};
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};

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
    let table = fs::read_to_string("/proc/self/numa_maps").unwrap();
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

/// Allocates and keeps blobs until that fails.
fn fill_pool(worker: &Worker, size_bytes: usize) -> (Vec<nearwire::BlobMut>, Error) {
    let (pool, mut blobs) = (worker.pool().when_full(WhenFull::Fail), Vec::new());
    loop {
        match pool.allocate(size_bytes) {
            Ok(blob) => blobs.push(blob),
            Err(error) => return (blobs, error),
        }
    }
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn the_budget_follows_the_lowest_cgroup_limit_so_a_sender_is_not_killed() {
    let role = || {
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
        fs::create_dir_all("/sys/fs/cgroup/outer/inner").unwrap();
        fs::write("/sys/fs/cgroup/outer/cgroup.subtree_control", "+memory").unwrap();
        fs::write("/sys/fs/cgroup/outer/memory.max", "64M").unwrap();
        fs::write("/sys/fs/cgroup/outer/inner/memory.max", "256M").unwrap();
        fs::write("/sys/fs/cgroup/outer/inner/cgroup.procs", "0").unwrap();
        let (blobs, error) = fill_pool(&open("sender"), MIB);
        assert!(matches!(error, Error::OverBudget { .. }), "{error}");
        assert_eq!(blobs.len(), 32);
    };
    stage().spawn(role).succeeds();
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_limit_on_locked_memory_is_named_and_delays_a_message_without_losing_it() {
    let stage = stage();
    let mut source = stage.open("source");
    let mut sink = stage.spawn_ready(|| {
        let mut sink = open("sink");
        say("ready");
        drop(sink.recv_timeout(LONG).unwrap());
        setrlimit(Resource::RLIMIT_MEMLOCK, 4 * MIB as u64, 4 * MIB as u64).unwrap();
        // Root is not bound by the limit.
        nix::unistd::seteuid(1000.into()).unwrap();
        // SAFETY: the call takes no pointer.
        assert_eq!(unsafe { libc::mlockall(libc::MCL_FUTURE) }, 0);
        let (blobs, error) = fill_pool(&sink, 64 << 10);
        assert_says(error, &["ulimit -l"]);
        std::hint::black_box((blobs, vec![1_u8; 256 << 10]));
        say("short");
        let notice = sink.recv_timeout(LONG).unwrap_err();
        assert!(matches!(notice, Error::Delayed { .. }), "{notice}");
        assert_says(notice, &["ulimit -l"]);
        nix::unistd::seteuid(0.into()).unwrap();
        assert_eq!(sink.recv_timeout(LONG).unwrap().payload().len(), 8 * MIB);
    });
    source.send("sink", "", b"").unwrap();
    sink.expect("short");
    source.send("sink", "", &vec![1; 8 * MIB]).unwrap();
    sink.succeeds();
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn the_limit_on_mappings_is_named_and_leaves_the_program_some() {
    const SETTING: &str = "/proc/sys/vm/max_map_count";
    let stage = stage();
    let before = fs::read(SETTING).unwrap();
    fs::write(SETTING, "600").unwrap();
    let mut program = stage.spawn(|| {
        let (domain, mut workers) = (Domain::join().unwrap(), Vec::new());
        let error = loop {
            match domain.unnamed().open() {
                Ok(worker) => workers.push(worker),
                Err(error) => break error,
            }
        };
        // A thread needs mappings for its stack and its heap.
        std::thread::spawn(move || say(error)).join().unwrap();
    });
    let said = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| program.line()));
    fs::write(SETTING, before).unwrap();
    assert_says(said.unwrap(), &["vm.max_map_count"]);
    program.succeeds();
}
