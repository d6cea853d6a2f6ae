//! pgstrace is root, and the server's owner is not to be trusted.

use std::{fs, process::Command};

use crate::support::{Background, PGSTRACE, Server, Trace, pgstrace, refused, succeed};

#[test]
fn it_runs_nothing_and_writes_only_its_capture() {
    let server = Server::new(&[]);
    let directory = tempfile::tempdir().unwrap();
    let (log, capture) = (
        directory.path().join("log"),
        directory.path().join("capture"),
    );
    let mut watched = Command::new("strace");
    let watched_calls =
        "trace=%file,ptrace,process_vm_writev,kill,tgkill,pidfd_send_signal,connect";
    watched
        .args(["-f", "-y", "-e", watched_calls, "-o"])
        .arg(&log)
        .args([PGSTRACE, "trace", "-d1", "-D"]);
    succeed(
        watched
            .arg(server.data_directory())
            .arg("-o")
            .arg(capture)
            .env_remove("SUDO_UID"),
    );

    let log = fs::read_to_string(log).unwrap();
    assert!(log.contains("/mem\", O_RDONLY"));
    let read_only_calls = "open openat openat2 statx newfstatat stat lstat readlink readlinkat access faccessat statfs getcwd +++";
    for line in log.lines().skip(1) {
        let name = line
            .split_whitespace()
            .nth(1)
            .unwrap()
            .split('(')
            .next()
            .unwrap();
        let is_read_only = read_only_calls.split(' ').any(|allowed| allowed == name)
            && !line.contains("O_WRONLY")
            && !line.contains("O_RDWR");
        assert!(is_read_only || line.contains("/.pgstrace-"), "{line}");
    }
}

#[test]
fn a_planted_link_is_not_followed_to_a_directory_either() {
    let server = Server::new(&[]);
    let precious = tempfile::tempdir().unwrap();
    fs::write(precious.path().join("file"), "precious").unwrap();
    succeed(
        server
            .as_owner("ln")
            .arg("-s")
            .arg(precious.path())
            .arg("planted"),
    );
    // A link of root's that leads to the other user's link must be refused too.
    std::os::unix::fs::symlink("planted/.", server.home().join("own")).unwrap();
    let log = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/strace/worker-bitmap.c.txt"
    );
    for link in ["planted", "own"] {
        let path = server.home().join(link).join("file");
        refused(
            server.trace_command().args(["-d1", "-o"]).arg(&path),
            &["planted is another user's link"],
        );
        refused(
            pgstrace().args(["import", log, "-o"]).arg(&path),
            &["another user's link"],
        );
        refused(
            (pgstrace()
                .args(["record", "-D"])
                .arg(server.data_directory()))
            .arg("-o")
            .arg(path.with_file_name("new")),
            &["planted is another user's link"],
        );
    }
    assert_eq!(
        fs::read_to_string(precious.path().join("file")).unwrap(),
        "precious"
    );
    assert_eq!(fs::read_dir(&precious).unwrap().count(), 1);

    std::os::unix::fs::symlink(precious.path(), server.home().join("trusted")).unwrap();
    succeed(
        pgstrace()
            .args(["import", log, "-o", "trusted/new"])
            .current_dir(server.home()),
    );
    succeed(pgstrace().arg("report").arg(precious.path().join("new")));
}

#[test]
fn a_lock_file_or_a_version_that_is_no_plain_file_holds_nothing_up() {
    let server = Server::new(&[]);
    succeed(
        server
            .as_owner("sh")
            .args(["-c", "rm data/PG_VERSION && mkfifo data/PG_VERSION"]),
    );
    for source in ["ebpf", "strace"] {
        succeed(
            server
                .trace_command()
                .args(["-d", "100ms", "--source", source]),
        );
    }
    for swap in [
        "mkfifo data/postmaster.pid",
        "ln -s /dev/zero data/postmaster.pid",
        "truncate -s 1T data/postmaster.pid",
    ] {
        succeed(
            server
                .as_owner("sh")
                .args(["-c", &format!("rm -f data/postmaster.pid && {swap}")]),
        );
        refused(&mut server.trace_command(), &["no server is running in"]);
    }
}

#[test]
fn a_binary_that_claims_a_huge_section_is_refused() {
    use object::{Object, ObjectSection};
    const HUGE: u64 = 1 << 40;
    let mut server = Server::new(&[]);
    server.stop().unwrap();
    let mut bytes = fs::read("/bin/sleep").unwrap();
    let index = object::File::parse(&*bytes)
        .unwrap()
        .section_by_name(".rodata")
        .unwrap()
        .index()
        .0;
    // The section's size, in the table that the file's header points to.
    let at = u64::from_le_bytes(bytes[0x28..0x30].try_into().unwrap()) as usize + 64 * index + 32;
    bytes[at..at + 8].copy_from_slice(&HUGE.to_le_bytes());
    fs::write(server.home().join("crafted"), bytes).unwrap();
    succeed(
        server
            .as_owner("sh")
            .args(["-c", "install crafted postgres && truncate -s 2T postgres"]),
    );
    let mut impostor = server.as_owner(server.home().join("postgres"));
    let impostor = Background(
        impostor
            .arg("600")
            .current_dir(server.data_directory())
            .spawn()
            .unwrap(),
    );
    fs::write(
        server.data_directory().join("postmaster.pid"),
        format!("{}\n", impostor.0.id()),
    )
    .unwrap();
    refused(&mut server.trace_command(), &["too large"]);
}

#[test]
fn names_that_look_like_roles_or_escape_sequences_stay_names() {
    let server = Server::new(&["cluster_name=a: b"]);
    let name = format!("\x1b[2J$(id) {}", "x".repeat(50));
    server.run(&[
        "create user checkpointer superuser",
        &format!("create database \"{name}\""),
    ]);
    let mut config = postgres::Config::new();
    let config = config
        .host_path(server.home())
        .user("checkpointer")
        .dbname(&name);
    let mut client = config.connect(postgres::NoTls).unwrap();
    for source in ["ebpf", "strace"] {
        let mut trace = Trace::start(&server, &["--source", source]);
        client.simple_query("select 1 as counted").unwrap();
        let report = trace.finish().flawless();
        assert_eq!(
            report
                .rows("counted")
                .role("client backend")
                .syscall("sendto")
                .count(),
            1
        );
        assert!(!trace.text(&[]).contains('\x1b'));
    }
}
