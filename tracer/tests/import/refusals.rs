use std::{io::Write, process::Stdio};

use crate::{support::*, *};

#[test]
fn what_is_no_log_is_refused_by_name_and_replaces_no_capture() {
    let scratch = Scratch::new();
    let log = sample("worker-bitmap.y.log");
    let capture = scratch.capture("earlier", &mut import(&log));
    let saved = fs::read(&capture).unwrap();
    for (contents, cause) in [
        (
            &b"2026-12-25 10:00:00 UTC [7] LOG:  checkpoint starting: time\n"[..],
            "no line in it is a syscall",
        ),
        (
            b"select f(a) = 1\n--- Section\n+++ b/file.sql\n",
            "no line in it is a syscall",
        ),
        (b"", "it is empty"),
        (b"pg-0 debugger fsync(3) = 0\n", "something in front"),
        (b"syscall seconds\nread 0.1\ntotal 0.1\n", "without -U"),
        (&b"fsync(3) = 0\r".repeat(9), "bare CR"),
        (b"\x7fELF\x02\x01\x01\0\0\0", "it is not text"),
        (b"\x28\xb5\x2f\xfd....", "zstdcat"),
        (&saved, "a capture already"),
        (
            b"strace: attach: ptrace(PTRACE_SEIZE, 7): Operation not permitted\n",
            "Operation not permitted",
        ),
    ] {
        let other = scratch.file("other", contents);
        refused(
            import(&log).arg(other).arg("-o").arg(&capture),
            &["/other ", cause],
        );
    }
    assert_eq!(fs::read(&capture).unwrap(), saved);
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 2);
    refused(pgstrace().arg("report").arg(log), &["pgstrace import"]);
}

#[test]
fn an_endless_line_and_an_endless_file_of_other_text_are_refused_before_they_end() {
    for (piece, cause) in [
        ("x", "limit of 16 MB"),
        ("1,alice,3.5\n", "first 10,000 lines"),
    ] {
        let mut command = import("-");
        let mut child = command
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut input, block) = (child.stdin.take().unwrap(), piece.repeat(1 << 16));
        let written = (0..1000)
            .take_while(|_| input.write_all(block.as_bytes()).is_ok())
            .count();
        drop(input);
        let output = child.wait_with_output().unwrap();
        assert!(
            written < 300 && output.status.code() == Some(2),
            "{written}"
        );
        assert!(
            text(&output.stderr).contains(cause),
            "{}",
            text(&output.stderr)
        );
    }
}

#[test]
fn mistaken_arguments_are_explained() {
    let scratch = Scratch::new();
    refused(&mut import(scratch.path("")), &["has no files"]);
    let log = scratch.file("log", text_of("worker-bitmap.y.log"));
    refused(
        &mut import(scratch.path("absent")),
        &["cannot read", "absent"],
    );
    refused(import(&log).arg(&log), &["given twice"]);
    refused(import(&log).arg("-o").arg(&log), &["would replace the log"]);
    refused(
        import(&log).args(["--role", "16342=io wroker"]),
        &["unknown role", "io worker"],
    );
    refused(import(&log).args(["--role", "1=io worker"]), &["pid 1,"]);
    refused(
        import(&log).args(["--role", "io worker=16342"]),
        &["does not begin with a pid"],
    );
    refused(
        import(&log).args(["-e", "pread"]),
        &["did you mean pread64"],
    );
    assert_eq!(
        fs::read_to_string(log).unwrap(),
        text_of("worker-bitmap.y.log")
    );
}
