//! What `trace` says and returns when things go wrong, and how it looks in a terminal.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::{PGSTRACE, Report, Server, Terminal, Trace, pgstrace, refused, succeed, text};

#[test]
fn no_server() {
    // In a PID namespace of its own it sees none of the other tests' servers.
    let mut alone = Command::new("unshare");
    alone.args(["--pid", "--fork", "--mount-proc", PGSTRACE, "trace"]);
    refused(
        alone.env_remove("PGDATA"),
        &["no PostgreSQL server is running", "Start one"],
    );
}

#[test]
fn several_servers_or_the_wrong_one() {
    let (first, mut second) = (Server::new(&[]), Server::new(&[]));
    let choice = |server: &Server| format!("-D {}", server.data_directory().display());
    let trace = |arguments: &[&str]| {
        let mut command = pgstrace();
        command.args(["trace", "-d", "100ms"]).args(arguments);
        command
    };
    refused(
        &mut trace(&[]),
        &["several", &choice(&first), &choice(&second)],
    );
    let chosen = succeed(trace(&[]).env("PGDATA", first.data_directory()));
    assert!(chosen.contains(first.data_directory().to_str().unwrap()));

    let pids = [&first, &second].map(|server| server.postmaster_pid().unwrap().to_string());
    refused(
        &mut trace(&["-p", &pids[0], "-p", &pids[1]]),
        &["one cluster at a time"],
    );
    refused(
        &mut trace(&["-p", &std::process::id().to_string()]),
        &["not part of a PostgreSQL"],
    );
    refused(&mut trace(&["-p", "99999999"]), &["no process 99999999"]);
    refused(
        &mut trace(&["-D", "/no/such"]),
        &["/no/such", "No such file", &choice(&first)],
    );
    refused(
        trace(&[]).env("PGDATA", "/etc"),
        &["$PGDATA", "not a PostgreSQL data directory"],
    );
    let worker = first.run(&["select min(pid) from pg_stat_activity where backend_type ~ '^io'"]);
    refused(&mut trace(&["-p", &worker]), &["--role 'io worker'"]);
    refused(
        &mut trace(&["-p", &pids[0], "--role", "backend"]),
        &["unknown role", "checkpointer"],
    );
    second.stop().unwrap();
    refused(
        trace(&["-D"]).arg(second.data_directory()),
        &["no server is running in"],
    );
}

#[test]
fn bad_flags() {
    let bad = |arguments: &[&str], expected: &str| {
        refused(pgstrace().arg("trace").args(arguments), &[expected]);
    };
    bad(&["-e", "pread64,fadvise"], "did you mean fadvise64?");
    bad(&["-e", ""], "unknown syscall");
    bad(&["psql"], "put `--` before it");
    bad(&["-d", "soon"], "such as 500ms");
    bad(&["--slow", "10"], "a number and a unit");
}

#[test]
fn the_commands_status_and_output_are_kept() {
    let server = Server::new(&[]);
    let psql = server.installation().bindir.join("psql");
    let mut trace = server.trace_command();
    trace.args(["--format", "json", "--"]).arg(psql);
    let output = trace
        .args(["-XAtc", "select 6 * 7", "-c", "select 1 / 0"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output.stderr).contains("\n42\n"));
    let report = Report::parse(&text(&output.stdout)).flawless();
    assert_eq!(report.query("$1 * $2")["round_trips"], 1);
    assert_eq!(report.query("$1 / $2")["round_trips"], 1);

    let status = |arguments: &[&str]| server.trace_command().args(arguments).output().unwrap();
    assert_eq!(status(&["--", "sh", "-c", "exit 7"]).status.code(), Some(7));
    assert_eq!(
        status(&["--", "sh", "-c", "kill -9 $$"]).status.code(),
        Some(137)
    );
    // The output is read to its end, so this returns only if the grandchild was stopped too.
    let cut_short = status(&["-d", "0.2", "--", "sh", "-c", "sleep 3600; true"]);
    assert!(cut_short.status.success());
    assert!(text(&cut_short.stdout).contains("the command was stopped"));
}

#[test]
fn an_empty_trace_says_why() {
    let server = Server::new(&[]);
    let mut trace = Trace::start(&server, &[]);
    trace.signal(Signal::SIGTERM);
    assert!(
        trace
            .wait()
            .notes()
            .contains("No query ran during the trace")
    );
    assert!(trace.text(&[]).contains("No query ran during the trace"));

    let mut hung_up = Trace::start(&server, &[]);
    hung_up.signal(Signal::SIGHUP);
    hung_up.wait().flawless();

    let report = Trace::of(&server, &["-e", "mknodat"], || drop(server.run(&[])));
    assert!(
        report
            .notes()
            .contains("none of the syscalls chosen with -e")
    );
}

#[test]
fn a_terminal_gets_a_status_line_below_the_commands_output() {
    let server = Server::new(&[]);
    let directory = server.data_directory();
    let script = format!(
        "{PGSTRACE} trace -d 2m -D {} -- sh -c 'seq 100; read line'",
        directory.display()
    );
    let terminal = Terminal::run(&script, (100, 50));
    terminal.shows(&[" lost | Ctrl-C"]);
    let during = terminal.screen();
    terminal.press(&["Enter"]);
    terminal.shows(&["Quality"]);
    let after = terminal.screen();

    assert!(
        during.lines().last().unwrap().starts_with("tracing "),
        "{during}"
    );
    assert!(during.contains("\n98\n99\n100\n"), "{during}");
    assert!(!after.contains("Ctrl-C"), "{after}");
}
