//! A whole trace, summed: what every output is made from.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use crate::model::{
    calls::{Calls, RowKey, Rows},
    cost::Cost,
    measure::{Measures, RelationPath},
    part::Part,
    quality::{Instrument, Quality, Shortfall},
    record::{
        Clock, DatabaseOid, Header, NonQuery, PartialCall, Process, QueryId, Replies, SingleCall,
        SlowCall, SlowTrip, Source,
    },
    role::Role,
    statistics::IoStatistics,
    storage::IntervalTotals,
    syscall::Syscall,
};

#[derive(Clone, Debug)]
pub struct Profile {
    pub header: Header,
    /// Of no meaning without a clock: see `duration`.
    pub duration_ns: u64,
    pub quality: Quality,
    /// Each call is in one query or one kind.
    pub queries: Vec<Query>,
    pub non_query: BTreeMap<NonQuery, Rows>,
    pub processes: Vec<ProcessCalls>,
    pub slow_calls: Vec<WithOwner<SlowCall>>,
    pub partial_calls: Vec<WithOwner<PartialCall>>,
    /// In the order in which they began. Empty without `--events`.
    pub events: Vec<WithOwner<(Rc<RowKey>, SingleCall)>>,
    /// Of all queries and non_query together, files aside. No selection narrows it.
    pub measures: Measures,
    pub intervals: Vec<IntervalTotals>,
    /// The names of tables and indexes. These two are empty without `--dsn`.
    pub relations: BTreeMap<RelationPath, String>,
    /// One for each capture.
    pub statistics: Vec<IoStatistics>,
    /// Whether the server's settings or its calls show that it reads through io_uring.
    pub uses_io_uring: bool,
    /// `None` for a log, and for a capture in format 3 or earlier.
    pub cost: Option<Cost>,
}

impl Profile {
    /// The date and time of a moment in the trace, if its clock has dates.
    pub fn unix_ns_at(&self, offset_ns: i64) -> Option<u64> {
        (self.header.clock == Clock::Unix).then(|| self.clock_ns_at(offset_ns))
    }

    pub fn clock_ns_at(&self, offset_ns: i64) -> u64 {
        self.header.started_ns.saturating_add_signed(offset_ns)
    }

    pub fn duration(&self) -> Option<u64> {
        (self.header.clock != Clock::Absent).then_some(self.duration_ns)
    }

    /// Whether tracing made the times that it reports longer than they otherwise are.
    pub fn is_inflated(&self) -> bool {
        self.header.source == Source::Strace
    }

    /// Why an instrument's numbers are missing or would mislead, if so.
    pub fn lacks(&self, instrument: Instrument) -> Option<&str> {
        let quality = &self.quality;
        let dropped = quality.listed_overflowed
            || quality.has(Shortfall::MeasuresDropped)
            || quality.has(Shortfall::CellsDropped);
        self.header.lacks(instrument).or(match instrument {
            // It is in the rows, which say for themselves what they lost.
            Instrument::DeviceBytes => None,
            Instrument::Budgets if quality.has(Shortfall::CallsUntimed) => {
                Some("some of the log's calls have no time or no duration")
            }
            _ if quality.overflowed && self.is_inflated() => {
                Some("there were too many distinct queries")
            }
            _ if dropped => Some("the kernel's table was full; raise --cells"),
            Instrument::IoUring if quality.has(Shortfall::IoUringRequestsDropped) => {
                Some("too many reads were in progress at once")
            }
            _ => None,
        })
    }

    pub fn has(&self, instrument: Instrument) -> bool {
        self.lacks(instrument).is_none()
    }

    /// Why some reads of tables and indexes cannot be counted, if so.
    pub fn why_reads_are_unseen(&self) -> Option<&str> {
        let of_ring = self
            .lacks(Instrument::IoUring)
            .filter(|_| self.uses_io_uring);
        let unclassified = self.quality.has(Shortfall::ReadsUnclassified);
        (of_ring.or(self.why_workers_are_unseen()))
            .or(unclassified.then_some("some reads are of files whose class is unknown"))
    }

    pub fn sees_every_read(&self) -> bool {
        self.why_reads_are_unseen().is_none()
    }

