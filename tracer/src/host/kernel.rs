//! What the running kernel is, and how it is set up for eBPF.

use std::fs;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

/// The oldest kernel that the probes are written for.
pub const OLDEST: (u32, u32) = (5, 10);

/// From this version on, maps are charged to a cgroup instead of the limit on locked memory.
const WITHOUT_MEMLOCK: (u32, u32) = (5, 11);

/// Room for the default maps, with some to spare.
const ENOUGH_LOCKED_BYTES: u64 = 128 << 20;

pub const RAISE_MEMLOCK: &str = "sudo prlimit --memlock=unlimited --pid $$";

/// As `uname -r` prints it.
pub fn release() -> String {
    let names = nix::sys::utsname::uname();
    names.map_or(String::new(), |names| names.release().display().to_string())
}

pub fn version() -> Option<(u32, u32)> {
    let release = release();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// The limit on locked memory, if it applies, is too low, and this process cannot raise it.
pub fn binding_memlock_limit() -> Option<u64> {
    let (_, most) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    let applies = version().is_some_and(|running| running < WITHOUT_MEMLOCK);
    (applies && most < ENOUGH_LOCKED_BYTES).then_some(most)
}

/// Whether lockdown is in confidentiality mode, where not even root's probes may read kernel
/// memory.
pub fn is_locked_down() -> bool {
    fs::read_to_string("/sys/kernel/security/lockdown")
        .is_ok_and(|modes| modes.contains("[confidentiality]"))
}

/// Whether a task can be preempted in the middle of a probe at a tracepoint.
pub fn preempts_probes() -> bool {
    version().is_none_or(|running| running >= (7, 0))
}

/// Whether the kernel unmaps processes' pages now and then, to learn which node uses them.
pub fn balances_numa() -> bool {
    fs::read_to_string("/proc/sys/kernel/numa_balancing").is_ok_and(|mode| mode.trim() != "0")
}

/// Raises the limit as far as allowed. If that is too low, loading the probes reports it.
pub fn raise_memlock_limit() {
    let raise = |limit| setrlimit(Resource::RLIMIT_MEMLOCK, limit, limit);
    let _ = raise(RLIM_INFINITY).or_else(|_| raise(getrlimit(Resource::RLIMIT_MEMLOCK)?.1));
}
