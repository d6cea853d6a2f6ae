//! Who blocks whom, against `pg_blocking_pids()`.

use std::{collections::BTreeSet, thread};

use serde_json::Value;

use crate::{
    run_alone,
    support::{Report, Server, Service, Session, Trace, installation, of_major},
};

/// Has each of `waiters` block in turn, and runs `observe` while they all wait.
fn pile_up<T>(
    server: &Server,
    holder: &mut Session,
    waiters: &[(&str, &str)],
    observe: impl FnOnce(&[u32]) -> T,
) -> T {
    thread::scope(|scope| {
        let (mut observer, mut pids) = (server.connect(), Vec::new());
        for &(sql, event) in waiters {
            let mut waiter = server.connect();
            pids.push(waiter.pid);
            scope.spawn(move || waiter.column(sql));
            observer.wait_for_wait_event(*pids.last().unwrap(), event);
        }
        let observed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| observe(&pids)));
        holder.column("rollback");
        observed.unwrap()
    })
}

/// The trace begins after every statement has.
fn trace_and_compare(server: &Server, arguments: &[&str], waiters: &[u32]) -> (Report, String) {
    let mut trace = Trace::start(server, &[&["-d", "1500ms"], arguments].concat());
    let report = trace.wait();
    let sessions = report["lock_tree"]["sessions"].as_array().unwrap();
    assert_eq!(report["lock_tree"]["waiting"], waiters.len());
    for pid in waiters {
        let theirs = server
            .connect()
            .column(&format!("select unnest(pg_blocking_pids({pid}))"));
        let entry = sessions.iter().find(|entry| entry["pid"] == *pid).unwrap();
        let ours = entry["blocked_by"]
            .as_array()
            .unwrap()
            .iter()
            .map(Value::to_string);
        assert_eq!(BTreeSet::from_iter(ours), BTreeSet::from_iter(theirs));
    }
    (report, trace.text(&[]))
}

fn server_with_holder(mut server: Server, holding: &str) -> (Server, Session) {
    server.restart(&["max_prepared_transactions=1"]);
    server.run(&["create table accounts as select 1 as id, 'x' as owner"]);
    let mut holder = server.connect();
    holder.column("set application_name = billing");
    holder.column("begin");
    holder.column(holding);
    (server, holder)
}

const UPDATE: &str = "update accounts set owner = 'SECRET'";
const PILE_UP: [(&str, &str); 3] = [
    (UPDATE, "transactionid"),
    (UPDATE, "tuple"),
    (UPDATE, "tuple"),
];

#[test]
fn a_pile_up_on_a_row_names_the_idle_holder_in_every_version() {
    let _alone = run_alone();
    for installation in (14..18).map(of_major).chain([installation()]) {
        let (server, mut holder) = server_with_holder(Server::on(&installation, &[]), UPDATE);
        let (report, text) = pile_up(&server, &mut holder, &PILE_UP, |pids| {
            trace_and_compare(&server, &[], pids)
        });
        let evidence = report.evidence("lock-wait");
        assert_eq!(report.finding_ids(), ["lock-wait"]);
        assert_eq!(evidence["blocker_pid"], holder.pid);
        assert_eq!(evidence["blocker_state"], "idle in transaction");
        assert_eq!(evidence["blocker_query"], "update accounts set owner = $1");
        let root = &report["lock_tree"]["sessions"][0];
        for (key, name) in [
            ("application", "billing"),
            ("user", "postgres"),
            ("host", "[local]"),
        ] {
            assert_eq!([&evidence[format!("blocker_{key}")], &root[key]], [name; 2]);
        }
        assert_eq!(text.matches("application \"billing\"").count(), 2, "{text}");
        assert_eq!(evidence["lock"], "transactionid");
        assert!(evidence["blocker_transaction_age_ns"].as_u64() > Some(1_000_000_000));
        assert!(text.contains("WHO BLOCKS WHOM") && !report.to_string().contains("SECRET"));
    }
}

#[test]
fn readers_behind_an_alter_name_the_holder_and_the_table_from_both_sources() {
    let _alone = run_alone();
    let waiters = [
        ("alter table accounts alter id set default 0", "relation"),
        ("table accounts", "relation"),
    ];
    for source in ["ebpf", "strace"] {
        let (server, mut holder) =
            server_with_holder(Server::new(&[]), "select count(*) from accounts");
        let dsn = format!("--dsn=host={} user=postgres", server.home().display());
        let (report, _) = pile_up(&server, &mut holder, &waiters, |pids| {
            trace_and_compare(&server, &["--source", source, &dsn], pids)
        });
        let evidence = report.evidence("lock-wait");
        assert_eq!(evidence["blocker_pid"], holder.pid, "{source}");
        assert_eq!(
            [&evidence["lock_mode"], &evidence["lock_object"]],
            ["AccessExclusiveLock", "public.accounts"]
        );
    }
}

