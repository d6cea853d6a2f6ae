//! Whether this process may trace.

use anyhow::{Result, anyhow};

const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;
const CAP_BPF: u64 = 1 << 39;

pub fn require_ebpf() -> Result<()> {
    let effective = procfs::process::Process::myself()?.status()?.capeff;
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
            "no privilege: {purpose} needs {capabilities}, which root lacks here. In a container, \
             add them or run it with --privileged; else check for kernel lockdown."
        );
    }
    // sudo has a PATH of its own, so the program goes by its full name.
    let program = std::env::current_exe().unwrap_or_else(|_| "pgstrace".into());
    let words = std::iter::once(program.into_os_string()).chain(std::env::args_os().skip(1));
    let words: Vec<_> = words.map(|it| it.to_string_lossy().into_owned()).collect();
    let command = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    anyhow!("no privilege: {purpose} needs root or {capabilities}. Run:\n  sudo {command}")
}
