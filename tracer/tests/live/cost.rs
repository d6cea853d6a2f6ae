//! What a report says of the trace's own cost, against what /proc says of the process.

use std::fs;

use crate::support::{Server, Trace, assert_null};

fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    value.split_whitespace().next()?.parse().ok()
}

#[test]
fn the_report_states_what_the_trace_cost() {
    let server = Server::new(&[]);
    let mut trace = Trace::start(&server, &[]);
    server.pgbench("select 1", &["-T2"]);
    let read = |name: &str| fs::read_to_string(format!("/proc/{}/{name}", trace.pid()));
    let peak = field(&read("status").unwrap(), "VmHWM:").unwrap() * 1024;
    let descriptors = (0..100).filter_map(|fd| read(&format!("fdinfo/{fd}")).ok());
    let maps = descriptors.filter(|info| info.contains("map_id"));
    let open_maps: u64 = maps.filter_map(|info| field(&info, "memlock:")).sum();
    let report = trace.finish().flawless();

    let figure = |pointer: &str| report["cost"].pointer(pointer).unwrap().as_u64().unwrap();
    assert!((peak / 2..peak * 2).contains(&figure("/peak_memory_bytes")));
    // The per-CPU tables are memory-mapped, and have no open descriptor.
    let unopened = figure("/kernel_map_bytes") - open_maps;
    assert_eq!(unopened >> 20, (2 * 65_536 * 88) >> 20);
    assert!((1..figure("/elapsed_ns")).contains(&figure("/cpu_ns")));
    assert!((1..figure("/elapsed_ns")).contains(&figure("/probes/timed_ns")));
    assert!(figure("/probes/run_ns") > figure("/probes/syscalls"));
    assert!(trace.text(&[]).contains("Cost     probes "));
}

#[test]
fn the_kernels_maps_take_under_64_mb_for_a_thousand_connections() {
    let server = Server::new(&["max_connections=1000", "io_method=io_uring"]);
    let report = Trace::of(&server, &["--slow", "10ms"], || {});
    assert!(report["cost"]["kernel_map_bytes"].as_u64().unwrap() < 64 << 20);
}

#[test]
fn strace_has_a_cost_but_no_probes() {
    let server = Server::new(&[]);
    let mut trace = Trace::spawn(&mut server.trace_as_owner(&["--source", "strace"]));
    server.pgbench("select 1", &["-t200"]);
    let cost = &trace.finish()["cost"];
    assert!(cost["cpu_ns"].as_u64().unwrap() > 0);
    assert_null(cost, "probes kernel_map_bytes");
    assert!(trace.text(&[]).contains("Cost     pgstrace and strace"));
}
