//! Why a variant's queries take more or less time: by part of the budget, and by syscall.

use std::collections::BTreeSet;

use statrs::statistics::Statistics;

use super::{estimate::Difference, work::PerTrip};
use crate::{
    model::{part::Part, syscall::Syscall},
    units,
};

/// Of the largest change of any part. Smaller ones are not named.
const NOTABLE: f64 = 0.1;
const MOST_NAMED: usize = 3;
const MOST_SYSCALLS_NAMED: usize = 4;

/// All its figures are means over the traced runs, for one round trip.
pub struct Explanation {
    pub wall: Change,
    /// Largest change first. A part that a side cannot tell apart is within `Part::Other`.
    pub parts: Vec<(Part, Change)>,
    /// It is within the parts.
    pub run_queue: Option<Change>,
    /// Counts, largest change first.
    pub syscalls: Vec<(Syscall, Change)>,
    pub uses_io_workers: bool,
}

#[derive(Clone, Copy)]
pub struct Change {
    pub before: f64,
    pub after: f64,
    /// Whether it stands out from the noise between runs. `None` with a single run.
    pub is_clear: Option<bool>,
}

impl Change {
    pub fn amount(self) -> f64 {
        self.after - self.before
    }

    fn of(sides: [&[PerTrip]; 2], figure: impl Fn(&PerTrip) -> Option<f64>) -> Option<Self> {
        let [before, after] =
            sides.map(|runs| runs.iter().map(&figure).collect::<Option<Vec<_>>>());
        let (before, after) = (before?, after?);
        let interval = Difference::unpaired(&before, &after)?.interval(1);
        Some(Self {
            before: before.mean(),
            after: after.mean(),
            is_clear: interval.map(|(low, high)| low > 0.0 || high < 0.0),
        })
    }

    fn may_be_real(self) -> bool {
        self.is_clear != Some(false) && self.amount() != 0.0
    }

    fn size(self) -> String {
        units::duration(self.amount().abs() as u64)
    }

    fn direction(self) -> &'static str {
        if self.amount() > 0.0 { "more" } else { "less" }
    }
}

impl Explanation {
    pub fn of(
        sides: [&[PerTrip]; 2],
        is_traced: impl Fn(&Syscall) -> bool,
        uses_io_workers: bool,
    ) -> Option<Self> {
        let runs = || sides.into_iter().flatten();
        let is_known =
            Part::ALL.map(|part| runs().all(|run| run.parts_ns[part as usize].is_some()));
        let time_in = |run: &PerTrip, part: Part| {
            let counts_as = |&other: &Part| match is_known[other as usize] {
                true => other == part,
                false => part == Part::Other,
            };
            let parts = Part::ALL.into_iter().filter(counts_as);
            parts
                .filter_map(|part| run.parts_ns[part as usize])
                .reduce(|a, b| a + b)
        };
        let parts = (Part::ALL.into_iter())
            .filter_map(|part| Some((part, Change::of(sides, |run| time_in(run, part))?)));
        let names = BTreeSet::from_iter(runs().flat_map(|run| run.calls.keys()));
        let syscalls = names
            .into_iter()
            .filter(|name| is_traced(name))
            .filter_map(|name| {
                let count = |run: &PerTrip| Some(run.calls.get(name).copied().unwrap_or(0.0));
                Some((name.clone(), Change::of(sides, count)?))
            });
        Some(Self {
            wall: Change::of(sides, |run| Some(run.wall_ns))?,
            parts: largest_first(parts),
            run_queue: Change::of(sides, |run| run.run_queue_ns),
            syscalls: largest_first(syscalls),
            uses_io_workers,
        })
    }

