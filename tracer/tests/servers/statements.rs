//! Which statement a call belongs to, in each way of running one.

use std::{
    io::{Read, Write},
    os::unix::ffi::OsStrExt,
    thread,
    time::Duration,
};

use pgstrace_sandbox::Installation;

use crate::support::{Server, Trace, Wire, assert_null, number, succeed, wait_until};

pub fn commits_and_round_trips_are_counted_in_each_protocol(installation: &Installation) {
    // The WAL writer would otherwise now and then flush for a backend.
    let server = Server::on(installation, &["wal_writer_delay=10s"]);
    let protocols = ["simple", "extended", "prepared"];
    for table in protocols.iter().chain(&["several", "piped", "last"]) {
        server.run(&[&format!("create table {table} as select 0 as n")]);
    }
    let report = Trace::of(&server, &[], || {
        for protocol in protocols {
            let script = format!("\\set n random(1, 999)\ninsert into {protocol} values (:n);");
            server.pgbench(&script, &["-M", protocol, "-t", "53"]);
        }
        let (mut session, mut wire) = (server.connect(), Wire::connect(&server));
        for _ in 0..7 {
            session.column("insert into several values (1); insert into several values (2)");
            wire.pipeline(&[
                "insert into piped values (1)",
                "insert into last values (2)",
            ]);
        }
    });
    let expected = protocols
        .map(|table| (table, 53))
        .into_iter()
        .chain([("several", 7), ("last", 7)]);
    for (table, count) in expected {
        let part = format!("into {table}");
        let (query, syncs) = (report.query(&part), report.rows(&part).syscall("fdatasync"));
        assert_eq!(query["round_trips"], count, "{table}");
        assert_eq!(query["commits"]["count"], count, "{table}");
        assert_eq!(
            syncs.with("wait_event", "IO:WalSync|IO:WALSync").count(),
            count,
            "{table}"
        );
        assert_null(query, "query_id");
    }
}

pub fn with_pg_stat_statements_ids_and_blocks_agree(installation: &Installation) {
    let mut server = Server::on_with_tables(installation, &["a", "b"]);
    server.run(&[
        "create extension pg_stat_statements",
        "create function outer_one(n int) returns bigint language plpgsql as \
         'begin return (select sum(id) as inner_one from a where k between 1 and n); end'",
    ]);
    server.restart(&[
        "shared_preload_libraries=pg_stat_statements",
        "pg_stat_statements.track=all",
    ]);
    let mut session = server.connect();
    let mut run = |n: u32| {
        session.column(&format!("select outer_one({n})"));
        let sql = "select sum(id) from b where k between 1 and $1";
        session.client.query(sql, &[&(n as i32)]).unwrap();
    };
    run(0);
    server.run(&["select pg_stat_statements_reset()"]);
    let report = Trace::of(&server, &[], || {
        [300, 600, 900].into_iter().for_each(&mut run)
    });
    for part in ["outer_one", "from b"] {
        let theirs = session.column(&format!(
            "select unnest(array[queryid, calls, shared_blks_read]) from pg_stat_statements \
             where strpos(query, '{part}') > 0 and toplevel"
        ));
        let query = report.query(part);
        assert_eq!(query["query_id"], theirs[0]);
        assert_eq!(query["round_trips"].to_string(), theirs[1]);
        // pg_stat_statements leaves out what the planner read.
        let blocks: u64 = theirs[2].parse().unwrap();
        assert!(
            blocks > 500 && (blocks..blocks + 9).contains(&report.blocks(part)),
            "{part}"
        );
    }
    assert_eq!(report.texts().len(), 2, "{:?}", report.texts());
}

