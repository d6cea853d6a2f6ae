//! Whom queries are run for: `--by`, `--application` and `--user`.

use serde_json::{Value, json};

use crate::support::{Message, Report, Server, Service, Trace, Wire, succeed};

const SCAN: &str = "select sum(id) from a where k between 1 and 1000";

fn run_as(server: &Server, application: &str, user: &str, statements: &[&str]) {
    succeed(
        server
            .psql(statements)
            .env("PGAPPNAME", application)
            .env("PGUSER", user),
    );
}

fn view(trace: &Trace, flags: &[&str]) -> Report {
    Report::parse(&trace.replay(&[&["--format", "json"], flags].concat()))
}

fn groups(trace: &Trace, by: &str, key: &str) -> Value {
    let report = view(trace, &["--by", by]);
    let pairs = report
        .list("groups")
        .iter()
        .filter_map(|group| Some((group["name"].as_str()?.to_owned(), group[key].clone())));
    Value::Object(pairs.collect())
}

#[test]
fn work_goes_to_its_application_user_host_and_database_from_either_source() {
    for source in ["ebpf", "strace"] {
        let mut server = Server::with_tables(&["a"]);
        server.run(&["create role app login superuser", "create table t (n int)"]);
        let remote = server.restart_with_tls(&["io_method=worker"]);
        let port = remote.split(' ').nth(1).unwrap();
        let mut trace = Trace::start(&server, &["--source", source]);
        let run = |connection: &str, statements: &[&str]| {
            drop(succeed(server.psql(statements).arg(connection)))
        };
        run(
            &format!("{port} application_name=billing user=app dbname=postgres"),
            &["select 1", SCAN, "insert into t values (1)"],
        );
        run(
            &format!("{remote} application_name=<b>web dbname=template1"),
            &["select 1"; 5],
        );
        let whole = trace.finish();

        assert_eq!(
            groups(&trace, "application", "round_trips"),
            json!({"billing": 3, "<b>web": 5})
        );
        assert_eq!(
            groups(&trace, "user", "commits"),
            json!({"app": 1, "postgres": 0})
        );
        assert_eq!(
            groups(&trace, "client", "round_trips"),
            json!({"[local]": 3, "127.0.0.1": 5})
        );
        assert_eq!(
            groups(&trace, "database", "round_trips"),
            json!({"postgres": 3, "template1": 5})
        );

        let billing = view(&trace, &["--application", "billing"]);
        assert_eq!(billing.texts().len(), 3);
        assert_eq!(billing.query("from a"), whole.query("from a"));
        let by_workers = billing
            .rows("from a")
            .role("io worker")
            .relation_reads()
            .sum("bytes");
        assert!(
            by_workers > 0
                && whole.application("billing")["read_bytes"].as_u64() >= Some(by_workers)
        );
        assert_eq!(
            billing.totals().count(),
            whole.application("billing")["calls"]
        );
        assert_eq!(
            trace.check(&["--user", "postgres", "round_trips.count == 5"]),
            0
        );
        assert_eq!(
            trace.check(&["--application", "biling", "round_trips.count == 0"]),
            3
        );
        assert!(
            trace
                .text(&["--application", "biling"])
                .contains(r#""billing" as "app""#)
        );
        assert!(!trace.replay(&["--format", "html"]).contains("<b>web"));
    }
}

#[test]
fn one_query_is_divided_as_the_name_changes_within_a_connection() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let mut trace = Trace::start(&server, &[]);
    for (name, times) in [("long name", 7), ("a", 11), ("long name", 13)] {
        session.column(&format!("set application_name = '{name}'"));
        (0..times).for_each(|_| drop(session.column("select 1 as same")));
    }
    assert_eq!(trace.finish().flawless().query("same")["round_trips"], 31);
    for (name, trips) in [("long name", 20), ("a", 11)] {
        assert_eq!(
            view(&trace, &["--application", name]).query("same")["round_trips"],
            trips
        );
    }
}

