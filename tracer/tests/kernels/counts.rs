//! The probes load, and count what the server and the kernel count.

use serde_json::{Value, json};

use crate::{
    guest::{file, report},
    support::{Report, assert_near, number},
};

/// Columns of a disk's `stat`.
pub const WRITES: usize = 4;
pub const FLUSHES: usize = 15;

/// The blocks that EXPLAIN says a step's cold scan read.
fn blocks_read(step: &str) -> u64 {
    let plan: Value = serde_json::from_str(file(&format!("{step}.plan"))).unwrap();
    let read = |part: &str| plan[0][part]["Shared Read Blocks"].as_u64().unwrap();
    let blocks = read("Plan") + read("Planning");
    assert!(blocks > 500, "{plan}");
    blocks
}

/// How far a column of numbers rose between the files `NAME-before` and `NAME-after`.
pub fn rise(name: &str, column: usize) -> u64 {
    let [before, after] = ["before", "after"].map(|when| {
        let mut columns = file(&format!("{name}-{when}")).split_whitespace();
        columns.nth(column).unwrap().parse::<u64>().unwrap()
    });
    after - before
}

fn flawless(step: &str) -> Report {
    report(step).flawless()
}

#[test]
fn every_program_loads() {
    // Some programs are loaded only under io_uring.
    for step in ["worker", "io_uring"] {
        let report = report(step);
        assert_eq!(report["server"]["io_method"], step);
        assert_eq!(report["quality"]["unavailable"], json!({}), "{step}");
    }
}

#[test]
fn round_trips_are_pgbenchs() {
    let report = flawless("worker");
    for (name, sent) in [("simple", 211), ("prepared", 223), ("reconnecting", 13)] {
        assert_eq!(report.query(name)["round_trips"], sent, "{name}");
    }
    assert_eq!(report.query("prepared")["prepares"], 1);
}

#[test]
fn io_workers_read_the_blocks_that_explain_counts() {
    let report = flawless("worker");
    assert_eq!(report.blocks("as cold"), blocks_read("worker"));
    let reads = report.rows("as cold").relation_reads();
    assert_eq!(reads.count(), rise("worker.reads", 0));
    assert!(reads.role("io worker").count() > 0);
    assert!(reads.sum("device_bytes") > 0);
}

#[test]
fn io_uring_reads_the_blocks_that_explain_counts() {
    let report = flawless("io_uring");
    let io_uring = &report.query("as cold")["io_uring"];
    let [requests, bytes] = ["requests", "bytes"].map(|key| number(&io_uring[key]) as u64);
    // The backend reads the index's pages itself.
    let own = report.rows("as cold").relation_reads();
    assert!(requests > own.count(), "{io_uring}");
    assert_eq!(requests + own.count(), rise("io_uring.reads", 0));
    assert_eq!(bytes + own.sum("bytes"), blocks_read("io_uring") * 8192);
    let fetched = number(&report.query("as cold")["reads"]["device_bytes"]);
    assert!(fetched >= bytes as f64, "{fetched} for {io_uring}");
}

#[test]
fn wal_syncs_are_the_servers_and_their_operations_the_disks() {
    let report = flawless("worker");
    assert_eq!(report.query("insert")["commits"]["count"], 199);
    let wal = &report["wal"];
    let syncs = number(&wal["syncs"]["count"]);
    // The walwriter may make a sync of its own, and reports it late.
    assert_near(syncs, rise("syncs", 0) as f64, 0.03);
    assert_near(syncs, 199.0, 0.03);

    let [writes, flushes] = ["device_writes", "device_flushes"].map(|key| number(&wal[key]));
    assert_near(flushes, rise("disk", FLUSHES) as f64, 0.1);
    // The disk counts a request that only asks for a flush among its writes.
    assert_near(writes + flushes, rise("disk", WRITES) as f64, 0.1);
    assert_near(
        number(&wal["device_ops_per_sync"]),
        (writes + flushes) / syncs,
        0.01,
    );
    assert_near(
        number(&wal["file_system_ops_per_sync"]),
        (writes + flushes) / syncs,
        0.1,
    );
    assert!(number(&wal["at_device_ns"]) > 0.0, "{wal}");
}

#[test]
fn a_slow_call_is_listed() {
    let report = flawless("worker");
    // The trace has --events too, since the verifier checks that code only when the flag is on.
    assert!(report["scope"]["max_events"].is_u64());
    let slow = report.list("slow_calls").iter();
    let sleeps: Vec<_> = slow
        .filter(|call| call["wait_event"] == "Timeout:PgSleep")
        .collect();
    assert_eq!(sleeps.len(), 1, "{}", report["slow_calls"]);
    assert_eq!(sleeps[0]["syscall"], "epoll_wait");
    assert_eq!(sleeps[0]["query"], "select pg_sleep($1)");
}

/// Without query attribution the verifier follows other branches, so this load can fail by itself.
#[test]
fn by_role_the_probes_load_and_count() {
    let report = report("by-role");
    let quality = &report["quality"];
    assert_eq!(quality["complete"], true, "{quality}");
    let reason = quality["unavailable"]["queries"].as_str().unwrap();
    assert!(reason.contains("this is PostgreSQL 13"), "{reason}");
    let backends = report.totals().role("client backend");
    // psql connects once, and pgbench once more than it has transactions.
    assert_eq!(backends.syscall("setsid").count(), 1 + 7 + 1);
    let pid = file("by-role.pid").trim().parse().unwrap();
    let bytes = report.process(pid).syscall("pread64").sum("bytes");
    assert_eq!(bytes, blocks_read("by-role") * 8192);
    assert_eq!(report.totals().role("unknown").count(), 0);
}

/// The verifier sees the code that logs only under `-v`.
#[test]
fn the_probes_log_their_failures() {
    assert_eq!(report("verbose")["quality"]["complete"], false);
    let (log, pid) = (file("verbose.err"), file("verbose.pid").trim());
    let line = format!("pid {pid}: the table of cells");
    assert!(log.contains(&line), "{log}");
}
