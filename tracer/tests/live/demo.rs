//! The demo shows what it promises, and leaves nothing behind.

use crate::support::{installation, pgstrace, refused, succeed};

#[test]
fn every_scenario_prints_its_report() {
    let output = succeed(
        pgstrace()
            .args(["demo", "--bindir"])
            .arg(installation().bindir),
    );
    let reports: Vec<_> = output.split("\n===== ").skip(1).collect();
    let expected = [
        "\n  fadvise64 ",
        "\n io worker\n",
        "\n  io_uring_enter ",
        "io_method  sync  worker  io_uring",
        "\n  fadvise64 ",
        "No calls to fadvise64",
        "fadvise-absent",
        "1,600 round trips",
        "LWLock:WALWrite",
        "another's WAL sync",
    ];
    assert_eq!(reports.len(), expected.len());
    for (report, part) in reports.iter().zip(expected) {
        assert!(report.contains(part), "{part:?} is not in {report}");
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
    }
    let directory = output
        .split_whitespace()
        .find(|word| word.ends_with("/data,"));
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
