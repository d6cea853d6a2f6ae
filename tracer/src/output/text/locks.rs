//! Who blocked whom, at the moment with the most waiters.

use super::page::{BOLD, DIM, PLAIN, Page};
use crate::{analysis::summary::Summary, model::locks::TreeEntry, units};

/// Deeper entries are indented no further.
const DEEPEST: u32 = 8;

/// Of the waiters that are alike and behind one session, this many are listed.
const ALIKE: usize = 3;

pub fn write(page: &mut Page, summary: &Summary) {
    let Some(tree) = &summary.lock_waits.worst else {
        return;
    };
    page.heading(&format!(
        "WHO BLOCKS WHOM at {}, when the most sessions waited for a lock: {}",
        units::time_of_day(tree.unix_ns),
        units::count(tree.waiting)
    ));
    let text_of = |entry: &TreeEntry| {
        entry
            .session
            .statement
            .as_ref()
            .map(|statement| statement.text_key)
    };
    let are_alike = |one: &TreeEntry, other: &TreeEntry| {
        one.depth == other.depth
            && one.waits_for == other.waits_for
            && text_of(one) == text_of(other)
            && one.depth > 0
    };
    for group in tree.sessions.chunk_by(are_alike) {
        let indent = "  ".repeat(group[0].depth.min(DEEPEST) as usize + 1);
        // The last of them may have waiters of its own, which follow it.
        let hidden = Some(group.len().saturating_sub(ALIKE)).filter(|&hidden| hidden > 1);
        if hidden.is_some() {
            page.line(
                DIM,
                &format!("{indent}{} sessions like these:", group.len()),
            );
        }
        for entry in &group[hidden.unwrap_or(0)..] {
            write_entry(page, summary, &indent, entry);
        }
    }
    let listed = tree.sessions.iter().filter(|entry| entry.depth > 0).count() as u64;
    if let more @ 1.. = tree.waiting.saturating_sub(listed) {
        page.line(DIM, &format!("  and {} more", units::count(more)));
    }
}

fn write_entry(page: &mut Page, summary: &Summary, indent: &str, entry: &TreeEntry) {
    let (session, pid) = (&entry.session, entry.session.pid.0);
    match &entry.waits_for {
        Some(lock) => {
            let object = summary.locked_object(lock);
            page.line(
                PLAIN,
                &format!("{indent}pid {pid} waits for {:?} on {object}", lock.mode),
            );
        }
        None if pid == 0 => page.line(BOLD, &format!("{indent}a prepared transaction")),
        None => {
            let age = (session.transaction_age_ns)
                .map(|age_ns| format!("; its transaction is {} old", units::duration(age_ns)));
            page.line(
                BOLD,
                &format!(
                    "{indent}pid {pid}, {}{}",
                    session.state,
                    age.unwrap_or_default()
                ),
            );
            if let Some(names) = session
                .client
                .as_ref()
                .and_then(|client| client.description())
            {
                page.paragraph(PLAIN, &format!("{indent}  "), &names, 2);
            }
        }
    }
    if let Some(statement) = &session.statement {
        let text = Vec::from_iter(statement.text.split_ascii_whitespace()).join(" ");
        page.paragraph(DIM, &format!("{indent}  | "), &text, 2);
    }
}
