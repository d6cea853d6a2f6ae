//! The verdicts, the runs behind them, and the parts that explain them.

use super::{
    diff::letter,
    page::{Align, BOLD, DIM, PLAIN, Page, Table, WARNING},
};
use crate::{
    analysis::comparison::{Basis, Change, Explanation, Verdicts, typical},
    units,
};

const MOST_SYSCALLS: usize = 8;

pub fn write(page: &mut Page, verdicts: &Verdicts) {
    page.heading("VERDICT");
    for comparison in &verdicts.comparisons {
        for (sentence, at) in verdicts.sentences(comparison).iter().zip(0..) {
            match at {
                0 => page.text(BOLD, "  - ", sentence),
                _ => page.text(PLAIN, "    ", sentence),
            }
        }
    }
    for note in &verdicts.notes {
        page.text(WARNING, "  Note  ", note);
    }
    if !verdicts.has_repeats() {
        return;
    }
    page.blank();
    let mut columns = RUN_TITLES.map(|title| (title, Align::Right));
    columns[0].1 = Align::Shrink;
    let mut table = Table::new(&columns);
    run_rows(verdicts)
        .into_iter()
        .for_each(|row| table.row(row));
    table.write(page);
    page.text(DIM, "  ", &verdicts.method());
}

pub const RUN_TITLES: [&str; 7] = [
    "variant", "rounds", "mean", "range", "traced", "ratio", "verdict",
];

pub fn run_rows(verdicts: &Verdicts) -> Vec<[String; 7]> {
    let rows = verdicts.variants.iter().enumerate().map(|(at, variant)| {
        let times_ns = variant.times_ns(verdicts.basis);
        let end = |pick: fn(f64, f64) -> f64| times_ns.values().copied().reduce(pick);
        let show = |time_ns| figure(verdicts.basis, time_ns);
        let result = at.checked_sub(1).map(|at| verdicts.comparisons[at].result);
        let mut ends = end(f64::min).zip(end(f64::max));
        if verdicts.basis.is_throughput() {
            ends = ends.map(|(least, most)| (most, least));
        }
        [
            format!("{} {}", letter(at), variant.label),
            times_ns.len().to_string(),
            units::or_none(typical(times_ns), show),
            units::or_none(ends, |(low, high)| {
                format!("{}-{}", show(low).trim_end_matches("/s"), show(high))
            }),
            (variant.tracing_ratio()).map_or(String::new(), |ratio| format!("x{ratio:.2}")),
            result.and_then(|result| result.show()).unwrap_or_default(),
            result.map_or("", |result| result.verdict.label()).into(),
        ]
    });
    rows.collect()
}

/// A time, or the transactions a second that it amounts to.
pub fn figure(basis: Basis, time_ns: f64) -> String {
    match basis.is_throughput() {
        true => format!("{}/s", units::number(1e9 / time_ns)),
        false => units::duration(time_ns as u64),
    }
}

pub fn write_reasons(page: &mut Page, verdicts: &Verdicts) {
    for (comparison, at) in verdicts.comparisons.iter().zip(1..) {
        let Some(explanation) = &comparison.explanation else {
            continue;
        };
        let other = letter(at);
        page.heading(&format!("{other} AGAINST A, in the traced runs"));
        let mut table = Table::new(&[
            ("per round trip", Align::Shrink),
            ("A", Align::Right),
            (&other, Align::Right),
            ("change", Align::Right),
            ("", Align::Left),
        ]);
        reason_rows(explanation)
            .into_iter()
            .for_each(|row| table.row(row));
        table.write(page);
    }
}

pub fn reason_rows(explanation: &Explanation) -> Vec<[String; 5]> {
    let row = |name: String, change: Change, show: fn(f64) -> String| {
        [
            name,
            show(change.before),
            show(change.after),
            signed(change.amount(), show),
            (if change.is_clear == Some(false) {
                "within the noise"
            } else {
                ""
            })
            .into(),
        ]
    };
    let time = |ns: f64| units::duration(ns as u64);
    let mut rows = vec![row("wall time".into(), explanation.wall, time)];
    for (part, change) in explanation.visible_parts() {
        rows.push(row(format!("  {}", explanation.label(part)), change, time));
    }
    let waiting = |change| row("of all that, waiting for a CPU".into(), change, time);
    rows.extend(explanation.run_queue.map(waiting));
    for (syscall, change) in explanation.changed_syscalls().take(MOST_SYSCALLS) {
        rows.push(row(format!("{} calls", syscall.0), *change, units::number));
    }
    rows
}

pub fn signed(amount: f64, show: fn(f64) -> String) -> String {
    format!(
        "{}{}",
        if amount < 0.0 { '-' } else { '+' },
        show(amount.abs())
    )
}
