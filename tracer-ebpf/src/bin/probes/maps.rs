//! The maps and load-time settings, and safe access to them. Sizes of 1 are set by the loader.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_RB_NO_WAKEUP},
    btf_maps::{Array, ArrayOfMaps, HashMap, LruHashMap, PerCpuArray, Stack},
    macros::{btf_map, map},
    maps::RingBuf,
};
use pgstrace_ebpf::{
    abi::{
        cell::{Cell, CellKey, Place},
        config::{KernelLayout, Phase, SYSCALL_SLOTS, Server, Settings, SyscallTraits},
        counter::Counter,
        event::SLOWEST_TRIPS,
        owner::OwnerKey,
        task::{Slot, Task, TaskNumber},
    },
    rules::{clock::Clock, file_class::FileId},
};

use crate::{
    budget::Floors,
    io_worker::Straggler,
    ring::{RingRequest, RingThread},
    snapshot,
    statement::{Announced, Announcement},
    sync::SyncWatch,
    tasks::{VERDICT_SLOTS, Verdict},
    text::Hasher,
    wire::Name,
};

#[unsafe(no_mangle)]
static SETTINGS: Settings = bytemuck::zeroed();

/// Too large for the stack, so new tasks are copied from here.
#[unsafe(no_mangle)]
pub static BLANK_TASK: Task = bytemuck::zeroed();

#[btf_map]
static SERVER: Array<Server, 1> = Array::new();

#[btf_map]
pub static TASKS: Array<Task, 1> = Array::new();

/// By thread id in the server's PID namespace.
#[btf_map]
pub static NUMBERS: HashMap<u32, TaskNumber, 1> = HashMap::new();

#[btf_map]
pub static FREE_NUMBERS: Stack<TaskNumber, 1> = Stack::new();

/// What `NUMBERS` said of the threads that ran lately, by the low bits of the kernel's ids.
#[btf_map]
pub static VERDICTS: Array<Verdict, VERDICT_SLOTS> = Array::new();

#[btf_map]
static SLOTS: Array<Slot, 1> = Array::new();

/// Two tables for each CPU. User space maps it, and empties the side that is not being filled.
#[btf_map]
pub static PLACES: Array<Place, 1, { BPF_F_MMAPABLE as usize }> = Array::new();

/// The shared table. User space swaps the inner one, and the kernel then waits for its writers.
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
pub static ANNOUNCED: LruHashMap<OwnerKey, Announcement, 32768> = LruHashMap::new();

/// The keys of long prepared statements.
#[btf_map]
pub static PREPARED: LruHashMap<Name, OwnerKey, 16384> = LruHashMap::new();

/// By the address of the I/O handle.
#[btf_map]
pub static STRAGGLERS: LruHashMap<u64, Straggler, 8192> = LruHashMap::new();

/// Relation files whose path user space has been told.
#[btf_map]
pub static NAMED_FILES: LruHashMap<FileId, u8, 16384> = LruHashMap::new();

/// When a place in a file was advised, until it is read.
#[btf_map]
pub static ADVISED: LruHashMap<u64, u64, 32768> = LruHashMap::new();

/// The durations of each statement's slowest round trips, slowest first.
#[btf_map]
pub static SLOWEST: LruHashMap<OwnerKey, [u64; SLOWEST_TRIPS], 24576> = LruHashMap::new();

/// By the address of the kernel's request.
#[btf_map]
pub static RING_REQUESTS: HashMap<u64, RingRequest, 1> = HashMap::new();

#[btf_map]
pub static RING_THREAD: PerCpuArray<RingThread, 1> = PerCpuArray::new();

/// The number of the sync that a bio or a request belongs to, by its address.
#[btf_map]
pub static SYNC_OPERATIONS: LruHashMap<u64, u64, 4096> = LruHashMap::new();

/// What the whole cluster has one of.
#[repr(C)]
pub struct Cluster {
    /// Non-zero once any read has been advised. Many servers never do that.
    pub has_advice: u64,
    /// Runs while the checkpointer syncs a file.
    pub checkpoint: Clock,
    pub sync: SyncWatch,
    /// How long all io workers together have been busy. Last, as its cache line is contended.
    pub pool_busy_ns: u64,
}

#[btf_map]
static CLUSTER: Array<Cluster, 1> = Array::new();

#[btf_map]
static COUNTERS: Array<u64, { Counter::ALL.len() }> = Array::new();

/// Only the exit program uses it.
#[btf_map]
pub static FLOORS: PerCpuArray<Floors, 1> = PerCpuArray::new();

/// What the entry program keeps for each CPU.
#[repr(C)]
pub struct Scratch {
    pub snapshot: snapshot::Bytes,
    pub hasher: Hasher,
    pub announced: Announced,
}

#[btf_map]
static SCRATCH: PerCpuArray<Scratch, 1> = PerCpuArray::new();

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(1, 0);

#[map]
pub static SLOW_CALLS: RingBuf = RingBuf::with_byte_size(1, 0);

#[map]
pub static SINGLE_CALLS: RingBuf = RingBuf::with_byte_size(1, 0);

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

#[inline(always)]
pub fn slot(number: u32) -> Option<&'static mut Slot> {
    // SAFETY: a map value outlives the program run. Each field is one aligned word or byte, so a
    // reader on another CPU sees an old or a new value and never a mixture.
    SLOTS.get_ptr_mut(number).map(|slot| unsafe { &mut *slot })
}

#[inline(always)]
pub fn cluster() -> Option<&'static mut Cluster> {
    // SAFETY: as for a slot.
    CLUSTER.get_ptr_mut(0).map(|it| unsafe { &mut *it })
}

#[inline(always)]
pub fn scratch() -> Option<&'static mut Scratch> {
    // SAFETY: only the entry program uses it, and the kernel never nests a program on one CPU.
    SCRATCH.get_ptr_mut(0).map(|it| unsafe { &mut *it })
}

#[inline(always)]
pub fn increment(word: *mut u64) {
    add_atomically(word, 1);
}

#[inline(always)]
pub fn add_atomically(word: *mut u64, more: u64) {
    // SAFETY: callers pass a map value. This is the one atomic instruction that Linux 5.10 has.
    unsafe { core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) word, in(reg) more) };
}

/// Notes that something that a clock times began (1) or ended (-1). Two CPUs that do so at once
/// can count one stretch twice, so readers cap what they take from a clock.
#[inline(always)]
pub fn step(clock: &mut Clock, now_ns: u64, change: i64) {
    let ran_ns = clock.running_ns(now_ns);
    clock.changed_ns = now_ns;
    add_atomically(&mut clock.elapsed_ns, ran_ns);
    add_atomically(&mut clock.in_progress, change.cast_unsigned());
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
