//! The query opened, measured, created or removed many files.

use serde_json::json;

use super::{
    Case, Conclusion, Find, Rule,
    advice::{Context, change},
};
use crate::{
    analysis::{coverage::Need, total},
    model::{calls::FileClass, part::Part},
    units,
};

pub const RULE: Rule = Rule {
    id: "file-churn",
    needs: &[Need::EveryRoundTrip],
    find: Find::InQuery(find),
    explains: &[Part::Other],
    leads_to: &["cpu-bound"],
    costs_cpu: true,
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.1;
const FEWEST_CALLS: u64 = 500;
const SLOW_NS: u64 = 1_000_000;

const OPENING: &str = "open openat close";
const MEASURING: &str = "lseek stat lstat fstat newfstatat statx getdents64";
const CHANGING: &str =
    "unlink unlinkat truncate ftruncate mkdir mkdirat rmdir rename renameat renameat2";

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let [opening, measuring, changing] = [OPENING, MEASURING, CHANGING].map(|names| {
        // Temporary files, WAL segments and SLRUs have findings of their own.
        case.spent(|row| {
            row.syscall.is_among(names)
                && !matches!(
                    row.file_class,
                    Some(FileClass::Temp | FileClass::Wal | FileClass::Slru)
                )
        })
    });
    let all = [opening, measuring, changing];
    let calls = total(all.map(|spent| spent.calls));
    let time_ns = case.net_of(Part::Other, total(all.map(|spent| spent.time_ns)));
    case.notable_share(time_ns, NOTABLE)
        .filter(|_| calls >= FEWEST_CALLS)?;
    let of_relations = |name: &str| {
        case.spent(|row| row.syscall.0 == name && row.file_class == Some(FileClass::Relation))
    };
    let changes_files =
        changing.calls >= calls / 20 || case.query.name.starts_with("create drop truncate");
    let advice = if changes_files {
        "Every table and index is at least one file. Create, truncate and drop fewer of them, or spread that over time.".into()
    } else if of_relations("close").calls >= calls / 10 {
        format!(
            "Files are closed to make room for others, and opened again. Touch fewer partitions, or try {}, with ulimit -n above it.",
            change("a higher max_files_per_process", Context::Restart)
        )
    } else if measuring.time_ns > opening.time_ns {
        "The planner and each scan ask for a table's size. Touch fewer partitions, or prepare the statement so that it is planned less often.".into()
    } else {
        "Each new connection opens the files that it uses. Keep connections open, or touch fewer partitions.".into()
    };
    Some(Conclusion {
        severity: case.warning_from(SLOW_NS, time_ns),
        observation: format!(
            "Handling files took {}: {} calls to open or close one, {} to ask its size, and {} to truncate, rename or remove one.{}",
            case.size(time_ns),
            units::count(opening.calls),
            units::count(measuring.calls),
            units::count(changing.calls),
            case.strace_caveat(),
        ),
        advice,
        evidence: json!({ "calls": calls, "total_ns": time_ns }),
        stake_ns: time_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Severity, example::*},
        *,
    };

    fn handling(call: &str, calls: u64, ms: u64) -> Example {
        let example = Example::new().second_with(&[(Part::Other, ms * MS)]);
        example.in_calls(call, Some(FileClass::Relation), calls, ms * MS)
    }

    #[test]
    fn it_takes_500_calls_and_a_tenth_of_the_time_and_warns_at_1_ms_a_trip() {
        let severity = |calls, ms, trips| handling("lseek", calls, ms).trips(trips).severity(&RULE);
        assert_eq!(severity(500, 100, 100), Some(Severity::Warning));
        assert_eq!(severity(500, 100, 101), Some(Severity::Info));
        assert_eq!([severity(499, 900, 1), severity(500, 99, 1)], [None; 2]);
    }

    #[test]
    fn the_advice_follows_the_calls() {
        for (call, words) in [
            ("close", "max_files_per_process"),
            ("unlink", "drop fewer"),
            ("lseek", "planner"),
            ("openat", "Keep connections"),
        ] {
            assert!(
                handling(call, 500, 500)
                    .conclusion(&RULE)
                    .unwrap()
                    .advice
                    .contains(words),
                "{call}"
            );
        }
    }
}
