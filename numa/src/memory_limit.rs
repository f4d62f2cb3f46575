//! How much memory this process may use before the kernel kills or throttles it.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::sys::sysinfo::sysinfo;

use crate::text::field;

/// The memory that this process may use: the machine's, or the lowest limit of a cgroup above it, v1 or v2.
///
/// Other processes in that cgroup share the limit. Each call reads several small files.
pub fn usable_memory_bytes() -> usize {
    let machine_bytes = sysinfo().expect("it fails only on a bad pointer").ram_total();
    let limit_bytes = lowest_limit(Path::new("/")).unwrap_or(u64::MAX);
    machine_bytes.min(limit_bytes).try_into().unwrap_or(usize::MAX)
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    One,
    Two,
}

/// A mounted hierarchy of cgroups that may limit memory.
struct Mount {
    version: Version,
    /// The cgroup that the mount point shows.
    top: PathBuf,
    point: PathBuf,
}

/// The lowest limit of any cgroup that holds this process. `root` is the folder that has `proc` in it.
fn lowest_limit(root: &Path) -> Option<u64> {
    let memberships = read(&root.join("proc/self/cgroup"))?;
    let mounts = read(&root.join("proc/self/mountinfo"))?;
    let mut limits = Vec::new();
    for mount in mounts.lines().filter_map(Mount::parse) {
        let Some(own) = own_cgroup(&memberships, mount.version) else { continue };
        let Ok(below_top) = own.strip_prefix(&mount.top) else { continue };
        let point = root.join(mount.point.strip_prefix("/").unwrap_or(&mount.point));
        for cgroup in below_top.ancestors() {
            limits.extend(limit_of(&point.join(cgroup), mount.version));
        }
    }
    limits.into_iter().min()
}

/// Finds this process's cgroup in lines such as `4:memory:/a/b` and `0::/a/b`.
fn own_cgroup(memberships: &str, version: Version) -> Option<&Path> {
    memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let is_wanted = match version {
            Version::One => has_memory(controllers),
            Version::Two => controllers.is_empty(),
        };
        is_wanted.then_some(Path::new(path))
    })
}

fn limit_of(folder: &Path, version: Version) -> Option<u64> {
    // No limit is spelled `max`, which is no number.
    let number = |name| read(&folder.join(name))?.trim().parse().ok();
    let limits = match version {
        // The second figure covers the ancestors that a container's mount does not show.
        Version::One => {
            let statistics = read(&folder.join("memory.stat")).unwrap_or_default();
            let inherited = field(&statistics, "hierarchical_memory_limit ");
            [number("memory.limit_in_bytes"), inherited.and_then(|text| text.parse().ok())]
        }
        // Shared memory cannot be reclaimed without swap, so past `memory.high` a process all but stops.
        Version::Two => [number("memory.max"), number("memory.high")],
    };
    limits.into_iter().flatten().min()
}

impl Mount {
    /// Parses a line of `mountinfo`, as `proc_pid_mountinfo(5)` describes it.
    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut file_system = file_system.split(' ');
        let version = match (file_system.next()?, file_system.nth(1)?) {
            ("cgroup", options) if has_memory(options) => Version::One,
            ("cgroup2", _) => Version::Two,
            _ => return None,
        };
        let mut paths = mount.split(' ').skip(3).map(unescape);
        Some(Self { version, top: paths.next()?, point: paths.next()? })
    }
}

fn has_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

/// In `mountinfo`, a backslash and three octal digits stand for a space, a backslash and the like.
fn unescape(text: &str) -> PathBuf {
    let mut pieces = text.split('\\');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3).unwrap_or(("", piece));
        bytes.extend(u8::from_str_radix(digits, 8));
        bytes.extend(rest.bytes());
    }
    OsString::from_vec(bytes).into()
}

/// A file that is missing or unreadable sets no limit.
fn read(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lowest_limit_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        lowest_limit(root.path())
    }

    #[test]
    fn the_lowest_limit_above_the_process_counts_and_a_siblings_does_not() {
        let limit = lowest_limit_with(&[
            ("proc/self/cgroup", "0::/a/b:c/d\n"),
            ("proc/self/mountinfo", "30 24 0:26 / /my\\040groups rw shared:4 - cgroup2 none rw\n"),
            ("my groups/a/memory.max", "3000\n"),
            ("my groups/a/b:c/memory.high", "2000\n"),
            ("my groups/a/b:c/d/memory.max", "max\n"),
            ("my groups/a/other/memory.max", "1000\n"),
        ]);
        assert_eq!(limit, Some(2000));
    }

    #[test]
    fn a_container_under_version_1_learns_of_a_limit_above_its_mount() {
        let mounts = "37 36 0:33 /pod/box /cg/cpu ro - cgroup cgroup rw,cpu\n\
                      40 36 0:36 /pod/box /cg/memory ro - cgroup cgroup rw,memory\n\
                      46 36 0:42 / /cg/unified rw - cgroup2 cgroup2 rw\n";
        let limit = lowest_limit_with(&[
            ("proc/self/cgroup", "4:memory:/pod/box\n1:cpu:/elsewhere\n0::/\n"),
            ("proc/self/mountinfo", mounts),
            ("cg/memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("cg/memory/memory.stat", "cache 0\nhierarchical_memory_limit 4096\nrss 0\n"),
        ]);
        assert_eq!(limit, Some(4096));
    }

    #[test]
    fn without_cgroups_there_is_no_limit() {
        assert_eq!(lowest_limit_with(&[]), None);
    }
}
