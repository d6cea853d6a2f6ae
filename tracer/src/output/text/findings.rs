//! The opening of the report: what the numbers show, and what to try.

use std::collections::BTreeMap;

use super::{
    page::{BOLD, DIM, PLAIN, Page, WARNING},
    queries::label,
};
use crate::{
    analysis::{
        findings::{Finding, Severity},
        ratio,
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
    if findings.found.is_empty() {
        page.text(PLAIN, "  ", &without_findings(summary));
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
    let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (id, reason) in &findings.unavailable {
        by_reason.entry(reason).or_default().push(id);
    }
    for (reason, ids) in by_reason {
        let text = format!("Could not look for {}: {reason}.", ids.join(", "));
        page.text(WARNING, "  ", &text);
    }
}

pub fn despite_loss(summary: &Summary) -> Option<String> {
    let loss = (summary.findings.loss.as_ref()).filter(|_| !summary.findings.found.is_empty())?;
    Some(format!(
        "What is missing ({loss}) is too little to overturn this."
    ))
}

/// With no finding, the reader still wants to know where the time went.
pub fn without_findings(summary: &Summary) -> String {
    let Some(first) = summary.queries.first() else {
        return match summary.quality.unattributed_calls {
            0 => "None, as there is no query to judge.".into(),
            _ => "None: no rule applies.".into(),
        };
    };
    let largest = || {
        let budget = first.budget.as_ref().ok()?;
        let &(part, time_ns) = budget.parts_ns.by_time().first()?;
        let share = units::percent(ratio(time_ns, budget.wall_ns)?);
        Some(format!(
            " The largest part of the top query's time is \"{}\", at {share}.",
            part.label()
        ))
    };
    format!("None: no rule applies.{}", largest().unwrap_or_default())
}

fn write_one(page: &mut Page, summary: &Summary, finding: &Finding, number: usize) {
    let (style, mark) = match finding.conclusion.severity {
        Severity::Warning => (WARNING, "warning"),
        Severity::Info => (BOLD, "info"),
    };
    let everything = match summary.header.scope.is_whole_cluster() {
        true => "the whole cluster",
        false => "all that was traced",
    };
    let subject = finding
        .query
        .as_deref()
        .map_or_else(|| everything.into(), label);
    page.line(
        style,
        &format!("{number:>3}. {} ({mark}): {subject}", finding.id),
    );
    page.text(PLAIN, "     ", &finding.conclusion.observation);
    page.text(PLAIN, "     > ", &finding.conclusion.advice);
}
