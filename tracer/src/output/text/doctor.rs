//! What `doctor` found, one check to a paragraph.

use super::page::{BOLD, PLAIN, Page, WARNING};
use crate::output::diagnosis::{Diagnosis, Health, is_command};

pub fn render(found: &[Diagnosis]) -> String {
    let mut page = Page::default();
    for diagnosis in found {
        let (style, word) = match diagnosis.health {
            Health::Good => (PLAIN, "ok"),
            Health::Limited => (PLAIN, "warning"),
            Health::Broken => (WARNING, "FAILED"),
            Health::Unknown => (PLAIN, "-"),
        };
        let mut label = format!("{word:<9}{:<12}", diagnosis.check);
        let indent = " ".repeat(label.len());
        for line in diagnosis.text.lines() {
            let label = std::mem::replace(&mut label, indent.clone());
            match is_command(line) {
                true => page.command(&format!("{label}{line}")),
                false => page.paragraph(style, &label, line, usize::MAX),
            }
        }
    }
    let has = |health| found.iter().any(|diagnosis| diagnosis.health == health);
    page.blank();
    page.line(
        BOLD,
        match (has(Health::Broken), has(Health::Limited)) {
            (true, _) => "pgstrace cannot trace with eBPF yet. Mend what failed, from the top.",
            (_, true) => "pgstrace can trace, with the limits above.",
            _ => "pgstrace can trace.",
        },
    );
    page.into_text()
}
