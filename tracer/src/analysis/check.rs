//! Judges assertions against a profile. What lost data could overturn is left undecided.

use super::{
    assertion::{Assertion, Term},
    bounds::Bounds,
    coverage::Need,
    quantity::{Events, Metric, Quantity, Sample},
    selection::Selection,
    summary::{QuerySummary, Summary},
};
use crate::{
    aggregate::profile::{NamedOwner, Profile},
    model::{calls::Rows, measure::Measure, part::Part, role::Role, syscall::Syscall},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Pass,
    Unknown,
    Fail,
}

pub struct Outcome {
    pub verdict: Verdict,
    /// What was found, or why it cannot be told.
    pub detail: String,
}

enum Observed {
    Exactly(f64),
    /// With the reason why it is not exact.
    Within(Bounds, String),
    Unknown(String),
}

struct Judge<'a> {
    sample: Sample<'a>,
    by_query: bool,
    /// Calls that may be the selected role's.
    roleless: Rows,
}

pub fn judge(profile: Profile, selection: &Selection, assertions: &[Assertion]) -> Vec<Outcome> {
    let mut roleless = profile.totals();
    let hides_unknown =
        (selection.role.as_ref()).is_some_and(|typed| !Role::unknown().is_typed_as(typed));
    (roleless.0).retain(|key, _| hides_unknown && key.role.0 == Role::UNKNOWN);

    // A role may have made no call for a query, but a query that is not there proves nothing.
    let by_query = Selection {
        role: None,
        ..selection.clone()
    };
    let mut summary = Summary::of(profile, by_query);
    if selection.narrows_queries() && summary.queries.is_empty() {
        let reason =
            summary
                .coverage
                .why_not(Need::Queries)
                .unwrap_or(match selection.clients.narrows() {
                    true => "no query in the capture matches --application, --user and --query",
                    false => "no query in the capture matches --query",
                });
        let unknown = Observed::Unknown(reason.into());
        return Vec::from_iter(
            assertions
                .iter()
                .map(|assertion| decide(assertion, &unknown)),
        );
    }
    let mut all = QuerySummary::of_all(&summary);
    let by_role = Selection {
        query: None,
        clients: Default::default(),
        ..selection.clone()
    };
    by_role.apply(&mut summary);
    all.rows = summary.totals();
    let judge = Judge {
        sample: Sample {
            summary: &summary,
            query: &all,
        },
        by_query: selection.narrows_queries(),
        roleless,
    };
    let outcome = |assertion: &Assertion| match &assertion.term {
        Term::Quantity(quantity) => {
            let observed = judge.allow_for_pipelines(quantity, judge.observe(quantity));
            decide(assertion, &judge.allow_for_unfinished(quantity, observed))
        }
        Term::Findings(id) => decide(assertion, &judge.count_findings(id)),
    };
    assertions.iter().map(outcome).collect()
}

