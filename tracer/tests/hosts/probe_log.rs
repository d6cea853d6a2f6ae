//! What `-v` says of the probes, and what a user sees when the kernel refuses them.

use std::{fs, process::Command, time::Instant};

use object::{Object, ObjectSection};
use pgstrace_ebpf::abi::counter::LINES_PER_SECOND;

use crate::support::{Report, Server, Trace, pgstrace, processes_of, text};

/// Traces `work`, and returns the report with all of standard error.
fn logged(server: &Server, arguments: &[&str], work: impl FnOnce()) -> (Report, String) {
    let mut trace = Trace::start(server, arguments);
    work();
    let report = trace.finish();
    (report, trace.said.clone())
}

fn shortfall(report: &Report, name: &str) -> u64 {
    report["quality"]["shortfalls"][name].as_u64().unwrap()
}

/// The pids in the lines that end with `message`, and how many more such lines were suppressed.
fn failures(log: &str, message: &str) -> (Vec<u32>, u64) {
    let after = |word: &'static str| {
        let lines = log.lines().filter(|line| line.ends_with(message));
        lines.filter_map(move |line| line.split_once(word)?.1.split([' ', ':']).next())
    };
    let pids = after(" pid ").map(|pid| pid.parse().unwrap());
    let suppressed = after(" suppressed ").map(|count| count.parse::<u64>().unwrap());
    (pids.collect(), suppressed.sum())
}

#[test]
fn each_probe_is_attached_or_skipped_with_a_reason() {
    let server = Server::new(&[]);
    let (_, log) = logged(&server, &["-v", "-e", "sendto", "--cells", "2018"], || {});
    for expected in [
        "attached on_enter at sys_enter",
        "attached on_fork at sched_process_fork",
        "skipped on_bio_queue at block_bio_queue: it needs every syscall",
        "skipped on_switch at sched_switch: the server's io_method is not io_uring",
        "map CELLS_A: max_entries 1009,",
    ] {
        assert!(log.contains(expected), "{expected}: {log}");
    }
}

#[test]
fn a_full_table_is_logged_at_a_limited_rate_and_only_on_request() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let mut work = || (0..2003).for_each(|n| drop(session.column(&format!("select 'hush' c{n}"))));

    let (report, said) = logged(&server, &["--cells", "4"], &mut work);
    assert!(shortfall(&report, "cells_dropped") > 0);
    assert!(
        said.lines().count() == 1 && said.starts_with("Tracing"),
        "{said}"
    );

    let started = Instant::now();
    let (report, log) = logged(&server, &["-v", "--cells", "4"], &mut work);
    let (pids, suppressed) = failures(&log, "so a call is in no total");
    assert_eq!(
        pids.len() as u64 + suppressed,
        shortfall(&report, "cells_dropped")
    );
    // The trace overlaps two more of the kernel's seconds, and each CPU can race for a last line.
    let cpus = std::thread::available_parallelism().unwrap().get() as u64;
    let most = (started.elapsed().as_secs() + 2) * (LINES_PER_SECOND + cpus);
    assert!(pids.len() as u64 <= most && suppressed > 0, "{log}");
    // One summary a second and one at the end, for calls and for measures.
    let summaries = log.matches("suppressed").count() as u64;
    assert!(summaries <= 2 * (started.elapsed().as_secs() + 1), "{log}");
    assert!(!pids.is_empty() && !log.contains("hush"), "{log}");
}

#[test]
fn a_process_that_finds_no_room_is_named() {
    let server = Server::new(&[]);
    let room = processes_of(&server).len().to_string();
    let mut sessions = Vec::new();
    let (report, log) = logged(&server, &["-v", "--max-tasks", &room], || {
        sessions.extend((0..5).map(|_| server.connect()));
    });
    let (pids, suppressed) = failures(&log, "so a new process is not traced");
    assert_eq!(
        (pids.len() as u64, suppressed),
        (shortfall(&report, "processes_dropped"), 0)
    );
    // A process that was exiting at the start may have left room for the first.
    for session in &mut sessions[2..] {
        let pid = session.column("select pg_backend_pid()")[0]
            .parse()
            .unwrap();
        assert!(pids.contains(&pid), "{pid}: {log}");
    }
}

/// A copy of pgstrace whose exec probe reads an unset register just before it returns.
fn program_with_a_bad_probe() -> Vec<u8> {
    const EXIT: u8 = 0x95;
    const R0_FROM_R5: [u8; 8] = [0xbf, 0x50, 0, 0, 0, 0, 0, 0];
    let probes = include_bytes!("../../src/source/ebpf/probes.bpf.o");
    let object = object::File::parse(&probes[..]).unwrap();
    let section = object.section_by_name("tp_btf/sched_process_exec").unwrap();
    let mut instructions = section.data().unwrap().chunks(8);
    let exit = instructions.position(|bytes| bytes[0] == EXIT).unwrap();
    let mut program = fs::read(pgstrace().get_program()).unwrap();
    let start =
        memchr::memmem::find(&program, probes).unwrap() + section.file_range().unwrap().0 as usize;
    program[start + (exit - 1) * 8..][..8].copy_from_slice(&R0_FROM_R5);
    program
}

#[test]
fn a_refused_probe_shows_the_verifiers_log() {
    let server = Server::new(&[]);
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (bytes, program) = (
        directory.path().join("bytes"),
        directory.path().join("pgstrace"),
    );
    fs::write(&bytes, program_with_a_bad_probe()).unwrap();
    // A file that this process wrote could still be open in another test's fork, and not run.
    crate::support::succeed(Command::new("install").args([&bytes, &program]));
    let refusal = |more: &[&str]| {
        let mut command = Command::new(&program);
        let output = command
            .args(server.trace_command().get_args())
            .args(more)
            .output()
            .unwrap();
        assert!(!output.status.success());
        text(&output.stderr)
    };

    let (error, log) = (refusal(&[]), refusal(&["-v"]));
    for expected in [
        "the kernel refused pgstrace's probes",
        "sched_process_exec",
        "R5 !read_ok",
    ] {
        assert!(error.contains(expected), "{expected}: {error}");
    }
    // Only the whole log reaches back to the program's first instruction.
    assert!(
        error.lines().count() < 35 && !error.contains("\n0: "),
        "{error}"
    );
    assert!(
        log.contains("refused: 0: ") && log.contains("refused: R5 !read_ok"),
        "{log}"
    );
    assert!(
        log.contains("skipped on_enter at sys_enter: the kernel refused on_exec"),
        "{log}"
    );
}
