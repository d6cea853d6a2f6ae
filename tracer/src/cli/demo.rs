//! `pgstrace demo`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::ValueEnum;
use pgstrace_sandbox::Installation;

use crate::{
    host::privilege,
    run::{
        block_on,
        demo::{Demo, Topic},
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    /// What to show [default: all three]
    topic: Option<Topic>,
    /// Where PostgreSQL's programs are [default: the newest installed]
    #[arg(long, value_name = "DIR")]
    bindir: Option<PathBuf>,
    /// How often to run each variant, if the disk is quick enough for that
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u32).range(2..=1000))]
    rounds: u32,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let installation = match &arguments.bindir {
        Some(bindir) => Installation::at(bindir)?,
        None => Installation::find_all().into_iter().next().context(
            "found no PostgreSQL server programs; install the postgresql package, or give --bindir",
        )?,
    };
    privilege::require_ebpf()?;
    let topics = match &arguments.topic {
        Some(topic) => std::slice::from_ref(topic),
        None => Topic::value_variants(),
    };
    block_on(async |signals| {
        let outcome = async {
            Demo::new(&installation)?
                .run(topics, arguments.rounds, signals)
                .await
        }
        .await;
        // Ctrl-C also reaches the programs that set the cluster up, and they then fail.
        if signals.are_pending().await {
            Ok(())
        } else {
            outcome
        }
    })?;
    Ok(ExitCode::SUCCESS)
}
