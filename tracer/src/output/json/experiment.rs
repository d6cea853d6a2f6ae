//! `experiment --format json`: what `diff` gives for the runs, and how they were made.

use serde_json::{Value, json};

use crate::{analysis::experiment::Experiment, output::escape};

pub fn document(experiment: &Experiment) -> Value {
    let mut document = super::diff::document(&experiment.verdicts, experiment.diff.as_ref(), None);
    let notes = experiment.notes.iter().chain(&experiment.verdicts.notes);
    let applied = experiment.applied.iter().map(|applied| {
        json!({
            "name": applied.name,
            "through": applied.through,
            "confirmed_by_server": applied.confirmed_by_server,
            "confirmed_by_trace": applied.confirmed_by_trace,
        })
    });
    document["command"] = json!(escape::line(&experiment.command));
    document["rounds"] = json!(experiment.rounds);
    document["rounds_done"] = json!(experiment.rounds_done);
    document["stopped"] = json!(experiment.stopped.as_deref().map(escape::lines));
    document["applied"] = applied.collect();
    document["notes"] = notes.map(|note| escape::line(note)).collect();
    document
}
