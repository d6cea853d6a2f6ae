//! What a capture keeps of statements' texts.

use serde_json::json;

use super::{Scratch, import, report, support::secrets};

/// A log of one backend that gets simple queries, as `strace -s limit` writes it.
fn log(statements: impl IntoIterator<Item = String>, limit: usize) -> String {
    let call = |name: &str, bytes: &[u8], size: usize, rest: &str| {
        let shown = bytes.iter().take(limit).map(|&byte| match byte {
            b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
            _ => format!("\\{byte:03o}"),
        });
        let (shown, len) = (String::from_iter(shown), bytes.len());
        let dots = if len > limit { "..." } else { "" };
        format!("{name}(8, \"{shown}\"{dots}, {size}, 0, NULL, {rest}) = {len}\n")
    };
    let round_trip = |sql: String| {
        let length = (sql.len() as u32 + 5).to_be_bytes();
        let message = [b"Q", &length[..], sql.as_bytes(), b"\0"].concat();
        let reads = message.chunks(8192);
        let reads = String::from_iter(reads.map(|bytes| call("recvfrom", bytes, 8192, "NULL")));
        reads + &call("sendto", b"Z\0\0\0\x05I", 6, "0")
    };
    statements.into_iter().map(round_trip).collect()
}

#[test]
fn no_secret_reaches_the_capture_however_it_is_quoted_and_cut() {
    let scratch = Scratch::new();
    let statements = [true, false].map(|is_standard| secrets::statements(is_standard, 500));
    let cut = (20..100).step_by(11).chain([8192]);
    let text = String::from_iter(cut.map(|limit| log(statements.concat(), limit)));
    let log = scratch.file("log", text);
    let capture = scratch.capture("plain", &mut import(&log));
    assert_eq!(secrets::leaks(&capture), [""; 0]);
    let capture = scratch.capture("raw", import(&log).arg("--raw-text"));
    assert!(secrets::leaks(&capture).len() > 10);
}

#[test]
fn names_and_lists_fold_and_execute_goes_to_what_was_prepared() {
    let statements = (1..=31).flat_map(|n| {
        [
            format!("savepoint s{n}"),
            format!("table a where k in (0{})", ", 1".repeat(n - 1)),
            format!("prepare p as table t{}", n % 2),
            "execute p".into(),
            "deallocate p".into(),
            "execute p".into(),
        ]
    });
    let scratch = Scratch::new();
    let report = report(&mut import(scratch.file("log", log(statements, 8192))));
    assert_eq!(report.texts().len(), 6, "{:?}", report.texts());
    for (text, round_trips, prepares) in [
        ("savepoint $1", 31, 0),
        ("in ($1 /*, ... */)", 31, 0),
        ("table t0", 15, 15),
        ("table t1", 16, 16),
        ("execute p", 31, 0),
    ] {
        assert_eq!(report.query(text)["round_trips"], round_trips, "{text}");
        assert_eq!(report.query(text)["prepares"], prepares, "{text}");
    }
}

#[test]
fn long_texts_are_bounded_and_stay_apart() {
    let half = "c".repeat(2500);
    let statements = (0..4200).map(|n| format!("select {half}, t{n}, {half} from t"));
    let scratch = Scratch::new();
    let report = report(&mut import(scratch.file("log", log(statements, 8192))));
    let lengths = report.texts().into_iter().map(str::len);
    let (long, short): (Vec<_>, Vec<_>) = lengths.partition(|&len| len == 4096);
    assert_eq!((long.len(), short), (4096, vec![256; 104]));
    let shortfalls = json!({"texts_shortened": 4096, "texts_past_limit": 104});
    assert_eq!(report["quality"]["shortfalls"], shortfalls);
    assert_eq!(report["quality"]["unattributed_calls"], 0);
    assert!(!report.notes().contains("--cells"));
}
