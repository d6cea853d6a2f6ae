//! A comparison in sentences, which every output shows alike.

use super::{Basis, Comparison, Explanation, Ratio, Verdict, Verdicts};

impl Ratio {
    /// As in "1.42 (1.35 to 1.50)".
    pub fn show(self) -> Option<String> {
        Some(format!("{:.2}{}", self.ratio?, self.range(false)))
    }

    fn range(self, inverted: bool) -> String {
        match self.interval {
            Some((low, high)) if inverted => format!(" ({:.2} to {:.2})", 1.0 / high, 1.0 / low),
            Some((low, high)) => format!(" ({low:.2} to {high:.2})"),
            None => String::new(),
        }
    }
}

impl Verdicts {
    /// What was compared, and what the intervals mean.
    pub fn method(&self) -> String {
        let runs = match self.basis {
            Basis::QueryTime => "",
            _ => ", in untraced runs",
        };
        let together = match self.comparisons.len() {
            ..=1 => String::new(),
            count => format!(" for all {count} comparisons together"),
        };
        format!(
            "Compared: {}{runs}. Ratios are of time, so below 1 is faster. Intervals are 95%{together}. No difference means within {}.",
            self.basis.describe(),
            self.margin
        )
    }

    /// The verdict, then its reason, then what limits either.
    pub fn sentences(&self, comparison: &Comparison) -> Vec<String> {
        let mut sentences = vec![self.headline(comparison)];
        let (result, explanation) = (comparison.result, comparison.explanation.as_ref());
        let has_effect = matches!(result.verdict, Verdict::Faster | Verdict::Slower);
        // Without an effect there is nothing to explain, but single captures still have a change.
        let timed = explanation.filter(|_| has_effect || result.interval.is_none());
        sentences.extend(timed.map(Explanation::on_time));
        sentences.extend(explanation.and_then(Explanation::on_syscalls));
        if let Some(traced) = comparison.traced.and_then(Ratio::show)
            && comparison.tracing_disagrees == Some(true)
        {
            sentences.push(format!(
                "The traced runs disagree, with a ratio of {traced}: tracing costs the two variants different amounts. Trust the verdict, and not the size of the traced times."
            ));
        } else if let Some(explanation) = explanation.filter(|_| has_effect) {
            let explained = (explanation.wall.after / explanation.wall.before).ln();
            if explained / result.ratio.map_or(explained, f64::ln) < 0.25 {
                sentences.push("The time of each query does not account for the verdict. Look at how many queries run, or run at once, and at the time in connecting and in the client.".into());
            }
        }
        sentences
    }

    fn headline(&self, comparison: &Comparison) -> String {
        let Comparison {
            variant,
            baseline,
            result,
            ..
        } = comparison;
        let unsure = format!("Cannot tell {variant} from {baseline}");
        let Some(ratio) = result.ratio else {
            return match self.basis {
                Basis::QueryTime => {
                    format!("{unsure}: one of them has no query with a known time per round trip.")
                }
                _ => format!(
                    "{unsure}: they have no round in common in which {} is known.",
                    self.basis.describe()
                ),
            };
        };
        let range = result.range(false);
        let takes = format!("it takes {ratio:.2} times as long{range}");
        match (result.verdict, &comparison.obstacle) {
            (Verdict::Slower, _) => {
                format!("{variant} is {ratio:.2} times slower than {baseline}{range}.")
            }
            (Verdict::Faster, _) => {
                format!(
                    "{variant} is {:.2} times faster than {baseline}{}.",
                    1.0 / ratio,
                    result.range(true)
                )
            }
            (Verdict::NoDifference, _) => {
                format!(
                    "{variant} makes no difference, within {} of {baseline}: {takes}.",
                    self.margin
                )
            }
            (Verdict::CannotTell, Some(obstacle)) => format!("{unsure}: {takes}, but {obstacle}."),
            _ if result.interval.is_none() && !self.has_repeats() => format!(
                "{variant} took {ratio:.2} times as long as {baseline}, but one run each cannot show significance. `pgstrace experiment` repeats the runs."
            ),
            _ if result.interval.is_none() => {
                format!("{unsure}: {takes}, but a single run of either cannot show significance.")
            }
            _ => match comparison.rounds_needed {
                Some(rounds) => format!("{unsure}: {takes}. About {rounds} rounds would tell."),
                None => format!(
                    "{unsure}: {takes}. The runs vary too much for more rounds to help: make each longer, or quieten the machine."
                ),
            },
        }
    }
}
