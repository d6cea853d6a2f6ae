//! Probe runs that are skipped because another task was preempted in the same program. The test
//! cannot time that, so it leaves the probes' count of runs as such a task would.

use std::fs;

use aya::maps::{Map, MapData, MapInfo, PerCpuArray, PerCpuValues};
use pgstrace_ebpf::abi::counter::Exclusive;

use crate::support::{Server, Session, Trace, wait_until};

fn runs_of(trace: &Trace) -> PerCpuArray<MapData, u64> {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", trace.pid())).unwrap();
    let mut ids = descriptors.filter_map(|entry| {
        let info = fs::read_to_string(entry.ok()?.path()).ok()?;
        let id = info.lines().find_map(|line| line.strip_prefix("map_id:"))?;
        id.trim().parse().ok()
    });
    let id = ids.find(|&id| MapInfo::from_id(id).unwrap().name() == b"RUNS");
    let map = Map::PerCpuArray(MapData::from_id(id.unwrap()).unwrap());
    map.try_into().unwrap()
}

/// Runs a statement a number of times while every CPU seems to have a task stuck in `program`.
fn run_unseen(trace: &Trace, program: Exclusive, session: &mut Session, sql: &str, times: u32) {
    let backend = procfs::process::Process::new(session.pid as i32).unwrap();
    let set = |count: u64| {
        wait_until("it sleeps", || backend.stat().unwrap().state == 'S');
        let counts = PerCpuValues::try_from(vec![count; aya::util::nr_cpus().unwrap()]);
        runs_of(trace)
            .set(program as u32, counts.unwrap(), 0)
            .unwrap();
    };
    set(1);
    (0..times).for_each(|_| drop(session.column(sql)));
    set(0);
}

#[test]
fn skipped_runs_are_a_loss_and_distort_no_later_call() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&["io_method=sync", "work_mem=64kB"]);
    let mut session = server.connect();
    let mut trace = Trace::start(&server, &[]);
    run_unseen(
        &trace,
        Exclusive::Return,
        &mut session,
        "select 1 as one",
        101,
    );
    (0..53).for_each(|_| drop(session.column("select 1 as one")));

    // The temporary file's descriptor is closed unseen, and a relation's file then takes it.
    session.column("begin; declare c cursor for select * from generate_series(1, 99999); fetch c");
    run_unseen(&trace, Exclusive::Enter, &mut session, "commit", 1);
    session.column("select sum(id) from a where k between 1 and 90");

    let report = trace.finish();
    assert!(report.rows("declare").with("file_class", "temp").count() > 0);
    let reads = report.rows("from a").syscall("pread64|preadv");
    assert!(reads.count() > 50 && reads.relation_reads().count() == reads.count());
    let (replies, quality) = (
        report.rows("one").syscall("sendto").count(),
        &report["quality"],
    );
    // Before Linux 7.0 a probe cannot be preempted, and the count of runs is not used.
    if procfs::KernelVersion::current().unwrap().major < 7 {
        assert_eq!((replies, &quality["complete"]), (101 + 53, &true.into()));
    } else {
        assert_eq!((replies, &quality["complete"]), (53, &false.into()));
        assert!(quality["shortfalls"]["probe_runs_missed"].as_u64() >= Some(2 * 101));
        assert_eq!(trace.check(&["sendto.count < 100"]), 3);
    }
}
