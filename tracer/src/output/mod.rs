//! Shows a summary. Reports go to standard output, and progress to standard error.

pub mod debug_log;
pub mod diagnosis;
pub mod escape;
pub mod experiment_progress;
mod html;
mod json;
mod perfetto;
pub mod progress_bar;
pub mod prometheus;
pub mod status_line;
mod text;
pub mod tui;

use std::{
    io::{self, BufWriter, StdoutLock, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};

use self::diagnosis::Diagnosis;
use crate::analysis::{
    check::Outcome, comparison::Verdicts, diff::Diff, experiment::Experiment, summary::Summary,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    /// One file, to open in a browser or attach to a ticket
    Html,
    /// The timeline of --events, for ui.perfetto.dev
    Perfetto,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum DiffFormat {
    #[default]
    Text,
    Json,
    /// One file, to open in a browser or attach to a ticket
    Html,
}

#[cfg(any(test, feature = "fuzzing"))]
pub fn in_every_format(summary: &Summary, diff: &Diff) -> [String; 8] {
    let verdicts = &crate::analysis::diff::verdicts_on_captures(&diff.sides);
    let (mut timeline, mut lines) = (Vec::new(), Vec::new());
    perfetto::write(&mut timeline, summary).expect("memory");
    text::events::write(&mut lines, summary).expect("memory");
    [
        String::from_utf8(timeline).expect("text"),
        String::from_utf8(lines).expect("text"),
        html::report(summary),
        html::diff(verdicts, Some(diff), None),
        text::render(summary),
        text::diff::render(verdicts, Some(diff), None),
        serde_json::to_string(&json::document(summary)).expect("JSON"),
        json::diff::document(verdicts, Some(diff), None).to_string(),
    ]
}

pub fn print(summary: &Summary, format: Format) -> Result<()> {
    match format {
        Format::Text => print_text(&text::render(summary)),
        Format::Json => print_json(&json::document(summary)),
        Format::Html => print_with(|out| out.write_all(html::report(summary).as_bytes())),
        Format::Perfetto => {
            require_events(summary).and_then(|()| print_with(|out| perfetto::write(out, summary)))
        }
    }
}

pub fn print_first_finding(captures: &[PathBuf], summary: &Summary) -> Result<()> {
    print_text(&text::first_finding(captures, summary))
}

pub fn print_events(summary: &Summary) -> Result<()> {
    require_events(summary)?;
    print_with(|out| text::events::write(out, summary))
}

fn require_events(summary: &Summary) -> Result<()> {
    ensure!(
        summary.header.scope.most_events.is_some(),
        "a timeline takes single calls, which only `pgstrace trace --events` and `pgstrace import --events` keep"
    );
    Ok(())
}

/// `diff` is `None` for runs that were not traced.
pub fn print_diff(
    verdicts: &Verdicts,
    diff: Option<&Diff>,
    top: Option<usize>,
    format: DiffFormat,
) -> Result<()> {
    match format {
        DiffFormat::Text => print_text(&text::diff::render(verdicts, diff, top)),
        DiffFormat::Json => print_json(&json::diff::document(verdicts, diff, top)),
        DiffFormat::Html => {
            print_with(|out| out.write_all(html::diff(verdicts, diff, top).as_bytes()))
        }
    }
}

pub fn print_experiment(experiment: &Experiment, format: DiffFormat) -> Result<()> {
    match format {
        DiffFormat::Text => print_text(&text::experiment::render(experiment)),
        DiffFormat::Json => print_json(&json::experiment::document(experiment)),
        DiffFormat::Html => {
            print_with(|out| out.write_all(html::experiment(experiment).as_bytes()))
        }
    }
}

/// Each outcome comes with its assertion, as it was typed.
pub fn print_checks(checks: &[(&str, Outcome)]) -> Result<()> {
    print_text(&text::checks::render(checks))
}

pub fn print_diagnoses(found: &[Diagnosis]) -> Result<()> {
    print_text(&text::doctor::render(found))
}

/// A titled list.
pub fn print_answer(title: &str, answer: &[String]) -> Result<()> {
    print_text(&text::answer(title, answer))
}

/// anstream drops the colours under NO_COLOR, and when this is no terminal.
pub fn print_text(text: &str) -> Result<()> {
    finish(anstream::stdout().write_all(text.as_bytes()))
}

fn print_json(document: &impl serde::Serialize) -> Result<()> {
    print_with(|out| {
        serde_json::to_writer(&mut *out, document)?;
        writeln!(out)
    })
}

fn print_with(write: impl FnOnce(&mut BufWriter<StdoutLock<'_>>) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    finish(write(&mut out).and_then(|()| out.flush()))
}

fn finish(written: io::Result<()>) -> Result<()> {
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
