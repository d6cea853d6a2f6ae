//! Works out every figure and finding. Outputs only choose among them, and format them.

pub mod assertion;
mod bounds;
pub mod check;
pub mod comparison;
pub mod coverage;
pub mod diff;
pub mod experiment;
pub mod findings;
pub mod handoffs;
pub mod loss;
mod notes;
pub mod quantity;
pub mod selection;
pub mod summary;

/// `None` where there is nothing to divide by.
pub fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub fn total(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}
