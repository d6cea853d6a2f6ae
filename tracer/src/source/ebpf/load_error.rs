//! Says why the kernel refused the probes.

use anyhow::{Error, anyhow};
use aya::programs::ProgramError;
use log::debug;
use nix::libc::{ENOMEM, EPERM};

use crate::{
    host::{kernel, privilege},
    units,
};

/// A verifier's log can run to megabytes, and its last lines say what is wrong.
const LINES_SHOWN: usize = 25;

pub fn explain(error: Error) -> Error {
    let cause = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<std::io::Error>());
    match cause.and_then(std::io::Error::raw_os_error) {
        Some(EPERM) if let Some(limit) = kernel::binding_memlock_limit() => anyhow!(
            "this kernel charges the probes to the limit on locked memory, which is {}. Raise it:\n  {}",
            units::bytes(limit),
            kernel::RAISE_MEMLOCK
        ),
        Some(EPERM) => privilege::lacking("the bpf syscall", "CAP_BPF and CAP_PERFMON"),
        Some(ENOMEM) => anyhow!("the kernel has no memory for the probes; lower --cells"),
        _ => anyhow!(
            "the kernel refused pgstrace's probes. They need Linux 5.10 or later; if this is one, \
             please report it, with `uname -r` and this:\n{}",
            summary(&error)
        ),
    }
}

/// What failed, and the end of the kernel's log.
fn summary(error: &Error) -> String {
    let (heading, log) = match error.downcast_ref() {
        Some(ProgramError::LoadError {
            io_error,
            verifier_log,
        }) => (
            format!("{error}: {io_error}. The verifier's log, which -v shows whole, ends:\n"),
            verifier_log.to_string(),
        ),
        // The refusal of the object's BTF has a log too.
        _ => (String::new(), format!("{error:#}")),
    };
    let lines = Vec::from_iter(log.lines());
    heading + &lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n")
}

/// Writes all of it to the log of `-v`, a line at a time.
pub fn log(error: &Error) {
    for line in format!("{error:#}").lines() {
        debug!("probes: refused: {line}");
    }
}
