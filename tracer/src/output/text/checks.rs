//! `check`'s verdicts, one to a line.

use super::page::{PLAIN, Page, WARNING};
use crate::analysis::check::{Outcome, Verdict};

pub fn render(checks: &[(&str, Outcome)]) -> String {
    let mut page = Page::default();
    for (assertion, outcome) in checks {
        let (style, label) = match outcome.verdict {
            Verdict::Pass => (PLAIN, "PASS     "),
            Verdict::Fail => (WARNING, "FAIL     "),
            Verdict::Unknown => (WARNING, "UNKNOWN  "),
        };
        let text = format!("{}: {}", assertion.trim(), outcome.detail);
        page.text(style, label, &text);
    }
    page.into_text()
}
