//! Reads a process's memory while it is held in a syscall, so that what is read belongs to that call.

use pgstrace_ebpf::rules::{commit::Progress, pipeline};

use super::{activity, activity::RawStatement, internals::Internals};
use crate::{
    host::{
        memory::{Address, Memory},
        process::HostPid,
    },
    model::{measure::ReadSettings, record::Pid, role::Role},
    pg::layout::BackendState,
};

/// The globals that show how far a backend is with a commit.
#[derive(Clone, Copy, Debug)]
pub struct WalProgress {
    /// `XactLastRecEnd`, which a commit ends by copying to `XactLastCommitEnd`.
    pub record_end: u64,
    commit_end: u64,
    commit_time: u64,
    times_each_commit: bool,
    synchronous_commit: u32,
    pub commit_delay: u32,
}

impl Progress for WalProgress {
    fn record_end(&self) -> u64 {
        self.record_end
    }

    fn commit_end(&self) -> u64 {
        self.commit_end
    }

    fn commit_time(&self) -> u64 {
        self.commit_time
    }

    fn times_each_commit(&self) -> bool {
        self.times_each_commit
    }

    fn is_asynchronous(&self) -> bool {
        self.synchronous_commit == 0
    }
}

/// Enough of a backend's row in `pg_stat_activity` to tell whether its statement has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub state: Option<BackendState>,
    pub activity_start: u64,
    transaction_start: u64,
    /// False for the processes that belong to no database, which never commit.
    pub has_database: bool,
    query_id: u64,
    change_count: u32,
    /// `debug_query_string`, which is set while the backend processes a message.
    message: Option<Address>,
}

impl Status {
    pub fn for_pipelines(self) -> pipeline::Status {
        pipeline::Status {
            change_count: self.change_count,
            is_running: self.state == Some(BackendState::Running),
            activity_start: self.activity_start,
            transaction_start: self.transaction_start,
            query_id: self.query_id,
        }
    }

    pub fn is_in_message(self) -> bool {
        self.message.is_some()
    }

    pub fn is_running(self) -> bool {
        self.is_in_message() || self.state == Some(BackendState::Running)
    }

    /// Whether the statement is still that of `earlier`, so that its text need not be read again.
    pub fn continues(self, earlier: Self) -> bool {
        let is_same =
            self.activity_start == earlier.activity_start && self.query_id == earlier.query_id;
        // Autovacuum changes its text without a new `activity_start`, so that alone is not enough.
        self == earlier || is_same && earlier.is_in_message() && self.message.is_none()
    }
}

/// One use of an asynchronous I/O handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IoRequest {
    handle: u64,
    generation: u64,
}

pub struct BackendMemory {
    memory: Memory,
    /// The address of its `PgBackendStatus` and its pid, once it has an entry.
    entry: Option<(Address, u32)>,
}

impl BackendMemory {
    pub fn open(pid: HostPid) -> Option<Self> {
        let memory = Memory::of(pid).ok()?;
        Some(Self {
            memory,
            entry: None,
        })
    }

    pub fn role(&self, server: &Internals) -> Option<Role> {
        activity::role(server, &self.memory)
    }

    pub fn wait_event(&self, server: &Internals) -> Option<u32> {
        self.memory
            .read(self.memory.pointer(server.globals.wait_event)?)
    }

    /// `None` while the process has no status entry of its own.
    pub fn status(&mut self, server: &Internals) -> Option<Status> {
        let (memory, offsets) = (&self.memory, &server.layout.status);
        let (entry, pid) = match self.entry {
            Some(known) => known,
            None => (
                memory.pointer(server.globals.status)?,
                memory.read(server.globals.pid)?,
            ),
        };
        // While a process starts or exits, the entry may be another process's.
        let row = memory
            .bytes(entry, offsets.size as usize)
            .filter(|row| field(row, offsets.pid) == Some(pid))?;
        self.entry = Some((entry, pid));
        Some(Status {
            state: server
                .layout
                .states
                .get(&field(&row, offsets.state)?)
                .copied(),
            activity_start: field(&row, offsets.activity_start)?,
            transaction_start: field(&row, offsets.transaction_start())?,
            has_database: field::<u32>(&row, offsets.database)? != 0,
            query_id: field(&row, offsets.query_id)?,
            change_count: field(&row, 0)?,
            message: memory.pointer(server.globals.query_string),
        })
    }