impl Judge<'_> {
    fn count_findings(&self, id: &str) -> Observed {
        let findings = &self.sample.summary.findings;
        let count = findings
            .found
            .iter()
            .filter(|finding| finding.id == id)
            .count();
        let doubt = findings.unavailable.get(id).map(String::as_str);
        match (&findings.withheld, doubt.or(self.doubt_about_range())) {
            (Some(reason), _) => Observed::Unknown(reason.clone()),
            (None, Some(reason)) => Observed::Within(Bounds::at_least(count as f64), reason.into()),
            (None, None) => Observed::Exactly(count as f64),
        }
    }

    fn observe(&self, quantity: &Quantity) -> Observed {
        let is_max = matches!(quantity, Quantity::Of(_, Metric::Max));
        let value = self.sample.value(quantity);
        if let Quantity::Of(events, Metric::Max) = quantity
            && let Some(cut_ns) = self.sample.cut(events).map(|seen| seen.max_ns as f64)
            && !value.as_ref().is_ok_and(|&ns| ns >= cut_ns)
        {
            return Observed::Within(
                Bounds::at_least(cut_ns),
                "the longest was still under way when the trace began or ended".into(),
            );
        }
        let value = match value {
            Ok(value) => value,
            Err(reason) => return Observed::Unknown(reason),
        };
        match (self.doubt(quantity), &self.sample.summary.findings.loss) {
            (Some(doubt), _) if is_max || quantity.is_sum() => {
                Observed::Within(Bounds::at_least(value), doubt.into())
            }
            (Some(doubt), _) => Observed::Unknown(doubt.into()),
            (None, None) => Observed::Exactly(value),
            (None, Some(loss)) => {
                match Bounds::under_loss(self.sample, quantity, value, self.by_query) {
                    bounds if bounds.low == bounds.high => Observed::Exactly(value),
                    bounds => Observed::Within(bounds, loss.clone()),
                }
            }
        }
    }

    /// Any of the time in the row for pipelines may be the chosen query's, outside syscalls.
    fn allow_for_pipelines(&self, quantity: &Quantity, observed: Observed) -> Observed {
        let unplaced_ns = self.sample.summary.measures.time_ns(Measure::Unplaced) as f64;
        let (Bounds { low, high }, wall_ns) = match (&observed, &self.sample.query.budget) {
            _ if !self.by_query || unplaced_ns == 0.0 => return observed,
            (&Observed::Exactly(low), Ok(budget)) => (Bounds { low, high: low }, budget.wall_ns),
            (&Observed::Within(bounds, _), Ok(budget)) => (bounds, budget.wall_ns),
            _ => return observed,
        };
        let own_share = wall_ns as f64 / (wall_ns as f64 + unplaced_ns);
        let (low, high) = match quantity {
            Quantity::Budget(None | Some(Part::OutsideSyscalls)) => (low, high + unplaced_ns),
            Quantity::BudgetShare(Part::OutsideSyscalls) => (low, 1.0 - (1.0 - high) * own_share),
            Quantity::BudgetShare(_) => (low * own_share, high),
            _ => return observed,
        };
        let doubt = match observed {
            Observed::Within(_, doubt) => doubt,
            _ => "some time in pipelines could not be placed on a statement".into(),
        };
        Observed::Within(Bounds { low, high }, doubt)
    }

    /// What has not finished is in no histogram, so a server that is stuck would look quick.
    fn allow_for_unfinished(&self, quantity: &Quantity, observed: Observed) -> Observed {
        let Some(most) = Bounds::with_unfinished(self.sample, quantity) else {
            return observed;
        };
        let doubt = "some were still under way when the trace began or ended";
        let (Bounds { low, high }, doubt) = match observed {
            Observed::Exactly(low) if low < most => (Bounds { low, high: low }, doubt.into()),
            Observed::Within(bounds, other) if bounds.high < most => {
                (bounds, format!("{other}, and {doubt}"))
            }
            _ => return observed,
        };
        Observed::Within(
            Bounds {
                low,
                high: high.max(most),
            },
            doubt,
        )
    }

    /// A report can be about the traced part of a range, but an assertion is about all of it.
    fn doubt_about_range(&self) -> Option<&'static str> {
        (self.sample.summary.untraced_ns).and(Some("nothing was traced during some of the range"))
    }

    /// Why a quantity may be too low, by an amount that has no bound.
    fn doubt(&self, quantity: &Quantity) -> Option<&str> {
        let summary = self.sample.summary;
        if summary.loss.is_of_unknown_size {
            return Some("the trace is incomplete");
        }
        if let Some(doubt) = self.doubt_about_range() {
            return Some(doubt);
        }
        if let Quantity::Of(Events::Syscalls(syscalls), _) = quantity {
            if (self.roleless.0.keys()).any(|key| syscalls.contains(&key.syscall)) {
                return Some("some calls are by processes whose role is unknown");
            }
            if let Some(reason) = summary.coverage.why_not(Need::WorkerCalls)
                && (syscalls.iter().any(Syscall::reads) || !summary.coverage.has(Need::Queries))
            {
                return Some(reason);
            }
        }
        let rests_on_call_in_flight = match quantity {
            Quantity::Of(events, Metric::Max) => self.sample.cut(events).is_some(),
            Quantity::Of(..) => false,
            _ => (summary.partial_calls.iter())
                .any(|call| matches!(call.owner, NamedOwner::Query(_))),
        };
        if rests_on_call_in_flight && summary.header.scope.imported {
            return Some("a call was in flight when the log ended, for an unknown time");
        }
        let of_roles = summary.commits_by_role.iter().flatten();
        let of_roles = of_roles
            .filter(|_| !self.by_query)
            .map(|role| &role.commits);
        let mut commits = (summary.queries.iter().flat_map(|query| &query.commits)).chain(of_roles);
        if matches!(
            quantity,
            Quantity::Of(Events::Commits, Metric::Count | Metric::PerTrip)
        ) && commits.any(|commits| commits.is_lower_bound)
        {
            return Some("commits with no syscall between them count as one");
        }
        None
    }
}

