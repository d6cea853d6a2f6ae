//! What is drawn from a profile before it is shown.

pub mod notes;
pub mod selection;
