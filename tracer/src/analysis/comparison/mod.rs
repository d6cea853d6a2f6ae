//! Judges each variant's runs against the first variant's, for `experiment` and `diff`.

mod basis;
mod estimate;
mod explanation;
#[cfg(test)]
mod tests;
mod wording;
mod work;

use std::collections::{BTreeMap, BTreeSet};

use statrs::statistics::Statistics;

pub use self::{
    basis::Basis,
    estimate::Verdict,
    explanation::{Change, Explanation},
    work::TracedRun,
};
use self::{estimate::Difference, work::PerTrip};
use crate::model::runs::{Margin, RunLog};

/// Durations as close as this, in every run, look fixed.
const SAME_DURATION: f64 = 0.02;

/// All that is known of one variant.
pub struct Runs {
    pub label: String,
    /// `None` without timings, and where a filter keeps only a part of what they timed.
    pub log: Option<RunLog>,
    pub traced: Vec<TracedRun>,
}

pub struct Verdicts {
    pub basis: Basis,
    pub margin: Margin,
    pub variants: Vec<Variant>,
    /// For each variant but the first.
    pub comparisons: Vec<Comparison>,
    pub notes: Vec<String>,
}

pub struct Variant {
    pub label: String,
    pub log: Option<RunLog>,
    /// By round, or else by the capture's place in its directory.
    pub untraced_ns: BTreeMap<u32, f64>,
    pub traced_ns: BTreeMap<u32, f64>,
}

/// Of time, so below 1 is faster.
#[derive(Clone, Copy)]
pub struct Ratio {
    pub verdict: Verdict,
    pub ratio: Option<f64>,
    pub interval: Option<(f64, f64)>,
}

pub struct Comparison {
    pub variant: String,
    pub baseline: String,
    pub result: Ratio,
    /// Why there can be no verdict, whatever the times are.
    pub obstacle: Option<String>,
    pub rounds_needed: Option<u32>,
    /// The same from the traced runs, where the verdict is from untraced ones.
    pub traced: Option<Ratio>,
    pub tracing_disagrees: Option<bool>,
    pub explanation: Option<Explanation>,
}

impl Variant {
    /// Those that the verdict rests on.
    pub fn times_ns(&self, basis: Basis) -> &BTreeMap<u32, f64> {
        match basis {
            Basis::QueryTime => &self.traced_ns,
            _ => &self.untraced_ns,
        }
    }

    /// How many times as long it takes when it is traced.
    pub fn tracing_ratio(&self) -> Option<f64> {
        Some(typical(&self.traced_ns)? / typical(&self.untraced_ns)?)
    }
}

/// The geometric mean, since ratios are compared.
pub fn typical(times_ns: &BTreeMap<u32, f64>) -> Option<f64> {
    (!times_ns.is_empty()).then(|| times_ns.values().geometric_mean())
}

impl Verdicts {
    /// Without `margin`, it is the experiment's own, or else the default.
    pub fn of(all: &[Runs], margin: Option<Margin>) -> Self {
        let logs: Option<Vec<_>> = all.iter().map(|runs| runs.log.as_ref()).collect();
        let own_margin = all.iter().find_map(|runs| Some(runs.log.as_ref()?.margin));
        let (texts, left_out) = shared_texts(all);
        let work =
            Vec::from_iter(all.iter().map(|runs| {
                Vec::from_iter(runs.traced.iter().filter_map(|run| run.per_trip(&texts)))
            }));
        let round_trips = Vec::from_iter(work.iter().flatten().map(|run| run.round_trips));
        let basis = logs.map_or(Basis::QueryTime, |logs| Basis::choose(&logs, &round_trips));
        let variants = all.iter().zip(&work).map(|(runs, work)| {
            let log = runs.log.as_ref().filter(|_| basis != Basis::QueryTime);
            let timed = |traced| log.map(|log| basis.by_round(log, traced));
            let captured = || (1..).zip(work.iter().map(|run| run.wall_ns)).collect();
            Variant {
                label: runs.label.clone(),
                untraced_ns: timed(false).unwrap_or_default(),
                traced_ns: timed(true).unwrap_or_else(captured),
                log: log.cloned(),
            }
        });
        let mut verdicts = Self {
            basis,
            margin: margin.or(own_margin).unwrap_or_default(),
            variants: variants.collect(),
            comparisons: Vec::new(),
            notes: Vec::new(),
        };
        verdicts.comparisons = (1..all.len())
            .map(|at| verdicts.compare(all, &work, at))
            .collect();
        verdicts.notes = verdicts.caveats(all, left_out);
        verdicts
    }

