//! A row's latencies as bars, one to each power of two.

use std::collections::BTreeMap;

use super::page::{DIM, PLAIN, Page};
use crate::{
    model::{
        calls::{Calls, RowKey},
        latency::Latency,
    },
    units,
};

/// With fewer, a histogram has no shape.
pub const FEWEST_CALLS: u64 = 5;

const LONGEST_BAR: usize = 50;

/// A longer run of empty bars is shown as one line.
const MOST_EMPTY_BARS: u32 = 2;

pub fn write_row(page: &mut Page, key: &RowKey, calls: &Calls) {
    let wait_event = super::rows::wait_event_suffix(key);
    let (role, syscall) = (&key.role.0, &key.syscall.0);
    let title = format!("{role}: {syscall}{}", wait_event);
    write(page, &title, &calls.latency);
}

pub fn write(page: &mut Page, title: &str, latency: &Latency) {
    let mut bars: BTreeMap<u32, u64> = BTreeMap::new();
    for (bucket, count) in latency.buckets.counts() {
        let bar = bars.entry(bucket.lower_ns().max(1).ilog2()).or_default();
        *bar = bar.saturating_add(count);
    }
    let Some(&tallest) = bars.values().max().filter(|&&count| count > 0) else {
        return;
    };
    page.blank();
    page.line(DIM, &format!("  {title}"));

    let width = units::count(tallest).len();
    let draw = |page: &mut Page, power: u32, count: u64| {
        let from = units::duration(1 << power);
        let to = units::duration((1u64 << power).saturating_mul(2));
        let length = (u128::from(count) * page.scale(LONGEST_BAR) as u128).div_ceil(tallest.into());
        let (count, bar) = (units::count(count), "#".repeat(length as usize));
        page.line(
            PLAIN,
            &format!("  {from:>8} - {to:<7} {count:>width$} |{bar}"),
        );
    };
    let mut next = bars.keys().copied().next().unwrap_or(0);
    for (power, count) in bars {
        if power - next > MOST_EMPTY_BARS {
            page.line(PLAIN, &format!("  {:>11}", "..."));
        } else {
            (next..power).for_each(|empty| draw(page, empty, 0));
        }
        draw(page, power, count);
        next = power + 1;
    }
}
