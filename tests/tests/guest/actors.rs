//! Where actors run, and where their state lies.

use std::fs;
use std::path::Path;

use nearwire::actor::{Actor, Context, Movable, Outcome, System};
use nix::libc;
use serde::{Deserialize, Serialize};

use crate::machine::{cpus_of, last_node};
use crate::*;

/// Replies with the node that it runs on, and the node of its memory.
#[derive(Serialize, Deserialize)]
struct Locator(String);

impl Actor for Locator {
    type Message = ();

    fn init(&mut self, _: &mut Context<Self>) -> Outcome {
        self.0 = "x".repeat(1 << 20);
        Ok(())
    }

    fn receive(&mut self, (): (), cx: &mut Context<Self>) -> Outcome {
        let (page, mut node) = (self.0[1 << 19..].as_ptr(), -1_i32);
        // SAFETY: the call reads one address, and writes one status.
        let status = unsafe {
            libc::syscall(
                libc::SYS_move_pages,
                0_usize,
                1_usize,
                &raw const page,
                0_usize,
                &raw mut node,
                0_usize,
            )
        };
        assert_eq!(status, 0);
        cx.reply([numa::current_node(), node as u32]);
        Ok(())
    }
}

impl Movable for Locator {
    const KIND: &'static str = "locator";
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn actors_run_on_their_node_with_their_memory_and_take_it_along_to_another() {
    let stage = stage();
    // Fresh pages for each state: memory that the allocator reuses stays where it was first touched.
    // SAFETY: the call takes no pointer.
    assert_eq!(unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) }, 1);
    let (system, last) = (System::builder().domain(&stage.domain()).start().unwrap(), last_node());
    let locate = |actor| system.call::<_, [u32; 2]>(&actor, (), LONG).unwrap();
    for node in 0..=last {
        for builder in [system.actor().node(node), system.actor().cpu(cpus_of(node)[1])] {
            let actor = builder.spawn_movable(Locator(String::new())).unwrap();
            assert_eq!((locate(actor.clone()), actor.info().unwrap().node), ([node; 2], node));
            system.move_to_node(&actor, last - node).unwrap();
            assert_eq!(locate(actor), [last - node; 2]);
        }
    }
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_pool_has_no_more_threads_than_the_cpu_quota_keeps_busy() {
    let stage = stage();
    let mut service = stage.spawn(|| {
        let root = Path::new("/sys/fs/cgroup");
        let group = root.join("two-cpus");
        fs::write(root.join("cgroup.subtree_control"), "+cpu").unwrap();
        fs::create_dir_all(&group).unwrap();
        fs::write(group.join("cpu.max"), "200000 100000").unwrap();
        fs::write(group.join("cgroup.procs"), std::process::id().to_string()).unwrap();
        let _system = System::start().unwrap();
        park();
    });
    service.expect("ready");
    // A thread names itself as it starts.
    service.wait_until_asleep();
    let threads = fs::read_dir(format!("/proc/{}/task", service.pid())).unwrap();
    let names = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("comm")));
    assert_eq!(names.flatten().filter(|name| name == "nearwire-pool\n").count(), 2);
}
