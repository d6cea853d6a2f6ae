//! `experiment`, and `diff` on its runs. The effects are tenfold, so that no load can hide them.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    SCAN, run_alone,
    support::{
        Background, Server, Trace, assert_null, number, pgstrace, refused, signal, succeed, text,
        wait_until,
    },
};

const SLEEP: &str = "select pg_sleep(current_setting('test.pause')::float)";

/// It is not told where the server listens. `flags` is split as a shell would.
fn experiment(server: &Server, flags: &str) -> Command {
    let mut command = pgstrace();
    let path = format!("{}:/usr/bin:/bin", server.installation().bindir.display());
    command
        .env("PATH", path)
        .env("PGUSER", "postgres")
        .current_dir(server.home());
    command
        .args(["experiment", "-D", "data"])
        .args(shlex::split(flags).unwrap());
    command
}

fn parse(command: &mut Command) -> Value {
    serde_json::from_str(&succeed(command)).unwrap()
}

fn diff(server: &Server, flags: &str) -> Command {
    let mut command = pgstrace();
    command
        .current_dir(server.home())
        .arg("diff")
        .args(flags.split(' '));
    command
}

fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

/// All that a restart could change, but the pid.
fn state(server: &Server) -> Vec<String> {
    let pid = server.restarted_postmaster().expect("the server is down");
    let process = ["cmdline", "limits", "cgroup"].map(|name| format!("/proc/{pid}/{name}").into());
    let files = ["postgresql.conf", "postgresql.auto.conf", "postmaster.opts"]
        .map(|name| server.data_directory().join(name));
    let mut state = Vec::from_iter(
        process
            .iter()
            .chain(&files)
            .map(|path| fs::read_to_string(path).unwrap()),
    );
    let process = procfs::process::Process::new(pid as i32).unwrap();
    let environment = std::collections::BTreeMap::from_iter(process.environ().unwrap());
    let log = fs::read_link(format!("/proc/{pid}/fd/2")).unwrap();
    state.push(format!("{:?} {environment:?} {log:?}", process.uid()));
    state
}

#[test]
fn a_sessions_setting_gets_a_verdict_and_a_reason_and_diff_repeats_them() {
    let _alone = run_alone();
    let server = Server::new(&["archive_command=echo hunter2"]);
    // Another client's queries must not get into the explanation.
    let (mut other, pid) = (server.connect(), server.restarted_postmaster());
    let flags = format!(
        "--set test.pause=0.01,0.5 --set 'search_path=\"a, b\"' --rounds 4 -o runs --format json -- psql -c \"{SLEEP}\""
    );
    let report = std::thread::scope(|scope| {
        let running = scope.spawn(|| parse(&mut experiment(&server, &flags)));
        while !running.is_finished() {
            other.column("select 'other', pg_sleep(0.02)");
        }
        running.join().unwrap()
    });
    assert_eq!(server.restarted_postmaster(), pid);
    let found = &report["comparisons"][0];
    assert_eq!(
        (&found["variant"], &found["verdict"]),
        (&json!("test.pause=0.5"), &json!("slower")),
        "{report}"
    );
    let [low, ratio, high] = ["ratio_low", "ratio", "ratio_high"].map(|key| number(&found[key]));
    assert!(1.0 < low && low < ratio && ratio < high, "{found}");
    assert!(number(&found["parts_change_ns"]["other"]) > 3e8, "{found}");
    assert_eq!(report["queries"].as_array().unwrap().len(), 1);
    assert_eq!(report["queries"][0]["round_trips"], json!([4, 4]));
    assert_eq!(report["settings_are_pg_settings"], true);

    let runs = server.home().join("runs");
    assert_eq!(names_in(&runs), ["1-test.pause=0.01", "2-test.pause=0.5"]);
    assert_eq!(names_in(&runs.join("2-test.pause=0.5")).len(), 5);
    let kept = report["settings_compared"].as_array().unwrap();
    assert!(kept.contains(&json!("search_path")) && !kept.contains(&json!("archive_command")));
    let both = "runs/1-test.pause=0.01 runs/2-test.pause=0.5";
    let again = parse(&mut diff(&server, &format!("--format=json {both}")));
    assert_eq!(again["comparisons"], report["comparisons"]);
    let page = succeed(&mut diff(&server, &format!("--format=html {both}")));
    assert_eq!(
        (
            page.matches("<circle").count(),
            page.matches("class=\"waterfall\"").count()
        ),
        (16, 1)
    );
    let page = succeed(&mut diff(&server, both));
    assert!(
        page.lines().all(|line| line.chars().count() <= 100),
        "{page}"
    );

    // A filter keeps a part of what was timed, so the captures decide.
    for filter in [
        "--query=pg_sleep",
        "--from=0s",
        "--user=postgres --application=pgstrace-experiment",
    ] {
        let part = parse(&mut diff(
            &server,
            &format!("--format=json {filter} {both}"),
        ));
        assert_eq!(part["measure"], "query_time", "{filter}");
        assert_eq!(part["comparisons"][0]["verdict"], "slower", "{filter}");
        assert_eq!(part["queries"][0]["round_trips"], json!([4, 4]), "{filter}");
    }
    let single = both.replace(' ', "/round-001.pgstrace ") + "/round-001.pgstrace";
    let single = &parse(&mut diff(&server, &format!("--format=json {single}")))["comparisons"][0];
    assert_eq!(single["verdict"], "cannot_tell");
    assert_null(single, "ratio_low ratio_high");
    refused(&mut experiment(&server, &flags), &["runs is not empty"]);
    refused(&mut diff(&server, "runs runs"), &["no capture", "runs/*"]);
}

