//! pgstrace is killed, runs out of disk, or loses its reader.

use std::{
    fs,
    process::{Command, Stdio},
};

use nix::sys::signal::Signal;

use crate::support::{Report, Server, Trace, Volume, pgstrace, succeed, text, wait_until};

#[derive(Debug, PartialEq)]
enum Loaded {
    Program(u32),
    Map(u32),
}

/// What a process holds in the kernel.
fn loaded_by(pid: u32) -> Vec<Loaded> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let all: String = files
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
        .collect();
    let entry = |line: &str| match line.split_once(":\t")? {
        ("prog_id", id) => Some(Loaded::Program(id.parse().ok()?)),
        ("map_id", id) => Some(Loaded::Map(id.parse().ok()?)),
        _ => None,
    };
    all.lines().filter_map(entry).collect()
}

fn exists(loaded: &Loaded) -> bool {
    match *loaded {
        Loaded::Program(id) => aya::programs::loaded_programs()
            .flatten()
            .any(|program| program.id() == id),
        Loaded::Map(id) => aya::maps::MapInfo::from_id(id).is_ok(),
    }
}

#[test]
fn killed_under_load_it_leaves_nothing_loaded_and_the_server_unaware() {
    let server = Server::new(&["fsync=off"]);
    server.run(&["create table t (n int)"]);
    let trace = Trace::start(&server, &[]);
    let loaded = loaded_by(trace.pid());
    assert!(loaded.len() > 20 && loaded.iter().all(exists));
    let log = || fs::read_to_string(server.home().join("log")).unwrap();
    let (before, mut session, mut sent) = (log(), server.connect(), 0);
    let mut insert = || {
        session.column("insert into t values (1)");
        sent += 1;
    };
    wait_until("the capture has the query", || {
        insert();
        trace.capture().exists() && trace.replay(&[]).contains("round trip")
    });
    trace.signal(Signal::SIGKILL);
    wait_until("the kernel has dropped it all", || {
        insert();
        !loaded.iter().any(exists)
    });
    assert_eq!(session.number("select count(*) from t"), sent);
    assert_eq!(log(), before);
    let report = Report::parse(&trace.replay(&["--format", "json"]));
    assert!((1..=sent).contains(&report.query("insert")["round_trips"].as_u64().unwrap()));
    assert_eq!(report["quality"]["complete"], false);
    assert_eq!(trace.check(&["fdatasync.count == 0"]), 3);
}

#[test]
fn a_full_disk_ends_the_trace_with_its_report_and_a_capture_that_opens() {
    let (volume, server) = (Volume::ext4(), Server::new(&[]));
    let capture = volume.path().join("capture");
    let mut trace = server.trace_command();
    trace
        .args(["--format", "json", "-d", "2m", "-o"])
        .arg(&capture);
    let trace = trace
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("it has begun", || capture.exists());
    let fill = Command::new("fallocate")
        .args(["-l", "1G"])
        .arg(volume.path().join("filler"))
        .output();
    assert!(!fill.unwrap().status.success());
    let _ = fs::write(volume.path().join("rest"), vec![1; 64 << 20]);
    let mut session = server.connect();
    (0..211).for_each(|n| drop(session.column(&format!("select 1 as c{n}"))));
    let output = trace.wait_with_output().unwrap();
    let said = text(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{said}");
    assert!(
        said.contains("No space left") && said.contains("make room"),
        "{said}"
    );
    assert!(!Report::parse(&text(&output.stdout)).texts().is_empty());
    assert!(succeed(pgstrace().arg("report").arg(&capture)).contains("INCOMPLETE"));

    // With no room at all, an earlier capture is kept.
    let earlier = fs::read(&capture).unwrap();
    crate::support::refused(
        server.trace_command().args(["-d1", "-o"]).arg(&capture),
        &["make room"],
    );
    assert_eq!(fs::read(&capture).unwrap(), earlier);
}

#[test]
fn without_a_reader_or_room_for_the_report_the_capture_is_whole() {
    let server = Server::new(&[]);
    let capture = server.home().join("capture");
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let full = || Stdio::from(fs::File::options().write(true).open("/dev/full").unwrap());
    for (format, stdout, status) in [
        ("text", closed(), 0),
        ("json", closed(), 0),
        ("text", full(), 2),
        ("json", full(), 2),
    ] {
        let mut trace = server.trace_command();
        trace
            .args(["-d", "100ms", "--format", format, "-o"])
            .arg(&capture);
        let ended = trace.stdout(stdout).stderr(closed()).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{format}");
        assert!(succeed(pgstrace().arg("report").arg(&capture)).contains("Quality  complete"));
        fs::remove_file(&capture).unwrap();
    }
}