    pub fn label(&self, part: Part) -> &'static str {
        match part {
            Part::IoWait if self.uses_io_workers => "waiting for io workers",
            _ => part.label(),
        }
    }

    /// The parts that are at least 1% of a side's time.
    pub fn visible_parts(&self) -> impl Iterator<Item = (Part, Change)> {
        let is_visible = |(_, time): &(Part, Change)| {
            time.before >= self.wall.before / 100.0 || time.after >= self.wall.after / 100.0
        };
        self.parts.iter().copied().filter(is_visible)
    }

    /// The syscalls whose count changed by a tenth or more, and not through noise.
    pub fn changed_syscalls(&self) -> impl Iterator<Item = &(Syscall, Change)> {
        let all: f64 = (self.syscalls.iter())
            .map(|(_, count)| count.before.max(count.after))
            .sum();
        self.syscalls.iter().filter(move |(_, count)| {
            let size = count.amount().abs();
            count.may_be_real() && size >= NOTABLE * count.before && size >= all / 200.0
        })
    }

    /// As in "Of 31ms more a query, 24ms is waiting for io workers and 6ms is wake-up calls."
    pub fn on_time(&self) -> String {
        let largest = (self.parts.first()).map_or(0.0, |(_, time)| time.amount().abs());
        let is_notable =
            |time: Change| time.may_be_real() && time.amount().abs() >= NOTABLE * largest;
        let named = |with_the_whole: bool| {
            let is_with = |time: Change| (time.amount() > 0.0) == (self.wall.amount() > 0.0);
            let parts = self.visible_parts();
            let parts =
                parts.filter(|&(_, time)| is_notable(time) && is_with(time) == with_the_whole);
            Vec::from_iter(parts.take(MOST_NAMED))
        };
        let (along, against) = (named(true), named(false));
        let whole = format!("{} {}", self.wall.size(), self.wall.direction());
        let phrases = |parts: &[(Part, Change)], phrase: fn(Change, &str) -> String| {
            list(
                parts
                    .iter()
                    .map(|&(part, time)| phrase(time, self.label(part))),
            )
        };
        let moved =
            |time: Change, label: &str| format!("{} {} for {label}", time.size(), time.direction());
        let named_ns: f64 = along.iter().map(|(_, time)| time.amount().abs()).sum();
        let mut text = if self.wall.is_clear == Some(false) && along.is_empty() {
            "In the traced runs, the change in a query's time is within the noise.".into()
        } else if along.is_empty() {
            format!("A traced query takes {whole}, and no part of that stands out from the noise.")
        } else if against.is_empty() && named_ns <= 1.05 * self.wall.amount().abs() {
            let parts = phrases(&along, |time, label| format!("{} is {label}", time.size()));
            format!("Of {whole} a query, {parts}.")
        } else if against.is_empty() {
            format!("A query takes {whole}: {}.", phrases(&along, moved))
        } else {
            let (along, against) = (phrases(&along, moved), phrases(&against, moved));
            format!("A query takes {whole}: {along}, against {against}.")
        };
        if let Some(waiting) = self
            .run_queue
            .filter(|&time| is_notable(time) && !along.is_empty())
        {
            let (size, direction) = (waiting.size(), waiting.direction());
            text += &format!(" Within those parts it waits {size} {direction} for a CPU.");
        }
        text
    }

    pub fn on_syscalls(&self) -> Option<String> {
        let changed = self.changed_syscalls().take(MOST_SYSCALLS_NAMED);
        let changes = list(changed.map(|(Syscall(name), count)| {
            let [before, after] = [count.before, count.after].map(units::number);
            format!("{name} from {before} to {after}")
        }));
        (!changes.is_empty()).then(|| format!("Calls for each query: {changes}."))
    }
}

fn largest_first<T>(changes: impl Iterator<Item = (T, Change)>) -> Vec<(T, Change)> {
    let mut changes = Vec::from_iter(changes);
    changes.sort_by(|a, b| b.1.amount().abs().total_cmp(&a.1.amount().abs()));
    changes
}

/// As in "a, b and c".
fn list(items: impl Iterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    match items.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}
