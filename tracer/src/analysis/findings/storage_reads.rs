//! The query waited for reads from storage, and no sharper rule says why.

use serde_json::json;

use super::{
    Case, Conclusion, FETCHING, Find, Rule, fadvise_absent, small_reads, worker_pool_saturated,
};
use crate::{
    analysis::{
        coverage::Need,
        ratio,
        summary::{concurrency::Concurrency, files, prefetch, reads::Reads},
    },
    model::{measure::BLOCK_BYTES, part::Part},
    units,
};

pub const RULE: Rule = Rule {
    id: "storage-reads",
    needs: &[Need::EveryRead, Need::DeviceBytes, Need::EveryRoundTrip],
    find: Find::InQuery(find),
    explains: &FETCHING,
    apart_by: Some("reason"),
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.2;
const SLOW_NS: u64 = 1_000_000;

/// A read from the page cache takes less than this for each block.
const COPYING_NS: u64 = 10_000;

/// With a concurrency below this, more would let the storage work on several reads at once.
const FEW_IN_FLIGHT: u16 = 4;

pub(super) fn find(case: &Case<'_>) -> Option<Conclusion> {
    let reads = case.reads()?;
    let device_bytes = reads.all.device_bytes?;
    // With too few reads in flight, each one's hand-off is waited for too.
    let workers = case
        .query
        .workers
        .as_ref()
        .filter(|_| few_in_flight(case).is_none());
    let handoff_ns = workers.map_or(0, |workers| workers.handoff_ns);
    let read_ns = case.net_ns(&FETCHING).saturating_sub(handoff_ns);
    case.share(read_ns).filter(|&share| share >= NOTABLE)?;
    let is_mostly_copying =
        reads.device_ratio()? < 0.5 && read_ns / (reads.bytes / BLOCK_BYTES).max(1) < COPYING_NS;
    let sharper = [
        worker_pool_saturated::find,
        fadvise_absent::find,
        small_reads::find,
    ];
    if reads.is_cached()? || is_mostly_copying || sharper.iter().any(|find| find(case).is_some()) {
        return None;
    }
    let depth = match reads.in_flight_mean {
        Some(mean) => format!(", with {} in flight on average", units::number(mean)),
        None => String::new(),
    };
    let (reason, why, advice) = reason(case, reads);
    Some(Conclusion {
        severity: case.warning_from(SLOW_NS, read_ns),
        observation: format!(
            "Reading from storage took {}{}. It supplied {} for {} reads, which took {} each on average{depth}.{why}",
            case.size(read_ns),
            if case.time_ns(&[Part::Prefetch]) > read_ns / 10 {
                ", with the calls to fadvise"
            } else {
                ""
            },
            units::bytes(device_bytes),
            units::count(reads.count),
            units::or_none(reads.all.mean_ns(), units::duration),
        ),
        advice,
        evidence: json!({
            "device_bytes": device_bytes,
            "read_ns": read_ns,
            "reads": reads.count,
            "in_flight_mean": reads.in_flight_mean,
            "bytes_per_second": ratio(device_bytes, read_ns).map(|rate| rate * 1e9),
            "reason": reason,
        }),
        stake_ns: read_ns,
    })
}

/// The setting, if it is what keeps scattered reads from storage from overlapping.
pub(super) fn few_in_flight<'a>(case: &Case<'a>) -> Option<&'a Concurrency> {
    let (reads, prefetch) = (
        case.query.reads.as_ref().ok()?,
        case.query.prefetch.as_ref().ok()?,
    );
    let could_overlap = !reads.is_sequential()
        && !reads.is_cached()?
        && !prefetch::is_out_of_order(&case.query.measures);
    (could_overlap && prefetch.concurrency.value? < FEW_IN_FLIGHT).then_some(&prefetch.concurrency)
}

/// A name for programs, a sentence for the observation, and the advice.
fn reason(case: &Case<'_>, reads: &Reads) -> (&'static str, String, String) {
    let file = files::of(case.summary, case.query).into_iter().next();
    let volume = file.and_then(|file| case.summary.header.storage.under(&file.path));
    let is_direct = (case.summary.header.server.setting("debug_io_direct"))
        .is_some_and(|targets| targets.contains("data"));
    let read_less = "Have the query read less, with a better index or plan, or give the machine enough memory to cache what it reads.";
    if case.reads_are_capped {
        (
            "ceiling",
            " The reads are held at a ceiling.".into(),
            format!("Until that is raised, more reads at once cannot help. {read_less}"),
        )
    } else if reads.is_sequential()
        && !is_direct
        && volume.is_some_and(|volume| volume.read_ahead_kb == Some(0))
    {
        let device = volume
            .and_then(|volume| volume.device.as_deref())
            .unwrap_or("the device");
        (
            "no_read_ahead",
            format!(" They are sequential, but {device} has read_ahead_kb=0, so the kernel fetches nothing ahead."),
            "Try read_ahead_kb=1024 on that device, as with blockdev --setra 2048. It applies to files that are opened afterwards.".into(),
        )
    } else if !reads.is_sequential() && prefetch::is_out_of_order(&case.query.measures) {
        (
            "one_at_a_time",
            " They jump about as an index scan's do, which waits for each in turn.".into(),
            format!("No concurrency setting changes that. {read_less}"),
        )
    } else if let Some(setting) = few_in_flight(case) {
        (
            "few_in_flight",
            format!(
                " Too few reads are in flight: its {} has {}={}.",
                setting.holder(),
                setting.name,
                setting.value.unwrap_or(0)
            ),
            format!("Try {}.", setting.set_to(16)),
        )
    } else {
        ("storage", String::new(), read_less.into())
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Severity, example::*},
        *,
    };
    use crate::model::measure::ReadKind;

    fn reading(kind: ReadKind, ms: u64, fetched_blocks: u64) -> Example {
        let example = Example::new().second_with(&[(Part::Read, ms * MS)]);
        example.reads(kind, 1000).fetched(fetched_blocks * BLOCK)
    }

    #[test]
    fn it_takes_a_fifth_of_the_time_in_reads_that_are_not_cached_and_warns_at_1_ms_a_trip() {
        let severity =
            |ms, fetched, trips| reading(SCATTERED, ms, fetched).trips(trips).severity(&RULE);
        assert_eq!(severity(200, 11, 200), Some(Severity::Warning));
        assert_eq!(severity(200, 11, 201), Some(Severity::Info));
        assert_eq!([severity(199, 1000, 1), severity(900, 10, 1)], [None; 2]);
    }

    #[test]
    fn concurrency_is_advised_only_for_scattered_reads_in_file_order() {
        let reason = |kind, concurrency| {
            let example = reading(kind, 900, 1000).backend_settings(concurrency, 16);
            example.conclusion(&RULE).unwrap().evidence["reason"].clone()
        };
        assert_eq!(reason(SCATTERED, 3), "few_in_flight");
        assert_eq!(
            [reason(SCATTERED, 4), reason(SEQUENTIAL, 1)],
            ["storage"; 2]
        );
        assert_eq!(reason(OUT_OF_ORDER, 1), "one_at_a_time");
    }
}
