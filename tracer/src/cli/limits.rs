//! The flags that bound what a trace with eBPF holds.

use clap::value_parser;

use crate::source::ebpf::Limits;

#[derive(clap::Args)]
#[command(next_help_heading = "Memory")]
pub struct LimitFlags {
    /// The size of the kernel's tables. Raise it if the report says that they were full
    #[arg(long, value_name = "N", default_value_t = Limits::DEFAULT.cells)]
    #[arg(value_parser = value_parser!(u32).range(1..=1 << 24))]
    cells: u32,
    /// With eBPF: tell this many queries apart, at up to about 10kB each, and sum later ones as overflow
    #[arg(long, value_name = "N", default_value_t = Limits::DEFAULT.queries)]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    max_queries: u32,
    /// The kernel's buffer for texts and events, in kB. Raise it if the report says that they were lost
    #[arg(long, value_name = "KB", default_value_t = Limits::DEFAULT.buffer_kb)]
    #[arg(value_parser = value_parser!(u32).range(4..=1 << 20))]
    buffer: u32,
    /// Only tests have a use for smaller tables than the defaults
    #[arg(long, hide = true, value_parser = value_parser!(u32).range(1..=1 << 18))]
    max_tasks: Option<u32>,
    #[arg(long, hide = true, default_value_t = Limits::DEFAULT.io_uring_requests)]
    #[arg(value_parser = value_parser!(u32).range(1..=1 << 20))]
    max_ring_requests: u32,
}

impl LimitFlags {
    pub fn limits(&self) -> Limits {
        Limits {
            cells: self.cells,
            queries: self.max_queries,
            buffer_kb: self.buffer,
            tasks: self.max_tasks,
            io_uring_requests: self.max_ring_requests,
        }
    }
}
