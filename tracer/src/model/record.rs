//! The stream that a source produces and a capture stores.
//!
//! Captures encode these types by position (see `docs/capture-format.md`), so a released field
//! never moves, and a new one goes last with `#[serde(default)]`.

use std::sync::Arc;

use pgstrace_ebpf::{abi::event::SLOWEST_TRIPS, rules::shape::Shape};
use serde::{Deserialize, Serialize};

use super::{
    calls::{Calls, FileClass, RowKey},
    client::Client,
    cost::Cost,
    locks::{LockWaits, RelationId},
    long_time::LongTime,
    measure::{Measure, ReadSettings, RelationPath},
    part::Part,
    quality::{Instrument, Note, Shortfall},
    role::Role,
    statistics::IoStatistics,
    storage::{DiskOperations, IntervalTotals, Storage},
    sums::Sums,
    syscall::{Architecture, Syscall},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// Begins a stream.
    Header(Header),
    /// Defines the next `StatementId`.
    Statement(Statement),
    /// Defines a process, or replaces what was known of it.
    Process(ProcessId, Process),
    /// Defines the next `SeriesId`.
    Series(Series),
    Interval(Interval),
    Slow(SlowCall),
    Partial(PartialCall),
    Note(Note),
    /// The trace ended in good order.
    End,
    SlowTrip(SlowTrip),
    /// The table or index that a file belongs to.
    Relation(RelationPath, String),
    /// How far the server's own counters rose during the trace.
    Statistics(IoStatistics),
    /// Replaces the one before.
    Cost(Cost),
    /// A process that has exited is listed no longer. Each pair moves the sum of one of its series
    /// to another. A later `Process` may take over its id and its series.
    Retired(ProcessId, Vec<(SeriesId, SeriesId)>),
    /// The sum of all the intervals before it, which a reader can therefore skip.
    Sums(Sums),
    SingleCalls(Vec<SingleCall>),
    /// For this many nanoseconds the server ran untraced, as the text says. No more is missing.
    Gap(u64, String),
    /// What is set on the tablespace that a file is in. `None` for what is not set there.
    Tablespace(RelationPath, ReadSettings),
    /// One more id that the server gave to a folded statement.
    QueryId(StatementId, QueryId),
    /// What samples of the lock tables showed since the record before.
    LockWaits(LockWaits),
    /// The name of a relation that a lock was on.
    LockedRelation(RelationId, String),
    Checkpoint(Checkpoint),
    /// Follows the interval that ends at this time, and says which of its time was spent before it.
    LongTimes(u64, Vec<LongTime>),
    /// `pg_settings` without its secrets, as `SHOW` spells the values.
    Settings(Vec<(String, String)>),
    /// Retires every statement and series, so that their ids begin at 0 again. Processes stay. Only
    /// `serve` and `top` retire statements, and no capture holds this record.
    #[serde(skip)]
    Renumbered,
}

impl Record {
    /// A note that does not make the trace incomplete.
    pub fn note(text: String) -> Self {
        let incomplete = false;
        Self::Note(Note { text, incomplete })
    }

