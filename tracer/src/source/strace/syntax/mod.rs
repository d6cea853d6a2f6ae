//! The forms that strace's output takes. Nothing here remembers an earlier line.

pub mod arguments;
pub mod line;
pub mod names;
pub mod notice;
pub mod number;
pub mod perf_table;
pub mod table;
