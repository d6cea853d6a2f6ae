//! Logs as they come from a ticket, a mail or a blog. `expected.json` has the right values.

use serde_json::{Value, json};

use crate::{support::*, *};

const REQUEST: &str =
    r#"recvfrom(9, "Q\0\0\0\24select * from t\0", 8192, 0, NULL, NULL) = 21 <0.000010>"#;
const READ: &str = r#"pread64(5, "\0\0"..., 8192, 0) = 8192 <0.000100>"#;
const REPLY: &str = r#"sendto(9, "Z\0\0\0\5I", 6, 0, NULL, 0) = 6 <0.000010>"#;

/// The longest duration anywhere in a report.
fn largest_time(value: &Value) -> u64 {
    let of_entry = |(key, value): (&String, &Value)| match value.as_u64() {
        Some(ns) if key.ends_with("_ns") && key != "offset_ns" => ns,
        _ => largest_time(value),
    };
    let largest = match value {
        Value::Object(entries) => entries.iter().map(of_entry).max(),
        Value::Array(items) => items.iter().map(largest_time).max(),
        _ => None,
    };
    largest.unwrap_or(0)
}

#[track_caller]
fn assert_notes(found: &Report, is_complete: bool, parts: &[&str]) {
    let notes = found.notes();
    assert!(parts.iter().all(|part| notes.contains(part)), "{notes}");
    assert_eq!(found["quality"]["complete"], is_complete, "{notes}");
}

#[test]
fn each_example_has_its_right_values() {
    let all: Value = serde_json::from_slice(&fs::read(pasted("expected.json")).unwrap()).unwrap();
    assert_eq!(all.as_object().unwrap().len(), 13);
    for (name, expected) in all.as_object().unwrap() {
        let found = report(&mut import(pasted(name)));
        assert_eq!(json!(found.totals().counts()), expected["calls"], "{name}");
        for (syscall, total_ns) in expected["total_ns"].as_object().unwrap() {
            let rows = found.totals().syscall(syscall);
            let sum: Option<u64> = rows.0.iter().map(|row| row["total_ns"].as_u64()).sum();
            assert_eq!(json!(sum), *total_ns, "{name}: {syscall}");
            match &expected["errors"][syscall] {
                errnos @ Value::Object(_) => assert_eq!(rows.0[0]["errnos"], *errnos, "{name}"),
                count => assert_eq!(rows.sum("errors"), count.as_u64().unwrap_or(0), "{name}"),
            }
        }
        let hung = &expected["in_flight"];
        assert_eq!(found["in_flight"][0]["syscall"], hung["syscall"], "{name}");
        assert_eq!(
            found["in_flight"][0]["observed_ns"], hung["at_least_ns"],
            "{name}"
        );
        let limit_ns = expected["no_time_above_ns"].as_u64().unwrap_or(u64::MAX);
        assert!(largest_time(&found) < limit_ns, "{name}");
        let lacks_calls = ["elided", "excerpt", "successful"]
            .iter()
            .any(|kind| name.starts_with(kind));
        assert_eq!(
            found["quality"]["complete"],
            !lacks_calls,
            "{name}: {}",
            found.notes()
        );
        assert!(
            !found.notes().contains("ambiguous"),
            "{name}: {}",
            found.notes()
        );
    }
}

#[test]
fn a_filter_is_named_where_the_log_shows_it() {
    let found = report(&mut import(pasted("successful-only.a.log")));
    assert_notes(&found, false, &["Failed calls were filtered out", "-z"]);

    let failure = "recvfrom(9, 0x55, 8192, 0, NULL, NULL) = -1 EAGAIN (Try again)\n";
    assert_notes(
        &report_of(&failure.repeat(10)),
        false,
        &["Successful calls were", "-Z"],
    );
    assert_notes(
        &report_of(&failure.repeat(2)),
        true,
        &["Successful calls may have been"],
    );
    let halves = report_of("7 read(3,  <unfinished ...>\n0x55, 1) = -1 EIO (I/O error)\n");
    assert_eq!(halves.process(7).sum("errors"), 1);
    assert_notes(&halves, false, &["-Z"]);

    // The wait for the client is not the query's, though the failed read before it is missing.
    let failed = "recvfrom(9, 0x55, 8192, 0, NULL, NULL) = -1 EAGAIN (Try again)";
    let reply = r#"sendto(9, "T\0\0\0\34"..., 70, 0, NULL, 0) = 70"#;
    let text =
        format!("{REQUEST}\n{READ}\n{reply}\n{failed}\nepoll_wait(4, [], 1, -1) = 1\n").repeat(3);
    let kept: String = (text
        .split_inclusive('\n')
        .filter(|line| !line.contains("= -1 E")))
    .collect();
    let (whole, filtered) = (report_of(&text), report_of(&kept));
    assert!(!whole.notes().contains("filtered") && filtered.notes().contains("filtered"));
    assert_eq!(
        filtered.rows("select").counts(),
        whole.rows("select").counts()
    );
    assert_eq!(
        filtered.query("select")["round_trips"],
        whole.query("select")["round_trips"]
    );
}