    /// The file of a table or an index that it mentions.
    pub fn relation_file(&self) -> Option<RelationPath> {
        match self {
            Self::Series(Series::Measure(_, Measure::File(_, path))) => Some(path.clone()),
            Self::Slow(call) if call.row.file_class == Some(FileClass::Relation) => {
                call.file.clone().map(RelationPath)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StatementId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SeriesId(pub u32);

/// A process id as `pg_stat_activity` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub u32);

/// Signed, as `pg_stat_statements` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueryId(pub i64);

impl QueryId {
    /// The server writes 0 for none.
    pub fn from_server(id: u64) -> Option<Self> {
        (id != 0).then_some(Self(id.cast_signed()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DatabaseOid(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Ebpf,
    Strace,
}

/// What a trace's times are measured from, most informative first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Clock {
    #[default]
    Unix,
    /// From some midnight, in some time zone.
    TimeOfDay,
    /// From the trace's start.
    Elapsed,
    Absent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub source: Source,
    /// By its `clock`.
    pub started_ns: u64,
    pub server: ServerInfo,
    pub scope: Scope,
    /// What was not measured, and why. `None` in format 1, which has no instrument at all.
    #[serde(default)]
    pub unavailable: Option<Vec<(Instrument, String)>>,
    #[serde(default)]
    pub storage: Box<Storage>,
    #[serde(default)]
    pub clock: Clock,
    /// `None` for a log, before format 5, and for a sum of different ones.
    #[serde(default)]
    pub architecture: Option<Architecture>,
    /// Whether it has clients, long times, commits by role and without an xid, and the unplaced time
    /// in pipelines. False before format 7.
    #[serde(default)]
    pub follows_transactions: bool,
    /// `None` where waits for a CPU were not measured, as before format 7.
    #[serde(default)]
    pub cpus: Option<Cpus>,
    /// The name of the file, if `record` wrote it. It deletes no other file.
    #[serde(default)]
    pub recorded_as: Option<String>,
}

/// The start of a checkpoint, or of a standby's restartpoint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub unix_ns: u64,
    /// It began before `checkpoint_timeout` had passed.
    pub is_forced: bool,
}

/// The CPUs that the server may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cpus {
    pub count: Option<u64>,
    /// Its cgroup's limit, in CPUs.
    pub quota: Option<f64>,
}

impl Header {
    /// The date and time of a moment in the trace, if its clock has dates.
    pub fn unix_ns_at(&self, offset_ns: i64) -> Option<u64> {
        (self.clock == Clock::Unix).then(|| self.clock_ns_at(offset_ns))
    }

    pub fn clock_ns_at(&self, offset_ns: i64) -> u64 {
        self.started_ns.saturating_add_signed(offset_ns)
    }

    /// Whether tracing made the times that it reports longer than they otherwise are.
    pub fn is_inflated(&self) -> bool {
        self.source == Source::Strace
    }

    /// Whether it is an imported log of `perf trace`, which does not stop a process as strace does.
    pub fn is_from_perf(&self) -> bool {
        self.lacks(Instrument::ServerState) == Some(super::quality::FROM_PERF)
    }

    /// Why an instrument's numbers are missing, if they are.
    pub fn lacks(&self, instrument: Instrument) -> Option<&str> {
        let Some(unavailable) = &self.unavailable else {
            let reason = "the capture is in format 1, which does not hold this; trace again";
            return (instrument != Instrument::Queries).then_some(reason);
        };
        let found = unavailable.iter().find(|entry| entry.0 == instrument);
        found.map(|entry| entry.1.as_str())
    }

    pub fn has(&self, instrument: Instrument) -> bool {
        self.lacks(instrument).is_none()
    }
}

/// Empty for an imported log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerInfo {
    pub version: Option<String>,
    pub data_directory: Option<String>,
    pub port: Option<u16>,
    /// The postmaster's values when the trace began, as `SHOW` spells them.
    pub settings: Vec<(String, String)>,
    #[serde(default)]
    pub io_uring: IoUringSupport,
}

/// Whether the server would start with `io_method=io_uring`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum IoUringSupport {
    #[default]
    Unknown,
    Usable,
    /// With the reason.
    Blocked(String),
}

impl ServerInfo {
    /// As in "PostgreSQL 18.1 in /srv/db".
    pub fn title(&self) -> String {
        let version = self.version.as_ref().map(|version| format!(" {version}"));
        let directory = self
            .data_directory
            .as_ref()
            .map(|path| format!(" in {path}"));
        let details: String = version.into_iter().chain(directory).collect();
        format!("PostgreSQL{details}")
    }

    pub fn major(&self) -> Option<u32> {
        let mut numbers = self.version.as_ref()?.split(|c: char| !c.is_ascii_digit());
        numbers.next()?.parse().ok()
    }

    pub fn uses_io_uring(&self) -> bool {
        self.setting("io_method") == Some("io_uring")
    }

    /// The setting that bounds the pool of io workers, and its value. From 19 the pool grows to it.
    pub fn io_worker_limit(&self) -> Option<(&'static str, u64)> {
        let mut names = ["io_workers", "io_max_workers"].into_iter();
        names.find_map(|name| Some((name, self.setting(name)?.parse().ok()?)))
    }

    /// For a setting that is a size.
    pub fn setting_bytes(&self, name: &str) -> Option<u64> {
        let value = self.setting(name)?;
        let units = [("kB", 10), ("MB", 20), ("GB", 30)].into_iter();
        let mut sizes = units.filter_map(|(unit, power)| {
            value
                .strip_suffix(unit)?
                .parse::<u64>()
                .ok()?
                .checked_mul(1 << power)
        });
        sizes.next()
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        let found = self.settings.iter().find(|setting| setting.0 == name);
        found.map(|setting| setting.1.as_str())
    }
}

/// What the user asked to trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// `None` for all.
    pub syscalls: Option<Vec<Syscall>>,
    /// `None` for the whole cluster.
    pub pids: Option<Vec<Pid>>,
    pub slow_ns: Option<u64>,
    pub raw_text: bool,
    /// The trace was imported from a log, which does not say what processes it leaves out.
    #[serde(default)]
    pub imported: bool,
    /// How many calls to list one by one. `None` without `--events`.
    #[serde(default)]
    pub most_events: Option<u64>,
}

impl Scope {
    pub fn is_whole_cluster(&self) -> bool {
        self.pids.is_none() && !self.imported
    }

    /// Makes it cover what `other` does too, syscalls aside.
    pub fn widen(&mut self, other: &Self) {
        let both = self.pids.take().zip(other.pids.clone());
        self.pids = both.map(|(ours, theirs)| [ours, theirs].concat());
        self.slow_ns = self.slow_ns.into_iter().chain(other.slow_ns).min();
        self.raw_text |= other.raw_text;
        // If one capture has no single calls, a timeline of the others would pass for the whole.
        self.most_events = self.most_events.min(other.most_events);
        self.imported |= other.imported;
    }

    pub fn includes(&self, syscall: &Syscall) -> bool {
        // A live trace lists the stand-ins that it traced, but strace may have been given any.
        let stands_for_it =
            |chosen: &Syscall| chosen == syscall || self.imported && syscall.stands_in_for(chosen);
        (self.syscalls.as_ref()).is_none_or(|all| all.iter().any(stands_for_it))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Statement {
    pub query_id: Option<QueryId>,
    pub database_oid: Option<DatabaseOid>,
    /// Only a process with a client knows the name.
    pub database: Option<String>,
    /// Normalised: no literals and no comments.
    pub text: String,
    /// One execution as it was sent, only under `--raw-text`.
    pub raw_text: Option<String>,
    /// The statement is longer than its text here.
    pub cut: bool,
    /// Its session has `track_activities` off, so round trips cannot be seen.
    pub untracked: bool,
    /// Stands for the whole text, whatever the lengths of its lists. `None` if the hash of `text`
    /// does that.
    #[serde(default)]
    pub text_hash: Option<u64>,
    #[serde(default)]
    pub folding: Folding,
    /// Only where it decides whether two query ids are folded.
    #[serde(default)]
    pub search_path: Option<SearchPath>,
    /// `None` for a background process. Each client of a statement has a definition of its own.
    #[serde(default)]
    pub client: Option<Arc<Client>>,
}

impl Statement {
    /// Equal for two statements if, without query ids, they are one query.
    pub fn text_key(&self) -> u64 {
        (self.text_hash).unwrap_or_else(|| Shape::of_name(self.text.as_bytes()))
    }

    pub fn with_id(self, query_id: Option<QueryId>, search_path: Option<SearchPath>) -> Self {
        Self {
            query_id,
            search_path: search_path.filter(|_| self.folding != Folding::None),
            ..self
        }
    }
}

/// The most ids that a query lists.
pub const MOST_QUERY_IDS: usize = 1_000;

/// Whether a text is one query although the server gives it several ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Folding {
    /// Each id is a query.
    #[default]
    None,
    /// Its lists have one item. It joins a statement with longer lists, if there is one.
    OneItem,
    /// A name or a part of a list was left out, and all its ids are one query.
    AllIds,
    /// Its ids may be those of different statements, as in a string of several. This many are
    /// queries of their own, and later ones are only listed under one entry for the text.
    IdsAfter(u16),
}

/// A hash of a session's `search_path`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SearchPath(pub u64);

impl SearchPath {
    /// The probes write 0 for none.
    pub fn from_probes(hash: u64) -> Option<Self> {
        (hash != 0).then_some(Self(hash))
    }
}

impl Statement {
    /// The text of the row for time that cannot be placed on one statement.
    pub const PIPELINES: &str = "[pipelines: time that no one statement can be charged with]";
    /// The text of the query that holds what `--application` and `--user` leave out.
    pub const OTHER_CLIENTS: &str = "[other clients]";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// `None` for all the processes of a role that are not listed singly, or if a log has no pids.
    pub pid: Option<Pid>,
    pub role: Role,
}

/// Where calls go that are not one query's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NonQuery {
    /// A process's own work.
    Background,
    /// Opening and closing client connections.
    Connection,
    Idle,
    IdleInTransaction,
    /// Queries beyond what the tracer had room to tell apart.
    Overflow,
    Unattributed,
}

impl NonQuery {
    pub const ALL: [Self; 6] = [
        Self::Background,
        Self::Connection,
        Self::Idle,
        Self::IdleInTransaction,
        Self::Overflow,
        Self::Unattributed,
    ];

    /// Whether such calls may be some query's after all.
    pub fn is_unplaced(self) -> bool {
        matches!(self, Self::Overflow | Self::Unattributed)
    }

    pub fn is_idle(self) -> bool {
        matches!(self, Self::Idle | Self::IdleInTransaction)
    }
}

/// Whom a call is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Owner {
    Statement(StatementId),
    #[serde(rename = "Account")]
    NonQuery(NonQuery),
}

impl Owner {
    /// Whether it is a statement, or stands for those that found no room.
    pub fn is_query(self) -> bool {
        matches!(
            self,
            Self::Statement(_) | Self::NonQuery(NonQuery::Overflow)
        )
    }

