//! Blobs of files, descriptors and users' own kinds.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::mpsc;

use nearwire::{Custom, Release};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::*;

pub(crate) fn memfd(bytes: &[u8], seals: SealFlag) -> File {
    let flags = MFdFlags::MFD_ALLOW_SEALING | MFdFlags::MFD_CLOEXEC;
    let mut file = File::from(memfd_create("test", flags).unwrap());
    file.write_all(bytes).unwrap();
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).unwrap();
    file
}

#[test]
fn a_file_a_range_of_one_and_an_empty_one_cross_without_their_path() {
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    let (path, far) = (stage.folder().join("file"), 5 << 30);
    File::create(&path).unwrap();
    assert_eq!(echoed(&mut worker, Backing::file(&path).unwrap().blob()).bytes().unwrap(), b"");

    let bytes: Vec<_> = (0..3 * MIB).map(|at| (at % 251) as u8).collect();
    File::create(&path).unwrap().write_all_at(&bytes, far as u64).unwrap();
    let whole = Backing::file(&path).unwrap().blob();
    fs::remove_file(&path).unwrap();
    let blob = echoed(&mut worker, whole.slice(far..).unwrap());
    assert!(blob.bytes().unwrap() == bytes && blob.plain_slice::<u128>().is_ok());
    assert_eq!(blob.slice(251..253).unwrap().bytes().unwrap(), [0, 1]);
    assert_says(
        whole.slice(far..far + 4 * MIB).unwrap_err(),
        &["not within", &whole.len().to_string()],
    );
}

#[test]
fn what_cannot_back_a_blob_is_refused_with_the_cause() {
    let stage = Stage::new();
    let pipe = stage.folder().join("pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_says(Backing::file(stage.folder().join("gone")).unwrap_err(), &["gone", "No such file"]);
    for path in [&pipe, stage.folder()] {
        assert_says(Backing::file(path).unwrap_err(), &["neither a regular file"]);
    }
    assert_says(Backing::posix("/nearwire-none").unwrap_err(), &["nearwire-none", "No such file"]);
    assert_says(Backing::custom("", 0, b"", []).unwrap_err(), &["blob kind", "empty"]);
    assert_says(Backing::custom("k", 0, &[0; 1537], []).unwrap_err(), &["1537", "1536"]);
}

#[test]
fn what_its_sender_truncates_gives_an_error_or_the_bytes_read_before_and_no_signal() {
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    for mut file in [tempfile::tempfile().unwrap(), memfd(b"", SealFlag::empty())] {
        file.write_all(&[7; 8192]).unwrap();
        let backing = Backing::descriptor(file.try_clone().unwrap()).unwrap();
        let [early, late] = [0, 1].map(|_| echoed(&mut worker, backing.blob()));
        let bytes = early.bytes().unwrap();
        file.set_len(1).unwrap();
        assert_eq!(bytes, [7; 8192]);
        assert_says(late.bytes().unwrap_err(), &["cut to less than 8192"]);
    }
}

#[test]
fn a_sealed_memfd_is_read_in_place() {
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    for seal in [SealFlag::F_SEAL_FUTURE_WRITE, SealFlag::F_SEAL_WRITE] {
        let seals = SealFlag::F_SEAL_SHRINK | seal;
        let backing = Backing::descriptor(memfd(b"sealed", seals)).unwrap();
        let [first, second] = [0, 1].map(|_| echoed(&mut worker, backing.blob()));
        assert_eq!(first.bytes().unwrap(), b"sealed");
        assert_eq!(first.bytes().unwrap().as_ptr(), second.bytes().unwrap().as_ptr());
    }
}

#[test]
fn bytes_that_have_been_lent_stay_when_the_owner_writes_on_and_the_next_blob_has_the_new_ones() {
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    let unsealed = SealFlag::empty();
    let sized = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW;
    for file in [tempfile::tempfile().unwrap(), memfd(b"old", unsealed), memfd(b"old", sized)] {
        file.write_all_at(b"old", 0).unwrap();
        let backing = Backing::descriptor(file.try_clone().unwrap()).unwrap();
        let blobs = [backing.blob(), echoed(&mut worker, backing.blob())];
        let lent = blobs.each_ref().map(|blob| blob.bytes().unwrap());
        file.write_all_at(b"new", 0).unwrap();
        assert_eq!(std::hint::black_box(lent), [b"old"; 2]);
        assert_eq!(echoed(&mut worker, backing.blob()).bytes().unwrap(), b"new");
    }
    let blob = Backing::descriptor(memfd(b"located", sized)).unwrap().blob();
    assert!(blob.pages().unwrap().only_node().is_some());
}

#[test]
fn a_receiver_cannot_be_left_with_a_private_copy_of_a_page() {
    let stage = Stage::new();
    let mut source = stage.open("source");
    let mut sink = stage.spawn_ready(|| {
        let mut sink = open("sink");
        say("ready");
        let first = receive(&mut sink).remove(0);
        let address = first.bytes().unwrap().as_ptr().addr();
        // A forced write has the kernel copy a page of a private mapping, as pinning it for RDMA does.
        let memory = File::options().write(true).open("/proc/self/mem").unwrap();
        let _ = memory.write_at(&[1], address as u64);
        drop(first);
        say("dropped");
        let second = receive(&mut sink).remove(0);
        assert_eq!(second.bytes().unwrap().as_ptr().addr() / 4096, address / 4096);
        assert_eq!(second.bytes().unwrap(), [2; 64]);
    });
    source.send("sink", with(&[filled(&source.pool(), 64, 1)]), b"").unwrap();
    sink.expect("dropped");
    source.send("sink", with(&[filled(&source.pool(), 64, 2)]), b"").unwrap();
    sink.succeeds();
}

#[test]
fn a_segment_of_the_shared_memory_crate_is_handed_over() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let source = stage.spawn(|| {
        let mut segment = shared_memory::ShmemConf::new().size(4096).create().unwrap();
        // SAFETY: no one else has the segment yet.
        unsafe { segment.as_slice_mut() }.fill(3);
        let blobs = [Backing::posix(segment.get_os_id()).unwrap().blob()];
        open("source").send("sink", with(&blobs), b"").unwrap();
    });
    source.succeeds();
    assert_eq!(receive(&mut sink)[0].bytes().unwrap(), [3; 4096]);
}

