//! Judges assertions against a profile. What lost data could overturn is left undecided.

use super::{
    assertion::{Assertion, Operator, Term},
    coverage::Need,
    quantity::{Events, Metric, Quantity, Sample},
    selection::Selection,
    summary::{QuerySummary, Summary},
};
use crate::{
    aggregate::profile::{NamedOwner, Profile},
    model::{calls::Rows, role::Role, syscall::Syscall},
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
    AtLeast(f64, String),
    Unknown(String),
}

struct Judge<'a> {
    sample: Sample<'a>,
    by_query: bool,
    /// Calls that may be the selected queries'.
    unplaced: Rows,
    /// Calls that may be the selected role's.
    roleless: Rows,
}

pub fn judge(profile: Profile, selection: &Selection, assertions: &[Assertion]) -> Vec<Outcome> {
    let unplaced = profile.unplaced();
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
    if selection.query.is_some() && summary.queries.is_empty() {
        let reason = summary.coverage.why_not(Need::Queries);
        let unknown = Observed::Unknown(
            reason
                .unwrap_or("no query in the capture matches --query")
                .into(),
        );
        return Vec::from_iter(
            assertions
                .iter()
                .map(|assertion| decide(assertion, &unknown)),
        );
    }
    let mut all = QuerySummary::of_all(&summary);
    let by_role = Selection {
        query: None,
        ..selection.clone()
    };
    by_role.apply(&mut summary);
    all.rows = summary.totals();
    let judge = Judge {
        sample: Sample {
            summary: &summary,
            query: &all,
        },
        by_query: selection.query.is_some(),
        unplaced,
        roleless,
    };
    let outcome = |assertion: &Assertion| match &assertion.term {
        Term::Quantity(quantity) => decide(assertion, &judge.observe(quantity)),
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
        match (&findings.withheld, findings.unavailable.get(id)) {
            (Some(reason), _) => Observed::Unknown(reason.clone()),
            (None, Some(reason)) => Observed::AtLeast(count as f64, reason.clone()),
            (None, None) => Observed::Exactly(count as f64),
        }
    }

    fn observe(&self, quantity: &Quantity) -> Observed {
        let is_max = matches!(quantity, Quantity::Of(_, Metric::Max));
        let value = self.sample.value(quantity);
        if let Quantity::Of(events, Metric::Max) = quantity
            && let Some(cut_ns) = self.sample.longest_cut_ns(events).map(|ns| ns as f64)
            && !value.as_ref().is_ok_and(|&ns| ns >= cut_ns)
        {
            return Observed::AtLeast(cut_ns, "an edge of the trace cut the longest one".into());
        }
        match (value, self.doubt(quantity)) {
            (Err(reason), _) => Observed::Unknown(reason),
            (Ok(value), None) => Observed::Exactly(value),
            (Ok(value), Some(doubt)) if is_max || quantity.is_sum() => {
                Observed::AtLeast(value, doubt.into())
            }
            (Ok(_), Some(doubt)) => Observed::Unknown(doubt.into()),
        }
    }

    /// Why calls may be missing from a quantity.
    fn doubt(&self, quantity: &Quantity) -> Option<&str> {
        let summary = self.sample.summary;
        let unplaced = match quantity {
            Quantity::Of(Events::Syscalls(_), _) if !self.by_query => 0,
            Quantity::Of(Events::Syscalls(syscalls), _) => {
                self.unplaced
                    .sum_where(|key| syscalls.contains(&key.syscall))
                    .count
            }
            _ => self.unplaced.sum().count,
        };
        if !summary.quality.has_every_call() {
            return Some("the trace is incomplete");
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
            Quantity::Of(events, Metric::Max) => self.sample.longest_cut_ns(events).is_some(),
            Quantity::Of(..) => false,
            _ => (summary.partial_calls.iter())
                .any(|call| matches!(call.owner, NamedOwner::Query(_))),
        };
        if rests_on_call_in_flight && summary.header.scope.imported {
            return Some("a call was in flight when the log ended, for an unknown time");
        }
        let mut commits = summary.queries.iter().flat_map(|query| &query.commits);
        if matches!(
            quantity,
            Quantity::Of(Events::Commits, Metric::Count | Metric::PerTrip)
        ) && commits.any(|commits| commits.is_lower_bound)
        {
            return Some("commits with no syscall between them count as one");
        }
        (unplaced > 0).then_some("some calls are unattributed")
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
        &Observed::AtLeast(value, ref doubt) => {
            // It is settled only if every higher value gives the same answer.
            let is_settled = value > limit
                || value == limit && matches!(operator, Operator::AtLeast | Operator::Below);
            let settled = is_settled.then(|| verdict(operator.holds(value, limit)));
            let detail = format!("it is at least {}; {doubt}", unit.show(value));
            (settled.unwrap_or(Verdict::Unknown), detail)
        }
    };
    Outcome { verdict, detail }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};
    use crate::model::syscall::Syscall;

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
            let outcome = decide(&assertion, &Observed::AtLeast(5.0, "lost".into()));
            assert_eq!(outcome.verdict, expected, "{text}");
        }
    }
}