#[test]
fn a_new_name_is_seen_however_it_came_about() {
    let server = Server::new(&["compute_query_id=on"]);
    let mut session = server.connect();
    let mut trace = Trace::start(&server, &[]);
    let mut expected = std::collections::BTreeMap::<String, u64>::new();
    for _ in 0..20 {
        for change in [
            "set application_name = 'set'",
            "select set_config('application_name', 'function', false)",
            // Its first call comes before the change.
            "do $$ begin perform pg_sleep(0.001); set application_name = 'late'; end $$",
            "begin",
            "set application_name = 'undone'",
            "rollback",
            "begin",
            "set local application_name = 'local'",
            "commit",
        ] {
            session.column(change);
            let name = session.column("select current_setting('application_name') as same");
            *expected.entry(name[0].clone()).or_default() += 1;
        }
    }
    trace.finish().flawless();
    assert_eq!(expected.len(), 5);
    for (name, trips) in expected {
        let report = view(&trace, &["--application", &name]);
        assert_eq!(report.query("same")["round_trips"], trips, "{name}");
    }
}

#[test]
fn a_name_that_a_failed_bind_undoes_is_seen() {
    let server = Server::new(&["compute_query_id=on"]);
    let mut wire = Wire::connect(&server);
    wire.pipeline(&["set application_name = 'lasting'"]);
    let mut trace = Trace::start(&server, &[]);
    for _ in 0..20 {
        for sql in ["begin", "set local application_name = 'undone'"] {
            wire.pipeline(&[sql]);
        }
        wire.fail(&[Message::Run("missing")]);
        wire.pipeline(&["rollback"]);
        wire.pipeline(&["select 1 as same"]);
    }
    trace.finish();
    let report = view(&trace, &["--application", "lasting"]);
    assert_eq!(report.query("same")["round_trips"], 20);
}

#[test]
fn parallel_workers_work_for_their_leaders_application() {
    let server = Server::with_tables(&["a"]);
    let mut trace = Trace::start(&server, &[]);
    run_as(
        &server,
        "reports",
        "postgres",
        &[
            "set debug_parallel_query = on",
            "set max_parallel_workers_per_gather = 2",
            SCAN,
        ],
    );
    let all = trace
        .finish()
        .flawless()
        .totals()
        .role("parallel worker")
        .count();
    assert!(all > 0);
    assert_eq!(
        view(&trace, &["--application", "reports"])
            .totals()
            .role("parallel worker")
            .count(),
        all
    );
}

#[test]
fn endless_names_are_bounded_and_lose_no_round_trip() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let mut trace = Trace::start(&server, &[]);
    for number in 0..3000 {
        session.column(&format!("set application_name = 'job {number}'"));
    }
    let report = trace.finish().flawless();
    assert_eq!(report.list("applications").len(), 1001);
    assert_eq!(report.application("(other)")["round_trips"], 2000);
    assert_eq!(
        trace.check(&["--application", "job 5", "round_trips.count == 1"]),
        3
    );
}

#[test]
fn by_table_has_the_reads_of_all_queries_and_the_checkpointers_writes() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&[]);
    let size = server.connect().number("select pg_relation_size('a')");
    let mut trace = Trace::start(&server, &["--dsn", ""]);
    server.run(&[
        "create extension pg_prewarm",
        "select pg_prewarm('a')",
        "delete from a where k = 5",
        "checkpoint",
    ]);
    trace.finish();
    let report = view(&trace, &["--by", "table"]);
    let table = &report["groups"][0];
    assert!(
        table["relation"].as_str().unwrap().ends_with(".a"),
        "{table}"
    );
    // The visibility map is a block more.
    assert!(
        (size..=size + 2 * 8192).contains(&table["read_bytes"].as_u64().unwrap()),
        "{table} {size}"
    );
    assert!(table["written_bytes"].as_u64() >= Some(8192), "{table}");
}

#[test]
fn serve_labels_only_as_many_applications_as_it_is_asked_to() {
    let server = Server::new(&[]);
    let mut services =
        [&["--applications", "2"][..], &[]].map(|flags| Service::start(&server, flags));
    for (name, trips, label, sum) in [
        ("a", 3, "a", 3),
        ("b", 5, "b", 5),
        ("c", 7, "(other)", 7),
        ("d", 11, "(other)", 18),
    ] {
        run_as(&server, name, "postgres", &vec!["select 1"; trips]);
        services[0].reaches(
            "application_round_trips_total",
            &[&format!("application=\"{label}\"")],
            sum,
        );
    }
    let plain = services[1].reaches("query_round_trips_total", &[], 26);
    assert_eq!(plain.sum("application_round_trips_total", &[]), None);
}
