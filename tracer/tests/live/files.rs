//! Each call's file class is that of the file behind its descriptor at that moment.

use crate::support::{Server, Trace, assert_null};

/// The server names the kind of file in its wait event, which is an independent source of truth.
const CLASS_BY_EVENT: [(&str, &str); 4] = [
    ("IO:DataFile", "relation"),
    ("IO:Wal", "wal"),
    ("IO:Buffile", "temp"),
    ("IO:Slru", "slru"),
];

#[test]
fn classes_are_right_for_old_and_reused_descriptors() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&[
        "io_method=sync",
        "work_mem=64kB",
        "max_files_per_process=64",
    ]);
    let mut session = server.connect();
    // These leave the table and the WAL segment open before the trace begins.
    session.column("update a set id = id where k = 1");
    let report = Trace::of(&server, &[], || {
        for round in 0..3 {
            // Each opens and closes files of its own kind, under the same descriptor numbers.
            session
                .column("select count(*) from (select id from a order by padding, k offset 0) s");
            session.column("select length(pg_read_file('PG_VERSION'))");
            session.column(&format!("create table r{round} as select 1"));
            session.column("checkpoint");
        }
    });

    let transfers = "pread64|preadv|pwrite64|pwritev|fsync|fdatasync";
    let transfers = report.totals().syscall(transfers);
    for (event, class) in CLASS_BY_EVENT {
        let under_event = |row: &&&serde_json::Value| {
            row["wait_event"]
                .as_str()
                .is_some_and(|name| name.starts_with(event))
        };
        let rows: Vec<_> = transfers.0.iter().filter(under_event).collect();
        assert!(!rows.is_empty(), "{event}");
        for row in rows {
            assert_eq!(row["file_class"], class, "{row}");
        }
    }
    let version_reads = report.rows("pg_read_file").syscall("read");
    assert_eq!(
        version_reads.with("file_class", "other").sum("bytes"),
        3 * 3
    );
    let sends = report.totals().syscall("sendto");
    assert!(sends.count() >= 3 * 4);
    assert_eq!(sends.with("file_class", "socket").count(), sends.count());
    let kills = report.totals().syscall("kill").0;
    assert!(!kills.is_empty());
    for row in kills {
        assert_null(row, "file_class bytes");
    }
}

#[test]
fn slow_calls_name_their_files() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&[]);
    let mut session = server.connect();
    session.warm_up("a");
    let table = session.column("select pg_relation_filepath('a')").remove(0);
    let report = Trace::of(
        &server,
        &["--slow", "1ns", "-e", "pread64,fdatasync"],
        || {
            session.column("update a set id = id where k between 1 and 100");
        },
    );
    let segment = session
        .column("select pg_walfile_name(pg_current_wal_lsn())")
        .remove(0);

    let slow = report.list("slow_calls");
    assert_eq!(slow.len() as u64, report.totals().count());
    let on = |file: &str, role: &str| {
        slow.iter()
            .any(|call| call["file"] == file && call["role"] == role)
    };
    assert!(on(&table, "io worker"), "{slow:?}");
    assert!(on(&format!("pg_wal/{segment}"), "client backend"));
}
