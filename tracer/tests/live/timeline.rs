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
    let holds = |it: &&&Value| {
        it["pid"] == end["pid"]
            && (0.0..=number(&it["dur"])).contains(&(number(&end["ts"]) - number(&it["ts"])))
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
        let calls = Vec::from_iter(events.iter().filter(|it| it["cat"] == "syscall"));
        let mut counts = BTreeMap::new();
        calls.iter().for_each(|it| {
            *counts
                .entry(it["name"].as_str().unwrap().to_owned())
                .or_default() += 1
        });
        assert_eq!(counts, report.totals().counts());
        let reads = calls
            .iter()
            .filter(|it| it["args"]["wait_event"] == "IO:DataFileRead");
        assert_eq!(
            reads
                .map(|it| it["args"]["result"].as_u64().unwrap())
                .sum::<u64>(),
            blocks * 8192
        );

        // A viewer drops a slice that overlaps another without lying inside it.
        let ns = |it: &Value| (number(it) * 1e3).round() as i64;
        let slices = events.iter().filter(|it| it["ph"] == "X");
        let spans = Vec::from_iter(
            slices.map(|it| (&it["pid"], ns(&it["ts"]), ns(&it["ts"]) + ns(&it["dur"]))),
        );
        assert!(spans.len() >= calls.len());
        let straddles = |a: &(_, i64, i64)| {
            spans
                .iter()
                .any(|b| a.1 < b.1 && b.1 < a.2 && a.2 < b.2 && a.0 == b.0)
        };
        assert_eq!(spans.iter().find(|it| straddles(it)), None, "{source}");

        let role = |call: &Value| {
            &events
                .iter()
                .find(|it| it["name"] == "process_name" && it["pid"] == call["pid"])
                .unwrap()["args"]["name"]
        };
        let ends = Vec::from_iter(events.iter().filter(|it| it["cat"] == "wake-up"));
        let mut arrows = BTreeMap::<_, u64>::new();
        for [start, finish] in ends.as_chunks().0 {
            assert!(
                start["id"] == finish["id"] && number(&start["ts"]) <= number(&finish["ts"]) + 1.0
            );
            let [from, to] = [start, finish]
                .map(|it| slice_at(&calls, it))
                .map(|it| format!("{} {}", role(it), it["name"]));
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
        let lines = Vec::from_iter(lines.lines().filter(|it| !it.starts_with('#')));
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
                .any(|line| parts.iter().all(|it| line.contains(it))),
            "{}",
            lines[0]
        );
        assert!(lines.is_sorted_by_key(|it| &it[..15]) || lines[0].starts_with("23:59"));
    }
}

#[test]
fn calls_that_it_has_no_room_for_are_counted_and_owned_to() {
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
            events.iter().filter(|it| it["cat"] == "syscall").count() as u64 + missing,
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
