//! Budgets and findings, against real PostgreSQL servers and the running kernel.
//!
//! Each finding has a scenario that causes it and a near one that does not. Findings rest on
//! shares of time, which another test's load would change, so these tests run one at a time.

mod budgets;
mod ceilings;
mod commands;
mod commits;
mod connection;
mod cpus;
mod errors;
mod experiments;
mod locks;
mod prefetch;
mod ranges;
mod restraint;
#[path = "../support/mod.rs"]
mod support;
mod workers;

use std::sync::{Mutex, MutexGuard, PoisonError};

use support::{Report, Server, Trace};

/// About 1,000 scattered blocks of a table from `Server::with_tables`.
const SCAN: &str = "select sum(id) from a where k between 1 and 1000";
const SEQUENTIAL: [&str; 2] = ["set enable_seqscan = on", "select sum(id) from a"];
const INSERT: &str = "insert into events values (1)";

/// Keeps the other tests waiting until the guard is dropped.
fn run_alone() -> MutexGuard<'static, ()> {
    static RUNNING: Mutex<()> = Mutex::new(());
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Traces statements in a session of their own.
fn trace_session(server: &Server, statements: &[&str]) -> Report {
    Trace::of(server, &[], || drop(server.run(statements)))
}

fn server_for_inserts() -> Server {
    let server = Server::new(&[]);
    server.run(&["create table events (value int)", INSERT, "checkpoint"]);
    server
}

fn insert(server: &Server, clients: u32, each: u32) {
    server.pgbench(INSERT, &[&format!("-c{clients}"), &format!("-t{each}")]);
}
