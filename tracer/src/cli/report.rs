//! `pgstrace report`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use super::{filters::RangeFlags, view::View};
use crate::{aggregate, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// Files that `trace -o` wrote, or directories of them. Several are summed
    #[arg(value_name = "CAPTURE_OR_DIR", required = true)]
    captures: Vec<PathBuf>,
    /// Print each call on a line of its own, from a capture that was made with --events
    #[arg(long, conflicts_with = "format")]
    events: bool,
    #[command(flatten)]
    range: RangeFlags,
    #[command(flatten)]
    view: View,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let profile = aggregate::read_part(
        &arguments.captures,
        arguments.range.range(),
        &arguments.view.selection().clients,
    )?;
    arguments.view.selection().check_role(|| profile.roles())?;
    match arguments.events {
        true => output::print_events(&arguments.view.summary(profile))?,
        false => arguments.view.print(profile)?,
    }
    Ok(ExitCode::SUCCESS)
}
