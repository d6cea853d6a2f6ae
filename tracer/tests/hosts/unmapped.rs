//! A status entry on a page that is unmapped, as NUMA balancing leaves it.

use nix::sys::signal::Signal::{self, SIGSTKFLT, SIGVTALRM};

use crate::support::{Report, Server, Session, Trace, signal, wait_until};

/// Either signal unmaps a process's status entry until the process touches it. After SIGVTALRM that
/// shows in its maps, and a read by user space does not undo it, but the touch costs an `mprotect`.
const UNMAPPER: &str = r#"
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static unsigned long *entry;

static void handle(int number) {
    unsigned long first = *entry & -(unsigned long)getpagesize(), size = *entry + 440 - first;
    if (number == SIGSTKFLT) madvise((void *)first, size, MADV_DONTNEED);
    else mprotect((void *)first, size, number == SIGVTALRM ? PROT_NONE : PROT_READ | PROT_WRITE);
}

__attribute__((constructor)) static void start(void) {
    if (!(entry = dlsym(RTLD_DEFAULT, "MyBEEntry"))) return;
    signal(SIGVTALRM, handle), signal(SIGSTKFLT, handle), signal(SIGSEGV, handle);
}
"#;

fn is_unmapped(pid: u32) -> bool {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.contains(" ---s ")
}

/// Returns once the process has handled the signal and sleeps again.
fn interrupt(pid: u32, which: Signal) {
    let process = procfs::process::Process::new(pid as i32).unwrap();
    let sleeps = || process.status().unwrap().voluntary_ctxt_switches;
    wait_until("it sleeps", || process.stat().unwrap().state == 'S');
    let before = sleeps();
    signal(pid, which);
    wait_until("it sleeps again", || {
        sleeps() > before && (which != SIGVTALRM || is_unmapped(pid))
    });
}

fn wait_for_lock(holder: &mut Session, number: u32) {
    let sql = format!("select count(*) from pg_locks where objid = {number} and not granted");
    wait_until("it waits for the lock", || holder.number(&sql) == 1);
}

/// The first entries share their page with another struct, so these sessions take them.
fn take_first_entries(server: &Server) -> Vec<Session> {
    Vec::from_iter((0..10).map(|_| server.connect()))
}

fn shortfall(report: &Report, name: &str) -> u64 {
    report["quality"]["shortfalls"][name].as_u64().unwrap_or(0)
}

#[test]
fn a_running_statement_keeps_its_calls() {
    let scan = "select pg_advisory_xact_lock(2), sum(id) from a \
                where k between 1 and 900 and (select pg_advisory_xact_lock(1)::text = '')";
    let mut server = Server::with_tables(&["a"]);
    for traces_first in [true, false] {
        server.restart_with_library(UNMAPPER, &["io_method=sync"]);
        let mut holder = take_first_entries(&server);
        let (holder, mut session) = (&mut holder[0], server.connect());
        holder.column("select pg_advisory_lock(1), pg_advisory_lock(2)");
        let (pid, mut trace) = (
            session.pid,
            traces_first.then(|| Trace::start(&server, &[])),
        );
        let stayed_unmapped = std::thread::scope(|scope| {
            scope.spawn(|| session.column(scan));
            wait_for_lock(holder, 1);
            interrupt(pid, SIGVTALRM);
            trace.get_or_insert_with(|| Trace::start(&server, &[]));
            holder.column("select pg_advisory_unlock(1)");
            wait_for_lock(holder, 2);
            let stayed = is_unmapped(pid);
            holder.column("select pg_advisory_unlock(2)");
            stayed
        });
        let report = trace.unwrap().finish().flawless();
        let reads = report.process(pid).syscall("pread64|preadv").count();
        assert!(stayed_unmapped && reads > 500, "{reads}");
        assert_eq!(report.rows("from a").relation_reads().count(), reads);
        assert_eq!(shortfall(&report, "statements_uncertain"), 0);
    }
}

#[test]
fn only_what_may_be_another_statements_is_counted() {
    let mut server = Server::new(&[]);
    server.restart_with_library(UNMAPPER, &["compute_query_id=on"]);
    let mut holder = take_first_entries(&server);
    let (holder, mut session) = (&mut holder[0], server.connect());
    let sql = "select pid from pg_stat_activity where backend_type = 'checkpointer'";
    let (checkpointer, pid) = (holder.number(sql) as u32, session.pid);
    let mut trace = Trace::start(&server, &[]);

    // It never touches its entry, so the page stays unmapped for good.
    holder.column("checkpoint");
    interrupt(checkpointer, SIGVTALRM);
    holder.column("checkpoint");
    assert!(is_unmapped(checkpointer));

    // The `mprotect` comes after a request that no probe has seen begin.
    session.column("select 1");
    interrupt(pid, SIGVTALRM);
    session.column("select 1");

    holder.column("select pg_advisory_lock(1)");
    // It polls, since pgstrace reads a lock waiter's entry, which would map the page again.
    let two_statements = "select 1 from generate_series(1, 6000) \
        where pg_sleep(0.01) is not null and pg_try_advisory_xact_lock(1) limit 1; select 1";
    let sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    std::thread::scope(|scope| {
        scope.spawn(|| session.column(two_statements));
        wait_until("it polls", || holder.number(sleeping) == 1);
        interrupt(pid, SIGSTKFLT);
        holder.column("select pg_advisory_unlock(1)");
    });

    let report = trace.finish();
    let unattributed = report.outside("unattributed").counts();
    assert_eq!(unattributed, [("mprotect".into(), 1)].into());
    assert_eq!(shortfall(&report, "status_unreadable"), 1);
    assert_eq!(shortfall(&report, "statements_uncertain"), 1);
    assert!(report.notes().contains("NUMA balancing"));
}
