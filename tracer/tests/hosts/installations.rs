//! How a server is installed and started: its binary, its name, and its directories.

use std::{
    fs,
    process::{Command, Stdio},
};

use crate::support::{
    Background, PGSTRACE, Report, Server, Trace, debians, of_major, pgstrace, refused, succeed,
    wait_until,
};

/// Starts a stopped server with the given command, in place of the usual one.
fn start(server: &Server, mut postgres: Command) -> Background {
    postgres
        .args(["-h", "", "-k"])
        .arg(server.home())
        .stderr(Stdio::null());
    let postmaster = Background(postgres.spawn().unwrap());
    wait_until("it is ready", || server.sql(&["select"]).is_ok());
    postmaster
}

#[track_caller]
fn counts_queries(server: &Server, trace: &mut Command) -> Report {
    let mut session = server.connect();
    let mut trace = Trace::spawn(trace);
    (0..11).for_each(|_| drop(session.column("select 1 as counted")));
    server.run(&["select 1 as by_a_new_backend"]);
    let report = trace.finish().flawless();
    assert_eq!(report.query("counted")["round_trips"], 11);
    assert_eq!(report.query("by_a_new_backend")["round_trips"], 1);
    report
}

#[test]
fn a_binary_that_an_upgrade_replaced_or_deleted() {
    let mut server = Server::on(&debians(), &[]);
    server.stop().unwrap();
    // Debian's server falls back on its built-in paths, so it runs from anywhere.
    succeed(
        server
            .as_owner("cp")
            .arg(debians().bindir.join("postgres"))
            .arg("."),
    );
    let binary = server.home().join("postgres");
    let mut postgres = server.as_owner(&binary);
    postgres.arg("-D").arg(server.data_directory());
    let _postmaster = start(&server, postgres);

    fs::remove_file(&binary).unwrap();
    counts_queries(&server, &mut server.trace_command());
    fs::copy(of_major(18).bindir.join("postgres"), &binary).unwrap();
    let report = counts_queries(&server, &mut server.trace_command());
    assert!(
        report["server"]["version"]
            .as_str()
            .unwrap()
            .starts_with("15.")
    );
}

#[test]
fn named_postmaster_with_its_configuration_apart_as_on_debian() {
    let mut server = Server::on(&debians(), &[]);
    server.stop().unwrap();
    let (data, configuration) = (server.data_directory(), server.home().join("etc"));
    let script = r#"mkdir etc && mv data/postgresql.conf data/pg_hba.conf data/pg_ident.conf etc &&
        echo "data_directory = '$PWD/data'" >> etc/postgresql.conf"#;
    succeed(server.as_owner("sh").args(["-c", script]));
    let file = format!("config_file={}/postgresql.conf", configuration.display());
    let ways = [
        vec!["-D", data.to_str().unwrap(), "-c", &file],
        vec!["-D", configuration.to_str().unwrap()],
    ];
    for way in ways {
        let mut postmaster = debians().command("postmaster");
        postmaster.args(way).args([
            "-c",
            &format!("hba_file={}/pg_hba.conf", configuration.display()),
        ]);
        let mut postmaster = start(&server, postmaster);
        let name = fs::read_to_string(format!("/proc/{}/comm", postmaster.0.id())).unwrap();
        assert_eq!(name, "postmaster\n");
        for directory in [&data, &configuration] {
            counts_queries(&server, pgstrace().args(["trace", "-D"]).arg(directory));
        }
        crate::support::signal(postmaster.0.id(), nix::sys::signal::SIGINT);
        postmaster.0.wait().unwrap();
    }
    refused(
        pgstrace().args(["trace", "-D"]).arg(&configuration),
        &["no server is running in"],
    );
}

#[test]
fn clusters_of_different_versions_are_traced_at_once() {
    let servers =
        [of_major(14), debians(), of_major(18)].map(|installation| Server::on(&installation, &[]));
    let mut traces = servers.each_ref().map(|server| Trace::start(server, &[]));
    for server in &servers {
        let mut session = server.connect();
        (0..server.major()).for_each(|_| drop(session.column("select 1 as counted")));
    }
    for (server, trace) in servers.iter().zip(&mut traces) {
        let report = trace.finish().flawless();
        assert_eq!(report.query("counted")["round_trips"], server.major());
        assert!(
            report["server"]["version"]
                .as_str()
                .unwrap()
                .starts_with(&server.major().to_string())
        );
    }
}

#[test]
fn a_stale_lock_file_is_named_whoever_has_its_pid() {
    let mut server = Server::new(&[]);
    let lock = server.data_directory().join("postmaster.pid");
    let left = fs::read_to_string(&lock).unwrap();
    server.stop().unwrap();
    fs::write(&lock, &left).unwrap();
    refused(
        &mut server.trace_command(),
        &["no server is running in", "postmaster.pid is stale"],
    );

    // A process with the lock file's pid, in the data directory, whose name begins with postgres.
    let impostor = server.home().join("postgres_backup");
    std::os::unix::fs::symlink("/bin/sleep", &impostor).unwrap();
    let impostor = Command::new(impostor)
        .arg("600")
        .current_dir(server.data_directory())
        .spawn();
    let impostor = Background(impostor.unwrap());
    fs::write(
        &lock,
        format!("{}\n{}", impostor.0.id(), left.split_once('\n').unwrap().1),
    )
    .unwrap();
    for source in ["ebpf", "strace"] {
        refused(
            server.trace_command().args(["--source", source, "-d1"]),
            &["is not PostgreSQL", "stale"],
        );
    }
}

#[test]
fn tracefs_is_not_needed() {
    let server = Server::new(&[]);
    let script = r#"for path in /sys/kernel/tracing /sys/kernel/debug; do
        [ ! -d $path ] || mount -t tmpfs tmpfs $path || exit; done; exec "$@""#;
    let mut without = Command::new("unshare");
    without.args(["--mount", "sh", "-c", script, "sh", PGSTRACE, "trace", "-D"]);
    counts_queries(
        &server,
        without.arg(server.data_directory()).env_remove("SUDO_UID"),
    );
}
