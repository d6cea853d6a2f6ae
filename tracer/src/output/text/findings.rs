//! The opening of the report: what the numbers show, and what to try.

use std::collections::BTreeMap;

use super::{
    page::{BOLD, DIM, PLAIN, Page, WARNING},
    queries::label,
};
use crate::{
    aggregate::profile::Profile,
    analysis::{
        answers::Answers,
        explain::{Explanation, ratio},
        findings::{Finding, Severity},
    },
    output::Report,
    units,
};

const SHOWN: usize = 5;

pub fn write(page: &mut Page, report: &Report) {
    page.line(BOLD, "FINDINGS");
    write_list(
        page,
        &report.profile,
        &report.answers,
        report.top.map_or(SHOWN, |top| top.max(SHOWN)),
    );
    page.blank();
}

pub fn write_list(page: &mut Page, profile: &Profile, answers: &Answers, most: usize) {
    if let Some(reason) = &answers.withheld {
        let text = format!("Unavailable: {reason}.");
        return page.paragraph(WARNING, "  ", &text, usize::MAX);
    }
    if answers.findings.is_empty() {
        page.paragraph(PLAIN, "  ", &instead(profile), usize::MAX);
    }
    for (finding, number) in answers.findings.iter().take(most).zip(1..) {
        write_one(page, profile, finding, number);
    }
    if let more @ 1.. = answers.findings.len().saturating_sub(most) {
        let more = units::count(more as u64);
        page.line(DIM, &format!("  and {more} more: see --top and --query"));
    }
    let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (id, reason) in &answers.unavailable {
        by_reason.entry(reason).or_default().push(id);
    }
    for (reason, ids) in by_reason {
        let text = format!("Could not look for {}: {reason}.", ids.join(", "));
        page.paragraph(WARNING, "  ", &text, usize::MAX);
    }
}

/// With no finding, the reader still wants to know where the time went.
pub fn instead(profile: &Profile) -> String {
    let Some(first) = profile.queries.first() else {
        return match profile.quality.unattributed_calls {
            0 => "None, as there is no query to judge.".into(),
            _ => "None: no rule applies.".into(),
        };
    };
    let largest = || {
        let budget = Explanation::of(profile, first)?.budget?;
        let &(part, time_ns) = budget.parts_ns.by_time().first()?;
        let share = units::percent(ratio(time_ns, budget.wall_ns)?);
        Some(format!(
            " The largest part of the top query's time is \"{}\", at {share}.",
            part.label()
        ))
    };
    format!("None: no rule applies.{}", largest().unwrap_or_default())
}

fn write_one(page: &mut Page, profile: &Profile, finding: &Finding, number: usize) {
    let (style, mark) = match finding.severity {
        Severity::Warning => (WARNING, "warning"),
        Severity::Info => (BOLD, "info"),
    };
    let everything = match profile.header.scope.is_whole_cluster() {
        true => "the whole cluster",
        false => "all that was traced",
    };
    let subject = finding
        .query
        .as_deref()
        .map_or_else(|| everything.into(), label);
    page.line(
        style,
        &format!("{number:>3}. {} ({mark}): {subject}", finding.id.name()),
    );
    page.paragraph(PLAIN, "     ", &finding.observation, usize::MAX);
    page.paragraph(PLAIN, "     > ", &finding.advice, usize::MAX);
}
