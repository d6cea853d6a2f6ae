//! Tests of the built program against real PostgreSQL servers and the running kernel.
//!
//! They need root and PostgreSQL 18, and fail without them. `cargo xtask test` provides both.

mod applications;
mod attribution;
mod captures;
mod command_line;
mod commits;
mod cost;
mod demo;
mod drivers;
mod files;
mod fleet;
mod folding;
mod identities;
mod latency;
mod long_traces;
mod pipelines;
mod privacy;
mod processes;
mod protocols;
mod recording;
mod serving;
mod strace_attaching;
mod strace_counts;
#[path = "../support/mod.rs"]
mod support;
mod timeline;
mod top;
mod verbose;
