//! The benchmark's baselines. pgstrace itself never loads these programs.

use aya_ebpf::{
    btf_maps::Array,
    helpers::{bpf_get_current_pid_tgid, bpf_get_current_uid_gid, bpf_get_smp_processor_id},
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use pgstrace_ebpf::{mix, rules::bucket};

use crate::memory::{now, pointer, user};

/// Set by the benchmark.
#[repr(C)]
#[derive(Clone, Copy)]
struct Target {
    /// The address of `MyBEEntry`, and the offset of the query id in what that points to.
    status: u64,
    query_id: u64,
    uid: u64,
    /// The calls of an idle backend, which need no read.
    idle_calls: [u64; 2],
}

#[unsafe(no_mangle)]
static BASELINE_TARGET: Target = Target {
    status: 0,
    query_id: 0,
    uid: 0,
    idle_calls: [0; 2],
};

#[repr(C)]
struct Thread {
    tid: u64,
    status: u64,
    query: u64,
    syscall: u64,
    started_ns: u64,
}

/// The benchmark gives both tables this size.
const ENTRIES: u32 = 1 << 16;

#[btf_map]
static BASELINE_THREADS: Array<Thread, 1> = Array::new();

#[btf_map]
static BASELINE_BUCKETS: Array<u64, 1> = Array::new();

/// What the hooks cost by themselves.
#[btf_tracepoint(function = "sys_enter")]
pub fn on_nothing(_: BtfTracePointContext) -> i32 {
    0
}

/// With `on_least_return`, a histogram for each query id and syscall, with one read of the server for
/// each reply and each call that is not the client's. Keys that collide are not told apart.
#[btf_tracepoint(function = "sys_enter")]
pub fn on_least_enter(context: BtfTracePointContext) -> i32 {
    let (target, syscall) = (target(), context.arg::<u64>(1));
    let Some(thread) = thread().filter(|thread| thread.status != 0) else {
        return 0;
    };
    if syscall != target.idle_calls[0] && syscall != target.idle_calls[1] {
        thread.query = user(thread.status + target.query_id).unwrap_or(0);
    }
    (thread.syscall, thread.started_ns) = (syscall, now());
    0
}

#[btf_tracepoint(function = "sys_exit")]
pub fn on_least_return(_: BtfTracePointContext) -> i32 {
    if let Some(thread) = thread().filter(|thread| thread.started_ns != 0) {
        let bucket = bucket::index_of(now() - core::mem::take(&mut thread.started_ns));
        // SAFETY: the helper takes no arguments and cannot fail.
        let cpu = unsafe { bpf_get_smp_processor_id() };
        let row = mix(thread.query, thread.syscall << 16 | u64::from(cpu)) as u32;
        if let Some(count) = BASELINE_BUCKETS.get_ptr_mut(row.wrapping_add(bucket.into()) % ENTRIES)
        {
            // SAFETY: a map value outlives the program run, and this one is a single aligned word.
            unsafe { *count += 1 };
        }
    }
    0
}

#[inline(always)]
fn target() -> Target {
    // SAFETY: a reference is valid for a read. Volatile, or the compiler would use the zeros above.
    unsafe { core::ptr::read_volatile(&BASELINE_TARGET) }
}

#[inline(always)]
fn thread() -> Option<&'static mut Thread> {
    let tid = bpf_get_current_pid_tgid() as u32;
    // SAFETY: a map value outlives the program run.
    let thread = unsafe { &mut *BASELINE_THREADS.get_ptr_mut(tid % ENTRIES)? };
    if thread.tid != u64::from(tid) {
        let is_owners = u64::from(bpf_get_current_uid_gid() as u32) == target().uid;
        thread.tid = tid.into();
        thread.status = if is_owners {
            pointer(target().status).unwrap_or(0)
        } else {
            0
        };
    }
    Some(thread)
}
