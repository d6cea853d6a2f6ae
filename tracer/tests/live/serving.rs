//! `serve`: what its metrics count, what they leave out, and how it answers.

use std::net::TcpStream;

use nix::sys::signal::Signal;

use crate::support::{Server, Service, of_major, pgstrace, refused, signal, wait_until};

#[test]
fn its_counts_are_the_servers_and_hold_no_sql() {
    let mut server = Server::with_tables(&["a"]);
    server.run(&[
        "create extension pg_stat_statements",
        "create table t as select 0 as n",
    ]);
    server.restart(&[
        "shared_preload_libraries=pg_stat_statements",
        "wal_writer_delay=10s",
    ]);
    let mut session = server.connect();
    session.warm_up("a");
    session.column("insert into t values (0)");
    let id = session
        .column("select queryid from pg_stat_statements where query ~ '^insert'")
        .remove(0);
    let mut service = Service::start(&server, &[]);
    let blocks = session.blocks_read("select sum(id) from a where k between 1 and 900");
    assert!(blocks > 500);
    (0..53).for_each(|_| drop(session.column("insert into t values (1)")));

    let insert = format!("query=\"{id}\",database=\"postgres\"");
    service.reaches("query_round_trips_total", &[&insert], 53);
    let samples = service.reaches("query_duration_seconds_count", &[&insert], 53);
    let sync = [
        "role=\"client backend\"",
        "syscall=\"fdatasync\"",
        "wait_event=\"IO:WalSync\"",
    ];
    for (name, labels, expected) in [
        ("syscalls_total", &sync[..], 53),
        ("syscall_duration_seconds_count", &sync, 53),
        (
            "syscall_duration_seconds_bucket",
            &[sync[0], sync[1], "le=\"17.179869184\""],
            53,
        ),
        (
            "syscall_duration_seconds_bucket",
            &[sync[0], sync[1], "le=\"0.000001024\""],
            0,
        ),
        ("commits_total", &["leader"], 53),
        ("commit_wait_seconds_count", &[], 53),
        (
            "syscall_bytes_total",
            &["DataFileRead", "\"pread"],
            blocks * 8192,
        ),
        ("query_read_bytes_total", &[], blocks * 8192),
        ("lost_events_total", &[], 0),
        ("up", &[], 1),
    ] {
        assert_eq!(
            samples.sum(name, labels),
            Some(expected as f64),
            "{name} {labels:?}"
        );
    }
    assert!(samples.sum("cpu_seconds_total", &[]).is_some());
    assert!(!service.request("GET", "/metrics").1.contains("insert"));
}

#[test]
fn few_queries_have_series_and_the_heaviest_is_among_them() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let mut service = Service::start(&server, &["--top", "3", "--query-text"]);
    (0..101).for_each(|n| drop(session.column(&format!("select 1 as c{n}"))));
    service.reaches("query_round_trips_total", &[], 101);
    session.column("select pg_sleep(0.5), 'secret' as \"a\"\"b\\c\nd\"");
    let samples = service.reaches("query_info", &["pg_sleep"], 1);
    assert!(samples.sum("query_round_trips_total", &["other"]) > Some(90.0));
    assert_eq!(samples.sum("query_info", &[]), Some(3.0));
    assert_eq!(
        samples.sum(
            "query_info",
            &[r#"text="select pg_sleep($1), $2 as \"a\"\"b\\c\\nd\""}"#]
        ),
        Some(1.0)
    );
}

#[test]
fn past_max_queries_every_round_trip_counts_and_a_new_heavy_query_gets_a_series() {
    for ids in ["compute_query_id=off", "compute_query_id=on"] {
        let server = Server::new(&[ids]);
        let (mut session, mut other) = (server.connect(), server.connect());
        let flags = ["--max-queries", "7", "--top", "3", "--query-text"];
        let mut service = Service::start(&server, &flags);
        let mut run_light = |queries: std::ops::Range<usize>| {
            queries.for_each(|n| drop(session.column(&format!("select 1{}", ", 1".repeat(n)))));
        };
        run_light(0..101);
        // It is light at first, and the probes send its text only then.
        other.column("select pg_sleep(0.0)");
        service.reaches("query_round_trips_total", &[], 102);
        other.column("select pg_sleep(0.4)");
        run_light(0..131);
        service.reaches("query_info", &["pg_sleep"], 1);
        service.reaches("query_round_trips_total", &[], 234);
        let samples = service.reaches("query_duration_seconds_count", &[], 234);
        assert!(samples.sum("shortfalls_total", &["round_trips_overflowed"]) > Some(100.0));
        let seconds = |labels: &[&str]| samples.sum("query_budget_seconds_total", labels);
        assert!(seconds(&[]).unwrap() - seconds(&["query=\"other\""]).unwrap() >= 0.4);
    }
}

