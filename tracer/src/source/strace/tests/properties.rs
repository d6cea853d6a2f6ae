//! However lines interleave, and wherever a log is cut, the sums are those of its whole calls.

use std::collections::BTreeMap;

use proptest::{prelude::*, sample::Index};

use super::{import, query, quoted, sums};
use crate::fuzzing::{self, seeded};

type Sums = BTreeMap<String, (u64, u64, u64)>;

#[derive(Clone, Debug)]
struct Call {
    name: &'static str,
    /// What strace prints on entry, and on return.
    halves: (String, String),
    failed: bool,
    bytes: u64,
}

#[derive(Clone, Copy, Debug)]
struct Form {
    is_stderr: bool,
    stamp: &'static str,
    is_timed: bool,
}

fn call() -> impl Strategy<Value = Call> {
    // Data that looks like strace's own punctuation.
    let pieces = [
        ") = 5",
        "\"",
        "\\",
        " <unfinished ...>",
        "<... read resumed>",
        " <0.000001>",
        ", ",
        "Process 7 attached",
        "f(x",
    ];
    let data = prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..4)
        .prop_map(|pieces| pieces.concat());
    (0..6, data, 1..100_000u64).prop_map(|(which, data, size)| {
        let socket = r#"8<UNIX-STREAM:[1->2,"/run/a, b"]>"#;
        let sent = query(&data);
        let (text, length) = (quoted(&sent, 64), sent.len() as u64);
        let (name, entry, exit, bytes) = match which {
            0 => (
                "pread64",
                "7</d/base/5/1259>, ".into(),
                format!("{}..., 131072, 0) = {size}", text.trim_end_matches('.')),
                size,
            ),
            1 => (
                "recvfrom",
                format!("{socket}, "),
                format!("{text}, 8192, 0, NULL, NULL) = {length}"),
                length,
            ),
            2 => (
                "sendto",
                format!("{socket}, {text}, {length}, 0, NULL, 0"),
                format!(") = {length}"),
                length,
            ),
            3 => (
                "recvfrom",
                "8, ".into(),
                "0x55cd, 8192, 0, NULL, NULL) = -1 EAGAIN (Try again)".into(),
                0,
            ),
            4 => ("fdatasync", "9".into(), ")     = 0".into(), 0),
            _ => (
                "poll",
                "[{fd=3, events=POLLIN}], 1, -1".into(),
                ") = 1 ([{fd=3, revents=POLLIN}])".into(),
                0,
            ),
        };
        Call {
            name,
            halves: (entry, exit),
            failed: which == 3,
            bytes,
        }
    })
}

fn form() -> impl Strategy<Value = Form> {
    let stamps = prop::sample::select(vec![
        "",
        "05:19:53 ",
        "05:19:53.726521 ",
        "1798175995.324023 ",
        "     0.000120 ",
    ]);
    (any::<bool>(), stamps, any::<bool>()).prop_map(|(is_stderr, stamp, is_timed)| Form {
        is_stderr,
        stamp,
        is_timed,
    })
}

/// Each step takes one process into its next call or out of it, as the kernel would tell strace.
/// Also returns each call that ended, with where its text does.
fn write_log(form: Form, steps: &[(u32, Call, bool)]) -> (String, Vec<(usize, Call)>) {
    let (mut log, mut ended) = (String::new(), Vec::new());
    let (mut inside, mut on_line): (BTreeMap<u32, Call>, _) = (BTreeMap::new(), None);
    for (number, (pid, next, announces)) in steps.iter().enumerate() {
        if *announces && form.is_stderr {
            log += &format!("strace: Process {} attached\n", 1000 + number);
        }
        let current = inside.remove(pid);
        let continues = on_line.take().inspect(|open| {
            log += if open == pid {
                ""
            } else {
                " <unfinished ...>\n"
            }
        }) == Some(*pid);
        if !continues {
            log += &if form.is_stderr {
                format!("[pid {pid:5}] ")
            } else {
                format!("{pid:<5} ")
            };
            log += form.stamp;
        }
        let Some(call) = current else {
            log += &format!("{}({}", next.name, next.halves.0);
            inside.insert(*pid, next.clone());
            on_line = Some(*pid);
            continue;
        };
        if !continues {
            log += &format!("<... {} resumed>", call.name);
        }
        log += &call.halves.1;
        log += if form.is_timed { " <0.000250>\n" } else { "\n" };
        ended.push((log.len(), call));
    }
    (log, ended)
}

