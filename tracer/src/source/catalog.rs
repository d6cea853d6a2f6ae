//! Builds a record stream: defines each statement, process and series once, and sums an interval.

use std::collections::{BTreeMap, HashMap};

use pgstrace_ebpf::abi::event::SLOWEST_TRIPS;
use rustc_hash::FxHashMap;

use super::quota::{Quota, Verdict};
use crate::model::{
    calls::{Calls, RowKey},
    measure::{Measure, RelationPath},
    quality::Shortfall,
    record::{
        DatabaseOid, Interval, NonQuery, Owner, Process, ProcessId, QueryId, Record, Replies,
        Scope, Series, SeriesId, SingleCall, SlowCall, SlowTrip, Statement, StatementId,
        keep_slowest,
    },
    role::Role,
    storage::DiskOperations,
    syscall::Syscall,
};

/// Bounds on memory and on a capture's size. Statements beyond them count as overflow.
const MOST_STATEMENTS: usize = 200_000;
const MOST_TEXT_BYTES: usize = 64 << 20;
const MOST_SLOW_CALLS_PER_INTERVAL: usize = 1_000;
const SINGLE_CALLS_PER_RECORD: usize = 50_000;
/// Past this many series, a query's further files are summed as one.
const MOST_SERIES_FOR_FILES: usize = 200_000;

/// Once this many processes are listed, short-lived ones are summed by role. No more than this
/// many that have exited stay listed.
pub const MOST_SHORT_LIVED: usize = 1_000;
/// Once this many are, all new ones are.
pub const MOST_LISTED: usize = 20_000;

/// What a series counts, apart from whom it counts it for. There are few of these.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    Row(RowKey),
    Measure(Measure),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TopicId(u32);

#[derive(Default)]
pub struct Catalog {
    records: Vec<Record>,
    statements: Vec<Statement>,
    /// Keyed without raw text, as the first example stands for all.
    statement_ids: HashMap<Statement, StatementId>,
    text_bytes: usize,
    /// `None` for no limit but that on statements.
    quota: Option<Quota>,
    /// The series of each process: by syscall, or `None` for its busy time.
    processes: Vec<Vec<(Option<Syscall>, SeriesId)>>,
    retired: Vec<ProcessId>,
    merged_processes: FxHashMap<Role, ProcessId>,
    topics: Vec<Topic>,
    topic_ids: FxHashMap<Topic, TopicId>,
    series: FxHashMap<(Owner, TopicId), SeriesId>,
    /// For each series, its place in `calls` if it has one in this interval.
    places: Vec<Option<u32>>,
    calls: Vec<(SeriesId, Calls)>,
    replies: FxHashMap<StatementId, Replies>,
    shortfalls: BTreeMap<Shortfall, u64>,
    slow_calls: Vec<SlowCall>,
    single_calls: Vec<SingleCall>,
    /// In all intervals together.
    calls_listed: u64,
    /// How long each statement's slowest round trips took, shortest first.
    slowest_trips: FxHashMap<StatementId, [Option<u64>; SLOWEST_TRIPS]>,
}

impl Catalog {
    pub fn for_queries(most: usize) -> Self {
        Self {
            quota: Some(Quota::new(most)),
            ..Self::default()
        }
    }

    pub fn push(&mut self, record: Record) {
        self.records.push(record);
    }

    pub fn define_statement(&mut self, statement: Statement) -> Owner {
        let identity = Statement {
            raw_text: None,
            ..statement.clone()
        };
        if let Some(&id) = self.statement_ids.get(&identity) {
            return Owner::Statement(id);
        }
        let (id, is_full) = (StatementId(self.statements.len() as u32), self.is_full());
        let verdict = match &mut self.quota {
            _ if is_full => Verdict::Refuse,
            Some(quota) => quota.judge(&statement, id),
            None => Verdict::Define,
        };
        match verdict {
            Verdict::Define => {}
            Verdict::SameAs(first) => return Owner::Statement(first),
            Verdict::Refuse => return Owner::NonQuery(NonQuery::Overflow),
        }
        self.text_bytes +=
            statement.text.len() + statement.raw_text.as_ref().map_or(0, String::len);
        self.statement_ids.insert(identity, id);
        self.statements.push(statement.clone());
        self.push(Record::Statement(statement));
        Owner::Statement(id)
    }

