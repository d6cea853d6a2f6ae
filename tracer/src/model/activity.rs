//! What the backends did in one interval.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::part::Part;

/// How many queries each interval names.
pub const MOST_QUERIES: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub parts_ns: Vec<(Part, u64)>,
    pub round_trips: u64,
    /// The queries with the most time, by `text_key`.
    pub queries_ns: Vec<(u64, u64)>,
}

impl Activity {
    /// Adds time, or with a negative number takes it away.
    pub fn change(&mut self, part: Part, query: Option<u64>, change_ns: i64) {
        change(&mut self.parts_ns, part, change_ns);
        if let Some(query) = query {
            change(&mut self.queries_ns, query, change_ns);
            self.keep_heaviest();
        }
    }

    pub fn keep_heaviest(&mut self) {
        (self.queries_ns).sort_unstable_by_key(|&(query, time_ns)| (Reverse(time_ns), query));
        self.queries_ns.truncate(MOST_QUERIES);
    }

    #[must_use]
    pub fn plus(mut self, other: &Self) -> Self {
        for &(part, time_ns) in &other.parts_ns {
            change(&mut self.parts_ns, part, signed(time_ns));
        }
        for &(query, time_ns) in &other.queries_ns {
            change(&mut self.queries_ns, query, signed(time_ns));
        }
        self.round_trips = self.round_trips.saturating_add(other.round_trips);
        self.keep_heaviest();
        self
    }
}

pub fn signed(time_ns: u64) -> i64 {
    time_ns.try_into().unwrap_or(i64::MAX)
}

fn change<K: PartialEq>(times_ns: &mut Vec<(K, u64)>, key: K, change_ns: i64) {
    match times_ns.iter_mut().find(|entry| entry.0 == key) {
        Some((_, time_ns)) => *time_ns = time_ns.saturating_add_signed(change_ns),
        None if change_ns > 0 => times_ns.push((key, change_ns.cast_unsigned())),
        None => {}
    }
}
