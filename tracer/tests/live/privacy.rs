//! Literals stay in the server, and query text stays text.

use crate::support::{Server, Trace, secrets};

const SECRETS: [&str; 2] = ["hunter", "8675309"];

fn send_secrets(server: &Server) {
    let mut session = server.connect();
    let long = format!("select '{}' as long_one", "hunter ".repeat(3000));
    for sql in [
        "select pg_sleep(0.02), 'hunter2', 8675309",
        r"select E'a\'hunter', $x$ ' hunter $x$, -8675309.5e1 /* hunter */ -- hunter",
        "create role somebody password 'hunter2'",
        "do $$ begin perform 'hunter'; end $$",
        &long,
        "set app.token = hunter2",
    ] {
        session.column(sql);
    }
    let file = server.home().join("hunter.csv");
    session.column(&format!("copy (select 1) to '{}'", file.display()));
    if server.major() < 19 {
        session.column("set standard_conforming_strings = off");
        session.column(r"select 'it\'s hunter' as old_style");
        session.column(r"select 'it\'s hunter'; reset standard_conforming_strings");
    }
    for mistake in ["select 'hunter, never closed", "select 'O'Brien', 'hunter'"] {
        assert!(session.client.simple_query(mistake).is_err());
    }
    session
        .client
        .query("select $1::text", &[&"hunter"])
        .unwrap();
}

#[test]
fn literals_reach_no_output_unless_asked_for() {
    for ids in ["compute_query_id=off", "compute_query_id=on"] {
        let server = Server::new(&[ids]);
        let mut plain = Trace::start(&server, &["--slow", "1ns"]);
        let mut raw = Trace::start(&server, &["--raw-text"]);
        send_secrets(&server);
        let outputs = |trace: &mut Trace| {
            let json = trace.finish().flawless().to_string();
            let capture = secrets::records(&trace.capture()).concat();
            [json, trace.text(&["--top", "99"]), capture]
        };
        for (plain, raw) in outputs(&mut plain).iter().zip(outputs(&mut raw)) {
            assert!(plain.contains("create role somebody password $1"));
            for secret in SECRETS {
                assert!(!plain.contains(secret), "{plain}");
                assert!(raw.contains(secret));
            }
        }
    }
}

#[test]
fn no_generated_secret_reaches_the_capture_from_either_source() {
    for (source, ids) in [("ebpf", "off"), ("ebpf", "on"), ("strace", "off")] {
        let server = Server::new(&[&format!("compute_query_id={ids}"), "fsync=off"]);
        let mut session = server.connect();
        let mut trace = Trace::start(&server, &["--source", source, "--slow", "1ns"]);
        // From 19 on the setting is always on, and a client that takes it to be off gets errors.
        let can_be_off = server.major() < 19;
        for (is_standard, setting) in [(true, true), (false, !can_be_off)] {
            for sql in secrets::statements(is_standard, 250) {
                session.column(&format!("set standard_conforming_strings = {setting}"));
                // A statement that fails must keep its secret too.
                let _ = session.client.simple_query(&sql);
            }
        }
        trace.finish();
        assert_eq!(secrets::leaks(&trace.capture()), [""; 0], "{source}");
    }
}

#[test]
fn control_characters_are_escaped() {
    let server = Server::new(&[]);
    let mut trace = Trace::start(&server, &["--raw-text", "--slow", "10ms"]);
    server.run(&["select pg_sleep(0.02) as \"a\x1b[2J\x07\u{9b}\", '\x1b]0;title\x07\r'"]);
    let report = trace.finish();
    assert!(
        report
            .texts()
            .iter()
            .any(|text| text.contains(r"a\x1b[2J\x07\u{9b}"))
    );
    for output in [trace.text(&[]), trace.replay(&["--format", "json"])] {
        assert!(!output.contains(|c: char| c.is_control() && c != '\n'));
    }
}
