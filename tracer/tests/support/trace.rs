use std::{
    fs::{self, Permissions},
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{Report, Server, pgstrace, signal, succeed, text};

/// A running `pgstrace trace`, with a capture.
pub struct Trace {
    child: Option<Child>,
    directory: TempDir,
    /// Its standard error, as far as that has been read.
    pub said: String,
}

impl Trace {
    /// Returns once tracing has begun.
    pub fn start(server: &Server, arguments: &[&str]) -> Self {
        Self::spawn(server.trace_command().args(arguments))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let directory = TempDir::new().unwrap();
        // The server's owner may be the one who traces.
        fs::set_permissions(&directory, Permissions::from_mode(0o777)).unwrap();
        command.args(["--format", "json", "-o"]);
        command.arg(directory.path().join("capture"));
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().unwrap();
        let mut trace = Self {
            child: Some(child),
            directory,
            said: String::new(),
        };
        trace.hear("Tracing PostgreSQL");
        trace
    }

    /// Returns once pgstrace has written `words` to standard error.
    pub fn hear(&mut self, words: &str) {
        let stderr = self.child.as_mut().unwrap().stderr.as_mut().unwrap();
        // A larger buffer would read ahead, and the next call would miss those bytes.
        let mut stderr = BufReader::with_capacity(1, stderr);
        let start = self.said.len();
        while !self.said[start..].contains(words) {
            assert!(
                stderr.read_line(&mut self.said).unwrap() > 0,
                "{}",
                self.said
            );
        }
    }

    /// Traces `work`, which must leave nothing lost or unattributed.
    pub fn of(server: &Server, arguments: &[&str], work: impl FnOnce()) -> Report {
        let mut trace = Self::start(server, arguments);
        work();
        trace.finish().flawless()
    }

    pub fn capture(&self) -> PathBuf {
        self.directory.path().join("capture")
    }

    pub fn finish(&mut self) -> Report {
        // A client has its reply before the backend returns from sendto. Let that call end too.
        std::thread::sleep(Duration::from_millis(200));
        self.signal(Signal::SIGINT);
        self.wait()
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    /// Checks that the capture gives the same report as the live trace did.
    pub fn wait(&mut self) -> Report {
        let output = self.child.take().unwrap().wait_with_output().unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        self.said += &text(&output.stderr);
        assert_eq!(text(&output.stdout), self.replay(&["--format", "json"]));
        Report::parse(&text(&output.stdout))
    }

    /// Checks that text fits its 100 columns.
    pub fn text(&self, arguments: &[&str]) -> String {
        let report = self.replay(arguments);
        for line in report.lines() {
            assert!(line.chars().count() <= 100, "too wide: {line}");
        }
        report
    }

    /// The exit status of `check` on the capture.
    pub fn check(&self, arguments: &[&str]) -> i32 {
        let output = pgstrace()
            .arg("check")
            .arg(self.capture())
            .args(arguments)
            .output();
        output.unwrap().status.code().unwrap()
    }

    pub fn replay(&self, arguments: &[&str]) -> String {
        succeed(pgstrace().arg("report").arg(self.capture()).args(arguments))
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
