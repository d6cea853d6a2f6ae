//! `pgstrace record`

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use pgstrace_user::UnixUser;

use super::{limits::LimitFlags, server_flags::ServerFlags, values};
use crate::{
    aggregate::rotation::Rotation,
    capture::directory::RecordingDirectory,
    host::{privilege, process::same_file},
    run::{
        block_on,
        record::{self, Plan, Trigger, condition::Condition},
    },
    server::discovery::{self, Cluster},
    source::Method,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    server: ServerFlags,
    /// The directory for the captures, which `pgstrace report` can read as one
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Delete the oldest of its own captures to stay under this size
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = size)]
    keep: u64,
    /// Trace only once this holds, or at SIGUSR1: 'active >= 20', 'blocked >= 5' or 'longest > 30s'. Repeatable [default: trace all the time]
    #[arg(long, value_name = "CONDITION")]
    when: Vec<Condition>,
    /// Go on for this long after the condition has ended
    #[arg(long = "for", value_name = "DURATION", default_value = "30s", requires = "when", value_parser = values::duration)]
    after: Duration,
    /// Trace for at most this share of the time, saved up over an hour
    #[arg(long, value_name = "PERCENT", default_value = "10%", requires = "when", value_parser = share)]
    max_share: f64,
    #[command(flatten)]
    limits: LimitFlags,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    privilege::require_ebpf()?;
    let (directory, pids) = arguments.server.directory_and_pids();
    let method = Method::Ebpf(arguments.limits.limits());
    let prepared = method.prepare(discovery::choose(directory, &pids)?.cluster)?;
    refuse_data_directory(&arguments.output, prepared.cluster())?;
    let directory = RecordingDirectory::open(&arguments.output, UnixUser::behind_sudo())?;
    let plan = Plan {
        method,
        prepared,
        rotation: Rotation::new(directory, arguments.keep),
        trigger: (!arguments.when.is_empty()).then_some(Trigger {
            conditions: arguments.when,
            after: arguments.after,
            most_share: arguments.max_share,
        }),
    };
    block_on(async |signals| record::record(plan, signals).await)?;
    Ok(ExitCode::SUCCESS)
}

fn refuse_data_directory(output: &Path, cluster: &Cluster) -> Result<()> {
    let (data, output) = (cluster.postmaster.path("cwd"), std::path::absolute(output)?);
    ensure!(
        !output.ancestors().any(|above| same_file(above, &data)),
        "{} is in the server's data directory, where a file that the server cannot read makes \
         pg_basebackup fail; give -o a directory elsewhere",
        output.display()
    );
    Ok(())
}

/// In powers of 1024, as PostgreSQL's own sizes are.
fn size(text: &str) -> Result<u64> {
    let upper = text.trim().to_uppercase();
    let upper = upper.strip_suffix('B').unwrap_or(&upper);
    let mut sizes = [('K', 10), ('M', 20), ('G', 30), ('T', 40)]
        .into_iter()
        .filter_map(|(unit, power)| {
            Some(upper.strip_suffix(unit)?.trim().parse::<f64>().ok()? * (1u64 << power) as f64)
        });
    let bytes = sizes
        .next()
        .context("write a size with its unit, such as 500MB or 2GB")?;
    ensure!(bytes >= f64::from(1 << 20), "captures need at least 1MB");
    Ok(bytes as u64)
}

fn share(text: &str) -> Result<f64> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    let percent = percent.filter(|&percent| percent > 0.0 && percent <= 100.0);
    Ok(percent.context("write a share above 0% and up to 100%, such as 10%")? / 100.0)
}
