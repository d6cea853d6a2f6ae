//! The maps and load-time settings, and safe access to them. Sizes of 1 are set by the loader.

use aya_ebpf::{
    bindings::{BPF_RB_NO_WAKEUP, bpf_pidns_info},
    btf_maps::{Array, ArrayOfMaps, HashMap, LruHashMap, PerCpuArray},
    helpers::bpf_get_ns_current_pid_tgid,
    macros::{btf_map, map},
    maps::RingBuf,
};
use pgstrace_ebpf::{
    cell::{Cell, CellKey},
    charge::Charge,
    config::{KernelLayout, Phase, SYSCALL_SLOTS, Server, Settings, SyscallTraits},
    counter::Counter,
    task::{Slot, Task},
};

use crate::{io_worker::Straggler, statement::Announcement, text::Scratch, wire::Name};

#[unsafe(no_mangle)]
static SETTINGS: Settings = bytemuck::zeroed();

/// Too large for the stack, so new tasks are copied from here.
#[unsafe(no_mangle)]
pub static BLANK_TASK: Task = bytemuck::zeroed();

#[btf_map]
static SERVER: Array<Server, 1> = Array::new();

/// By thread id in the server's PID namespace.
#[btf_map]
pub static TASKS: HashMap<u32, Task, 1> = HashMap::new();

#[btf_map]
static SLOTS: Array<Slot, 1> = Array::new();

/// User space swaps the inner table each interval, and the kernel then waits for its writers.
#[btf_map]
pub static CELLS: ArrayOfMaps<CellTable, 1> = ArrayOfMaps::new();

// Declared here because Linux 6.1 accepts an inner table only if it has BTF, as its template has.
#[btf_map]
static CELLS_A: CellTable = HashMap::new();
#[btf_map]
static CELLS_B: CellTable = HashMap::new();

type CellTable = HashMap<CellKey, Cell, 1>;

#[btf_map]
pub static CELLS_USED: Array<u64, 1> = Array::new();

/// Statement keys that user space has been told about. An evicted key is only told again.
#[btf_map]
pub static ANNOUNCED: LruHashMap<Charge, Announcement, 32768> = LruHashMap::new();

/// The keys of long prepared statements.
#[btf_map]
pub static PREPARED: LruHashMap<Name, Charge, 16384> = LruHashMap::new();

/// By the address of the I/O handle.
#[btf_map]
pub static STRAGGLERS: LruHashMap<u64, Straggler, 8192> = LruHashMap::new();

#[btf_map]
static COUNTERS: Array<u64, { Counter::ALL.len() }> = Array::new();

#[btf_map]
static SCRATCH: PerCpuArray<Scratch, 1> = PerCpuArray::new();

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(1, 0);

#[map]
pub static SLOW_CALLS: RingBuf = RingBuf::with_byte_size(1, 0);

/// User space polls the rings, so a backend never pays for waking it.
pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;

/// Reads a load-time setting. The compiler must not fold it to the zero in the object.
#[inline(always)]
pub fn setting<T: Copy>(field: impl FnOnce(&Settings) -> &T) -> T {
    // SAFETY: a reference is valid for a read.
    unsafe { core::ptr::read_volatile(field(&SETTINGS)) }
}

#[inline(always)]
pub fn offset(field: impl FnOnce(&KernelLayout) -> &u32) -> u64 {
    setting(|settings| field(&settings.kernel)).into()
}

#[inline(always)]
pub fn traits_of(syscall: u64) -> SyscallTraits {
    let index = opaque(syscall.min(SYSCALL_SLOTS as u64 - 1)) as usize % SYSCALL_SLOTS;
    setting(|settings| &settings.syscalls[index])
}

/// Hides what the compiler knows of a value, so that it keeps the bounds check that follows.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: it copies a register to itself. Empty assembly would break the line information.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    value
}

/// The server, unless the trace is over.
#[inline(always)]
pub fn server() -> Option<&'static Server> {
    SERVER.get(0).filter(|it| it.phase != Phase::STOPPED)
}

/// The running thread's id, if it lives in the server's PID namespace.
#[inline(always)]
pub fn current_tid(server: &Server) -> Option<u32> {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let (device, inode) = (server.namespace_device, server.namespace_inode);
    // SAFETY: `ids` is writable and as long as the size passed.
    let status = unsafe { bpf_get_ns_current_pid_tgid(device, inode, &mut ids, 8) };
    (status == 0).then_some(ids.pid)
}

/// The running thread's entry, if it is one of the server's.
#[inline(always)]
pub fn current_task(server: &Server) -> Option<&'static mut Task> {
    task(current_tid(server)?)
}

#[inline(always)]
pub fn task(tid: u32) -> Option<&'static mut Task> {
    // SAFETY: a map value outlives the program run, and only the task itself (or its parent,
    // before it first runs) touches its entry.
    TASKS.get_ptr_mut(tid).map(|task| unsafe { &mut *task })
}

#[inline(always)]
pub fn slot(number: u32) -> Option<&'static mut Slot> {
    // SAFETY: a map value outlives the program run. Each field is one aligned word or byte, so a
    // reader on another CPU sees an old or a new value and never a mixture.
    SLOTS.get_ptr_mut(number).map(|slot| unsafe { &mut *slot })
}

#[inline(always)]
pub fn scratch() -> Option<&'static mut Scratch> {
    // SAFETY: only the entry program uses it, and the kernel never nests a program on one CPU.
    SCRATCH.get_ptr_mut(0).map(|it| unsafe { &mut *it })
}

#[inline(always)]
pub fn increment(word: *mut u64) {
    // SAFETY: callers pass a map value. This is the one atomic instruction that Linux 5.10 has.
    unsafe { core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) word, in(reg) 1u64) };
}

#[inline(always)]
pub fn count(counter: Counter) {
    if let Some(word) = COUNTERS.get_ptr_mut(counter as u32) {
        increment(word);
    }
}

/// Sends an event, and says whether there was room.
#[inline(always)]
pub fn emit<T: bytemuck::Pod>(event: &T) -> bool {
    let sent = EVENTS.output::<T>(event, QUIETLY).is_ok();
    if !sent {
        count(Counter::EventDropped);
    }
    sent
}
