//! What the tests against real servers share.

// Each test program uses a part of it.
#![allow(dead_code, unused_imports)]

mod cgroup;
mod report;
pub mod secrets;
mod server;
mod service;
mod template;
mod terminal;
mod trace;
mod volume;
mod wire;

use std::{
    net::{SocketAddr, TcpListener},
    process::{Command, Output},
    time::{Duration, Instant},
};

pub use cgroup::{CpuCap, IoCap};
pub use report::{Report, Rows};
use serde_json::Value;
pub use server::{Server, Session, debians, installation, of_major};
pub use service::{Samples, Service, request};
pub use terminal::Terminal;
pub use trace::Trace;
pub use volume::Volume;
pub use wire::{Message, Wire};

pub const PGSTRACE: &str = env!("CARGO_BIN_EXE_pgstrace");

/// The program, unaffected by how the tests themselves were started.
pub fn pgstrace() -> Command {
    let mut command = Command::new(PGSTRACE);
    for name in ["PGDATA", "SUDO_UID", "SUDO_GID"] {
        command.env_remove(name);
    }
    command
}

/// The xtask binary that started the tests.
pub fn xtask() -> Command {
    Command::new(std::env::var_os("PGSTRACE_TEST_XTASK").expect("run `cargo xtask test`"))
}

/// A child that does not outlive a failed test.
pub struct Background(pub std::process::Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// An address on this machine that nothing listens on just now.
pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
}

/// The subjects that a page of `doctor` marks as ok.
pub fn passed_checks(page: &str) -> Vec<&str> {
    page.lines()
        .filter_map(|line| line.strip_prefix("ok ")?.split_whitespace().next())
        .collect()
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{}", text(&stderr));
    text(&stdout)
}

/// Runs a command that must be refused, with a message that has all of `expected`.
#[track_caller]
pub fn refused(command: &mut Command, expected: &[&str]) {
    let output = command.output().unwrap();
    let message = text(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{message}");
    assert_eq!(text(&output.stdout), "");
    for part in expected {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Checks that each of the keys, which are separated by spaces, is present and null. Indexing would
/// give null for a missing key too.
#[track_caller]
pub fn assert_null(object: &Value, keys: &str) {
    for key in keys.split(' ') {
        assert_eq!(object.get(key), Some(&Value::Null), "{key} in {object}");
    }
}

/// Checks that `found` is within a fraction of `expected`.
#[track_caller]
pub fn assert_near(found: f64, expected: f64, fraction: f64) {
    assert!(expected > 0.0, "the scenario caused nothing to compare");
    assert!(
        (found - expected).abs() <= expected * fraction,
        "{found} is not within {fraction} of {expected}"
    );
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}

/// The postmaster and its children.
pub fn processes_of(server: &Server) -> Vec<i32> {
    let postmaster = server.postmaster_pid().unwrap() as i32;
    let all = procfs::process::all_processes()
        .unwrap()
        .filter_map(|process| process.ok()?.stat().ok());
    let own = all.filter(|stat| [stat.pid, stat.ppid].contains(&postmaster));
    let pids: Vec<_> = own.map(|stat| stat.pid).collect();
    assert!(pids.len() > 1, "the server is not running");
    pids
}

pub fn tracer_of(pid: i32) -> Option<u32> {
    let status = procfs::process::Process::new(pid).ok()?.status().ok()?;
    Some(status.tracerpid as u32).filter(|&tracer| tracer != 0)
}

pub fn is_traced(pid: i32) -> bool {
    tracer_of(pid).is_some()
}

pub fn signal(pid: u32, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal).unwrap();
}
