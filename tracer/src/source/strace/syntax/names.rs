//! The names that tracers give to syscalls.

use crate::host::syscall_table;

/// The kernel's name for what an older strace or perf prints.
pub fn current(name: &str) -> &str {
    match name {
        "pread" => "pread64",
        "pwrite" => "pwrite64",
        "fadvise" => "fadvise64",
        other => other,
    }
}

pub fn is_known(name: &[u8]) -> bool {
    str::from_utf8(name).is_ok_and(|name| {
        name.starts_with("syscall_") || syscall_table::exists_anywhere(current(name))
    })
}
