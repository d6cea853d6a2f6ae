//! Builds a record stream: defines each statement, process and series once, and sums an interval.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use pgstrace_ebpf::abi::cell::LONG_NS;
use pgstrace_ebpf::abi::event::SLOWEST_TRIPS;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    clients::{Clients, MaybeClient},
    query_ids::{Listing, QueryIds},
    quota::{Admission, Quota},
};
use crate::model::{
    calls::{Calls, RowKey},
    long_time::LongTime,
    measure::{Measure, RelationPath},
    part::Part,
    quality::Shortfall,
    record::{
        DatabaseOid, Folding, Interval, NonQuery, Owner, Pid, Process, ProcessId, QueryId, Record,
        Replies, Scope, Series, SeriesId, SingleCall, SlowCall, SlowTrip, Statement, StatementId,
        keep_slowest,
    },
    role::Role,
    storage::DiskOperations,
    syscall::Syscall,
};
use crate::pg::sql::shorten;

// Bounds on memory and on a capture's size. `docs/limits.md` and the notes state them.
/// Statements beyond it count as overflow.
const MOST_STATEMENTS: usize = 200_000;
const LONGEST_TEXT: usize = 4 << 10;
/// Past this much text in all, each new one is held to `LONGEST_LATE_TEXT`.
const MOST_TEXT_BYTES: usize = 16 << 20;
const LONGEST_LATE_TEXT: usize = 256;
const MOST_SLOW_CALLS_PER_INTERVAL: usize = 1_000;
const SINGLE_CALLS_PER_RECORD: usize = 50_000;
/// Further lists of statements in transactions are summed as one.
const MOST_SHAPES: usize = 2_000;
/// Past this many series, a query's further files are summed as one.
const MOST_SERIES_FOR_FILES: usize = 200_000;

/// Once this many processes are listed, short-lived ones are summed by role. It is also the most
/// processes that stay listed after their exit.
pub const MOST_SHORT_LIVED: usize = 1_000;
/// Once this many processes are listed, all new ones are summed by role.
pub const MOST_LISTED: usize = 20_000;

/// What a series counts, without its owner. There are few distinct ones.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SeriesKind {
    Row(RowKey),
    Measure(Measure),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SeriesKindId(u32);

