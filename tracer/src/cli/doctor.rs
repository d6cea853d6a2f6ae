//! `pgstrace doctor`

use std::process::ExitCode;

use anyhow::Result;

use super::choice::AnyProcess;
use crate::{FAILURE, output, run::doctor};

pub fn run(server: &AnyProcess) -> Result<ExitCode> {
    let (directory, pids) = server.choice();
    let found = doctor::examine(directory, &pids);
    output::print_diagnoses(&found)?;
    Ok(match doctor::is_fit(&found) {
        true => ExitCode::SUCCESS,
        false => FAILURE.into(),
    })
}
