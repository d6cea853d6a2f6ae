//! The `repr(C)` types that cross between the kernel and user space.

pub mod cell;
pub mod config;
pub mod counter;
pub mod errno;
pub mod event;
pub mod measure;
pub mod owner;
pub mod part;
pub mod task;
