//! NUMA topology, thread pinning and verified page placement.
//!
//! - [`Topology`] lists the nodes, and what this process may use of them.
//! - [`pin_to_cpu`] and [`pin_to_node`] place the calling thread; [`spawn_background`] starts one
//!   that keeps out of its way. [`unpin`] and [`parallelism`] go by the CPUs that the process was given.
//! - [`Mapping`] maps a memfd, allocates its pages as a [`Placement`] asks, and reads back from the
//!   kernel where those [`Pages`] are.
//! - [`usable_memory_bytes`] is what the machine and the cgroups allow this process.
//! - [`probe`] finds out, by trying, what the kernel permits.
//! - With the `hwloc` feature, `Hardware` tells which CPUs share a cache and which node is nearest
//!   a device, and `Topology::synthetic` makes up a machine.
//!
//! Only what `nearwire::numa` exports is a stable API. It needs Linux 5.14, or 6.1 for huge pages, and no privilege.
//!
//! ```
//! use std::{fs::File, os::fd::AsFd};
//!
//! use nearwire_numa::{Mapping, Placement, current_node};
//! use nix::sys::memfd::{MFdFlags, memfd_create};
//!
//! let file = File::from(memfd_create("ring", MFdFlags::MFD_CLOEXEC)?);
//! file.set_len(192 << 10)?;
//! let mapping = Mapping::new(file.as_fd(), 192 << 10)?;
//! mapping.allocate(file.as_fd(), Placement::Preferred(current_node()), false)?;
//! println!("{}", mapping.pages()?); // 192 KiB on node 0
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Every other crate of the library depends on this one, so a build stops here, with no other error.
#[cfg(not(all(target_os = "linux", target_pointer_width = "64", target_endian = "little")))]
compile_error!("nearwire needs 64-bit little-endian Linux, such as x86_64 or aarch64");

mod affinity;
mod allocate;
mod background;
mod error;
mod given;
#[cfg(feature = "hwloc")]
mod hardware;
mod mapping;
mod memory_limit;
mod pages;
mod placement;
pub mod probe;
mod process_limits;
mod report;
mod sys;
mod text;
mod topology;

pub use affinity::{current_node, pin_to_cpu, pin_to_node};
pub use background::spawn_background;
pub use error::{Error, Result};
pub use given::{parallelism, unpin};
#[cfg(feature = "hwloc")]
pub use hardware::{CacheDomain, Hardware};
pub use mapping::{Mapping, huge_page_bytes};
pub use memory_limit::usable_memory_bytes;
pub use pages::Pages;
pub use placement::Placement;
pub use process_limits::{check_file_size, max_descriptors, max_file_bytes, refused_mapping};
pub use text::List;
pub use topology::{Node, Topology};
