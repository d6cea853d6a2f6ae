//! The query wrote temporary files, because its work did not fit in `work_mem`.

use serde_json::json;

use super::{
    Case, Conclusion, Find, Rule,
    advice::{Context, change},
};
use crate::{
    analysis::coverage::Need,
    model::{
        calls::{FileClass, RowKey},
        part::Part,
    },
    units,
};

pub const RULE: Rule = Rule {
    id: "temp-spill",
    needs: &[Need::EveryRoundTrip],
    find: Find::InQuery(find),
    explains: &[Part::Read, Part::Write, Part::Other],
    leads_to: &["cpu-bound", "cache-resident", "worker-handoff"],
    costs_cpu: true,
    ..Rule::DEFAULT
};

/// Splitting the work and merging it again costs CPU on top of the calls.
const NOTABLE: f64 = 0.03;
const FEWEST_BYTES: u64 = 1 << 20;
const SLOW_NS: u64 = 1_000_000;

/// A sort in more memory than this can be slower than one that spills to the page cache.
const MOST_MEGABYTES: u64 = 512;

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let writes = case.query.rows.sum_where(RowKey::writes_temp);
    let written = writes.bytes.filter(|&bytes| bytes >= FEWEST_BYTES)?;
    let calls = case.spent(|row| row.file_class == Some(FileClass::Temp));
    let time_ns = case.net_of(Part::Write, calls.time_ns);
    case.share(time_ns).filter(|&share| share >= NOTABLE)?;
    let each = written / case.query.round_trips().unwrap_or(0).max(1);
    // Rows take up to five times as much room in memory as in a file.
    let megabytes = (each.saturating_mul(5) >> 20).max(8).next_power_of_two();
    let setting = match case.query.name.starts_with("create reindex alter cluster")
        && case.query.name.text.to_lowercase().contains("index")
    {
        true => "maintenance_work_mem",
        false => "work_mem",
    };
    let advice = match megabytes {
        ..=MOST_MEGABYTES => format!(
            "Try {}, for this statement only: each sort or hash in each process may take that much memory. A hash gains more than a sort, so compare.",
            change(&format!("{setting}={megabytes}MB"), Context::Session)
        ),
        _ => format!(
            "That is a lot to hold in {setting}. Look in EXPLAIN (ANALYZE) for the step that spills, and give it fewer rows or an index."
        ),
    };
    Some(Conclusion {
        severity: case.warning_from(SLOW_NS, time_ns),
        observation: format!(
            "This {} spilled {} to temporary files{}. Writing and reading them took {}, besides the CPU to split the work and merge it.{}",
            case.noun(),
            units::bytes(written),
            if each < written {
                format!(", {} in each round trip", units::bytes(each))
            } else {
                String::new()
            },
            case.size(time_ns),
            case.strace_caveat(),
        ),
        advice,
        evidence: json!({ "written_bytes": written, "calls": calls.calls, "total_ns": time_ns }),
        stake_ns: time_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Severity, example::*},
        *,
    };

    #[test]
    fn it_takes_a_megabyte_and_3_percent_of_the_time_and_warns_at_1_ms_a_trip() {
        let severity = |blocks, us, trips| {
            let example = Example::new()
                .second_with(&[(Part::Write, us * US)])
                .trips(trips);
            example
                .in_calls("pwrite64", Some(FileClass::Temp), blocks, us * US)
                .severity(&RULE)
        };
        assert_eq!(severity(128, 30_080, 30), Some(Severity::Warning));
        assert_eq!(severity(128, 30_080, 31), Some(Severity::Info));
        assert_eq!(
            [severity(127, 90_000, 1), severity(128, 29_900, 1)],
            [None; 2]
        );
    }
}
