//! A log gives the same report however it was saved.

use std::{fs::File, io::Write};

use flate2::{Compression, write::GzEncoder};

use crate::{support::*, *};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn encodings_line_ends_and_pastes_change_nothing() {
    let scratch = Scratch::new();
    for name in [
        "worker-bitmap.stderr-pid.log",
        "sync-bitmap.C.log",
        "uring-bitmap.c-stderr.txt",
    ] {
        let (text, expected) = (text_of(name), report(&mut import(sample(name))));
        let (first, second) = text.as_bytes().split_at(text.len() / 2);
        let indented = |by: &str| {
            text.lines()
                .map(|line| format!("{by}{line}\n"))
                .collect::<String>()
                .into_bytes()
        };
        for (form, bytes) in [
            ("gzip in two members", [gzip(first), gzip(second)].concat()),
            (
                "a BOM and CRLF",
                format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
            ),
            (
                "UTF-16",
                format!("\u{feff}{text}")
                    .encode_utf16()
                    .flat_map(u16::to_le_bytes)
                    .collect(),
            ),
            ("from a web page", text.replace(' ', "\u{a0}").into_bytes()),
            (
                "in colour",
                text.replace("pread64", "\x1b[1;33mpread64\x1b[0m")
                    .into_bytes(),
            ),
            ("indented", indented("    ")),
            ("quoted in an email", indented("> ")),
            ("blank lines", text.replace('\n', "\n\n").into_bytes()),
            ("no last line end", text.trim_end().into()),
        ] {
            let path = scratch.file("log", bytes);
            assert_eq!(*report(&mut import(&path)), *expected, "{name}: {form}");
            let piped = report(import("-").stdin(File::open(path).unwrap()));
            assert_eq!(*piped, *expected, "{name}: {form}");
        }
    }
}

/// strace 7.2 wrote this log, with `-f -N -ttt -T -s 64`.
#[test]
fn the_names_of_arguments_change_nothing() {
    let (scratch, name) = (Scratch::new(), "arg-names.f-N-ttt-T.log");
    let mut plain = Command::new("sed");
    plain.args(["-E", r"s/(\(|, )[a-z][a-z0-9_]*=/\1/g"]);
    let plain = succeed(plain.arg(sample(name)));
    assert!(text_of(name).contains("pread64(fd=") && !plain.contains("fd="));
    let found = report(&mut import(sample(name))).flawless();
    assert_eq!(*found, *report(&mut import(scratch.file("log", plain))));
    let by_workers = found.rows("max").relation_reads().role("io worker");
    assert!(by_workers.count() > 0);
    assert_eq!(found.rows("insert").syscall("fdatasync").count(), 1);
}

#[test]
fn the_files_of_ff_may_be_named_singly_and_be_gzipped() {
    let (scratch, expected) = (
        Scratch::new(),
        report(&mut import(sample("worker-bitmap.ff"))),
    );
    let files = [16267, 16260, 16258, 16259].map(|pid| {
        let text = text_of(&format!("worker-bitmap.ff/trace.{pid}"));
        scratch.file(&format!("t.{pid}.gz"), gzip(text.as_bytes()))
    });
    assert_eq!(*report(pgstrace().arg("import").args(files)), *expected);

    // Twice, since the first leaves its capture among the logs.
    for _ in 0..2 {
        assert_eq!(
            *report(
                import(scratch.path(""))
                    .arg("-o")
                    .arg(scratch.path("saved"))
            ),
            *expected
        );
    }
}

#[test]
fn lines_that_are_not_understood_are_counted_and_placed() {
    let (scratch, text) = (Scratch::new(), text_of("sync-bitmap-fadvise.ttt-T-y.log"));
    let framed = scratch.file(
        "framed",
        format!("postgres=# \\timing\nTiming is on.\n{text}"),
    );
    let found = report(&mut import(&framed)).flawless();
    assert_eq!(found["quality"]["shortfalls"]["lines_foreign"], 2);
    assert!(
        found.notes().contains("framed: line 1, 2)"),
        "{}",
        found.notes()
    );

    let lines = text.lines().enumerate().map(|(at, line)| {
        if (20..27).contains(&at) {
            &line[..40]
        } else {
            line
        }
    });
    let damaged = scratch.file("damaged", lines.collect::<Vec<_>>().join("\n"));
    let found = report(&mut import(&damaged));
    assert_eq!(
        (
            found["quality"]["lost_events"].as_u64(),
            found.totals().count()
        ),
        (Some(7), 178 - 7)
    );
    assert!(
        found.notes().contains("line 21, 22, 23, 24, 25, ...)"),
        "{}",
        found.notes()
    );
    assert_eq!(
        check(
            &scratch.capture("capture", &mut import(&damaged)),
            &[&format!(
                "fadvise64.count == {}",
                found.totals().syscall("fadvise64").count()
            )]
        ),
        3
    );
}

#[test]
fn a_cut_archive_and_an_abridged_log_are_incomplete() {
    let (scratch, text) = (Scratch::new(), text_of("sync-bitmap.C.log"));
    let archive = gzip(text.as_bytes());
    let lines: Vec<_> = text.lines().collect();
    for (bytes, note) in [
        (
            archive[..archive.len() / 2].to_vec(),
            "is cut or damaged after line",
        ),
        (
            [&lines[..50], &lines[60..]]
                .concat()
                .join("\n")
                .into_bytes(),
            "counts 10 more calls",
        ),
    ] {
        let found = report(&mut import(scratch.file("log", bytes)));
        assert_eq!(found["quality"]["complete"], false);
        assert!(found.notes().contains(note), "{}", found.notes());
    }
}

#[test]
fn a_number_in_the_name_of_a_log_with_pids_is_no_pid() {
    let scratch = Scratch::new();
    let log = scratch.file("pg.log.1", text_of("sync-bitmap-eic0.plain-stderr.log"));
    assert_eq!(report(&mut import(log))["processes"][0]["pid"], 16418);

    let runs = ["run.1", "run.2"].map(|name| scratch.file(name, text_of("worker-bitmap.y.log")));
    let both = report(pgstrace().arg("import").args(runs)).flawless();
    assert_eq!(both.query("explain")["round_trips"], 2);
}
