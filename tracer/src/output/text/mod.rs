//! The text report.

mod histogram;
mod outside;
mod overview;
mod page;
mod queries;
mod rows;
mod single_calls;

use self::page::Page;
use super::Report;

pub fn render(report: &Report) -> String {
    let mut page = Page::default();
    overview::write(&mut page, report);
    queries::write_ranking(&mut page, report);
    // Next to the ranking, whose "in flight" column it explains.
    single_calls::write_partial(&mut page, &report.profile);
    queries::write_details(&mut page, report);
    single_calls::write_slow(&mut page, &report.profile);
    outside::write(&mut page, &report.profile);
    page.into_text()
}
