//! Sets summaries side by side. Every list of values has one place for each summary.

mod matching;

use std::{
    cmp::{Ordering, Reverse},
    collections::BTreeSet,
    rc::Rc,
};

use super::{
    coverage::Need,
    quantity::{Events, Metric, Quantity, Sample, Unit},
    selection::SortKey,
    summary::{
        QuerySummary, Summary,
        latencies::{self, Latencies},
        reads::blocks_as_size,
    },
    total,
};
use crate::{
    aggregate::profile::QueryName,
    model::{calls::RowKey, measure::ReadSettings, part::Part, syscall::Syscall},
};

pub struct Side {
    pub label: String,
    pub summary: Summary,
}

pub struct Diff {
    pub sides: Vec<Side>,
    pub settings: Vec<Setting>,
    pub compared_settings: ComparedSettings,
    /// The most time first, over all sides.
    pub queries: Vec<Compared>,
    /// The sums of all calls, whoever made them. Largest change in count first.
    pub totals: Vec<Line>,
}

/// The settings that were looked at. Others may differ too.
pub struct ComparedSettings {
    /// Empty if a side has none, as a log has.
    pub names: Vec<String>,
    /// They are `pg_settings`, and not only the few that are read from the postmaster's memory.
    pub is_pg_settings: bool,
}

impl ComparedSettings {
    pub fn describe(&self) -> String {
        match self.names.len() {
            0 => "The servers' settings cannot be compared, as not all are known.".into(),
            count if self.is_pg_settings => format!(
                "Compared {count} settings: all of pg_settings, but for those that may hold secrets."
            ),
            count => format!(
                "Compared only these {count} settings: {}. To compare all of pg_settings, give --dsn to each trace.",
                self.names.join(", ")
            ),
        }
    }
}

/// One that differs.
pub struct Setting {
    pub name: String,
    pub values: Vec<Option<String>>,
}

pub struct Compared {
    pub name: Rc<QueryName>,
    pub present: Vec<bool>,
    pub round_trips: Vec<Option<u64>>,
    /// Round trips that outlasted the trace took too much of its time to give sums for the rest.
    pub unfinished: Vec<bool>,
    /// Its time in all sides together, which ranks it.
    pub total_ns: u64,
    /// The spread of its time per round trip. `None` unless two sides have one.
    pub change_ns: Option<f64>,
    /// The backends' own, which `SET` can change.
    pub settings: Vec<Setting>,
    /// Sums are divided by the round trips.
    pub lines: Vec<Line>,
    /// For histograms. `None` where a side lacks the query.
    pub latencies: Vec<Option<Latencies>>,
}

pub struct Line {
    pub quantity: Quantity,
    pub values: Vec<Option<f64>>,
}

impl Line {
    fn has_any(&self) -> bool {
        self.values.iter().any(|value| *value > Some(0.0))
    }

    pub fn spread(&self) -> Option<f64> {
        let known: Vec<_> = self.values.iter().flatten().copied().collect();
        let ends = |pick: fn(f64, f64) -> f64| known.iter().copied().reduce(pick);
        Some(ends(f64::max)? - ends(f64::min)?).filter(|_| known.len() > 1)
    }
}

impl Diff {
    pub fn of(sides: Vec<Side>) -> Self {
        let summaries: Vec<_> = sides.iter().map(|side| &side.summary).collect();
        let groups = matching::group(&summaries);
        let mut queries: Vec<_> = groups
            .iter()
            .filter_map(|group| compare(&summaries, group))
            .collect();
        queries.sort_by_key(|query| Reverse(query.total_ns));
        let all_know_storage = summaries
            .iter()
            .all(|summary| summary.header.storage.data.is_some());
        let is_pg_settings = summaries
            .iter()
            .all(|summary| !summary.pg_settings.is_empty());
        let mut settings: Vec<_> = summaries
            .iter()
            .map(|summary| server_settings(summary, all_know_storage))
            .collect();
        if is_pg_settings {
            add_pg_settings(&summaries, &mut settings);
        }
        Self {
            compared_settings: ComparedSettings {
                names: match settings.iter().all(Option::is_some) {
                    true => names(&settings).into_iter().cloned().collect(),
                    false => Vec::new(),
                },
                is_pg_settings,
            },
            settings: differing(&settings),
            totals: totals(&summaries),
            queries,
            sides,
        }
    }
}

