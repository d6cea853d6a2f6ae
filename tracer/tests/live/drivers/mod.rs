//! psycopg 3 and pgjdbc, checked against `pg_stat_statements` and `pg_stat_database`.

use std::process::Command;

use crate::support::{Report, Server, Session, Trace, free_address, number, succeed, wait_until};

const SCHEMA: [&str; 7] = [
    "create table accounts as select id, 'name' as name from generate_series(0, 99) id",
    "create table orders (id serial primary key, account int)",
    "create table lines (n int)",
    "create table numbers as select generate_series(1, 600) as n",
    "create table log (n int)",
    "create table batched (n bigint)",
    "vacuum analyze",
];

#[derive(Clone, Copy, Debug)]
enum Driver {
    Psycopg,
    Jdbc,
}

/// The drivers work in a database of their own, so the observer is not in its statistics.
struct Application {
    observer: Session,
    server: Server,
    port: u16,
    driver: Driver,
}

impl Application {
    fn new(driver: Driver) -> Self {
        let (mut server, port) = (Server::new(&[]), free_address().port());
        let first = [
            "create extension pg_stat_statements",
            "create database app",
            "\\c app",
        ];
        server.sql(&[&first[..], &SCHEMA].concat()).unwrap();
        server.restart_warm(&[
            "shared_preload_libraries=pg_stat_statements",
            "enable_seqscan=on",
            "listen_addresses=127.0.0.1",
            &format!("port={port}"),
        ]);
        let mut config = postgres::Config::new();
        let config = config.host("127.0.0.1").port(port).user("postgres");
        let client = config.connect(postgres::NoTls).unwrap();
        Self {
            observer: Session { client, pid: 0 },
            server,
            port,
            driver,
        }
    }

    /// Returns how many transactions the database committed meanwhile.
    fn run(&mut self, workload: &str, times: u64) -> u64 {
        const COMMITS: &str = "select xact_commit from pg_stat_database where datname = 'app'";
        let before = self.observer.number(COMMITS);
        let (program, arguments) = match self.driver {
            // Debian's packages are for Debian's interpreter.
            Driver::Psycopg => ("/usr/bin/python3", "client.py"),
            Driver::Jdbc => (
                "java",
                "-XX:TieredStopAtLevel=1 -cp /usr/share/java/postgresql.jar Client.java",
            ),
        };
        let mut client = Command::new(program);
        client.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/drivers"));
        client.args(arguments.split(' '));
        succeed(client.args([&self.port.to_string(), "app", workload, &times.to_string()]));
        let open = "select count(*) from pg_stat_activity where datname = 'app'";
        wait_until("its backend has gone", || self.observer.number(open) == 0);
        self.observer.number(COMMITS) - before
    }

    fn trace(&mut self, flags: &[&str], workload: &str, times: u64) -> (Report, u64) {
        self.observer.column("select pg_stat_statements_reset()");
        let mut trace = Trace::start(&self.server, flags);
        let commits = self.run(workload, times);
        (trace.finish().flawless(), commits)
    }

    /// A sum over the entries of `pg_stat_statements` whose text contains `part`.
    fn sum(&mut self, column: &str, part: &str) -> u64 {
        self.observer.number(&format!(
            "select sum({column})::bigint from pg_stat_statements where strpos(query, '{part}') > 0 \
             and dbid = (select oid from pg_database where datname = 'app')"
        ))
    }

    fn execution_ns(&mut self, part: &str) -> f64 {
        self.sum("total_exec_time * 1e6", part) as f64
    }
}

fn counts_agree(driver: Driver) {
    const TIMES: u64 = 23;
    let mut application = Application::new(driver);
    let of_connecting = application.run("orm", 0);
    for flags in [&[][..], &["--source", "strace"]] {
        // After a checkpoint, even a statement that only reads can write WAL.
        application.observer.column("checkpoint");
        let (report, commits) = application.trace(flags, "orm", TIMES);
        assert_eq!(commits - of_connecting, TIMES);
        let by_query = report.list("queries").iter();
        let by_query: f64 = by_query
            .map(|query| number(&query["commits"]["count"]))
            .sum();
        assert_eq!(by_query, TIMES as f64, "{flags:?}");
        assert_eq!(report.query("COMMIT")["commits"]["count"], TIMES);
        assert_eq!(report.commits_of("client backend")["count"], TIMES);
        for part in [
            "select name",
            "into orders",
            "update accounts",
            "delete from",
        ] {
            let (query, calls) = (report.query(part), application.sum("calls", part));
            assert_eq!(
                (calls, &query["round_trips"]),
                (TIMES, &TIMES.into()),
                "{part}"
            );
            assert_eq!(query["commits"]["count"], 0, "{part}");
        }
        assert!(!report.to_string().contains("secret"));
    }
}

fn time_is_placed(driver: Driver) {
    let mut application = Application::new(driver);
    for flags in [&[][..], &["--source", "strace"]] {
        let (report, _) = application.trace(flags, "pipeline", 11);
        report.assert_placed("as heavy", "into log", application.execution_ns("as heavy"));
        assert_eq!(report.query("into log")["commits"]["count"], 11);

        // A batch is one statement, so it keeps its time.
        let (report, _) = application.trace(flags, "batch", 3);
        assert_eq!(application.sum("calls", "into batched"), 1500);
        let wall_ns = number(&report.query("into batched")["budget"]["wall_ns"]);
        assert!(
            wall_ns >= 0.95 * application.execution_ns("into batched"),
            "{flags:?}"
        );
        assert!(
            report.outside_ns("[pipelines") < 0.05 * wall_ns,
            "{flags:?}"
        );
    }
}

#[test]
fn psycopg_counts_agree_with_the_servers() {
    counts_agree(Driver::Psycopg);
}

#[test]
fn jdbc_counts_agree_with_the_servers() {
    counts_agree(Driver::Jdbc);
}

#[test]
fn psycopg_pipelines_and_batches_have_their_time_placed() {
    time_is_placed(Driver::Psycopg);
}

#[test]
fn jdbc_pipelines_and_batches_have_their_time_placed() {
    time_is_placed(Driver::Jdbc);
}
