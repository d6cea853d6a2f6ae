//! Folds a record stream, or several, into a `Profile`.

mod join;
mod recording;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    rc::Rc,
};

use anyhow::{Context, Result, bail, ensure};

use self::recording::{Ended, Recording};
use super::{
    profile::ProcessCalls,
    series_table::{Entry, SeriesTable},
};
use crate::{
    model::{
        calls::{Calls, RowKey, Rows, add_known, add_to},
        cost::Cost,
        locks::{LockWaits, RelationId},
        long_time::LongTime,
        measure::{Measure, Measures, ReadSettings, RelationPath},
        quality::{Instrument, Note, Quality, Shortfall, lost_events},
        record::{
            Checkpoint, Clock, DatabaseOid, Header, Interval, Owner, PartialCall, Process,
            ProcessId, QueryId, Record, Replies, Series, SingleCall, SlowCall, SlowTrip, Source,
            Statement, StatementId, keep_slowest,
        },
        statistics::IoStatistics,
        storage::{IntervalTotals, Storage},
        sums::Sums,
    },
    units,
};

/// Beyond this many slow calls, only the slowest are kept.
const MOST_SLOW_CALLS: usize = 10_000;

#[derive(Default)]
pub struct Fold {
    /// Set if the streams are ranges of longer ones: see `Profile::range_offset_ns`.
    pub(super) range_offset_ns: Option<u64>,
    pub(super) untraced_ns: Option<u64>,
    header: Option<Header>,
    starts_ns: HashSet<u64>,
    stream: Option<Stream>,
    earlier_duration_ns: u64,
    recording: Recording,
    quality: Quality,
    calls: u64,
    statements: Vec<(Statement, Replies)>,
    query_ids: Vec<(StatementId, QueryId)>,
    rows: HashMap<Owner, Rows>,
    processes: Vec<ProcessCalls>,
    slow_calls: Vec<SlowCall>,
    partial_calls: Vec<PartialCall>,
    events: Vec<(Owner, Rc<RowKey>, SingleCall)>,
    measures: HashMap<Owner, Measures>,
    slowest_trips: BTreeMap<StatementId, Vec<SlowTrip>>,
    intervals: Vec<IntervalTotals>,
    relations: BTreeMap<RelationPath, String>,
    tablespaces: BTreeMap<RelationPath, ReadSettings>,
    statistics: Vec<IoStatistics>,
    pg_settings: Vec<(String, String)>,
    lock_waits: LockWaits,
    locked_relations: BTreeMap<RelationId, String>,
    checkpoints: Vec<Checkpoint>,
    costs: Vec<Option<Cost>>,
    before_range: Vec<(StatementId, RowKey, u64)>,
}

/// The state of one run of the server. Each stream numbers its statements and series from 0.
#[derive(Default)]
struct Stream {
    first_statement: usize,
    /// How much later than the first stream it began.
    delay_ns: i64,
    /// The file that `record` wrote it to.
    recorded_as: Option<String>,
    series: SeriesTable,
    sums: Sums,
    /// Those that are listed, each with its place in the list.
    processes: HashMap<ProcessId, (usize, Process)>,
    definitions: usize,
    retired: HashSet<ProcessId>,
    cost: Option<Cost>,
    ended: bool,
    partial_calls: Vec<PartialCall>,
    /// What has been seen of the round trips that outlast it.
    unfinished_trips: Vec<(Owner, Calls)>,
}

/// A running count, for a status line.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub calls: u64,
    pub statements: usize,
    pub lost_events: u64,
}

