//! Traced counts equal the server's own, exactly.

use crate::support::{Server, Session, Trace};

const SCAN: &str = "select sum(id) from a where k between 1000 and 2500";
const METHODS: [&str; 2] = ["io_method=sync", "io_method=worker"];

#[test]
fn reads_and_their_bytes_equal_pg_stat_io() {
    let mut server = Server::with_tables(&["a", "b"]);
    for method in METHODS {
        server.restart(&[method]);
        let mut monitor = server.connect();
        let mut figures = || {
            ["reads", "read_bytes"].map(|column| {
                monitor.statistic(&format!(
                    "select sum({column}) from pg_stat_io where object <> 'wal'"
                ))
            })
        };
        figures();
        let before = figures();
        let report = Trace::of(&server, &[], || {
            server.run(&[SCAN, "select sum(length(padding)) from b"]);
        });
        let after = figures();

        let reads = report.totals().relation_reads();
        assert!(reads.count() > 1000, "{method}");
        assert_eq!(reads.count(), after[0] - before[0], "{method}");
        assert_eq!(reads.sum("bytes"), after[1] - before[1], "{method}");
        let by_workers = reads.role("io worker").count();
        assert_eq!(by_workers > 0, method == "io_method=worker");
    }
}

#[test]
fn bytes_read_equal_the_blocks_in_explain() {
    let mut server = Server::with_tables(&["a"]);
    for method in METHODS {
        server.restart(&[method]);
        let mut session = server.connect();
        session.warm_up("a");
        let mut blocks = 0;
        let report = Trace::of(&server, &[], || blocks = session.blocks_read(SCAN));
        assert!(blocks > 1000);
        let bytes = report.rows("from a").relation_reads().sum("bytes");
        assert_eq!(bytes, blocks * 8192, "{method}");
    }
}

#[test]
fn without_io_concurrency_the_backend_reads_alone() {
    let mut server = Server::with_tables(&["a"]);
    for method in [METHODS[0], METHODS[1], "io_method=io_uring"] {
        server.restart(&[method, "effective_io_concurrency=0"]);
        let report = Trace::of(&server, &[], || drop(server.run(&[SCAN])));
        let rows = report.rows("from a");
        assert!(rows.relation_reads().role("client backend").count() > 1000);
        assert_eq!(
            rows.syscall("fadvise64|io_uring_enter").count(),
            0,
            "{method}"
        );
        assert_eq!(rows.role("io worker").count(), 0, "{method}");
    }
}

#[test]
fn fadvise_is_issued_under_sync_at_concurrency_16() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&["io_method=sync", "effective_io_concurrency=16"]);
    let report = Trace::of(&server, &[], || drop(server.run(&[SCAN])));
    let advice = report.rows("from a").syscall("fadvise64");
    let on_the_table = advice.with("file_class", "relation");
    assert!(advice.count() > 500);
    assert_eq!(
        on_the_table
            .with("wait_event", "IO:DataFilePrefetch")
            .count(),
        advice.count()
    );
    assert!(advice.sum("bytes") >= advice.count() * 8192);
    assert_eq!(report["server"]["io_method"], "sync");
}

#[test]
fn wal_writes_and_syncs_equal_pg_stat_io() {
    let mut server = Server::new(&[]);
    server.run(&["create table t (n int)"]);
    for method in METHODS {
        server.restart(&[
            method,
            "wal_writer_delay=10s",
            "wal_level=minimal",
            "max_wal_senders=0",
        ]);
        let mut session = server.connect();
        session.column("insert into t values (0)");
        let figure = |session: &mut Session, column: &str| {
            session.statistic(&format!(
                "select sum({column}) from pg_stat_io where object = 'wal' and context = 'normal'"
            ))
        };
        let before = ["writes", "fsyncs"].map(|column| figure(&mut session, column));
        let report = Trace::of(&server, &[], || {
            for n in 0..101 {
                session.column(&format!("insert into t values ({n})"));
            }
        });
        let after = ["writes", "fsyncs"].map(|column| figure(&mut session, column));

        let wal = report.totals().with("file_class", "wal");
        let writes = wal.syscall("pwrite64").with("wait_event", "IO:WalWrite");
        let syncs = wal.syscall("fdatasync").with("wait_event", "IO:WalSync");
        assert_eq!(
            [writes.count(), syncs.count()],
            [after[0] - before[0], after[1] - before[1]]
        );
        assert_eq!([writes.count(), syncs.count()], [101, 101], "{method}");
    }
}

#[test]
fn settings_are_spelled_as_the_server_spells_them() {
    let settings = [
        "io_workers=5",
        "shared_buffers=1000kB",
        "synchronous_commit=local",
    ];
    let server = Server::new(&settings);
    let report = Trace::of(&server, &[], || {});
    let mut session = server.connect();
    let settings = report["server"]["settings"].as_object().unwrap();
    assert_eq!(settings.len(), if server.major() >= 19 { 21 } else { 20 });
    for (name, value) in settings
        .iter()
        .filter(|(name, _)| *name != "debug_io_direct")
    {
        assert_eq!(*value, session.column(&format!("show {name}"))[0], "{name}");
    }
    let version = session.column("select split_part(version(), ' ', 2)");
    assert_eq!(report["server"]["version"], version[0]);
}
