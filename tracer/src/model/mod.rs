//! The plain data that a trace is made of.

pub mod activity;
pub mod calls;
pub mod client;
pub mod cost;
pub mod errno;
pub mod heat;
pub mod histogram;
pub mod latency;
pub mod locks;
pub mod long_time;
pub mod measure;
pub mod ongoing;
pub mod part;
pub mod quality;
pub mod recent_time;
pub mod record;
pub mod role;
pub mod runs;
pub mod statistics;
pub mod storage;
pub mod sums;
pub mod syscall;
pub mod time_range;
pub mod transaction;
