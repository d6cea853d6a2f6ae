//! `record`: rotation, its triggers, and what it survives.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;

use crate::support::{
    Background, Report, Server, number, pgstrace, refused, signal, succeed, wait_until,
};

struct Recorder {
    child: Background,
    log: PathBuf,
}

impl Recorder {
    fn start(server: &Server, directory: &Path, flags: &[&str]) -> Self {
        let log = server.home().join("recorder.log");
        let file = File::create(&log).unwrap();
        let mut command = Self::command(server, directory);
        let child = command
            .args(flags)
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn();
        let recorder = Self {
            child: Background(child.unwrap()),
            log,
        };
        recorder.hear("PostgreSQL", 1);
        recorder
    }

    fn command(server: &Server, directory: &Path) -> Command {
        let mut command = pgstrace();
        command
            .args(["record", "-D"])
            .arg(server.data_directory())
            .arg("-o")
            .arg(directory);
        command
    }

    fn said(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    fn hear(&self, words: &str, times: usize) {
        wait_until(words, || {
            let said = self.said();
            assert!(
                !said.lines().any(|line| line.starts_with("pgstrace: ")),
                "{said}"
            );
            said.matches(words).count() >= times
        });
    }

    fn signal(&self, which: Signal) {
        signal(self.child.0.id(), which);
    }

    /// Ends the open file.
    fn rotate(&self) {
        let saved = self.said().matches("Saved").count();
        self.signal(Signal::SIGUSR1);
        self.hear("Saved", saved + 1);
    }

    fn attached_probes(&self) -> usize {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.child.0.id())).unwrap();
        let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        targets
            .filter(|target| target.to_string_lossy().contains("link"))
            .count()
    }

    fn stop(mut self) {
        thread::sleep(Duration::from_millis(200));
        self.signal(Signal::SIGTERM);
        assert!(self.child.0.wait().unwrap().success(), "{}", self.said());
    }
}

