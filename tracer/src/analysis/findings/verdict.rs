//! The sentence for a trace without a warning: that there is none, and where the time goes.

use std::cmp::Reverse;

use super::{Case, Findings, Severity};
use crate::{model::part::Part, units};

const PARTS_NAMED: usize = 3;

pub fn of(findings: &Findings, all: &Case<'_>) -> Option<String> {
    if (findings.found.iter()).any(|finding| finding.conclusion.severity == Severity::Warning) {
        return None;
    }
    let whole_ns = all.time_ns(&Part::ALL);
    if all.queries.is_empty() {
        return Some("There is no query to judge.".into());
    }
    let opening = match findings.unavailable.is_empty() && !all.is_inflated() {
        _ if all.summary.stalls.iter().flatten().next().is_some() => {
            "No warning for the trace as a whole, but it has a stall."
        }
        true => "Nothing looks wrong.",
        false => "No warning, as far as this trace can tell.",
    };
    let mut times = Vec::from_iter(Part::ALL.map(|part| (part.label(), all.time_ns(&[part]))));
    if let Some(outside) = all.outside() {
        times.remove(Part::OutsideSyscalls as usize);
        times.extend(outside.named().map(|(_, label, time_ns)| (label, time_ns)));
    }
    times.sort_by_key(|&(_, time_ns)| Reverse(time_ns));
    let shares = times
        .into_iter()
        .take(PARTS_NAMED)
        .filter_map(|(label, time_ns)| {
            let share = all.share(time_ns).filter(|&share| share >= 0.01)?;
            Some(format!("{label} {}", units::percent(share)))
        });
    Some(match Vec::from_iter(shares).join(", ") {
        shares if shares.is_empty() => opening.into(),
        shares => format!(
            "{opening} Queries took {} in all: {shares}.",
            units::duration(whole_ns)
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    #[test]
    fn quick_queries_are_said_to_be_fine_and_a_slow_one_is_not() {
        let verdict = |trips| {
            let example = Example::new().second_with(&[(Part::Client, 200 * MS)]);
            example.trips(trips).summary().findings.verdict
        };
        assert!(
            verdict(1000)
                .unwrap()
                .ends_with("Queries took 1.00s in all: CPU 80%, client 20%.")
        );
        assert_eq!(verdict(1), None);
    }
}
