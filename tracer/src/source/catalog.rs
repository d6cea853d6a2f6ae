//! Builds a record stream: defines each statement, process and series once, and sums an interval.

use std::collections::{BTreeMap, HashMap};

use pgstrace_ebpf::event::SLOWEST_TRIPS;
use rustc_hash::FxHashMap;

use crate::model::{
    calls::{Calls, RowKey},
    fold::keep_slowest,
    measure::{Measure, RelationPath},
    quality::Shortfall,
    record::{
        Account, Interval, Owner, Process, ProcessId, Record, Replies, Series, SeriesId, SlowCall,
        SlowTrip, Statement, StatementId,
    },
    role::Role,
    storage::DiskOperations,
    syscall::Syscall,
};

/// Bounds on memory and on a capture's size. Statements beyond them count as overflow.
const MOST_STATEMENTS: usize = 200_000;
const MOST_TEXT_BYTES: usize = 64 << 20;
const MOST_SLOW_CALLS_PER_INTERVAL: usize = 1_000;
/// Past this many series, a query's further files are summed as one.
const MOST_SERIES_FOR_FILES: usize = 200_000;

/// Once this many processes are listed, short-lived ones are summed by role.
pub const MOST_SHORT_LIVED: usize = 1_000;
/// Once this many are, all new ones are.
pub const MOST_LISTED: usize = 20_000;

#[derive(Default)]
pub struct Catalog {
    records: Vec<Record>,
    statements: Vec<Statement>,
    /// Keyed without raw text, as the first example stands for all.
    statement_ids: HashMap<Statement, StatementId>,
    text_bytes: usize,
    processes: u32,
    merged_processes: FxHashMap<Role, ProcessId>,
    series: FxHashMap<Series, SeriesId>,
    calls: BTreeMap<SeriesId, Calls>,
    replies: BTreeMap<StatementId, Replies>,
    shortfalls: BTreeMap<Shortfall, u64>,
    slow_calls: Vec<SlowCall>,
    slowest_trips: FxHashMap<StatementId, Vec<SlowTrip>>,
}

impl Catalog {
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
        if self.statements.len() >= MOST_STATEMENTS || self.text_bytes >= MOST_TEXT_BYTES {
            return Owner::Account(Account::Overflow);
        }
        let id = StatementId(self.statements.len() as u32);
        self.text_bytes +=
            statement.text.len() + statement.raw_text.as_ref().map_or(0, String::len);
        self.statement_ids.insert(identity, id);
        self.statements.push(statement.clone());
        self.push(Record::Statement(statement));
        Owner::Statement(id)
    }

    pub fn statement(&self, id: StatementId) -> &Statement {
        &self.statements[id.0 as usize]
    }

    pub fn define_process(&mut self, process: Process) -> ProcessId {
        let id = ProcessId(self.processes);
        self.processes += 1;
        self.push(Record::Process(id, process));
        id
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

    pub fn row_series(&mut self, owner: Owner, row: RowKey) -> SeriesId {
        self.series(Series::Row(owner, row))
    }

    pub fn process_series(&mut self, process: ProcessId, syscall: Syscall) -> SeriesId {
        self.series(Series::Process(process, syscall))
    }

    pub fn add_measure(&mut self, owner: Owner, measure: Measure, calls: &Calls) {
        let mut series = Series::Measure(owner, measure);
        if self.series.len() >= MOST_SERIES_FOR_FILES
            && !self.series.contains_key(&series)
            && let Series::Measure(_, Measure::File(_, path)) = &mut series
        {
            *path = RelationPath::others();
        }
        let series = self.series(series);
        self.add_calls(series, calls);
    }

    pub fn add_busy_time(&mut self, process: ProcessId, busy_ns: u64) {
        let series = self.series(Series::Busy(process));
        self.add_calls(series, &Calls::only_time(busy_ns));
    }

    /// Whether a round trip this long is among its statement's slowest so far.
    pub fn would_list_trip(&self, statement: StatementId, duration_ns: u64) -> bool {
        let slowest = self.slowest_trips.get(&statement);
        let last = slowest.and_then(|it| it.get(SLOWEST_TRIPS - 1));
        last.is_none_or(|it| it.duration_ns < duration_ns)
    }

    /// Many keys can stand for one statement, and each reports its own slowest.
    pub fn add_slow_trip(&mut self, trip: SlowTrip) {
        if trip.join(self.slowest_trips.entry(trip.statement).or_default()) {
            self.push(Record::SlowTrip(trip));
        }
    }

    fn series(&mut self, series: Series) -> SeriesId {
        let next = SeriesId(self.series.len() as u32);
        *self.series.entry(series).or_insert_with_key(|series| {
            self.records.push(Record::Series(series.clone()));
            next
        })
    }

    pub fn add_calls(&mut self, series: SeriesId, calls: &Calls) {
        self.calls.entry(series).or_default().add(calls);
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

    fn keep_slowest(&mut self) {
        let omitted = keep_slowest(&mut self.slow_calls, MOST_SLOW_CALLS_PER_INTERVAL);
        self.add_shortfall(Shortfall::SlowCallsOmitted, omitted);
    }

    pub fn close_interval(&mut self, end_ns: u64, disks: DiskOperations) {
        self.keep_slowest();
        self.records
            .extend(self.slow_calls.drain(..).map(Record::Slow));
        self.records.push(Record::Interval(Interval {
            end_ns,
            calls: std::mem::take(&mut self.calls).into_iter().collect(),
            replies: std::mem::take(&mut self.replies).into_iter().collect(),
            shortfalls: std::mem::take(&mut self.shortfalls).into_iter().collect(),
            disks,
        }));
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }
}