fn decide(assertion: &Assertion, observed: &Observed) -> Outcome {
    let (operator, limit, unit) = (assertion.operator, assertion.value, assertion.term.unit());
    let verdict = |holds: bool| if holds { Verdict::Pass } else { Verdict::Fail };
    let (verdict, detail) = match observed {
        Observed::Unknown(reason) => (Verdict::Unknown, reason.clone()),
        &Observed::Exactly(value) => (
            verdict(operator.holds(value, limit)),
            format!("it is {}", unit.show(value)),
        ),
        Observed::Within(Bounds { low, high }, doubt) => {
            // It is settled only if every value within the bounds gives the same answer.
            let holds = operator.holds(*low, limit);
            let others = [*high, limit.clamp(*low, *high)];
            let is_settled = others
                .iter()
                .all(|&value| operator.holds(value, limit) == holds);
            let range = match high.is_finite() {
                true => format!("between {} and {}", unit.show(*low), unit.show(*high)),
                false => format!("at least {}", unit.show(*low)),
            };
            let settled = is_settled.then(|| verdict(holds));
            (
                settled.unwrap_or(Verdict::Unknown),
                format!("it is {range}; {doubt}"),
            )
        }
    };
    Outcome { verdict, detail }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};
    use crate::{analysis::findings::example::*, model::quality::Shortfall};

    /// On a query that spends 300 ms of a second in 1,000 syncs, of which 10 are slow.
    fn verdicts<const N: usize>(
        lose: impl Fn(Example) -> Example,
        texts: [&str; N],
    ) -> [Verdict; N] {
        let mut example = (Example::new().second_with(&[(Part::WalSync, 300 * MS)]))
            .row(Role::CLIENT_BACKEND, "fdatasync", timed(990, 200 * US))
            .row(Role::CLIENT_BACKEND, "fdatasync", timed(10, 10 * MS));
        example.0.duration_ns = 10 * SECOND;
        let assertions =
            texts.map(|text| Assertion::parse(text, |name| Ok(Syscall(name.into()))).unwrap());
        let selection = Selection {
            query: Some("select".into()),
            ..Selection::default()
        };
        let outcomes = judge(lose(example).0, &selection, &assertions);
        std::array::from_fn(|index| outcomes[index].verdict)
    }

    #[test]
    fn unattributed_calls_leave_open_only_what_they_could_change() {
        let lose = |example: Example| {
            example.unattributed(Example::new().row("unknown", "fdatasync", timed(12, MS)))
        };
        for pair in [
            ["fdatasync.count <= 1012", "fdatasync.count < 1012"],
            ["fdatasync.total <= 310ms", "fdatasync.total < 310ms"],
            ["fdatasync.mean <= 310us", "fdatasync.mean < 300us"],
            ["fdatasync.p90 < 1ms", "fdatasync.p99 < 1ms"],
            ["budget.wall <= 1012ms", "budget.wall < 1012ms"],
            ["budget.wal_sync > 29%", "budget.wal_sync > 29.9%"],
            ["fadvise64.count == 0", "fdatasync.count != 1005"],
        ] {
            assert_eq!(verdicts(lose, pair), [Pass, Unknown], "{pair:?}");
        }
        assert_eq!(
            verdicts(lose, ["fdatasync.count > 1012", "fdatasync.p50 > 1ms"]),
            [Fail; 2]
        );
    }

    #[test]
    fn what_is_stuck_at_the_end_leaves_open_the_times_that_it_outweighs() {
        let stuck = |ms| {
            move |example: Example| {
                (example.measure(Measure::RoundTrip, timed(5000, 200 * US)))
                    .time(Measure::UnfinishedTrip, ms * MS)
            }
        };
        let texts = [
            "round_trips.p99 < 5ms",
            "round_trips.p90 < 5ms",
            "round_trips.p99 < 1min",
            "round_trips.mean < 1ms",
        ];
        assert_eq!(verdicts(stuck(9), texts), [Pass; 4]);
        assert_eq!(verdicts(stuck(50), texts), [Unknown, Pass, Pass, Pass]);
        assert_eq!(
            verdicts(stuck(9000), texts),
            [Unknown, Unknown, Pass, Unknown]
        );
    }

    #[test]
    fn time_in_pipelines_may_be_the_querys() {
        let lose = |example: Example| example.query("insert").time(Measure::Unplaced, SECOND);
        for pair in [
            ["budget.wall <= 2s", "budget.wall < 2s"],
            ["budget.wal_sync > 14%", "budget.wal_sync > 16%"],
            [
                "budget.outside_syscalls < 86%",
                "budget.outside_syscalls < 84%",
            ],
        ] {
            assert_eq!(verdicts(lose, pair), [Pass, Unknown], "{pair:?}");
        }
    }

    #[test]
    fn lost_calls_bound_a_count_but_no_time_and_a_gap_bounds_neither() {
        let texts = [
            "fdatasync.count < 1006",
            "fdatasync.total < 1min",
            "fdatasync.p90 < 1ms",
            "budget.wal_sync < 40%",
            "fadvise64.count == 0",
        ];
        let lost = verdicts(|example| example.lost(Shortfall::ProbeRunsMissed, 5), texts);
        assert_eq!(lost, [Pass, Unknown, Pass, Pass, Unknown]);
        assert_eq!(
            verdicts(|example| example.gap(368 * MS), texts),
            [Unknown, Unknown, Pass, Pass, Unknown]
        );
        assert_eq!(
            verdicts(|example| example.gap(5 * SECOND), texts),
            [Unknown; 5]
        );
    }

    #[test]
    fn a_lower_bound_settles_only_what_more_calls_cannot_change() {
        for (comparison, expected) in [
            ("> 4", Pass),
            (">= 5", Pass),
            ("!= 4", Pass),
            ("> 5", Unknown),
            ("== 5", Unknown),
            ("<= 5", Unknown),
            ("< 9", Unknown),
            ("!= 9", Unknown),
            ("< 5", Fail),
            ("== 0", Fail),
        ] {
            let text = format!("read.count {comparison}");
            let assertion = Assertion::parse(&text, |name| Ok(Syscall(name.into()))).unwrap();
            let outcome = decide(
                &assertion,
                &Observed::Within(Bounds::at_least(5.0), "lost".into()),
            );
            assert_eq!(outcome.verdict, expected, "{text}");
        }
    }
}
