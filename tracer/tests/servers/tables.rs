//! The committed offsets and names, against each server's own.

use std::collections::BTreeSet;

use pgstrace_sandbox::Installation;
use serde_json::Value;

use crate::support::{Server, Trace, succeed, text, xtask};

pub fn the_table_is_that_of_the_headers_and_of_the_server(installation: &Installation) {
    succeed(
        xtask()
            .args(["layouts", "--check"])
            .arg(&installation.bindir),
    );

    let server = Server::on(
        installation,
        &["autovacuum=on", "max_logical_replication_workers=1"],
    );
    let mut session = server.connect();
    let mut trace = Trace::start(&server, &[]);
    let expected = session.column("select pid || ' ' || backend_type from pg_stat_activity");
    let report = trace.finish().flawless();
    let listed = report.process_names();
    assert!(
        expected.len() >= 6 && expected.iter().all(|name| listed.contains(name)),
        "{expected:?} {listed:?}"
    );
    let unavailable = report["quality"]["unavailable"].as_object().unwrap();
    assert!(!unavailable.contains_key("budgets"), "{unavailable:?}");

    if installation.major >= 17 {
        // The table has what the server's functions return, and the binary's arrays must agree.
        let mut verbose = server.trace_command();
        let log = text(&verbose.args(["-v", "--", "true"]).output().unwrap().stderr);
        for class in "Activity Client IO IPC Lock LWLock Timeout".split(' ') {
            let of_class = |event: &&String| event.starts_with(&format!("{class}:"));
            let known = events(installation.major).iter().filter(of_class).count();
            let agrees = |count| log.contains(&format!(" {count} {class} events, as the table"));
            assert!((known - 2..=known + 2).any(agrees), "{class}: {log}");
        }

        let theirs = session.column("select type || ':' || name from pg_wait_events");
        let (ours, theirs) = (events(installation.major), BTreeSet::from_iter(theirs));
        let differences = Vec::from_iter(ours.symmetric_difference(&theirs));
        // A minor release now and then adds one.
        assert!(
            ours.is_subset(&theirs) || theirs.is_subset(&ours),
            "{differences:?}"
        );
        assert!(
            ours.len() > 200 && differences.len() <= 2,
            "{differences:?}"
        );
    }
}

fn events(major: u32) -> BTreeSet<String> {
    let path = format!("{}/src/pg/layouts/{major}.json", env!("CARGO_MANIFEST_DIR"));
    let table: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let classes = table["wait_classes"].as_object().unwrap().values();
    let of_class = |class: &Value| {
        let name = |event: &Value| {
            format!(
                "{}:{}",
                class["name"].as_str().unwrap(),
                event.as_str().unwrap()
            )
        };
        Vec::from_iter(class["events"].as_object().unwrap().values().map(name))
    };
    classes.flat_map(of_class).collect()
}
