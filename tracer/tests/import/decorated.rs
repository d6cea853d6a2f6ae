//! A decorated log gives the same report as the plain one.

use serde_json::Value;

use crate::{support::Report, *};

const LOGS: [&str; 7] = [
    "sync-bitmap-eic0.plain-stderr.log",
    "sync-bitmap-fadvise.ttt-T-y.log",
    "sync-bitmap.C.log",
    "uring-bitmap.f-T-tt.log",
    "uring-seq.yy-s256.log",
    "worker-bitmap.stderr-pid.log",
    "worker-bitmap.c.txt",
];

type Decoration<'a> = (&'a str, &'a dyn Fn(&str) -> String);

/// Leaves out the notes that name a line of the file.
fn figures(report: Report) -> Value {
    let mut all = (*report).clone();
    let notes = all["quality"]["notes"].as_array_mut().unwrap();
    notes.retain(|note| !note.as_str().unwrap().contains("log: line"));
    all
}

fn assert_changes_nothing(logs: &[String], decorations: &[Decoration<'_>]) {
    let mut wrong = Vec::new();
    for (number, log) in logs.iter().enumerate() {
        let expected = figures(report_of(log));
        for (name, decorate) in decorations {
            let found = report_of(&decorate(log));
            let notes = found.notes();
            if figures(found) != expected {
                wrong.push(format!("log {number}, {name}: {notes:.300}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn logs() -> Vec<String> {
    let perf = fs::read_to_string(pasted("perf-trace.a.log")).unwrap();
    LOGS.map(text_of).into_iter().chain([perf]).collect()
}

fn each_line(log: &str, change: impl Fn(usize, &str) -> String) -> String {
    let lines = log.lines().enumerate();
    lines
        .map(|(at, line)| change(at + 1, line) + "\n")
        .collect()
}

fn prefixed(log: &str, prefix: &str) -> String {
    each_line(log, |_, line| format!("{prefix}{line}"))
}

fn cat_n(log: &str) -> String {
    each_line(log, |number, line| format!("{number:6}\t{line}"))
}

fn html(log: &str) -> String {
    (log.replace('&', "&amp;").replace('<', "&lt;")).replace('>', "&gt;")
}

/// Breaks at spaces and leaves long words whole, as a mail client does.
fn mailed(log: &str, width: usize) -> String {
    each_line(log, |_, line| {
        let (mut rest, mut pieces) = (line, Vec::new());
        while rest.len() > width {
            let last_space = rest[..=width]
                .rfind(' ')
                .filter(|&at| !rest[..at].trim().is_empty());
            let Some(at) = last_space.or_else(|| Some(width + rest[width..].find(' ')?)) else {
                break;
            };
            pieces.push(rest[..at].trim_end());
            rest = rest[at..].trim_start();
        }
        [pieces, vec![rest]].concat().join("\n")
    })
}

fn folded(log: &str, width: usize) -> String {
    each_line(log, |_, line| {
        let pieces = line.as_bytes().chunks(width).map(String::from_utf8_lossy);
        pieces.collect::<Vec<_>>().join("\n")
    })
}

fn remarked(log: &str, remark: &str) -> String {
    let takes_remark = |line: &str| line.contains(" = ") || line.ends_with(['>', '4']);
    each_line(log, |number, line| {
        match number % 3 == 0 && takes_remark(line) {
            true => format!("{line}{remark}"),
            false => line.into(),
        }
    })
}

#[test]
fn line_numbers_change_nothing() {
    let numbered =
        |log: &str, form: fn(usize) -> String| each_line(log, |number, line| form(number) + line);
    assert_changes_nothing(
        &logs(),
        &[
            ("cat -n", &cat_n),
            ("cat -n | grep", &|log| {
                numbered(log, |n| format!("{:6}\t", n * 7))
            }),
            ("grep -n", &|log| numbered(log, |n| format!("{}:", n * 3))),
            ("less -N", &|log| {
                numbered(log, |n| format!("{:7} ", n + 4000))
            }),
            ("a web page", &|log| numbered(log, |n| format!("{n} "))),
            ("a list", &|log| numbered(log, |n| format!("{n}. "))),
            ("bat", &|log| numbered(log, |n| format!("{n:4}   │ "))),
        ],
    );
}

#[test]
fn prefixes_change_nothing() {
    let prefixes = [
        "db-1  | ",
        "pg_db_1  | 2024-09-17T13:20:51.733800217Z ",
        "2024-09-17T13:20:51.733800217+02:00 ",
        "[pod/pg-0/debugger-x7k] 2024-09-17T13:20:51.733800217Z ",
        "2024-09-17T13:20:51.733800217Z stderr F ",
        "Sep 17 13:20:51 db1.example.test strace[812]: ",
        "Sep  7 13:20:51.733800 strace[812]: ",
        "2024-09-17T13:20:51+0200 db1 sh[812]: ",
        "Tue 2024-09-17 13:20:51 UTC db1 strace[812]: ",
        "[ 8211.733800] db1 strace[812]: ",
        "/tmp/pg.log:",
    ];
    let decorate = prefixes.map(|prefix| move |log: &str| prefixed(log, prefix));
    let each = prefixes.iter().zip(&decorate);
    let decorations: Vec<Decoration<'_>> = each.map(|(name, add)| (*name, add as _)).collect();
    assert_changes_nothing(&logs(), &decorations);
}

#[test]
fn entities_and_curly_quotes_change_nothing() {
    let curly = |log: &str| {
        let opened = log.replace(" \"", " “").replace("(\"", "(“");
        (opened.replace('"', "”").replace('\'', "’")).replace("...", "…")
    };
    assert_changes_nothing(
        &logs(),
        &[
            ("brackets", &html),
            ("quotes", &|log| {
                html(log).replace('"', "&quot;").replace('\'', "&#39;")
            }),
            ("by number", &|log| {
                log.replace('&', "&#38;").replace('"', "&#x22;")
            }),
            ("twice", &|log| html(&html(log).replace('"', "&quot;"))),
            ("with tags", &|log| {
                html(log).replace(' ', "&nbsp;").replace('\n', "<br />\n")
            }),
            ("in a block", &|log| {
                format!("<pre><code>{}</code></pre>", html(log))
            }),
            ("curly", &curly),
        ],
    );
}

#[test]
fn remarks_change_nothing() {
    assert_changes_nothing(
        &logs(),
        &[
            ("an arrow", &|log| {
                remarked(log, "   <-- slow, normally <0.001>")
            }),
            ("a comment", &|log| {
                remarked(log, " # \"read(3) = 0\" is next")
            }),
            ("brackets", &|log| remarked(log, "  (why?)")),
            ("words", &|log| remarked(log, "\there it stalls")),
            ("another arrow", &|log| remarked(log, " ← 3 s")),
        ],
    );
}

#[test]
fn wrapping_changes_nothing() {
    assert_changes_nothing(
        &LOGS.map(text_of),
        &[
            ("at 72", &|log| mailed(log, 72)),
            ("at 78", &|log| mailed(log, 78)),
            ("at 64", &|log| mailed(log, 64)),
            ("by a terminal", &|log| folded(log, 80)),
            ("by a wide terminal", &|log| folded(log, 131)),
        ],
    );
    assert_changes_nothing(&logs()[7..], &[("perf", &|log| mailed(log, 78))]);
}

#[test]
fn decorations_can_be_combined() {
    assert_changes_nothing(
        &LOGS.map(text_of),
        &[
            ("a reply", &|log| prefixed(&mailed(log, 72), "> > ")),
            ("an archived reply", &|log| {
                html(&prefixed(&mailed(log, 72), "> "))
            }),
            ("numbered, then mailed", &|log| mailed(&cat_n(log), 78)),
            ("mailed, then numbered", &|log| cat_n(&mailed(log, 72))),
            ("a numbered container", &|log| {
                html(&cat_n(&prefixed(log, "db-1  | ")))
            }),
            ("a mailed container", &|log| {
                mailed(&prefixed(log, "db-1  | "), 78)
            }),
            ("remarks in a page", &|log| {
                html(&cat_n(&remarked(log, " <-- here")))
            }),
        ],
    );
}

/// After 128 kB without a change, lines take the quick way.
#[test]
fn a_decoration_far_into_a_log_is_undone_too() {
    let start = "10:00:00.000001 lseek(9, 0, SEEK_END) = 8192 <0.000010>\n".repeat(6000);
    let end = fs::read_to_string(pasted("errno.a.log"))
        .unwrap()
        .replace("15:44:", "10:00:");
    let later = |log: &str, decorate: &dyn Fn(&str) -> String| {
        format!("{start}{}", decorate(&log[start.len()..]))
    };
    assert_changes_nothing(
        &[format!("{start}{end}")],
        &[
            ("numbers", &|log| later(log, &cat_n)),
            ("quotes", &|log| {
                later(log, &|end| end.replace('"', "&quot;"))
            }),
            ("curly", &|log| later(log, &|end| end.replace('"', "”"))),
            ("remarks", &|log| {
                later(log, &|end| remarked(end, " <-- not <0.001>"))
            }),
            ("durations apart", &|log| {
                later(log, &|end| end.replace(" <0.", "\n<0."))
            }),
            ("all of it mailed", &|log| mailed(log, 40)),
        ],
    );
    for cut in [
        "9, ...",
        "...",
        "9, [snip], 8192, 0",
        "9</d/base/5/1>, ..., 8192, 0",
    ] {
        let found = report_of(&format!(
            "{start}10:00:01.000000 pread64({cut}) = 8192 <0.000010>\n"
        ));
        assert!(found.notes().contains("log: line 6001)"), "{cut}");
    }
}
