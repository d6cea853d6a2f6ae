//! Pure decisions on plain values, which the probes and the strace source both make.

pub mod adjacency;
pub mod bucket;
pub mod commit;
pub mod file_class;
pub mod folding;
pub mod owner;
pub mod part;
pub mod path;
pub mod pipeline;
pub mod reply;
pub mod requests;
pub mod round_trip;
pub mod scanner;
pub mod scheduling;
pub mod shape;
pub mod stopwatch;
pub mod transaction;
pub mod unmapped;