#[derive(Default)]
pub struct Catalog {
    records: Vec<Record>,
    statements: Vec<Statement>,
    /// Keyed by `identity`.
    statement_ids: HashMap<Statement, StatementId>,
    text_bytes: usize,
    query_ids: QueryIds,
    clients: Clients,
    /// The lists of statements that transactions have had.
    shapes: FxHashSet<Vec<u64>>,
    long_times: Vec<LongTime>,
    /// When the open interval began.
    closed_ns: u64,
    /// `None` if only `MOST_STATEMENTS` limits the queries.
    quota: Option<Quota>,
    /// The series of each process: by syscall, or `None` for its busy time.
    processes: Vec<Vec<(Option<Syscall>, SeriesId)>>,
    retired: Vec<ProcessId>,
    merged_processes: FxHashMap<Role, ProcessId>,
    kinds: Vec<SeriesKind>,
    kind_ids: FxHashMap<SeriesKind, SeriesKindId>,
    series: FxHashMap<(Owner, SeriesKindId), SeriesId>,
    /// For each series, its index in `calls` if it has calls in this interval.
    indexes: Vec<Option<u32>>,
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
        let client = statement.client.clone();
        let owner = self.define_for_any_client(statement);
        self.for_client(owner, &client)
    }

    /// The same statement, as run by this client.
    pub fn for_client(&mut self, owner: Owner, client: &MaybeClient) -> Owner {
        let Owner::Statement(id) = owner else {
            return owner;
        };
        if self.statement(id).client == *client {
            return owner;
        }
        let (original, client) = (self.clients.original(id), self.clients.admit(client));
        if self.statement(original).client == client {
            return Owner::Statement(original);
        }
        Owner::Statement(
            self.clients
                .copy(original, client)
                .unwrap_or_else(|client| {
                    let copy = Statement {
                        client: client.clone(),
                        ..self.statement(original).clone()
                    };
                    let id = StatementId(self.statements.len() as u32);
                    self.clients
                        .add_copy(original, client, id, text_bytes(&copy));
                    self.statements.push(copy.clone());
                    self.push(Record::Statement(copy));
                    id
                }),
        )
    }

    fn define_for_any_client(&mut self, mut statement: Statement) -> Owner {
        let (query_id, folding) = (statement.query_id, statement.folding);
        if let (Some(id), Folding::IdsAfter(most)) = (query_id, folding)
            && !self.statement_ids.contains_key(&identity(&statement))
            && !self.query_ids.keeps_apart(statement.text_key(), most)
        {
            if let Some(known) = statement.database_oid.and_then(|oid| self.with_id(oid, id)) {
                return Owner::Statement(known);
            }
            statement.query_id = None;
        }
        let owner = self.find_or_add(statement);
        if let (Owner::Statement(statement), Some(id)) = (owner, query_id) {
            self.list_id(statement, id);
        }
        owner
    }

    /// Notes that the server also gave this id to a statement.
    pub fn list_id(&mut self, statement: StatementId, id: QueryId) {
        let statement = self.clients.original(statement);
        if self.statement(statement).query_id != Some(id) {
            match self.query_ids.list(statement, id) {
                Listing::New => self.push(Record::QueryId(statement, id)),
                Listing::Omitted => self.add_shortfall(Shortfall::QueryIdsOmitted, 1),
                Listing::Known => {}
            }
        }
    }

    fn shorten_texts(&mut self, statement: &mut Statement) {
        let (most, shortfall) = match self.text_bytes < MOST_TEXT_BYTES {
            true => (LONGEST_TEXT, Shortfall::TextsShortened),
            false => (LONGEST_LATE_TEXT, Shortfall::TextsPastLimit),
        };
        if statement.text.len() > most {
            statement.text_hash = Some(statement.text_key());
        }
        let texts = [&mut statement.text].into_iter();
        let shortened = (texts.chain(&mut statement.raw_text)).map(|text| shorten(text, most));
        self.add_shortfall(shortfall, shortened.max().unwrap_or(false).into());
        self.add_shortfall(Shortfall::TextsCut, statement.cut.into());
    }

    fn find_or_add(&mut self, mut statement: Statement) -> Owner {
        let identity = identity(&statement);
        if let Some(&id) = self.statement_ids.get(&identity) {
            return Owner::Statement(id);
        }
        let (id, is_full) = (StatementId(self.statements.len() as u32), self.is_full());
        let admission = match &mut self.quota {
            _ if is_full => {
                self.add_shortfall(Shortfall::StatementsPastLimit, 1);
                Admission::Refuse
            }
            Some(quota) => quota.admit(&statement, id),
            None => Admission::Define,
        };
        match admission {
            Admission::Define => {}
            Admission::SameAs(first) => return Owner::Statement(first),
            Admission::Refuse => return Owner::NonQuery(NonQuery::Overflow),
        }
        self.shorten_texts(&mut statement);
        self.text_bytes += text_bytes(&statement);
        statement.client = self.clients.admit(&statement.client);
        self.statement_ids.insert(identity, id);
        self.statements.push(statement.clone());
        self.push(Record::Statement(statement));
        Owner::Statement(id)
    }

    /// Whether all new statements are refused, even new texts of queries that are already listed.
    pub fn is_full(&self) -> bool {
        let most = MOST_STATEMENTS.max(self.quota.as_ref().map_or(0, Quota::most_statements));
        self.statements.len() - self.clients.copy_count() >= most
    }

    pub fn with_id(&self, database: DatabaseOid, id: QueryId) -> Option<StatementId> {
        self.quota.as_ref()?.with_id(Some(database), id)
    }

    pub fn statement(&self, id: StatementId) -> &Statement {
        &self.statements[id.0 as usize]
    }

    /// Whether the open interval refers to no statement or series yet.
    pub fn can_renumber(&self) -> bool {
        self.calls.is_empty()
            && self.replies.is_empty()
            && self.slow_calls.is_empty()
            && self.single_calls.is_empty()
            && self.long_times.is_empty()
    }

    /// Forgets every statement, series and kind of series, and so their ids. Processes stay.
    pub fn renumber(&mut self) {
        let old = std::mem::take(self);
        (self.records, self.shortfalls) = (old.records, old.shortfalls);
        (self.retired, self.merged_processes) = (old.retired, old.merged_processes);
        (self.quota, self.calls_listed) = (old.quota.map(Quota::emptied), old.calls_listed);
        self.closed_ns = old.closed_ns;
        self.push(Record::Renumbered);
        // `retire` must go on naming every series that a process has had.
        self.processes = vec![Vec::new(); old.processes.len()];
        for (id, series) in (0..).zip(old.processes) {
            for (syscall, _) in series {
                self.series_of(ProcessId(id), syscall.as_ref());
            }
        }
    }

    pub fn define_process(&mut self, process: Process) -> ProcessId {
        let id = self.retired.pop().unwrap_or_else(|| {
            self.processes.push(Vec::new());
            ProcessId(self.processes.len() as u32 - 1)
        });
        self.push(Record::Process(id, process));
        id
    }

    /// Merges a process into the sum for its role, and frees its id. The open interval must hold
    /// none of its calls.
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

    pub fn kind_id(&mut self, kind: SeriesKind) -> SeriesKindId {
        let next = SeriesKindId(self.kinds.len() as u32);
        *self.kind_ids.entry(kind).or_insert_with_key(|kind| {
            self.kinds.push(kind.clone());
            next
        })
    }

    pub fn series(&mut self, owner: Owner, kind: SeriesKindId) -> SeriesId {
        if let Some(&id) = self.series.get(&(owner, kind)) {
            return id;
        }
        let id = self.define_series(match self.kinds[kind.0 as usize].clone() {
            SeriesKind::Row(row) => Series::Row(owner, row),
            SeriesKind::Measure(measure) => Series::Measure(owner, measure),
        });
        self.series.insert((owner, kind), id);
        id
    }

    pub fn row_series(&mut self, owner: Owner, row: RowKey) -> SeriesId {
        let kind = self.kind_id(SeriesKind::Row(row));
        self.series(owner, kind)
    }

    pub fn process_series(&mut self, process: ProcessId, syscall: &Syscall) -> SeriesId {
        self.series_of(process, Some(syscall))
    }

    fn series_of(&mut self, process: ProcessId, syscall: Option<&Syscall>) -> SeriesId {
        let own = &self.processes[process.0 as usize];
        if let Some(found) = own.iter().find(|(name, _)| name.as_ref() == syscall) {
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
        let owner = match measure {
            Measure::RoleCommit(..) => Owner::NonQuery(NonQuery::Background),
            _ => owner,
        };
        if measure == Measure::Unplaced {
            let (row, time) = (
                self.pipeline_row(owner),
                Calls::only_time(calls.latency.total_ns),
            );
            self.add_measure(row, Measure::Spent(Part::OutsideSyscalls), &time);
        }
        let mut kind = SeriesKind::Measure(measure);
        if self.indexes.len() >= MOST_SERIES_FOR_FILES {
            let id = self.kind_ids.get(&kind);
            let is_known = id.is_some_and(|&id| self.series.contains_key(&(owner, id)));
            if let (false, SeriesKind::Measure(Measure::File(_, path))) = (is_known, &mut kind) {
                *path = RelationPath::others();
                self.add_shortfall(Shortfall::FileReadsPastLimit, calls.count);
            }
        }
        let kind = self.kind_id(kind);
        let series = self.series(owner, kind);
        self.add_calls(series, calls);
    }

    /// `next` is the statement in which the time ended, and gives the row its database and client.
    fn pipeline_row(&mut self, next: Owner) -> Owner {
        let mut row = Statement {
            text: Statement::PIPELINES.into(),
            ..Statement::default()
        };
        if let Owner::Statement(id) = next {
            let next = self.statement(id);
            (row.database_oid, row.database) = (next.database_oid, next.database.clone());
            row.client.clone_from(&next.client);
        }
        self.define_statement(row)
    }

    /// Says that `time_ns` of a measure in the open interval was spent within `span_ns`. That matters
    /// only if the span is long, and began before the interval.
    pub fn add_long_time(
        &mut self,
        (owner, measure): (Owner, Measure),
        span_ns: Range<u64>,
        time_ns: u64,
        call: Option<(SeriesId, Option<Pid>)>,
    ) {
        if time_ns < LONG_NS || span_ns.start >= self.closed_ns {
            return;
        }
        if measure == Measure::Unplaced {
            let row = (
                self.pipeline_row(owner),
                Measure::Spent(Part::OutsideSyscalls),
            );
            self.add_long_time(row, span_ns.clone(), time_ns, None);
        }
        let kind = self.kind_id(SeriesKind::Measure(measure));
        let measure = self.series(owner, kind);
        self.long_times.push(LongTime {
            measure,
            start_ns: span_ns.start.cast_signed(),
            length_ns: span_ns.end.saturating_sub(span_ns.start),
            time_ns,
            call,
        });
    }

    /// `None` if there is no room for another list of a transaction's statements.
    pub fn admit_shape(&mut self, earlier: &[u64]) -> Option<Vec<u64>> {
        if self.shapes.len() < MOST_SHAPES && !self.shapes.contains(earlier) {
            self.shapes.insert(earlier.into());
        }
        (earlier.is_empty() || self.shapes.contains(earlier)).then(|| earlier.into())
    }

    pub fn add_busy_time(&mut self, process: ProcessId, busy_ns: u64) {
        let series = self.series_of(process, None);
        self.add_calls(series, &Calls::only_time(busy_ns));
    }

    /// Whether a round trip this long is among its statement's slowest so far.
    pub fn would_list_trip(&self, statement: StatementId, duration_ns: u64) -> bool {
        let slowest = self.slowest_trips.get(&statement);
        slowest.is_none_or(|durations| durations[0] < Some(duration_ns))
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
        self.indexes.push(None);
        SeriesId(self.indexes.len() as u32 - 1)
    }

    pub fn add_calls(&mut self, series: SeriesId, calls: &Calls) {
        let index = *self.indexes[series.0 as usize].get_or_insert_with(|| {
            self.calls.push((series, Calls::default()));
            self.calls.len() as u32 - 1
        });
        self.calls[index as usize].1.add(calls);
    }

    pub fn add_replies(&mut self, owner: Owner, replies: Replies) {
        match owner {
            Owner::Statement(id) => self.replies.entry(id).or_default().add(replies),
            Owner::NonQuery(NonQuery::Overflow) => {
                self.add_shortfall(Shortfall::RoundTripsOverflowed, replies.round_trips);
            }
            Owner::NonQuery(_) => {}
        }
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
        (self.records).extend(listed.map(|calls| Record::SingleCalls(calls.to_vec())));
        self.single_calls = Vec::new();
        // Sorted, so that a reader updates its sums in one pass.
        self.calls.sort_by_cached_key(|&(series, _)| series);
        (self.calls.iter()).for_each(|(series, _)| self.indexes[series.0 as usize] = None);
        let mut replies: Vec<_> = self.replies.drain().collect();
        replies.sort_unstable_by_key(|&(statement, _)| statement);
        let next = Vec::with_capacity(self.calls.len());
        self.records.push(Record::Interval(Interval {
            end_ns,
            calls: std::mem::replace(&mut self.calls, next),
            replies,
            shortfalls: std::mem::take(&mut self.shortfalls).into_iter().collect(),
            disks,
            joined: Vec::new(),
        }));
        if !self.long_times.is_empty() {
            (self.records).push(Record::LongTimes(
                end_ns,
                std::mem::take(&mut self.long_times),
            ));
        }
        self.closed_ns = end_ns;
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }
}

fn text_bytes(statement: &Statement) -> usize {
    statement.text.len() + statement.raw_text.as_ref().map_or(0, String::len)
}

/// What tells a statement from the others. Its first text stands for all its spellings.
fn identity(statement: &Statement) -> Statement {
    let has_one_entry = statement.folding == Folding::AllIds;
    Statement {
        query_id: (statement.query_id).map(|id| if has_one_entry { QueryId(0) } else { id }),
        database: statement.database.clone(),
        text: String::new(),
        raw_text: None,
        client: None,
        text_hash: Some(statement.text_key()),
        ..*statement
    }
}
