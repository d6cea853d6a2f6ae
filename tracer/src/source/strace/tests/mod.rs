//! Tests of the whole pipeline, on logs that are made up for a purpose.

mod log;
mod paste;
mod processes;
mod properties;
mod requests;
mod syntax;

use std::collections::BTreeMap;

use crate::{
    aggregate::profile::Profile,
    fuzzing,
    model::{quality::Shortfall, record::NonQuery},
};

fn import(log: &str) -> Profile {
    let mut profile = fuzzing::fold(fuzzing::records_of_log(log.as_bytes()).unwrap());
    // A timeline is asked for too, and holds each call or counts it.
    let shortfalls = &mut profile.quality.shortfalls;
    let unlisted = [Shortfall::SingleCallsUntimed, Shortfall::SingleCallsOmitted];
    let unlisted: u64 = unlisted
        .iter()
        .filter_map(|kind| shortfalls.remove(kind))
        .sum();
    let single = profile.totals().sum();
    assert!(single.summary_ns.is_some() || profile.events.len() as u64 + unlisted == single.count);
    profile
}

/// The count, errors and bytes of each syscall.
fn sums(profile: &Profile) -> BTreeMap<String, (u64, u64, u64)> {
    let mut sums: BTreeMap<String, (u64, u64, u64)> = BTreeMap::new();
    for (key, calls) in profile.totals().0 {
        let sum = sums.entry(key.syscall.0).or_default();
        *sum = (
            sum.0 + calls.count,
            sum.1 + calls.errors,
            sum.2 + calls.amount(),
        );
    }
    sums
}

/// Each owner's calls of one syscall, as in "select $1: 2; Idle: 1".
fn owners(profile: &Profile, syscall: &str) -> String {
    let queries = profile
        .queries
        .iter()
        .map(|query| (query.name.text.clone(), &query.rows));
    let non_query = profile
        .non_query
        .iter()
        .map(|(owner, rows): (&NonQuery, _)| (format!("{owner:?}"), rows));
    let counts = queries.chain(non_query).filter_map(|(name, rows)| {
        let count = rows.sum_where(|key| key.syscall.0 == syscall).count;
        (count > 0).then(|| format!("{name}: {count}"))
    });
    counts.collect::<Vec<_>>().join("; ")
}

fn message(tag: char, body: &[u8]) -> Vec<u8> {
    [
        &[tag as u8][..],
        &(body.len() as u32 + 4).to_be_bytes(),
        body,
    ]
    .concat()
}

fn query(sql: &str) -> Vec<u8> {
    message('Q', format!("{sql}\0").as_bytes())
}

/// As `-s limit` prints data.
fn quoted(bytes: &[u8], limit: usize) -> String {
    let shown = bytes.iter().take(limit).map(|&byte| match byte {
        b'"' | b'\\' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    let dots = if bytes.len() > limit { "..." } else { "" };
    format!("\"{}\"{dots}", shown.collect::<String>())
}