#[test]
fn an_older_name_shares_the_row_of_the_current_one() {
    let found = report_of(
        "pread(3, \"a\", 1, 0) = 1\npread64(3, \"a\", 1, 0) = 1\npwrite(3, \"a\", 1, 0) = 1\n",
    );
    assert_eq!(
        json!(found.totals().counts()),
        json!({"pread64": 2, "pwrite64": 1})
    );
    let table = report_of(" 60.00 0.003000 3 1000 pread\n");
    assert_eq!(table.totals().syscall("pread64").count(), 1000);
}

#[test]
fn a_mark_for_missing_lines_makes_the_report_incomplete() {
    for mark in [
        "...",
        "…",
        "[...]",
        "(...)",
        "[snip]",
        "<snip>",
        "-- snip --",
        "  . . .",
        "--",
        "SNIP",
        "⋮",
        "[... 2000 similar lines ...]",
        "... and so on",
        "(repeated 40 times)",
        "---8<---",
        "> [...]",
    ] {
        let found = report_of(&format!(
            "10:00:00.000000 {REQUEST}\n{mark}\n10:00:00.300000 {READ}\n10:00:00.400000 {REPLY}\n"
        ));
        assert_notes(&found, false, &["cut out of the log", "log: line 2)"]);
        assert_eq!(found.rows("select").count(), 2, "{mark}");
        assert_null(found.query("select"), "budget");
    }
}

#[test]
fn a_call_with_cut_arguments_counts_and_none_is_read_in_anothers_place() {
    for (call, bytes) in [
        ("pread64(5, <snip>) = 8192", 8192),
        ("pread64(5, \"\\0\\0<snip>\"..., 8192, 0) = 8192", 8192),
        ("pread64(5, 0x55, 8192, 0) = 8192 <0.000100> [snip]", 8192),
        (
            "0.5 (0.2 ms): postgres/5 pread64(fd: 17, buf: 0x7f... = 8192",
            8192,
        ),
        ("pread64(5, \"\\0\\0[...]\\0\", 8192, 0) = 8192", 8192),
        ("pread64(5, \"\\0\\0..., 8192, 0) = 8192", 8192),
        ("pread64(5</d/base/5/1... = 8192", 8192),
        ("pread64(5, …) = 8192  # the rest is the same", 8192),
        ("pread64(5, 0x55, 8192, 0) = 8192 ...", 8192),
        ("... pread64(5, 0x55, 8192, 0) = 8192", 8192),
        ("fadvise64(5, 74711040, ...) = 0", 0),
    ] {
        let found = report_of(&format!("{call}\n"));
        assert_eq!(found.totals().count(), 1, "{call}");
        assert_eq!(
            found["totals"][0]["bytes"].as_u64().unwrap_or(0),
            bytes,
            "{call}"
        );
        assert_notes(&found, false, &["were cut", "log: line 1)"]);
    }
    let no_result = report_of(&format!("{READ}\npread64(5, ...\n"));
    assert_notes(&no_result, false, &["before their result", "log: line 2)"]);
}

