//! Stalls, the activity of each second, and `--from` and `--to`.

use std::{thread, time::Duration};

use serde_json::Value;

use crate::{
    INSERT, run_alone, server_for_inserts,
    support::{Report, Trace, assert_near, number},
};

fn range(trace: &Trace, from: &str, to: &str) -> Report {
    Report::parse(&trace.replay(&["--format", "json", "--from", from, "--to", to]))
}

fn wall_ns(report: &Report) -> u64 {
    report
        .list("queries")
        .iter()
        .map(|query| query["budget"]["wall_ns"].as_u64().unwrap())
        .sum()
}

fn sessions(second: &Value, part: &str) -> f64 {
    number(&second["parts_ns"][part]) / number(&second["duration_ns"])
}

#[test]
fn a_stall_is_found_spread_over_its_seconds_and_explained_by_its_range() {
    let _alone = run_alone();
    let server = server_for_inserts();
    let mut holder = server.connect();
    let mut trace = Trace::start(&server, &[]);
    thread::scope(|scope| {
        scope.spawn(|| server.pgbench(INSERT, &["-c3", "-R300", "-L100", "-T14"]));
        thread::sleep(Duration::from_millis(5500));
        holder.column("begin; lock table events");
        thread::sleep(Duration::from_secs(4));
        holder.column("commit");
    });
    let whole = trace.finish().flawless();
    let stall = &whole["stalls"][0];
    assert_eq!(stall["part"], "lock");
    let [from, to] = ["from", "to"].map(|key| stall[key].as_str().unwrap());
    assert!(
        trace
            .text(&[])
            .contains(&format!("--from {from} --to {to}"))
    );
    assert_eq!(
        range(&trace, from, to).evidence("lock-wait")["blocker_pid"],
        holder.pid
    );

    let seconds = whole.list("activity");
    for second in &seconds[6..9] {
        assert_near(sessions(second, "lock"), 3.0, 0.001);
    }
    let parts = seconds
        .iter()
        .flat_map(|second| second["parts_ns"].as_object().unwrap().values());
    assert_eq!(
        parts.map(|ns| ns.as_u64().unwrap()).sum::<u64>(),
        wall_ns(&whole)
    );

    // No call returns in this range.
    let inside = range(&trace, "7s", "8s");
    assert_eq!(inside.finding_ids()[0], "lock-wait");
    assert_near(
        number(&inside.evidence("lock-wait")["wait_ns"]),
        3.0 * number(&inside["duration_ns"]),
        0.01,
    );
    assert_eq!(
        trace.check(&["--from", "7s", "--to", "8s", "budget.lock > 99%"]),
        0
    );
    assert_eq!(trace.check(&["--to", "8s", "round_trips.max < 1s"]), 1);
    // Nor does the range in which they return get the whole wait.
    let end = range(&trace, "8s", "11s");
    assert!(number(&end.evidence("lock-wait")["wait_ns"]) < 3.0 * 2e9);
    range(&trace, "0s", "5s").assert_lacks("lock-wait");

    let pieces = [("0", "2.4s"), ("2.4s", "7s"), ("7s", "8s"), ("8s", "1h")]
        .map(|(from, to)| range(&trace, from, to));
    let figures: [fn(&Report) -> u64; 6] = [
        wall_ns,
        |report| report["duration_ns"].as_u64().unwrap(),
        |report| report.totals().count(),
        |report| report.totals().sum("total_ns"),
        |report| report.query("insert")["round_trips"].as_u64().unwrap(),
        |report| {
            report
                .list("transactions")
                .iter()
                .map(|shape| shape["count"].as_u64().unwrap())
                .sum()
        },
    ];
    for figure in figures {
        assert_eq!(pieces.iter().map(figure).sum::<u64>(), figure(&whole));
    }
}

#[test]
fn long_computing_and_a_wait_across_both_edges_are_spread_too() {
    let _alone = run_alone();
    let server = server_for_inserts();
    let (mut sleeper, mut busy) = (server.connect(), server.connect());
    let pid = sleeper.pid;
    let report = thread::scope(|scope| {
        scope.spawn(|| sleeper.client.simple_query("select pg_sleep(600)"));
        busy.wait_for_wait_event(pid, "PgSleep");
        let report = Trace::of(&server, &[], || {
            busy.column("do 'begin while clock_timestamp() < now() + ''3.5s'' loop end loop; end'");
        });
        busy.column(&format!("select pg_cancel_backend({pid})"));
        report
    });
    for second in &report.list("activity")[1..3] {
        assert_near(sessions(second, "outside_syscalls"), 1.0, 0.01);
        assert_near(sessions(second, "other"), 1.0, 0.01);
    }
}

#[test]
fn slow_commits_name_their_transaction_and_its_application() {
    let _alone = run_alone();
    let mut server = server_for_inserts();
    server.restart(&["commit_delay=5000", "commit_siblings=0"]);
    let script = format!("begin;\n{INSERT};\nend;");
    let mut trace = Trace::start(&server, &[]);
    server.pgbench(&script, &["-t60", "application_name=billing"]);
    server.pgbench(
        "begin;\ninsert into events select 2;\nend;",
        &["-t5", "application_name=web"],
    );
    let report = trace.finish().flawless();
    let evidence = report.evidence("commit-flush");
    assert_eq!(evidence["application"], "billing");
    assert!(
        evidence["transaction"][1]
            .as_str()
            .unwrap()
            .starts_with("insert into events values"),
        "{evidence}"
    );
    assert!(
        trace
            .text(&[])
            .contains("commit-flush (warning): billing: insert into events values")
    );
    let waits = report
        .list("transactions")
        .iter()
        .map(|shape| shape["commit_wait_ns"].as_u64().unwrap());
    assert_eq!(
        waits.sum::<u64>(),
        report.query("end")["commits"]["waited"]["total_ns"]
    );
}
