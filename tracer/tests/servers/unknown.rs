//! Servers that pgstrace has no layout for: an old one, forks, and versions that do not exist yet.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use pgstrace_sandbox::Installation;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    reading::{SCAN, warm_session},
    support::{Report, Server, Trace, assert_null, of_major, pgstrace, refused, succeed},
};

/// A copy of an installation, in whose server some constants are replaced.
fn altered(major: u32, changes: &[(&str, &str)]) -> (TempDir, Installation) {
    let (directory, original) = (TempDir::new_in("/var/tmp").unwrap(), of_major(major).bindir);
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    // The server finds its libraries and its shared files relative to its binary.
    let (root, prefix) = (directory.path(), original.parent().unwrap());
    let bindir = root.join(original.strip_prefix("/").unwrap());
    let mut binary = fs::read(original.join("postgres")).unwrap();
    for (old, new) in changes {
        let places = memchr::memmem::find_iter(&binary, old);
        // The server's own checks use the short form of its version.
        let is_short_version =
            |at: usize| old.starts_with("Postgre") && binary[at..at + 20].contains(&0);
        let places: Vec<_> = places.filter(|&at| !is_short_version(at)).collect();
        assert!(!places.is_empty() && old.len() == new.len(), "{old}");
        for at in places {
            binary[at..at + new.len()].copy_from_slice(new.as_bytes());
        }
    }
    fs::write(root.join("altered"), binary).unwrap();
    // Another process makes the copy. If this one did, another test's fork could inherit the
    // open file, and exec would fail with ETXTBSY.
    let script = r#"mkdir -p "$2" && cp "$1"/bin/* "$2" 2>/dev/null; install -m755 "$3" "$2/postgres" &&
        ln -s "$1/lib" "$1/share" "$2/.." && chmod -R a+rX "$4""#;
    let mut copy = Command::new("sh");
    succeed(
        copy.args(["-c", script, "sh"])
            .args([prefix, &bindir, &root.join("altered"), root]),
    );
    (directory, Installation::at(&bindir).unwrap())
}

/// Returns the report, after checking it by role and process.
fn traced_without_queries(installation: &Installation, reason: &str) -> Report {
    let mut server = Server::on_with_tables(installation, &["a"]);
    server.restart(&[
        "cluster_name=9: bob's--eu",
        "autovacuum=on",
        "autovacuum_naptime=1h",
    ]);
    let mut session = warm_session(&server);
    let roles = "select pid || ' ' || backend_type from pg_stat_activity";
    session.column(roles);
    let in_parallel = if server.major() < 16 {
        "force_parallel_mode"
    } else {
        "debug_parallel_query"
    };
    let mut alone = Trace::start(&server, &["-p", &session.pid.to_string()]);
    let mut trace = Trace::start(&server, &["--slow", "1s"]);
    let blocks = session.blocks_read(SCAN);
    assert!(blocks > 500);
    let expected = session.column(roles);
    server.pgbench("select 1;", &["--connect", "-t", "29"]);
    server.run(&[
        "set max_parallel_workers_per_gather = 1",
        &format!("set {in_parallel} = on"),
        "select count(*) from pg_am",
        "checkpoint",
    ]);
    let report = trace.finish();

    assert_eq!(
        report
            .process(session.pid)
            .syscall("pread64|preadv")
            .sum("bytes"),
        blocks * 8192
    );
    let listed = report.process_names();
    assert!(
        expected.iter().all(|name| listed.contains(name)),
        "{expected:?} {listed:?}"
    );
    // pgbench connects once more, before it starts.
    assert_eq!(
        report
            .outside("unattributed")
            .role("client backend")
            .syscall("setsid")
            .count(),
        29 + 2
    );
    assert!(
        report
            .outside("background")
            .role("checkpointer")
            .syscall("fsync")
            .count()
            > 0
    );
    assert_eq!(
        report
            .totals()
            .role("parallel worker")
            .syscall("setsid")
            .count(),
        1
    );
    alone.finish();
    assert_eq!(
        alone.check(&["--role", "parallel worker", "lseek.count == 0"]),
        3
    );
    assert!(trace.text(&[]).contains("idle clients' waits among them"));
    let other = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format-2.pgstrace"
    );
    let [diff, sum] = ["diff", "report"]
        .map(|command| succeed(pgstrace().arg(command).arg(other).arg(trace.capture())));
    assert!(
        diff.contains("Not listed in B") && sum.contains("off for a part of this report"),
        "{diff}{sum}"
    );
    assert_eq!(report.totals().role("unknown").count(), 0);
    assert!(report.texts().is_empty() && report["quality"]["complete"] == true);
    assert!(
        report["quality"]["unavailable"]["queries"]
            .as_str()
            .unwrap()
            .contains(reason),
        "{}",
        report.notes()
    );
    assert!(!report.notes().contains("No query ran"));
    assert!(trace.text(&[]).contains("Query attribution is off"));
    assert_eq!(
        trace.check(&["--role", "client backend", "fadvise64.count > 500"]),
        0
    );
    for unknowable in [
        "round_trips.count == 0",
        "commits.count == 0",
        "reads.count == 0",
        "findings.small-reads == 0",
    ] {
        assert_eq!(trace.check(&[unknowable]), 3, "{unknowable}");
    }
    let doctor = succeed(
        pgstrace()
            .args(["doctor", "-D"])
            .arg(server.data_directory()),
    );
    assert!(
        doctor.contains("attribution is off") && doctor.contains("with the limits above"),
        "{doctor}"
    );
    report
}

