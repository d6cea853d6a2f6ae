//! When strace attaches, to what, and that it always lets go.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
};

use nix::sys::signal::Signal;

use crate::support::*;

const STRACE: &[&str] = &["--source", "strace"];

fn is_untraced(server: &Server) -> bool {
    let is_stopped = |pid| {
        procfs::process::Process::new(pid)
            .and_then(|process| process.stat())
            .is_ok_and(|stat| "tT".contains(stat.state))
    };
    !processes_of(server)
        .into_iter()
        .any(|pid| is_traced(pid) || is_stopped(pid))
}

#[test]
fn the_command_starts_after_the_warning_and_with_every_process_attached() {
    let server = Server::new(&["io_workers=3", "cluster_name=a: b"]);
    let _session = server.connect();
    let statuses = processes_of(&server)
        .into_iter()
        .map(|pid| format!("/proc/{pid}/status"));
    let mut command = server.trace_as_owner(STRACE);
    command
        .args(["--format", "json", "--", "grep", "-h", "TracerPid"])
        .args(statuses);
    let output = command.output().unwrap();
    let said = text(&output.stderr);
    let lines: Vec<_> = said.lines().collect();
    assert!(
        lines[0].contains("strace will slow every process") && lines[1].starts_with("Tracing"),
        "{said}"
    );
    let has_tracer = |line: &&str| line.starts_with("TracerPid:") && !line.ends_with("\t0");
    assert!(
        lines.len() > 9 && lines[2..].iter().all(has_tracer),
        "{said}"
    );

    let report = Report::parse(&text(&output.stdout)).flawless();
    let roles: Vec<_> = report
        .list("in_flight")
        .iter()
        .map(|call| call["role"].as_str().unwrap())
        .collect();
    for role in ["postmaster", "io worker", "checkpointer", "client backend"] {
        assert!(roles.contains(&role), "{roles:?}");
    }
    assert!(is_untraced(&server));
}

#[test]
fn however_it_ends_the_server_runs_on_untraced() {
    let server = Server::new(&[]);
    let mut load = server.client("pgbench");
    let script = server.home().join("script");
    fs::write(&script, "select 1").unwrap();
    let mut load = load
        .args(["-n", "-c2", "-T600", "-f"])
        .arg(script)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    for flags in [STRACE, &["--source", "strace", "--protocol-only"]] {
        for ending in [
            Signal::SIGKILL,
            Signal::SIGTERM,
            Signal::SIGHUP,
            Signal::SIGQUIT,
            Signal::SIGTSTP,
        ] {
            let trace = Trace::spawn(server.trace_as_owner(flags).current_dir(server.home()));
            assert!(!is_untraced(&server));
            trace.signal(ending);
            wait_until("the server is untraced", || is_untraced(&server));
        }
    }
    // The worst case: strace is blocked on its output, with the server held.
    let trace = Trace::spawn(&mut server.trace_as_owner(STRACE));
    trace.signal(Signal::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_millis(200));
    trace.signal(Signal::SIGKILL);
    wait_until("the server is untraced", || is_untraced(&server));

    let mut trace = Trace::spawn(&mut server.trace_as_owner(STRACE));
    signal(
        tracer_of(processes_of(&server)[0]).unwrap(),
        Signal::SIGKILL,
    );
    let report = trace.wait();
    assert!(
        report["quality"]["complete"] == false && report.notes().contains("strace ended before")
    );

    assert!(is_untraced(&server) && load.try_wait().unwrap().is_none());
    load.kill().unwrap();
    load.wait().unwrap();
}

#[test]
fn a_command_that_outlives_a_killed_pgstrace_does_not_hold_the_server() {
    let server = Server::new(&[]);
    let marker = server.home().join("pid");
    let script = format!("echo $$ > {}; exec sleep 600", marker.display());
    let mut command = server.trace_as_owner(STRACE);
    let mut child = command
        .args(["--", "sh", "-c", &script])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let sleeper = || fs::read_to_string(&marker).ok()?.trim().parse().ok();
    wait_until("the command runs", || sleeper().is_some());
    child.kill().unwrap();
    child.wait().unwrap();
    wait_until("the server is untraced", || is_untraced(&server));
    signal(sleeper().unwrap(), Signal::SIGKILL);
}

#[test]
fn auto_uses_strace_for_a_backend_and_leaves_the_others_alone() {
    let mut server = Server::with_tables(&["a", "b"]);
    server.restart(&["io_workers=3"]);
    let (mut chosen, mut other) = (server.connect(), server.connect());
    chosen.warm_up("a");
    let mut trace = Trace::spawn(&mut server.trace_as_owner(&["-p", &chosen.pid.to_string()]));
    assert!(
        trace.said.contains("so strace is used") && trace.said.contains("io workers"),
        "{}",
        trace.said
    );
    assert!(!is_traced(other.pid as i32) && !is_traced(server.postmaster_pid().unwrap() as i32));
    other.blocks_read("select sum(id) from b where k < 1000");
    let blocks = chosen.blocks_read("select sum(id) from a where k < 1000");
    let report = trace.finish().flawless();
    assert_eq!(report.blocks("from a"), blocks);
    assert_eq!(report.totals().relation_reads().sum("bytes"), blocks * 8192);
    assert_eq!(report.texts().len(), 1);
}