/// For sides that are one capture each.
#[cfg(any(test, feature = "fuzzing"))]
pub fn verdicts_on_captures(sides: &[Side]) -> super::comparison::Verdicts {
    use super::comparison::{Runs, TracedRun, Verdicts};
    let runs = sides.iter().map(|side| Runs {
        label: side.label.clone(),
        log: None,
        traced: vec![TracedRun::of(&side.summary)],
    });
    Verdicts::of(&Vec::from_iter(runs), None)
}

/// A name that a side lacks is left out, since its user may only have been unable to see it.
fn add_pg_settings(summaries: &[&Summary], sides: &mut [Option<Settings>]) {
    let has = |settings: &Settings, name: &String| settings.iter().any(|other| other.0 == *name);
    for (summary, side) in summaries.iter().zip(sides) {
        let mut shared = summary.pg_settings.clone();
        shared.retain(|(name, _)| summaries.iter().all(|other| has(&other.pg_settings, name)));
        let side = side.get_or_insert_default();
        side.retain(|(name, _)| !has(&shared, name));
        side.extend(shared);
    }
}

fn names(sides: &[Option<Settings>]) -> BTreeSet<&String> {
    (sides.iter().flatten().flatten())
        .map(|setting| &setting.0)
        .collect()
}

type Settings = Vec<(String, String)>;

fn server_settings(summary: &Summary, with_storage: bool) -> Option<Settings> {
    let (server, storage) = (&summary.header.server, &summary.header.storage);
    let of_storage = [
        (
            "read_ahead_kb",
            storage
                .data
                .as_ref()
                .and_then(|volume| volume.read_ahead_kb),
        ),
        (
            "read_iops_limit",
            storage
                .data
                .as_ref()
                .and_then(|volume| volume.read_iops_limit),
        ),
        (
            "write_iops_limit",
            storage
                .wal
                .as_ref()
                .and_then(|volume| volume.write_iops_limit),
        ),
    ];
    let mut settings = vec![("server_version".into(), server.version.clone()?)];
    settings.extend(server.settings.iter().cloned());
    settings.extend(
        of_storage
            .iter()
            .filter(|_| with_storage)
            .filter_map(|&(name, value)| Some((name.into(), value?.to_string()))),
    );
    Some(settings).filter(|_| !server.settings.is_empty())
}

fn totals(summaries: &[&Summary]) -> Vec<Line> {
    let merged = Vec::from_iter(
        summaries
            .iter()
            .map(|summary| QuerySummary::of_all(summary)),
    );
    let samples = summaries
        .iter()
        .zip(&merged)
        .map(|(summary, query)| Sample { summary, query });
    let samples = Vec::from_iter(samples);
    let keys = merged.iter().flat_map(|all| all.rows.0.keys());
    let line = |quantity: Quantity| Line {
        values: samples
            .iter()
            .map(|sample| sample.value(&quantity).ok())
            .collect(),
        quantity,
    };
    by_syscall(keys, line, Metric::Count)
}

/// Each syscall's count, and its time if any side has one. The spread in `rank` orders them.
fn by_syscall<'a>(
    keys: impl Iterator<Item = &'a RowKey>,
    line: impl Fn(Quantity) -> Line,
    rank: Metric,
) -> Vec<Line> {
    let syscalls: BTreeSet<_> = keys.map(|key| &key.syscall).collect();
    let pair = |syscall: &Syscall| {
        [Metric::Count, Metric::Total].map(|metric| {
            line(Quantity::Of(
                Events::Syscalls(vec![syscall.clone()]),
                metric,
            ))
        })
    };
    let mut pairs: Vec<_> = syscalls.into_iter().map(pair).collect();
    let spreads = |[count, time]: &[Line; 2]| {
        let time = time.spread().filter(|_| rank == Metric::Total);
        (time.unwrap_or(0.0), count.spread().unwrap_or(0.0))
    };
    pairs.sort_by(|a, b| {
        spreads(b)
            .partial_cmp(&spreads(a))
            .unwrap_or(Ordering::Equal)
    });
    pairs.into_iter().flatten().filter(Line::has_any).collect()
}

fn backend_settings(query: &QuerySummary) -> Option<Settings> {
    let reads = query
        .reads
        .as_ref()
        .ok()
        .filter(|reads| !reads.settings.is_empty())?;
    let values = |show: fn(&ReadSettings) -> Option<String>| {
        let values: BTreeSet<_> = reads.settings.iter().filter_map(show).collect();
        Vec::from_iter(values).join(",")
    };
    let settings = [
        (
            "effective_io_concurrency",
            values(|own| Some(own.effective_io_concurrency?.to_string())),
        ),
        (
            "maintenance_io_concurrency",
            values(|own| Some(own.maintenance_io_concurrency?.to_string())),
        ),
        (
            "io_combine_limit",
            values(|own| own.io_combine_limit.map(blocks_as_size)),
        ),
    ];
    let known = settings
        .into_iter()
        .filter(|(_, values)| !values.is_empty());
    Some(known.map(|(name, value)| (name.into(), value)).collect())
}

