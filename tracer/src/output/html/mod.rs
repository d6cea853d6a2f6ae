//! `--format html`: one file that needs no network. maud escapes all that goes into it.

mod activity;
mod budget;
mod charts;
mod diff;
mod experiment;
mod flow;
mod report;
mod tables;
mod verdicts;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use self::{diff::render as diff, experiment::render as experiment, report::render as report};
use super::{
    escape,
    text::{self, page::Page},
};
use crate::{
    analysis::{findings::Severity, summary::Summary},
    units,
};

/// Even a fault in this program could then make no request.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

/// These keep a report on thousands of long queries small enough to mail.
const DETAILED: usize = 20;
const MOST_FINDINGS: usize = 30;
const LONGEST_SQL: usize = 4000;
const LONGEST_LABEL: usize = 200;

fn document(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (escape::line(title)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (escape::line(title)) }
                (body)
                footer { "pgstrace " (env!("CARGO_PKG_VERSION")) }
                script { (PreEscaped(include_str!("sort.js"))) (PreEscaped(include_str!("activity.js"))) }
            }
        }
    };
    page.into_string() + "\n"
}

fn cut(text: &str, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some((at, _)) => escape::line(&text[..at]) + "...",
        None => escape::line(text),
    }
}

/// A part of the text report, as it is.
fn excerpt(write: impl FnOnce(&mut Page)) -> Markup {
    let mut page = Page::of_width(120);
    write(&mut page);
    let lines = page
        .into_lines()
        .into_iter()
        .skip_while(|(_, line)| line.is_empty());
    let lines = Vec::from_iter(lines);
    html! {
        @if !lines.is_empty() {
            pre { @for (style, line) in lines {
                span.warning[style == text::page::WARNING].strong[style == text::page::BOLD] { (line) } "\n"
            } }
        }
    }
}

/// What the reader must know before anything else.
fn caveats(summary: &Summary) -> Markup {
    let (quality, notes) = (&summary.quality, &summary.notes);
    html! {
        @if !quality.is_complete() || !notes.is_empty() || quality.unattributed_calls > 0 {
            div.card.caution {
                @if !quality.is_complete() {
                    p { strong { "INCOMPLETE. " } (units::counted(quality.lost_events(), "event was", "events were")) " lost." }
                }
                @if quality.unattributed_calls > 0 {
                    p { (units::counted(quality.unattributed_calls, "call is", "calls are")) " unattributed." }
                }
                @for note in notes.iter().flat_map(|note| note.lines()) { p { (escape::line(note)) } }
            }
        }
    }
}

fn findings(summary: &Summary) -> Markup {
    let findings = &summary.findings;
    html! {
        @if let Some(reason) = &findings.withheld {
            p.warning { "Unavailable: " (escape::line(reason)) "." }
        } @else if let Some(verdict) = &findings.verdict {
            p { (verdict) }
        }
        @for finding in findings.found.iter().take(MOST_FINDINGS) {
            div.card.caution[finding.conclusion.severity == Severity::Warning] {
                h3 { (finding.id) }
                @if finding.query().is_some() { p { code { (cut(&text::subject(summary, finding), LONGEST_LABEL)) } } }
                p { (escape::line(&finding.conclusion.observation)) }
                p { strong { (escape::line(&finding.conclusion.advice)) } }
                @if let Some(experiment) = &finding.experiment {
                    p.quiet { (experiment.preface) }
                    pre.sql { (escape::line(&experiment.command.join(" "))) }
                }
            }
        }
        @if let more @ 1.. = findings.found.len().saturating_sub(MOST_FINDINGS) {
            p.quiet { "And " (units::count(more as u64)) " more: see --query." }
        }
        @if let Some(remark) = text::despite_loss(summary) { p.quiet { (remark) } }
        @if !findings.unavailable.is_empty() {
            details {
                summary.warning { (units::counted(findings.unavailable.len() as u64, "finding", "findings")) " could not be looked for" }
                ul { @for (id, reason) in &findings.unavailable { li { (id) ": " (escape::line(reason)) } } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        aggregate::{fold::Fold, prolong::repeat_intervals},
        model::histogram::Histogram,
    };

    #[test]
    fn an_hour_of_many_long_queries_takes_under_5_mb_and_its_heat_maps_miss_no_call() {
        let short = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/fixtures/format-2.pgstrace"
        );
        let mut fold = Fold::default();
        repeat_intervals(short.as_ref(), 3_600_000_000_000, |record| {
            fold.push(record)
        })
        .unwrap();
        let mut profile = fold.finish().unwrap();

        let count = |histogram: &Histogram| histogram.counts().map(|(_, count)| count).sum::<u64>();
        let columns = charts::columns(&profile.intervals);
        let heats = || columns.iter().map(|(_, heat)| heat.as_ref().unwrap());
        assert_eq!(
            heats().map(|heat| count(&heat.wal_syncs)).sum::<u64>(),
            profile.measures.wal_syncs().count
        );
        assert_eq!(
            heats().map(|heat| count(&heat.reads)).sum::<u64>(),
            profile.measures.reads_where(|_| true).count
        );

        let mut query = profile
            .queries
            .iter()
            .max_by_key(|query| query.rows.0.len())
            .unwrap()
            .clone();
        std::rc::Rc::make_mut(&mut query.name).text = "<".repeat(10_000);
        profile.queries = vec![query; 250];
        let page = report(&Summary::of(profile, Default::default()));
        assert!(page.len() < 5_000_000, "{}", page.len());
    }
}
