//! Unusual orders of protocol messages give the right query, or none, and never a wrong one.

use std::thread;

use crate::support::{
    Message::{Describe, Parse, Run},
    Server, Trace, Wire, wait_until,
};

#[test]
fn describing_before_binding_is_still_a_round_trip() {
    let server = Server::new(&[]);
    let mut wire = Wire::connect(&server);
    let report = Trace::of(&server, &[], || {
        for _ in 0..7 {
            wire.round_trip(&[Parse("", "select 1"), Describe(""), Run("")]);
        }
        wire.round_trip(&[Parse("", "select 1"), Describe("")]);
    });
    assert_eq!(report.query("select")["round_trips"], 7);
    assert_eq!(report.query("select")["prepares"], 1);
}

#[test]
fn a_cursors_read_ahead_is_not_charged_to_the_next_statement_in_the_pipeline() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&["io_workers=1"]);
    let mut wire = Wire::connect(&server);
    let cursor = "declare c cursor for select id from a where k between 1 and 3000";
    wire.pipeline(&["begin", "select pg_sleep(0)", cursor]);
    let mut trace = Trace::start(&server, &[]);
    for _ in 0..10 {
        wire.pipeline(&["move 250 in c", "select pg_sleep(0.05)"]);
    }
    let report = trace.finish();
    assert_eq!(report.rows("pg_sleep").role("io worker").count(), 0);
    let reads = report.totals().role("io worker").relation_reads().count();
    let placed = report
        .rows("move")
        .role("io worker")
        .relation_reads()
        .count();
    let unplaced = report.outside("unattributed").relation_reads().count();
    assert_eq!(placed + unplaced, reads);
    assert!(placed > 2 * unplaced);
}

#[test]
fn a_long_statement_is_not_taken_for_an_earlier_one_with_its_prefix() {
    let server = Server::new(&[]);
    let columns: String = (0..150).map(|n| format!("0 as column_{n}, ")).collect();
    let [old, new] = ["old", "new"].map(|last| format!("select {columns} 1 as {last}"));
    let mut wire = Wire::connect(&server);
    wire.pipeline(&[&old, &new, &old, &new]);
    let report = Trace::of(&server, &[], || {
        wire.round_trip(&[Parse("", &old)]);
        wire.round_trip(&[Run("")]);
        // Two statements in one receive, so which one is now unnamed cannot be told.
        wire.pipeline(&["select 1", &new]);
        for _ in 0..5 {
            wire.round_trip(&[Run("")]);
        }
    });
    assert_eq!(report.query("as old")["round_trips"], 1);
    let all = report
        .list("queries")
        .iter()
        .map(|query| query["round_trips"].as_u64().unwrap());
    assert_eq!(all.sum::<u64>(), 7);
}

#[test]
fn a_lock_wait_in_describe_is_not_idle_time() {
    assert_describe_is_unattributed(&[]);
    assert_describe_is_unattributed(&["--source", "strace"]);
}

fn assert_describe_is_unattributed(flags: &[&str]) {
    let server = Server::new(&["deadlock_timeout=1h"]);
    let (mut holder, mut wire) = (server.connect(), Wire::connect(&server));
    holder.column("create table t (n int)");
    wire.round_trip(&[Parse("s", "select * from t")]);
    holder.column("begin; lock table t");
    let mut trace = Trace::start(&server, flags);
    thread::scope(|scope| {
        scope.spawn(|| wire.round_trip(&[Describe("s"), Run("s")]));
        let waiting = "select pid from pg_locks where not granted";
        wait_until("it waits", || !holder.column(waiting).is_empty());
        let pid = holder.number(waiting) as u32;
        server.connect().wait_for_wait_event(pid, "relation");
        holder.column("commit");
    });
    let report = trace.finish();
    let waits = |kind: &str| {
        report
            .outside(kind)
            .with("wait_event", "Lock:relation")
            .count()
    };
    assert_eq!(waits("idle"), 0, "{flags:?}");
    assert!(waits("unattributed") > 0, "{flags:?}");
}