    /// Whether such a call is only a wait for work or for a client.
    pub fn is_idle_in(self, row: &RowKey) -> bool {
        match self {
            _ if row.waits_for_work() => true,
            Self::NonQuery(NonQuery::Background) => {
                row.role.0 == Role::UNKNOWN && row.syscall.polls()
            }
            Self::NonQuery(account) => account.is_idle(),
            Self::Statement(_) => false,
        }
    }
}

/// Something that intervals count. Each call is in one `Row` series and in one `Process` series.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Series {
    Row(Owner, RowKey),
    Process(ProcessId, Syscall),
    Measure(Owner, Measure),
    /// An io worker's time outside its wait for work.
    Busy(ProcessId),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Replies {
    pub round_trips: u64,
    /// Round trips that only prepared the statement, which `round_trips` leaves out.
    pub prepares: u64,
}

impl Replies {
    pub fn add(&mut self, other: Self) {
        self.round_trips = self.round_trips.saturating_add(other.round_trips);
        self.prepares = self.prepares.saturating_add(other.prepares);
    }
}

/// What was added since the interval before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// Since the trace began, as are all times in records.
    pub end_ns: u64,
    pub calls: Vec<(SeriesId, Calls)>,
    pub replies: Vec<(StatementId, Replies)>,
    pub shortfalls: Vec<(Shortfall, u64)>,
    #[serde(default)]
    pub disks: DiskOperations,
    /// If it joins several intervals, the totals of each.
    #[serde(default)]
    pub joined: Vec<IntervalTotals>,
}