    /// Whether it now turns away even further statements of the queries that it knows.
    pub fn is_full(&self) -> bool {
        let most = MOST_STATEMENTS.max(self.quota.as_ref().map_or(0, Quota::most_statements));
        self.statements.len() >= most || self.text_bytes >= MOST_TEXT_BYTES
    }

    pub fn with_id(&self, database: DatabaseOid, id: QueryId) -> Option<StatementId> {
        self.quota.as_ref()?.with_id(Some(database), id)
    }

    pub fn statement(&self, id: StatementId) -> &Statement {
        &self.statements[id.0 as usize]
    }

    pub fn define_process(&mut self, process: Process) -> ProcessId {
        let id = self.retired.pop().unwrap_or_else(|| {
            self.processes.push(Vec::new());
            ProcessId(self.processes.len() as u32 - 1)
        });
        self.push(Record::Process(id, process));
        id
    }

    /// Sums a process with the others of its role, and frees its id. No calls of its may be in
    /// the open interval.
    pub fn retire(&mut self, process: ProcessId, role: &Role) {
        let merged = self.merged_process(role);
        let own = self.processes[process.0 as usize].clone().into_iter();
        let transfers = own.map(|(syscall, from)| (from, self.series_of(merged, syscall.as_ref())));
        let transfers = transfers.collect();
        self.push(Record::Retired(process, transfers));
        self.retired.push(process);
    }

    /// The entry for all of a role's processes that are not listed singly.
    pub fn merged_process(&mut self, role: &Role) -> ProcessId {
        if let Some(&id) = self.merged_processes.get(role) {
            return id;
        }
        let id = self.define_process(Process {
            pid: None,
            role: role.clone(),
        });
        self.merged_processes.insert(role.clone(), id);
        id
    }

    pub fn topic(&mut self, topic: Topic) -> TopicId {
        let next = TopicId(self.topics.len() as u32);
        *self.topic_ids.entry(topic).or_insert_with_key(|topic| {
            self.topics.push(topic.clone());
            next
        })
    }

    pub fn series(&mut self, owner: Owner, topic: TopicId) -> SeriesId {
        if let Some(&id) = self.series.get(&(owner, topic)) {
            return id;
        }
        let id = self.define_series(match self.topics[topic.0 as usize].clone() {
            Topic::Row(row) => Series::Row(owner, row),
            Topic::Measure(measure) => Series::Measure(owner, measure),
        });
        self.series.insert((owner, topic), id);
        id
    }

    pub fn row_series(&mut self, owner: Owner, row: RowKey) -> SeriesId {
        let topic = self.topic(Topic::Row(row));
        self.series(owner, topic)
    }

    pub fn process_series(&mut self, process: ProcessId, syscall: &Syscall) -> SeriesId {
        self.series_of(process, Some(syscall))
    }

    fn series_of(&mut self, process: ProcessId, syscall: Option<&Syscall>) -> SeriesId {
        let own = &self.processes[process.0 as usize];
        if let Some(found) = own.iter().find(|it| it.0.as_ref() == syscall) {
            return found.1;
        }
        let id = self.define_series(match syscall {
            Some(syscall) => Series::Process(process, syscall.clone()),
            None => Series::Busy(process),
        });
        self.processes[process.0 as usize].push((syscall.cloned(), id));
        id
    }

