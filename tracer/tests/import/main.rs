//! `pgstrace import`, on logs that strace 6.1 wrote of PostgreSQL 18. These need neither root nor a
//! server.
//!
//! `expected.json` has each log's command, roles and counts. An eBPF count of the same runs agreed.

mod bounds;
mod decorated;
mod forms;
mod pasted;
mod perf;
mod refusals;
mod samples;
#[path = "../support/mod.rs"]
mod support;
mod texts;
mod unknowns;

use std::{fs, path::PathBuf, process::Command};

use support::{Report, pgstrace, succeed};
use tempfile::TempDir;

fn sample(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/strace", name]
        .iter()
        .collect()
}

fn text_of(name: &str) -> String {
    fs::read_to_string(sample(name)).unwrap()
}

fn import(log: impl Into<PathBuf>) -> Command {
    let mut command = pgstrace();
    command.arg("import").arg(log.into());
    command
}

fn report(command: &mut Command) -> Report {
    Report::parse(&succeed(command.args(["--format", "json"])))
}

struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    fn capture(&self, name: &str, import: &mut Command) -> PathBuf {
        succeed(import.arg("-o").arg(self.path(name)));
        self.path(name)
    }
}

/// The exit status of `check`.
fn check(capture: &PathBuf, arguments: &[&str]) -> i32 {
    let output = pgstrace()
        .arg("check")
        .arg(capture)
        .args(arguments)
        .output();
    output.unwrap().status.code().unwrap()
}

/// A small log in a state in which people paste one. Its values are invented.
fn pasted(name: &str) -> PathBuf {
    sample("../pasted").join(name)
}

fn report_of(log: &str) -> Report {
    report(&mut import(Scratch::new().file("log", log)))
}
