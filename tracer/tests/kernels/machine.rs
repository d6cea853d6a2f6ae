//! What the guest has that the host may lack: Debian's settings, Yama, and cgroups of version 2.

use serde_json::json;

use crate::{
    guest::{file, output, report},
    support::passed_checks,
};

#[test]
fn the_kernel_is_6_1() {
    assert!(file("release").starts_with("6.1."), "{}", file("release"));
}

/// Since Linux 5.11, BPF memory does not count against RLIMIT_MEMLOCK.
#[test]
fn doctor_passes_it_even_with_little_locked_memory() {
    let page = output("doctor", 0);
    // The guest has no strace.
    let all = [
        "kernel",
        "BTF",
        "privileges",
        "memlock",
        "server",
        "queries",
        "probes",
    ];
    assert_eq!(passed_checks(page), all, "{page}");
}

#[test]
fn the_limits_in_io_max_are_reported() {
    let report = report("worker");
    for name in ["wal", "data"] {
        let volume = &report["server"]["storage"][name];
        let keys = [
            "file_system",
            "device",
            "read_iops_limit",
            "write_iops_limit",
        ];
        let found = json!(keys.map(|key| &volume[key]));
        assert_eq!(found, json!(["ext4", "nvme0n1", 70001, 50021]));
    }
}

#[test]
fn under_yama_the_owner_is_told_of_the_third_capability() {
    assert_eq!(output("owner", 2), "");
    let message = file("owner.err");
    assert!(
        message.contains("Yama") && message.contains("CAP_SYS_PTRACE"),
        "{message}"
    );
}

/// The guest ran this trace under Yama, as neither root nor the server's owner.
#[test]
fn four_capabilities_suffice_for_another_user() {
    // Debian's perf_event_paranoid, under which perf events need CAP_SYS_ADMIN.
    assert_eq!(file("paranoia").trim(), "3");
    let report = report("io_uring").flawless();
    assert_eq!(report.query("as cold")["round_trips"], 1);
}
