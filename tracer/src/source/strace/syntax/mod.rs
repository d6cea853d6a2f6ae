//! The forms that strace's output takes. Nothing here remembers an earlier line.

pub mod arguments;
pub mod line;
mod number;
pub mod remark;
pub mod table;
