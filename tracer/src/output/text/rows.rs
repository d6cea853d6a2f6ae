//! The table of calls by role and syscall.

use std::{cmp::Reverse, collections::BTreeMap};

use super::page::{Align, PLAIN, Page, Table};
use crate::{
    model::{
        calls::{Calls, RowKey, Rows},
        errno::Errnos,
        role::Role,
    },
    units,
};

/// A row that is not notable needs this share of the table's time or calls to stand alone.
const SMALLEST_PERCENT: u64 = 2;
const FEWEST_CALLS: u64 = 100;

pub fn write_by_role(page: &mut Page, rows: &Rows) {
    let all = rows.sum();
    let mut table = Table::new(&[
        ("syscall", Align::Shrink),
        ("wait event", Align::Shrink),
        ("file", Align::Left),
        ("calls", Align::Right),
        ("errs", Align::Right),
        ("bytes", Align::Right),
        ("total", Align::Right),
        ("p50", Align::Right),
        ("p99", Align::Right),
        ("max", Align::Right),
        (all.summary_ns.map_or("", |_| "-c time"), Align::Right),
    ]);
    let time_of = |role: &Role| rows.sum_where(|key| key.role == *role).latency.total_ns;
    let mut roles: Vec<_> = rows.0.keys().map(|key| &key.role).collect();
    roles.dedup();
    roles.sort_by_cached_key(|&role| (role.serves_a_backend(), Reverse(time_of(role))));

    let matters = |part: u64, whole: u64| {
        part > 0 && u128::from(part) * 100 >= u128::from(whole) * u128::from(SMALLEST_PERCENT)
    };
    for role in roles {
        table.subheading(&role.0);
        let of_role = rows.by_time().into_iter().filter(|row| row.0.role == *role);
        let (mut shown, mut minor): (Vec<_>, Vec<_>) = of_role.partition(|(key, calls)| {
            key.syscall.is_notable()
                || matters(calls.latency.total_ns, all.latency.total_ns)
                || calls.summary_ns.is_some()
                || matters(calls.count, all.count)
                    && (calls.count >= FEWEST_CALLS || all.latency.total().is_none())
        });
        if minor.len() == 1 {
            shown.append(&mut minor);
        }
        for (key, calls) in shown {
            table.row(labels(key).into_iter().chain(figures(calls)));
        }
        if !minor.is_empty() {
            let rest = Calls::sum_of_unlike(minor.iter().map(|row| row.1));
            let labels = [
                format!("{} others", minor.len()),
                String::new(),
                String::new(),
            ];
            table.row(labels.into_iter().chain(figures(&rest)));
        }
    }
    table.write(page);
    if let Some(errors) = errors(rows) {
        page.text(PLAIN, "  Errors: ", &errors);
    }
}

/// As in "pwrite64 ENOSPC 2, recvfrom EAGAIN 40". `None` if no error is known by its number.
pub fn errors(rows: &Rows) -> Option<String> {
    let mut by_syscall: BTreeMap<_, Errnos> = BTreeMap::new();
    for (key, calls) in &rows.0 {
        by_syscall
            .entry(&key.syscall.0)
            .or_default()
            .add_all(&calls.errnos);
    }
    let mut named = Vec::new();
    for (syscall, errnos) in by_syscall {
        let counts = errnos.by_name().into_iter();
        named.extend(
            counts.map(|(errno, count)| format!("{syscall} {errno} {}", units::count(count))),
        );
    }
    (!named.is_empty()).then(|| named.join(", "))
}

pub fn wait_event(key: &RowKey) -> String {
    let name = key.wait_event.as_ref().map(|event| event.0.as_str());
    name.unwrap_or(units::NONE).to_owned()
}

/// As in " [IO:WalSync]", to follow a syscall's name.
pub fn wait_event_suffix(key: &RowKey) -> String {
    let suffix = key
        .wait_event
        .as_ref()
        .map(|event| format!(" [{}]", event.0));
    suffix.unwrap_or_default()
}

fn labels(key: &RowKey) -> [String; 3] {
    let file = key.file_class.map_or(units::NONE, |class| class.name());
    [key.syscall.0.clone(), wait_event(key), file.to_owned()]
}

fn figures(calls: &Calls) -> [String; 8] {
    let or_none = |text: Option<String>| text.unwrap_or_else(|| units::NONE.into());
    let percentiles = calls.latency.percentiles();
    [
        units::count(calls.count),
        match calls.errors {
            0 => String::new(),
            errors => units::count(errors),
        },
        or_none(calls.bytes.map(units::bytes)),
        or_none(calls.latency.total().map(units::duration)),
        or_none(percentiles.map(|both| units::duration(both.p50_ns))),
        or_none(percentiles.map(|both| units::duration(both.p99_ns))),
        or_none(calls.latency.max().map(units::duration)),
        calls.summary_ns.map(units::duration).unwrap_or_default(),
    ]
}
