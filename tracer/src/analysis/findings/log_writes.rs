//! Backends spent their time on writing the server log.

use serde_json::json;

use super::{
    Case, Conclusion, Find, Rule, Severity,
    advice::{Context, change},
};
use crate::{
    analysis::coverage::Need,
    model::{calls::FileClass, part::Part},
    units,
};

pub const RULE: Rule = Rule {
    id: "log-writes",
    needs: &[Need::Transactions, Need::EveryRoundTrip],
    find: Find::InQuery(find),
    explains: &[Part::Other],
    leads_to: &["cpu-bound"],
    costs_cpu: true,
    ..Rule::DEFAULT
};

/// Formatting a message costs CPU on top of the call.
const NOTABLE: f64 = 0.05;

/// A write into the page cache, or into a pipe with room, takes microseconds.
const BLOCKED_NS: u64 = 200_000;

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let writes = case.spent(|row| row.file_class == Some(FileClass::Log) && row.syscall.writes());
    let time_ns = case.net_of(Part::Other, writes.time_ns);
    case.notable_share(time_ns, NOTABLE)?;
    let each_ns = time_ns / writes.calls;
    let log_less = format!(
        "Log less: see {}, and the application's RAISE statements.",
        change(
            "log_statement, log_min_duration_statement and log_duration",
            Context::Reload
        )
    );
    let (why, advice) = match each_ns {
        BLOCKED_NS.. if !case.is_inflated() => (
            " Whatever takes the log does not keep up, so backends wait for it.",
            format!(
                "Look at what reads the server's standard error, such as the logging collector's disk or the container's log driver. {log_less}"
            ),
        ),
        _ => ("", log_less),
    };
    Some(Conclusion {
        severity: Severity::warning_if(!case.is_inflated()),
        observation: format!(
            "Writing the server log took {}: {} for {}, at {} each on average.{why}{}",
            case.size(time_ns),
            units::counted(writes.calls, "call", "calls"),
            units::bytes(writes.bytes),
            units::duration(each_ns),
            case.strace_caveat(),
        ),
        advice,
        evidence: json!({ "calls": writes.calls, "total_ns": time_ns, "bytes": writes.bytes }),
        stake_ns: time_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    fn logging(calls: u64, ms: u64) -> Option<Conclusion> {
        let example = Example::new().second_with(&[(Part::Other, ms * MS)]);
        example
            .in_calls("write", Some(FileClass::Log), calls, ms * MS)
            .conclusion(&RULE)
    }

    #[test]
    fn it_takes_a_twentieth_of_the_time_and_blames_the_reader_at_200_us_a_call() {
        assert!(logging(1000, 50).is_some() && logging(1000, 49).is_none());
        let blames_reader = |ms| logging(1000, ms).unwrap().observation.contains("keep up");
        assert!(blames_reader(200) && !blames_reader(199));
    }
}
