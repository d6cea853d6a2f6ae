//! What user space tells the probes. Every number that depends on the kernel, the CPU
//! architecture or the PostgreSQL version arrives here, so one object serves them all.

use bytemuck::{Pod, Zeroable};

use super::part::EventParts;
use crate::rules::file_class::FileClass;

/// How many disks can lie under the WAL, as in a RAID set.
pub const WAL_DISKS: usize = 32;

/// Syscall numbers from here on share the last entry of [`Settings::syscalls`].
pub const SYSCALL_SLOTS: usize = 1024;

/// Fixed when the probes load.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    pub kernel: KernelLayout,
    /// Non-zero under `-v`.
    pub logs: u64,
    /// Non-zero if a task can be preempted in the middle of a probe.
    pub preemptible: u64,
    /// Calls this long are reported one by one.
    pub slow_ns: u64,
    /// Non-zero if every call is reported too.
    pub lists_calls: u64,
    /// Once the shared table has this many cells, new statements and processes share overflow
    /// cells.
    pub shared_cell_limit: u64,
    /// The size of each CPU's own table.
    pub cells_per_cpu: u64,
    /// Non-zero unless the user picked single backends.
    pub whole_cluster: u64,
    /// Non-zero if every syscall is traced. Without that, nothing that spans calls is measured.
    pub measures: u64,
    /// The address of each process's title, if nothing else of the server can be read. Otherwise 0.
    pub title: u64,
    /// The start of the postmaster's title. A child has that title until it knows its role.
    pub inherited_title: [u64; 2],
    /// The kernel's `dev_t` of each disk whose requests may be a WAL sync's. The rest are 0.
    pub wal_disks: [u32; WAL_DISKS],
    /// The same for the devices that the WAL's filesystem is on: those disks, or a layer above them.
    pub wal_devices: [u32; WAL_DISKS],
    pub syscalls: [SyscallTraits; SYSCALL_SLOTS],
}

/// Byte offsets into kernel structs, named `struct_member`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct KernelLayout {
    /// The first four syscall arguments in `pt_regs`.
    pub arguments: [u32; 4],
    pub task_tid: u32,
    pub task_tgid: u32,
    pub task_files: u32,
    pub task_thread_pid: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub files_fdt: u32,
    pub fdtable_max_fds: u32,
    pub fdtable_fd: u32,
    pub file_inode: u32,
    pub file_dentry: u32,
    pub inode_mode: u32,
    pub dentry_name: u32,
    pub dentry_parent: u32,
    pub file_flags: u32,
    pub task_flags: u32,
    pub task_exit_code: u32,
    /// The syscall's number in `pt_regs`.
    pub syscall_number: u32,
    /// 0 in a kernel without I/O accounting.
    pub task_read_bytes: u32,
    /// 0 in a kernel without scheduler statistics.
    pub task_run_delay: u32,
    /// Not an offset: non-zero if a probe may load from the running task with no helper call.
    pub has_typed_task: u32,
    pub scheduler: SchedulerLayout,
    pub block: BlockLayout,
    pub io_uring: IoUringLayout,
}

/// Members of `task_struct`. All zero in a kernel without scheduler statistics.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SchedulerLayout {
    pub last_arrival: u32,
    pub previous_runtime: u32,
    pub voluntary_switches: u32,
    pub padding: u32,
}

/// All zero unless the block layer's probes are attached.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct BlockLayout {
    pub bio_bdev: u32,
    pub bio_opf: u32,
    pub bdev_disk: u32,
    pub request_queue: u32,
    pub request_flags: u32,
    pub request_bio: u32,
    pub queue_disk: u32,
    pub disk_major: u32,
    pub disk_minor: u32,
    /// Not an offset: the flags that mark a write that someone waits for.
    pub awaited_flags: u32,
    pub bio_size: u32,
    /// Not an offset: the flag of a write that asks for a cache flush first.
    pub preflush_flag: u32,
}

/// All zero unless io_uring's probes are attached.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct IoUringLayout {
    pub request_opcode: u32,
    pub request_fd: u32,
    pub request_result: u32,
    pub request_position: u32,
}

/// What the probes need to know about one syscall.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct SyscallTraits(pub u32);

impl SyscallTraits {
    pub const TRACED: Self = Self(1);
    /// The first argument is a descriptor.
    pub const TAKES_FD: Self = Self(1 << 1);
    pub const RETURNS_FD: Self = Self(1 << 2);
    pub const RETURNS_BYTES: Self = Self(1 << 3);
    /// The third argument is the number of bytes that the call is about.
    pub const TAKES_LENGTH: Self = Self(1 << 4);
    /// The fourth argument is a file offset.
    pub const POSITIONED: Self = Self(1 << 5);
    pub const RECEIVES: Self = Self(1 << 6);
    pub const SENDS: Self = Self(1 << 7);
    /// Closes the descriptor in its first argument.
    pub const CLOSES_FD: Self = Self(1 << 8);
    /// May close or replace other descriptors.
    pub const CLOSES_ANY: Self = Self(1 << 9);
    /// Waits for any of several descriptors.
    pub const POLLS: Self = Self(1 << 10);
    pub const READS: Self = Self(1 << 11);
    pub const WRITES: Self = Self(1 << 12);
    pub const ADVISES: Self = Self(1 << 13);
    pub const SYNCS: Self = Self(1 << 14);
    /// Sends its second argument to the process in its first.
    pub const SIGNALS: Self = Self(1 << 15);
    pub const FUTEX: Self = Self(1 << 16);
    pub const SLEEPS: Self = Self(1 << 17);
    pub const ENTERS_IO_URING: Self = Self(1 << 18);
    /// Can block until another process acts, or a time has passed.
    pub const WAITS: Self = Self(1 << 19);
    pub const SEEKS: Self = Self(1 << 20);

