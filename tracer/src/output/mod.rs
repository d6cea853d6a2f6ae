//! Shows a profile. Reports go to standard output, and progress to standard error.

pub mod escape;
mod json;
pub mod progress_bar;
pub mod prometheus;
pub mod status_line;
mod text;

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};

use crate::{
    analysis::{answers::Answers, check::Outcome, diff::Diff, notes, selection::Selection},
    model::{diagnosis::Diagnosis, profile::Profile},
};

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
    pub answers: Answers,
    pub selection: Selection,
    pub top: Option<usize>,
}

impl Report {
    pub fn of(mut profile: Profile, selection: Selection, top: Option<usize>) -> Self {
        let mut notes = notes::about(&profile);
        let all_calls = profile.totals().sum().count;
        let (answers, note) = Answers::then_select(&mut profile, &selection);
        notes.extend(note);
        Self {
            profile,
            all_calls,
            notes,
            answers,
            selection,
            top,
        }
    }
}

#[cfg(any(test, feature = "fuzzing"))]
pub fn in_every_format(report: &Report, diff: &Diff) -> [String; 4] {
    [
        text::render(report),
        text::diff::render(diff, None),
        serde_json::to_string(&json::document(report)).expect("JSON"),
        json::diff::document(diff, None).to_string(),
    ]
}

pub fn print(report: &Report, format: Format) -> Result<()> {
    match format {
        Format::Text => print_text(&text::render(report)),
        Format::Json => print_json(&json::document(report)),
    }
}

pub fn print_diff(diff: &Diff, top: Option<usize>, format: Format) -> Result<()> {
    match format {
        Format::Text => print_text(&text::diff::render(diff, top)),
        Format::Json => print_json(&json::diff::document(diff, top)),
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
    let mut out = BufWriter::new(io::stdout().lock());
    let written = serde_json::to_writer(&mut out, document).map_err(io::Error::from);
    finish(
        written
            .and_then(|()| writeln!(out))
            .and_then(|()| out.flush()),
    )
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
