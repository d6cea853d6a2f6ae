//! Reads, against EXPLAIN and the server's own counts of blocks.

use std::thread;

use pgstrace_sandbox::Installation;

use crate::support::{Server, Session, Trace, Volume, succeed, wait_until};

pub const SCAN: &str = "select sum(id) from a where k between 1 and 900";

/// With the catalogs read that a scan of `a` needs.
pub fn warm_session(server: &Server) -> Session {
    let mut session = server.connect();
    session.warm_up("a");
    session
}

pub fn scans_read_what_explain_says(installation: &Installation) {
    let mut server = Server::on_with_tables(installation, &["a", "b"]);
    server.restart(&["min_parallel_table_scan_size=0", "parallel_setup_cost=0"]);
    let (mut alone, mut leader) = (warm_session(&server), warm_session(&server));
    leader.column("set enable_seqscan = on; set max_parallel_workers_per_gather = 2");
    leader.column("set parallel_leader_participation = off; create table small as select 1 as id");
    // Workers read catalogs of their own when they start.
    leader.blocks_read("select sum(id) from small");
    leader.blocks_read("select sum(id) from b where k = -1");
    let (mut blocks, mut in_parallel) = (0, 0);
    let report = Trace::of(&server, &[], || {
        thread::scope(|scope| {
            scope.spawn(|| blocks = alone.blocks_read(SCAN));
            in_parallel = leader.blocks_read("select sum(id) from b");
        });
    });
    assert!(blocks > 500 && in_parallel > 3000);
    assert_eq!(report.blocks("from a"), blocks);
    assert_eq!(report.blocks("from b"), in_parallel);
    assert!(report.rows("from b").role("parallel worker").count() > 0);
    let reads = report.rows("from a").relation_reads();
    assert_eq!(
        reads.with("wait_event", "IO:DataFileRead").count(),
        reads.count()
    );
}

pub fn a_cursor_a_cancel_and_a_failure_keep_their_reads(installation: &Installation) {
    let mut server = Server::on_with_tables(installation, &["a", "b", "c"]);
    server.restart(&["enable_seqscan=on", "enable_bitmapscan=off"]);
    let (mut session, mut other) = (server.connect(), server.connect());
    let blocks = session.number("select pg_relation_size('a') / 8192");
    let statements = |table: [&str; 3]| {
        [
            format!("declare rows cursor for select sum(id) from {}", table[0]),
            format!(
                "select 1 / (count(*) - count(*)) as failing from {}",
                table[1]
            ),
            format!(
                "select pg_sleep(count(*) + 100) as cancelled from {}",
                table[2]
            ),
        ]
    };
    let pid = session.pid;
    let mut run = |tables| {
        let [declare, failing, cancelled] = statements(tables);
        for sql in ["begin", &declare, "fetch all from rows", "commit"] {
            session.column(sql);
        }
        assert!(session.client.simple_query(&failing).is_err());
        thread::scope(|scope| {
            scope.spawn(|| assert!(session.client.simple_query(&cancelled).is_err()));
            other.wait_for_wait_event(pid, "PgSleep");
            other.column(&format!("select pg_cancel_backend({pid})"));
        });
        session.column("select 1 as afterwards");
    };
    run(["(select 1 as id) as t"; 3]);
    let report = Trace::of(&server, &[], || run(["a", "b", "c"]));
    for part in ["fetch all", "as failing", "as cancelled"] {
        // The planner may read an index's first page, and a catalog.
        assert!(
            (blocks..blocks + 9).contains(&report.blocks(part)),
            "{part}: {}",
            report.blocks(part)
        );
        assert_eq!(report.query(part)["round_trips"], 1, "{part}");
    }
    assert_eq!(
        report
            .rows("afterwards")
            .counts()
            .into_keys()
            .collect::<Vec<_>>(),
        ["sendto"]
    );
}

pub fn tablespaces_and_a_linked_wal_are_known(installation: &Installation) {
    let mut server = Server::on_with_tables(installation, &["a"]);
    let elsewhere = server.home().join("elsewhere");
    succeed(server.as_owner("mkdir").arg(&elsewhere).arg("space"));
    let space = server.home().join("space").display().to_string();
    server.run(&[
        &format!("create tablespace space location '{space}'"),
        "alter table a set tablespace space",
    ]);
    Volume::relocate(&mut server, "pg_wal", &elsewhere);
    server.restart(&[]);
    let (mut session, mut blocks) = (warm_session(&server), 0);
    let file = session.column("select pg_relation_filepath('a')").remove(0);
    let report = Trace::of(&server, &[], || {
        blocks = session.blocks_read(SCAN);
        session.column("insert into a values (1)");
    });
    assert_eq!(report.blocks("from a"), blocks);
    let tail = file.splitn(3, '/').nth(2).unwrap();
    assert!(
        report.query("from a")["files"].to_string().contains(tail),
        "{tail}"
    );
    assert_eq!(
        report
            .rows("insert")
            .syscall("fdatasync")
            .with("file_class", "wal")
            .count(),
        1
    );
    let storage = &report["server"]["storage"];
    assert_eq!(storage["tablespaces"].as_array().unwrap().len(), 1);
    assert_eq!(storage["wal"], storage["data"]);
    assert!(storage["wal"].is_object());
}

pub fn a_standby_replays_and_answers(installation: &Installation) {
    let primary = Server::on_with_tables(installation, &["a"]);
    let standby = primary.standby();
    let (mut session, mut blocks) = (warm_session(&standby), 0);
    wait_until("WAL is streaming", || {
        session.column("select status from pg_stat_wal_receiver") == ["streaming"]
    });
    let report = Trace::of(&standby, &[], || {
        blocks = session.blocks_read(SCAN);
        primary.run(&["create table replayed as select 1"]);
        wait_until("it has been replayed", || {
            session.number("select count(*) from pg_class where relname = 'replayed'") == 1
        });
    });
    assert_eq!(report.blocks("from a"), blocks);
    let background = report.outside("background").with("file_class", "wal");
    assert!(background.role("walreceiver").syscall("pwrite64").count() > 0);
    assert!(background.role("startup").syscall("pread64").count() > 0);
    assert!(!report.to_string().contains("create table"));
}

pub fn direct_io_comes_from_storage(installation: &Installation) {
    let mut server = Server::on_with_tables(installation, &["a"]);
    // The table is in the page cache, which direct I/O goes around.
    server.restart_warm(&["debug_io_direct=data"]);
    let (mut session, mut blocks) = (warm_session(&server), 0);
    let report = Trace::of(&server, &[], || blocks = session.blocks_read(SCAN));
    assert_eq!(report["server"]["settings"]["debug_io_direct"], "data");
    assert_eq!(report.blocks("from a"), blocks);
    let rows = report.rows("from a");
    assert_eq!(rows.relation_reads().sum("device_bytes"), blocks * 8192);
    assert_eq!(rows.syscall("fadvise64").count(), 0);
}