    /// Whether a call on such a file can fetch from storage, and so has device bytes.
    #[inline(always)]
    pub fn fetches(self, file: FileClass) -> bool {
        self.has(Self::ADVISES.with(Self::ENTERS_IO_URING))
            || self.has(Self::READS) && file.is_storage()
    }

    #[inline(always)]
    pub const fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[must_use]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// How far the trace has come.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Phase(u64);

impl Phase {
    /// Processes are followed, but nothing is counted.
    pub const PREPARING: Self = Self(0);
    pub const RECORDING: Self = Self(1);
    /// Nothing changes any more, so calls in flight can be read.
    pub const STOPPED: Self = Self(2);
}

/// The traced server. It lives in a map because it changes while the probes run.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Server {
    pub phase: Phase,
    /// Which of each CPU's two tables is being filled: 0 or 1.
    pub side: u64,
    /// When recording began.
    pub started_ns: u64,
    /// When the tables were last swapped, or 0.
    pub interval_started_ns: u64,
    /// The wall clock minus the probes' clock.
    pub unix_offset_ns: u64,
    /// The server's PID namespace. Tasks go by their ids in it, as in `pg_stat_activity`.
    pub namespace_device: u64,
    pub namespace_inode: u64,
    pub globals: Globals,
    pub layout: StructLayout,
    pub aio: Aio,
    pub event_parts: EventParts,
}

/// Addresses of PostgreSQL's globals, which all of a cluster's processes share through fork.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Globals {
    pub backend_type: u64,
    pub status: u64,
    pub port: u64,
    /// `MyProcNumber`, or `MyBackendId` before 17.
    pub slot: u64,
    pub leader_slot: u64,
    pub bgworker: u64,
    pub wait_event: u64,
    pub query_string: u64,
    pub error_context: u64,
    pub exiting: u64,
    /// `InterruptHoldoffCount`.
    pub interrupt_holdoffs: u64,
    /// `pgWalUsage.wal_bytes`.
    pub wal_bytes: u64,
    pub standard_strings: u64,
    /// `namespace_search_path`.
    pub search_path: u64,
    pub compute_query_id: u64,
    pub query_id_enabled: u64,
    /// `XactLastRecEnd`.
    pub last_record_end: u64,
    /// `XactLastCommitEnd`.
    pub last_commit_end: u64,
    /// The session's replication origin, and the time of its last commit with a transaction id.
    /// Both are 0 if the server does not export them.
    pub origin: u64,
    pub commit_time: u64,
    pub synchronous_commit: u64,
    pub commit_delay: u64,
    pub effective_io_concurrency: u64,
    pub maintenance_io_concurrency: u64,
    /// 0 before 17.
    pub io_combine_limit: u64,
    /// The lowest of those three addresses, if one read of [`READ_SETTINGS_BYTES`] from there gets
    /// all three values. Otherwise 0.
    pub read_settings: u64,
}

pub const READ_SETTINGS_BYTES: u64 = 16;

/// The most of a status entry or an I/O handle that the probes can read.
pub const SNAPSHOT_BYTES: usize = 512;

/// Offsets, sizes and enum values of one PostgreSQL major version.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StructLayout {
    pub status_size: u32,
    pub status_activity_start: u32,
    pub status_database: u32,
    pub status_state: u32,
    pub status_activity: u32,
    pub status_query_id: u32,
    /// `track_activity_query_size`.
    pub activity_size: u32,
    pub port_socket: u32,
    pub port_database: u32,
    pub port_user: u32,
    pub port_host: u32,
    pub bgworker_type: u32,
    pub type_client: u32,
    pub type_bgworker: u32,
    pub type_io_worker: u32,
    pub client_read: u32,
    /// Where a logical WAL sender waits for work, although the class is not `Activity`.
    pub wal_sender_wait: u32,
    pub type_autovacuum: u32,
    pub type_checkpointer: u32,
    /// How much of a status entry it takes to hold the members above.
    pub status_needed: u32,
    pub status_transaction_start: u32,
    pub status_application: u32,
    pub padding: u32,
    /// Non-zero if the status entry has a plan id.
    pub reports_plans: u32,
    /// `BackendState` values, by number.
    pub states: [State; 8],
}

/// A `BackendState`, free of any one version's numbering.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct State(u8);

impl State {
    pub const STARTING: Self = Self(0);
    pub const RUNNING: Self = Self(1);
    pub const IDLE: Self = Self(2);
    pub const IDLE_IN_TRANSACTION: Self = Self(3);
    pub const FASTPATH: Self = Self(4);
    /// `track_activities` is off.
    pub const UNTRACKED: Self = Self(5);

    #[inline(always)]
    pub fn is_idle(self) -> bool {
        self == Self::IDLE || self == Self::IDLE_IN_TRANSACTION
    }
}

/// The asynchronous I/O handles. All zero unless the server has io workers.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Aio {
    pub handles: u64,
    /// The address of `pgaio_my_backend`.
    pub my_backend: u64,
    pub handle_count: u32,
    pub handles_per_backend: u32,
    pub handle_size: u32,
    pub handle_generation: u32,
    pub handle_fd: u32,
    pub handle_offset: u32,
    pub backend_in_flight: u32,
    pub error_context_arg: u32,
}