#[test]
fn a_command_of_fixed_time_is_judged_by_its_work() {
    let _alone = run_alone();
    let server = Server::new(&[]);
    fs::write(server.home().join("sleep.sql"), SLEEP).unwrap();
    // With its output hidden, only the server's count shows the work.
    for (command, measure) in [
        ("pgbench -n -T1 -f sleep.sql", "pgbench_throughput"),
        (
            "sh -c 'pgbench -n -T1 -f sleep.sql >/dev/null'",
            "server_throughput",
        ),
    ] {
        let flags =
            format!("--set test.pause=0.03,0.001 --rounds 1 --no-trace --format json -- {command}");
        let report = parse(&mut experiment(&server, &flags));
        assert_eq!(report["measure"], measure, "{report}");
        let run = &report["variants"][0]["runs"][0];
        // At most 34 fit in the second, and pgbench makes a few of its own.
        assert!(number(&run["transactions"]) <= 40.0, "{run}");
        assert!(number(&report["comparisons"][0]["ratio"]) < 0.5, "{report}");
        assert_null(&report["comparisons"][0], "parts_change_ns traced");
    }
}

#[test]
fn restarts_apply_each_variant_cold_and_leave_the_server_as_it_was() {
    let _alone = run_alone();
    let server = Server::with_tables(&["a"]);
    let before = state(&server);
    let flags = format!(
        "--set io_method=sync,worker --restart --cold --rounds 2 --format json -- psql -c '{SCAN}'"
    );
    let report = parse(&mut experiment(&server, &flags));
    assert_eq!(state(&server), before);
    // Connecting is one transaction, and the scan another.
    assert_eq!(report["variants"][0]["runs"][0]["transactions"], 2);
    assert_eq!(report["settings"]["io_method"], json!(["sync", "worker"]));
    assert_eq!(report["applied"][0]["confirmed_by_trace"], true);
    let calls = &report["comparisons"][0]["syscalls_change"];
    assert!(
        number(&calls["fadvise64"]) < -500.0 && number(&calls["kill"]) > 0.0,
        "{calls}"
    );
    let fetched = &report["queries"][0]["per_round_trip"]["reads.device_bytes"]["values"];
    assert!(
        number(&fetched[0]) > 7e6 && number(&fetched[1]) > 7e6,
        "{fetched}"
    );

    // Each value is valid, and together they keep the server from starting.
    let flags = "--set max_connections=20,2 --restart --no-trace -- psql -c select";
    refused(
        &mut experiment(&server, flags),
        &["will not start with max_connections=2", "reserved"],
    );
    assert_eq!(state(&server), before);

    // The fourth run is the first that is timed, and the fifth fails.
    let script =
        "echo >> count; psql -c select && test $(wc -l < count) -lt 5 || { echo broken; exit 7; }";
    let flags = format!("--set io_workers=1,2 --restart --no-trace -o kept -- sh -c '{script}'");
    let output = experiment(&server, &flags).output().unwrap();
    assert_eq!(output.status.code(), Some(7), "{}", text(&output.stderr));
    assert!(text(&output.stderr).contains("broken") && text(&output.stdout).contains("Stopped"));
    let kept = parse(&mut diff(
        &server,
        "--format=json kept/1-io_workers=1 kept/2-io_workers=2",
    ));
    let runs = |at: usize| kept["variants"][at]["runs"].as_array().unwrap().len();
    assert_eq!(runs(0) + runs(1), 1);
    assert_eq!(state(&server), before);
}

