//! The command line. Each subcommand's file only wires other modules together.

mod check;
mod demo;
mod diff;
mod doctor;
mod experiment;
mod filters;
mod import;
mod limits;
mod record;
mod reference;
mod report;
mod serve;
mod server_flags;
mod source;
mod top;
mod trace;
mod values;
mod view;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Result, ensure};
use clap::{
    Parser,
    error::{ContextKind, ContextValue, ErrorKind},
};

use crate::{
    host::{kernel, sudo},
    output,
};

/// A syscall tracer for PostgreSQL: counts and latency histograms per query
#[derive(Parser)]
#[command(name = "pgstrace", version, max_term_width = 100)]
pub struct Cli {
    /// Log to standard error what pgstrace finds, and what its probes cannot do
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Trace a running server, then print a report
    Trace(trace::Arguments),
    /// Print the report of a saved capture
    Report(report::Arguments),
    /// Read logs that strace wrote, then print a report
    Import(import::Arguments),
    /// Run a command under several settings, and say which is faster and why
    Experiment(experiment::Arguments),
    /// Compare captures, or directories of runs, side by side
    Diff(diff::Arguments),
    /// Test assertions against a capture, for scripts and CI
    Check(check::Arguments),
    /// Watch a running server on a live screen, or browse a capture there
    Top(top::Arguments),
    /// Trace a server for as long as it runs, and serve metrics to Prometheus
    Serve(serve::Arguments),
    /// Save captures into a directory: all the time, or only when a condition holds
    Record(record::Arguments),
    /// Run the investigations on a throwaway cluster, and print their answers
    Demo(demo::Arguments),
    /// Check the kernel, the privileges and the server, and print a fix for what is wrong
    Doctor(server_flags::ServerFlags),
    /// Print a script that completes pgstrace's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    #[command(hide = true)]
    Manual { directory: PathBuf },
}

impl Cli {
    /// Exits with status 2 on wrong usage.
    pub fn from_arguments() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            let is_not_flag = |argument: &ContextValue| !argument.to_string().starts_with('-');
            let is_stray_word = error.get(ContextKind::InvalidArg).is_some_and(is_not_flag);
            let is_trace = std::env::args_os()
                .take(3)
                .any(|word| word == "trace" || word == "experiment");
            if error.kind() == ErrorKind::UnknownArgument && is_stray_word && is_trace {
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
        if self.verbose {
            ensure!(
                !(matches!(self.command, Command::Top(_)) && io::stderr().is_terminal()),
                "the log of -v would garble the screen of top; send it to a file by adding 2>pgstrace.log"
            );
            output::debug_log::enable();
            let (version, machine) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
            log::debug!(
                "pgstrace {version} on Linux {}, {machine}",
                kernel::release()
            );
        }
        match self.command {
            Command::Trace(arguments) => trace::run(arguments),
            Command::Report(arguments) => report::run(&arguments),
            Command::Import(arguments) => import::run(arguments),
            Command::Experiment(arguments) => experiment::run(arguments),
            Command::Diff(arguments) => diff::run(&arguments),
            Command::Check(arguments) => check::run(&arguments),
            Command::Top(arguments) => top::run(&arguments),
            Command::Serve(arguments) => serve::run(&arguments),
            Command::Record(arguments) => record::run(arguments),
            Command::Demo(arguments) => demo::run(&arguments),
            Command::Doctor(arguments) => doctor::run(&arguments),
            Command::Completions { shell } => reference::completions(shell),
            Command::Manual { directory } => reference::manual(&directory),
        }
    }
}
