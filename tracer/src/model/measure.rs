//! What a trace measures besides the calls themselves.
//!
//! A measure is summed in a `Calls`, whose `bytes` holds its amount. Captures encode these types,
//! so a released variant keeps its name and its fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    calls::Calls,
    part::Part,
    role::Role,
    transaction::{TransactionShape, TransactionTime},
};

/// PostgreSQL's default, which every server is taken to have.
pub const BLOCK_BYTES: u64 = 8192;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Measure {
    /// A piece of the wall time in the backend.
    Spent(Part),
    /// A piece of a parallel worker's time.
    Parallel(Part),
    /// The io workers' calls.
    Serving,
    RoundTrip,
    /// What was seen of round trips that began before the trace, and of those that outlasted it.
    EarlyTrip,
    UnfinishedTrip,

    /// Reads of tables and indexes.
    Read(ReadKind),
    /// Asynchronous reads that began with this many in progress, themselves included.
    InFlight(u8),
    /// Executions that read under these settings.
    ReadSettings(ReadSettings),
    /// What io_uring fetched from storage, in its caller or in a kernel thread.
    #[serde(rename = "RingDevice")]
    IoUringDevice,
    File(FileUse, RelationPath),

    Advice(Advice),
    /// From advice to the read that it announced.
    AdviceLead,

    /// Signals to an io worker.
    WakeupSent,
    /// Signals from an io worker.
    WakeupReceived,
    /// From the signal until the io worker runs.
    WorkerWakes,
    /// From the signal until the process that waited for a read runs.
    WaiterWakes,
    WorkerWait(WaitCause),
    /// Time in which the query depended on io workers. The amount is their busy time, summed.
    Pool,

    Commit(CommitKind),
    WalWritten,
    WalSync(SyncTiming),
    SyncAtDevice,
    SyncRunnable,
    /// The amounts of these two are device operations.
    SyncWrites,
    SyncFlushes,
    /// The amount is the writes and flushes that the filesystem asked its own device for.
    SyncSubmitted,

    /// Every commit once more, by the role that made it. Its owner is always `Background`.
    RoleCommit(Role, CommitKind),
    /// Time in a pipeline that ended in this statement, but may be that of statements before it.
    /// It is in the budget of the database's pipeline row, and not in this statement's.
    Unplaced,

    RunQueue(RunQueueWait),
    /// Asleep outside any syscall.
    Blocked(Waiter),
    /// For how long the server's cgroup was throttled by its CPU quota, summed over the CPUs.
    Throttled,
    /// Backends' wall time in opening and closing their connections.
    Connecting,
    /// Transactions whose last statement is the owner.
    Transaction(Box<TransactionShape>, TransactionTime),
}