struct Planes(Vec<u8>);

impl Custom for Planes {
    fn bytes(&self) -> Option<&[u8]> {
        Some(&self.0)
    }
}

#[derive(Debug)]
struct Opaque;

impl Custom for Opaque {}

#[test]
fn a_custom_kind_is_opened_by_the_receivers_code_after_a_forwarder_that_has_none() {
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    let planes = [b"y", b"u", b"v"].map(|plane| memfd(plane, SealFlag::empty()).into());
    let blob = echoed(&mut worker, Backing::custom("planes", 5, b"\xff:", planes).unwrap().blob());
    assert_eq!((blob.kind(), blob.len()), (Some("planes"), 5));
    assert_says(blob.bytes().unwrap_err(), &["\"planes\"", "register"]);

    Backing::register::<Planes>("planes", |_| Err(io::Error::other("no device"))).unwrap();
    assert_says(blob.bytes().unwrap_err(), &["no device"]);
    Backing::register("planes", |parts| {
        let mut bytes = parts.data().to_vec();
        for fd in parts.descriptors() {
            bytes.push(0);
            let at = bytes.len() - 1;
            File::from(fd.try_clone_to_owned()?).read_exact_at(&mut bytes[at..], 0)?;
        }
        Ok(Planes(bytes))
    })
    .unwrap();
    assert_eq!(blob.slice(1..).unwrap().bytes().unwrap(), b":yuv");
    assert_eq!(blob.custom::<Planes>().unwrap().0.len(), 5);
    assert_says(blob.custom::<Opaque>().unwrap_err(), &["Opaque"]);

    Backing::register("opaque", |_| Ok(Opaque)).unwrap();
    let blob =
        echoed(&mut worker, Backing::custom("opaque", 1 << 40, b"s3://a/b", []).unwrap().blob());
    assert!(blob.custom::<Opaque>().is_ok());
    assert_says(blob.bytes().unwrap_err(), &["lends no such bytes"]);
}

#[test]
fn a_watched_blob_says_when_it_is_back_and_whether_someone_may_still_read_it() {
    let stage = Stage::new();
    let mut owner = stage.open("owner");
    let [mut b, mut c] = ["b", "c"].map(|name| Puppet::start(&stage, name));
    let (backing, (tell, told)) =
        (Backing::descriptor(memfd(&[0], SealFlag::empty())).unwrap(), mpsc::channel());
    let mut lend_through = |b: &mut Puppet, c: &mut Puppet| {
        let tell = tell.clone();
        let blobs = [backing.watched_blob(move |release| tell.send(release).unwrap())];
        owner.send("b", with(&blobs), b"").unwrap();
        b.ask("recv");
        b.does("send 0 c");
        b.does("drop 0");
        c.ask("recv");
    };
    // Left to their ticks, the two would take minutes.
    let start = std::time::Instant::now();
    for _ in 0..300 {
        lend_through(&mut b, &mut c);
        assert!(told.try_recv().is_err());
        c.does("drop 0");
        assert_eq!(told.recv_timeout(LONG.saturating_sub(start.elapsed())), Ok(Release::Returned));
    }
    lend_through(&mut b, &mut c);
    b.0.kill();
    assert_eq!(told.recv_timeout(LONG), Ok(Release::Tainted));
}
