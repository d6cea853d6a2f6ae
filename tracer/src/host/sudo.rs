//! Recovers the environment of the user who typed sudo, most of which sudo does not pass on.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    os::unix::process::CommandExt,
    process::Command,
};

use nix::unistd::getppid;
use pgstrace_user::UnixUser;

use super::process::HostPid;

/// Empty unless this process's parent is sudo.
fn invoker_environment() -> HashMap<OsString, OsString> {
    let parent = HostPid(getppid().as_raw());
    let is_sudo = parent.stat().is_some_and(|stat| stat.comm == "sudo");
    let process = parent.process().ok().filter(|_| is_sudo);
    process
        .and_then(|sudo| sudo.environ().ok())
        .unwrap_or_default()
}

/// A variable of this process, or else of the user who typed sudo. Empty counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    let typed = || invoker_environment().remove(&OsString::from(name));
    let value = std::env::var_os(name).or_else(typed);
    value.filter(|value| !value.is_empty())
}

/// The invoker's `PATH`, and their variables that start with `prefix` and are not set here. Give
/// these only to a command that runs as the invoker.
fn dropped_variables(prefix: &str) -> impl Iterator<Item = (OsString, OsString)> {
    invoker_environment().into_iter().filter(move |(name, _)| {
        let has_prefix = name.as_encoded_bytes().starts_with(prefix.as_bytes());
        name == "PATH" || has_prefix && std::env::var_os(name).is_none()
    })
}

/// A command that, under sudo, runs as the invoker, with their variables that start with `prefix`.
pub fn command_as_invoker(program: &OsStr, prefix: &str) -> Command {
    let mut command = Command::new(program);
    // SAFETY: the closure only makes a syscall, which takes no pointer.
    unsafe {
        command.pre_exec(|| {
            super::privilege::clear_ambient_capabilities();
            Ok(())
        })
    };
    if let Some(invoker) = UnixUser::behind_sudo() {
        invoker.impersonate(&mut command);
        command.envs(dropped_variables(prefix));
    }
    command
}
