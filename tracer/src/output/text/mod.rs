//! The text report.

mod budget;
pub mod checks;
mod cluster;
mod commits;
pub mod diff;
pub mod doctor;
pub mod events;
pub mod excerpts;
mod findings;
mod histogram;
mod moment;
mod outside;
mod overview;
pub mod page;
mod queries;
mod reads;
mod rows;
mod single_calls;

use self::page::{BOLD, PLAIN, Page};
pub use self::{
    findings::instead as without_findings,
    outside::name as kind,
    queries::{bytes_read, facts, label},
    single_calls::label as owner,
};
use super::Report;

pub fn render(report: &Report) -> String {
    let mut page = Page::default();
    findings::write(&mut page, report);
    overview::write(&mut page, report);
    queries::write_ranking(&mut page, report);
    // Next to the ranking, whose "in flight" column it explains.
    single_calls::write_partial(&mut page, &report.profile);
    queries::write_details(&mut page, report);
    cluster::write(&mut page, report);
    single_calls::write_slow(&mut page, &report.profile);
    outside::write(&mut page, &report.profile);
    page.into_text()
}

pub fn answer(title: &str, answer: &[String]) -> String {
    let mut page = Page::default();
    page.blank();
    page.line(BOLD, title);
    for sentence in answer {
        page.paragraph(PLAIN, "  - ", sentence, usize::MAX);
    }
    page.into_text()
}
