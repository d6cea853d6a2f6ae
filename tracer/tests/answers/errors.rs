//! Errors by their number, the server log, temporary files and checkpoints, from both sources.

use serde_json::json;

use crate::{
    run_alone,
    support::{Server, Trace},
};

const SOURCES: [&str; 2] = ["ebpf", "strace"];

#[test]
fn each_error_is_counted_under_its_name() {
    let _alone = run_alone();
    let server = Server::new(&[]);
    let mut session = server.connect();
    for source in SOURCES {
        let mut trace = Trace::start(&server, &["--source", source]);
        for _ in 0..3 {
            assert!(
                session
                    .client
                    .simple_query("copy (select 1) to '/dev/full'")
                    .is_err()
            );
        }
        let report = trace.finish().flawless();
        let failed = report
            .rows("copy")
            .syscall("write")
            .with("file_class", "other");
        assert_eq!(failed.0[0]["errnos"], json!({ "ENOSPC": 3 }), "{source}");
        let by_process = report.process(session.pid).syscall("write");
        assert_eq!(
            by_process.0[0]["errnos"],
            json!({ "ENOSPC": 3 }),
            "{source}"
        );
        assert!(
            report
                .attributed()
                .0
                .iter()
                .all(|row| row["errnos"].is_object())
        );
        assert_eq!(report.finding_ids()[0], "syscall-errors");
        assert_eq!(report.evidence("syscall-errors")["count"], 3);
        assert!(trace.text(&[]).contains("write ENOSPC 3"));
    }
}

#[test]
fn the_log_and_temporary_files_have_the_bytes_that_the_server_wrote() {
    let _alone = run_alone();
    let server = Server::new(&["work_mem=64kB", "log_statement=all"]);
    let mut session = server.connect();
    let log_size = || std::fs::metadata(server.home().join("log")).unwrap().len();
    let temp_bytes = "select sum(temp_bytes) from pg_stat_database";
    for source in SOURCES {
        let temp_before = session.statistic(temp_bytes);
        let mut trace = Trace::start(&server, &["--source", source]);
        let log_before = log_size();
        session.column("select count(*) from generate_series(1, 100000)");
        let logged = log_size() - log_before;
        let report = trace.finish().flawless();
        let spilled = session.statistic(temp_bytes) - temp_before;

        assert_eq!(
            report.totals().with("file_class", "log").sum("bytes"),
            logged,
            "{source}"
        );
        let files = report.query("count")["files"].as_array().unwrap();
        assert!(
            files.iter().any(|file| file["path"] == "(server log)"),
            "{source}"
        );
        assert_eq!(report.query("count")["temp_bytes"], spilled, "{source}");
        assert_eq!(trace.check(&[&format!("temp.bytes == {spilled}B")]), 0);
    }
}

#[test]
fn checkpoints_that_were_asked_for_are_counted_as_forced_and_are_no_finding() {
    let _alone = run_alone();
    let server = Server::new(&[]);
    let mut session = server.connect();
    let requested = "select num_requested from pg_stat_checkpointer";
    for source in SOURCES {
        let before = session.number(requested);
        let mut trace = Trace::start(&server, &["--source", source]);
        for _ in 0..2 {
            session.column("checkpoint");
            // Longer than the longest pause between two samples.
            std::thread::sleep(std::time::Duration::from_millis(1100));
        }
        let report = trace.finish();
        let forced = session.number(requested) - before;
        assert_eq!(
            report["checkpoints"],
            json!({ "timed": 0, "forced": forced }),
            "{source}"
        );
        report.assert_lacks("forced-checkpoints");
    }
}
