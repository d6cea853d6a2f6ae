//! The demo shows what it promises, and leaves nothing behind.

use crate::support::{installation, pgstrace, refused, succeed};

#[test]
fn every_topic_is_answered_with_intervals() {
    let output = succeed(
        pgstrace()
            .args(["demo", "--rounds=2", "--bindir"])
            .arg(installation().bindir),
    );
    let reports: Vec<_> = output.split("\n===== ").skip(1).collect();
    let expected = [
        &[
            "waiting for io workers",
            "C io_method=io_uring",
            "submitting to io_uring",
        ][..],
        &["fadvise64 calls", "fadvise-absent"],
        &["another's WAL sync", "pgbench's transactions a second"],
    ];
    assert_eq!(reports.len(), expected.len());
    for (report, parts) in reports.iter().zip(expected) {
        for part in parts {
            assert!(report.contains(part), "{part:?} is not in {report}");
        }
    }
    let answers: Vec<_> = output.split("\nANSWER: ").skip(1).collect();
    let expected = ["hand-off", "issued 0 fadvise calls", "commits per sync"];
    assert_eq!(answers.len(), expected.len());
    for (answer, part) in answers.iter().zip(expected) {
        let answer = answer.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            answer.contains(part) && !answer.contains("unavailable"),
            "{answer}"
        );
        let is_interval = |text: &str| {
            let ends = text
                .split_once(')')
                .and_then(|(inside, _)| inside.split_once(" to "));
            ends.is_some_and(|(low, high)| {
                low.parse::<f64>().is_ok() && high.parse::<f64>().is_ok()
            })
        };
        assert!(answer.split('(').any(is_interval), "{answer}");
    }
    let directory = output
        .split_whitespace()
        .find(|word| word.ends_with("/data"));
    let directory = std::path::Path::new(directory.unwrap());
    assert!(!directory.parent().unwrap().exists());
}

#[test]
fn a_wrong_bindir_is_refused() {
    refused(
        pgstrace().args(["demo", "--bindir", "/etc"]),
        &["no postgres in /etc", "pg_config"],
    );
}
