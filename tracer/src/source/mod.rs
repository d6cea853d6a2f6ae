//! Where records come from.

mod catalog;
pub mod ebpf;
