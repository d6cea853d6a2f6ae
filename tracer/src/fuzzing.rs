//! What the fuzz targets in `fuzz/` run. Each feeds bytes to a reader, and whatever it accepts to
//! every output. A panic is a bug.

use std::io::Cursor;

use anyhow::Result;

use crate::{
    aggregate::{fold::Fold, profile::Profile},
    analysis::{
        diff::{Diff, Side},
        selection::Selection,
        summary::Summary,
    },
    capture,
    model::record::{Record, Scope},
    output,
    pg::{sql, sql::Backslash},
    source::strace::log::{Import, Lines, Options},
};

pub fn log(bytes: &[u8]) {
    // Small batches let a short input reach their edges, and the quick way for clean lines.
    let batch_bytes = (bytes.len() % 2 == 1).then_some(200);
    let Ok(records) = records_in_batches(bytes, batch_bytes) else {
        return;
    };
    let profile = fold(records);
    let by_process = profile
        .processes
        .iter()
        .flat_map(|process| process.calls.values());
    let by_process = by_process.fold(0u64, |sum, calls| sum.saturating_add(calls.count));
    assert_eq!(
        by_process,
        profile.totals().sum().count,
        "each call is in one row and one process"
    );
    // Rendering takes far longer than reading.
    if bytes.len().is_multiple_of(8) {
        render(profile);
    }
}

/// The first byte chooses how the rest is read.
pub fn sql(bytes: &[u8]) {
    let Some((flags, text)) = bytes.split_first() else {
        return;
    };
    let (backslash, cut) = (Backslash::for_setting(flags & 1 == 0), flags & 2 != 0);
    sql::normalise(text, backslash, cut);

    // No literal may show, wherever its statement is cut and whatever it holds.
    let quoted = text.iter().flat_map(|&byte| {
        std::iter::repeat_n(byte, if byte == b'\'' || byte == b'\\' { 2 } else { 1 })
    });
    let statement = [
        b"select 'secret".to_vec(),
        quoted.collect(),
        b"secret' from t".to_vec(),
    ]
    .concat();
    let length = if cut {
        statement.len() * usize::from(flags >> 2) / 64
    } else {
        statement.len()
    };
    let normalised = sql::normalise(&statement[..length], backslash, cut);
    assert!(!normalised.contains("secret"), "{normalised}");
}

/// Both as a whole file, and as records without their framing, whose checksums a fuzzer cannot get
/// right.
pub fn capture(bytes: &[u8]) {
    for file in [bytes.to_vec(), capture::reframe(bytes)] {
        let mut fold = Fold::default();
        if capture::read_from(&file[..], "input", |record| fold.push(record)).is_ok()
            && let Ok(profile) = fold.finish()
        {
            render(profile);
        }
    }
}

#[cfg(test)]
pub(crate) fn records_of_log(bytes: &[u8]) -> Result<Vec<Record>> {
    records_in_batches(bytes, None)
}

fn records_in_batches(bytes: &[u8], batch_bytes: Option<usize>) -> Result<Vec<Record>> {
    let scope = Scope {
        slow_ns: Some(1_000_000),
        most_events: Some(100),
        ..Scope::default()
    };
    let (options, mut records) = (
        Options {
            scope,
            batch_bytes,
            ..Options::default()
        },
        Vec::new(),
    );
    let lines = Lines::new("log".into(), Box::new(Cursor::new(bytes.to_vec())))?;
    Import::new(&options, |more| {
        records.extend(more);
        Ok(())
    })
    .read(lines)?;
    Ok(records)
}

/// # Panics
/// If a source's own stream is not sound.
pub(crate) fn fold(records: Vec<Record>) -> Profile {
    let mut fold = Fold::default();
    let pushed = records.into_iter().try_for_each(|record| fold.push(record));
    pushed.and_then(|()| fold.finish()).expect("a sound stream")
}

fn render(profile: Profile) {
    let summary = || Summary::of(profile.clone(), Selection::default());
    let side = |label: &str| Side {
        label: label.into(),
        summary: summary(),
    };
    let diff = Diff::of(vec![side("a"), side("b")]);
    for text in output::in_every_format(&summary(), &diff) {
        let is_harmless = |c: char| !c.is_control() || c == '\n';
        assert!(
            anstream::adapter::strip_str(&text).all(|piece| piece.chars().all(is_harmless)),
            "{text:?}"
        );
    }
}

/// The same cases in every run, so that a test fails only when the code has changed.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(18),
        failure_persistence: None,
        ..Default::default()
    }
}
