//! Says whose transaction a finding about commits is about, since `COMMIT` alone tells nobody what to
//! change.

use serde_json::json;

use super::Finding;
use crate::{
    analysis::{
        ratio,
        summary::{
            Summary,
            transactions::{Step, Transactions},
        },
        total,
    },
    units,
};

const MOST_STATEMENTS: usize = 6;
const LONGEST_STATEMENT: usize = 60;

pub fn name(finding: &mut Finding, summary: &Summary) -> Option<()> {
    let all = summary
        .transactions
        .as_ref()
        .ok()
        .filter(|_| finding.rule.is_about_commits)?;
    let is_meant = |sum: &&Transactions| {
        let last = sum.shape.queries().next_back();
        finding.queries.iter().any(|(name, _)| Some(name) == last)
    };
    let meant = Vec::from_iter(all.iter().filter(is_meant));
    let longest = *meant.iter().max_by_key(|sum| sum.commit_wait_ns)?;
    let share = ratio(
        longest.commit_wait_ns,
        total(meant.iter().map(|sum| sum.commit_wait_ns)),
    )?;
    let shape = &longest.shape;
    let whose = match (shape.application.as_deref(), &shape.user) {
        (Some(""), Some(user)) => format!("user {user}, who gives no application name"),
        (Some(name), _) => format!("application {name}"),
        (None, _) => "an unknown application".into(),
    };
    finding.conclusion.observation += &format!(
        " {} of the wait is in {} of {whose}: {}.",
        units::percent(share),
        units::counted(longest.count, "transaction", "transactions"),
        listed(&shape.statements),
    );
    let evidence = &mut finding.conclusion.evidence;
    evidence["application"] = json!(shape.application);
    evidence["transaction"] = json!(Vec::from_iter(shape.statements.iter().map(Step::text)));
    finding.transaction = Some(shape.clone());
    Some(())
}

fn listed(steps: &[Step]) -> String {
    let short = |step: &Step| {
        let text =
            Vec::from_iter(step.text().trim_end_matches([';', ' ']).split_whitespace()).join(" ");
        match text.char_indices().nth(LONGEST_STATEMENT) {
            Some((at, _)) => format!("{}...", &text[..at]),
            None => text,
        }
    };
    let mut texts = Vec::from_iter(steps.iter().map(short));
    if texts.len() > MOST_STATEMENTS + 1 {
        let more = texts.drain(MOST_STATEMENTS - 1..texts.len() - 1).count();
        texts.insert(MOST_STATEMENTS - 1, format!("{more} more"));
    }
    texts.join("; ")
}