fn expected(calls: &[(usize, Call)]) -> Sums {
    let mut sums = Sums::new();
    for (_, call) in calls {
        let sum = sums.entry(call.name.into()).or_default();
        *sum = (
            sum.0 + 1,
            sum.1 + u64::from(call.failed),
            sum.2 + call.bytes,
        );
    }
    sums
}

fn steps() -> impl Strategy<Value = Vec<(u32, Call, bool)>> {
    prop::collection::vec((1..5u32, call(), prop::bool::weighted(0.1)), 6..60)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1_000, ..seeded() })]

    #[test]
    fn any_interleaving_gives_the_same_sums(form in form(), steps in steps()) {
        let (log, ended) = write_log(form, &steps);
        let profile = import(&log);
        prop_assert_eq!(sums(&profile), expected(&ended), "{}", log);
        prop_assert!(profile.quality.is_complete(), "{}", log);
        let total_ns = profile.totals().sum().latency.total();
        prop_assert_eq!(total_ns, form.is_timed.then_some(250_000 * ended.len() as u64));
    }

    #[test]
    fn a_log_cut_anywhere_has_the_calls_before_the_cut(form in form(), steps in steps(), at in any::<Index>()) {
        let (log, ended) = write_log(form, &steps);
        let first = ended[0].0;
        let at = first + at.index(log.len() - first + 1);
        let whole = ended.partition_point(|&(end,_)| end <= at);
        let profile = import(&log[..at]);
        // The call that was cut may be counted too, but only if its result is the right one.
        let allowed = [whole, ended.len().min(whole + 1)].map(|count| expected(&ended[..count]));
        prop_assert!(allowed.contains(&sums(&profile)), "{:?}\n{}", sums(&profile), &log[..at]);
        prop_assert!(profile.quality.is_complete(), "{}", &log[..at]);
    }

    #[test]
    fn a_log_that_begins_anywhere_has_the_calls_after_that(form in form(), steps in steps(), at in any::<Index>()) {
        let (log, ended) = write_log(form, &steps);
        let starts: Vec<_> = [0].into_iter().chain(ended.iter().map(|&(end,_)| end)).collect();
        let skipped = at.index(ended.len());
        let profile = import(&log[starts[skipped]..]);
        prop_assert_eq!(sums(&profile), expected(&ended[skipped..]));
    }

    #[test]
    fn a_damaged_paste_never_panics(which in any::<Index>(), edits in prop::collection::vec(any::<(Index, Index, u8)>(), 1..25)) {
        let pieces = [
            "\n", "\n\n", " ", "\"", "\\", "...", "…", "é", "”", "[snip]", "&lt;", "&#0;", ") = ", "<", ">", "(", ")", " <unfinished ...>\n",
            "\n7\t", "\n> ", "\ndb-1 | ", " # ", "99999999999", "\n+++ killed by SIGKILL +++\n", "strace: Process 7 attached\n",
        ];
        let directory = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/pasted"));
        let mut paths: Vec<_> = directory.unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let mut log = std::fs::read(which.get(&paths)).unwrap();
        for (at, piece, removed) in edits {
            let at = at.index(log.len());
            log.splice(at..log.len().min(at + usize::from(removed % 4)), piece.get(&pieces).bytes());
        }
        fuzzing::log(&log);
    }

    #[test]
    fn a_damaged_log_never_panics(form in form(), steps in steps(), edits in prop::collection::vec(any::<(Index, u8)>(), 1..8)) {
        let mut log = write_log(form, &steps).0.into_bytes();
        for (at, byte) in edits {
            *at.get_mut(&mut log) = byte;
        }
        fuzzing::log(&log);
    }
}
