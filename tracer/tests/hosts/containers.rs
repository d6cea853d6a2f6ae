//! A server in PID and mount namespaces of its own, as in a container.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use crate::support::{Background, PGSTRACE, Server, Trace, pgstrace, refused, succeed, wait_until};

/// The postmaster is process 1 in the container, and has its data at a path that does not
/// exist outside.
struct Container {
    unshare: Background,
    postmaster: String,
}

impl Container {
    fn start(server: &mut Server, inner: &str) -> Self {
        server.stop().unwrap();
        let (installation, lock) = (
            server.installation(),
            server.data_directory().join("postmaster.pid"),
        );
        let _ = fs::remove_file(&lock);
        let script = r#"mount -t tmpfs -o mode=755 tmpfs /mnt && mkdir $1 && mount --bind $2/data $1 &&
            exec setpriv --reuid=$3 --regid=$4 --clear-groups --pdeathsig KILL $5/postgres -D $1 -h '' -k $2 -c autovacuum=off"#;
        let mut unshare = Command::new("unshare");
        unshare.args([
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            script,
            "sh",
            inner,
        ]);
        let owner = installation.owner();
        unshare
            .arg(server.home())
            .args([owner.uid.to_string(), owner.gid.to_string()]);
        let unshare = unshare
            .arg(&installation.bindir)
            .current_dir("/")
            .stderr(Stdio::null());
        let unshare = Background(unshare.spawn().unwrap());
        wait_until("it is ready", || {
            fs::read_to_string(&lock).is_ok_and(|contents| contents.contains("ready"))
        });
        let child = succeed(Command::new("pgrep").args(["-P", &unshare.0.id().to_string()]));
        Self {
            unshare,
            postmaster: child.trim().into(),
        }
    }

    fn stop(mut self) {
        crate::support::signal(self.postmaster.parse().unwrap(), nix::sys::signal::SIGINT);
        self.unshare.0.wait().unwrap();
    }

    /// `pgstrace trace` in the container's PID namespace, and if `mounts`, its mount namespace too.
    fn trace_inside(&self, mounts: bool) -> Command {
        let mut enter = Command::new("nsenter");
        enter.args(["--target", &self.postmaster, "--pid"]);
        enter.args(if mounts {
            &["--mount"][..]
        } else {
            &["unshare", "--mount-proc"]
        });
        enter
            .args([PGSTRACE, "trace", "--format", "json"])
            .env_remove("PGDATA")
            .env_remove("SUDO_UID");
        enter
    }
}

#[test]
fn from_outside_either_path_and_either_pid_will_do() {
    const INNER: &str = "/mnt/from-outside";
    let mut server = Server::with_tables(&["a"]);
    let container = Container::start(&mut server, INNER);
    let (mut chosen, mut other) = (server.connect(), server.connect());
    chosen.warm_up("a");
    assert!(chosen.pid < 100 && !Path::new(INNER).exists());
    let has_that_pid_inside = |process: &procfs::process::Process| {
        process.status().is_ok_and(|status| {
            status.ppid.to_string() == container.postmaster
                && status.nspid.unwrap().ends_with(&[chosen.pid as i32])
        })
    };
    let outer_pid = procfs::process::all_processes()
        .unwrap()
        .flatten()
        .find(has_that_pid_inside)
        .unwrap()
        .pid
        .to_string();
    let (inner_pid, outer) = (
        chosen.pid.to_string(),
        server.data_directory().display().to_string(),
    );

    let ways: [&[&str]; 5] = [
        &["-D", INNER],
        &["-D", &outer],
        &["-p", &container.postmaster],
        &["-p", &outer_pid],
        &["-D", INNER, "-p", &inner_pid],
    ];
    let mut traces = ways.map(|way| Trace::spawn(pgstrace().arg("trace").args(way)));
    let blocks = chosen.blocks_read("select sum(id) from a where k between 1 and 900");
    other.column("select 1 as by_the_other");
    let expected = other.column("select pid || ' ' || backend_type from pg_stat_activity");
    for (index, trace) in traces.iter_mut().enumerate() {
        let report = trace.finish().flawless();
        assert_eq!(report.blocks("from a"), blocks);
        assert!(report.process(chosen.pid).count() > 0);
        assert!(report["server"]["storage"]["wal"].is_object());
        if index < 3 {
            assert!(
                expected
                    .iter()
                    .all(|name| report.process_names().contains(name))
            );
        } else {
            assert_eq!(report["scope"]["pids"], serde_json::json!([chosen.pid]));
            assert_eq!(report.texts().len(), 1);
        }
    }
}

