//! Runs the command once, times it, and keeps the end of its output.

use std::{
    io::{self, Read},
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus, Stdio},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use nix::{
    sys::signal::{self, SIGINT, SIGKILL, SIGTERM},
    unistd::Pid,
};
use tokio::sync::oneshot;

use super::Stop;
use crate::{host::process::HostPid, run::Signals};

const KEPT_BYTES: usize = 1 << 16;
const SHOWN_LINES: usize = 5;
const TIME_TO_STOP: Duration = Duration::from_secs(1);

pub struct Finished {
    pub elapsed: Duration,
    status: ExitStatus,
    output: String,
}

pub struct Running {
    pid: HostPid,
    exit: oneshot::Receiver<(io::Result<ExitStatus>, Duration)>,
    output: Option<JoinHandle<Vec<u8>>>,
}

impl Running {
    /// It gets no input, since only the first run could read it.
    pub fn spawn(mut command: Command) -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        command
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        let spawned = command.spawn();
        // `spawn` returns at the exec, so the fork of this process, whose size varies, is not timed.
        let began = Instant::now();
        let mut child = spawned.map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::NotFound => "check its spelling, or give its full path",
                _ => {
                    "under sudo it runs as the user who typed sudo, who must be able to execute it"
                }
            };
            anyhow!(
                "cannot run {}: {error}; {advice}",
                command.get_program().display()
            )
        })?;
        let (pid, (sender, exit)) = (HostPid(child.id().cast_signed()), oneshot::channel());
        // On a thread, so that the time is taken at once even while the tracer is busy.
        thread::spawn(move || sender.send((child.wait(), began.elapsed())));
        let output = Some(thread::spawn(|| tail(reader)));
        Ok(Self { pid, exit, output })
    }

    /// Calls `poll` many times a second, if there is one. On any error the command is ended.
    pub async fn wait(
        mut self,
        signals: &mut Signals,
        mut poll: Option<&mut dyn FnMut() -> Result<()>>,
    ) -> Result<Finished, Stop> {
        let mut ticks = crate::run::ticks();
        let stop = loop {
            tokio::select! {
                biased;
                () = signals.next() => break Stop::Interrupted,
                exit = &mut self.exit => {
                    let (status, elapsed) = exit.context("lost the command")?;
                    let status = status.context("lost the command")?;
                    // Ctrl-C also reaches the command, which may be the first to act on it.
                    if !status.success() && signals.are_pending().await {
                        return Err(Stop::Interrupted);
                    }
                    return Ok(Finished { elapsed, status, output: self.output().await });
                }
                _ = ticks.tick(), if poll.is_some() => {
                    if let Some(Err(error)) = poll.as_mut().map(|poll| poll()) {
                        break error.into();
                    }
                }
            }
        };
        // SIGINT first, on which psql cancels its query.
        for signal in [SIGINT, SIGTERM, SIGKILL] {
            for process in self.pid.with_descendants() {
                let _ = signal::kill(Pid::from_raw(process.0), signal);
            }
            if tokio::time::timeout(TIME_TO_STOP, &mut self.exit)
                .await
                .is_ok()
            {
                break;
            }
        }
        Err(stop)
    }

    /// Empty if something that the command left running, such as a server, holds the pipe open.
    async fn output(&mut self) -> String {
        for _ in 0..200 {
            if let Some(reader) = self.output.take_if(|reader| reader.is_finished()) {
                return String::from_utf8_lossy(&reader.join().unwrap_or_default()).into();
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        String::new()
    }
}

fn tail(mut reader: impl Read) -> Vec<u8> {
    let (mut kept, mut block) = (Vec::new(), vec![0; KEPT_BYTES]);
    while let Ok(length @ 1..) = reader.read(&mut block) {
        kept.extend_from_slice(&block[..length]);
        if kept.len() > 4 * KEPT_BYTES {
            kept.drain(..kept.len() - KEPT_BYTES);
        }
    }
    kept
}

impl Finished {
    /// The status as a shell gives it, and what to tell the user, unless it succeeded.
    pub fn failure(&self) -> Option<(u8, String)> {
        let killed = self.status.signal().map(|signal| 128 + signal);
        let status = self
            .status
            .code()
            .or(killed)
            .filter(|&status| status != 0)?;
        let lines = Vec::from_iter(
            self.output
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty()),
        );
        // pgbench gives the cause first, and then a long summary.
        let (earlier, last) = lines.split_at(lines.len().saturating_sub(SHOWN_LINES));
        let cause = earlier
            .iter()
            .find(|line| line.contains("ERROR:") || line.contains("FATAL:"));
        let last = cause
            .into_iter()
            .chain(last)
            .map(|line| format!("\n  {line:.300}"));
        Some((
            status as u8,
            format!("failed with status {status}.{}", String::from_iter(last)),
        ))
    }

    /// psql carries on after an error in a file, and still succeeds.
    pub fn sql_error(&self) -> Option<&str> {
        let is_error = |line: &&str| line.starts_with("psql:") && line.contains(" ERROR:  ");
        self.output.lines().find(is_error)
    }

    pub fn tps(&self, is_pgbench: bool) -> Option<f64> {
        tps_in(&self.output, is_pgbench)
    }
}

/// A script may do more than run pgbench, so there the rate counts only for one run of fixed time.
fn tps_in(output: &str, is_pgbench: bool) -> Option<f64> {
    let starting = |start| {
        output
            .lines()
            .filter_map(move |line| line.strip_prefix(start))
    };
    let is_all = is_pgbench
        || starting("duration: ").count() == 1 && starting("transaction type: ").count() == 1;
    let rate = starting("tps = ")
        .next_back()?
        .split(' ')
        .next()?
        .parse()
        .ok()?;
    is_all.then_some(rate)
}

#[cfg(test)]
mod tests {
    use super::tps_in;

    #[test]
    fn the_rate_counts_for_pgbench_itself_or_for_one_run_of_fixed_time() {
        let counted = "transaction type: a\ntps = 12.5 (without initial connection time)\n";
        let timed = format!("duration: 5 s\n{counted}");
        assert_eq!(tps_in(counted, true), Some(12.5));
        assert_eq!(tps_in(counted, false), None);
        assert_eq!(tps_in(&timed, false), Some(12.5));
        assert_eq!(tps_in(&timed.repeat(2), false), None);
    }
}
