//! `pgstrace diff`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use super::filters::{ClientFlags, RangeFlags};
use crate::{
    analysis::{comparison::Verdicts, diff::Diff, selection::Selection},
    model::runs::Margin,
    output::{self, DiffFormat},
    run::sides,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Two or more captures, or directories that each hold the runs of one variant
    #[arg(value_name = "CAPTURE_OR_DIR", required = true, num_args = 2..)]
    captures: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t, help = "The comparison's format")]
    format: DiffFormat,
    /// Compare only the query with this id, or those that contain this text
    #[arg(long, value_name = "TEXT_OR_ID", allow_hyphen_values = true)]
    query: Option<String>,
    /// Show the N queries that took the most time [default: 5 in text, 20 in HTML, and all in JSON]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// A change within this is no difference [default: 5%, or the experiment's own]
    #[arg(long, value_name = "PERCENT")]
    margin: Option<Margin>,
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
    let read = |path: &PathBuf| sides::read(path, arguments.range.range(), &selection);
    let (runs, sides): (Vec<_>, Vec<_>) =
        arguments.captures.iter().map(read).collect::<Result<_>>()?;
    let diff = sides.into_iter().collect::<Option<_>>().map(Diff::of);
    output::print_diff(
        &Verdicts::of(&runs, arguments.margin),
        diff.as_ref(),
        arguments.top.map(|top| top as usize),
        arguments.format,
    )?;
    Ok(ExitCode::SUCCESS)
}
