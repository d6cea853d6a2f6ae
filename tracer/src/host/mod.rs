//! The machine: its kernel, processes and binaries. Nothing here knows of PostgreSQL.

pub mod btf;
pub mod cgroup;
pub mod clock;
pub mod constants;
pub mod directory;
pub mod disk;
pub mod elf;
pub mod invocation;
pub mod kernel;
pub mod launch;
pub mod memory;
pub mod page_cache;
pub mod privilege;
pub mod process;
pub mod ptrace;
pub mod sudo;
pub mod syscall_table;
pub mod usage;
pub mod volume;
