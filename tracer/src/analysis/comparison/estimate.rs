//! A difference between two sets of runs, with its confidence interval and its verdict.

use serde::Serialize;
use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

use crate::model::runs::Margin;

/// The chance that any interval of one report misses its true value.
const ALPHA: f64 = 0.05;

/// The chance of a verdict that the estimate of rounds aims at.
const POWER: f64 = 0.8;

const MOST_ROUNDS: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Faster,
    Slower,
    NoDifference,
    CannotTell,
}

impl Verdict {
    pub fn label(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::NoDifference => "no difference",
            Self::CannotTell => "cannot tell",
        }
    }
}

/// A difference of means. That of two sets of logarithms is the logarithm of a ratio.
#[derive(Clone, Copy, Debug)]
pub struct Difference {
    pub mean: f64,
    /// `None` with fewer than two runs on a side.
    spread: Option<Spread>,
}

#[derive(Clone, Copy, Debug)]
struct Spread {
    standard_error: f64,
    freedom: f64,
    runs: f64,
}

impl Difference {
    /// From each round's own difference, so that drift between rounds cancels.
    pub fn paired(differences: &[f64]) -> Option<Self> {
        let runs = differences.len() as f64;
        let spread = (runs > 1.0).then(|| Spread {
            standard_error: (differences.variance() / runs).sqrt(),
            freedom: runs - 1.0,
            runs,
        });
        let mean = differences.mean();
        mean.is_finite().then_some(Self { mean, spread })
    }

    /// By Welch's method, for runs that have no rounds in common.
    pub fn unpaired(first: &[f64], other: &[f64]) -> Option<Self> {
        let runs = first.len().min(other.len()) as f64;
        let spread = (runs > 1.0).then(|| {
            let sides = [first, other].map(|side| (side.variance(), side.len() as f64));
            let [a, b] = sides.map(|(variance, count)| variance / count);
            let freedom =
                (a + b).powi(2) / (a * a / (sides[0].1 - 1.0) + b * b / (sides[1].1 - 1.0));
            Spread {
                standard_error: (a + b).sqrt(),
                // Without any variance the quotient is not a number, and `max` ignores it.
                freedom: freedom.max(runs - 1.0),
                runs,
            }
        });
        let mean = other.mean() - first.mean();
        mean.is_finite().then_some(Self { mean, spread })
    }

    /// Widened by Bonferroni's rule, so that 95% holds for all the comparisons together.
    pub fn interval(self, comparisons: usize) -> Option<(f64, f64)> {
        let spread = self.spread?;
        let half = student(spread.freedom, confidence(comparisons))? * spread.standard_error;
        Some((self.mean - half, self.mean + half))
    }

    /// For logarithms of time. A change that is certain to be within the margin is no difference.
    pub fn verdict(self, comparisons: usize, margin: Margin) -> Verdict {
        let edge = margin.fraction().ln_1p();
        match self.interval(comparisons) {
            Some((low, high)) if low >= -edge && high <= edge => Verdict::NoDifference,
            Some((low, _)) if low > 0.0 => Verdict::Slower,
            Some((_, high)) if high < 0.0 => Verdict::Faster,
            _ => Verdict::CannotTell,
        }
    }

    /// The rounds in all that would probably give a verdict, if the change and the noise stay as
    /// they were. `None` if the noise is unknown, or so large that no sensible number would.
    pub fn rounds_needed(self, comparisons: usize, margin: Margin) -> Option<u32> {
        let spread = self.spread?;
        // The interval must either leave out zero, or fit between the mean and the margin.
        let room = (self.mean.abs()).max(margin.fraction().ln_1p() - self.mean.abs());
        (spread.runs as u32 + 1..=MOST_ROUNDS).find(|&rounds| {
            let rounds = f64::from(rounds);
            let freedom = spread.freedom * (rounds - 1.0) / (spread.runs - 1.0);
            let error = spread.standard_error * (spread.runs / rounds).sqrt();
            let widths = student(freedom, confidence(comparisons)).zip(student(freedom, POWER));
            widths.is_some_and(|(interval, power)| (interval + power) * error <= room)
        })
    }
}

