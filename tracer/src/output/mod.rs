//! Shows a profile. Reports go to standard output, and progress to standard error.

pub mod escape;
mod json;
pub mod status_line;
mod text;
mod units;

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};

use crate::{analysis::selection::Selection, model::profile::Profile};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub struct Report {
    /// Already narrowed and ranked.
    pub profile: Profile,
    /// How many there were before narrowing.
    pub all_calls: u64,
    pub notes: Vec<String>,
    pub selection: Selection,
    pub top: Option<usize>,
}

pub fn print(report: &Report, format: Format) -> Result<()> {
    let written = match format {
        // anstream drops the colours under NO_COLOR, and when this is no terminal.
        Format::Text => anstream::stdout().write_all(text::render(report).as_bytes()),
        Format::Json => json::write(report, BufWriter::new(io::stdout().lock())),
    };
    match written {
        // The reader has seen enough, as with `| head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the report"),
    }
}

/// Tells the user what is going on. A closed standard error is no reason to stop.
pub fn progress(message: &str) {
    let _ = writeln!(io::stderr(), "{}", escape::line(message));
}
