//! The query announced its reads, and this is what came of it.

use serde_json::json;

use super::{Case, Conclusion, Counts, FEWEST_READS, Find, Rule, Severity};
use crate::{
    analysis::{coverage::Need, ratio},
    model::{
        measure::{Advice, Measure},
        part::Part,
    },
    units,
};

pub const RULE: Rule = Rule {
    id: "fadvise-issued",
    needs: &[Need::EveryRead],
    find: Find::InQuery(find),
    from_counts: Some((&[Need::EveryRead], from_counts)),
    explains: &[Part::Prefetch],
    ..Rule::DEFAULT
};

/// Of the reads. A scan of other things can prefetch a few blocks in passing.
const NOTABLE: f64 = 0.05;

/// A read from the page cache takes a few microseconds.
const STALLED_NS: u64 = 50_000;

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let (reads, prefetch) = (case.reads()?, case.query.prefetch.as_ref().ok()?);
    if prefetch.calls < FEWEST_READS / 2 || ratio(prefetch.calls, reads.count)? < NOTABLE {
        return None;
    }
    let issued = case.query.measures.get(Measure::Advice(Advice::WILL_NEED));
    let mut observation = format!(
        "fadvise is issued: {} calls for {} announced {} of the {} reads",
        units::count(issued.count),
        units::bytes(issued.amount()),
        units::percent(prefetch.advised_fraction?),
        units::count(reads.count),
    );
    let (advised, others) = (&prefetch.advised_reads, &prefetch.other_reads);
    if let (Some(lead_ns), Some(read_ns)) = (prefetch.lead.p50_ns(), advised.mean_ns()) {
        let (lead, read) = (units::duration(lead_ns), units::duration(read_ns));
        observation +=
            &format!(", a median of {lead} ahead. An advised read took {read} on average");
        if let Some(other_ns) = others
            .mean_ns()
            .filter(|_| others.count >= FEWEST_READS / 10)
        {
            observation += &format!(", and any other {}", units::duration(other_ns));
        }
    }
    observation += ".";
    if issued.errors > 0 {
        observation += &format!(" {} of the calls failed.", units::count(issued.errors));
    }

    let concurrency = &prefetch.concurrency;
    let (setting, value) = (concurrency.name, concurrency.value);
    let advice = if reads.is_cached() == Some(true) {
        format!(
            "It did not help, since all was cached, and its calls took {}. {} would \
             spare them, but only while the data stays cached.",
            units::duration(issued.latency.total_ns),
            concurrency.set_to(0)
        )
    } else if case.reads_are_capped {
        format!("A higher {setting} cannot help while reads are at a ceiling.")
    } else if case.is_inflated() {
        "Whether it helps cannot be told under strace, which gives the storage time to keep up."
            .into()
    } else if advised.mean_ns() > Some(STALLED_NS) {
        let higher = value.map_or(64, |value| value.saturating_mul(4).clamp(16, 1000));
        format!(
            "Advised reads still wait for storage, so look further ahead: try {}.",
            concurrency.set_to(higher)
        )
    } else {
        format!(
            "Advised blocks were ready in time, and the calls took {}. One trace cannot show whether that is a gain: time the query on a cold cache, and again with {}.",
            units::duration(issued.latency.total_ns),
            concurrency.set_to(0)
        )
    };
    Some(Conclusion {
        severity: Severity::warning_if(issued.errors > 0),
        observation,
        advice,
        evidence: json!({
            "fadvise_calls": issued.count,
            "reads": reads.count,
            "errors": issued.errors,
            "advised_bytes": issued.amount(),
            "advised_fraction": prefetch.advised_fraction,
            "lead_p50_ns": prefetch.lead.p50_ns(),
            "advised_read_mean_ns": advised.mean_ns(),
            "other_read_mean_ns": others.mean_ns(),
        }),
        stake_ns: case.net_ns(&[Part::Prefetch]),
    })
}

fn from_counts(counts: &Counts<'_>) -> Option<Conclusion> {
    let advice = counts.advice();
    let reads = counts
        .was_traced("pread64")
        .then(|| counts.reads(false).count);
    let observation = format!(
        "fadvise is issued: {} calls, of which {} failed{}.",
        units::count(advice.count),
        units::count(advice.errors),
        reads
            .map(|reads| format!(", beside {} reads", units::count(reads)))
            .unwrap_or_default()
    );
    let next = "Counts cannot tell whether it helps: time the query untraced, and again with \
                    effective_io_concurrency=0.";
    let evidence =
        json!({ "fadvise_calls": advice.count, "reads": reads, "errors": advice.errors });
    (advice.count >= FEWEST_READS / 2).then(|| counts.conclude(observation, next, evidence))
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    fn advising(calls: u64, reads: u64, read_ns: u64) -> Example {
        (Example::new().measure(Measure::Advice(Advice::WILL_NEED), timed(calls, US))).measure(
            Measure::Read(ADVISED),
            moving(reads * BLOCK, timed(reads, read_ns)),
        )
    }

    #[test]
    fn it_takes_50_calls_and_one_for_every_20_of_100_reads() {
        let fires = |calls, reads| advising(calls, reads, US).conclusion(&RULE).is_some();
        assert!(fires(50, 100) && fires(50, 1000));
        assert!(!fires(49, 100) && !fires(50, 99) && !fires(50, 1001));
    }

    #[test]
    fn the_advice_goes_by_how_long_an_advised_read_still_took() {
        let advice = |read_ns, fetched| {
            advising(100, 100, read_ns)
                .fetched(fetched)
                .conclusion(&RULE)
                .unwrap()
                .advice
        };
        assert!(advice(50 * US, 100 * BLOCK).contains("One trace cannot show"));
        assert!(advice(51 * US, 100 * BLOCK).contains("look further ahead"));
        assert!(advice(US, 0).contains("all was cached"));
    }

    #[test]
    fn from_counts_it_takes_50_calls() {
        let find = |calls| {
            Example::counts()
                .calls("fadvise64", calls)
                .conclusion(&RULE)
        };
        assert!(find(50).is_some() && find(49).is_none());
    }
}