    /// Whether any variant has more than one run.
    pub fn has_repeats(&self) -> bool {
        (self.variants.iter()).any(|variant| variant.times_ns(self.basis).len() > 1)
    }

    fn compare(&self, all: &[Runs], work: &[Vec<PerTrip>], at: usize) -> Comparison {
        let (first, other, count) = (&self.variants[0], &self.variants[at], all.len() - 1);
        let started = |variant: &Variant| Some(variant.log.as_ref()?.started_ns);
        let is_paired = started(first).is_some() && started(first) == started(other);
        let difference = |first: &BTreeMap<u32, f64>, other: &BTreeMap<u32, f64>| match is_paired {
            true => Difference::paired(&logarithms(&ratios(first, other))),
            false => Difference::unpaired(&logarithms(first), &logarithms(other)),
        };
        let as_ratio = |found: Option<Difference>| Ratio {
            verdict: found.map_or(Verdict::CannotTell, |found| {
                found.verdict(count, self.margin)
            }),
            ratio: found.map(|found| found.mean.exp()),
            interval: (found.and_then(|found| found.interval(count)))
                .map(|(low, high)| (low.exp(), high.exp())),
        };
        let found = difference(first.times_ns(self.basis), other.times_ns(self.basis));
        let mut result = as_ratio(found);
        let sides = [&work[0][..], &work[at][..]];
        let captures = || all[0].traced.iter().chain(&all[at].traced);
        let obstacle = match self.basis {
            Basis::QueryTime => captures().find_map(|run| run.flaw).map(String::from),
            Basis::Duration if result.verdict == Verdict::NoDifference => self.unequal_work([first, other], sides),
            Basis::ServerThroughput if captures().any(|run| run.uses_parallel_workers) => Some("the server counts parallel workers as transactions, so the work is not known; drive the queries with pgbench".into()),
            _ => None,
        };
        if obstacle.is_some() {
            result.verdict = Verdict::CannotTell;
        }
        let traced = difference(&first.traced_ns, &other.traced_ns)
            .filter(|_| self.basis != Basis::QueryTime)
            .map(|found| as_ratio(Some(found)));
        let tracing_disagrees = traced
            .filter(|traced| traced.interval.is_some())
            .map(|traced| {
                let cost = |variant: &Variant| ratios(&variant.untraced_ns, &variant.traced_ns);
                let costs_differ = as_ratio(difference(&cost(first), &cost(other))).verdict;
                let verdicts = [traced.verdict, result.verdict];
                matches!(costs_differ, Verdict::Faster | Verdict::Slower)
                    || verdicts[0] != verdicts[1] && !verdicts.contains(&Verdict::CannotTell)
            });
        let can_improve = result.verdict == Verdict::CannotTell && obstacle.is_none();
        Comparison {
            variant: other.label.clone(),
            baseline: first.label.clone(),
            rounds_needed: (found.filter(|_| can_improve))
                .and_then(|found| found.rounds_needed(count, self.margin)),
            explanation: Explanation::of(
                sides,
                |syscall| captures().all(|run| run.traces(syscall)),
                captures().any(|run| run.uses_io_workers),
            ),
            result,
            obstacle,
            traced,
            tracing_disagrees,
        }
    }