#[test]
fn straces_own_dots_and_a_clients_own_text_are_left_alone() {
    let found = report_of(&format!(
        "fstat(3, {{st_mode=S_IFREG|0600, st_size=8192, ...}}) = 0\n\
         recvfrom(9, \"Q\\0\\0\\0\\36select \\\"a &lt; ... # b\\\" f\\0\", 8192, 0, NULL, NULL) = 31\n\
         {}\n",
        REPLY.split(" <").next().unwrap()
    ));
    assert_eq!(found.texts(), ["select \"a &lt; ... # b\" f"]);
    assert_notes(&found, true, &[]);
}

#[test]
fn a_cut_that_takes_a_literals_quote_shows_no_literal() {
    for text in [
        r#"select ...secret', 'secret' from t\0""#,
        r#"select [snip]secret', 'secret'"..."#,
    ] {
        let found = report_of(&format!(
            "recvfrom(9, \"Q\\0\\0\\0c{text}, 8192, 0, NULL, NULL) = 100\n{READ}\n{REPLY}\n"
        ));
        assert_eq!(found.totals().count(), 3);
        assert!(!found.to_string().contains("secret"), "{:?}", found.texts());
    }
}

#[test]
fn a_call_that_hangs_lasts_until_its_process_is_killed() {
    for rest in [
        "fsync(5) = ?\n",
        "fsync(5 <unfinished ...>\n",
        "fsync(5 <unfinished ...>) = ?\n",
        "fsync(5) = ? <unavailable>\n",
        "fsync(5 <unfinished ...>\n7 11:00:00.900000 <... fsync resumed>) = ?\n",
        "fsync(5) = ?\n\nAn hour later I killed it:\n",
    ] {
        let found = report_of(&format!(
            "7 10:00:00.000000 {REQUEST}\n7 10:00:01.000000 {rest}\
             7 11:00:01.000000 +++ killed by SIGKILL +++\n8 11:00:09.000000 {READ}\n\
             8 11:00:09.100000 exit_group(0) = ?\n8 11:00:09.200000 +++ exited with 0 +++\n"
        ));
        let [call] = found.list("in_flight") else {
            panic!("{rest}: {}", found["in_flight"]);
        };
        assert_eq!(
            json!([call["syscall"], call["pid"], call["observed_ns"]]),
            json!(["fsync", 7, 3_600_000_000_000u64])
        );
        assert_eq!(found.totals().count(), 2);
        assert_notes(&found, true, &[]);
    }
    let untimed = report_of("fsync(5) = ?\n+++ killed by SIGKILL +++\n");
    assert_null(&untimed["in_flight"][0], "observed_ns");
}

#[test]
fn what_is_ambiguous_is_said_with_its_line() {
    let lines = |numbers: [&str; 3]| numbers.map(|number| format!("{number}{READ}\n")).concat();
    for (log, processes, note) in [
        (lines(["41 ", "42 ", "43 "]), 1, "log: line 1). They rise"),
        (
            lines(["20041 ", "20042 ", "20043 "]),
            3,
            "log: line 1). They were taken as pids",
        ),
        (
            format!("{READ}\nfsync(3) = 0 means success\n"),
            1,
            "log: line 2): each may be a sentence",
        ),
        (
            "fsync(3) = 0 <-- slow <0.712000>\n".into(),
            1,
            "log: line 1): a duration",
        ),
        (
            lines(["a-1 | ", "b-1 | ", "a-1 | "]),
            2,
            "log: line 2). Lines with the same pid",
        ),
    ] {
        let found = report_of(&log);
        assert_notes(&found, true, &[note]);
        assert_eq!(found.list("processes").len(), processes, "{log}");
    }
    for (numbers, processes) in [
        (["41 ", "42 ", "41 "], 2),
        (["  1\t", "  5\t", " 90\t"], 1),
        (["t.41:", "t.42:", "t.41:"], 2),
    ] {
        let found = report_of(&lines(numbers));
        assert_eq!(found.list("processes").len(), processes, "{numbers:?}");
        assert!(!found.notes().contains("ambiguous"));
    }
    let glued = report_of(&format!("{READ} {READ}\n"));
    assert_notes(&glued, false, &["more than one call", "log: line 1)"]);
    let encoded = Scratch::new();
    refused(
        &mut import(encoded.file("log", "fsync(3) =3D 0\n")),
        &["line 1 of", "quopri"],
    );
}