#[test]
fn ctrl_c_puts_the_server_back_and_after_a_kill_the_printed_command_does() {
    let _alone = run_alone();
    let server = Server::new(&["logging_collector=on", "cluster_name=it's one"]);
    let (home, show) = (server.home(), || {
        server.run(&["show io_workers", "show cluster_name"])
    });
    let before = show();
    for how in [Signal::SIGINT, Signal::SIGKILL] {
        let script = "touch began; while test -e began; do sleep 0.05; done";
        let mut command = experiment(
            &server,
            &format!("--set io_workers=1,2 --restart -- sh -c '{script}'"),
        );
        command
            .stdout(Stdio::null())
            .stderr(fs::File::create(home.join("said")).unwrap());
        let mut running = Background(command.spawn().unwrap());
        wait_until("the command has begun", || home.join("began").exists());
        assert_ne!(show(), before);
        signal(running.0.id(), how);
        let status = running.0.wait().unwrap();
        fs::remove_file(home.join("began")).unwrap();
        if how == Signal::SIGKILL {
            let said = fs::read_to_string(home.join("said")).unwrap();
            let restore = said.lines().find(|line| line.contains("pg_ctl")).unwrap();
            // The sandbox's log is root's, which `pg_ctl -l` could not open.
            let owner = server.installation().owner().uid.as_raw();
            std::os::unix::fs::chown(home.join("log"), Some(owner), None).unwrap();
            succeed(Command::new("sh").args(["-c", restore]).current_dir("/"));
        } else {
            assert_eq!(status.code(), Some(130));
        }
        assert_eq!(show(), before);
    }
}

#[test]
fn what_is_wrong_or_unsafe_is_refused_before_anything_runs() {
    let _alone = run_alone();
    let server = Server::new(&[]);
    let pid = server.restarted_postmaster();
    let refuse = |flags: &str, expected: &[&str]| {
        refused(
            &mut experiment(&server, &format!("{flags} -- touch ran")),
            expected,
        );
        assert!(!server.home().join("ran").exists() && server.restarted_postmaster() == pid);
    };
    refuse("--set work_men=1MB,2MB", &["did you mean work_mem?"]);
    refuse(
        "--set io_metod=sync,worker --prepare 'touch ran {io_metod}'",
        &["did you mean io_method?"],
    );
    refuse(
        "--set work_mem=4MB,lots",
        &["work_mem=lots", "invalid value"],
    );
    refuse("--set work_mem=4MB", &["only one variant"]);
    refuse(
        "--set io_method=sync,worker",
        &["needs a restart", "--restart"],
    );
    refuse("--set io_workers=1,2", &["needs a reload", "--prepare"]);
    refuse(
        "--set io_method=sync,wroker --restart",
        &["wroker", "sync, worker"],
    );
    refuse(
        "--set io_workers=1,99 --prepare 'touch ran {io_workers}'",
        &["1 to 32"],
    );
    refuse("--set port=1,2 --restart", &["cannot be varied"]);
    refuse("--set block_size=1,2 --restart", &["is fixed"]);
    let other = server.connect();
    refuse(
        "--set io_workers=1,2 --restart",
        &["other clients", &format!("pid {}", other.pid)],
    );
    drop(other);
    fs::write(server.data_directory().join("patroni.dynamic.json"), "{}").unwrap();
    refuse(
        "--set io_workers=1,2 --restart",
        &["Patroni manages", "--prepare"],
    );
}

