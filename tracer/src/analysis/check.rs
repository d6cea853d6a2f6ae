//! Judges assertions against a profile. What lost data could overturn is left undecided.

use super::{
    answers::Answers,
    assertion::{Assertion, Operator, Term},
    explain::commits::Commits,
    quantity::{Events, Metric, Quantity, Sample},
    selection::Selection,
};
use crate::{
    aggregate::profile::Profile,
    model::{
        calls::Rows,
        quality::{Instrument, NEEDS_QUERIES},
        role::Role,
        syscall::Syscall,
    },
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
    answers: Answers,
    /// Calls that may be the selected queries'.
    unplaced: Rows,
    /// Calls that may be the selected role's.
    roleless: Rows,
}

pub fn judge(
    mut profile: Profile,
    selection: &Selection,
    assertions: &[Assertion],
) -> Vec<Outcome> {
    let unplaced = profile.unplaced();
    let mut roleless = profile.totals();
    let hides_unknown =
        (selection.role.as_ref()).is_some_and(|it| !Role::unknown().is_typed_as(it));
    (roleless.0).retain(|key, _| hides_unknown && key.role.0 == Role::UNKNOWN);

    // A role may have made no call for a query, but a query that is not there proves nothing.
    let by_query = Selection {
        role: None,
        ..selection.clone()
    };
    let (answers, _) = Answers::then_select(&mut profile, &by_query);
    if selection.query.is_some() && profile.queries.is_empty() {
        let unknown = Observed::Unknown(match profile.header.has(Instrument::Queries) {
            true => "no query in the capture matches --query".into(),
            false => NEEDS_QUERIES.into(),
        });
        return assertions.iter().map(|it| decide(it, &unknown)).collect();
    }
    let round_trips = Sample::of(&profile, &profile.queries).round_trips;
    Selection {
        query: None,
        ..selection.clone()
    }
    .apply(&mut profile);
    let mut sample = Sample::of(&profile, &profile.queries);
    (sample.rows, sample.round_trips) = (profile.totals(), round_trips);
    let judge = Judge {
        sample,
        answers,
        unplaced,
        roleless,
    };
    let observe = |it: &Assertion| judge.observe(&it.term, selection.query.is_some());
    assertions
        .iter()
        .map(|it| decide(it, &observe(it)))
        .collect()
}

impl Judge<'_> {
    fn observe(&self, term: &Term, by_query: bool) -> Observed {
        let quantity = match (term, &self.answers.withheld) {
            (Term::Quantity(quantity), _) => quantity,
            (Term::Findings(_), Some(reason)) => return Observed::Unknown(reason.clone()),
            (Term::Findings(name), None) => {
                let found = self
                    .answers
                    .findings
                    .iter()
                    .filter(|it| it.id.name() == *name);
                return match (found.count() as f64, self.answers.unavailable.get(name)) {
                    (count, None) => Observed::Exactly(count),
                    (count, Some(reason)) => Observed::AtLeast(count, reason.clone()),
                };
            }
        };
        let is_max = matches!(quantity, Quantity::Of(_, Metric::Max));
        let value = self.sample.value(quantity);
        if let Quantity::Of(events, Metric::Max) = quantity
            && let Some(cut_ns) = self.sample.longest_cut_ns(events).map(|it| it as f64)
            && !value.as_ref().is_ok_and(|&it| it >= cut_ns)
        {
            return Observed::AtLeast(cut_ns, "an edge of the trace cut the longest one".into());
        }
        match (value, self.doubt(quantity, by_query)) {
            (Err(reason), _) => Observed::Unknown(reason),
            (Ok(value), None) => Observed::Exactly(value),
            (Ok(value), Some(doubt)) if is_max || quantity.is_sum() => {
                Observed::AtLeast(value, doubt.into())
            }
            (Ok(_), Some(doubt)) => Observed::Unknown(doubt.into()),
        }
    }

    /// Why calls may be missing from a quantity.
    fn doubt(&self, quantity: &Quantity, by_query: bool) -> Option<&'static str> {
        let unplaced = match quantity {
            Quantity::Of(Events::Syscalls(_), _) if !by_query => 0,
            Quantity::Of(Events::Syscalls(syscalls), _) => {
                self.unplaced
                    .sum_where(|key| syscalls.contains(&key.syscall))
                    .count
            }
            _ => self.unplaced.sum().count,
        };
        let has_queries = self.sample.profile.header.has(Instrument::Queries);
        if !self.sample.profile.quality.has_every_call() {
            return Some("the trace is incomplete");
        }
        if let Quantity::Of(Events::Syscalls(syscalls), _) = quantity {
            if (self.roleless.0.keys()).any(|key| syscalls.contains(&key.syscall)) {
                return Some("some calls are by processes whose role is unknown");
            }
            if let Some(reason) = self.sample.profile.why_workers_are_unseen()
                && (syscalls.iter().any(Syscall::reads) || !has_queries)
            {
                return Some(reason);
            }
        }
        if self.sample.may_outlast_log(quantity) {
            return Some("a call was in flight when the log ended, for an unknown time");
        }
        let mut queries = self.sample.profile.queries.iter();
        if matches!(
            quantity,
            Quantity::Of(Events::Commits, Metric::Count | Metric::PerTrip)
        ) && queries.any(|it| Commits::of(it).is_lower_bound)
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
            let assertion = Assertion::parse(&text, |it| Ok(Syscall(it.into()))).unwrap();
            let outcome = decide(&assertion, &Observed::AtLeast(5.0, "lost".into()));
            assert_eq!(outcome.verdict, expected, "{text}");
        }
    }
}