/// A round trip that is among its statement's slowest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowTrip {
    pub statement: StatementId,
    pub pid: Option<Pid>,
    pub start_ns: i64,
    pub duration_ns: u64,
    pub parts_ns: Vec<(Part, u64)>,
}

impl SlowTrip {
    /// Adds it to a list of the slowest few, if it is one of them.
    pub fn join(&self, slowest: &mut Vec<Self>) {
        let place = slowest.partition_point(|trip| trip.duration_ns >= self.duration_ns);
        if place < SLOWEST_TRIPS {
            slowest.truncate(SLOWEST_TRIPS - 1);
            slowest.reserve_exact(1);
            slowest.insert(place, self.clone());
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowCall {
    /// Negative for a call that was entered just before the trace began.
    pub start_ns: i64,
    pub duration_ns: u64,
    pub pid: Option<Pid>,
    pub owner: Owner,
    pub row: RowKey,
    pub file: Option<String>,
    pub result: i64,
}

/// Returns how many calls it dropped.
pub fn keep_slowest(calls: &mut Vec<SlowCall>, most: usize) -> u64 {
    let omitted = calls.len().saturating_sub(most);
    if omitted > 0 {
        calls.sort_by_key(|call| std::cmp::Reverse(call.duration_ns));
        calls.truncate(most);
    }
    omitted as u64
}

/// One call of a timeline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SingleCall {
    /// The row that counts it.
    pub series: SeriesId,
    pub pid: Option<Pid>,
    pub start_ns: i64,
    pub duration_ns: u64,
    pub result: i64,
    /// The process whose latch it sets.
    pub woken: Option<Pid>,
}

/// A call that an edge of the trace cut. It is in no count or histogram.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartialCall {
    pub pid: Option<Pid>,
    pub owner: Owner,
    pub row: RowKey,
    /// It lasted at least this long.
    pub observed_ns: u64,
    pub began_before_trace: bool,
    pub in_flight_at_end: bool,
}

impl PartialCall {
    /// Whether the process was only waiting for work or for its client.
    pub fn is_idle(&self) -> bool {
        self.owner.is_idle_in(&self.row)
    }
}
