//! What a trace is made of. Nothing here does I/O.

pub mod calls;
pub mod cost;
pub mod counters;
pub mod diagnosis;
pub mod fold;
mod grouping;
pub mod heat;
pub mod histogram;
pub mod latency;
pub mod leaders;
pub mod measure;
pub mod ongoing;
pub mod part;
pub mod profile;
mod pruning;
pub mod quality;
pub mod record;
pub mod role;
mod series_table;
pub mod statistics;
pub mod storage;
pub mod sums;
pub mod syscall;
mod tidying;
pub mod window;