#[test]
fn from_inside_and_from_a_sidecar_it_is_the_only_server() {
    let mut server = Server::new(&[]);
    let container = Container::start(&mut server, "/mnt/from-inside");
    for shares_mounts in [true, false] {
        let mut trace = container.trace_inside(shares_mounts);
        trace
            .env("PGHOST", server.home())
            .env("PGUSER", "postgres")
            .arg("--");
        let trace = trace.arg(server.installation().bindir.join("psql"));
        let output = trace
            .args(["-XAtc", "select pg_backend_pid()"])
            .output()
            .unwrap();
        let said = crate::support::text(&output.stderr);
        let pid = said.lines().last().unwrap().parse().expect(&said);
        let report =
            crate::support::Report::parse(&crate::support::text(&output.stdout)).flawless();
        assert!(pid < 100 && report.process(pid).count() > 50);
        assert_eq!(report.query("pg_backend_pid")["round_trips"], 1);
    }
}

#[test]
fn twins_are_told_apart_and_each_is_followed_through_its_own_restart() {
    const INNER: &str = "/mnt/twin";
    let (mut first, mut second) = (Server::new(&[]), Server::new(&[]));
    let (one, other) = (
        Container::start(&mut first, INNER),
        Container::start(&mut second, INNER),
    );
    let choices = [&one, &other].map(|container| format!("-p {} ", container.postmaster));
    for ambiguous in [["-D", INNER], ["-p", "1"]] {
        refused(
            pgstrace().arg("trace").args(ambiguous),
            &["several containers", &choices[0], &choices[1]],
        );
    }

    // The first backend of each container has the same pid, so --dsn can tell them apart only by
    // their ages. The sleep makes those differ.
    let session = first.connect();
    std::thread::sleep(std::time::Duration::from_secs(2));
    let elsewhere = format!("host={} user=postgres", second.home().display());
    refused(
        pgstrace().args(["trace", "-d1", "-p", &one.postmaster, "--dsn", &elsewhere]),
        &["another server"],
    );
    assert_eq!(second.connect().pid, session.pid + 1);

    let own = format!("host={} user=postgres", first.home().display());
    let mut trace = Trace::spawn(pgstrace().args(["trace", "-p", &one.postmaster, "--dsn", &own]));
    first.connect().column("select 1 as before");
    one.stop();
    trace.hear("The server stopped");
    second.connect().column("select 1 as by_the_twin");
    let _again = Container::start(&mut first, INNER);
    trace.hear("started again");
    first.connect().column("select 1 as afterwards");
    let report = trace.finish();
    for part in ["as before", "as afterwards"] {
        assert_eq!(report.query(part)["round_trips"], 1);
    }
    assert!(!report.to_string().contains("by_the_twin"));
}

#[test]
fn strace_from_outside_shows_the_servers_own_pids_too() {
    let mut server = Server::new(&[]);
    let _container = Container::start(&mut server, "/mnt/under-strace");
    let mut session = server.connect();
    let mut trace = Trace::start(
        &server,
        &["--source", "strace", "-p", &session.pid.to_string()],
    );
    session.column("select 1 as counted");
    let report = trace.finish().flawless();
    assert_eq!(report.query("counted")["round_trips"], 1);
    assert_eq!(report.process(session.pid).syscall("sendto").count(), 1);
}