#[test]
fn a_query_whose_text_was_forgotten_is_named_again_when_it_returns() {
    let server = Server::new(&[]);
    let (mut session, mut busy) = (server.connect(), server.connect());
    let flags = ["--max-queries", "7", "--top", "3", "--query-text"];
    let mut service = Service::start(&server, &flags);
    session.column("select pg_sleep(0.0)");
    session.column("select 1");
    service.reaches("query_round_trips_total", &[], 2);
    // More keys than pgstrace keeps, and fewer than the probes remember.
    (0..1101).for_each(|n| drop(busy.column(&format!("select 1 as c{n}"))));
    service.reaches("query_round_trips_total", &[], 1103);
    // Withdrawn keys are forgotten three intervals later.
    for trips in 1104..1108 {
        busy.column("select 1");
        service.reaches("query_round_trips_total", &[], trips);
    }
    session.column("select pg_sleep(0.5)");
    service.reaches("query_round_trips_total", &[], 1108);
    let samples = service.reaches("query_info", &["pg_sleep"], 1);
    assert_eq!(
        samples.sum("shortfalls_total", &["round_trips_unattributed"]),
        None
    );
}

#[test]
fn it_follows_a_restart_and_says_when_the_server_is_down() {
    let mut server = Server::new(&[]);
    let mut service = Service::start(&server, &[]);
    let run = |server: &Server| server.pgbench("select 1;", &["-t", "29"]);
    run(&server);
    service.reaches("query_round_trips_total", &[], 29);
    server.stop().unwrap();
    wait_until("it is down", || {
        service.scrape().sum("up", &[]) == Some(0.0)
    });
    server.restart(&["io_method=sync"]);
    service.reaches("server_restarts_total", &[], 1);
    run(&server);
    let samples = service.reaches("query_round_trips_total", &[], 58);
    assert_eq!(
        samples.sum("server_info", &["io_method=\"sync\""]),
        Some(1.0)
    );
    assert_eq!(samples.sum("up", &[]), Some(1.0));
    assert_eq!(
        samples
            .0
            .keys()
            .filter(|series| series.starts_with("pgstrace_query_round_trips"))
            .count(),
        2
    );
}

#[test]
fn what_is_lost_is_counted_and_what_is_unknown_has_no_series() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let mut service = Service::start(&server, &["--buffer", "4"]);
    signal(service.child.0.id(), Signal::SIGSTOP);
    (0..101).for_each(|n| drop(session.column(&format!("select 1 as c{n}"))));
    signal(service.child.0.id(), Signal::SIGCONT);
    wait_until("the loss shows", || {
        let samples = service.scrape();
        let lost = samples.sum("lost_events_total", &[]);
        lost > Some(50.0) && lost == samples.sum("shortfalls_total", &["events_dropped"])
    });

    let old = Server::on(&of_major(13), &[]);
    let mut service = Service::start(&old, &[]);
    old.pgbench("select 1;", &["--connect", "-t", "7"]);
    let samples = service.reaches("syscalls_total", &["client backend", "setsid"], 8);
    assert_eq!(samples.sum("instrument_available", &["queries"]), Some(0.0));
    for unknown in ["commits_total", "query_round_trips_total"] {
        assert_eq!(samples.sum(unknown, &[]), None);
    }
}

#[test]
fn it_answers_despite_idle_clients_and_ends_at_a_signal() {
    let server = Server::new(&[]);
    let mut service = Service::start(&server, &[]);
    let _idle = [(); 101].map(|()| TcpStream::connect(&service.address).unwrap());
    for (method, path, status) in [
        ("GET", "/metrics", 200),
        ("GET", "/", 200),
        ("GET", "/other", 404),
        ("POST", "/metrics", 405),
    ] {
        assert!(
            service
                .request(method, path)
                .0
                .starts_with(&format!("HTTP/1.0 {status}"))
        );
    }
    let mut second = pgstrace();
    second
        .args(["serve", "--listen", &service.address, "-D"])
        .arg(server.data_directory());
    refused(&mut second, &["cannot listen", "another port"]);
    signal(service.child.0.id(), Signal::SIGTERM);
    assert!(service.child.0.wait().unwrap().success());
}
