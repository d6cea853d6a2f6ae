//! A timeout's signal handler makes calls under whichever wait event it interrupts.

use crate::support::{Server, Trace};

const SYNCS: &str = "select sum(fsyncs) from pg_stat_io \
                     where object = 'wal' and context = 'normal' and backend_type = 'client backend'";

#[test]
fn a_handlers_calls_are_neither_syncs_nor_waits() {
    let server = Server::new(&[
        "client_connection_check_interval=1ms",
        "wal_writer_delay=10s",
    ]);
    server.run(&["create table c (n int)"]);
    let (mut session, mut holder) = (server.connect(), server.connect());
    for source in ["ebpf", "strace"] {
        let before = session.statistic(SYNCS);
        let mut trace = Trace::start(&server, &["--source", source]);
        (0..211).for_each(|_| drop(session.column("insert into c values (1)")));
        holder.column("select pg_advisory_lock(1)");
        std::thread::scope(|scope| {
            let pid = session.pid;
            scope.spawn(|| session.column("select pg_advisory_xact_lock(1)"));
            holder.wait_for_wait_event(pid, "advisory");
            holder.column("select pg_sleep(0.05), pg_advisory_unlock(1)");
        });
        let report = trace.finish().flawless();
        let syncs = session.statistic(SYNCS) - before;

        let under_sync = report.rows("insert").with("wait_event", "IO:WalSync");
        assert!(under_sync.syscall("rt_sigreturn").count() > 0, "{source}");
        assert_eq!(under_sync.syscall("fdatasync").count(), syncs, "{source}");
        let by_all = report.totals().syscall("fdatasync").count();
        assert_eq!(report["wal"]["syncs"]["count"], by_all, "{source}");
        for (query, part, event, syscalls) in [
            ("insert", "wal_sync", "IO:WalSync", "fdatasync"),
            ("insert", "wal_write", "IO:WalWrite", "pwrite64"),
            (
                "xact_lock",
                "lock",
                "Lock:advisory",
                "epoll_wait|epoll_pwait",
            ),
        ] {
            let calls = report.rows(query).with("wait_event", event);
            // The waiter can wake while the holder is still inside the lock table.
            let in_table = report.rows(query).with("wait_event", "LWLock:LockManager");
            let in_table_ns = match part {
                "lock" if in_table.count() > 0 => in_table.syscall("futex").sum("total_ns"),
                _ => 0,
            };
            assert_eq!(
                report.query(query)["budget"]["parts_ns"][part],
                calls.syscall(syscalls).sum("total_ns") + in_table_ns,
                "{source}: {part}"
            );
        }
    }
}
