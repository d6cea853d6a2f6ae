//! Statements that hold a secret wherever one can be written, and a way to search a capture for it.

use std::path::Path;

use proptest::{
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};

pub const SECRET: &str = "hunter";

/// `@` is a string, and `#` a value that may be a string, a word or a quoted name.
const TEMPLATES: [&str; 13] = [
    "select @, @ as a",
    "select 1 where @ in (@, @) /* hunter */ -- hunter",
    "values (@, 1), (@, 2)",
    "prepare p as select @",
    "set app.k = #",
    "select @; set app.k to #, #",
    "select @; reset standard_conforming_strings",
    "alter role r password #",
    "create user u with login encrypted password # valid until @",
    "alter role r set app.k = #",
    "create or replace function f() returns int set app.k = # language sql as @",
    "alter function f set app.k to # set app.l = #",
    "create user mapping for r server s options (user #, password #)",
];

/// Text that looks like SQL if the quotes around it are misread.
const CONTENTS: [&str; 12] = [
    "hunter", " hunter ", " hunter ", "'", "'", "\\", "\"", ",", ";", "--", "/*", " as ",
];

/// A string as a client writes it when `standard_conforming_strings` is as given.
fn string(is_standard: bool) -> impl Strategy<Value = String> {
    let contents = prop::collection::vec(select(&CONTENTS[..]), 1..6);
    (contents, 0..5).prop_map(move |(contents, style)| {
        let contents = contents.concat();
        let escaped = |quote: &str| contents.replace('\\', r"\\").replace('\'', quote);
        match style {
            0 => format!("$q${contents}$q$"),
            1 => format!("E'{}'", escaped(r"\'")),
            _ if is_standard => format!("'{}'", contents.replace('\'', "''")),
            2 => format!("'{}'", escaped("''")),
            _ => format!("'{}'", escaped(r"\'")),
        }
    })
}

fn statement(is_standard: bool) -> impl Strategy<Value = String> {
    let bare = select(&["hunter", "\"hunter 2\"", "\"a\"\"hunter\"", "my.hunter"][..]);
    let value = prop_oneof![string(is_standard), bare.prop_map(String::from)];
    let fillings = prop::collection::vec((string(is_standard), value), 3);
    (select(&TEMPLATES[..]), fillings).prop_map(|(template, fillings)| {
        let fill = |sql: String, (string, value): (String, String)| {
            sql.replacen('@', &string, 1).replacen('#', &value, 1)
        };
        fillings.into_iter().fold(template.into(), fill)
    })
}

/// The same statements in every run.
pub fn statements(is_standard: bool, count: usize) -> Vec<String> {
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(18),
        ..Config::default()
    });
    let strategy = statement(is_standard);
    let next = |_| strategy.new_tree(&mut runner).unwrap().current();
    (0..count).map(next).collect()
}

/// The records of a capture, decoded without pgstrace's reader.
pub fn records(capture: &Path) -> Vec<String> {
    const COMPRESSED: usize = 1 << 31;
    const PLAIN_START: usize = 24;
    let file = std::fs::read(capture).unwrap();
    let (mut rest, mut records) = (&file[16..], Vec::new());
    while let Some(length) = rest.first_chunk() {
        let length = u32::from_le_bytes(*length) as usize;
        let (stored, after) = rest[8..].split_at(length & !COMPRESSED);
        let mut body = stored.to_vec();
        if length & COMPRESSED != 0 {
            body.truncate(PLAIN_START);
            let mut decoder = flate2::read::DeflateDecoder::new(&stored[PLAIN_START..]);
            std::io::Read::read_to_end(&mut decoder, &mut body).unwrap();
        }
        // JSON has no binary values, so a record with one is searched as it is.
        let record = rmp_serde::from_slice::<serde_json::Value>(&body).map_or_else(
            |_| String::from_utf8_lossy(&body).into(),
            |record| record.to_string(),
        );
        records.push(record);
        rest = after;
    }
    records
}

/// The records of a capture that hold the secret.
pub fn leaks(capture: &Path) -> Vec<String> {
    let mut records = records(capture);
    let is_statement = |record: &&String| record.starts_with("{\"Statement\"");
    let statements = records.iter().filter(is_statement).count();
    assert!(statements >= TEMPLATES.len(), "{statements} statements");
    records.retain(|record| record.contains(SECRET));
    records
}
