//! The memory that the system leaves this process.

use std::fs;
use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use super::terminal;

/// The limit in force, if it is less than was asked for.
static LOWERED: OnceLock<usize> = OnceLock::new();

/// It takes several files to find, and the REPL asks at every form.
static RESIDENT_LIMIT: LazyLock<Option<u64>> =
    LazyLock::new(|| installed().into_iter().chain(control_group_limit(Path::new("/"))).min());

/// The limit to work under when `asked` for so many bytes. It leaves a margin for what is not counted.
pub fn limit(asked: usize) -> usize {
    // A table that doubles claims addresses that it may never touch.
    let addresses = address_limit().map(|bytes| bytes / 2);
    match RESIDENT_LIMIT
        .map(|bytes| bytes / 4 * 3)
        .into_iter()
        .chain(addresses)
        .min()
        .and_then(|bytes| usize::try_from(bytes).ok())
    {
        Some(possible) if possible < asked => *LOWERED.get_or_init(|| possible),
        _ => asked,
    }
}

/// Says so if the system, and not `--max-memory`, has set the limit.
pub fn tell_if_lowered() {
    if let Some(bytes) = LOWERED.get() {
        let size = bytes >> 20;
        terminal::note(&format!("note: this system has memory for a limit of {size}M, whatever --max-memory asks\n"));
    }
}

/// The least of `ulimit -v` and `ulimit -d`.
#[cfg(target_os = "linux")]
pub fn address_limit() -> Option<u64> {
    use rustix::process::{Resource, getrlimit};
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

#[cfg(target_os = "linux")]
fn installed() -> Option<u64> {
    let system = rustix::system::sysinfo();
    Some((system.totalram as u64 + system.totalswap as u64) * u64::from(system.mem_unit))
}

#[cfg(not(target_os = "linux"))]
pub fn address_limit() -> Option<u64> {
    None
}

#[cfg(not(target_os = "linux"))]
fn installed() -> Option<u64> {
    None
}

/// The least limit of this process's control group and those above it, in either version of their files under `root`.
fn control_group_limit(root: &Path) -> Option<u64> {
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let least_for = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group| fs::read_to_string(root.join(mount).join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(least_for).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_under(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        control_group_limit(root.path())
    }

    #[test]
    fn the_tightest_control_group_sets_the_limit() {
        let second_version = [
            ("proc/self/cgroup", "0::/jobs/7\n"),
            ("sys/fs/cgroup/jobs/7/memory.max", "max\n"),
            ("sys/fs/cgroup/jobs/memory.max", "5000\n"),
            ("sys/fs/cgroup/memory.max", "9000\n"),
        ];
        assert_eq!(limit_under(&second_version), Some(5000));
        assert_eq!(limit_under(&second_version[..2]), None);
        // A container sees its own group at the top.
        let first_version = [
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/ab\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
        ];
        assert_eq!(limit_under(&first_version), Some(3000));
    }
}
