//! A ratio of two means, and how sure it is.

use std::fmt;

pub struct Estimate {
    ratio: f64,
    /// Half the width of the 95% confidence interval.
    margin: f64,
}

impl Estimate {
    /// From pairs of a numerator and a denominator, by the delta method.
    pub fn of_ratio(pairs: &[(f64, f64)]) -> Self {
        let count = pairs.len() as f64;
        let below: f64 = pairs.iter().map(|(_, denominator)| denominator).sum();
        let ratio = pairs.iter().map(|(numerator, _)| numerator).sum::<f64>() / below;
        let squares = pairs
            .iter()
            .map(|(numerator, denominator)| (numerator - ratio * denominator).powi(2));
        let variance = squares.sum::<f64>() / (count - 1.0);
        let margin = student(pairs.len() - 1) * (variance / count).sqrt() / (below / count);
        Self { ratio, margin }
    }
}

/// The 97.5th percentile of Student's t distribution.
fn student(degrees_of_freedom: usize) -> f64 {
    const FEW: [f64; 5] = [f64::INFINITY, 12.706, 4.303, 3.182, 2.776];
    let n = degrees_of_freedom as f64;
    // The first terms of its expansion around the normal distribution.
    let many = 1.96 + 2.372 / n + 2.823 / n.powi(2) + 2.556 / n.powi(3);
    FEW.get(degrees_of_freedom).copied().unwrap_or(many)
}

impl fmt::Display for Estimate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.3} ±{:.3}", self.ratio, self.margin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percentiles_are_the_tabulated_ones() {
        for (degrees, tabulated) in [(5, 2.571), (10, 2.228), (19, 2.093), (60, 2.000)] {
            assert!((student(degrees) - tabulated).abs() < 0.005, "{degrees}");
        }
    }

    #[test]
    fn drift_that_both_sides_share_is_no_uncertainty() {
        let drifting = [(90.0, 100.0), (180.0, 200.0), (45.0, 50.0)];
        assert_eq!(Estimate::of_ratio(&drifting).to_string(), "0.900 ±0.000");
        // The standard error of 8, 9 and 10 is 0.577.
        let scattered = [(8.0, 10.0), (9.0, 10.0), (10.0, 10.0)];
        assert_eq!(Estimate::of_ratio(&scattered).to_string(), "0.900 ±0.248");
    }
}
