//! What a trace is made of. Nothing here does I/O.

pub mod calls;
pub mod fold;
mod grouping;
pub mod latency;
pub mod profile;
pub mod quality;
pub mod record;
pub mod role;
pub mod syscall;