impl Fold {
    /// Fails if the record refers to something that its stream has not defined.
    pub fn push(&mut self, record: Record) -> Result<()> {
        if let Record::Header(header) = record {
            return self.begin(header);
        }
        let stream = self.stream.as_mut().context("it has no header")?;
        let known = self.statements.len();
        match record {
            Record::Header(_) => {}
            Record::Statement(statement) => {
                (stream.series.text_keys)
                    .insert(StatementId(known.try_into()?), statement.text_key());
                self.statements.push((statement, Replies::default()));
                stream.sums.replies.push(Replies::default());
            }
            Record::QueryId(statement, id) => {
                self.query_ids
                    .push((stream.index_of(statement, known)?, id));
            }
            Record::Process(id, process) => stream.define(id, process),
            Record::Retired(id, transfers) => {
                for (from, to) in transfers {
                    stream.sums.transfer(from, to)?;
                }
                stream.retire(id)?;
            }
            Record::Series(mut series) => {
                match &mut series {
                    Series::Row(owner, _) | Series::Measure(owner, _) => {
                        stream.renumber(owner, known)?;
                    }
                    Series::Process(id, _) | Series::Busy(id) => {
                        ensure!(stream.processes.contains_key(id), "a process is undefined");
                    }
                }
                stream.series.push(series);
                stream.sums.calls.push(Calls::default());
            }
            Record::Interval(interval) => drop(self.add_interval(&interval)?),
            Record::LongTimes(counted_ns, times) => {
                times
                    .iter()
                    .try_for_each(|time| self.spread(time, counted_ns))?;
            }
            Record::Sums(sums) => {
                let sizes = |sums: &Sums| (sums.calls.len(), sums.replies.len());
                let fits = sizes(&sums) == sizes(&stream.sums);
                ensure!(fits, "its sums do not fit its definitions");
                stream.sums = sums;
            }
            Record::Cost(cost) => stream.cost = Some(cost),
            Record::Slow(mut call) => {
                stream.renumber(&mut call.owner, known)?;
                call.start_ns = call.start_ns.saturating_add(stream.delay_ns);
                self.slow_calls.push(call);
                if self.slow_calls.len() >= 2 * MOST_SLOW_CALLS {
                    self.keep_slowest();
                }
            }
            Record::SingleCalls(calls) => {
                for mut call in calls {
                    let Some(Entry::Row(owner, row)) = stream.series.get(call.series) else {
                        bail!("a series is undefined");
                    };
                    call.start_ns = call.start_ns.saturating_add(stream.delay_ns);
                    self.events.push((*owner, row.clone(), call));
                }
            }
            Record::Partial(mut call) => {
                stream.renumber(&mut call.owner, known)?;
                stream.partial_calls.push(call);
            }
            Record::Note(note) => self.quality.add_note(note),
            Record::Gap(gap_ns, text) => self.quality.add_gap(gap_ns, text),
            Record::End => stream.ended = true,
            Record::SlowTrip(mut trip) => {
                trip.statement = stream.index_of(trip.statement, known)?;
                trip.start_ns = trip.start_ns.saturating_add(stream.delay_ns);
                trip.join(self.slowest_trips.entry(trip.statement).or_default());
            }
            Record::Relation(path, name) => drop(self.relations.insert(path, name)),
            Record::Tablespace(path, settings) => drop(self.tablespaces.insert(path, settings)),
            Record::Statistics(rise) => self.statistics.push(rise),
            Record::Settings(settings) => self.pg_settings = settings,
            Record::LockWaits(waits) => self.lock_waits.add(waits),
            Record::LockedRelation(id, name) => drop(self.locked_relations.insert(id, name)),
            Record::Checkpoint(checkpoint) => self.checkpoints.push(checkpoint),
            Record::Renumbered => bail!("it uses its ids twice"),
        }
        Ok(())
    }

    /// Returns its totals.
    pub fn add_interval(&mut self, interval: &Interval) -> Result<Option<&IntervalTotals>> {
        let stream = self.stream.as_mut().context("it has no header")?;
        let calls = stream.sums.add(interval, &stream.series)?;
        self.calls = self.calls.saturating_add(calls);
        Ok(stream.sums.intervals.last())
    }

    /// `counted_ns` is the end of the interval that counts the time. Only in a range or a window can
    /// that be after the stream's end, or the time begin before its start.
    fn spread(&mut self, time: &LongTime, counted_ns: u64) -> Result<()> {
        let stream = self.stream.as_mut().context("it has no header")?;
        let end_ns = stream.sums.duration_ns;
        let is_counted = counted_ns <= end_ns;
        stream.sums.spread(time, counted_ns, &stream.series)?;
        let seen_ns = time.before(end_ns) - time.before(0);
        if let Some(Entry::Measure(owner, measure)) = stream.series.get(time.measure)
            && matches!(**measure, Measure::Spent(_))
            && !is_counted
            && time.end_ns() >= end_ns.cast_signed()
        {
            let mut trip = Calls::default();
            trip.latency.record_in_sum(seen_ns);
            stream.unfinished_trips.push((*owner, trip));
        }
        let Some((series, pid)) = time.call else {
            return Ok(());
        };
        let Some(Entry::Row(owner, row)) = stream.series.get(series) else {
            bail!("a series is undefined");
        };
        match *owner {
            _ if !is_counted => stream.partial_calls.push(PartialCall {
                pid,
                owner: *owner,
                row: (**row).clone(),
                observed_ns: seen_ns,
                began_before_trace: time.start_ns < 0,
                in_flight_at_end: true,
            }),
            Owner::Statement(id) if time.start_ns < 0 => {
                let before_ns = self.recording.time_before_start_ns(time);
                self.before_range.push((id, (**row).clone(), before_ns))
            }
            _ => {}
        }
        Ok(())
    }

