//! `-v`: the log says what was found and chosen, and gives away no secret.

use std::{fs, process::Command, thread, time::Duration};

use crate::support::{
    PGSTRACE, Report, Server, Terminal, Trace, of_major, pgstrace, succeed, text,
};

/// The standard output and the log of a command that must succeed.
#[track_caller]
fn output_and_log(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let errors = text(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let log = errors.lines().filter(|line| line.starts_with("debug "));
    (
        text(&output.stdout),
        log.map(|line| format!("{line}\n")).collect(),
    )
}

#[track_caller]
fn assert_logged_once(log: &str, lines: &[&str]) {
    for line in lines {
        assert_eq!(log.matches(line).count(), 1, "{line:?} in:\n{log}");
    }
}

#[test]
fn each_step_is_logged_and_no_secret_is() {
    let mut server = Server::with_tables(&["a"]);
    // The scan then has to read the table, which gives --dsn a file to name.
    server.restart_warm(&[]);
    let (pid, major) = (server.postmaster_pid().unwrap(), server.major());
    let (directory, bindir) = (server.data_directory(), &server.installation().bindir);
    let facts = server.run(&[
        "show server_version",
        "select oid from pg_database where datname = 'postgres'",
    ]);
    let (version, database) = facts.split_once('\n').unwrap();
    let version = version.split(' ').next().unwrap();
    let mut mount = Command::new("findmnt");
    let (file_system, _) = output_and_log(mount.args(["-no", "FSTYPE", "-T"]).arg(&directory));

    for (source, why) in [
        ("auto", "source: eBPF, because"),
        ("strace", "source: strace, as --source asks"),
    ] {
        let mut trace = server.trace_command();
        trace.env("PATH", format!("{}:/usr/bin:/bin", bindir.display()));
        trace.args(["-v", "--format", "json", "--raw-text", "--source", source]);
        trace.args([
            "--dsn",
            "password=secret-password application_name=secret-name",
        ]);
        trace.args([
            "--",
            "psql",
            "-Xc",
            "select count(*) from a where padding = 'secret-literal'",
        ]);
        let (report, log) = output_and_log(&mut trace);

        assert!(
            Report::parse(&report)
                .to_string()
                .contains("secret-literal")
        );
        assert!(!log.contains("secret"), "{log}");
        assert_logged_once(
            &log,
            &[
                why,
                &format!(
                    "discovery: postmaster {pid} runs in {}, port 5432\n",
                    directory.display()
                ),
                &format!("discovery: chose postmaster {pid}, because -D"),
                &format!(
                    "server: postmaster {pid} runs {}/postgres,",
                    bindir.display()
                ),
                &format!("server: version {version}, from the binary"),
                "layout: the check of wait events passed",
                &format!("layout: using that of PostgreSQL {major}"),
                &format!("--dsn: connected to PostgreSQL {major} as backend"),
            ],
        );
        assert!(
            log.contains("layout: the check of PgBackendStatus passed"),
            "{log}"
        );
        if source == "auto" {
            assert_logged_once(
                &log,
                &[
                    &format!(
                        "volume: pg_wal is on {},",
                        file_system.lines().last().unwrap()
                    ),
                    &format!("files in the database with oid {database}\n"),
                ],
            );
        }
    }
}

#[test]
fn the_flag_goes_before_or_after_the_command_and_changes_only_standard_error() {
    let server = Server::new(&[]);
    let run = |words: &[&str]| {
        output_and_log(
            pgstrace()
                .args(words)
                .arg("-D")
                .arg(server.data_directory()),
        )
    };
    let (page, log) = run(&["doctor"]);
    assert_eq!(log, "");
    for words in [["-v", "doctor"], ["doctor", "--verbose"]] {
        let (verbose_page, log) = run(&words);
        assert_eq!(verbose_page, page);
        let found = format!(
            "discovery: postmaster {} runs",
            server.postmaster_pid().unwrap()
        );
        assert_logged_once(&log, &[&found, "layout: using"]);
    }
    assert_eq!(run(&["trace", "-d", "100ms"]).1, "");
}

#[test]
fn a_version_that_is_too_old_has_no_layout_tried() {
    let server = Server::on(&of_major(13), &[]);
    let (_, log) = output_and_log(server.trace_command().args(["-v", "-d", "100ms"]));
    assert_logged_once(
        &log,
        &["layout: ", "role and process only: this is PostgreSQL 13"],
    );
}

#[test]
fn a_restart_is_logged_and_the_wait_for_it_is_not() {
    let mut server = Server::new(&[]);
    let old = server.postmaster_pid().unwrap();
    let mut trace = Trace::start(&server, &["-v"]);
    server.stop().unwrap();
    trace.hear("The server stopped");
    // Time for several searches for a new postmaster.
    thread::sleep(Duration::from_millis(500));
    server.restart(&[]);
    let new = server.postmaster_pid().unwrap();
    trace.hear("started again");
    assert_logged_once(
        &trace.said,
        &[
            &format!("restart: postmaster {old} has exited"),
            &format!("restart: postmaster {new} has taken over"),
            &format!("restart: now tracing postmaster {new}"),
            "discovery: chose",
        ],
    );
    let (_, since_stop) = trace.said.split_once("The server stopped").unwrap();
    assert!(!since_stop.contains("discovery:"), "{since_stop}");
    trace.finish();
}

#[test]
fn only_the_first_failed_attempt_to_trace_a_restarted_server_is_logged() {
    let mut server = Server::new(&[]);
    let mut command = Command::new("unshare");
    command.args(["--mount", PGSTRACE, "trace", "-v", "-D"]);
    let mut trace = Trace::spawn(command.arg(server.data_directory()));
    let pid = trace.pid().to_string();
    let in_its_namespace = |script: &str| {
        succeed(Command::new("nsenter").args(["--mount", "-t", &pid, "sh", "-c", script]))
    };
    // Without BTF, each attempt examines the server and then fails to load the probes.
    in_its_namespace("mount -t tmpfs tmpfs /sys/kernel/btf");
    server.restart(&[]);
    trace.hear("restart: trying every");
    let logged = trace.said.len();
    thread::sleep(Duration::from_secs(3));
    in_its_namespace("umount /sys/kernel/btf");
    trace.hear("restart: now tracing");
    assert_eq!(trace.said[..logged].matches("layout: using").count(), 2);
    for repeated in ["layout:", "volume:", "restart: trying"] {
        assert!(!trace.said[logged..].contains(repeated), "{}", trace.said);
    }
    trace.finish();
}

#[test]
fn top_logs_to_a_file_and_never_to_its_screen() {
    let server = Server::new(&[]);
    let top = format!("{PGSTRACE} top -v -D {}", server.data_directory().display());
    let refused = Terminal::run(&format!("{top}; echo status $?"), (120, 24));
    refused.shows(&["status 2"]);
    assert!(refused.screen().contains("2>pgstrace.log"));

    let terminal = Terminal::run(&format!("{top} 2>log; echo status $?"), (80, 24));
    terminal.shows(&["1 Queries", "5 Findings"]);
    assert!(!terminal.screen().contains("debug "));
    let log = fs::read_to_string(terminal.0.path().join("log")).unwrap();
    assert_logged_once(&log, &["discovery: chose", "layout: using"]);
    terminal.press(&["q"]);
    terminal.shows(&["status 0"]);
}

#[test]
fn only_idle_backends_are_left_until_the_trace_has_begun() {
    let server = Server::new(&[]);
    let mut sessions = Vec::from_iter((0..9).map(|_| server.connect()));
    sessions[0].column("begin");
    sessions[1].column("begin");
    for session in &sessions {
        let backend = procfs::process::Process::new(session.pid as i32).unwrap();
        crate::support::wait_until("it sleeps", || backend.stat().unwrap().state == 'S');
    }
    let (json, log) = output_and_log(
        server
            .trace_command()
            .args(["-v", "-d0.2", "--format=json"]),
    );
    assert_logged_once(&log, &["probes: 7 idle backends are left"]);
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    let partial = report["in_flight"].as_array().unwrap();
    for session in &sessions {
        let own = partial.iter().filter(|call| call["pid"] == session.pid);
        assert_eq!(own.count(), 1, "{partial:?}");
    }
}