    pub fn add_measure(&mut self, owner: Owner, measure: Measure, calls: &Calls) {
        let mut topic = Topic::Measure(measure);
        if self.places.len() >= MOST_SERIES_FOR_FILES {
            let id = self.topic_ids.get(&topic);
            let is_known = id.is_some_and(|&id| self.series.contains_key(&(owner, id)));
            if let (false, Topic::Measure(Measure::File(_, path))) = (is_known, &mut topic) {
                *path = RelationPath::others();
            }
        }
        let topic = self.topic(topic);
        let series = self.series(owner, topic);
        self.add_calls(series, calls);
    }

    pub fn add_busy_time(&mut self, process: ProcessId, busy_ns: u64) {
        let series = self.series_of(process, None);
        self.add_calls(series, &Calls::only_time(busy_ns));
    }

    /// Whether a round trip this long is among its statement's slowest so far.
    pub fn would_list_trip(&self, statement: StatementId, duration_ns: u64) -> bool {
        let slowest = self.slowest_trips.get(&statement);
        slowest.is_none_or(|it| it[0] < Some(duration_ns))
    }

    /// Many keys can stand for one statement, and each reports its own slowest.
    pub fn add_slow_trip(&mut self, trip: SlowTrip) {
        if self.would_list_trip(trip.statement, trip.duration_ns) {
            let slowest = self.slowest_trips.entry(trip.statement).or_default();
            slowest[0] = Some(trip.duration_ns);
            slowest.sort_unstable();
            self.push(Record::SlowTrip(trip));
        }
    }

    fn define_series(&mut self, series: Series) -> SeriesId {
        self.push(Record::Series(series));
        self.places.push(None);
        SeriesId(self.places.len() as u32 - 1)
    }

    pub fn add_calls(&mut self, series: SeriesId, calls: &Calls) {
        let place = *self.places[series.0 as usize].get_or_insert_with(|| {
            self.calls.push((series, Calls::default()));
            self.calls.len() as u32 - 1
        });
        self.calls[place as usize].1.add(calls);
    }

    pub fn add_replies(&mut self, statement: StatementId, replies: Replies) {
        self.replies.entry(statement).or_default().add(replies);
    }

    pub fn add_shortfall(&mut self, shortfall: Shortfall, count: u64) {
        if count > 0 {
            let sum = self.shortfalls.entry(shortfall).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    pub fn add_slow_call(&mut self, call: SlowCall) {
        self.slow_calls.push(call);
        if self.slow_calls.len() >= 2 * MOST_SLOW_CALLS_PER_INTERVAL {
            self.keep_slowest();
        }
    }

    pub fn add_single_call(&mut self, call: SingleCall, scope: &Scope) {
        if Some(self.calls_listed) < scope.most_events {
            self.calls_listed += 1;
            self.single_calls.push(call);
        } else {
            self.add_shortfall(Shortfall::SingleCallsOmitted, 1);
        }
    }

    fn keep_slowest(&mut self) {
        let omitted = keep_slowest(&mut self.slow_calls, MOST_SLOW_CALLS_PER_INTERVAL);
        self.add_shortfall(Shortfall::SlowCallsOmitted, omitted);
    }

    pub fn close_interval(&mut self, end_ns: u64, disks: DiskOperations) {
        self.keep_slowest();
        self.records
            .extend(self.slow_calls.drain(..).map(Record::Slow));
        let listed = self.single_calls.chunks(SINGLE_CALLS_PER_RECORD);
        (self.records).extend(listed.map(|it| Record::SingleCalls(it.to_vec())));
        self.single_calls = Vec::new();
        // In this order, a reader passes through its sums once.
        self.calls.sort_by_cached_key(|it| it.0);
        (self.calls.iter()).for_each(|it| self.places[it.0.0 as usize] = None);
        let mut replies: Vec<_> = self.replies.drain().collect();
        replies.sort_unstable_by_key(|it| it.0);
        let next = Vec::with_capacity(self.calls.len());
        self.records.push(Record::Interval(Interval {
            end_ns,
            calls: std::mem::replace(&mut self.calls, next),
            replies,
            shortfalls: std::mem::take(&mut self.shortfalls).into_iter().collect(),
            disks,
        }));
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }
}
