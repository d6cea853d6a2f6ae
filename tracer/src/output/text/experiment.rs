//! The report of an experiment.

use super::{
    diff::letter,
    findings,
    page::{BOLD, Page, WARNING},
    verdicts,
};
use crate::analysis::experiment::Experiment;

pub fn render(experiment: &Experiment) -> String {
    let mut page = Page::default();
    page.line(BOLD, "EXPERIMENT");
    for (name, text) in facts(experiment) {
        page.fact(name, &text);
    }
    if let Some(reason) = &experiment.stopped {
        page.text(WARNING, "  Stopped   ", reason);
    }
    for note in &experiment.notes {
        page.text(WARNING, "  Note      ", note);
    }
    verdicts::write(&mut page, &experiment.verdicts);
    verdicts::write_reasons(&mut page, &experiment.verdicts);
    let sides = experiment.diff.iter().flat_map(|diff| &diff.sides);
    for ((at, side), variant) in sides.enumerate().zip(&experiment.verdicts.variants) {
        page.heading(&format!(
            "FINDINGS in {} {}, over all its traced runs",
            letter(at),
            variant.label
        ));
        findings::write_list(&mut page, &side.summary, 1);
    }
    page.into_text()
}

pub fn facts(experiment: &Experiment) -> Vec<(&'static str, String)> {
    let mut facts = vec![
        ("Command", experiment.command.clone()),
        ("Server", experiment.server.clone()),
        (
            "Rounds",
            format!(
                "{} of {}, after a warm-up",
                experiment.rounds_done, experiment.rounds
            ),
        ),
    ];
    facts.extend(
        experiment
            .applied
            .iter()
            .map(|applied| ("Set", applied.describe())),
    );
    facts
}
