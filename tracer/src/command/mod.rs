//! The command line. Each subcommand's file only wires other modules together.

mod demo;
mod report;
mod trace;
mod view;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// A syscall tracer for PostgreSQL: counts and latency histograms per query
#[derive(Parser)]
#[command(name = "pgstrace", version, max_term_width = 100)]
pub enum Cli {
    /// Trace a running server, then print a report
    Trace(trace::Arguments),
    /// Print the report of a saved capture
    Report(report::Arguments),
    /// Trace example workloads on a throwaway cluster
    Demo(demo::Arguments),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Trace(arguments) => trace::run(arguments),
            Self::Report(arguments) => report::run(&arguments),
            Self::Demo(arguments) => demo::run(&arguments),
        }
    }
}
