//! The parts that a query's wall time is split into. The probes use them too, so they declare them.

pub use pgstrace_ebpf::abi::part::{Part, PartGroup};
