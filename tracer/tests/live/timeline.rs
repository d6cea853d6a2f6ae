//! `--events`: every call, as lines and as a timeline with its wake-ups.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{Server, Trace, number, pgstrace, refused};

fn timeline(trace: &Trace) -> Vec<Value> {
    let document: Value = serde_json::from_str(&trace.replay(&["--format", "perfetto"])).unwrap();
    document["traceEvents"].as_array().unwrap().clone()
}

/// The call that one end of an arrow lies in.
fn slice_at<'a>(calls: &[&'a Value], end: &Value) -> &'a Value {
    let holds = |call: &&&Value| {
        call["pid"] == end["pid"]
            && (0.0..=number(&call["dur"])).contains(&(number(&end["ts"]) - number(&call["ts"])))
    };
    calls
        .iter()
        .find(holds)
        .unwrap_or_else(|| panic!("{end} lies in no call"))
}

#[test]
fn arrows_lead_from_the_backend_to_a_workers_read_and_back() {
    for source in ["ebpf", "strace"] {
        let mut server = Server::with_tables(&["a"]);
        server.restart(&["io_workers=1", "effective_io_concurrency=1"]);
        let mut session = server.connect();
        session.warm_up("a");
        let mut trace = Trace::start(&server, &["--events", "--source", source]);
        let blocks = session.blocks_read("select sum(id) from a where k between 1 and 150");
        let report = trace.finish().flawless();

        let events = timeline(&trace);
        let calls = Vec::from_iter(events.iter().filter(|event| event["cat"] == "syscall"));
        let mut counts = BTreeMap::new();
        calls.iter().for_each(|call| {
            *counts
                .entry(call["name"].as_str().unwrap().to_owned())
                .or_default() += 1
        });
        assert_eq!(counts, report.totals().counts());
        let reads = calls
            .iter()
            .filter(|call| call["args"]["wait_event"] == "IO:DataFileRead");
        assert_eq!(
            reads
                .map(|call| call["args"]["result"].as_u64().unwrap())
                .sum::<u64>(),
            blocks * 8192
        );

        // A viewer drops a slice that overlaps another without lying inside it.
        let ns = |micros: &Value| (number(micros) * 1e3).round() as i64;
        let slices = events.iter().filter(|event| event["ph"] == "X");
        let spans = Vec::from_iter(slices.map(|slice| {
            (
                &slice["pid"],
                ns(&slice["ts"]),
                ns(&slice["ts"]) + ns(&slice["dur"]),
            )
        }));
        assert!(spans.len() >= calls.len());
        let straddles = |a: &(_, i64, i64)| {
            spans
                .iter()
                .any(|b| a.1 < b.1 && b.1 < a.2 && a.2 < b.2 && a.0 == b.0)
        };
        assert_eq!(spans.iter().find(|span| straddles(span)), None, "{source}");

        let role = |call: &Value| {
            &events
                .iter()
                .find(|event| event["name"] == "process_name" && event["pid"] == call["pid"])
                .unwrap()["args"]["name"]
        };
        let ends = Vec::from_iter(events.iter().filter(|event| event["cat"] == "wake-up"));
        let mut arrows = BTreeMap::<_, u64>::new();
        for [start, finish] in ends.as_chunks().0 {
            assert!(
                start["id"] == finish["id"] && number(&start["ts"]) <= number(&finish["ts"]) + 1.0
            );
            let [from, to] = [start, finish]
                .map(|end| slice_at(&calls, end))
                .map(|call| format!("{} {}", role(call), call["name"]));
            *arrows
                .entry(
                    format!("{from} > {to}")
                        .replace('"', "")
                        .replace("pwait", "wait"),
                )
                .or_default() += 1;
        }
        for arrow in [
            "client backend kill > io worker pread64",
            "io worker kill > client backend epoll_wait",
        ] {
            assert!(arrows.get(arrow) > Some(&10), "{source}: {arrows:?}");
        }

        let lines = trace.replay(&["--events", "--role", "io worker", "--query", "from a"]);
        let lines = Vec::from_iter(lines.lines().filter(|line| !line.starts_with('#')));
        assert_eq!(
            lines.len() as u64,
            report.rows("from a").role("io worker").count()
        );
        let parts = [
            "io worker",
            "pread64(relation) = 8192 <",
            "[IO:DataFileRead]",
            "between $1 and $2",
        ];
        assert!(
            lines
                .iter()
                .any(|line| parts.iter().all(|part| line.contains(part))),
            "{}",
            lines[0]
        );
        assert!(lines.is_sorted_by_key(|line| &line[..15]) || lines[0].starts_with("23:59"));
    }
}

#[test]
fn calls_that_it_has_no_room_for_are_counted_and_reported() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    for (flag, value, shortfall) in [
        ("--max-events", "100", "single_calls_omitted"),
        ("--buffer", "4", "single_calls_dropped"),
    ] {
        let mut trace = Trace::start(&server, &["-e", "sendto", "--events", flag, value]);
        trace.signal(Signal::SIGSTOP);
        (0..503).for_each(|_| drop(session.column("select 1")));
        trace.signal(Signal::SIGCONT);
        let missing = trace.finish()["quality"]["shortfalls"][shortfall]
            .as_u64()
            .unwrap();
        let events = timeline(&trace);
        assert_eq!(
            events
                .iter()
                .filter(|event| event["cat"] == "syscall")
                .count() as u64
                + missing,
            503
        );
        assert!(events[0]["name"].as_str().unwrap().contains(flag));
        assert!(
            trace
                .replay(&["--events"])
                .lines()
                .next()
                .unwrap()
                .contains(flag)
        );
        assert_eq!(trace.check(&["sendto.count == 503"]), 0);
    }
}

#[test]
fn without_events_there_is_no_empty_timeline() {
    let capture = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format-2.pgstrace"
    );
    for flag in ["--events", "--format=perfetto"] {
        refused(
            pgstrace().args(["report", flag, capture]),
            &["trace --events"],
        );
    }
}
