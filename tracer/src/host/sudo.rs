//! The environment of the user who typed sudo, which sudo keeps from its command.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    os::unix::process::CommandExt,
    process::Command,
};

use nix::{libc, unistd::getppid};
use pgstrace_user::UnixUser;

use super::process::HostPid;

/// Empty unless this process's parent is sudo.
fn typed_environment() -> HashMap<OsString, OsString> {
    let parent = HostPid(getppid().as_raw());
    let is_sudo = parent.stat().is_some_and(|stat| stat.comm == "sudo");
    let process = parent.process().ok().filter(|_| is_sudo);
    process.and_then(|it| it.environ().ok()).unwrap_or_default()
}

/// A variable of this process, or else of the user who typed sudo. Empty counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    let typed = || typed_environment().remove(&OsString::from(name));
    let value = std::env::var_os(name).or_else(typed);
    value.filter(|value| !value.is_empty())
}

/// What a client needs to run as it would without sudo: its `PATH`, and the variables that start
/// with `prefix` unless they were given again. Only for a command that runs as that user.
pub fn dropped_variables(prefix: &str) -> impl Iterator<Item = (OsString, OsString)> {
    typed_environment().into_iter().filter(move |(name, _)| {
        let has_prefix = name.as_encoded_bytes().starts_with(prefix.as_bytes());
        name == "PATH" || has_prefix && std::env::var_os(name).is_none()
    })
}

/// Under sudo it runs as the user who typed that, with their variables that start with `prefix`.
pub fn command_as_invoker(program: &OsStr, prefix: &str) -> Command {
    let mut command = Command::new(program);
    // SAFETY: the closure only makes a syscall, which takes no pointer.
    unsafe {
        command.pre_exec(|| {
            // Capabilities that were granted for tracing are not for it.
            libc::prctl(
                libc::PR_CAP_AMBIENT,
                libc::PR_CAP_AMBIENT_CLEAR_ALL,
                0u64,
                0u64,
                0u64,
            );
            Ok(())
        })
    };
    if let Some(invoker) = UnixUser::behind_sudo() {
        invoker.impersonate(&mut command);
        command.envs(dropped_variables(prefix));
    }
    command
}