    /// Equal durations say nothing if the variants got different amounts of work done in them.
    fn unequal_work(&self, variants: [&Variant; 2], sides: [&[PerTrip]; 2]) -> Option<String> {
        let has_traces = sides.iter().all(|runs| !runs.is_empty());
        let [first, other] = [0, 1].map(|at| {
            let traced = sides[at].iter().map(|run| run.round_trips);
            let timed = variants[at].log.iter().flat_map(|log| &log.runs);
            let counted = timed
                .filter_map(|run| run.transactions)
                .filter(|&count| count >= basis::FEWEST_TRANSACTIONS);
            let amounts = if has_traces {
                Vec::from_iter(traced)
            } else {
                counted.collect()
            };
            Vec::from_iter(amounts.into_iter().map(|amount| (amount as f64).ln()))
        });
        let change = Difference::unpaired(&first, &other)?.mean;
        (change.abs() > self.margin.fraction().ln_1p()).then(|| {
            format!(
                "it made {:.2} times as many {} in that time; if the command runs for a fixed time, \
                 give --measure throughput",
                change.exp(),
                if has_traces { "round trips" } else { "transactions" },
            )
        })
    }

    fn caveats(&self, all: &[Runs], left_out: usize) -> Vec<String> {
        let mut notes = Vec::new();
        let logs = || {
            self.variants
                .iter()
                .filter_map(|variant| variant.log.as_ref())
        };
        let runs = || logs().flat_map(|log| &log.runs);
        if self.basis == Basis::QueryTime && self.has_repeats() {
            notes.push("These are traced times, and tracing costs more where there are more syscalls. `pgstrace experiment` also times untraced runs.".into());
        }
        if BTreeSet::from_iter(logs().map(|log| log.started_ns)).len() > 1 {
            notes.push("The runs are from different experiments, so a change in the machine between them would look like an effect.".into());
        }
        if self.basis == Basis::Duration
            && self.has_repeats()
            && runs().any(|run| run.transactions.is_none())
            && basis::spread(runs().map(|run| run.elapsed_ns)) < SAME_DURATION
        {
            notes.push("Every run took the same time, and other clients kept its work from being counted. If the command runs for a fixed time, this verdict says nothing: give --measure throughput.".into());
        }
        if left_out > 0 && (self.has_repeats() || self.basis != Basis::QueryTime) {
            let queries = crate::units::counted(left_out as u64, "query", "queries");
            notes.push(format!(
                "The traced times leave out {queries} that not every variant ran."
            ));
        }
        for Runs { label, traced, .. } in all {
            if traced
                .windows(2)
                .any(|pair| pair[0].settings != pair[1].settings)
            {
                notes.push(format!("The runs of {label} were made under different settings, so they are not one variant."));
            }
            if let Some(flaw) = traced.iter().find_map(|run| run.flaw)
                && self.basis != Basis::QueryTime
            {
                notes.push(format!("The explanation for {label} may be off: {flaw}."));
            }
        }
        notes
    }
}

/// The queries that every variant ran, or all if there is none; and how many that leaves out.
fn shared_texts(all: &[Runs]) -> (BTreeSet<&str>, usize) {
    let each = Vec::from_iter(
        (all.iter()).map(|runs| BTreeSet::from_iter(runs.traced.iter().flat_map(TracedRun::texts))),
    );
    let any = BTreeSet::from_iter(each.iter().flatten().copied());
    let mut shared = any.clone();
    shared.retain(|text| each.iter().all(|texts| texts.contains(text)));
    // A command's own text may differ between variants, and all of it was timed.
    if shared.is_empty() || all.iter().all(|runs| runs.log.is_some()) {
        return (any, 0);
    }
    let left_out = any.len() - shared.len();
    (shared, left_out)
}

/// For the rounds that both have.
fn ratios(below: &BTreeMap<u32, f64>, above: &BTreeMap<u32, f64>) -> BTreeMap<u32, f64> {
    let ratio = |(&round, below): (&u32, &f64)| Some((round, above.get(&round)? / below));
    below.iter().filter_map(ratio).collect()
}

fn logarithms(values: &BTreeMap<u32, f64>) -> Vec<f64> {
    values.values().map(|value| value.ln()).collect()
}
