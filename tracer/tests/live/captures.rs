//! Captures: written as the trace goes, private, and readable later by an ordinary user.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    process::Command,
};

use nix::sys::signal::Signal;

use crate::support::{PGSTRACE, Report, Server, Trace, pgstrace, refused, succeed, wait_until};

#[test]
fn under_sudo_the_command_and_the_capture_are_the_users() {
    let server = Server::new(&[]);
    let owner = server.installation().owner();
    let capture = server.home().join("capture");
    let mut trace = server.trace_command();
    trace.env("SUDO_UID", owner.uid.to_string());
    trace
        .env("SUDO_GID", owner.gid.to_string())
        .arg("-o")
        .arg(&capture);
    let output = succeed(trace.args(["--", "sh", "-c", "id -u; id -G"]));
    let (ids, live) = output.split_at(output.find("FINDINGS").unwrap());
    assert_eq!(ids.lines().next().unwrap(), owner.uid.to_string());
    assert!(!ids.split_whitespace().any(|id| id == "0"), "{ids}");

    let file = fs::metadata(&capture).unwrap();
    assert_eq!(
        (file.mode() & 0o7777, file.uid()),
        (0o600, owner.uid.as_raw())
    );
    // The checkout may be somewhere that this user cannot reach.
    let copy = server.home().join("pgstrace");
    succeed(Command::new("cp").arg(PGSTRACE).arg(&copy));
    let mut report = Command::new(&copy);
    owner.impersonate(&mut report);
    assert_eq!(succeed(report.arg("report").arg(&capture)), live);

    let mut unprivileged = Command::new(&copy);
    owner.impersonate(&mut unprivileged);
    let fix = format!("sudo {} trace -d 1s", copy.display());
    refused(
        unprivileged.args(["trace", "-d", "1s"]),
        &["no privilege", &fix],
    );
}

#[test]
fn what_sudo_drops_still_picks_the_server_and_the_client() {
    let server = Server::new(&[]);
    let (owner, bindir) = (server.installation().owner(), &server.installation().bindir);
    let mut sudo = Command::new("/usr/bin/sudo");
    sudo.env("PGDATA", server.data_directory())
        .env("PGHOST", server.home());
    sudo.env("PGUSER", "postgres")
        .env("PATH", bindir)
        .current_dir("/");
    // Root may run sudo without a rule, and these variables make it look as if the owner had.
    sudo.arg(format!("SUDO_UID={}", owner.uid));
    sudo.arg(format!("SUDO_GID={}", owner.gid));
    sudo.args([
        PGSTRACE,
        "trace",
        "--format",
        "json",
        "--",
        "psql",
        "-c",
        "select 1 as found",
    ]);
    assert_eq!(
        Report::parse(&succeed(&mut sudo)).query("found")["round_trips"],
        1
    );
}

#[test]
fn a_killed_trace_leaves_a_capture_marked_incomplete() {
    let server = Server::new(&[]);
    let trace = Trace::start(&server, &[]);
    server.run(&["select 1 as before_the_kill"]);
    wait_until("the capture has the query", || {
        trace.capture().exists() && trace.replay(&[]).contains("before_the_kill")
    });
    trace.signal(Signal::SIGKILL);
    let report = Report::parse(&trace.replay(&["--format", "json"]));
    assert_eq!(report.query("before_the_kill")["round_trips"], 1);
    assert_eq!(report["quality"]["complete"], false);
    assert!(trace.text(&[]).contains("INCOMPLETE"));
    assert_eq!(server.run(&["select 42"]), "42");
}

#[test]
fn a_trace_that_cannot_start_destroys_nothing() {
    let server = Server::new(&[]);
    let directory = tempfile::tempdir().unwrap();
    let (existing, link) = (
        directory.path().join("existing"),
        directory.path().join("link"),
    );
    fs::write(&existing, "precious").unwrap();
    symlink(&existing, &link).unwrap();

    let to = |path: &std::path::Path| {
        let mut command = server.trace_command();
        command.args(["-d", "100ms", "-o"]).arg(path);
        command
    };
    refused(
        to(&existing).args(["--", "no-such-program"]),
        &["cannot run no-such-program"],
    );
    refused(&mut to(&link), &["link", "regular file"]);
    refused(
        &mut to(&directory.path().join("a/b")),
        &["cannot create", "writable"],
    );
    for impossible in [directory.path().join("x".repeat(300)), existing.join(".")] {
        refused(&mut to(&impossible), &["cannot create"]);
    }
    assert_eq!(fs::read_to_string(&existing).unwrap(), "precious");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);

    succeed(&mut to(&existing));
    succeed(pgstrace().arg("report").arg(&existing));
}

#[test]
fn a_full_table_overflows_with_totals_intact_or_counts_the_loss() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    // The tracers are stopped, so that they cannot drain the kernel's tables before those fill.
    let [mut small, mut tiny] = ["2000", "4"].map(|cells| {
        let trace = Trace::start(&server, &["-e", "sendto", "--cells", cells]);
        trace.signal(Signal::SIGSTOP);
        trace
    });
    for shape in 0..1009 {
        session.column(&format!("select 1 as c{shape}"));
    }
    small.signal(Signal::SIGCONT);
    tiny.signal(Signal::SIGCONT);

    let report = small.finish();
    assert_eq!(report.totals().count(), 1009);
    assert!(report.outside("overflow").count() > 0);
    assert_eq!(
        report["quality"]["unattributed_calls"],
        report.outside("overflow").count()
    );
    assert!(small.text(&[]).contains("OVERFLOW"));

    let report = tiny.finish();
    let lost = report["quality"]["lost_events"].as_u64().unwrap();
    assert!(lost > 0 && report.totals().count() + lost >= 1009);
    assert!(tiny.text(&[]).contains("INCOMPLETE"));
}
