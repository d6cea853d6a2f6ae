//! A program that runs beside a workload until it is interrupted.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek},
    path::Path,
    process::{Child, ChildStderr, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use pgstrace_sandbox::Cluster;

pub struct Running {
    child: Child,
    stdout: File,
    stderr: BufReader<ChildStderr>,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let stdout = tempfile::tempfile()?;
        let piped = command.stdout(stdout.try_clone()?).stderr(Stdio::piped());
        let mut child = piped.spawn().with_context(|| format!("{command:?}"))?;
        let stderr = BufReader::new(child.stderr.take().context("no pipe")?);
        Ok(Self {
            child,
            stdout,
            stderr,
        })
    }

    /// Returns once pgstrace is tracing.
    pub fn pgstrace(program: &Path, cluster: &Cluster, flags: &[&str]) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(["trace", "--source=ebpf", "--format=json", "-D"]);
        let mut running = Self::spawn(command.arg(cluster.data_directory()).args(flags))?;
        running.wait_for("Tracing")?;
        Ok(running)
    }

    /// Returns once `record --when` waits, for a condition that will not hold.
    pub fn waiting(program: &Path, cluster: &Cluster) -> Result<Self> {
        let mut command = Command::new(program);
        command
            .args(["record", "--when=blocked>=2000", "--for=100ms", "-D"])
            .arg(cluster.data_directory());
        let mut running = Self::spawn(command.arg("-o").arg(cluster.home().join("recorded")))?;
        running.wait_for("Waiting")?;
        Ok(running)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Reads its standard error up to a line that holds `text`.
    pub fn wait_for(&mut self, text: &str) -> Result<()> {
        let mut said = String::new();
        while !said.contains(text) {
            let more = self.stderr.read_line(&mut said)?;
            ensure!(more > 0, "it ended before it said {text:?}: {said}");
        }
        Ok(())
    }

    pub fn printed(&mut self) -> Result<String> {
        let mut text = String::new();
        self.stdout.rewind()?;
        self.stdout.read_to_string(&mut text)?;
        Ok(text)
    }

    /// Interrupts it, and returns its standard output and the rest of its standard error.
    pub fn stop(self) -> Result<(String, String)> {
        self.signal(Signal::SIGINT)
    }

    /// With the signal that its own -T sends, at which it finishes what it has begun.
    pub fn end_pgbench(self) -> Result<(String, String)> {
        self.signal(Signal::SIGALRM)
    }

    fn signal(mut self, signal: Signal) -> Result<(String, String)> {
        kill(Pid::from_raw(self.pid().try_into()?), signal)?;
        let mut errors = String::new();
        self.stderr.read_to_string(&mut errors)?;
        self.child.wait()?;
        Ok((self.printed()?, errors))
    }

    /// For pgstrace.
    pub fn report(self) -> Result<serde_json::Value> {
        let (json, errors) = self.stop()?;
        serde_json::from_str(&json).with_context(|| format!("pgstrace failed: {errors}"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both calls are harmless if the child has already been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
