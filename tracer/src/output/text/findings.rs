//! The opening of the report: what the numbers show, and what to try.

use std::collections::BTreeMap;

use super::{
    groups,
    page::{BOLD, DIM, PLAIN, Page, WARNING},
    queries::label,
};
use crate::{
    analysis::{
        findings::{Finding, Severity},
        summary::Summary,
    },
    units,
};

const SHOWN: usize = 5;

pub fn write(page: &mut Page, summary: &Summary) {
    page.line(BOLD, "FINDINGS");
    write_list(
        page,
        summary,
        summary.selection.top.map_or(SHOWN, |top| top.max(SHOWN)),
    );
    page.blank();
}

pub fn write_list(page: &mut Page, summary: &Summary, most: usize) {
    let findings = &summary.findings;
    if let Some(reason) = &findings.withheld {
        let text = format!("Unavailable: {reason}.");
        return page.text(WARNING, "  ", &text);
    }
    if let Some(verdict) = &findings.verdict {
        page.text(PLAIN, "  ", verdict);
    }
    for (finding, number) in findings.found.iter().take(most).zip(1..) {
        write_one(page, summary, finding, number);
    }
    if let more @ 1.. = findings.found.len().saturating_sub(most) {
        let more = units::count(more as u64);
        page.line(DIM, &format!("  and {more} more: see --top and --query"));
    }
    if let Some(remark) = despite_loss(summary) {
        page.text(DIM, "  ", &remark);
    }
    let mut by_reason: BTreeMap<(&str, &str), Vec<&str>> = BTreeMap::new();
    for (id, reason) in &findings.unavailable {
        let opening = match findings.found.iter().any(|finding| finding.id == *id) {
            true => "There may be more of",
            false => "Could not look for",
        };
        by_reason.entry((opening, reason)).or_default().push(id);
    }
    for ((opening, reason), ids) in by_reason {
        let text = format!("{opening} {}: {reason}.", ids.join(", "));
        page.text(WARNING, "  ", &text);
    }
}

pub fn despite_loss(summary: &Summary) -> Option<String> {
    let loss = (summary.findings.loss.as_ref()).filter(|_| !summary.findings.found.is_empty())?;
    Some(format!(
        "What is missing ({loss}) is too little to overturn this."
    ))
}

pub fn subject(summary: &Summary, finding: &Finding) -> String {
    if let Some(shape) = &finding.transaction {
        return groups::subject(shape);
    }
    match (finding.query(), finding.queries.len()) {
        (Some(name), 1) => label(name),
        (Some(name), count) => format!(
            "{} queries, led by {}",
            units::count(count as u64),
            label(name)
        ),
        _ if summary.selection.narrows_queries() => {
            "the selected queries, and the server around them".into()
        }
        _ if summary.header.scope.is_whole_cluster() => "the whole cluster".into(),
        _ => "all that was traced".into(),
    }
}

fn write_one(page: &mut Page, summary: &Summary, finding: &Finding, number: usize) {
    let (style, mark) = match finding.conclusion.severity {
        Severity::Warning => (WARNING, "warning"),
        Severity::Info => (BOLD, "info"),
    };
    let subject = subject(summary, finding);
    page.line(
        style,
        &format!("{number:>3}. {} ({mark}): {subject}", finding.id),
    );
    page.text(PLAIN, "     ", &finding.conclusion.observation);
    page.text(PLAIN, "     > ", &finding.conclusion.advice);
    if let Some(experiment) = &finding.experiment {
        page.text(DIM, "       ", experiment.preface);
        page.long_command("       ", &experiment.command);
    }
}