pub fn a_lock_wait_and_copy_are_their_statements(installation: &Installation) {
    const PAUSE: Duration = Duration::from_millis(300);
    let server = Server::on(installation, &[]);
    let (mut holder, mut waiter) = (server.connect(), server.connect());
    holder.column("create table t (line text)");
    let (mut observer, pid, mut copied) = (server.connect(), waiter.pid, Vec::new());
    let report = Trace::of(&server, &[], || {
        holder.column("begin; lock t");
        thread::scope(|scope| {
            scope.spawn(|| waiter.column("select count(*) as waiting from t"));
            observer.wait_for_wait_event(pid, "relation");
            thread::sleep(PAUSE);
            holder.column("commit");
        });
        let mut input = waiter.client.copy_in("copy t from stdin").unwrap();
        observer.wait_for_wait_event(pid, "ClientRead");
        thread::sleep(PAUSE);
        input
            .write_all("a line\n".repeat(50_000).as_bytes())
            .unwrap();
        input.finish().unwrap();
        let output = waiter.client.copy_out("copy t to stdout");
        output.unwrap().read_to_end(&mut copied).unwrap();
    });
    for (part, event, budget) in [
        ("as waiting", "Lock:relation", "lock"),
        ("from stdin", "Client:ClientRead", "client"),
    ] {
        let waited_ns = report.rows(part).with("wait_event", event).sum("total_ns");
        assert!(waited_ns >= PAUSE.as_nanos() as u64, "{part}");
        assert!(
            number(&report.query(part)["budget"]["parts_ns"][budget]) >= PAUSE.as_nanos() as f64
        );
    }
    // Each row has five bytes of framing, and PostgreSQL 14 also sends its statistics.
    let sent = report.rows("to stdout").syscall("sendto").sum("bytes");
    assert!(
        (0..999).contains(&(sent - copied.len() as u64 - 5 * 50_000)),
        "{sent}"
    );
}

pub fn odd_texts_are_read(installation: &Installation) {
    let server = Server::on(installation, &[]);
    server.run(&["create database latin template template0 encoding 'LATIN1'"]);
    let mut session = server.connect();
    let list = |from: u32| Vec::from_iter((from..from + 130_000).map(|n| n.to_string())).join(",");
    let mut trace = Trace::start(&server, &[]);
    let mut psql = server.client("psql");
    psql.env("PGCLIENTENCODING", "LATIN1")
        .args(["-Xq", "latin"]);
    for sql in [
        &b"select 'g\xe8ne' as caf\xe9"[..],
        b"select 'g\xe8ne' as caf\xe8",
    ] {
        psql.arg("-c").arg(std::ffi::OsStr::from_bytes(sql));
    }
    succeed(&mut psql);
    for from in [1_000_000, 2_000_000] {
        session.column(&format!(
            "select pg_sleep(0.01) as long_literal, length('{}')",
            list(from)
        ));
        session.column(&format!(
            "select 1 as long_list where 1 in ({})",
            list(from)
        ));
    }
    let report = trace.finish().flawless();
    for name in ["caf\\xe9", "caf\\xe8"] {
        let query = report.query(name);
        assert_eq!(
            (&query["database"], &query["round_trips"]),
            (&"latin".into(), &1.into())
        );
    }
    for name in ["long_literal", "long_list"] {
        assert_eq!(report.query(name)["round_trips"], 2);
        assert_eq!(report.query(name)["text_cut"], true);
    }
    let text = trace.text(&["--top", "9"]);
    assert!(
        text.contains("could not be read whole")
            && !text.contains("1000001")
            && !text.contains("ne'")
    );
}

pub fn autovacuum_is_named(installation: &Installation) {
    let server = Server::on(installation, &["autovacuum=on", "autovacuum_naptime=1s"]);
    let mut session = server.connect();
    let report = Trace::of(&server, &[], || {
        server.run(&[
            "create table dead as select generate_series(1, 9000)",
            "delete from dead",
        ]);
        wait_until("it has been vacuumed", || {
            session.number("select pg_relation_size('dead')") == 0
        });
    });
    let queries = report.list("queries").iter().zip(report.texts());
    let vacuums = queries.filter(|(_, text)| {
        text.starts_with("autovacuum: VACUUM") && text.ends_with("public.dead")
    });
    let rows = crate::support::Rows::in_lists(vacuums.map(|(query, _)| &query["syscalls"]));
    assert!(rows.role("autovacuum worker").syscall("ftruncate").count() > 0);
}

pub fn without_track_activities_the_report_says_so(installation: &Installation) {
    let mut server = Server::on_with_tables(installation, &["a"]);
    server.restart(&["track_activities=off"]);
    let mut session = crate::reading::warm_session(&server);
    let mut trace = Trace::start(&server, &[]);
    let blocks = session.blocks_read(crate::reading::SCAN);
    let report = trace.finish();
    assert_eq!(report.blocks("from a"), blocks);
    assert_null(report.query("from a"), "round_trips");
    assert!(report.notes().contains("track_activities is off"));
}
