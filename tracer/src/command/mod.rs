//! The command line. Each subcommand's file only wires other modules together.

mod check;
mod demo;
mod diff;
mod import;
mod report;
mod source;
mod trace;
mod values;
mod view;

use std::process::ExitCode;

use anyhow::Result;
use clap::{
    Parser,
    error::{ContextKind, ContextValue, ErrorKind},
};

use crate::host::sudo;

/// A syscall tracer for PostgreSQL: counts and latency histograms per query
#[derive(Parser)]
#[command(name = "pgstrace", version, max_term_width = 100)]
pub enum Cli {
    /// Trace a running server, then print a report
    Trace(trace::Arguments),
    /// Print the report of a saved capture
    Report(report::Arguments),
    /// Read logs that strace wrote, then print a report
    Import(import::Arguments),
    /// Compare captures side by side, per round trip
    Diff(diff::Arguments),
    /// Test assertions against a capture, for scripts and CI
    Check(check::Arguments),
    /// Run the investigations on a throwaway cluster, and print their answers
    Demo(demo::Arguments),
}

impl Cli {
    /// Exits with status 2 on wrong usage.
    pub fn from_arguments() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            let is_word = |it: &ContextValue| !it.to_string().starts_with('-');
            let stray = error.get(ContextKind::InvalidArg).is_some_and(is_word);
            let tracing = std::env::args_os().nth(1).is_some_and(|it| it == "trace");
            if error.kind() == ErrorKind::UnknownArgument && stray && tracing {
                let tip = "to run a command during the trace, put `--` before it".into();
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip]));
            }
            error.exit()
        })
    }

    pub fn run(self) -> Result<ExitCode> {
        if sudo::variable("NO_COLOR").is_some() {
            anstream::ColorChoice::Never.write_global();
        }
        match self {
            Self::Trace(arguments) => trace::run(arguments),
            Self::Report(arguments) => report::run(&arguments),
            Self::Import(arguments) => import::run(arguments),
            Self::Diff(arguments) => diff::run(&arguments),
            Self::Check(arguments) => check::run(&arguments),
            Self::Demo(arguments) => demo::run(&arguments),
        }
    }
}
