//! What is drawn from a profile before it is shown.

pub mod answers;
pub mod assertion;
pub mod check;
pub mod diff;
pub mod explain;
pub mod findings;
pub mod handoffs;
pub mod notes;
pub mod quantity;
pub mod selection;
