//! What processes are taken for, and whom the calls that they make for others are charged to.

use super::{import, log::*, message, owners, query};
use crate::model::quality::Shortfall;

#[test]
fn a_workers_read_is_charged_only_if_one_statement_can_have_asked() {
    let mut log = Log::new(32);
    log.receive(1, &query("table a")).serve(1);
    log.receive(2, &query("table a")).serve(2).reply(2);
    log.receive(2, &query("table b"))
        .serve(1)
        .reply(1)
        .serve(2)
        .reply(2);
    let profile = log.profile();
    assert_eq!(
        owners(&profile, "pread64"),
        "table a: 2; table b: 1; Unattributed: 1"
    );
    assert_eq!(
        profile.quality.shortfalls[&Shortfall::WorkerReadsAmbiguous],
        1
    );

    log.call(9, "kill(77, SIGURG) = 0");
    assert_eq!(
        owners(&log.profile(), "pread64"),
        "Unattributed: 4",
        "it also serves one that is not traced"
    );

    let mut log = Log::new(32);
    log.receive(1, &query("table a"))
        .serve(1)
        .reply(1)
        .read(2)
        .reply(2)
        .receive(2, &query("table b"));
    assert_eq!(
        owners(&log.profile(), "pread64"),
        "Unattributed: 2",
        "the other was busy from the start"
    );
}

#[test]
fn a_parallel_worker_is_known_by_its_report_to_its_leader() {
    let mut log = Log::new(32);
    log.call(5, "accept(6, NULL, NULL) = 8")
        .receive(1, &query("table a"));
    log.call(5, "clone(flags=SIGCHLD) = 7")
        .read(7)
        .call(7, "kill(1, SIGUSR1) = 0")
        .reply(1);
    let profile = log.profile();
    assert_eq!(owners(&profile, "pread64"), "table a: 1");
    assert_eq!(
        roles(&profile),
        ["postmaster", "client backend", "parallel worker"]
    );
}

#[test]
fn an_io_worker_that_asks_for_another_is_still_one() {
    let mut log = Log::new(32);
    log.call(5, "accept(6, NULL, NULL) = 8");
    log.receive(1, &query("table a")).serve(1);
    log.call(9, "kill(5, SIGUSR1) = 0").serve(1).reply(1);
    assert_eq!(owners(&log.profile(), "pread64"), "table a: 2");
}

#[test]
fn attribution_holds_beyond_the_look_ahead() {
    let mut log = Log::new(32);
    for _ in 0..900 {
        log.receive(1, &query("table a")).serve(1).reply(1);
    }
    let profile = import(
        &(0..5)
            .map(|second| {
                log.text
                    .replace("1800000000.", &format!("180000000{second}."))
            })
            .collect::<String>(),
    );
    assert_eq!(owners(&profile, "pread64"), "table a: 4500");
    assert_eq!(
        (trips(&profile), profile.intervals.len()),
        (vec![(4500, 0)], 5)
    );
}

#[test]
fn a_backend_that_is_busy_throughout_is_no_background_process_and_has_its_own_reads() {
    let mut log = Log::new(32);
    log.receive(1, &query("select pg_sleep(1)"));
    for _ in 0..5 {
        log.serve(2);
    }
    log.serve(1);
    assert_eq!(owners(&log.profile(), "pread64"), "Unattributed: 6");

    for wait in [
        "epoll_wait(4, [], 1, -1) = 1",
        "epoll_wait(4, [], 1, 1000) = 0",
    ] {
        assert_eq!(
            owners(&Log::new(32).call(2, wait).profile(), "epoll_wait"),
            "Unattributed: 1"
        );
    }
    let mut log = Log::new(32);
    log.poll(2).call(3, "epoll_wait(4, [], 1, 200) = 0");
    assert_eq!(
        owners(&log.profile(), "epoll_wait"),
        "Background: 1; Unattributed: 1"
    );
}

#[test]
fn spare_workers_that_find_nothing_to_read_cast_no_doubt() {
    let mut log = Log::new(32);
    log.receive(1, &query("table a")).wake(1, 8).read(8);
    for _ in 0..20 {
        log.wake(1, 7).wake(1, 8).serve(1);
    }
    assert_eq!(owners(&log.profile(), "pread64"), "table a: 21");
}

#[test]
fn reading_between_waits_does_not_make_an_io_worker() {
    let mut log = Log::new(32);
    log.receive(1, &query("table a"));
    for _ in 0..5 {
        // One sleeps between its reads, and two are a parallel query's leader and worker.
        log.call(2, "epoll_wait(4, [], 1, 1) = 0").read(2);
        log.wake(3, 4).read(4).wake(4, 3).read(3);
    }
    // Another scans once a lock is released.
    let profile = log.wake(1, 5).read(5).read(5).profile();
    assert_eq!(
        roles(&profile),
        ["client backend", "unknown", "unknown", "unknown", "unknown"]
    );
    assert_eq!(owners(&profile, "pread64"), "Unattributed: 17");
}

#[test]
fn parallel_workers_that_the_log_misses_are_noticed_and_a_wake_up_to_itself_is_not() {
    let misses_workers = |calls: &[(u32, &str)]| {
        let mut log = Log::new(32);
        log.receive(1, &query("table a"));
        calls
            .iter()
            .for_each(|(pid, call)| _ = log.call(*pid, call));
        log.poll(1)
            .profile()
            .quality
            .has(Shortfall::WorkersUntraced)
    };
    let launch = [
        (
            1,
            "openat(AT_FDCWD, \"/dev/shm/PostgreSQL.1\", O_CREAT) = 7",
        ),
        (1, "kill(5, SIGUSR1) = 0"),
    ];
    let fork = [
        (5, "accept(6, NULL, NULL) = 8"),
        (5, "clone(flags=SIGCHLD) = 7"),
    ];
    assert!(misses_workers(&launch) && misses_workers(&[launch, fork].concat()));
    assert!(!misses_workers(
        &[&launch[..], &fork, &[(7, "getpid() = 7")]].concat()
    ));
    assert!(misses_workers(&[(1, "kill(77, SIGURG) = 0")]));
    assert!(!misses_workers(&[
        (1, "kill(77, SIGURG) = 0"),
        (1, "rt_sigreturn({mask=[]}) = 0")
    ]));
}

#[test]
fn a_wal_sender_has_commands_until_it_streams() {
    let mut log = Log::new(100);
    log.receive(1, b"\0\0\0\x1a\0\x03\0\0replication\0true\0\0")
        .send(1, READY);
    log.receive(1, &query("BASE_BACKUP")).read(1).reply(1);
    log.receive(1, &query("START_REPLICATION"))
        .send(1, &message('W', &[0; 3]))
        .read(1);
    let profile = log.profile();
    assert_eq!(
        (owners(&profile, "pread64").as_str(), roles(&profile)),
        ("BASE_BACKUP: 1; Background: 1", vec!["walsender"])
    );
}
