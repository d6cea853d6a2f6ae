//! The page for an experiment.

use maud::html;

use super::{diff, document, verdicts};
use crate::{
    analysis::experiment::Experiment,
    output::{escape, text::experiment::facts},
};

pub fn render(experiment: &Experiment) -> String {
    let names = Vec::from_iter(
        experiment
            .applied
            .iter()
            .map(|applied| applied.name.as_str()),
    );
    let body = html! {
        @for (name, text) in facts(experiment) { p { strong { (name) ": " } (escape::line(&text)) } }
        @if experiment.stopped.is_some() || !experiment.notes.is_empty() {
            div.card.caution {
                @if let Some(reason) = &experiment.stopped { p { strong { "Stopped: " } (escape::line(reason)) } }
                @for note in &experiment.notes { p { (escape::line(note)) } }
            }
        }
        (verdicts::sections(&experiment.verdicts))
        @if let Some(diff) = &experiment.diff { (diff::details(diff, None)) }
    };
    document(&format!("Experiment on {}", names.join(" and ")), body)
}
