//! Each topic's answer, in the numbers of this run.

use super::scenario::Topic;
use crate::{
    analysis::{diff::Side, experiment::Experiment, summary::QuerySummary},
    model::part::Part,
    units::{self, duration},
};

pub fn question(topic: Topic) -> &'static str {
    match topic {
        Topic::Worker => "Where does worker mode's overhead come from?",
        Topic::Fadvise => "Is fadvise issued, and does it help?",
        Topic::Commit => "Why is commit slow?",
    }
}

/// The verdicts with their intervals and reasons, and then each variant's own figures.
pub fn of(topic: Topic, experiment: &Experiment) -> Vec<String> {
    let verdicts = &experiment.verdicts;
    let compared = verdicts
        .comparisons
        .iter()
        .map(|comparison| verdicts.sentences(comparison).join(" "));
    let sides = experiment.diff.iter().flat_map(|diff| &diff.sides);
    let figures = sides.map(|side| {
        // The workload's query has the most time in syscalls, so it comes first.
        let sentence = side.summary.queries.first().and_then(|query| match topic {
            Topic::Worker => worker(side, query),
            Topic::Fadvise => fadvise(query),
            Topic::Commit => commit(side, query),
        });
        sentence.unwrap_or_else(|| format!("{}: unavailable, as its findings say.", side.label))
    });
    compared.chain(figures).collect()
}

/// Divides a sum over all the traced runs by their round trips.
fn per_trip(query: &QuerySummary) -> Option<impl Fn(u64) -> u64> {
    let trips = query.round_trips().filter(|&trips| trips > 0)?;
    Some(move |sum| sum / trips)
}

fn worker(side: &Side, query: &QuerySummary) -> Option<String> {
    let (budget, reads) = (query.budget.as_ref().ok()?, query.reads.as_ref().ok()?);
    let method = side
        .summary
        .header
        .server
        .setting("io_method")
        .unwrap_or("sync");
    let each = per_trip(query)?;
    let duration = |sum_ns| duration(each(sum_ns));
    let part = |part: Part| units::or_none(budget.parts_ns.get(part), duration);
    let detail = match &query.workers {
        Some(workers) => format!(
            "{} in wake-up calls and {} waiting, of which {} was pure hand-off; it had {} reads \
             in flight on average",
            duration(workers.wakeup_calls_ns),
            duration(workers.wait_ns),
            duration(workers.handoff_ns),
            units::number(reads.in_flight_mean?),
        ),
        None if reads.by_io_uring.count > 0 => format!(
            "{} submitting and {} waiting; it had {} reads in flight on average",
            part(Part::IoSubmit),
            part(Part::IoWait),
            units::number(reads.in_flight_mean?),
        ),
        None => format!(
            "{} prefetching and {} reading",
            part(Part::Prefetch),
            part(Part::Read)
        ),
    };
    Some(format!(
        "Under {method} a traced scan took {}, with {detail}.",
        duration(budget.wall_ns)
    ))
}

fn fadvise(query: &QuerySummary) -> Option<String> {
    let (prefetch, reads) = (query.prefetch.as_ref().ok()?, query.reads.as_ref().ok()?);
    let each = per_trip(query)?;
    Some(format!(
        "With {}={} a traced scan issued {} fadvise calls for its {} reads, a read took {} on average, \
         and the scan {}.",
        prefetch.concurrency.name,
        prefetch.concurrency.value?,
        units::count(each(prefetch.calls)),
        units::count(each(reads.count)),
        duration(reads.by_backend.mean_ns()?),
        duration(each(query.budget.as_ref().ok()?.wall_ns)),
    ))
}

fn commit(side: &Side, query: &QuerySummary) -> Option<String> {
    let (budget, wal) = (query.budget.as_ref().ok()?, side.summary.wal.as_ref().ok()?);
    let share = |part: Part| {
        Some(units::percent(
            budget.parts_ns.get(part)? as f64 / budget.wall_ns as f64,
        ))
    };
    Some(format!(
        "With {} the median commit waited {}, with {} of the time in its own WAL sync and {} in another's; \
         the median sync took {}, and commits per sync were {}.",
        side.label,
        duration(query.commits.as_ref().ok()?.waited.p50_ns()?),
        share(Part::WalSync)?,
        share(Part::WalWait)?,
        duration(wal.syncs.p50_ns()?),
        units::number(wal.commits_per_sync?),
    ))
}