#[test]
fn rows_of_a_table_are_partial_unless_they_make_up_its_total() {
    let text = text_of("worker-bitmap.c.txt");
    let lines: Vec<_> = text.lines().collect();
    let (whole, last) = (report_of(&text), lines.len() - 1);
    for excerpt in [
        lines[..4].join("\n"),
        lines[2..4].join("\n"),
        format!("{}   <-- here\n{}\nThe total was 5 s.", lines[2], lines[3]),
        [&lines[..4], &["..."], &lines[last - 1..]]
            .concat()
            .join("\n"),
        [&lines[2..4], &lines[last..]]
            .concat()
            .join("\n")
            .replace('.', ","),
    ] {
        let found = report_of(&excerpt);
        assert_eq!(
            found.list("totals"),
            &whole.list("totals")[..2],
            "{excerpt}"
        );
        assert_notes(&found, false, &["is partial"]);
    }
    assert_eq!(*report_of(&lines[2..].join("\n")), *whole);
}

#[test]
fn serious_errors_are_findings() {
    let found = report(&mut import(pasted("errno.a.log")));
    assert_eq!(found.finding_ids()[..2], ["syscall-errors"; 2]);
    assert_eq!(found["findings"][0]["evidence"]["count"], 2);
    assert!(
        found["findings"][0]["advice"]
            .as_str()
            .unwrap()
            .contains("/dev/shm")
    );
    for (call, errno) in [
        ("pwrite(5, \"a\"..., 8192, 0)", "ENOSPC"),
        ("fallocate(5</d/base/5/16384>, 0, 0, 8192)", "ENOSPC"),
        ("fsync(...)", "EIO"),
        ("openat(AT_FDCWD, \"base/5/1\", O_RDWR)", "EMFILE"),
        ("write(2, \"a\", 1)", "EPIPE"),
    ] {
        let found = report_of(&format!("{call} = -1 {errno} (Fehler)  <-- here\n"));
        assert_eq!(found["totals"][0]["errnos"], json!({errno: 1}));
        assert_eq!(found.evidence("syscall-errors")["errno"], errno);
        assert!(!found["findings"].to_string().contains("/dev/shm"));
    }
}

#[test]
fn the_time_between_excerpts_is_in_no_figure() {
    for (between, later, is_complete) in [
        ("and then:\n", "10:00:30", true),
        ("\n", "09:00:00", true),
        ("and the day after:\n", "03:00:00", true),
        ("[...]\n", "10:00:02", false),
        ("", "13:00:00", false),
        ("", "09:00:00", false),
        (
            "10:00:00.002000 fsync(5 <unfinished ...>\nlater:\n",
            "13:00:00",
            true,
        ),
    ] {
        let found = report_of(&format!(
            "10:00:00.000000 {REQUEST}\n10:00:00.001000 {READ}\n{between}\
             {later}.000000 {READ}\n{later}.001000 {REPLY}\n"
        ));
        assert!(largest_time(&found) < 10_000_000, "{between} {later}");
        assert_eq!(
            (found.totals().count(), found.rows("select").count()),
            (4, 1)
        );
        let line = format!("log: line {})", 3 + between.lines().count());
        assert_notes(&found, is_complete, &["no call and no query", &line]);
    }
}

#[test]
fn a_long_call_or_a_computation_is_no_gap() {
    let log = |middle: &str, end: &str| {
        report_of(&format!(
            "10:00:00.000000 {REQUEST}\n{middle}{end}.000000 {REPLY}\n"
        ))
    };
    let wall_ns = |found: &Report| found.query("select")["budget"]["wall_ns"].as_u64();
    let waited = log(
        "10:00:00.001000 epoll_wait(4, [], 1, -1) = 1 <7199.990000>\nit woke:\n",
        "12:00:00",
    );
    assert_eq!(wall_ns(&waited), Some(7_200_000_000_000));
    let logged = log(
        "2024-09-17 10:00:20 UTC [7] LOG:  checkpoint starting\n",
        "10:00:30",
    );
    assert_eq!(wall_ns(&logged), Some(30_000_000_000));
    let computed = log("", "10:02:00");
    assert_eq!(wall_ns(&computed), Some(120_000_000_000));
    assert_notes(&computed, true, &["log: line 2), which is ambiguous"]);
}
