//! `pgstrace report`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use super::view::View;
use crate::capture;

#[derive(clap::Args)]
pub struct Arguments {
    /// Files that `trace -o` wrote. Several are summed
    #[arg(value_name = "CAPTURE", required = true)]
    captures: Vec<PathBuf>,
    #[command(flatten)]
    view: View,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let profile = capture::read(&arguments.captures)?;
    arguments.view.selection().check_role(|| profile.roles())?;
    arguments.view.print(profile)?;
    Ok(ExitCode::SUCCESS)
}