#[test]
fn under_p_an_io_worker_that_starts_later_makes_the_trace_incomplete() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let mut trace = Trace::start(
        &server,
        &["--source", "strace", "-p", &session.pid.to_string()],
    );
    let setting = if server.major() >= 19 {
        "io_min_workers"
    } else {
        "io_workers"
    };
    server.run(&[
        &format!("alter system set {setting} = 5"),
        "select pg_reload_conf()",
    ]);
    wait_until("the pool has grown", || {
        session.number("select count(*) from pg_stat_activity where backend_type = 'io worker'")
            == 5
    });
    assert!(
        trace
            .finish()
            .notes()
            .contains("An io worker that started during the trace")
    );
    assert_eq!(trace.check(&["reads.count < 9999"]), 3);
}

#[test]
fn auto_asks_before_it_puts_a_cluster_under_ptrace() {
    let server = Server::new(&[]);
    let postmaster = server.postmaster_pid().unwrap().to_string();
    for flags in [&["-d", "1"][..], &["-d", "1", "-p", &postmaster]] {
        refused(
            &mut server.trace_as_owner(flags),
            &["  sudo /", "trace --source strace -D", "of its throughput"],
        );
    }
    let tmux = |arguments: &[&str]| {
        let mut command = Command::new("tmux");
        server.installation().owner().impersonate(&mut command);
        command
            .args(["-f", "/dev/null", "-S"])
            .arg(server.home().join("tmux"));
        succeed(
            command
                .env_remove("SUDO_UID")
                .env("SHELL", "/bin/sh")
                .args(arguments),
        )
    };
    let trace = format!(
        "{} trace -d 0.2 -D {}",
        server.shared_program().display(),
        server.data_directory().display()
    );
    tmux(&[
        "new-session",
        "-d",
        "-x",
        "200",
        "-y",
        "100",
        &format!("{trace}; {trace}; sleep 120"),
    ]);
    let count = |part: &str| tmux(&["capture-pane", "-p"]).matches(part).count();
    wait_until("it asks", || count("[y/N]") == 1);
    tmux(&["send-keys", "Enter"]);
    wait_until("it asks again", || count("[y/N]") == 2);
    let after_no = (
        count("Tracing"),
        count("--source strace"),
        is_untraced(&server),
    );
    tmux(&["send-keys", "y", "Enter"]);
    wait_until("the report is printed", || count("by strace") == 1);
    tmux(&["kill-server"]);
    assert_eq!(after_no, (0, 1, true));
}

#[test]
fn each_obstacle_has_its_own_message() {
    let server = Server::new(&[]);
    refused(
        server.trace_as_owner(STRACE).env("PATH", server.home()),
        &["strace is not installed"],
    );

    let session = server.connect();
    let mut rival = Command::new("strace")
        .args(["-qo/dev/null", &format!("-p{}", session.pid)])
        .spawn()
        .unwrap();
    wait_until("the other strace has attached", || {
        is_traced(session.pid as i32)
    });
    refused(
        &mut server.trace_as_owner(STRACE),
        &[&format!(
            "{} is already traced, by process {} (strace)",
            session.pid,
            rival.id()
        )],
    );
    rival.kill().unwrap();
    rival.wait().unwrap();

    let mut other_user = Command::new("setpriv");
    other_user
        .args([
            "--reuid=1",
            "--regid=1",
            "--clear-groups",
            "--inh-caps=-all",
        ])
        .arg(server.shared_program());
    fs::set_permissions(server.home(), fs::Permissions::from_mode(0o755)).unwrap();
    refused(
        other_user.args([
            "trace",
            "--source",
            "strace",
            "-p",
            &session.pid.to_string(),
        ]),
        &["only its owner or root", "sudo -u "],
    );
    assert!(is_untraced(&server));
}

/// Not every kernel has Yama, and its setting is the whole machine's. So a private mount shows the
/// setting, and a stand-in for strace fails as the real one does under it.
#[test]
fn yama_is_named_when_it_forbids_attaching() {
    let server = Server::new(&[]);
    let stand_in = server.home().join("strace");
    let script = "#!/bin/sh\necho 'strace: attach: ptrace(PTRACE_SEIZE, 1): Operation not permitted' >&2; exit 1";
    succeed(
        Command::new("sh")
            .args(["-c", "echo \"$1\" > $0; chmod 755 $0"])
            .arg(&stand_in)
            .arg(script),
    );
    let owner = server.installation().owner();
    for (scope, expected) in [
        (0, "In a container"),
        (1, "sysctl kernel.yama.ptrace_scope=0"),
        (3, "until it reboots"),
    ] {
        let script = format!(
            "mount -t tmpfs none /proc/sys/kernel && mkdir /proc/sys/kernel/yama && \
             echo {scope} > /proc/sys/kernel/yama/ptrace_scope && PATH={}:$PATH && \
             exec chroot --userspec={}:{} / {} trace --source strace -D {}",
            server.home().display(),
            owner.uid,
            owner.gid,
            server.shared_program().display(),
            server.data_directory().display()
        );
        refused(
            Command::new("unshare")
                .args(["--mount", "sh", "-c", &script])
                .env_remove("SUDO_UID"),
            &[expected],
        );
    }
}

#[test]
fn under_p_a_parallel_query_has_no_count_of_its_reads() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&[
        "max_parallel_workers_per_gather=2",
        "debug_parallel_query=on",
    ]);
    let mut session = server.connect();
    let mut trace = Trace::spawn(&mut server.trace_as_owner(&["-p", &session.pid.to_string()]));
    session.number("select count(*) from a");
    assert_null(trace.finish().query("from a"), "reads");
    assert_eq!(trace.check(&["reads.bytes < 1MB"]), 3);

    let worker =
        session.number("select min(pid) from pg_stat_activity where backend_type = 'io worker'");
    refused(
        &mut server.trace_as_owner(&["-p", &worker.to_string()]),
        &["is a worker for other"],
    );
}
