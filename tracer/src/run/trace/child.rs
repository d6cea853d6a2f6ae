//! The command that runs while the trace lasts.

use std::{ffi::OsString, io, os::unix::process::ExitStatusExt, process::Command, time::Duration};

use anyhow::{Result, anyhow};
use nix::{sys::signal, unistd::Pid};

use crate::host::{process::HostPid, sudo};

const TIME_TO_STOP: Duration = Duration::from_secs(2);

pub struct Workload(pub Command);

impl Workload {
    /// Under sudo the command runs as the user who typed sudo. `None` if `words` is empty.
    pub fn from_words(words: &[OsString]) -> Option<Self> {
        let (program, arguments) = words.split_first()?;
        let mut command = sudo::command_as_invoker(program, "PG");
        command.args(arguments);
        Some(Self(command))
    }
}

pub(super) struct Child(tokio::process::Child);

impl Child {
    pub fn spawn(Workload(command): Workload) -> Result<Self> {
        let program = command.get_program().display().to_string();
        let mut command = tokio::process::Command::from(command);
        command
            .kill_on_drop(true)
            .spawn()
            .map(Self)
            .map_err(|error| {
                let advice = match error.kind() {
                    io::ErrorKind::NotFound => "check its spelling, or give its full path",
                    _ => "it runs as the user who typed sudo, who must be able to execute it",
                };
                anyhow!("cannot run {program}: {error}; {advice}")
            })
    }

    /// The exit status as a shell gives it: 128 plus the signal's number, if one killed the
    /// command.
    pub async fn wait(&mut self) -> Result<u8> {
        let status = self.0.wait().await?;
        let killed = status.signal().map(|signal| 128 + signal);
        Ok(status.code().or(killed).unwrap_or(1) as u8)
    }

    /// Ends the command, and returns whether it was still running.
    pub async fn stop(mut self) -> bool {
        let Some(pid) = self.0.id() else {
            return false;
        };
        // Descendants are ended too, or a pager that outlived psql would spin without a terminal.
        for process in HostPid(pid.cast_signed()).with_descendants() {
            // If this fails or is ignored, dropping the child kills it.
            let _ = signal::kill(Pid::from_raw(process.0), signal::SIGTERM);
        }
        let _ = tokio::time::timeout(TIME_TO_STOP, self.0.wait()).await;
        true
    }
}
