//! Keeps two runs of one program from using a CPU's cells and buffers at the same time.
//!
//! From Linux 7.0 a task can be preempted in the middle of a probe. Up to 7.3 at least, the kernel
//! then skips other tasks' runs of that program on that CPU. It does not promise to, so the probes
//! do the same themselves.

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use pgstrace_ebpf::{
    abi::counter::{Counter, Exclusive},
    usually,
};

use crate::{asm::add_atomically, failures::count, settings::setting};

/// How many runs of each program are under way on this CPU.
#[btf_map]
static RUNS: PerCpuArray<u64, { Exclusive::COUNT }> = PerCpuArray::new();

#[inline(always)]
pub fn is_possible() -> bool {
    usually(setting(|settings| &settings.preemptible) != 0)
}

/// Calls `run`, unless another task is in the middle of `program` on this CPU. That is a loss.
#[inline(always)]
pub fn exclusively(program: Exclusive, run: impl FnOnce() -> Option<()>) {
    if !is_possible() || add_runs(program, 1) == Some(1) {
        run();
    } else {
        count(Counter::RunSkipped);
    }
    if is_possible() {
        add_runs(program, -1);
    }
}

/// Returns the new number. A task cannot move to another CPU during a probe.
#[inline(always)]
fn add_runs(program: Exclusive, change: i64) -> Option<u64> {
    let runs = RUNS.get_ptr_mut(program as u32)?;
    add_atomically(runs, change.cast_unsigned());
    // SAFETY: a map value outlives the program run, and this one is a single aligned word.
    Some(unsafe { runs.read() })
}
