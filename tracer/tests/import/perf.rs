//! The lines and the summary of `perf trace`.

use serde_json::json;

use crate::*;

fn example() -> (String, String) {
    let text = fs::read_to_string(pasted("perf-trace.a.log")).unwrap();
    let (lines, summary) = text.split_at(text.find(" Summary").unwrap());
    (lines.into(), summary.into())
}

#[test]
fn the_summary_alone_has_the_counts_and_times_of_the_lines() {
    let (lines, summary) = example();
    let (lines, summary) = (report_of(&lines), report_of(&summary));
    for pid in [15630, 15644] {
        assert_eq!(summary.process(pid).counts(), lines.process(pid).counts());
        for key in ["total_ns", "errors"] {
            assert_eq!(summary.process(pid).sum(key), lines.process(pid).sum(key));
        }
    }
    assert_eq!(lines["duration_ns"], 2_508_000);
    assert_eq!(lines.totals().relation_reads().sum("bytes"), 3 * 8192);
    for found in [lines, summary] {
        let quality = &found["quality"];
        assert_eq!(
            json!([quality["complete"], quality["latency_inflated"]]),
            json!([true, false])
        );
        assert!(!found.notes().contains("strace -") && found.notes().contains("perf trace"));
    }
}

#[test]
fn what_perf_lost_or_the_author_left_out_is_said() {
    let (lines, summary) = example();
    let without = |text: &str, part: &str| {
        String::from_iter(
            text.split_inclusive('\n')
                .filter(|line| !line.contains(part)),
        )
    };
    for (log, note) in [
        (format!("{lines}LOST 12 events!\n"), "perf lost events"),
        (
            format!("{lines}3.0 (0.2 ms): kworker/0:1/5 fsync(fd: 1\n"),
            "before their result",
        ),
        (without(&lines, "pread64") + &summary, "counts 3 more calls"),
        (without(&summary, "pread64"), "is partial"),
        (without(&summary, "postgres"), "is partial"),
        (
            summary[..summary.find("postgres (15630)").unwrap()].into(),
            "is partial",
        ),
        (
            "postgres (7), 6 events, 100.0%, 0.000 msec\n pread 3 1.743 0.187 0.581 1.342 65.50%\n"
                .into(),
            "does not count errors",
        ),
    ] {
        let found = report_of(&log);
        assert!(found.notes().contains(note), "{}", found.notes());
        assert_eq!(found["quality"]["complete"], false);
    }
}

#[test]
fn a_summary_of_errors_names_them() {
    let found = report_of(
        " postgres (7), 6 events, 100.0%\n   pwrite64 3 2 1.743 0.187 0.581 1.342 65.50%\n\t\t\t\tENOSPC: 2\n",
    );
    assert_eq!(found["totals"][0]["errnos"], json!({"ENOSPC": 2}));
    assert_eq!(found.evidence("syscall-errors")["count"], 2);
}

#[test]
fn each_form_of_a_line_is_one_call() {
    for (log, pid, total_ns, errors) in [
        (
            "2123143.398 (14.433 ms): fsync(fd: 4) = 0",
            None,
            Some(14_433_000),
            0,
        ),
        (
            "8640000000.100 ( 0.006 ms): :77/77 fsync(fd: 4</d/x (deleted)>) = 0",
            Some(77),
            Some(6000),
            0,
        ),
        (
            "0,100 ( 0,006 ms): my db/77 fsync(fd: 4) = -1 EIO Input/output error",
            Some(77),
            Some(6000),
            1,
        ),
        (
            "      ? (         ): postgres/77  ... [continued]: fsync())   = 0",
            Some(77),
            None,
            0,
        ),
        (
            "0.1 (0.006 ms): postgres/77 fcntl(cmd: GETFD) = CLOEXEC",
            Some(77),
            Some(6000),
            0,
        ),
        (
            "? (     ): postgres/77  ... [continued]: clone())   = ",
            Some(77),
            None,
            0,
        ),
        ("postgres/77 fsync(fd: 4) = 0", Some(77), None, 0),
        (
            "1.0 (     ): postgres/77 fsync(fd: 4 ...\n1.0 (2.000 ms): postgres/77  ... [continued]: fsync()) = 0 Timeout",
            Some(77),
            Some(2_000_000),
            0,
        ),
    ] {
        let found = report_of(&format!("{log}\n"));
        let row = &found["totals"][0];
        assert_eq!(
            json!([
                row["count"],
                found["processes"][0]["pid"],
                row["total_ns"],
                row["errors"]
            ]),
            json!([1, pid, total_ns, errors]),
            "{log}"
        );
    }
}

#[test]
fn an_argument_that_perf_leaves_out_is_zero() {
    let found = report_of(
        "1.000 ( 0.012 ms): postgres/7 fadvise64(fd: 4, len: 8192, advice: 3) = 0\n\
         2.000 ( 0.012 ms): postgres/7 lseek(fd: 5, whence: END) = 8192\n\
         3.000 (         ): postgres/7 pread64(fd: 5, buf: 0x7f, count: 8192) ...\n\
         9.000 ( 0.000 ms): postgres/8 getpid() = 8 (postgres)\n",
    );
    let advised = found
        .totals()
        .syscall("fadvise64")
        .with("file_class", "relation");
    assert_eq!(advised.sum("bytes"), 8192);
    let call = &found["in_flight"][0];
    assert_eq!(
        json!([call["file_class"], call["observed_ns"]]),
        json!(["relation", 6_000_000])
    );
}