fn confidence(comparisons: usize) -> f64 {
    1.0 - ALPHA / 2.0 / comparisons.max(1) as f64
}

fn student(freedom: f64, probability: f64) -> Option<f64> {
    let distribution = StudentsT::new(0.0, 1.0, freedom).ok()?;
    Some(distribution.inverse_cdf(probability))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_interval(found: Option<(f64, f64)>, low: f64, high: f64) {
        let found = found.unwrap();
        assert!(
            (found.0 - low).abs() + (found.1 - high).abs() < 1e-3,
            "{found:?}"
        );
    }

    /// Student's sleep data, whose intervals every textbook gives.
    #[test]
    fn the_intervals_are_the_known_ones() {
        let first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0];
        let other = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4];
        let welch = Difference::unpaired(&first, &other).unwrap();
        assert_interval(welch.interval(1), -0.2055, 3.3655);
        let each = Vec::from_iter(first.iter().zip(other).map(|(a, b)| b - a));
        let paired = Difference::paired(&each).unwrap();
        assert_interval(paired.interval(1), 0.7001, 2.4599);
        // Five comparisons take the 99% interval.
        assert_interval(paired.interval(5), 0.3160, 2.8440);
    }

    #[test]
    fn each_verdict_has_its_interval() {
        for (changes, expected) in [
            (&[0.30, 0.32, 0.28][..], Verdict::Slower),
            (&[-0.30, -0.32, -0.28], Verdict::Faster),
            (&[0.010, 0.011, 0.012], Verdict::NoDifference),
            (&[0.0, 0.0], Verdict::NoDifference),
            (&[0.2, -0.1, 0.1], Verdict::CannotTell),
            (&[3.0], Verdict::CannotTell),
        ] {
            let found = Difference::paired(changes).unwrap();
            assert_eq!(found.verdict(1, Margin::default()), expected, "{changes:?}");
        }
        assert!(Difference::paired(&[]).is_none());
        let constant = Difference::unpaired(&[1.0, 1.0], &[2.0, 2.0]).unwrap();
        assert_interval(constant.interval(1), 1.0, 1.0);
    }

    fn simulate(random: &mut fastrand::Rng, rounds: u32, change: f64, noise: f64) -> Difference {
        let mut normal = || (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
        let changes = Vec::from_iter((0..rounds).map(|_| change + noise * normal()));
        Difference::paired(&changes).unwrap()
    }

    #[test]
    fn noise_alone_claims_an_effect_in_one_report_of_twenty_however_many_variants() {
        let random = &mut fastrand::Rng::with_seed(1);
        let claims = (0..1000).filter(|_| {
            let verdicts =
                [(); 4].map(|()| simulate(random, 6, 0.0, 0.15).verdict(4, Margin::default()));
            verdicts.contains(&Verdict::Faster) || verdicts.contains(&Verdict::Slower)
        });
        let claims = claims.count();
        assert!((25..=70).contains(&claims), "{claims}");
    }

    #[test]
    fn the_rounds_that_it_asks_for_do_give_a_verdict() {
        let unsure = Difference::paired(&[0.25, -0.05, 0.2, 0.0, 0.25, -0.05]).unwrap();
        assert_eq!(unsure.verdict(1, Margin::default()), Verdict::CannotTell);
        let rounds = unsure.rounds_needed(1, Margin::default()).unwrap();
        let random = &mut fastrand::Rng::with_seed(2);
        let found = (0..500).filter(|_| {
            simulate(random, rounds, 0.1, 0.148).verdict(1, Margin::default()) == Verdict::Slower
        });
        let found = found.count();
        assert!((375..=450).contains(&found), "{found} with {rounds}");
    }
}
