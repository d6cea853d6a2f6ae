//! Whether this process may trace.

use anyhow::{Result, anyhow};

use super::{invocation, process::own_status};

const CAP_SYS_PTRACE: u64 = 1 << 19;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;
const CAP_BPF: u64 = 1 << 39;

/// The capabilities needed to read the `/proc` entries of another user's processes.
pub const TO_READ_OTHERS: &str = "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";

pub fn may_ptrace_anything() -> bool {
    own_status().is_ok_and(|status| status.capeff & CAP_SYS_PTRACE != 0)
}

pub fn require_ebpf() -> Result<()> {
    let effective = own_status()?.capeff;
    let has = |wanted: u64| effective & wanted == wanted;
    if has(CAP_SYS_ADMIN) || has(CAP_BPF | CAP_PERFMON) {
        return Ok(());
    }
    Err(lacking("loading eBPF probes", "CAP_BPF and CAP_PERFMON"))
}

/// The error for a missing privilege, with a command to paste.
pub fn lacking(purpose: &str, capabilities: &str) -> anyhow::Error {
    if nix::unistd::Uid::effective().is_root() {
        return anyhow!(
            "no privilege: {purpose} needs {capabilities}, which root lacks here. Check for kernel \
             lockdown, or start the container with:\n  --cap-add BPF --cap-add PERFMON --cap-add \
             SYS_PTRACE --cap-add DAC_READ_SEARCH"
        );
    }
    let command = invocation::as_typed();
    anyhow!("no privilege: {purpose} needs root or {capabilities}. Run:\n  sudo {command}")
}

/// Keeps a program that is about to be run from inheriting capabilities granted for tracing. It only
/// makes a syscall, so it may be called between fork and exec.
pub fn clear_ambient_capabilities() {
    use nix::libc::{PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, prctl};
    // SAFETY: this call takes no pointer.
    unsafe { prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0u64, 0u64, 0u64) };
}