/// Time in which a process was ready to run, but had no CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunQueueWait {
    pub waiter: Waiter,
    /// The part that the time also counts in.
    pub part: Part,
    /// Longer than waking up on a free CPU takes.
    pub is_long: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Waiter {
    Backend,
    ParallelWorker,
    IoWorker,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReadKind {
    pub reader: Reader,
    pub advised: bool,
    /// Its blocks are next to those of a recent read for the same process.
    pub adjacent: bool,
    /// A backend's own read that is not adjacent, and not further on in the file of its last read.
    #[serde(default)]
    pub out_of_order: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Reader {
    /// The process that wants the data, which may be a parallel worker.
    Backend,
    Worker,
    #[serde(rename = "Ring")]
    IoUring,
}

/// A backend's own values. `None` for a setting that its version lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReadSettings {
    pub effective_io_concurrency: Option<u16>,
    pub maintenance_io_concurrency: Option<u16>,
    /// In blocks.
    pub io_combine_limit: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FileUse {
    Read,
    Write,
}

/// The path of one of a relation's files, as in `base/5/16384.1`, or of an SLRU's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RelationPath(pub String);

impl RelationPath {
    /// Stands for all the files that the tracer had no room to tell apart.
    pub fn others() -> Self {
        Self("(other files)".into())
    }

    /// Stands for whatever is behind the server's standard error.
    pub fn server_log() -> Self {
        Self("(server log)".into())
    }

    /// Stands for all those whose paths a log lacks.
    pub fn unknown() -> Self {
        Self("(files not named in the log)".into())
    }
}

/// fadvise's last argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Advice(pub u8);

impl Advice {
    pub const WILL_NEED: Self = Self(3);

    const NAMES: [&str; 6] = [
        "NORMAL",
        "RANDOM",
        "SEQUENTIAL",
        "WILLNEED",
        "DONTNEED",
        "NOREUSE",
    ];

    /// From its name in C.
    pub fn named(name: &[u8]) -> Option<Self> {
        let name = name.strip_prefix(b"POSIX_FADV_")?;
        Some(Self(
            Self::NAMES
                .iter()
                .position(|known| known.as_bytes() == name)? as u8,
        ))
    }

    pub fn name(self) -> String {
        let name = Self::NAMES.get(usize::from(self.0));
        name.map_or_else(|| self.0.to_string(), |&name| name.into())
    }
}

/// What the io workers were doing while a process waited for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WaitCause {
    OwnRead,
    /// Reading for others, with its request in the queue.
    Queued,
    /// Reading the block that it wanted, for a process that had asked first.
    Shared,
    /// Waking up, or waking it.
    Handoff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum CommitKind {
    /// It flushed the WAL itself.
    Leader,
    /// It waited, and another process flushed for it.
    Follower,
    /// It made no call: its WAL was flushed already, or needed no flush.
    WithoutWait,
    /// `synchronous_commit` was off.
    Asynchronous,
    /// It had no transaction id and no commit record, but wrote WAL, as by pruning a page.
    WithoutXid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum SyncTiming {
    Alone,
    /// It overlapped one of the checkpointer's syncs.
    DuringCheckpoint,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measures(pub BTreeMap<Measure, Calls>);

impl Measures {
    pub fn add(&mut self, measure: Measure, calls: &Calls) {
        self.0.entry(measure).or_default().add(calls);
    }

    pub fn add_all(&mut self, other: &Self) {
        for (measure, calls) in &other.0 {
            self.add(measure.clone(), calls);
        }
    }

    pub fn get(&self, measure: Measure) -> Calls {
        self.0.get(&measure).cloned().unwrap_or_default()
    }

    pub fn time_ns(&self, measure: Measure) -> u64 {
        self.0
            .get(&measure)
            .map_or(0, |calls| calls.latency.total_ns)
    }

    pub fn sum_where(&self, wanted: impl Fn(&Measure) -> bool) -> Calls {
        Calls::sum(
            self.0
                .iter()
                .filter(|(measure, _)| wanted(measure))
                .map(|(_, calls)| calls),
        )
    }

    pub fn reads_where(&self, wanted: impl Fn(ReadKind) -> bool) -> Calls {
        self.sum_where(|measure| matches!(measure, Measure::Read(kind) if wanted(*kind)))
    }

    pub fn reads_by(&self, reader: Reader) -> Calls {
        self.reads_where(|kind| kind.reader == reader)
    }

    /// The calls in these parts of the budget, in the backend and in its parallel workers.
    pub fn in_parts(&self, parts: &[Part]) -> Calls {
        self.sum_where(|measure| matches!(measure, Measure::Spent(part) | Measure::Parallel(part) if parts.contains(part)))
    }

    pub fn run_queue_ns(&self, wanted: impl Fn(RunQueueWait) -> bool) -> u64 {
        let waits =
            self.sum_where(|measure| matches!(measure, Measure::RunQueue(wait) if wanted(*wait)));
        waits.latency.total_ns
    }

    pub fn wal_syncs(&self) -> Calls {
        self.sum_where(|measure| matches!(measure, Measure::WalSync(_)))
    }
}
