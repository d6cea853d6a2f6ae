//! The text report.

mod budget;
pub mod checks;
mod cluster;
mod commits;
pub mod diff;
pub mod doctor;
pub mod events;
pub mod excerpts;
pub mod experiment;
mod findings;
pub mod groups;
mod histogram;
mod locks;
pub mod moment;
mod outside;
pub mod overview;
pub mod page;
mod queries;
pub mod reads;
mod rows;
mod single_calls;
pub mod stalls;
pub mod verdicts;

use std::path::PathBuf;

use self::page::{BOLD, PLAIN, Page};
pub use self::{
    findings::{despite_loss, subject},
    outside::name as kind,
    queries::{facts, label, read_bytes},
    single_calls::label as owner,
};
use crate::analysis::summary::Summary;

pub fn render(summary: &Summary) -> String {
    let mut page = Page::default();
    findings::write(&mut page, summary);
    stalls::write(&mut page, summary);
    overview::write(&mut page, summary);
    if summary.selection.by.is_some() {
        groups::write(&mut page, summary);
        return page.into_text();
    }
    queries::write_ranking(&mut page, summary);
    // Next to the ranking, whose "in flight" column it explains.
    single_calls::write_partial(&mut page, summary);
    groups::write(&mut page, summary);
    locks::write(&mut page, summary);
    queries::write_details(&mut page, summary);
    cluster::write(&mut page, summary);
    single_calls::write_slow(&mut page, summary);
    outside::write(&mut page, summary);
    page.into_text()
}

pub fn first_finding(captures: &[PathBuf], summary: &Summary) -> String {
    let mut page = Page::default();
    for capture in captures {
        page.command(&format!("Saved {}", capture.display()));
    }
    findings::write_list(&mut page, summary, 1);
    page.into_text()
}

pub fn answer(title: &str, answer: &[String]) -> String {
    let mut page = Page::default();
    page.blank();
    page.line(BOLD, title);
    for sentence in answer {
        page.text(PLAIN, "  - ", sentence);
    }
    page.into_text()
}
