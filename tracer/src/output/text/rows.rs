//! The table of calls by role and syscall.

use std::cmp::Reverse;

use super::page::{Align, Page, Table};
use crate::{
    model::{
        calls::{Calls, RowKey, Rows},
        role::Role,
    },
    units,
};

/// A row that is not notable needs this share of the table's time or calls to stand alone.
const SMALLEST_PERCENT: u64 = 2;
const FEWEST_CALLS: u64 = 100;

pub fn write_by_role(page: &mut Page, rows: &Rows) {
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
    ]);
    let time_of = |role: &Role| rows.sum_where(|key| key.role == *role).latency.total_ns;
    let mut roles: Vec<_> = rows.0.keys().map(|key| &key.role).collect();
    roles.dedup();
    roles.sort_by_cached_key(|&role| (role.is_helper(), Reverse(time_of(role))));

    let all = rows.sum();
    let matters = |part: u64, whole: u64| {
        u128::from(part) * 100 >= u128::from(whole) * u128::from(SMALLEST_PERCENT)
    };
    for role in roles {
        table.subheading(&role.0);
        let of_role = rows.by_time().into_iter().filter(|row| row.0.role == *role);
        let (mut shown, mut minor): (Vec<_>, Vec<_>) = of_role.partition(|(key, calls)| {
            key.syscall.is_notable()
                || matters(calls.latency.total_ns, all.latency.total_ns)
                || matters(calls.count, all.count) && calls.count >= FEWEST_CALLS
        });
        if minor.len() == 1 {
            shown.append(&mut minor);
        }
        for (key, calls) in shown {
            table.row(labels(key).into_iter().chain(figures(calls)));
        }
        if !minor.is_empty() {
            let mut rest = Calls::sum(minor.iter().map(|row| row.1));
            // These mean nothing across different syscalls.
            (rest.bytes, rest.latency.buckets) = (None, Vec::new());
            let labels = [
                format!("{} others", minor.len()),
                String::new(),
                String::new(),
            ];
            table.row(labels.into_iter().chain(figures(&rest)));
        }
    }
    table.write(page);
}

pub fn wait_event(key: &RowKey) -> String {
    let name = key.wait_event.as_ref().map(|event| event.0.as_str());
    name.unwrap_or(units::NONE).to_owned()
}

fn labels(key: &RowKey) -> [String; 3] {
    let file = key.file_class.map_or(units::NONE, |class| class.name());
    [key.syscall.0.clone(), wait_event(key), file.to_owned()]
}

fn figures(calls: &Calls) -> [String; 7] {
    let or_none = |text: Option<String>| text.unwrap_or_else(|| units::NONE.into());
    let percentiles = calls.latency.percentiles();
    [
        units::count(calls.count),
        match calls.errors {
            0 => String::new(),
            errors => units::count(errors),
        },
        or_none(calls.bytes.map(units::bytes)),
        units::duration(calls.latency.total_ns),
        or_none(percentiles.map(|it| units::duration(it.p50_ns))),
        or_none(percentiles.map(|it| units::duration(it.p99_ns))),
        units::duration(calls.latency.max_ns),
    ]
}
