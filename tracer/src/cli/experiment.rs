//! `pgstrace experiment`

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow};

use crate::{
    host::privilege,
    model::runs::{Margin, MeasureChoice},
    output::{self, DiffFormat, escape},
    run::{
        block_on,
        experiment::{
            self, Plan, Stop,
            variants::{self, Choice, Values},
        },
    },
    server::connection::Address,
};

/// As a shell gives for SIGINT.
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Arguments {
    /// The server's data directory [default: $PGDATA, else the only server running]
    #[arg(short = 'D', long, value_name = "PGDATA")]
    pgdata: Option<PathBuf>,
    /// A setting and its values, of which the first is the baseline. Several give their product
    #[arg(long, value_name = "NAME=V1,V2,...", value_parser = Choice::parse, required_unless_present = "variant")]
    set: Vec<Choice>,
    /// One variant's settings, separated by spaces; '' for the server as it is. Repeatable
    #[arg(long, value_name = "'NAME=V ...'", value_parser = Values::parse)]
    variant: Vec<Values>,
    /// How often to run each variant
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// Allow restarts of the server, which is put back as it was afterwards
    #[arg(long)]
    restart: bool,
    /// Evict this cluster's files from the page cache before each run
    #[arg(long)]
    cold: bool,
    /// A shell command to run before each run, in which {NAME} stands for the variant's value
    #[arg(long, value_name = "CMD")]
    prepare: Option<String>,
    /// What to compare
    #[arg(long, value_enum, default_value_t)]
    measure: MeasureChoice,
    /// A change within this is no difference
    #[arg(long, value_name = "PERCENT", default_value_t)]
    margin: Margin,
    /// Only time the runs. This needs no root, and gives a verdict without its reason
    #[arg(long)]
    no_trace: bool,
    /// How to connect to check the settings [default: the PG* variables, and the server's socket]
    #[arg(long, value_name = "CONNINFO")]
    dsn: Option<String>,
    /// Keep each run's capture, in a folder for each variant
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t, help = "The report's format")]
    format: DiffFormat,
    /// The workload. Under sudo it runs as you, and {NAME} in it stands for the variant's value
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let listed = Some(Choice(arguments.variant)).filter(|listed| !listed.0.is_empty());
    let plan = Plan {
        variants: variants::product(&Vec::from_iter(listed.into_iter().chain(arguments.set)))?,
        directory: arguments.pgdata,
        address: arguments.dsn.map(|conninfo| Address {
            conninfo,
            psql: None,
        }),
        command: arguments.command,
        rounds: arguments.rounds,
        restart: arguments.restart,
        cold: arguments.cold,
        prepare: arguments.prepare,
        traces: !arguments.no_trace,
        measure: arguments.measure,
        margin: arguments.margin,
        output: arguments.output,
        ..Plan::default()
    };
    if plan.traces {
        privilege::require_ebpf().map_err(|error| {
            anyhow!("{error:#}\nOr give --no-trace, for a verdict without its reason.")
        })?;
    }
    let outcome = block_on(async |signals| experiment::run(&plan, signals).await)?;
    if let Some(report) = &outcome.report {
        output::print_experiment(report, arguments.format)?;
        if let Some(directory) = &plan.output {
            output::progress(&format!(
                "The runs are kept. To see each query: pgstrace diff {}/*",
                directory.display()
            ));
        }
    }
    match outcome.stop {
        None => Ok(ExitCode::SUCCESS),
        Some(Stop::Interrupted) => Ok(INTERRUPTED.into()),
        Some(Stop::Failed(error)) => Err(error),
        Some(Stop::CommandFailed(status, text)) => {
            escape::lines(&format!("pgstrace: {text}"))
                .lines()
                .for_each(output::progress);
            Ok(status.into())
        }
    }
}
