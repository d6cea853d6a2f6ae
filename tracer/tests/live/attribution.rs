//! Work that other processes do for a query is charged to that query, and to no other.

use std::{sync::Barrier, thread};

use nix::sys::signal::Signal;

use crate::support::{Report, Rows, Server, Session, Trace, secrets, signal, wait_until};

const CONFIGURATIONS: [[&str; 2]; 4] = [
    ["compute_query_id=off", "max_connections=100"],
    ["compute_query_id=off", "max_connections=1000"],
    ["compute_query_id=on", "max_connections=100"],
    ["compute_query_id=on", "max_connections=1000"],
];

fn scan(table: &str, upto: u32) -> String {
    format!("select sum(id) from {table} where k between 1 and {upto}")
}

/// Runs two different cold scans at once, and returns the blocks that each read.
fn scan_both(sessions: &mut [Session; 2]) -> [u64; 2] {
    let barrier = Barrier::new(2);
    let [first, second] = sessions;
    let run = |session: &mut Session, sql: String| {
        barrier.wait();
        session.blocks_read(&sql)
    };
    thread::scope(|scope| {
        let a = scope.spawn(|| run(first, scan("a", 1500)));
        let b = scope.spawn(|| run(second, scan("b", 2500)));
        [a.join().unwrap(), b.join().unwrap()]
    })
}

fn warm_sessions(server: &Server) -> [Session; 2] {
    ["a", "b"].map(|table| {
        let mut session = server.connect();
        session.warm_up(table);
        session
    })
}

#[track_caller]
fn assert_read_mostly_by_workers(report: &Report, part: &str, blocks: u64) {
    let reads = report.rows(part).relation_reads();
    assert!(blocks > 1000, "{part}");
    assert_eq!(reads.sum("bytes"), blocks * 8192, "{part}");
    assert!(
        reads.role("io worker").sum("bytes") > blocks * 8192 / 2,
        "{part}"
    );
}

#[test]
fn two_scans_at_once_each_get_their_own_blocks() {
    let mut server = Server::with_tables(&["a", "b"]);
    for [ids, connections] in CONFIGURATIONS {
        server.restart(&["io_method=worker", ids, connections]);
        // With these, the scans' slots in the backend status array are far from its start and from
        // the io workers' slots, so a wrong index shows.
        let _others: Vec<_> = (0..40).map(|_| server.connect()).collect();
        let mut sessions = warm_sessions(&server);
        let mut blocks = [0, 0];
        let report = Trace::of(&server, &[], || blocks = scan_both(&mut sessions));

        assert_ne!(blocks[0], blocks[1]);
        assert_read_mostly_by_workers(&report, "from a", blocks[0]);
        assert_read_mostly_by_workers(&report, "from b", blocks[1]);
        let has_id = report.query("from a")["query_id"].is_string();
        assert_eq!(has_id, ids == "compute_query_id=on");
    }
}

#[test]
fn narrowing_to_reads_keeps_them_attributed() {
    let mut server = Server::with_tables(&["a", "b"]);
    server.restart(&["io_method=worker"]);
    let mut sessions = warm_sessions(&server);
    let mut blocks = [0, 0];
    let narrowed = ["-e", "pread64,preadv"];
    let report = Trace::of(&server, &narrowed, || blocks = scan_both(&mut sessions));
    assert_read_mostly_by_workers(&report, "from b", blocks[1]);
    assert_eq!(
        report.totals().count(),
        report.totals().relation_reads().count()
    );
    assert_eq!(report.query("from a")["round_trips"], 1);
}

