//! Chooses how to trace. A whole cluster is never put under ptrace unasked.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow, ensure};

use crate::{
    host::{invocation, privilege},
    output,
    server::discovery::Target,
    source::strace::live::SLOWDOWN,
};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// eBPF where it is allowed; else strace, for -p or if you agree
    #[default]
    Auto,
    /// Probes in the kernel
    Ebpf,
    /// strace, which needs no root and slows the server severalfold
    Strace,
}

/// Returns `Ebpf` or `Strace`, with what `find` has found.
pub fn resolve(choice: Choice, find: impl FnOnce() -> Result<Target>) -> Result<(Choice, Target)> {
    let refusal = match (choice, privilege::require_ebpf()) {
        (Choice::Strace, _) => return Ok((choice, find()?)),
        (_, Ok(())) => return Ok((Choice::Ebpf, find()?)),
        (Choice::Ebpf, Err(refusal)) => return Err(refusal),
        (Choice::Auto, Err(refusal)) => refusal,
    };
    let explained = || with_other_way(&refusal);
    // Without privilege, another user's server cannot even be found.
    let target = find().map_err(|error| anyhow!("{error:#}\n{}", explained()))?;
    if target.backends.is_empty() {
        ensure!(
            io::stdin().is_terminal() && io::stderr().is_terminal() && agrees()?,
            explained()
        );
    } else {
        output::progress("eBPF is not allowed here, so strace is used.");
    }
    Ok((Choice::Strace, target))
}

/// Adds strace's way forward to the reason why eBPF cannot be used.
pub fn with_other_way(error: &anyhow::Error) -> anyhow::Error {
    anyhow!(
        "{error:#}\nOr trace with strace, as the server's owner. {SLOWDOWN}, so prefer -p BACKEND:\n  {}",
        invocation::with_source("strace")
    )
}

fn agrees() -> Result<bool> {
    write!(
        io::stderr(),
        "eBPF is not allowed here, but strace can trace this whole cluster.\n{SLOWDOWN}.\nUse strace? [y/N] "
    )?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
