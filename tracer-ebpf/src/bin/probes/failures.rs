//! Counts what the probes could not read or had no room for. Under `-v`, logs it too.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use aya_log_ebpf::debug;
use pgstrace_ebpf::abi::counter::{Counter, Failures, LINES_PER_SECOND};

use crate::{
    asm::increment,
    memory::now,
    settings::{self, setting},
    tasks,
};

#[btf_map]
static COUNTERS: Array<Failures, { Counter::ALL.len() }> = Array::new();

/// Each counter's message, padded with spaces: the verifier must know the size of a log record.
#[unsafe(no_mangle)]
static MESSAGES: [[u8; 64]; Counter::ALL.len()] = {
    let (mut messages, mut index) = ([[b' '; _]; _], 0);
    while index < Counter::ALL.len() {
        let text = Counter::ALL[index].message().as_bytes();
        messages[index]
            .split_at_mut(text.len())
            .0
            .copy_from_slice(text);
        index += 1;
    }
    messages
};

/// Stands for the pid of the running process.
const RUNNING: u32 = 0;

#[inline(always)]
pub fn count(counter: Counter) {
    count_for(counter, RUNNING);
}

/// For a failure that concerns another process than the running one.
#[inline(always)]
pub fn count_for(counter: Counter, pid: u32) {
    core::hint::cold_path();
    count_failure(counter as u32, pid);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_failure(counter: u32, pid: u32) -> u64 {
    let Some(failures) = COUNTERS.get_ptr_mut(counter) else {
        return 0;
    };
    // SAFETY: a map value outlives the program run, and each field is one aligned word.
    let failures = unsafe { &mut *failures };
    increment(&mut failures.count);
    if setting(|settings| &settings.logs) != 0 && may_log(failures) {
        log(counter, pid);
    }
    0
}

/// CPUs that fail at the same moment can pass the limit by a few lines.
#[inline(always)]
fn may_log(failures: &mut Failures) -> bool {
    let second = now() / 1_000_000_000;
    if failures.second < second {
        (failures.second, failures.lines) = (second, 0);
    }
    if failures.lines >= LINES_PER_SECOND {
        increment(&mut failures.suppressed);
        return false;
    }
    increment(&mut failures.lines);
    true
}

/// Logs a fixed message and a pid, so no text of the server's can reach the log.
#[inline(always)]
fn log(counter: u32, pid: u32) -> Option<()> {
    // SAFETY: it is a whole `str`, followed by spaces.
    let message = unsafe { str::from_utf8_unchecked(MESSAGES.get(counter as usize)?) };
    let pid = match pid {
        RUNNING => settings::server()
            .and_then(tasks::current_ids)
            .map(|ids| ids.tgid),
        other => Some(other),
    };
    match pid {
        Some(pid) => debug!((), "probes: pid {}: {}", pid, message),
        // An io_uring request can complete while a process in another PID namespace runs.
        None => debug!((), "probes: pid unknown: {}", message),
    }
    Some(())
}
