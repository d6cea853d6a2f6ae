//! musl makes other syscalls than glibc for the same C functions.

use std::{fs, path::Path, process::Command};

use crate::support::{Server, Trace, pgstrace, succeed, text};

const PROGRAM: &str = r#"
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int count, char **arguments) {
    struct epoll_event event;
    struct stat status;
    int file = open(arguments[1], O_CREAT | O_WRONLY, 0600), events = epoll_create1(0);
    for (int n = 0; n < 3; n++) stat(arguments[1], &status);
    for (int n = 0; n < 5; n++) usleep(1);
    for (int n = 0; n < 7; n++) epoll_wait(events, &event, 1, 0);
    for (int n = 0; n < 11; n++) pwrite(file, "data", 4, n * 4);
    return 0;
}
"#;

/// Makes a server on glibc write and wait with the syscalls of musl after 1.2.5.
const AS_MUSL: &str = r#"
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

ssize_t pwritev(int fd, const struct iovec *parts, int count, off_t at) {
    return syscall(SYS_pwritev2, fd, parts, count, at, 0L, 0L);
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t at) {
    return pwritev(fd, &(struct iovec){(void *)data, size}, 1, at);
}

int epoll_wait(int fd, struct epoll_event *events, int count, int timeout) {
    return epoll_pwait(fd, events, count, timeout, 0);
}
"#;

const WRITES: &str = "select sum(writes) from pg_stat_io \
                      where object = 'wal' and context = 'normal' and backend_type = 'client backend'";

/// The exit status of `check`, and what it says, unwrapped.
fn check(capture: &Path, arguments: &[&str]) -> (i32, String) {
    let output = pgstrace()
        .arg("check")
        .arg(capture)
        .args(arguments)
        .output();
    let output = output.unwrap();
    let words = Vec::from_iter(text(&output.stdout).split_whitespace().map(String::from));
    (output.status.code().unwrap(), words.join(" "))
}

#[test]
fn a_musl_programs_calls_are_counted_under_glibcs_names() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(directory.path().join("program.c"), PROGRAM).unwrap();
    let script = "musl-gcc -static -o program program.c && strace -f -T -o log ./program file";
    succeed(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(&directory),
    );
    let mut import = pgstrace();
    succeed(
        import
            .args(["import", "log", "-o", "capture"])
            .current_dir(&directory),
    );
    let (status, said) = check(
        &directory.path().join("capture"),
        &[
            "openat.count == 1",
            "newfstatat.count == 3",
            "clock_nanosleep.count == 5",
            "epoll_wait.count == 7",
            "epoll_wait+epoll_pwait.count == 7",
            "pwrite64.bytes == 44",
        ],
    );
    assert_eq!(status, 0, "{said}");
    assert_eq!(
        said.matches("epoll_pwait for epoll_wait").count(),
        1,
        "{said}"
    );
}

#[test]
fn a_server_that_calls_stand_ins_is_traced_and_checked_alike() {
    let mut server = Server::new(&[]);
    server.restart_with_library(AS_MUSL, &["wal_writer_delay=10s"]);
    server.run(&["create table c (n int)"]);
    let mut session = server.connect();
    for flags in [
        &[][..],
        &["-e", "pwrite64,epoll_wait"],
        &["--source", "strace"],
    ] {
        let before = session.statistic(WRITES);
        let mut trace = Trace::start(&server, flags);
        (0..31).for_each(|_| drop(session.column("insert into c values (1)")));
        session.column("select pg_sleep(0.01)");
        server.run(&["checkpoint"]);
        let report = trace.finish().flawless();
        let writes = session.statistic(WRITES) - before;

        let of_wal = report.rows("insert").with("file_class", "wal");
        assert_eq!(of_wal.syscall("pwritev2").count(), writes, "{flags:?}");
        assert!(writes >= 31 && report.rows("pg_sleep").syscall("epoll_pwait").count() > 0);
        let (status, said) = check(&trace.capture(), &["pwrite64.count == 0"]);
        assert!(
            status == 1 && said.contains("pwritev2 for pwrite64"),
            "{said}"
        );
        assert_eq!(
            trace.check(&["epoll_wait.max >= 5ms", "--query", "pg_sleep"]),
            0
        );
        let is_narrowed = flags.contains(&"-e");
        assert_eq!(report.notes().contains("pwritev2 for"), is_narrowed);
        if !is_narrowed {
            let written = report["wal"]["written_bytes"].as_u64().unwrap();
            let to_wal = report.totals().with("wait_event", "IO:WalWrite");
            assert_eq!(written, to_wal.sum("bytes"), "{flags:?}");
        }
    }
}

#[test]
fn live_strace_prints_no_written_data() {
    let mut server = Server::new(&[]);
    server.restart_with_library(AS_MUSL, &[]);
    let home = server.home().display();
    let script =
        format!("#!/bin/bash\nPATH=${{PATH#*:}} exec strace \"$@\" 2> >(tee {home}/seen >&2)");
    fs::write(server.home().join("script"), script).unwrap();
    // A file that this process wrote could still be open in another test's fork, and not run.
    succeed(
        Command::new("install")
            .args(["script", "strace"])
            .current_dir(server.home()),
    );
    let mut command = server.trace_command();
    command.env("PATH", format!("{home}:{}", std::env::var("PATH").unwrap()));
    let mut trace = Trace::spawn(command.args(["--source", "strace", "--protocol-only"]));
    server.run(&[
        "create table c as select 'hu' || 'sh' as word",
        "checkpoint",
    ]);
    trace.finish();
    let seen = fs::read_to_string(server.home().join("seen")).unwrap();
    assert!(seen.contains("create table c") && seen.contains("pwritev2(0x"));
    assert!(!seen.contains("hush") && !seen.contains("iov_base"));
}