#[test]
fn one_backend_gets_its_workers_reads_and_nothing_else() {
    let mut server = Server::with_tables(&["a", "b"]);
    server.restart(&["io_method=worker"]);
    let mut sessions = warm_sessions(&server);
    let (chosen, other) = (sessions[0].pid.to_string(), sessions[1].pid);
    let mut trace = Trace::start(&server, &["-p", &chosen]);
    let blocks = scan_both(&mut sessions);
    server.run(&["checkpoint"]);
    let report = trace.finish().flawless();

    assert_eq!(report.texts().len(), 1);
    assert_read_mostly_by_workers(&report, "from a", blocks[0]);
    assert_eq!(
        report.totals().relation_reads().sum("bytes"),
        blocks[0] * 8192
    );
    assert_eq!(report.process(other).count(), 0);
    let totals = report.totals();
    assert_eq!(
        totals.role("client backend|io worker").count(),
        totals.count()
    );
    let capture = secrets::records(&trace.capture()).concat();
    assert!(capture.contains("from a") && !capture.contains("from b"));
}

#[test]
fn a_parallel_scan_is_charged_to_its_leader() {
    let mut server = Server::with_tables(&["a", "b"]);
    let parallel = [
        "max_parallel_workers_per_gather=2",
        "parallel_setup_cost=0",
        "parallel_leader_participation=off",
        "min_parallel_table_scan_size=0",
        "enable_seqscan=on",
    ];
    let of_cluster = CONFIGURATIONS.map(|settings| (settings, false));
    for (settings, only_leader) in of_cluster.into_iter().chain([(CONFIGURATIONS[0], true)]) {
        server.restart(&[&parallel[..], &settings].concat());
        let mut session = server.connect();
        session.warm_up("a");
        // This reads the catalogs that parallel workers need to start.
        session.blocks_read("select sum(id) from b");
        let (pid, mut blocks) = (session.pid.to_string(), 0);
        let arguments: &[&str] = if only_leader { &["-p", &pid] } else { &[] };
        let report = Trace::of(&server, arguments, || {
            blocks = session.blocks_read("select sum(id) from a");
        });

        assert_eq!(report.texts().len(), 1);
        assert_read_mostly_by_workers(&report, "from a", blocks);
        let of_workers = report.rows("from a").role("parallel worker").count();
        assert!(of_workers > 0);
        assert_eq!(of_workers, report.totals().role("parallel worker").count());
    }
}

#[test]
fn a_vacuum_gets_the_blocks_that_its_backend_counted() {
    let mut server = Server::with_tables(&["a", "b"]);
    for settings in CONFIGURATIONS {
        server.restart(&settings);
        let [mut vacuum, mut scanner] = warm_sessions(&server);
        let read_bytes = "select sum(read_bytes) from pg_stat_get_backend_io(pg_backend_pid()) \
                          where object = 'relation'";
        let before = vacuum.statistic(read_bytes);
        let mut scanned = 0;
        let report = Trace::of(&server, &[], || {
            thread::scope(|scope| {
                scope.spawn(|| scanned = scanner.blocks_read(&scan("b", 2500)));
                vacuum.column("vacuum (disable_page_skipping) a");
            });
        });
        let blocks = (vacuum.statistic(read_bytes) - before) / 8192;
        assert_read_mostly_by_workers(&report, "vacuum", blocks);
        assert_read_mostly_by_workers(&report, "from b", scanned);
    }
}

#[test]
fn a_worker_started_during_the_trace_is_followed() {
    let mut server = Server::with_tables(&["a", "b"]);
    server.restart(&["max_connections=1000"]);
    let mut sessions = warm_sessions(&server);
    let workers = "select pid from pg_stat_activity where backend_type = 'io worker'";
    let old = sessions[0].column(workers);
    let mut blocks = [0, 0];
    let report = Trace::of(&server, &[], || {
        // This is how an io worker is told to restart.
        old.iter()
            .for_each(|pid| signal(pid.parse().unwrap(), Signal::SIGINT));
        wait_until("the workers are replaced", || {
            let now = sessions[0].column(workers);
            now.len() == old.len() && now.iter().all(|pid| !old.contains(pid))
        });
        blocks = scan_both(&mut sessions);
    });
    assert_read_mostly_by_workers(&report, "from a", blocks[0]);
    assert_read_mostly_by_workers(&report, "from b", blocks[1]);
}

