//! Chooses eBPF or strace. strace is used on a whole cluster only if the user asks or agrees.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow, ensure};
use log::debug;

use crate::{
    host::{invocation, privilege},
    output,
    server::discovery::Target,
    source::strace::live::SLOWDOWN,
};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SourceFlag {
    /// eBPF where it is allowed; else strace, for -p or if you agree
    #[default]
    Auto,
    /// Probes in the kernel
    Ebpf,
    /// strace, which needs no root and slows the server severalfold
    Strace,
}

/// Turns `Auto` into `Ebpf` or `Strace`. Also returns the server that `find` locates.
pub fn resolve(
    choice: SourceFlag,
    find: impl FnOnce() -> Result<Target>,
) -> Result<(SourceFlag, Target)> {
    let refusal = match (choice, privilege::require_ebpf()) {
        (SourceFlag::Strace, _) => {
            debug!("source: strace, as --source asks");
            return Ok((choice, find()?));
        }
        (_, Ok(())) => {
            debug!("source: eBPF, because this process may load probes");
            return Ok((SourceFlag::Ebpf, find()?));
        }
        (SourceFlag::Ebpf, Err(refusal)) => return Err(refusal),
        (SourceFlag::Auto, Err(refusal)) => refusal,
    };
    // The refusal is not logged, because it quotes the command line and so the text of --dsn.
    debug!("source: only strace is possible, because this process lacks CAP_BPF or CAP_PERFMON");
    let explained = || with_strace_advice(&refusal);
    // Without privilege, another user's server cannot even be found.
    let target = find().map_err(|error| anyhow!("{error:#}\n{}", explained()))?;
    if target.backends.is_empty() {
        ensure!(
            io::stdin().is_terminal() && io::stderr().is_terminal() && user_agrees()?,
            explained()
        );
    } else {
        output::progress("eBPF is not allowed here, so strace is used.");
    }
    Ok((SourceFlag::Strace, target))
}

/// Adds the equivalent strace command to an error that says why eBPF cannot be used.
pub fn with_strace_advice(error: &anyhow::Error) -> anyhow::Error {
    anyhow!(
        "{error:#}\nOr trace with strace, as the server's owner. {SLOWDOWN}, so prefer -p BACKEND:\n  {}",
        invocation::with_source("strace")
    )
}

fn user_agrees() -> Result<bool> {
    write!(
        io::stderr(),
        "eBPF is not allowed here, but strace can trace this whole cluster.\n{SLOWDOWN}.\nUse strace? [y/N] "
    )?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