/// A side that is `None` has no say in what differs.
fn differing(sides: &[Option<Settings>]) -> Vec<Setting> {
    let settings = names(sides).into_iter().filter_map(|name| {
        let value =
            |side: &Settings| Some(side.iter().find(|setting| setting.0 == *name)?.1.clone());
        let distinct: BTreeSet<_> = sides.iter().flatten().map(value).collect();
        (distinct.len() > 1).then(|| Setting {
            name: name.clone(),
            values: sides.iter().map(|side| value(side.as_ref()?)).collect(),
        })
    });
    settings.collect()
}

fn compare(summaries: &[&Summary], group: &[Option<&QuerySummary>]) -> Option<Compared> {
    let samples = summaries.iter().zip(group).map(|(summary, query)| {
        Some(Sample {
            summary,
            query: (*query)?,
        })
    });
    let samples = Vec::from_iter(samples);
    let line = |quantity: Quantity| {
        let value = |sample: &Sample<'_>| {
            // Round trips are lost along with calls, and the quotient could be off either way.
            let quality = &sample.summary.quality;
            let trips = sample
                .query
                .round_trips()
                .filter(|&trips| trips > 0 && !quality.listed_overflowed)?;
            let value = sample.value(&quantity).ok();
            let value = value.filter(|_| !(quantity.is_sum() && sample.is_mostly_unfinished()))?;
            Some(if quantity.is_sum() {
                value / trips as f64
            } else {
                value
            })
        };
        let values = samples
            .iter()
            .map(|sample| value(sample.as_ref()?))
            .collect();
        Line { quantity, values }
    };
    let by_change = |mut lines: Vec<Line>| {
        lines.retain(Line::has_any);
        lines.sort_by(|a, b| {
            b.spread()
                .unwrap_or(0.0)
                .total_cmp(&a.spread().unwrap_or(0.0))
        });
        lines
    };

    let wall = line(Quantity::Budget(None));
    let parts = by_change(
        Part::ALL
            .map(|part| line(Quantity::Budget(Some(part))))
            .into(),
    );
    let keys = group.iter().flatten().flat_map(|query| query.rows.0.keys());
    let calls = by_syscall(keys, line, Metric::Total);
    let times = calls.iter().filter(|line| line.quantity.unit() == Unit::Ns);
    let all_have_budgets = summaries
        .iter()
        .all(|summary| summary.coverage.has(Need::Measures));
    let change_ns = match all_have_budgets {
        true => wall.spread(),
        false => times.filter_map(Line::spread).reduce(|a, b| a + b),
    };

    let mut lines = vec![wall];
    lines.extend(parts);
    let others = HEADLINES
        .iter()
        .map(|(events, metric)| line(Quantity::Of(events.clone(), *metric)));
    lines.extend(others.filter(Line::has_any));
    lines.extend(calls);
    let settings: Vec<_> = group
        .iter()
        .map(|&query| backend_settings(query?))
        .collect();
    Some(Compared {
        name: group.iter().flatten().next()?.name.clone(),
        present: group.iter().map(Option::is_some).collect(),
        round_trips: group.iter().map(|&query| query?.round_trips()).collect(),
        unfinished: samples
            .iter()
            .map(|sample| sample.as_ref().is_some_and(Sample::is_mostly_unfinished))
            .collect(),
        total_ns: total(
            group
                .iter()
                .flatten()
                .filter_map(|query| query.sort_value(SortKey::Wall)),
        ),
        change_ns,
        settings: differing(&settings),
        latencies: group.iter().map(|query| query.map(latencies::of)).collect(),
        lines,
    })
}

const HEADLINES: [(Events, Metric); 9] = [
    (Events::RoundTrips, Metric::Percentile(50)),
    (Events::RoundTrips, Metric::Percentile(99)),
    (Events::Reads, Metric::Count),
    (Events::Reads, Metric::Bytes),
    (Events::Reads, Metric::DeviceBytes),
    (Events::Reads, Metric::Percentile(50)),
    (Events::IoUring, Metric::Count),
    (Events::Commits, Metric::Percentile(50)),
    (Events::Commits, Metric::Percentile(99)),
];
