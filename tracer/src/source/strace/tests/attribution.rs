//! Whom calls are charged to, when there are only messages and signals to go by.

use super::{import, message, owners, query, quoted};
use crate::{
    analysis::{answers::Answers, selection::Selection},
    model::{profile::Profile, quality::Shortfall},
};

const READY: &[u8] = b"Z\0\0\0\x05I";

/// A log, as `-f -ttt -T -y -s limit` writes it.
struct Log {
    text: String,
    limit: usize,
    lines: u32,
}

impl Log {
    fn new(limit: usize) -> Self {
        Self {
            text: String::new(),
            limit,
            lines: 0,
        }
    }

    fn call(&mut self, pid: u32, call: &str) -> &mut Self {
        self.lines += 1;
        self.text += &format!(
            "{pid} 1800000000.{:06} {call} <0.000010>\n",
            self.lines * 100
        );
        self
    }

    fn receive(&mut self, pid: u32, bytes: &[u8]) -> &mut Self {
        for piece in bytes.chunks(8192) {
            let (text, size) = (quoted(piece, self.limit), piece.len());
            self.call(
                pid,
                &format!("recvfrom(8, {text}, 8192, 0, NULL, NULL) = {size}"),
            );
        }
        self
    }

    fn send(&mut self, pid: u32, bytes: &[u8]) -> &mut Self {
        let (text, size) = (quoted(bytes, self.limit), bytes.len());
        self.call(
            pid,
            &format!("sendto(8, {text}, {size}, 0, NULL, 0) = {size}"),
        )
    }

    fn reply(&mut self, pid: u32) -> &mut Self {
        self.send(pid, &[&message('T', &[0; 40]), READY].concat());
        self.call(
            pid,
            "recvfrom(8, 0x55, 8192, 0, NULL, NULL) = -1 EAGAIN (Try again)",
        )
    }

    fn read(&mut self, pid: u32) -> &mut Self {
        self.call(pid, "pread64(9</d/base/5/16384>, \"\"..., 8192, 0) = 8192")
    }

    fn poll(&mut self, pid: u32) -> &mut Self {
        self.call(pid, "epoll_wait(4, [], 1, -1) = 1")
    }

    fn wake(&mut self, from: u32, to: u32) -> &mut Self {
        self.call(from, &format!("kill({to}, SIGURG) = 0")).poll(to)
    }

    /// Process 9 reads for a backend.
    fn serve(&mut self, backend: u32) -> &mut Self {
        self.wake(backend, 9).read(9).wake(9, backend)
    }

    fn profile(&self) -> Profile {
        import(&self.text)
    }
}

fn parse(name: &str, sql: &str) -> Vec<u8> {
    message('P', format!("{name}\0{sql}\0\0\0").as_bytes())
}

fn run(name: &str) -> Vec<u8> {
    [
        message('B', format!("\0{name}\0\0\0\0\0\0\0").as_bytes()),
        message('E', &[0; 5]),
    ]
    .concat()
}

fn synced(messages: &[Vec<u8>]) -> Vec<u8> {
    [messages.concat(), message('S', b"")].concat()
}

fn trips(profile: &Profile) -> Vec<(u64, u64)> {
    let replies = profile.queries.iter().map(|it| it.replies.unwrap());
    replies.map(|it| (it.round_trips, it.prepares)).collect()
}

#[test]
fn a_name_stands_for_its_statement_in_its_own_connection() {
    for limit in [32, 8192] {
        let mut log = Log::new(limit);
        log.receive(1, &synced(&[parse("s", "table a")])).reply(1);
        log.receive(2, &synced(&[parse("s", "table b")])).reply(2);
        log.receive(1, &synced(&[run("s")])).read(1).reply(1);
        log.receive(2, &synced(&[run("s")]))
            .read(2)
            .read(2)
            .reply(2);
        log.receive(1, &synced(&[run("earlier")])).read(1).reply(1);
        let profile = log.profile();
        assert_eq!(
            owners(&profile, "pread64"),
            "table a: 1; table b: 2; Unattributed: 1"
        );
        assert_eq!(trips(&profile), [(1, 1), (1, 1)]);
        assert_eq!(
            profile.quality.shortfalls[&Shortfall::RequestsPreparedEarlier],
            1
        );
    }
}

#[test]
fn a_pipeline_is_no_one_statements_but_a_begin_gives_way() {
    let both = |first: &str| {
        synced(&[
            parse("", first),
            run(""),
            parse("", "select * from a where k = $1"),
            run(""),
        ])
    };
    let reads = |limit: usize, bytes: &[u8]| {
        owners(
            &Log::new(limit).receive(1, bytes).read(1).reply(1).profile(),
            "pread64",
        )
    };
    assert_eq!(reads(8192, &both("table b")), "Unattributed: 1");
    assert_eq!(
        reads(8192, &both("BEGIN")),
        "select * from a where k = $1: 1"
    );
    assert_eq!(reads(32, &both("BEGIN")), "Unattributed: 1");
    assert_eq!(
        reads(16, &[query("table a"), query("table b")].concat()),
        "Unattributed: 1"
    );
}

