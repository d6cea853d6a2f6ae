//! Whether the server would start with `io_method=io_uring`. Where it cannot set up a ring for each
//! of its processes, it refuses to.

use std::fs;

use procfs::process::LimitValue;

use super::variables::Variables;
use crate::{host::process::HostPid, model::record::IoUringSupport};

/// What one process's ring locks, with the default `io_max_concurrency` and room to spare.
const RING_BYTES: u64 = 16 << 10;

/// The files that the postmaster needs besides the rings.
const OTHER_FILES: u64 = 100;

struct Facts {
    is_built_in: bool,
    /// `kernel.io_uring_disabled` is not 0, or the kernel has no io_uring.
    is_disabled: bool,
    has_seccomp: bool,
    locked_bytes: u64,
    open_files: u64,
}

pub(super) fn support(
    postmaster: HostPid,
    variables: &Variables,
    processes: u32,
) -> IoUringSupport {
    facts(postmaster, variables).map_or(IoUringSupport::Unknown, |facts| {
        judge(&facts, processes.into())
    })
}

fn facts(postmaster: HostPid, variables: &Variables) -> Option<Facts> {
    let process = postmaster.process().ok()?;
    let (limits, status) = (process.limits().ok()?, process.status().ok()?);
    let number = |limit: LimitValue| match limit {
        LimitValue::Value(value) => value,
        LimitValue::Unlimited => u64::MAX,
    };
    Some(Facts {
        is_built_in: variables.address(&["pgaio_uring_ops"]).is_ok(),
        // The switch came with Linux 6.6.
        is_disabled: match fs::read_to_string("/proc/sys/kernel/io_uring_disabled") {
            Ok(value) => value.trim() != "0",
            Err(_) => !fs::read_to_string("/proc/kallsyms")
                .ok()?
                .contains("io_uring_setup"),
        },
        has_seccomp: status.seccomp.is_some_and(|mode| mode != 0),
        locked_bytes: number(limits.max_locked_memory.soft_limit),
        open_files: number(limits.max_open_files.soft_limit),
    })
}

fn judge(facts: &Facts, processes: u64) -> IoUringSupport {
    let obstacles = [
        (!facts.is_built_in, "it is built without liburing"),
        (facts.is_disabled, "this kernel has io_uring disabled"),
        (
            facts.has_seccomp,
            "it runs under a seccomp filter, which in most containers forbids io_uring",
        ),
        (
            facts.locked_bytes < processes * RING_BYTES,
            "its memlock limit is too low for a ring in each process",
        ),
        (
            facts.open_files < processes + OTHER_FILES,
            "its limit on open files is too low for a ring in each process",
        ),
    ];
    let found = obstacles.into_iter().find(|&(holds, _)| holds);
    found.map_or(IoUringSupport::Usable, |(_, reason)| {
        IoUringSupport::Blocked(reason.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_obstacle_is_named() {
        const FINE: Facts = Facts {
            is_built_in: true,
            is_disabled: false,
            has_seccomp: false,
            locked_bytes: 8 << 20,
            open_files: 612,
        };
        assert_eq!(judge(&FINE, 512), IoUringSupport::Usable);
        for (facts, word) in [
            (
                Facts {
                    is_built_in: false,
                    ..FINE
                },
                "liburing",
            ),
            (
                Facts {
                    is_disabled: true,
                    ..FINE
                },
                "disabled",
            ),
            (
                Facts {
                    has_seccomp: true,
                    ..FINE
                },
                "seccomp",
            ),
            (
                Facts {
                    locked_bytes: (8 << 20) - 1,
                    ..FINE
                },
                "memlock",
            ),
            (
                Facts {
                    open_files: 611,
                    ..FINE
                },
                "open files",
            ),
        ] {
            assert!(
                matches!(judge(&facts, 512), IoUringSupport::Blocked(why) if why.contains(word)),
                "{word}"
            );
        }
    }
}