/// A cursor submits reads before its first syscall, and leaves some in flight when it returns.
#[test]
fn a_cursors_reads_are_not_charged_to_the_statements_between_fetches() {
    let mut server = Server::with_tables(&["a", "b"]);
    server.restart(&["io_workers=1"]);
    let [mut session, mut rival] = warm_sessions(&server);
    session.column("select 1 as between_fetches");
    session.column("begin; declare c cursor for select id from a where k between 1 and 2000");
    let read_bytes = "select sum(read_bytes) from pg_stat_io where object = 'relation'";
    let before = rival.statistic(read_bytes);
    let report = Trace::of(&server, &[], || {
        thread::scope(|scope| {
            scope.spawn(|| rival.column(&scan("b", 5000)));
            while !session.column("fetch 20 from c").is_empty() {
                session.column("select 1 as between_fetches");
            }
        });
    });
    session.column("commit; select pg_stat_force_next_flush()");

    assert_eq!(report.rows("between_fetches").role("io worker").count(), 0);
    let bytes = |part: &str| report.rows(part).relation_reads().sum("bytes");
    assert!(
        report
            .rows("fetch $1")
            .role("io worker")
            .relation_reads()
            .count()
            > 1000
    );
    assert_eq!(
        bytes("fetch $1") + bytes("from b"),
        report.totals().relation_reads().sum("bytes")
    );
    assert!(bytes("fetch $1") + bytes("from b") <= rival.statistic(read_bytes) - before);
}

#[test]
fn query_ids_are_those_of_pg_stat_statements() {
    let mut server = Server::with_tables(&["a"]);
    server.run(&["create extension pg_stat_statements"]);
    server.restart(&["shared_preload_libraries=pg_stat_statements"]);
    // On a cold server, parse analysis reads catalogs before the id is known.
    let report = Trace::of(&server, &[], || {
        server.run(&[&scan("a", 10)]);
        server.run(&[&scan("a", 20).to_uppercase()]);
    });
    let row = server.run(&[
        "select queryid, calls, query from pg_stat_statements where query like 'select sum%'",
    ]);
    let query = report.query("from a");
    let (id, text) = (
        query["query_id"].as_str().unwrap(),
        query["text"].as_str().unwrap(),
    );
    assert_eq!(row, format!("{id}|{}|{text}", query["round_trips"]));
    assert_eq!(query["database"], "postgres");
    assert_eq!(report.texts().len(), 2, "{:?}", report.texts());
}

#[test]
fn autovacuum_is_a_query_of_its_own() {
    let mut server = Server::with_tables(&["a"]);
    // Loading the table can already make a vacuum due, and none must run before the trace.
    server.run(&["alter table a set (autovacuum_enabled = off)"]);
    server.restart(&[
        "autovacuum=on",
        "autovacuum_naptime=1s",
        "autovacuum_vacuum_cost_delay=0",
    ]);
    let mut session = server.connect();
    let report = Trace::of(&server, &[], || {
        server.run(&[
            "alter table a rename to \"2024_a\"",
            "delete from \"2024_a\" where id % 2 = 0",
            "alter table \"2024_a\" reset (autovacuum_enabled)",
        ]);
        wait_until("autovacuum has run", || {
            session.number("select autovacuum_count from pg_stat_user_tables") > 0
        });
    });
    let queries = report.list("queries").iter().zip(report.texts());
    let mut vacuums = queries.filter(|(_, text)| text.starts_with("autovacuum: VACUUM"));
    let (query, _) = vacuums
        .find(|(_, text)| text.ends_with(" public.2024_a"))
        .unwrap();
    let rows = Rows::in_lists([&query["syscalls"]]);
    assert!(rows.role("autovacuum worker").count() > 0);
    assert_eq!(query["database"], "postgres");
}

#[test]
fn a_statement_on_its_own_names_its_query_id() {
    let server = Server::new(&["compute_query_id=on"]);
    server.run(&["create table t (n int)"]);
    let report = Trace::of(&server, &[], || {
        server.run(&["begin; insert into t values (1); commit"]);
        server.run(&["begin", "insert into t values (2)", "commit"]);
    });
    assert_eq!(report.rows("commit").syscall("fdatasync").count(), 2);
    assert_eq!(report.query("commit")["text"], "commit");
}
