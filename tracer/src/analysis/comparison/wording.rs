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
            2 => " for both comparisons together".into(),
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
        if let Some(Explanation { wall, .. }) = explanation.filter(|_| has_effect) {
            let explained = (wall.after / wall.before).ln();
            match explained / result.ratio.map_or(explained, f64::ln) {
                _ if wall.is_clear != Some(true) => {}
                ..0.0 if self.basis.is_throughput() => sentences.push(
                    "Throughput and the time of each query went opposite ways, as when a different number of queries run at once.".into(),
                ),
                ..0.25 => sentences.push(
                    "That does not account for the verdict. Look at how many queries run, and at the time in connecting and in the client.".into(),
                ),
                _ => {}
            }
        }
        if let (Some(traced), Some(ratio), Some(true)) = (
            comparison.traced,
            result.ratio,
            comparison.tracing_disagrees,
        ) {
            sentences.push(format!(
                "The traced runs disagree{}, with a time ratio of {} against {ratio:.2} untraced. Tracing costs the two variants different amounts, so trust the verdict over the traced times.",
                if traced.verdict == result.verdict { " on the size" } else { "" },
                traced.show().unwrap_or_default(),
            ));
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