    /// Why some query's round trips are unknown, given that they are.
    pub fn why_trips_are_unseen(&self) -> &'static str {
        match self.header.scope.imported {
            true => "the log lacks the server's replies",
            false => "track_activities was off",
        }
    }

    /// How long a call in flight was seen. A log does not say how long it went on after its last line.
    pub fn observed_ns(&self, ns: u64) -> Option<u64> {
        (ns > 0 || !self.header.scope.imported).then_some(ns)
    }

    pub fn why_workers_are_unseen(&self) -> Option<&'static str> {
        let is_blind = self.header.scope.pids.is_some() && !self.header.has(Instrument::Queries);
        (is_blind || self.quality.has(Shortfall::WorkersUntraced))
            .then_some("queries relied on processes that were not traced")
    }

    /// Why the time in a part cannot be told from that in other calls, if so.
    pub fn why_part_is_unseen(&self, part: Part) -> Option<&str> {
        let reason = self.header.lacks(Instrument::ServerState)?;
        match part {
            // The process that ends such a wait shows what it was for.
            Part::IoWait => self.why_workers_are_unseen(),
            _ => part.needs_wait_events().then_some(reason),
        }
    }

    /// The calls that no query or fixed kind could be found for.
    pub fn unplaced(&self) -> Rows {
        let non_query = [NonQuery::Unattributed, NonQuery::Overflow];
        Rows::merged(non_query.iter().filter_map(|it| self.non_query.get(it)))
    }

    pub fn relation_at(&self, path: Option<&str>) -> Option<&str> {
        self.relations
            .get(&RelationPath(path?.into()))
            .map(String::as_str)
    }

    /// The share of the whole trace in which an io worker had work. `None` for other processes.
    pub fn busy_fraction(&self, entry: &ProcessCalls) -> Option<f64> {
        let is_seen = self.has(Instrument::Budgets) && self.header.scope.is_whole_cluster();
        let is_worker = entry.process.role.0 == Role::IO_WORKER && entry.process.pid.is_some();
        let busy_ns = entry.busy_ns.unwrap_or(0).min(self.duration_ns);
        (is_seen && is_worker && self.duration_ns > 0)
            .then(|| busy_ns as f64 / self.duration_ns as f64)
    }

    pub fn roles(&self) -> BTreeSet<Role> {
        self.totals().0.into_keys().map(|key| key.role).collect()
    }

    pub fn partial_calls_by_query(&self) -> HashMap<Rc<QueryName>, Vec<PartialCall>> {
        let mut by_query: HashMap<_, Vec<_>> = HashMap::new();
        for WithOwner { owner, call } in &self.partial_calls {
            if let NamedOwner::Query(name) = owner {
                by_query.entry(name.clone()).or_default().push(call.clone());
            }
        }
        by_query
    }

    /// Every traced call, once.
    pub fn totals(&self) -> Rows {
        let of_queries = self.queries.iter().map(|query| &query.rows);
        Rows::merged(of_queries.chain(self.non_query.values()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueryName {
    pub query_id: Option<QueryId>,
    pub database: Option<String>,
    pub database_oid: Option<DatabaseOid>,
    pub text: String,
    pub raw_text: Option<String>,
    pub cut: bool,
}

impl QueryName {
    /// Whether its first word is in a list of words separated by spaces.
    pub fn starts_with(&self, words: &str) -> bool {
        let first = self
            .text
            .split(|it: char| !it.is_ascii_alphabetic())
            .find(|it| !it.is_empty());
        words
            .split(' ')
            .any(|word| first.is_some_and(|it| it.eq_ignore_ascii_case(word)))
    }

    pub fn shown_text(&self) -> &str {
        self.raw_text.as_ref().unwrap_or(&self.text)
    }
}

#[derive(Clone, Debug)]
pub struct Query {
    pub name: Rc<QueryName>,
    /// `None` where they could not be seen.
    pub replies: Option<Replies>,
    pub rows: Rows,
    pub measures: Measures,
    /// Slowest first.
    pub slowest_trips: Vec<SlowTrip>,
}

impl Query {
    /// The calls of the process that ran it.
    pub fn own_calls(&self) -> Calls {
        self.rows.sum_where(|key| !key.role.serves_a_backend())
    }

    /// The calls made on its behalf. They overlap its own in time.
    pub fn worker_calls(&self) -> Calls {
        self.rows.sum_where(|key| key.role.serves_a_backend())
    }

    /// Bytes moved to or from the database's files by the syscalls that `moves` picks.
    pub fn storage_bytes(&self, moves: fn(&Syscall) -> bool) -> Option<u64> {
        let on_storage = |key: &RowKey| key.file_class.is_some_and(|class| class.is_storage());
        let wanted = |key: &RowKey| moves(&key.syscall) && on_storage(key);
        self.rows.sum_where(wanted).bytes
    }
}

#[derive(Clone, Debug)]
pub struct ProcessCalls {
    pub process: Process,
    pub calls: BTreeMap<Syscall, Calls>,
    /// An io worker's time outside its wait for work.
    pub busy_ns: Option<u64>,
}

impl ProcessCalls {
    pub fn of(process: Process) -> Self {
        Self {
            process,
            calls: BTreeMap::new(),
            busy_ns: None,
        }
    }
}

/// An `Owner`, with statements joined into queries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NamedOwner {
    Query(Rc<QueryName>),
    NonQuery(NonQuery),
}

/// A single call, with what its owner stands for.
#[derive(Clone, Debug)]
pub struct WithOwner<T> {
    pub owner: NamedOwner,
    pub call: T,
}