#[test]
fn version_13_is_traced_by_role_and_process() {
    let report = traced_without_queries(&of_major(13), "this is PostgreSQL 13");
    assert!(report.totals().role("stats collector").count() > 0);
}

#[test]
fn on_13_strace_has_the_queries_and_dsn_connects() {
    let server = Server::on(&of_major(13), &[]);
    let mut trace = Trace::start(&server, &["--source", "strace", "--dsn", ""]);
    server.run(&["select 1 as from_the_wire"]);
    assert_eq!(trace.finish().query("from_the_wire")["round_trips"], 1);
}

#[test]
fn a_fork_whose_structures_differ_is_traced_by_role_and_process() {
    let (_copy, fork) = altered(16, &[("PostgreSQL 16.", "PostgreSQL 17.")]);
    traced_without_queries(&fork, "no standard PostgreSQL 17");
}

#[test]
fn an_unknown_version_that_hides_a_variable_is_traced_by_role_and_process() {
    let changes = [
        ("PostgreSQL 16.", "Postgrease 77."),
        ("MyBEEntry\0", "MyBeEntry\0"),
    ];
    let (_copy, fork) = altered(16, &changes);
    traced_without_queries(&fork, "not among those that pgstrace knows");
}

#[test]
fn an_unknown_version_that_passes_the_checks_has_queries_but_no_names_for_waits() {
    let (_copy, future) = altered(18, &[("PostgreSQL 18.", "PostgreSQL 77.")]);
    let mut server = Server::on_with_tables(&future, &["a"]);
    server.restart(&[]);
    let (mut session, mut blocks) = (warm_session(&server), 0);
    let report = Trace::of(&server, &[], || blocks = session.blocks_read(SCAN));
    assert_eq!(report.blocks("from a"), blocks);
    let reads = report.rows("from a").relation_reads();
    assert!(reads.role("io worker").count() > 0);
    let is_number = |row: &&Value| {
        row["wait_event"].as_str().unwrap()["IO:".len()..]
            .parse::<u32>()
            .is_ok()
    };
    assert!(reads.0.iter().all(is_number));
    assert_null(report.query("from a"), "budget");
    assert!(report.notes().contains("Wait events go by number"));
}

/// The sleep of `pg_sleep` gets a new name, and its old name goes to a later event.
#[test]
fn a_forks_wait_events_have_the_names_that_it_gives_them() {
    let changes = [
        ("PgSleep\0", "ForkNap\0"),
        ("VacuumDelay\0", "PgSleep\0\0\0\0\0"),
    ];
    for (major, source) in [(17, "strace"), (18, "ebpf")] {
        let (_copy, fork) = altered(major, &changes);
        let server = Server::on(&fork, &[]);
        let (mut session, mut observer) = (server.connect(), server.connect());
        let pid = session.pid;
        let report = Trace::of(&server, &["--source", source], || {
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    session
                        .client
                        .simple_query("select pg_sleep(600)")
                        .unwrap_err()
                });
                observer.wait_for_wait_event(pid, "ForkNap");
                observer.column(&format!("select pg_cancel_backend({pid})"));
            });
        });
        let under = |event| report.totals().with("wait_event", event).count();
        assert!(under("Timeout:ForkNap") > 0, "{major}");
        assert_eq!(under("Timeout:PgSleep"), 0, "{major}");
        assert!(report.query("pg_sleep")["budget"].is_object(), "{major}");
    }
}

#[test]
fn a_build_that_execs_its_backends_is_refused() {
    // Only such a build has a variable of that name.
    let (_copy, build) = altered(18, &[("Debug_pretty_print\0", "postgres_exec_path\0")]);
    let server = Server::on(&build, &[]);
    for source in ["ebpf", "strace"] {
        refused(
            server.trace_command().args(["-d1", "--source", source]),
            &["EXEC_BACKEND"],
        );
    }
}