    /// The current or last statement. `None` if it changed while being read, which can happen when
    /// the process is not held in a call.
    pub fn statement(&mut self, server: &Internals, status: Status) -> Option<RawStatement> {
        let found = activity::statement(
            server,
            &self.memory,
            self.entry?.0,
            (status.state, status.query_id),
        );
        found.filter(|_| {
            status.change_count.is_multiple_of(2) && self.status(server) == Some(status)
        })
    }

    pub fn is_exiting(&self, server: &Internals) -> bool {
        self.memory
            .read::<u8>(server.globals.exiting)
            .is_some_and(|flag| flag != 0)
    }

    pub fn client_socket(&self, server: &Internals) -> Option<u32> {
        let port = self.memory.pointer(server.globals.port)?;
        self.memory.read(port.plus(server.layout.port_socket))
    }

    pub fn wal(&self, server: &Internals) -> Option<WalProgress> {
        let (memory, globals) = (&self.memory, &server.globals);
        let origin = globals.origin;
        Some(WalProgress {
            commit_time: origin.map_or(Some(0), |origin| memory.read(origin.commit_time))?,
            times_each_commit: origin.is_some_and(|origin| memory.read(origin.id) == Some(0u16)),
            record_end: memory.read(globals.last_record_end)?,
            commit_end: memory.read(globals.last_commit_end)?,
            synchronous_commit: memory.read(globals.synchronous_commit)?,
            commit_delay: memory.read(globals.commit_delay)?,
        })
    }

    pub fn read_settings(&self, server: &Internals) -> ReadSettings {
        let value = |address: Address| self.memory.read::<u32>(address)?.try_into().ok();
        ReadSettings {
            effective_io_concurrency: value(server.globals.effective_io_concurrency),
            maintenance_io_concurrency: value(server.globals.maintenance_io_concurrency),
            io_combine_limit: server.globals.io_combine_limit.and_then(value),
        }
    }

    /// The request that an io worker serves, and the process that made it. A worker keeps the handle
    /// in its error context, to name that process in errors.
    pub fn served_request(&self, server: &Internals) -> Option<(IoRequest, Pid)> {
        let (memory, aio, handles) = (&self.memory, server.layout.aio?, server.io_handles?);
        let context = memory.pointer(server.globals.error_context)?;
        let handle = memory.pointer(context.plus(aio.error_context_arg))?;
        let distance = handle.0.checked_sub(handles.first.0)?;
        let size = u64::from(aio.size);
        if distance % size != 0 || distance / size >= handles.count.into() {
            return None;
        }
        let fields = memory.bytes(handle, aio.size as usize)?;
        let request = IoRequest {
            handle: handle.0,
            generation: field(&fields, aio.generation)?,
        };
        // The status entries are one shared array, indexed by process number.
        let [own, owner] = [
            memory.read::<u32>(server.globals.slot)?,
            field(&fields, aio.owner)?,
        ];
        let offsets = &server.layout.status;
        let [own, owner] = [own, owner].map(|slot| u64::from(slot) * u64::from(offsets.size));
        let row = memory
            .pointer(server.globals.status)?
            .minus(own)
            .plus(owner);
        Some((request, Pid(memory.read(row.plus(offsets.pid))?)))
    }

    /// The backend's I/O requests that are still in flight, such as a cursor's read-ahead.
    pub fn requests_in_flight(&self, server: &Internals) -> Option<Vec<IoRequest>> {
        let (memory, aio, handles) = (&self.memory, server.layout.aio?, server.io_handles?);
        let backend = memory.pointer(handles.my_backend)?;
        memory
            .read::<u32>(backend.plus(aio.backend_in_flight))
            .filter(|&count| count > 0)?;
        let size = u64::from(handles.per_backend) * u64::from(aio.size);
        let first = handles
            .first
            .plus(u64::from(memory.read::<u32>(server.globals.slot)?) * size);
        let all = memory.bytes(first, size.min(1 << 20) as usize)?;
        let in_use = all
            .chunks(aio.size as usize)
            .zip(0u64..)
            .filter(|(fields, _)| fields[0] != 0);
        let request = |(fields, index): (&[u8], u64)| {
            Some(IoRequest {
                handle: first.plus(index * u64::from(aio.size)).0,
                generation: field(fields, aio.generation)?,
            })
        };
        in_use.map(request).collect()
    }
}

fn field<T: bytemuck::Pod>(bytes: &[u8], offset: u32) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(
        bytes.get(offset as usize..)?.get(..size_of::<T>())?,
    ))
}
