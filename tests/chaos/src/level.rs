//! Whether those that have lived longest hold at the end what they held at the start.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nearwire_tests::Resources;

use crate::cast::{Cast, Part};
use crate::player::HOSTS;

/// Traffic goes on, so a level is the least of so many looks.
const LOOKS: usize = 10;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// For the links and pools of those who are left to reach their usual size.
const SETTLING: Duration = Duration::from_secs(2);

/// An empty pool segment is kept for some seconds, so a level that is too high is taken again.
const ATTEMPTS: usize = 10;

/// Names the file in which a process keeps the size of its heap.
pub const HEAP_FILE: &str = "NEARWIRE_CHAOS_HEAP";

/// Keeps that file up to date, in a thread of its own.
pub fn show_heap() {
    let path = PathBuf::from(std::env::var_os(HEAP_FILE).expect("the director sets it"));
    let draft = path.with_extension("draft");
    std::thread::spawn(move || {
        loop {
            sleep(5 * LOOK_INTERVAL);
            // SAFETY: it takes no argument, and locks each arena that it reads.
            let heap = unsafe { nix::libc::mallinfo2() };
            let text = ((heap.uordblks + heap.hblkhd) >> 10).to_string();
            fs::write(&draft, text).and_then(|()| fs::rename(&draft, &path)).expect("it is ours");
        }
    });
}

fn heap_kib(path: &Path) -> Result<u64> {
    Ok(fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?.parse()?)
}

/// By who holds it, what it is, and by how much it may differ with the links that happen to be open.
#[derive(Default)]
pub struct Levels(BTreeMap<(String, &'static str, u64), u64>);

impl Levels {
    pub fn settle(cast: &Cast) -> Result<Self> {
        let mut levels = Self::default();
        sleep(SETTLING);
        levels.look(cast).map(|()| levels)
    }

    fn look(&mut self, cast: &Cast) -> Result<()> {
        let mut note = |who: &str, what, slack, amount: u64| {
            let least = self.0.entry((who.into(), what, slack)).or_insert(amount);
            *least = amount.min(*least);
        };
        for _ in 0..LOOKS {
            sleep(LOOK_INTERVAL);
            for member in cast.members.iter().filter(|member| member.part != Part::Player) {
                let (who, held) =
                    (format!("{:?} {}", member.part, member.slot), Resources::of(member.pid()));
                let status = fs::read_to_string(format!("/proc/{}/status", member.pid()))?;
                let private = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
                let private =
                    private.and_then(|kib| kib.trim_end_matches("kB").trim().parse().ok());
                note(&who, "descriptors", 32, held.descriptors as u64);
                note(&who, "threads", 4, held.threads as u64);
                note(&who, "mappings", 48, held.segments as u64);
                note(&who, "KiB of shared memory", 64 << 10, held.segment_bytes >> 10);
                // The bounded tables of ended links and workers fill, to 14 MiB after 20,000 kills.
                note(&who, "KiB of heap", 16 << 10, heap_kib(&cast.heap_file(member))?);
                // Also what the allocator has kept from the largest bursts, in each of its arenas.
                note(&who, "KiB of private memory", 48 << 10, private.context("no RssAnon")?);
            }
            for host in 0..HOSTS {
                let entries = cast.rendezvous(host).read_dir()?.count();
                note(&format!("Host {host}"), "entries in its rendezvous", 16, entries as u64);
            }
        }
        Ok(())
    }

    pub fn check(&self, cast: &Cast) -> Result<()> {
        let mut end = Self::default();
        let leak = |end: &Self| self.0.iter().find(|&(key, start)| end.0[key] > start + key.2);
        for _ in 0..ATTEMPTS {
            end.look(cast)?;
            if leak(&end).is_none() {
                break;
            }
        }
        let line = |(key, start): (&(String, &str, u64), &u64)| {
            format!("{} had {start} {}, and has {}", key.0, key.1, end.0[key])
        };
        self.0.iter().for_each(|level| println!("{}", line(level)));
        ensure!(leak(&end).is_none(), "leak: {}", leak(&end).map(line).unwrap_or_default());
        Ok(())
    }
}
