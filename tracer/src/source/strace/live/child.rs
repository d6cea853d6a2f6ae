//! The strace process, which must never outlive pgstrace.

use std::{
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use nix::{
    sys::{
        prctl,
        signal::{self, Signal},
    },
    unistd::{self, Pid},
};

use crate::{host::process::HostPid, model::syscall::Syscall};

/// strace cannot detach from a process until the process leaves an uninterruptible call.
const TIME_TO_DETACH: Duration = Duration::from_secs(5);

pub struct Strace(Child);

pub struct Arguments<'a> {
    pub pids: &'a [HostPid],
    pub follows_forks: bool,
    pub shows_replies: bool,
}

/// Keeps strace from printing buffers, which hold table data: that is private and slow to print.
/// Only the client's messages are decoded. With `?`, strace ignores a name that it does not know.
fn undecoded(shows_replies: bool) -> String {
    let is_read = |syscall: &Syscall| {
        syscall.is_among("recv recvfrom") || shows_replies && syscall.is_among("send sendto")
    };
    let others = Syscall::moving_data().filter(|syscall| !is_read(syscall));
    let names = Vec::from_iter(others.map(|syscall| format!("?{}", syscall.0)));
    format!("raw={}", names.join(","))
}

fn missing(error: &io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::NotFound => anyhow!(
            "strace is not installed, or not on the PATH. Install it, as with `sudo apt install \
             strace` or `sudo dnf install strace`."
        ),
        _ => anyhow!("cannot run strace: {error}"),
    }
}

/// Fails if strace is not installed.
pub fn version() -> Result<String> {
    let mut command = Command::new("strace");
    let output = command.arg("-V").stdin(Stdio::null()).output();
    let text =
        String::from_utf8_lossy(&output.map_err(|error| missing(&error))?.stdout).into_owned();
    let last_word = text.lines().next().and_then(|line| line.rsplit(' ').next());
    Ok(last_word.unwrap_or_default().into())
}

impl Strace {
    /// Call this only from the main thread: the kernel signals strace when the spawning thread
    /// ends.
    pub fn spawn(arguments: &Arguments<'_>, output: OwnedFd) -> Result<Self> {
        let mut command = Command::new("strace");
        // 8192 is the size of a backend's receive buffer.
        command.args(["-ttt", "-T", "-s", "8192", "-e"]);
        command.arg(undecoded(arguments.shows_replies));
        if arguments.follows_forks {
            command.args(["-f", "-b", "execve"]);
        }
        command.args(arguments.pids.iter().map(|pid| format!("-p{pid}")));
        command
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(output);
        let parent = unistd::getpid();
        let tie_to_parent = move || {
            // Leave the terminal's session, or Ctrl-Z would stop strace and so the server.
            unistd::setsid()?;
            signal::SigSet::empty().thread_set_mask()?;
            // Unlike SIGKILL, SIGTERM lets strace deliver a signal that it has intercepted.
            prctl::set_pdeathsig(Signal::SIGTERM)?;
            if unistd::getppid() == parent {
                Ok(())
            } else {
                Err(io::ErrorKind::Interrupted.into())
            }
        };
        // SAFETY: the closure only makes syscalls, and neither allocates nor locks.
        unsafe { command.pre_exec(tie_to_parent) };
        command.spawn().map(Self).map_err(|error| missing(&error))
    }

    pub fn pid(&self) -> HostPid {
        HostPid(self.0.id().cast_signed())
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Asks strace to detach. If that takes too long it is killed, and the kernel detaches.
    pub fn stop(&mut self) {
        if self.has_exited() {
            return;
        }
        let _ = signal::kill(Pid::from_raw(self.pid().0), Signal::SIGTERM);
        let deadline = Instant::now() + TIME_TO_DETACH;
        while !self.has_exited() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for Strace {
    fn drop(&mut self) {
        self.stop();
    }
}