#[test]
fn a_setting_that_is_not_in_force_stops_the_experiment() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    server.restart(&["shared_buffers=1MB"]);
    let stopped = |flags: &str, expected: &str| {
        let output = experiment(&server, &format!("--rounds 1 {flags}"))
            .output()
            .unwrap();
        let said = text(&output.stderr);
        assert!(
            output.status.code() == Some(2) && said.contains(expected),
            "{said}"
        );
    };
    let own = format!("psql -c 'set effective_io_concurrency = 5' -c '{SCAN}'");
    stopped(
        &format!("--set effective_io_concurrency=0,16 -- {own}"),
        "was 5 in the command's backends",
    );
    stopped(
        "--set work_mem=1MB,2MB -- env -u PGOPTIONS -u PGAPPNAME psql -c select",
        "ignores PGOPTIONS",
    );
    stopped("--set work_mem=1MB,2MB -- true", "did not connect");
    fs::write(server.home().join("wrong.sql"), "select 1/0").unwrap();
    stopped(
        "--set work_mem=1MB,2MB -- psql -f wrong.sql",
        "division by zero",
    );
    stopped(
        "--set io_workers=1,2 --prepare 'true {io_workers}' -- psql -c select",
        "io_workers=1 is not in force",
    );
}

#[test]
fn prepare_applies_each_variant_with_its_value_quoted_and_then_the_servers_own() {
    let _alone = run_alone();
    let server = Server::new(&[]);
    let prepare = "echo {word} >> words; psql -c \"alter system set io_workers = '{io_workers}'\" -c 'select pg_reload_conf()'";
    let mut command = experiment(&server, "--rounds 1 --no-trace --cold --prepare");
    command.args([
        prepare,
        "--variant",
        "io_workers=1 word=a",
        "--variant",
        "io_workers=2 'word=$(touch ran); b'",
    ]);
    let page = succeed(command.args(["--", "psql", "-c", "select"]));
    assert!(
        page.contains("io_workers through --prepare, confirmed by the server")
            && page.contains("shared buffers stay warm"),
        "{page}"
    );
    let words = fs::read_to_string(server.home().join("words")).unwrap();
    assert!(
        words.starts_with("a\n$(touch ran); b\n") && !server.home().join("ran").exists(),
        "{words}"
    );
    wait_until("the setting is back", || {
        server.run(&["show io_workers"]) == "3"
    });
}

#[test]
fn a_findings_experiment_runs_as_it_is_pasted() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    server.restart(&["io_method=sync", "effective_io_concurrency=0"]);
    let trace = Trace::of(&server, &[], || {
        drop(server.run(&["select sum(id) from a where k < 3000"]))
    });
    let mut findings = trace["findings"].as_array().unwrap().iter();
    let finding = findings
        .find(|finding| finding["id"] == "fadvise-absent")
        .unwrap();
    let line = finding["experiment"].as_str().unwrap();
    fs::write(server.home().join("workload.sql"), SCAN).unwrap();
    let (_, flags) = line.split_once("/data ").unwrap();
    let report = parse(&mut experiment(
        &server,
        &format!("--rounds 1 --format json {flags}"),
    ));
    assert_eq!(report["applied"][0]["confirmed_by_trace"], true);
    assert!(
        number(&report["comparisons"][0]["syscalls_change"]["fadvise64"]) > 500.0,
        "{report}"
    );
}

#[test]
fn diff_says_which_settings_it_compared_and_ranks_by_total_time() {
    let _alone = run_alone();
    let mut server = Server::new(&[]);
    for (name, cost, once) in [("a", 1, 0.01), ("b", 2, 0.2)] {
        server.restart_warm(&[&format!("random_page_cost={cost}")]);
        let workload = "select 'workload', pg_sleep(0.02);\n".repeat(20);
        fs::write(
            server.home().join("run.sql"),
            format!("{workload}select pg_sleep({once})"),
        )
        .unwrap();
        for (file, flags) in [
            (name.to_owned(), &[][..]),
            (format!("{name}-dsn"), &["--dsn="]),
        ] {
            let mut trace = server.trace_command();
            trace
                .current_dir(server.home())
                .args(flags)
                .args(["-o", &file, "--"]);
            succeed(
                trace
                    .arg(server.installation().bindir.join("psql"))
                    .args(["-f", "run.sql"]),
            );
        }
    }
    let short = succeed(&mut diff(&server, "a b"));
    assert!(
        short.contains("Compared only these") && !short.contains("random_page_cost"),
        "{short}"
    );
    let full = parse(&mut diff(&server, "--format=json a-dsn b-dsn"));
    assert_eq!(full["settings"], json!({"random_page_cost": ["1", "2"]}));
    assert!(full["settings_compared"].as_array().unwrap().len() > 300);
    assert_eq!(full["queries"][0]["round_trips"], json!([20, 20]));
}