fn report(path: &Path, flags: &[&str]) -> Report {
    Report::parse(&succeed(
        pgstrace()
            .args(["report", "--format=json"])
            .arg(path)
            .args(flags),
    ))
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(
        fs::read_dir(directory)
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    paths.sort();
    paths
}

#[test]
fn rotation_and_a_restart_lose_no_call_and_count_none_twice() {
    let mut server = Server::new(&[]);
    let directory = server.home().join("traces");
    let recorder = Recorder::start(&server, &directory, &[]);
    refused(
        &mut Recorder::command(&server, &directory),
        &["another pgstrace"],
    );
    refused(
        &mut Recorder::command(&server, &server.data_directory().join("pg_wal/traces")),
        &["data directory", "pg_basebackup"],
    );
    thread::scope(|scope| {
        scope.spawn(|| server.run(&["select pg_sleep(3.5)"]));
        scope.spawn(|| server.pgbench("select 1 as steady", &["-c2", "-R600", "-t1009"]));
        (0..3).for_each(|_| recorder.rotate());
    });
    server.restart(&[]);
    recorder.hear("is traced from", 1);
    server.pgbench("select 1 as steady", &["-t101"]);
    recorder.stop();

    let whole = report(&directory, &[]);
    assert_eq!(whole.query("steady")["round_trips"], 2 * 1009 + 101);
    assert_eq!(
        whole.rows("steady").syscall("sendto").count(),
        2 * 1009 + 101
    );
    let slept_ns = whole.query("pg_sleep")["budget"]["wall_ns"]
        .as_u64()
        .unwrap();
    let took_ns = whole.query("pg_sleep")["budget"]["round_trips"]["total_ns"]
        .as_u64()
        .unwrap();
    assert!(
        slept_ns.abs_diff(took_ns) < took_ns / 4,
        "{slept_ns} {took_ns}"
    );

    let each = Vec::from_iter(files(&directory).iter().map(|path| report(path, &[])));
    assert_eq!(each.len(), 5);
    let sleeps = |report: &Report| {
        let calls = report["in_flight"].as_array().unwrap().iter();
        calls
            .filter(|call| call["wait_event"] == "Timeout:PgSleep")
            .count()
    };
    assert_eq!((sleeps(&each[1]), sleeps(&whole)), (1, 0));
    assert_eq!(
        each.iter().map(|one| one.totals().count()).sum::<u64>(),
        whole.totals().count()
    );
    let [from, to] = [1, 3].map(|at| each[at]["started_at"].as_str().unwrap());
    let across = report(&directory, &["--from", from, "--to", to]).flawless();
    assert_eq!(
        across.totals().count(),
        each[1].totals().count() + each[2].totals().count()
    );
    fs::rename(&files(&directory)[0], directory.join("kept.pgstrace")).unwrap();
    assert_eq!(report(&directory, &[])["started_at"], whole["started_at"]);

    let bytes = fs::read(&files(&directory)[0]).unwrap();
    fs::write(directory.join("copy.pgstrace"), &bytes).unwrap();
    fs::write(
        directory.join("early-copy.pgstrace"),
        &bytes[..bytes.len() * 3 / 4],
    )
    .unwrap();
    let with_copies = report(&directory, &[]);
    assert_eq!(with_copies.totals().count(), whole.totals().count());
    assert_eq!(with_copies["quality"], whole["quality"]);
}

#[test]
fn a_wait_through_several_files_is_listed_once_with_all_its_time() {
    // The check for a deadlock would end the first wait, and begin another.
    let server = Server::new(&["deadlock_timeout=1h"]);
    let directory = server.home().join("traces");
    let (mut holder, mut early, mut late) = (server.connect(), server.connect(), server.connect());
    let pids = [early.pid, late.pid];
    holder.column("select pg_advisory_lock(1)");
    thread::scope(|scope| {
        scope.spawn(|| early.column("select pg_advisory_xact_lock(1)"));
        holder.wait_for_wait_event(pids[0], "advisory");
        let recorder = Recorder::start(&server, &directory, &[]);
        recorder.rotate();
        scope.spawn(|| late.column("select pg_advisory_xact_lock(1)"));
        holder.wait_for_wait_event(pids[1], "advisory");
        (0..2).for_each(|_| recorder.rotate());
        recorder.stop();
        holder.column("select pg_advisory_unlock(1)");
    });
    let wait_of = |report: &Report, pid: u32| {
        let calls = report["in_flight"].as_array().unwrap().iter();
        let own = Vec::from_iter(calls.filter(|call| call["pid"] == pid));
        assert!(own.len() <= 1, "{own:?}");
        own.first().map(|call| {
            (
                call["observed_ns"].as_u64().unwrap(),
                call["began_before_trace"] == true,
            )
        })
    };
    let whole = report(&directory, &[]);
    let each = Vec::from_iter(files(&directory).iter().map(|path| report(path, &[])));
    assert_eq!(
        wait_of(&whole, pids[0]),
        whole["duration_ns"].as_u64().zip(Some(true))
    );
    let (late_ns, began_before) = wait_of(&whole, pids[1]).unwrap();
    let in_files_ns: u64 = each
        .iter()
        .filter_map(|one| Some(wait_of(one, pids[1])?.0))
        .sum();
    assert!(
        !began_before && late_ns.abs_diff(in_files_ns) < late_ns / 10,
        "{late_ns} {in_files_ns}"
    );
}

#[test]
fn a_lock_finding_has_the_whole_of_a_wait_that_ends_in_a_later_file() {
    let server = Server::new(&["deadlock_timeout=1h"]);
    let directory = server.home().join("traces");
    let (mut holder, mut waiter) = (server.connect(), server.connect());
    let (recorder, pid) = (Recorder::start(&server, &directory, &[]), waiter.pid);
    holder.column("select pg_advisory_lock(1)");
    let waited_ns = thread::scope(|scope| {
        let waiting = scope.spawn(|| {
            let began = Instant::now();
            waiter.column("select pg_advisory_xact_lock(1)");
            began.elapsed().as_nanos() as f64
        });
        holder.wait_for_wait_event(pid, "advisory");
        (0..3).for_each(|_| recorder.rotate());
        holder.column("select pg_advisory_unlock(1)");
        waiting.join().unwrap()
    });
    recorder.rotate();

    let open = report(&directory, &[]);
    let name = files(&directory).pop().unwrap();
    assert!(
        open.notes()
            .contains(name.file_name().unwrap().to_str().unwrap())
    );
    let notes = open.notes();
    let to = notes
        .split("--to ")
        .nth(1)
        .unwrap()
        .split(". ")
        .next()
        .unwrap();
    let found_ns = |report: &Report| number(&report.evidence("lock-wait")["wait_ns"]);
    let whole = report(&directory, &["--to", to]).flawless();
    assert!(
        (found_ns(&whole) / waited_ns - 1.0).abs() < 0.1,
        "{waited_ns}"
    );
    recorder.stop();

    let second = report(&files(&directory)[1], &[]);
    let later = report(
        &directory,
        &["--from", second["started_at"].as_str().unwrap()],
    );
    let budget_ns = number(&later.query("xact_lock")["budget"]["parts_ns"]["lock"]);
    assert!(budget_ns < 0.9 * waited_ns && (found_ns(&later) / budget_ns - 1.0).abs() < 0.1);
}

#[test]
fn it_keeps_to_its_size_deletes_only_its_own_files_and_survives_kill() {
    let server = Server::new(&[]);
    let directory = server.home().join("traces");
    let mut killed = Recorder::start(&server, &directory, &[]);
    server.run(&["select 1 as before_kill"]);
    killed.rotate();
    killed.child.0.kill().unwrap();
    killed.child.0.wait().unwrap();
    assert_eq!(
        report(&directory, &[]).query("before_kill")["round_trips"],
        1
    );
    let first = files(&directory).remove(0);
    let foreign =
        ["20000101T000000.000Z.pgstrace", "incident.pgstrace"].map(|name| directory.join(name));
    for path in &foreign {
        fs::copy(&first, path).unwrap();
    }

    let recorder = Recorder::start(&server, &directory, &["--keep", "1M"]);
    let mut session = server.connect();
    let mut numbers = 0..;
    wait_until("the first file is deleted", || {
        for number in numbers.by_ref().take(20) {
            session.column(&format!("select 1 as c{number}"));
        }
        !first.exists()
    });
    recorder.stop();
    assert!(foreign.iter().all(|path| path.exists()));
    let own = files(&directory)
        .into_iter()
        .filter(|path| !foreign.contains(path));
    assert!(own.map(|path| path.metadata().unwrap().len()).sum::<u64>() <= 1 << 20);
}

#[test]
fn on_a_full_disk_it_keeps_what_it_has_and_goes_on_when_there_is_room() {
    struct Mount(PathBuf);
    impl Drop for Mount {
        fn drop(&mut self) {
            succeed(Command::new("umount").arg("--lazy").arg(&self.0));
        }
    }
    let server = Server::new(&[]);
    let directory = Mount(server.home().join("small"));
    fs::create_dir(&directory.0).unwrap();
    succeed(
        Command::new("mount")
            .args(["-ttmpfs", "-osize=1m", "none"])
            .arg(&directory.0),
    );
    let recorder = Recorder::start(&server, &directory.0, &[]);
    server.run(&["select 1 as earlier"]);
    recorder.rotate();
    let filler = directory.0.join("filler");
    assert!(fs::write(&filler, vec![1; 2 << 20]).is_err());
    recorder.signal(Signal::SIGUSR1);
    recorder.hear("Nothing is being saved", 1);
    fs::remove_file(filler).unwrap();
    recorder.hear("being saved again", 1);
    server.run(&["select 1 as later"]);
    recorder.stop();
    let whole = report(&directory.0, &["--from", "0s"]);
    assert_eq!(
        [
            &whole.query("earlier")["round_trips"],
            &whole.query("later")["round_trips"]
        ],
        [1, 1]
    );
    assert!(
        whole.notes().contains("Nothing was traced during"),
        "{}",
        whole.notes()
    );
}

#[test]
fn it_attaches_only_while_a_condition_holds_or_on_request_even_after_a_restart() {
    let mut server = Server::new(&[]);
    server.run(&["create table t (n int)"]);
    let directory = server.home().join("traces");
    let recorder = Recorder::start(
        &server,
        &directory,
        &["--when", "blocked >= 2", "--for", "500ms"],
    );
    server.restart(&[]);
    recorder.hear("Waiting for", 2);
    let mut holder = server.connect();
    holder.column("begin; lock table t");
    thread::scope(|scope| {
        scope.spawn(|| server.run(&["table t"]));
        thread::sleep(Duration::from_millis(700));
        let while_one_waits = (recorder.attached_probes(), files(&directory).len());
        scope.spawn(|| server.run(&["table t"]));
        recorder.hear("by blocked >= 2 (it was 2)", 1);
        thread::sleep(Duration::from_millis(1500));
        let while_two_wait = recorder.attached_probes();
        holder.column("commit");
        assert!(while_one_waits == (0, 0) && while_two_wait > 0);
    });
    recorder.hear("Waiting for", 3);
    assert_eq!(recorder.attached_probes(), 0);
    assert!(
        recorder.said().contains("1. lock-wait (warning)"),
        "{}",
        recorder.said()
    );
    let incident = report(&directory, &[]);
    assert_eq!(incident.evidence("lock-wait")["blocker_pid"], holder.pid);
    assert!(
        incident.notes().contains("by blocked >= 2")
            && incident["duration_ns"].as_u64() > Some(1_900_000_000)
    );

    thread::sleep(Duration::from_secs(1));
    recorder.rotate();
    // Most of that hour was not traced, but what was seen still counts.
    for (assertion, status) in [
        ("commits.count < 9", 3),
        ("findings.temp-spill == 0", 3),
        ("findings.lock-wait == 0", 1),
    ] {
        let mut check = pgstrace();
        check
            .arg("check")
            .arg(&directory)
            .args(["--to=1h", assertion]);
        assert_eq!(
            check.output().unwrap().status.code(),
            Some(status),
            "{assertion}"
        );
    }
    assert!(
        report(&directory, &[])
            .notes()
            .contains("between these captures")
    );
    assert!(
        report(&files(&directory)[1], &[])
            .notes()
            .contains("by SIGUSR1")
    );
    recorder.stop();
}

#[test]
fn a_trace_across_a_restart_names_both_files_and_the_round_trip_that_it_cut() {
    let mut server = Server::new(&[]);
    let directory = server.home().join("traces");
    let recorder = Recorder::start(&server, &directory, &["--when=longest>200ms", "--for=5m"]);
    server.run(&["select pg_sleep(1.5), pg_sleep(0.01)"]);
    server.restart(&[]);
    recorder.hear("is traced from", 1);
    let log = recorder.log.clone();
    recorder.stop();
    let (said, saved) = (fs::read_to_string(log).unwrap(), files(&directory));
    assert_eq!(saved.len(), 2);
    assert!(
        saved
            .iter()
            .all(|path| said.contains(path.to_str().unwrap())),
        "{said}"
    );
    let text = succeed(pgstrace().arg("report").arg(&saved[0]));
    assert!(
        text.contains("Longest   a round trip took more than"),
        "{text}"
    );
}

#[test]
fn a_condition_that_stays_true_is_traced_only_for_its_share() {
    for major in [14, 17] {
        let server = Server::on(&crate::support::of_major(major), &[]);
        let directory = server.home().join("traces");
        let mut sleeper = server.psql(&["set application_name = nightly", "select pg_sleep(600)"]);
        let _sleeper = Background(sleeper.spawn().unwrap());
        let flags = [
            "--when",
            "longest > 200ms",
            "--for",
            "1m",
            "--max-share",
            "0.02%",
        ];
        let recorder = Recorder::start(&server, &directory, &flags);
        recorder.hear("less than --for", 1);
        recorder.hear("Not traced at", 1);
        recorder.stop();
        assert_eq!(files(&directory).len(), 1);
        let notes = report(&directory, &[]).notes();
        assert!(notes.contains("used up --max-share"));
        assert!(notes.contains(r#"of application \"nightly\""#), "{notes}");
    }
}