#[test]
fn a_cut_statement_is_marked_and_shows_no_literal() {
    let long = format!("select 1 from t where a = 'secret{}'", "x".repeat(20_000));
    for limit in [40, 8192] {
        let profile = Log::new(limit)
            .receive(1, &query(&long))
            .read(1)
            .reply(1)
            .profile();
        assert_eq!(
            owners(&profile, "pread64"),
            "select $1 from t where a = $2: 1"
        );
        assert!(profile.queries[0].name.cut);
    }
}

#[test]
fn a_round_trip_outlasts_notices_full_buffers_and_copy_data() {
    for limit in [32, 8192] {
        let mut log = Log::new(limit);
        log.receive(1, &query("table a"))
            .send(1, &message('N', &[b'x'; 50]))
            .read(1);
        log.send(1, &[b'D'; 8192]).read(1).reply(1);
        log.receive(1, &query("copy a from stdin"))
            .send(1, &message('G', &[0, 0, 1, 0, 0]));
        log.receive(1, &message('d', &[b'Q'; 20_000]))
            .read(1)
            .receive(1, &message('c', b""));
        log.send(1, &[&message('C', b"COPY 1\0"), READY].concat())
            .receive(1, &message('X', b""));
        let profile = log.read(1).profile();
        assert_eq!(
            owners(&profile, "pread64"),
            "table a: 2; copy a from stdin: 1; Connection: 1"
        );
        assert_eq!(trips(&profile), [(1, 0), (1, 0)]);
    }
}

#[test]
fn what_cannot_be_read_is_unattributed() {
    let mut encrypted = Log::new(32);
    encrypted
        .receive(1, b"\x17\x03\x03\0\x20")
        .receive(1, &query("only random bytes"))
        .read(1);
    let mut midway = Log::new(32);
    midway
        .read(1)
        .reply(1)
        .receive(1, &query("table a"))
        .reply(1);
    for log in [encrypted, midway] {
        assert_eq!(owners(&log.profile(), "pread64"), "Unattributed: 1");
    }
}

#[test]
fn waiting_in_a_transaction_is_told_from_idling() {
    let mut log = Log::new(32);
    log.receive(1, &query("begin"))
        .reply(1)
        .poll(1)
        .receive(1, &query("commit"))
        .reply(1)
        .poll(1)
        .poll(1);
    assert_eq!(
        owners(&log.profile(), "epoll_wait"),
        "Idle: 2; IdleInTransaction: 1"
    );
}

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
    let roles: Vec<_> = profile
        .processes
        .iter()
        .map(|it| it.process.role.0.as_str())
        .collect();
    assert_eq!(roles, ["postmaster", "client backend", "parallel worker"]);
}

#[test]
fn attribution_holds_beyond_the_look_ahead() {
    let mut log = Log::new(32);
    for _ in 0..900 {
        log.receive(1, &query("table a")).serve(1).reply(1);
    }
    let profile = import(
        &(0..5)
            .map(|it| log.text.replace("1800000000.", &format!("180000000{it}.")))
            .collect::<String>(),
    );
    assert_eq!(owners(&profile, "pread64"), "table a: 4500");
    assert_eq!((trips(&profile), profile.ticks.len()), (vec![(4500, 0)], 5));
}

fn roles(profile: &Profile) -> Vec<&str> {
    profile
        .processes
        .iter()
        .map(|it| it.process.role.0.as_str())
        .collect()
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
            .has(Shortfall::HelpersUntraced)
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
fn a_name_that_is_dropped_or_refused_does_not_mislead() {
    let reads_after = |request: Vec<u8>, answer: char| {
        let mut log = Log::new(100);
        log.receive(1, &synced(&[parse("s", "table a")])).reply(1);
        log.receive(1, &request)
            .send(1, &[&message(answer, b""), READY].concat());
        owners(
            &log.receive(1, &synced(&[run("s")])).read(1).profile(),
            "pread64",
        )
    };
    assert_eq!(
        reads_after(synced(&[parse("s", "table b")]), 'E'),
        "table a: 1"
    );
    assert_eq!(
        reads_after(synced(&[parse("s", "table b")]), '1'),
        "table b: 1"
    );
    assert_eq!(reads_after(query("deallocate other"), 'C'), "table a: 1");
    for request in [
        query("select 1; DEALLOCATE S; prepare s as table b"),
        query("discard all"),
        synced(&[message('C', b"Ss\0")]),
    ] {
        assert_eq!(reads_after(request, 'C'), "Unattributed: 1");
    }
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

#[test]
fn without_replies_round_trips_are_unknown() {
    let profile = Log::new(32)
        .receive(1, &query("table a"))
        .read(1)
        .receive(1, &query("table b"))
        .read(1)
        .profile();
    assert_eq!(owners(&profile, "pread64"), "table a: 1; table b: 1");
    assert!(profile.queries.iter().all(|it| it.replies.is_none()));
}

#[test]
fn fadvise_is_missed_in_a_scan_and_not_in_many_look_ups() {
    let findings = |trips: u32, reads: u32| {
        let mut log = Log::new(32);
        for _ in 0..trips {
            log.receive(1, &query("table a"));
            (0..reads).for_each(|_| _ = log.read(1));
            log.reply(1);
        }
        let answers = Answers::then_select(&mut log.profile(), &Selection::default()).0;
        Vec::from_iter(answers.findings.iter().map(|it| it.id.name()))
    };
    assert_eq!(
        (findings(1, 120), findings(60, 2)),
        (vec!["fadvise-absent"], vec![])
    );
}
