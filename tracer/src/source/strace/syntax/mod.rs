//! The forms that strace's output takes. Nothing here remembers an earlier line.

pub mod arguments;
pub mod line;
pub mod notice;
mod number;
pub mod table;
