//! `pgstrace diff`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};

use super::filters::{ClientFlags, RangeFlags};
use crate::{
    aggregate,
    analysis::{
        diff::{Diff, Side},
        selection::Selection,
        summary::Summary,
    },
    output::{self, DiffFormat},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Two or more files that `trace -o` wrote
    #[arg(value_name = "CAPTURE", required = true, num_args = 2..)]
    captures: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t, help = "The comparison's format")]
    format: DiffFormat,
    /// Compare only the query with this id, or those that contain this text
    #[arg(long, value_name = "TEXT_OR_ID", allow_hyphen_values = true)]
    query: Option<String>,
    /// Show the N queries that changed most [default: 5 in text, 20 in HTML, and all in JSON]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    #[command(flatten)]
    clients: ClientFlags,
    #[command(flatten)]
    range: RangeFlags,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let selection = Selection {
        query: arguments.query.clone(),
        clients: arguments.clients.filter(),
        ..Selection::default()
    };
    let sides = arguments.captures.iter().map(|path| {
        let profile = aggregate::read_part(&[path], arguments.range.range(), &selection.clients);
        let profile = match arguments.range.range().narrows() {
            true => profile.with_context(|| path.display().to_string())?,
            false => profile?,
        };
        Ok(Side {
            label: path.display().to_string(),
            summary: Summary::of(profile, selection.clone()),
        })
    });
    let diff = Diff::of(sides.collect::<Result<_>>()?);
    output::print_diff(
        &diff,
        arguments.top.map(|top| top as usize),
        arguments.format,
    )?;
    Ok(ExitCode::SUCCESS)
}
