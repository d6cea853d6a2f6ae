//! `doctor` names each thing that is wrong, with a command that mends it.

use std::process::Command;

use crate::{
    privileges::PublicCopy,
    support::{PGSTRACE, Server, passed_checks, pgstrace, succeed, text},
};

/// Checks doctor's exit status and its verdict on one subject, and returns the suggested commands.
#[track_caller]
fn fixes(doctor: &mut Command, status: i32, verdict: &str, subject: &str) -> Vec<String> {
    let output = doctor.env_remove("PGDATA").output().unwrap();
    let page = text(&output.stdout);
    assert_eq!(
        output.status.code(),
        Some(status),
        "{page}{}",
        text(&output.stderr)
    );
    let mut lines = page.lines();
    assert!(
        lines.any(|line| line.split_whitespace().take(2).eq([verdict, subject])),
        "{page}"
    );
    let own = lines.take_while(|line| line.starts_with(' '));
    own.filter_map(|line| Some(line.strip_prefix(&" ".repeat(23))?.to_owned()))
        .collect()
}

fn doctor_after(script: &str, server: &Server) -> Command {
    let mut command = Command::new("unshare");
    command.args([
        "--mount",
        "sh",
        "-c",
        &format!("{script} && exec \"$@\""),
        "sh",
        PGSTRACE,
    ]);
    command.args(["doctor", "-D"]).arg(server.data_directory());
    command
}

#[test]
fn a_fit_machine_passes_every_check() {
    let server = Server::new(&[]);
    let page = succeed(
        pgstrace()
            .args(["doctor", "-D"])
            .arg(server.data_directory()),
    );
    let all = [
        "kernel",
        "BTF",
        "privileges",
        "memlock",
        "strace",
        "server",
        "queries",
        "probes",
    ];
    assert_eq!(passed_checks(&page), all, "{page}");
    assert!(page.contains("pgstrace can trace"));
}

#[test]
fn what_the_machine_lacks_comes_with_a_fix() {
    let (server, program) = (Server::new(&[]), PublicCopy::new());
    let mut no_types = doctor_after("mount -t tmpfs tmpfs /sys/kernel/btf", &server);
    assert!(fixes(&mut no_types, 2, "FAILED", "BTF")[0].starts_with("sudo "));
    let mut no_sys = doctor_after("mount -t tmpfs tmpfs /sys", &server);
    assert_eq!(
        fixes(&mut no_sys, 2, "FAILED", "BTF"),
        ["sudo mount -t sysfs sysfs /sys"]
    );
    let mut no_strace = doctor_after("PATH=/nowhere", &server);
    assert_eq!(
        fixes(&mut no_strace, 0, "warning", "strace"),
        ["sudo apt install strace"]
    );
    let locked = "mount -t tmpfs tmpfs /sys/kernel/security && echo 'none [confidentiality]' > /sys/kernel/security/lockdown";
    assert!(
        fixes(&mut doctor_after(locked, &server), 2, "FAILED", "kernel")[0]
            .contains("--source strace")
    );

    let balancing =
        "mount -t tmpfs tmpfs /proc/sys/kernel && echo 1 > /proc/sys/kernel/numa_balancing";
    assert_eq!(
        fixes(&mut doctor_after(balancing, &server), 0, "warning", "NUMA"),
        ["sudo sysctl kernel.numa_balancing=0"]
    );

    // With --uname-2.6, the kernel reports its version as 2.6.
    let mut old = Command::new("prlimit");
    old.args([
        "--memlock=65536",
        "setpriv",
        "--bounding-set=-sys_resource",
        "setarch",
        "--uname-2.6",
        PGSTRACE,
    ]);
    old.args(["doctor", "-D"]).arg(server.data_directory());
    assert!(fixes(&mut old, 2, "FAILED", "memlock")[0].contains("--memlock=unlimited"));
    assert!(!fixes(&mut old, 2, "warning", "kernel").is_empty());

    let user = server.installation().owner();
    let mut owner = program.run_as(user.uid.as_raw(), user.gid.as_raw(), &[]);
    let fix = fixes(
        owner.args(["doctor", "-D"]).arg(server.data_directory()),
        2,
        "FAILED",
        "privileges",
    )
    .remove(0);
    assert!(
        succeed(Command::new("sh").args(["-c", &fix])).contains("pgstrace can trace"),
        "{fix}"
    );
}

#[test]
fn what_the_server_lacks_comes_with_a_fix() {
    let mut server = Server::new(&[]);
    let mut doctor = pgstrace();
    doctor.args(["doctor", "-D"]).arg(server.data_directory());
    server.run(&["alter system set track_activities = off"]);
    server.restart(&[]);
    let fix = fixes(&mut doctor, 0, "warning", "queries").remove(0);
    succeed(server.as_owner("sh").args(["-c", &fix]).env(
        "PATH",
        format!("{}:/bin", server.installation().bindir.display()),
    ));
    server.restart(&[]);
    fixes(&mut doctor, 0, "ok", "queries");

    server.stop().unwrap();
    let start = format!("pg_ctl start -D {}", server.data_directory().display());
    assert!(fixes(&mut doctor, 2, "FAILED", "server").contains(&start));
    let mut alone = Command::new("unshare");
    alone.args(["--pid", "--fork", "--mount-proc", PGSTRACE, "doctor"]);
    assert!(!fixes(&mut alone, 2, "FAILED", "server").is_empty());
}