    /// Of the stream that is open.
    pub fn sums(&self) -> Option<&Sums> {
        self.stream.as_ref().map(|stream| &stream.sums)
    }

    pub fn lock_waits(&self) -> &LockWaits {
        &self.lock_waits
    }

    pub fn progress(&self) -> Progress {
        Progress {
            calls: self.calls,
            statements: self.statements.len(),
            lost_events: (self.sums().map_or(0, |sums| lost_events(&sums.shortfalls)))
                .saturating_add(self.quality.lost_events()),
        }
    }

    fn begin(&mut self, header: Header) -> Result<()> {
        self.close_stream(Some(&header));
        self.recording.begin(&header);
        let first = self.header.get_or_insert_with(|| header.clone());
        if first.scope.syscalls != header.scope.syscalls {
            bail!("it traced other syscalls (-e) than the first capture, so sums would mislead");
        }
        if header.clock == Clock::Unix
            && !header.scope.imported
            && !self.starts_ns.insert(header.started_ns)
        {
            (self.quality).note("Two of the captures began at the same instant. If one is a copy, its calls are counted twice.");
        }
        let (ours, theirs) = (&first.server, &header.server);
        let same_server = ours.version == theirs.version && ours.settings == theirs.settings;
        if !same_server {
            self.quality.mixed = true;
            self.quality
                .note("The server's version or settings were not the same throughout. The first are shown.");
        }
        if first.source != header.source {
            (first.source, self.quality.mixed) = (Source::Strace, true);
            (self.quality).note("Some of the captures were made with strace, and some not.");
        }
        if first.architecture != header.architecture {
            first.architecture = None;
        }
        first.follows_transactions &= header.follows_transactions;
        if first.cpus != header.cpus {
            first.cpus = first.cpus.and(header.cpus).map(|_| Default::default());
        }
        if first.clock != header.clock {
            first.clock = first.clock.max(header.clock).max(Clock::Elapsed);
        }
        if first.scope != header.scope {
            self.quality
                .note("The captures were made with different -p, --slow, --events or --raw-text.");
            first.scope.widen(&header.scope);
        }
        // A sum is unknown if any of its terms is.
        let lacking = Instrument::ALL.into_iter().filter_map(|instrument| {
            let reason = first.lacks(instrument).or(header.lacks(instrument))?;
            Some((instrument, reason.to_owned()))
        });
        first.unavailable = Some(lacking.collect());
        if first.storage != header.storage {
            *first.storage = Storage::default();
            (self.quality)
                .note("The captures differ in their storage or its limits, so neither is shown.");
        }
        let delay_ns = header.started_ns.wrapping_sub(first.started_ns);
        self.stream = Some(Stream {
            first_statement: self.statements.len(),
            delay_ns: delay_ns.cast_signed(),
            recorded_as: header.recorded_as,
            ..Stream::default()
        });
        Ok(())
    }

    fn keep_slowest(&mut self) {
        let omitted = keep_slowest(&mut self.slow_calls, MOST_SLOW_CALLS);
        if omitted > 0 {
            self.quality.count(Shortfall::SlowCallsOmitted, omitted);
        }
    }

