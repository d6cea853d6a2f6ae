//! A query's or a role's commits: who led, who followed, and how long each waited.

use super::{
    budget::spread,
    histogram,
    page::{PLAIN, Page},
};
use crate::{
    analysis::summary::{Summary, commits::Commits, timing::Timing},
    model::role::Role,
    units,
};

/// Clients' commits are shown with their queries, so this is left out if there are no others.
pub fn write_by_role(page: &mut Page, summary: &Summary) {
    let roles = summary.commits_by_role.iter().flatten();
    let roles = Vec::from_iter(roles.filter(|entry| entry.commits.count > 0));
    if roles
        .iter()
        .all(|entry| entry.role.0 == Role::CLIENT_BACKEND)
    {
        return;
    }
    page.heading("COMMITS by role");
    for entry in roles {
        page.line(PLAIN, &format!("  {}", entry.role.0));
        write_counts(page, "", &entry.commits);
    }
}

pub fn write(page: &mut Page, commits: &Commits) {
    if !commits.need_syncs() {
        return;
    }
    write_counts(page, "Commits", commits);
    for (what, timing) in waits(commits) {
        if timing.count >= histogram::FEWEST_CALLS {
            histogram::write(page, &format!("commits that {what}"), &timing.latency);
        }
    }
}

fn waits(commits: &Commits) -> [(&str, &Timing); 2] {
    [
        ("flushed the WAL themselves", &commits.leaders),
        ("waited for another process's flush", &commits.followers),
    ]
}

fn write_counts(page: &mut Page, label: &str, commits: &Commits) {
    let kinds = waits(commits);
    let waited = kinds.iter().filter(|(_, timing)| timing.count > 0);
    let waited = waited
        .map(|(what, timing)| format!("{} {what}: {}", units::count(timing.count), spread(timing)));
    let others = [
        (commits.without_wait, "had no flush to wait for"),
        (
            commits.asynchronous,
            "did not wait, as synchronous_commit is off",
        ),
    ];
    let others = others.iter().filter(|kind| kind.0 > 0);
    let bound = if commits.is_lower_bound {
        "at least "
    } else {
        ""
    };
    let others = others.map(|(count, what)| format!("{bound}{} {what}", units::count(*count)));
    for (index, line) in waited.chain(others).enumerate() {
        page.fact(if index == 0 { label } else { "" }, &line);
    }
}