#[test]
fn under_p_the_blocker_is_named_without_its_text() {
    let _alone = run_alone();
    let (server, mut holder) = server_with_holder(Server::new(&[]), "delete from accounts");
    let (report, _) = pile_up(&server, &mut holder, &PILE_UP, |pids| {
        trace_and_compare(&server, &["-p", &pids[1].to_string()], &pids[..2])
    });
    assert_eq!(report.evidence("lock-wait")["blocker_pid"], holder.pid);
    assert!(!report.to_string().contains("delete") && !report.to_string().contains("billing"));
}

#[test]
fn check_does_not_pass_while_sessions_are_stuck() {
    let _alone = run_alone();
    let (server, mut holder) = server_with_holder(Server::new(&[]), UPDATE);
    let status = pile_up(&server, &mut holder, &PILE_UP, |_| {
        let mut trace = Trace::start(&server, &["-d", "2s"]);
        server.run(&["select 1"; 20]);
        trace.wait();
        trace.check(&["round_trips.p99 < 1s"])
    });
    assert_eq!(status, 3);
}

#[test]
fn sessions_that_take_turns_are_not_blamed_for_their_time_in_the_queue() {
    let _alone = run_alone();
    let (server, mut holder) = server_with_holder(Server::new(&[]), "select 1");
    holder.column("rollback");
    for script in [
        format!("{UPDATE};"),
        format!("begin;\n{UPDATE};\n\\sleep 30 ms\ncommit;"),
    ] {
        let mut trace = Trace::start(&server, &[]);
        server.pgbench(&script, &["-c16", "-T2"]);
        let report = trace.finish();
        assert!(report.summary("lock-wait").contains("Short transactions"));
        assert!(
            !report["findings"]
                .to_string()
                .contains("pg_terminate_backend")
        );
    }
}

#[test]
fn protocol_only_reads_no_lock_table() {
    let _alone = run_alone();
    let (server, mut holder) = server_with_holder(Server::new(&[]), UPDATE);
    let report = pile_up(&server, &mut holder, &PILE_UP, |_| {
        Trace::start(
            &server,
            &["-d", "1s", "--source", "strace", "--protocol-only"],
        )
        .wait()
    });
    assert!(report["lock_tree"].is_null() && !report.to_string().contains("accounts"));
}

#[test]
fn a_prepared_transaction_is_named_as_such() {
    let _alone = run_alone();
    let (server, mut holder) = server_with_holder(Server::new(&[]), UPDATE);
    holder.column("prepare transaction 'left'");
    let (report, _) = pile_up(&server, &mut holder, &PILE_UP[..1], |pids| {
        let traced = trace_and_compare(&server, &[], pids);
        server.run(&["rollback prepared 'left'"]);
        traced
    });
    assert!(report.summary("lock-wait").contains("pg_prepared_xacts"));
}

#[test]
fn serve_shows_a_wait_that_is_still_going_on() {
    let _alone = run_alone();
    let (server, mut holder) = server_with_holder(Server::new(&[]), UPDATE);
    let mut service = Service::start(&server, &[]);
    pile_up(&server, &mut holder, &PILE_UP, |_| {
        crate::support::wait_until("the finding shows", || {
            service
                .scrape()
                .sum("finding_seconds", &["lock-wait", "warning"])
                > Some(1.0)
        });
        crate::support::wait_until("the gauges show the waiters", || {
            let page = service.scrape();
            page.sum("sessions_in_call", &["Lock:transactionid"]) == Some(1.0)
                && page.sum("sessions_in_call", &["Lock:tuple"]) == Some(2.0)
                && page.sum("oldest_call_seconds", &["Lock:tuple"]) > Some(0.5)
        });
    });
}

#[test]
fn folded_waiters_are_all_counted() {
    let server = Server::new(&[]);
    let mut holder = server.connect();
    let mut waiters = Vec::from_iter((0..7).map(|_| server.connect()));
    holder.column("select pg_advisory_lock(1)");
    std::thread::scope(|scope| {
        for waiter in &mut waiters {
            let pid = waiter.pid;
            scope.spawn(|| waiter.column("select pg_advisory_xact_lock_shared(1)"));
            holder.wait_for_wait_event(pid, "advisory");
        }
        let text = crate::support::succeed(server.trace_command().arg("-d0.5"));
        holder.column("select pg_advisory_unlock(1)");
        assert!(text.contains(" 7 sessions like these"), "{text}");
    });
}
