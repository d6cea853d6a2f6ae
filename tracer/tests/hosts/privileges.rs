//! The fewest capabilities that a trace takes, and what is said when one is missing.

use std::{os::unix::fs::PermissionsExt, process::Command};

use tempfile::TempDir;

use crate::support::{PGSTRACE, Server, Service, Trace, assert_null, refused, succeed};

const FOR_PROBES: [&str; 2] = ["bpf", "perfmon"];
const FOR_ANOTHER_USERS_SERVER: [&str; 2] = ["sys_ptrace", "dac_read_search"];

/// Neither root nor a server's owner.
const OTHER_USER: u32 = 54321;

/// A copy of pgstrace that any user can run.
pub struct PublicCopy(TempDir);

impl PublicCopy {
    pub fn new() -> Self {
        let directory = TempDir::new_in("/var/tmp").unwrap();
        std::fs::set_permissions(&directory, PermissionsExt::from_mode(0o755)).unwrap();
        succeed(Command::new("install").arg(PGSTRACE).arg(directory.path()));
        Self(directory)
    }

    pub fn run_as(&self, uid: u32, gid: u32, capabilities: &[&str]) -> Command {
        let list: String = capabilities
            .iter()
            .map(|name| format!(",+{name}"))
            .collect();
        let mut command = Command::new("setpriv");
        command.args([
            format!("--reuid={uid}"),
            format!("--regid={gid}"),
            "--clear-groups".into(),
        ]);
        command.args([
            format!("--inh-caps=-all{list}"),
            format!("--ambient-caps=-all{list}"),
        ]);
        command
            .arg(self.0.path().join("pgstrace"))
            .current_dir("/")
            .env_remove("PGDATA");
        command
    }
}

fn counts_all(server: &Server, command: &mut Command) {
    let (mut session, mut sleeper) = (server.connect(), server.connect());
    session.warm_up("a");
    sleeper.column("begin");
    let mut trace = Trace::spawn(command);
    let blocks = session.blocks_read("select sum(id) from a where k between 1 and 900");
    let report = trace.finish().flawless();
    assert_eq!(report.blocks("from a"), blocks);
    assert!(report.rows("from a").role("io worker").count() > 0);
    assert_eq!(report["quality"]["unavailable"], serde_json::json!({}));
    assert!(
        report
            .list("in_flight")
            .iter()
            .any(|call| call["pid"] == sleeper.pid)
    );
    // Only CAP_SYS_ADMIN may have the kernel time the probes.
    assert_null(&report["cost"], "probes");
}

#[test]
fn another_user_needs_four_and_each_is_named_when_it_is_missing() {
    let (mut server, program) = (Server::with_tables(&["a"]), PublicCopy::new());
    server.restart(&[]);
    let all = [FOR_PROBES, FOR_ANOTHER_USERS_SERVER].concat();
    let trace = |capabilities: &[&str]| {
        let mut command = program.run_as(OTHER_USER, OTHER_USER, capabilities);
        command
            .args(["trace", "--source", "ebpf", "-D"])
            .arg(server.data_directory());
        command
    };
    counts_all(&server, &mut trace(&all));
    let output = succeed(trace(&all).args(["--", "grep", "CapEff", "/proc/self/status"]));
    assert!(output.starts_with("CapEff:\t0000000000000000"), "{output}");
    for missing in &all {
        let others: Vec<_> = all.iter().copied().filter(|name| name != missing).collect();
        refused(
            trace(&others).arg("-d1"),
            &["no privilege", &format!("CAP_{}", missing.to_uppercase())],
        );
    }
}

#[test]
fn the_owner_needs_two() {
    let (mut server, program) = (Server::with_tables(&["a"]), PublicCopy::new());
    server.restart(&[]);
    let owner = server.installation().owner();
    // Yama, where a kernel has it, keeps even the owner out of the server's memory.
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let more = yama
        .is_ok_and(|scope| scope.trim() != "0")
        .then_some("sys_ptrace");
    let capabilities: Vec<_> = FOR_PROBES.into_iter().chain(more).collect();
    let mut command = program.run_as(owner.uid.as_raw(), owner.gid.as_raw(), &capabilities);
    counts_all(
        &server,
        command.args(["trace", "-D"]).arg(server.data_directory()),
    );
}

#[test]
fn the_capabilities_can_be_the_files_and_the_command_does_not_get_them() {
    let (mut server, program) = (Server::with_tables(&["a"]), PublicCopy::new());
    server.restart(&[]);
    let all = "cap_bpf,cap_perfmon,cap_sys_ptrace,cap_dac_read_search+ep";
    let file = program.0.path().join("pgstrace");
    succeed(Command::new("chgrp").arg(OTHER_USER.to_string()).arg(&file));
    succeed(Command::new("chmod").arg("750").arg(&file));
    succeed(Command::new("/usr/sbin/setcap").arg(all).arg(&file));
    let trace = || {
        let mut command = program.run_as(OTHER_USER, OTHER_USER, &[]);
        command.args(["trace", "-D"]).arg(server.data_directory());
        command
    };
    counts_all(&server, &mut trace());
    let output = succeed(trace().args(["--", "grep", "CapEff", "/proc/self/status"]));
    assert!(output.starts_with("CapEff:\t0000000000000000"), "{output}");
}

#[test]
fn the_units_command_serves_with_the_units_capabilities() {
    let unit = include_str!("../../../packaging/pgstrace.service");
    let value = |key: &str| {
        unit.lines()
            .find_map(|line| line.strip_prefix(key))
            .unwrap()
    };
    let capabilities = value("AmbientCapabilities=")
        .to_lowercase()
        .replace("cap_", "");
    let (server, program) = (Server::new(&[]), PublicCopy::new());
    let options = format!("-D {}", server.data_directory().display());
    let words = value("ExecStart=pgstrace ").replace("$PGSTRACE_OPTIONS", &options);
    let mut command = program.run_as(
        OTHER_USER,
        OTHER_USER,
        &Vec::from_iter(capabilities.split(' ')),
    );
    let mut service = Service::spawn(command.args(words.split(' ')));
    server.pgbench("select 1;", &["-t", "17"]);
    service.reaches("query_round_trips_total", &[], 17);
}
