//! Pure decisions on plain values, which the probes and the strace source both make.

pub mod bucket;
pub mod file_class;
pub mod part;
pub mod shape;
pub mod stopwatch;