    /// `next` is the header of the stream that follows, if one does.
    fn close_stream(&mut self, next: Option<&Header>) {
        let Some(stream) = self.stream.take() else {
            return;
        };
        let sums = stream.sums;
        let ended = Ended {
            duration_ns: sums.duration_ns,
            is_whole: stream.ended,
            is_continued: next
                .is_some_and(|next| self.recording.is_continued_by(sums.duration_ns, next)),
        };
        (self.partial_calls).extend(self.recording.close(stream.partial_calls, ended));
        for (owner, trip) in stream
            .unfinished_trips
            .iter()
            .filter(|_| !ended.is_continued)
        {
            let measures = self.measures.entry(*owner).or_default();
            measures.add(Measure::UnfinishedTrip, trip);
        }
        self.earlier_duration_ns = self.earlier_duration_ns.saturating_add(sums.duration_ns);
        let mut start_ns = stream.delay_ns;
        for interval in sums.intervals {
            let next_ns = start_ns.saturating_add_unsigned(interval.duration_ns);
            let start_ns = std::mem::replace(&mut start_ns, next_ns);
            self.intervals.push(IntervalTotals {
                start_ns,
                ..interval
            });
        }
        self.costs.push(stream.cost);
        for (shortfall, count) in sums.shortfalls {
            self.quality.count(shortfall, count);
        }
        let statements = &mut self.statements[stream.first_statement..];
        for (statement, replies) in statements.iter_mut().zip(sums.replies) {
            statement.1 = replies;
        }
        name_databases(statements);
        if !stream.ended {
            let later_start_ns = (self.header.as_ref())
                .and_then(|first| first.unix_ns_at(stream.delay_ns))
                .filter(|_| stream.delay_ns > 0);
            (self.quality).add_note(stops_short(stream.recorded_as.as_deref(), later_start_ns));
        }
        let mut processes: HashMap<_, _> = (stream.processes.into_iter())
            .filter(|(id, _)| !stream.retired.contains(id))
            .map(|(id, (place, process))| (id, (place, ProcessCalls::of(process))))
            .collect();
        for (series, calls) in stream.series.into_entries().zip(sums.calls) {
            match series {
                // A range has the definitions of the whole capture.
                Entry::Measure(..)
                    if self.range_offset_ns.is_some() && calls == Calls::default() => {}
                Entry::Measure(owner, measure) => {
                    let measures = self.measures.entry(owner).or_default();
                    add_to(&mut measures.0, Rc::unwrap_or_clone(measure), calls);
                }
                Entry::Busy(id) => {
                    if let Some((_, process)) = processes.get_mut(&id) {
                        process.busy_ns = add_known(process.busy_ns, Some(calls.latency.total_ns));
                    }
                }
                _ if calls.count == 0 => {}
                Entry::Row(owner, key) => {
                    let rows = self.rows.entry(owner).or_default();
                    add_to(&mut rows.0, Rc::unwrap_or_clone(key), calls);
                }
                Entry::Process(id, syscall) => {
                    if let Some((_, process)) = processes.get_mut(&id) {
                        add_to(&mut process.calls, Rc::unwrap_or_clone(syscall), calls);
                    }
                }
            }
        }
        let mut processes: Vec<_> = processes.into_values().collect();
        processes.sort_by_key(|&(place, _)| place);
        self.processes
            .extend(processes.into_iter().map(|(_, process)| process));
    }
}

impl Stream {
    fn define(&mut self, id: ProcessId, process: Process) {
        self.definitions += 1;
        let is_new = self.retired.remove(&id);
        let place = self
            .processes
            .get(&id)
            .filter(|_| !is_new)
            .map(|&(place, _)| place);
        (self.processes).insert(id, (place.unwrap_or(self.definitions), process));
    }

    fn retire(&mut self, id: ProcessId) -> Result<()> {
        ensure!(self.processes.contains_key(&id), "a process is undefined");
        self.retired.insert(id);
        Ok(())
    }

    /// Makes an owner's statement id an index among the `known` statements of all streams.
    fn renumber(&self, owner: &mut Owner, known: usize) -> Result<()> {
        if let Owner::Statement(id) = owner {
            *id = self.index_of(*id, known)?;
        }
        Ok(())
    }

    fn index_of(&self, id: StatementId, known: usize) -> Result<StatementId> {
        let index = self.first_statement + id.0 as usize;
        ensure!(index < known, "a statement is undefined");
        Ok(StatementId(index.try_into()?))
    }
}

/// `later_start_ns` is the capture's start by the wall clock, if others come before it.
fn stops_short(recorded_as: Option<&str>, later_start_ns: Option<u64>) -> Note {
    let name = recorded_as
        .map(|name| format!(" {name}"))
        .unwrap_or_default();
    let mut text = format!(
        "The capture{name} stops short of its end: pgstrace was killed or is still running, or the \
         file was cut. It is read up to its last whole interval."
    );
    if let Some(start_ns) = later_start_ns {
        text += &format!(
            " To leave it out, give --to {}.",
            units::timestamp(start_ns)
        );
    }
    if recorded_as.is_some() {
        text += " If `record` is writing it without --when, SIGUSR1 ends the file.";
    }
    let incomplete = true;
    Note { text, incomplete }
}

/// Autovacuum does not know its database's name, but a client in the same database does.
fn name_databases(statements: &mut [(Statement, Replies)]) {
    let names: HashMap<DatabaseOid, String> = statements
        .iter()
        .filter_map(|(statement, _)| Some((statement.database_oid?, statement.database.clone()?)))
        .collect();
    for (statement, _) in statements
        .iter_mut()
        .filter(|(statement, _)| statement.database.is_none())
    {
        statement.database = statement
            .database_oid
            .and_then(|oid| names.get(&oid).cloned());
    }
}
