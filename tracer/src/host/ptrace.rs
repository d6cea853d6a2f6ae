//! Why a process cannot be put under ptrace, and what to do about it.

use std::fs;

use anyhow::{Result, anyhow, bail};
use nix::unistd::Uid;

use super::{invocation, privilege, process::HostPid};

const YAMA: &str = "/proc/sys/kernel/yama/ptrace_scope";

/// Yama's `ptrace_scope`, where 0 adds no restriction. `None` if the kernel has no Yama.
pub fn yama_scope() -> Option<u8> {
    fs::read_to_string(YAMA).ok()?.trim().parse().ok()
}

/// A process can have only one tracer.
pub fn require_untraced(pid: HostPid) -> Result<()> {
    if let Some(tracer) = pid.tracer() {
        let name = tracer
            .stat()
            .map_or_else(|| "gone by now".into(), |stat| stat.comm);
        bail!(
            "process {pid} is already traced, by process {tracer} ({name}), and can have only one \
             tracer. End that one first, or trace with eBPF, which does not mind."
        );
    }
    Ok(())
}

/// Says why ptrace was refused, and what to do. `said` is strace's own error message.
pub fn explain_refusal(pid: HostPid, said: &str) -> anyhow::Error {
    if let Err(error) = require_untraced(pid) {
        return error;
    }
    let is_privileged = privilege::may_ptrace_anything();
    match (yama_scope(), pid.owner()) {
        (Some(3), _) => anyhow!(
            "Yama forbids all ptrace on this machine until it reboots (kernel.yama.ptrace_scope is \
             3). Trace with eBPF, as root:\n  sudo {}",
            invocation::with_source("ebpf")
        ),
        (_, Some(owner)) if owner.uid != Uid::effective() && !is_privileged => anyhow!(
            "process {pid} belongs to {0}, and only its owner or root may trace it. Run:\n  sudo -u {0} {1}",
            owner.name,
            invocation::as_typed()
        ),
        (Some(scope @ 1..), _) if !is_privileged => anyhow!(
            "Yama lets only root attach to a running process (kernel.yama.ptrace_scope is {scope}). \
             Trace as root, or have root allow it until the next boot:\n  sudo sysctl kernel.yama.ptrace_scope=0"
        ),
        _ => anyhow!(
            "strace cannot attach to process {pid}: {said}. In a container, add CAP_SYS_PTRACE; else \
             look for an SELinux, AppArmor or seccomp rule that forbids ptrace."
        ),
    }
}
