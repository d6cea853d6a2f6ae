//! A query's commits: who led, who followed, and how long each waited.

use super::{budget::spread, histogram, page::Page};
use crate::{analysis::summary::commits::Commits, units};

pub fn write(page: &mut Page, commits: &Commits) {
    if !commits.need_syncs() {
        return;
    }
    let kinds = [
        ("flushed the WAL themselves", &commits.leaders),
        ("waited for another process's flush", &commits.followers),
    ];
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
        page.fact(if index == 0 { "Commits" } else { "" }, &line);
    }
    for (what, timing) in kinds {
        if timing.count >= histogram::FEWEST_CALLS {
            histogram::write(page, &format!("commits that {what}"), &timing.latency);
        }
    }
}
