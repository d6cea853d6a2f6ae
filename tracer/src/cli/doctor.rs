//! `pgstrace doctor`

use std::process::ExitCode;

use anyhow::Result;

use super::server_flags::ServerFlags;
use crate::{FAILURE, output, run::doctor};

pub fn run(server: &ServerFlags) -> Result<ExitCode> {
    let (directory, pids) = server.directory_and_pids();
    let found = doctor::examine(directory, &pids);
    output::print_diagnoses(&found)?;
    Ok(match doctor::can_trace(&found) {
        true => ExitCode::SUCCESS,
        false => FAILURE.into(),
    })
}
