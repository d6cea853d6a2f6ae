//! Scattered reads went unannounced because the backend has prefetching turned off.

use serde_json::json;

use super::{Case, Conclusion, Counts, FEWEST_READS, Find, Rule, Severity};
use crate::{
    analysis::{
        coverage::Need,
        ratio,
        summary::prefetch::{self, Absence},
    },
    units,
};

pub const RULE: Rule = Rule {
    id: "fadvise-absent",
    needs: &[Need::EveryRead],
    find: Find::InQuery(find),
    from_counts: Some((&[Need::EveryRead, Need::ServerState], from_counts)),
    explains: &super::FETCHING,
    ..Rule::DEFAULT
};

pub(super) fn find(case: &Case<'_>) -> Option<Conclusion> {
    let (reads, prefetch) = (case.reads()?, case.query.prefetch.as_ref().ok()?);
    if prefetch.absent_because != Some(Absence::ConcurrencyZero) {
        return None;
    }
    let (concurrency, time_ns) = (&prefetch.concurrency, reads.by_backend.total_ns());
    let (setting, holder, higher) = (
        concurrency.name,
        concurrency.holder(),
        concurrency.set_to(16),
    );
    let is_cached = reads.is_cached() == Some(true);
    let effect = match case.summary.header.server.setting("io_method") {
        Some(method) if method != "sync" => {
            format!(
                "Under io_method={method} a bitmap scan then reads asynchronously, with no fadvise; a plain index scan never does."
            )
        }
        _ => "A bitmap scan then prefetches; a plain index scan never does.".into(),
    };
    let noun = case.noun();
    Some(Conclusion {
        severity: Severity::warning_if(!is_cached),
        observation: format!(
            "No fadvise was issued for {} scattered reads, because this {noun}'s {holder} has \
             {setting}=0. It made them one at a time, in {}.",
            units::count(reads.count),
            units::duration(time_ns),
        ),
        advice: match case.reads_are_capped {
            true => format!("Once the ceiling is raised, try {higher}. {effect}"),
            false => format!("Try {higher}. {effect}"),
        },
        evidence: json!({
            "fadvise_calls": prefetch.calls,
            "reads": reads.count,
            "read_ns": time_ns,
            "reason": prefetch.absent_because,
            setting: 0,
        }),
        stake_ns: time_ns,
    })
}

fn from_counts(counts: &Counts<'_>) -> Option<Conclusion> {
    let reads = counts.reads(false).count;
    let wakeups = counts.wakeups().count;
    // A few look-ups in each round trip leave nothing to prefetch.
    let trips = counts
        .query
        .round_trips()
        .filter(|_| counts.is_one_query)
        .unwrap_or(1)
        .max(1);
    let adjacent = counts
        .query
        .measures
        .reads_where(|kind| kind.adjacent)
        .count;
    if reads / trips < FEWEST_READS
        || counts.summary.coverage.uses_io_uring
        || counts.advice().count > 0
        || wakeups >= reads / 10
        || !counts.was_traced("fadvise64")
        || prefetch::is_out_of_order(&counts.query.measures)
        || ratio(adjacent, reads) >= Some(0.5)
    {
        return None;
    }
    let observation = format!("No fadvise was issued for {} reads.", units::count(reads));
    let next = "That is normal for a sequential scan and for a plain index scan. For a bitmap \
                    scan, see that effective_io_concurrency is above 0 in its session.";
    let evidence = json!({ "fadvise_calls": 0, "reads": reads, "reason": "unknown" });
    Some(counts.conclude(observation, next, evidence))
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    #[test]
    fn it_takes_100_mostly_scattered_reads_at_concurrency_0() {
        let severity = |scattered, sequential, concurrency, fetched| {
            let reading = Example::new()
                .reads(SCATTERED, scattered)
                .reads(SEQUENTIAL, sequential);
            let example = reading.backend_settings(concurrency, 16).fetched(fetched);
            Some(example.conclusion(&RULE)?.severity)
        };
        assert_eq!(severity(51, 49, 0, 100 * BLOCK), Some(Severity::Warning));
        assert_eq!(severity(51, 49, 0, 0), Some(Severity::Info));
        assert_eq!(severity(50, 50, 0, 0), None);
        assert_eq!(severity(99, 0, 0, 0), None);
        assert_eq!(severity(100, 0, 1, 0), None);
    }

    #[test]
    fn reads_that_jump_about_as_an_index_scans_get_no_advice() {
        let fires = |out_of_order| {
            let reading = Example::new()
                .reads(OUT_OF_ORDER, out_of_order)
                .reads(SCATTERED, 300 - out_of_order);
            reading.backend_settings(0, 16).conclusion(&RULE).is_some()
        };
        assert!(fires(100) && !fires(101));
    }

    #[test]
    fn from_counts_it_takes_100_reads_with_no_advice_and_few_wakeups() {
        let fires = |reads, advice, wakeups| {
            let example = Example::counts()
                .calls("pread64", reads)
                .calls("fadvise64", advice);
            example.calls("kill", wakeups).conclusion(&RULE).is_some()
        };
        assert!(fires(100, 0, 9));
        assert!(!fires(99, 0, 0) && !fires(100, 1, 0) && !fires(100, 0, 10));
    }
}
